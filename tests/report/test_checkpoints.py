"""Checkpoints of a tiny model, from its training to the report."""

import gc
import shutil
import weakref
from dataclasses import asdict, replace

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from layerbank import analyze, classify, results
from layerbank.analyze.records import ANALYSES
from layerbank.data.bundled import bundled_path
from layerbank.extract import extract
from layerbank.extract.models import identity
from layerbank.extract.models.model import Model
from layerbank.extract.models.source import Source
from layerbank.figures import Plot, Table
from layerbank.options import Loading
from layerbank.report import report
from layerbank.report.findings import findings, main_findings, sections
from layerbank.results.checkpoints import trainings
from tests import stores, training

pytestmark = pytest.mark.filterwarnings("error:::layerbank", "error:::matplotlib")

STEPS = [0, 2, 10, 29]  # not in the order of their folders' names
LABELS = [f"checkpoint-{step}" for step in STEPS]


@pytest.fixture(scope="module")
def rows():
    table = pd.read_csv(bundled_path("verb-nouns"), dtype=str)
    table = table[table["idiom"].isin(table["idiom"].unique()[:4])]
    return table.groupby(["idiom", "label"]).head(3).reset_index(drop=True)


@pytest.fixture(scope="module")
def saved(tmp_path_factory, tiny_gpt2, rows):
    folder = tmp_path_factory.mktemp("training") / "run"
    return training.checkpoints(tiny_gpt2, folder, rows["sentence"], range(30))


@pytest.fixture(scope="module")
def store(tmp_path_factory, saved, rows, tiny_llama):
    """Four checkpoints, and a model that is none."""
    store = tmp_path_factory.mktemp("steps") / "store"
    models = [saved[step] for step in (10, 29, 0, 2)] + [tiny_llama]
    extract(rows, store, models, name="uses", lens=True, attribution=True, dtype="float32")
    return store


@pytest.fixture(scope="module")
def out(store):
    out = store.parent / "out"
    analyze.all(store, out=out)
    analyze.per_layer(lambda view, layer: {"twice": 2 * layer}, store, name="own", out=out)
    classify.evaluate(store, out=out, features="contextual")
    return out


@pytest.fixture(scope="module")
def parts(out):
    return sections(out)


def plots(parts):
    items = [item for part in parts.values() for item in part.items]
    return {item.name: item for item in items if isinstance(item, Plot)}


def drawn(plot):
    figure = Figure()
    plot.draw(figure, plot.table, {"checkpoint-29": "red", "tiny-llama": "blue"})
    return figure


@pytest.mark.slow
def test_thirty_checkpoints_are_never_two_in_memory(saved, rows, tmp_path, monkeypatch):
    weights = []
    held_at_each_load = []
    load = Model.__init__

    def watched(model, *arguments):
        held_at_each_load.append(sum(weight() is not None for weight in weights))
        load(model, *arguments)
        weights.extend(map(weakref.ref, model.inner.parameters()))

    monkeypatch.setattr(Model, "__init__", watched)
    gc.disable()  # so that no chance collection hides a cycle
    try:
        extract(rows[:2], tmp_path / "store", list(saved.values()), lens=True, attribution=True)
    finally:
        gc.enable()
    assert held_at_each_load == [0] * 30
    assert weights and all(weight() is None for weight in weights)


@pytest.mark.slow
def test_every_table_has_each_models_step(out):
    files = [*out.glob("*.csv"), *out.glob("*.parquet")]
    assert {"lens.csv", "own.csv", "classify_rows.parquet", "words_rows.parquet"} <= {
        file.name for file in files
    }
    for file in files:
        table = results.load(out, file.stem)
        for suffix in ("", "_b") if "model_b" in table else ("",):
            named = table[f"model{suffix}"].str.extract(r"checkpoint-(\d+)")[0].astype(float)
            np.testing.assert_array_equal(table[f"step{suffix}"].astype(float), named, file.name)
    assert ",10," in (out / "surprisal.csv").read_text()  # and not 10.0


@pytest.mark.slow
def test_returned_tables_are_in_order_of_step_and_follow_the_training(store):
    table = analyze.lens(store, models=sorted(LABELS), layers=[3])
    assert table["step"].tolist() == STEPS
    assert table["surprisal"].is_monotonic_decreasing
    scores = classify.evaluate(store, models=LABELS[::-1], features="contextual", layers=[1])
    assert scores["step"].unique().tolist() == STEPS
    assert "step" not in analyze.surprisal(store, models="tiny-llama")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "columns"),
    [
        ("lens", ["surprisal", "top1"]),
        ("lens_uses", ["idiom", "literal", "idiom_top1", "literal_top1"]),
        ("attention", ["idiom_relative", "literal_relative", "idiom", "literal"]),
        ("classify_layers", ["accuracy", "shuffled"]),
        ("own", ["twice"]),
    ],
)
def test_a_figure_is_a_map_of_steps_by_layers_for_each_column(out, parts, name, columns):
    table = results.load(out, name.removesuffix("_uses")).dropna(subset="step")
    maps = drawn(plots(parts)[name]).axes
    for axes, column in zip(maps, columns, strict=True):
        expected = table.pivot(index="layer", columns="step", values=column)
        np.testing.assert_allclose(axes.collections[0].get_array(), expected.to_numpy(float))
        assert [tick.get_text() for tick in axes.get_xticklabels()] == ["0", "2", "10", "29"]
        assert [int(tick.get_text()) for tick in axes.get_yticklabels()] == list(expected.index)


@pytest.mark.slow
def test_two_conditions_share_their_colours_and_a_difference_is_white_at_zero(parts):
    maps = drawn(plots(parts)["words"]).axes
    first, second, difference = (axes.collections[0].get_clim() for axes in maps)
    assert first == second
    assert difference[0] == -difference[1]
    assert "run: literal with literal" in maps[1].get_title()


@pytest.mark.slow
def test_values_without_a_layer_are_curves_over_the_steps(out, parts):
    table = results.load(out, "surprisal").dropna(subset="step")
    (axes,) = drawn(plots(parts)["surprisal"]).axes
    curves = [line.get_ydata() for line in axes.lines if line.get_linestyle() == "-"]
    np.testing.assert_allclose(curves, table[["idiom", "literal"]].T)
    band = axes.collections[0].get_paths()[0].vertices[:, 1]
    assert band.max() == pytest.approx((table["idiom"] + table["idiom_margin"]).max())


@pytest.mark.slow
def test_a_probes_scores_are_a_curve_beside_its_baseline(out, parts):
    table = results.load(out, "classify").dropna(subset="step").set_index("probe")
    scores, baseline = drawn(plots(parts)["classify"]).axes[0].lines
    np.testing.assert_allclose(scores.get_ydata(), table.loc["linear", "accuracy"])
    np.testing.assert_allclose(baseline.get_ydata(), table.loc["majority", "accuracy"])


@pytest.mark.slow
def test_layers_are_compared_with_the_last_step_and_heads_by_the_strongest(out, parts):
    cka = results.load(out, "layers").query("model_b == 'checkpoint-29' and layer == layer_b")
    expected = cka.dropna(subset="step").pivot(index="layer", columns="step", values="cka")
    (axes,) = drawn(plots(parts)["layers"]).axes
    np.testing.assert_allclose(axes.collections[0].get_array(), expected.to_numpy(float))
    effects = results.load(out, "attribution").groupby(["layer", "step"])["effect"]
    strongest = effects.agg(lambda values: max(values, key=abs)).unstack()
    axes = drawn(plots(parts)["attribution"]).axes[0]
    np.testing.assert_allclose(axes.collections[0].get_array(), strongest.to_numpy(float))


@pytest.mark.slow
def test_findings_and_tables_are_of_the_ends_of_the_training(out, parts):
    lens = results.load(out, "lens")
    for sentence, word, step in [(0, "Last", 29), (2, "First", 0)]:
        best = lens.loc[lens["step"] == step, "top1"].max()
        assert parts["lens"].findings[sentence].startswith(f"{word} step. Lens (uses)")
        assert f"of checkpoint-{step} ({best:.3f})" in parts["lens"].findings[sentence]
    assert all(sentence.startswith("Last step.") for sentence in main_findings(out))
    assert not any("checkpoint-10" in sentence for sentence in findings(out))
    for part in parts.values():
        for table in (item.table for item in part.items if isinstance(item, Table)):
            assert not table.map(lambda cell: "checkpoint-10" in str(cell)).any(axis=None)
    (legend,) = drawn(plots(parts)["lens_last_step"]).legends
    assert {text.get_text() for text in legend.texts} == {"checkpoint-29", "tiny-llama"}


@pytest.mark.slow
def test_the_page_says_once_what_holds_for_every_checkpoint(out, monkeypatch):
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda figure, path, **_: path.touch())
    page = report(out).read_text(encoding="utf-8")
    assert "4 checkpoints, from step 0 (checkpoint-0) to step 29 (checkpoint-29)." in page
    assert page.count("read each text with") == 2  # the training, and the other model
    assert page.count("leaves out the masked vectors. checkpoint") == 1


@pytest.mark.slow
def test_two_steps_stay_lines_until_a_later_command_adds_a_third(store, tmp_path):
    analyze.words(store, models="tiny-llama", out=tmp_path)
    analyze.words(store, models=LABELS[:2], out=tmp_path)
    assert list(plots(sections(tmp_path))) == ["words"]
    analyze.words(store, models=LABELS[2], out=tmp_path)
    assert list(plots(sections(tmp_path))) == ["words", "words_last_step"]
    for name in ("words", "words_rows"):
        assert set(results.load(tmp_path, name)["step"].dropna()) == {0, 2, 10}


@pytest.mark.slow
def test_folders_of_one_name_in_two_places_are_two_trainings(saved, tmp_path):
    places = {0: "a", 2: "b", 4: "a", 6: "b", 8: "a", 10: "b"}
    models = [
        shutil.copytree(saved[step], tmp_path / place / "output" / saved[step].name)
        for step, place in places.items()
    ]
    extract(stores.sentences(5), tmp_path / "store", models, attention=False)
    analyze.layers(tmp_path / "store", out=tmp_path / "out")
    cells = plots(sections(tmp_path / "out"))["layers"].table
    assert sorted(cells.groupby("training")["step"].unique().map(list)) == [[0, 4, 8], [2, 6, 10]]


@pytest.mark.parametrize(
    ("spelt", "step", "name"),
    [
        ("EleutherAI/pythia-70m@step1000", 1000, "EleutherAI/pythia-70m"),
        ("allenai/OLMo-2@stage1-step150-tokens1B", 150, "allenai/OLMo-2@stage1"),
        ("google/multiberts-seed_0-step_20k", 20_000, "google/multiberts-seed_0"),
        ("/runs/small/checkpoint-500", 500, "small"),
        ("/runs/bert_step_7", 7, "bert"),
        ("org/model@main", None, None),
    ],
)
def test_a_name_gives_the_step_and_the_training(spelt, step, name):
    source = Source(spelt, spelt.partition("@")[0], "", spelt.startswith("/"), Loading())
    fields = identity._checkpoint(source)
    assert (fields.get("step"), fields.get("training")) == (step, name)


def test_other_settings_or_a_repeated_step_make_no_single_training():
    def found(*changes):
        model = replace(stores._toy_model(), training="run")
        models = [replace(model, label=str(n), **change) for n, change in enumerate(changes)]
        return [list(each.steps.values()) for each in trainings([{"models": map(asdict, models)}])]

    three = [{"step": 30}, {"step": 4}, {"step": 100}]
    assert found(*three, {"step": 5, "precision": "bfloat16"}, {}) == [[4, 30, 100]]
    assert found(*three, {"step": 4}) == []
    assert found(*three[:2]) == []


@pytest.mark.slow
def test_every_analysis_has_a_figure_over_the_steps(saved, out, tmp_path):
    draw = np.random.default_rng(0)
    texts = {name: stores.sentences(40, seed, 6) for seed, name in enumerate("abc")}
    pairs = pd.DataFrame({"sentence": texts["a"], "foil": texts["b"]})
    rated = pd.DataFrame({"sentence": texts["a"], "sentence_2": texts["b"], "score": range(40)})
    words = [
        {"text": text, "word": word, "time": draw.normal(), "head": place, "deprel": f"r{place}"}
        for text in range(20)
        for place, word in enumerate(draw.choice(stores.WORDS, 14))
    ]
    uses = pd.DataFrame({"target": ["cat", "ice"] * 20, "year": [1900] * 20 + [2000] * 20})
    uses["sentence"] = uses["target"] + [f" was number {row}" for row in uses.index]
    store = tmp_path / "store"
    models = [saved[step] for step in STEPS[:3]]
    extract(pairs, store, models, name="pairs", lens=True)
    extract(pairs.assign(paraphrase=texts["c"]), store, models, name="foils")
    extract(rated, store, models, name="rated")
    extract(pd.DataFrame(words), store, models, name="words", format="words", surprisal=True)
    extract(uses, store, models, name="years")
    given = {"store": store, "out": tmp_path / "out"}
    analyze.preference(dataset="pairs", **given)
    for analysis in (analyze.similarity, analyze.ranking, analyze.contrast):
        analysis(dataset="foils", **given)
    analyze.relatedness(dataset="rated", **given)
    analyze.syntax(dataset="words", **given)
    analyze.reading(dataset="words", score="time", **given)
    analyze.encoding(dataset="words", scores="time", **given)
    analyze.change(dataset="years", word="target", period="year", **given)
    analyze.neurons(dataset="years", label="target", **given)

    parts = sections(out) | sections(tmp_path / "out")
    for name in (analysis.name for analysis in ANALYSES):
        plot = parts[name].items[0]
        assert plot.name == name and set(plot.table["step"]) >= set(STEPS[:3]), name
        assert "Training step" in drawn(plot).axes[0].get_xlabel()
        assert parts[name].findings[0].startswith("Last step.")
    offset = results.load(tmp_path / "out", "syntax").query("relation == 'all'")["baseline"].iloc[0]
    relations = drawn(parts["syntax"].items[0]).axes[0].get_yticklabels()
    assert relations[0].get_text() == f"words: all (baseline {offset:.2f})"
