import errno
import logging
import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy import stats
from sklearn.linear_model import RidgeClassifier
from sklearn.metrics import f1_score

import layerbank
from layerbank import results
from layerbank.classify import _search, evaluate, section
from layerbank.classify.features import FeatureSet
from layerbank.cli import main
from layerbank.errors import LayerbankError, MissingFeatureError
from layerbank.extract import extract
from tests.classify.problems import make_splits

LIGHT = {"tokens": False, "attention": False}
EVERY = {
    "dataset": "uses",
    "probes": ["mlp", "linear", "svm"],
    "features": "contextual+static",
    "seeds": 2,
    "layer_search": "linear",
}


@pytest.fixture(scope="module")
def out(store, tmp_path_factory):
    folder = tmp_path_factory.mktemp("out")
    evaluate(store, out=folder, **EVERY)
    return folder


def table_of(out, name, **values):
    table = results.load(out, name)
    return table[np.all([table[column] == value for column, value in values.items()], axis=0)]


def test_the_linear_score_is_scikit_learns_macro_accuracy(store, out, labelled):
    view = layerbank.open(store).view(dataset="uses")
    labels = labelled["label"].to_numpy()
    splits = make_splits(labelled, labels, "zero-shot", "idiom", 2)
    predicted = np.empty((2, len(labels)), object)
    for chosen in table_of(out, "classify_folds", probe="linear").itertuples():
        fold = splits[chosen.seed][splits[0].names.index(chosen.fold)]
        vectors = np.hstack(
            [view.targets(int(chosen.layer), kind) for kind in ("contextual", "static")]
        )
        inputs = (vectors / np.linalg.norm(vectors, axis=2, keepdims=True)).reshape(
            len(view), -1
        ) / 2
        ridge = RidgeClassifier(alpha=chosen.penalty).fit(
            inputs[fold.seen].astype(float), labels[fold.seen]
        )
        predicted[chosen.seed, fold.test] = ridge.predict(inputs[fold.test])
    by_idiom = (
        pd.DataFrame((predicted == labels).T).groupby(labelled["idiom"]).mean()
    )  # [idiom, seed]
    [row] = table_of(out, "classify", probe="linear").to_dict("records")
    assert row["accuracy"] == pytest.approx(by_idiom.mean().mean())
    assert row["std"] == pytest.approx(by_idiom.mean().std())
    assert row["macro_f1"] == pytest.approx(
        np.mean([f1_score(labels, p, average="macro") for p in predicted])
    )
    groups = table_of(out, "classify_groups", probe="linear").set_index("group_value")["accuracy"]
    assert groups.to_dict() == pytest.approx(by_idiom.mean(axis=1).to_dict())
    rows = table_of(out, "classify_rows", probe="linear")
    assert list(rows["id"]) == list(labelled["id"])
    np.testing.assert_array_equal(rows["correct"], (predicted == labels).mean(axis=0))


def test_groups_count_the_same_whatever_their_size(labelled, tiny_bert, tmp_path):
    idioms = labelled["idiom"].unique()
    table = pd.concat(
        [
            labelled[labelled["idiom"] == i].head(n)
            for i, n in zip(idioms, [10, 10, 2], strict=False)
        ]
    )
    table = table.assign(label=["a"] * 20 + ["b"] * 2, part=["train", "test"] * 11)
    extract(table, tmp_path / "s.zarr", [tiny_bert], **LIGHT)

    def majority(**options):
        return evaluate(tmp_path / "s.zarr", probes="linear", features="pooled", **options)[
            "accuracy"
        ][0]

    assert majority(split="by-group") == pytest.approx(2 / 3)
    assert majority(split="column:part") == pytest.approx(10 / 11)
    assert majority(split="column:part", group="idiom") == pytest.approx(2 / 3)


@pytest.mark.slow
def test_the_mlp_trains_where_the_linear_probe_chose(store, tmp_path):
    options = {"dataset": "plain", "label": "length", "layer_search": "linear", "seeds": 2}
    evaluate(store, out=tmp_path, probes=["linear", "mlp"], **options)
    linear, mlp = (
        table_of(tmp_path, "classify_folds", probe=p)["layer"] for p in ("linear", "mlp")
    )
    assert list(linear) == list(mlp)
    assert linear.nunique() > 1


def test_every_pair_of_systems_is_tested(out):
    assert len(results.load(out, "classify_tests")) == 6  # four systems, with the majority class


def test_the_default_split_follows_the_columns(store):
    def chosen(**options):
        table = evaluate(
            store,
            dataset="uses",
            probes="linear",
            features="pooled",
            layers=[1],
            seeds=1,
            **options,
        )
        return table["split"][0], table["group"][0]

    assert chosen() == ("zero-shot", "idiom")
    assert chosen(split="random") == ("random", "")
    assert chosen(group="Length") == ("by-group", "length")


@pytest.mark.slow
def test_an_exhaustive_search_takes_the_best_layer_on_development_rows(store, tmp_path):
    options = {"dataset": "uses", "features": "contextual:last", "seeds": 1, "out": tmp_path}
    options["probes"] = "mlp"
    assert (
        evaluate(store, layers=[1, 3], layer_search="exhaustive", **options)["layer_search"][1]
        == "exhaustive"
    )
    for layer in (1, 3):
        evaluate(store, layers=[layer], **options)
    both, *each = (table_of(tmp_path, "classify_folds", layers=name) for name in ("1,3", "1", "3"))
    np.testing.assert_array_equal(
        both["dev_accuracy"], np.max([one["dev_accuracy"] for one in each], axis=0)
    )
    assert list(table_of(tmp_path, "classify_layers", layers="1,3")["layer"]) == [1, 3]


def test_any_label_with_any_number_of_classes_and_no_targets(store, tmp_path):
    table = evaluate(
        store, out=tmp_path, dataset="plain", label="Length", probes=["linear"], refit=True
    )
    majority, linear = table.to_dict("records")
    assert (linear["features"], linear["split"], linear["n"]) == ("pooled:mean", "random", 72)
    assert linear["accuracy"] > max(majority["accuracy"], linear["shuffled"]) + 0.1
    assert list(results.load(tmp_path, "classify_layers")["layer"]) == [0, 1, 2, 3]


def test_the_default_is_the_papers_table_2(store):
    table = evaluate(store, dataset="uses", layers=[2], seeds=1)
    sets = ["contextual", "contextual+static", "contextual+masked", "contextual+static+masked"]
    assert list(zip(table["probe"], table["features"], strict=True)) == [("majority", "")] + [
        ("linear", s) for s in sets
    ]


def test_first_last_and_mean_where_rows_have_one_two_or_three_targets(tiny_bert, tmp_path):
    rows = [
        {"sentence": "we hit the cold roof", "target": t}
        for t in ("roof", "hit roof", "hit cold we")
    ]
    extract(rows, tmp_path / "s.zarr", [tiny_bert], dtype="float32")
    view = layerbank.open(tmp_path / "s.zarr").view()
    first, last, mean = FeatureSet.parse("contextual:mean+contextual").read(view, 2)
    words = view.words(0, [2])[0]
    np.testing.assert_allclose(first, words[[4, 1, 1]], atol=1e-5)
    np.testing.assert_allclose(last, words[[4, 4, 0]], atol=1e-5)
    np.testing.assert_allclose(
        mean, [words[own].mean(axis=0) for own in ([4], [1, 4], [0, 1, 3])], atol=1e-5
    )
    assert FeatureSet.parse("static:mean+static").name == "static+static:mean"
    assert FeatureSet.parse("masked + contextual:last+contextual:first").name == "contextual+masked"


def test_models_are_compared_on_the_rows_usable_for_all(
    labelled, tiny_bert, tiny_gpt2, tmp_path, caplog
):
    table = labelled.copy()
    table.loc[0, "label"] = ""
    table.loc[1, ["spans", "target"]] = ""
    table.loc[2, "sentence"] += " water" * 600
    extract(table, tmp_path / "s.zarr", [tiny_bert, tiny_gpt2], on_bad_row="skip", **LIGHT)
    with caplog.at_level(logging.INFO, "layerbank"):
        summary = evaluate(
            tmp_path / "s.zarr", out=tmp_path / "out", probes="linear", seeds=1, layers=[1]
        )
    assert set(summary["n"]) == {69}
    assert (
        "1 row skipped in extraction; 1 row without a value in 'label'; 1 row without a target"
        in caplog.text
    )
    assert sorted(summary.groupby("model").size()) == [3, 5]  # GPT-2 has no masked vectors
    assert set(results.load(tmp_path / "out", "classify_tests")["pairs"]) == {21}
    with pytest.raises(MissingFeatureError, match="no mask token"):
        evaluate(tmp_path / "s.zarr", features="masked")


def test_the_lexical_svm_learns_japanese_cues_across_idioms(tiny_bert, tmp_path):
    rows = []
    for noun, verb in [
        ("足", "洗った"),
        ("手", "引いた"),
        ("腹", "割った"),
        ("油", "売った"),
        ("骨", "折った"),
    ]:
        for day in range(1, 6):
            for label, modifier in (("idiomatic", "、"), ("literal", "彼の")):
                sentence = f"{day}日に{modifier}[{noun}]を[{verb}]。"
                rows.append(
                    {
                        "sentence": sentence,
                        "label": label,
                        "idiom": noun,
                        "lemmas": f"{verb} {noun}",
                    }
                )
    extract(rows, tmp_path / "s.zarr", [tiny_bert], marks="[]", **LIGHT)
    # A perfect score is exactly 1, whatever the rounding of the groups' weights.
    assert list(evaluate(tmp_path / "s.zarr", probes="lexical-svm", seeds=1)["accuracy"]) == [
        0.5,
        1,
    ]


@pytest.mark.slow
def test_an_interrupted_run_resumes_from_finished_folds(store, out, tmp_path, monkeypatch):
    trained, real = [], _search._fit_cell

    def interrupted_once(*arguments):
        if arguments[0].probe.name != "mlp":
            return real(*arguments)
        trained.append(arguments[-1])
        if len(trained) == 5:
            raise KeyboardInterrupt
        return real(*arguments)

    monkeypatch.setattr(_search, "_fit_cell", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        evaluate(store, out=tmp_path, **EVERY)
    evaluate(store, out=tmp_path, **EVERY)
    assert len(trained) == 12 + 1
    for number, path in enumerate(sorted((tmp_path / ".folds").iterdir())[:8]):
        whole = path.read_bytes()
        path.write_bytes(
            whole[:200] if number % 2 else whole[:420] + bytes([whole[420] ^ 1]) + whole[421:]
        )
    evaluate(store, out=tmp_path, **EVERY)
    for name in ("classify", "classify_folds", "classify_rows", "classify_tests"):
        pd.testing.assert_frame_equal(results.load(tmp_path, name), results.load(out, name))


def test_finished_folds_serve_no_other_vectors_or_code_and_no_edited_dataset(
    labelled, tiny_bert, tmp_path, monkeypatch
):
    options = {
        "out": tmp_path / "out",
        "probes": "linear",
        "features": "pooled",
        "layers": [1],
        "seeds": 1,
    }

    def folds_after(table, **extracting):
        extract(
            table,
            tmp_path / "s.zarr",
            [tiny_bert],
            name="uses",
            masked=False,
            **LIGHT,
            **extracting,
        )
        evaluate(tmp_path / "s.zarr", **options)
        return len(list((tmp_path / "out" / ".folds").iterdir()))

    assert [folds_after(labelled, dtype=dtype) for dtype in ("float16", "float16", "float32")] == [
        1,
        1,
        2,
    ]
    monkeypatch.setattr("layerbank.results._run._code", lambda: "another release")
    assert folds_after(labelled) == 3
    with pytest.raises(LayerbankError, match="another out="):
        folds_after(labelled[1:])
    assert (
        len(list((tmp_path / "out" / ".folds").iterdir())) == 3
    )  # so it was refused before any training


def test_a_full_disk_leaves_every_table_of_the_earlier_run(store, tmp_path, monkeypatch):
    def full(*arguments, **options):
        raise OSError(errno.ENOSPC, "No space left on device")

    options = {"dataset": "uses", "out": tmp_path, "probes": "linear", "features": "pooled"}
    evaluate(store, seeds=1, **options)
    before = {path: path.read_bytes() for path in tmp_path.glob("classify*")}
    monkeypatch.setattr(pd.DataFrame, "to_parquet", full)
    with pytest.raises(OSError, match="classify_rows"):
        evaluate(store, seeds=2, **options)
    assert {path: path.read_bytes() for path in tmp_path.glob("classify*")} == before


@pytest.mark.parametrize(
    ("spans", "expected"),
    [
        ("3:6", "contextual:mean"),
        ("3:6 16:20", "contextual"),
        ("3:6 11:15 16:20", "contextual+contextual:mean"),
    ],
)
def test_every_target_is_read_and_a_single_one_once(tiny_bert, tmp_path, spans, expected):
    rows = [
        {
            "sentence": f"we hit the cold roof {n}",
            "spans": spans if n else "3:6",
            "label": "ab"[n % 2],
        }
        for n in range(20)
    ]
    extract(rows, tmp_path / "s.zarr", [tiny_bert], masked=False, **LIGHT)
    assert evaluate(tmp_path / "s.zarr", layers=[1], seeds=1)["features"][1] == expected


def test_identical_fits_have_no_std(store, tmp_path):
    options = {
        "split": "column:part",
        "group": "idiom",
        "probes": "linear",
        "features": "contextual",
    }
    evaluate(store, out=tmp_path, dataset="uses", **options)
    for name in ("classify", "classify_groups", "classify_layers"):
        assert results.load(tmp_path, name)["std"].isna().all()


def test_the_layer_figure_has_the_majority_and_the_spread_over_idioms(store, tmp_path):
    evaluate(
        store,
        out=tmp_path,
        dataset="uses",
        probes="linear",
        features="contextual",
        layers=[2],
        seeds=2,
    )
    idioms = table_of(tmp_path, "classify_groups", probe="linear")["accuracy"]
    expected = stats.ttest_1samp(idioms, 0).confidence_interval()
    [plot] = [
        item
        for item in section.section(tmp_path).items
        if getattr(item, "name", "") == "classify_layers"
    ]
    point, majority = plot.table.itertuples()
    np.testing.assert_allclose([point.spread_low, point.spread_high], np.clip(expected, 0, 1))
    assert majority.score == table_of(tmp_path, "classify", probe="majority")["accuracy"].item()


def test_confident_errors_mark_their_targets(out, labelled):
    errors = section.section(out).items[-1].table.merge(labelled, on="id", suffixes=("", "_plain"))
    assert len(errors)
    for error in errors.itertuples():
        assert re.sub(r"[][]", "", error.sentence) == error.sentence_plain
        spans = sorted(tuple(map(int, span.split(":"))) for span in error.spans.split())
        assert re.findall(r"\[(.*?)]", error.sentence) == [
            error.sentence_plain[a:b] for a, b in spans
        ]
    assert section._marked("足を洗う", "2:4 0:2") == "[足を][洗う]"


@pytest.mark.slow
def test_workers_give_the_results_of_one_process(store, out, tmp_path):
    evaluate(store, out=tmp_path, workers=2, **EVERY | {"probes": "linear"})
    for name in ("classify", "classify_rows", "classify_layers"):
        tables = (
            table_of(folder, name, probe="linear", features="contextual+static")
            .drop(columns="probes_in_run", errors="ignore")
            .reset_index(drop=True)
            for folder in (tmp_path, out)
        )
        pd.testing.assert_frame_equal(*tables, atol=1e-5)


@pytest.mark.slow
def test_only_training_an_mlp_needs_torch(store, tmp_path):
    layerbank.classify.train(store, out=tmp_path / "mlp", dataset="uses", probe="mlp", layers=[1])
    script = f"""
import sys
from layerbank.classify import evaluate, predict, train
evaluate({store!r}, dataset="uses", probes=["linear", "svm"], layers=[1], seeds=1, out="out")
train({store!r}, dataset="uses", probe="linear", out="linear")
assert len(predict("mlp", {store!r}, dataset="uses")) == 72
assert not {{"torch", "transformers"}} & set(sys.modules)
"""
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"probes": ["forest"]}, "probes= must be"),
        ({"features": ["contextual:verb"]}, "not a feature set"),
        ({"features": ["pooled:max"]}, "not a feature set"),
        ({"features": ["masked"], "probes": ["svm"]}, "SVMs have their own"),
        ({"label": "usage"}, "no column 'usage'"),
        ({"label": "idiom"}, "never be predicted"),
        ({"label": "sentence"}, "72 different values"),
        ({"split": "transfer"}, "needs group="),
        ({"split": "transfer", "group": "id"}, "fewer than 6 sentences"),
        ({"split": "transfer", "group": "part", "where": {"part": "dev"}}, "needs two values"),
        (
            {"split": "transfer", "group": "part", "layer_search": "average"},
            "each model and layer alone",
        ),
        ({"site": "neurons"}, "--site neurons"),
        ({"split": "half"}, "not a split"),
        ({"split": "column:length"}, "marked train"),
        ({"layers": [9]}, "cannot be read"),
        ({"layers": "one"}, "layers="),
        ({"layers": [1.5]}, "whole number"),
        ({"layers": []}, "layers="),
        ({"label": ["label", "length"]}, "one column|must be text"),
        ({"seeds": 0}, "seeds="),
        ({"device": "cuda:99", "probes": "mlp"}, "not available"),
        ({"probes": ["lexical-svm"]}, "for Japanese"),
        ({"where": {"label": "literal"}}, "two classes"),
        ({"dataset": "plain", "label": "length", "split": "zero-shot"}, "no column 'idiom'"),
        ({"dataset": "plain", "label": "length", "features": "contextual"}, 'features="pooled"'),
    ],
)
def test_mistakes_are_named(store, options, message):
    with pytest.raises(LayerbankError, match=message):
        evaluate(store, **{"dataset": "uses"} | options)


@pytest.mark.slow
def test_the_command_prints_scores_and_reports_users_text_as_text(labelled, tiny_bert, tmp_path):
    table = labelled.assign(
        idiom="=<i>" + labelled["idiom"], sentence=labelled["sentence"] + " <script>"
    )
    extract(table, tmp_path / "s.zarr", [tiny_bert], name="$_$", **LIGHT)
    command = [
        "classify",
        "evaluate",
        str(tmp_path / "s.zarr"),
        "-o",
        str(tmp_path / "out"),
        "--probe",
        "linear",
    ]
    done = CliRunner().invoke(
        main, [*command, "--features", "contextual", "--seeds", "2"], catch_exceptions=False
    )
    accuracy = results.load(tmp_path / "out", "classify")["accuracy"][1]
    assert f"{accuracy:.3f}" in done.stdout
    page = (tmp_path / "out" / "report.html").read_text(encoding="utf-8")
    assert f"the highest accuracy is {accuracy:.3f}" in page and "contextual, upper layers" in page
    assert "&lt;script&gt;" in page and "=&lt;i&gt;blow whistle" in page and "=<i>" not in page
    assert ",'=<i>blow whistle," in (tmp_path / "out" / "classify_groups.csv").read_text(
        encoding="utf-8"
    )
    assert (tmp_path / "out" / "classify_layers.pdf").exists()
