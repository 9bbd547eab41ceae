import base64
import gc
import shutil
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from matplotlib.figure import Figure

import layerbank
from layerbank import analyze, figures, results
from layerbank.cli import main
from layerbank.errors import LayerbankError
from layerbank.report import report
from layerbank.report.findings import findings, main_findings, sections
from tests import outs, stores

pytestmark = pytest.mark.filterwarnings("error:::layerbank", "error:::matplotlib")

MARKUP = '=HYPERLINK("x") <script>alert(1)</script> & $\\frac$ beans'
# The columns that a made-up table needs.
KEY = {"dataset": "d", "standardize": False, "site": "hidden", "pooling": "mean", "clusters": 3}
KEY |= dict.fromkeys(["where", "group", "layers", "score"], "")
FIGURES = ["similarity", "ranking", "words", "attention", "attention_heads", "layers"]


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, text):
        self.texts.append(text)


@pytest.fixture(scope="module")
def study(tmp_path_factory, pairs_csv, tiny_bert, tiny_bert_b):
    """An OUT folder whose store is gone."""
    folder = tmp_path_factory.mktemp("report")
    table = pd.read_csv(pairs_csv).assign(kind="<i>$\\x$ 手")
    table.loc[0, "sentence"] = MARKUP
    layerbank.extract.extract(table, folder / "store", [tiny_bert, tiny_bert_b], name="pairs")
    analyze.all(folder / "store", out=folder / "out", where={"kind": table["kind"][0]})
    shutil.rmtree(folder / "store")
    report(folder / "out")
    return folder / "out"


def words_table(gaps, p_holm, model="owner/m"):
    gaps = np.array(gaps)
    table = {"model": model, **KEY, "layer": range(len(gaps)), "n": 9, "unit": "row"}
    table |= {"idiom_literal": 0.5 + gaps, "literal_literal": 0.5, "t": 10 * gaps, "effect": gaps}
    return pd.DataFrame(
        table
        | {
            "clusters": 3,
            "p_clustered_holm": p_holm,
            "ci_low": gaps - 0.01,
            "ci_high": gaps + 0.01,
        }
    )


def test_the_page_is_one_file_with_every_figure_and_working_links(study):
    page = Page(study / "report.html")
    images = [
        base64.b64decode(found["src"].partition(",")[2]) for tag, found in page.tags if tag == "img"
    ]
    assert images == [(study / f"{name}.png").read_bytes() for name in FIGURES]
    assert all((study / f"{name}.pdf").read_bytes().startswith(b"%PDF") for name in FIGURES)
    anchors = {f"#{found['id']}" for _, found in page.tags if "id" in found}
    links = [found["href"] for _, found in page.tags if "href" in found]
    assert "attention_heads_rows.parquet" in links
    assert all(link in anchors or (study / link).exists() for link in links)


def test_the_page_has_the_findings_the_numbers_and_the_provenance(study):
    texts = Page(study / "report.html").texts
    assert len(findings(study)) == 6
    assert all(sentence in "".join(texts) for sentence in findings(study))
    assert {f"{value:.3f}" for value in results.load(study, "words")["idiom_literal"]} <= set(texts)
    for record in results.runs(study, "words"):
        (model,) = record["models"]
        assert {record["dataset"]["hash"][:12], model["id"][:12]} <= set(texts)


def test_the_page_leads_with_the_findings_that_name_a_baseline(study):
    top = (
        "".join(Page(study / "report.html").texts)
        .partition("Main findings")[2]
        .partition("Sentence sim")[0]
    )
    leading = [sentence.split()[0] for sentence in findings(study) if sentence in top]
    assert leading == ["Ranking", "Words"]
    assert main_findings(study, ["attention"]) == findings(study, ["attention"])[:1]


def test_each_file_is_linked_beside_what_shows_it(study):
    page = (study / "report.html").read_text(encoding="utf-8")
    for name, figure in zip(FIGURES, page.split("<figure>")[1:], strict=True):
        assert all(
            f'"{name}.{end}"' in figure.partition("</figure>")[0] for end in ("pdf", "png", "csv")
        )
    examples = page.partition("Best and worst rows")[2].partition("</details>")[0]
    assert '"ranking_examples.csv"' in examples
    assert all(
        f'href="{file.name}"' in page for file in study.glob("[!.]*") if file.name != "report.html"
    )


def test_users_text_stays_text(study):
    page = Page(study / "report.html")
    assert MARKUP in page.texts
    assert not {"script", "i"} & {tag for tag, _ in page.tags}
    assert "'" + MARKUP in pd.read_csv(study / "ranking_examples.csv")["sentence"].tolist()


def test_only_missing_and_outdated_figures_are_drawn(study, tmp_path, monkeypatch):
    out = shutil.copytree(study, tmp_path / "copy", copy_function=shutil.copyfile)
    drawn = []
    monkeypatch.setattr(figures, "_draw", lambda plot, *_: drawn.append(plot.name))
    report(out)
    assert drawn == []
    (out / "ranking.pdf").unlink()
    outs.save(out, "words", results.load(out, "words").assign(idiom_literal=0.1))
    report(out)
    assert drawn == ["ranking", "words"]


def test_drawing_leaves_the_garbage_collector_on(tmp_path, monkeypatch):
    outs.save(tmp_path, "words", words_table([0.1], 0.01))
    states, draw = [], figures._draw
    monkeypatch.setattr(
        figures, "_draw", lambda *task: states.append(gc.isenabled()) or draw(*task)
    )
    report(tmp_path)
    assert states == [True]


def test_a_figure_shows_its_tables_values(tmp_path):
    outs.save(tmp_path, "words", words_table([0.0, -0.1, -0.3], 0.01))
    plot, figure = sections(tmp_path)["words"].items[0], Figure()
    plot.draw(figure, plot.table, {"owner/m": "red"})
    solid, dashed = figure.axes[0].lines
    assert (solid.is_dashed(), dashed.is_dashed()) == (False, True)
    np.testing.assert_allclose(
        [solid.get_ydata(), dashed.get_ydata()], [[0.5, 0.4, 0.2], [0.5] * 3]
    )
    band = figure.axes[1].collections[0].get_paths()[0].vertices[:, 1]
    assert (band.min(), band.max()) == pytest.approx((-0.31, 0.01))


@pytest.mark.parametrize(
    ("p_holm", "ending"),
    [
        (
            [0.01, 0.01, 0.01, 0.2],
            "in 2 of 4 layers, two uses of a word are significantly less alike if one is inside "
            "an idiom "
            "(and in 1 the reverse holds). The widest significant gap is at layer 2 of m: "
            "a cosine of 0.200, against 0.500 for two literal uses.",
        ),
        (0.2, "no layer shows a significant difference."),
        (np.nan, "no layer can be tested."),
    ],
)
def test_findings_count_only_significant_layers(tmp_path, p_holm, ending):
    outs.save(tmp_path, "words", words_table([0.1, -0.1, -0.3, -0.4], p_holm))
    (sentence,) = findings(tmp_path)
    assert sentence.endswith(ending)


def test_shift_leads_with_its_larger_effect_and_draws_both_gaps(tmp_path):
    table = words_table([0.1, 0.3], 0.01).assign(layer=1, against=["static", "masked"])
    table = table.rename(columns={"idiom_literal": "literal", "literal_literal": "idiomatic"})
    table = table.assign(n_literal=4, n_idiomatic=5)
    outs.save(tmp_path, "shift", table)
    assert main_findings(tmp_path)[0].startswith("Shift (d, masked)")
    plot, figure = sections(tmp_path)["shift"].items[0], Figure()
    plot.draw(figure, plot.table, {"owner/m": "red"})
    assert [axes.lines[-1].get_ydata()[0] for axes in figure.axes[1::2]] == pytest.approx(
        [0.1, 0.3]
    )


def test_a_finding_says_what_could_not_be_computed(tmp_path):
    line = {"model": list("abc"), **KEY, "n": 9, "idiom": 2.0, "literal": 5.0}
    line |= dict.fromkeys(["ci_low", "ci_high", "effect", "t", "pearson", "auc", "overlap"], np.nan)
    line |= {"p_clustered_holm": 0.01, "p_clustered_holm_overlap": np.nan}
    table = pd.DataFrame(line | {"p_clustered": [0.01, 0.2, np.nan]})
    outs.save(tmp_path, "surprisal", table)
    # Pairs of single words share none, so their overlap never varies.
    table = table.assign(
        dataset=["words", "words", "constant"], layer=0, spearman=[0.4, 0.3, np.nan]
    )
    outs.save(tmp_path, "relatedness", table)
    words, constant, surprisal = findings(tmp_path)
    assert words.endswith(
        "There is no word-overlap baseline, because all pairs have the same overlap."
    )
    assert "no correlation can be computed" in constant
    assert all(
        part in surprisal
        for part in ("a (significant)", "b (not significant)", "c (cannot be tested)")
    )


def test_no_band_leaves_its_measures_range(tmp_path):
    line = {
        "model": "m",
        **KEY,
        "n": 3,
        "layer": [0, 1],
        "rivals": 2,
    }
    line |= {"mean_rank": 0.3, "mean_rank_margin": 2.0, "median_rank": 0, "top1": 0.7}
    line |= {"overlap": 1, "overlap_mrr": 0.5, "p_clustered_holm_overlap": 1}
    outs.save(tmp_path, "ranking", pd.DataFrame(line | {"mrr": 0.8, "mrr_low": 0, "mrr_high": 1}))
    outs.save(tmp_path, "words", words_table([0.4, 0.4], 1).assign(idiom_literal_margin=3))
    bands = []
    for section in sections(tmp_path).values():
        plot, figure = section.items[0], Figure()
        plot.draw(figure, plot.table, {"m": "red", "owner/m": "red"})
        heights = [axes.collections[0].get_paths()[0].vertices[:, 1] for axes in figure.axes]
        bands += [(band.min(), band.max()) for band in heights]
    assert bands[:3] == [(0, 2), (0, 1), (-1, 1)]


@pytest.mark.parametrize(
    ("p", "sentence"),
    [
        ([0.9996, 0.01, 0.01], "come from head 2 of layer 1 (0.200)."),
        ([0.9996, 0.06, 0.01], "no part adds significantly to the true token's logit."),
    ],
)
def test_attribution_names_only_parts_that_add_significantly(tmp_path, p, sentence):
    parts = {"model": "m", **KEY, "layer": 1, "part": ["1", "2", "mlp"], "of": "tokens", "n": 9}
    parts |= {"effect": [5, 0.2, -1], "ci_low": 0, "ci_high": 0, "p_clustered_holm": p}
    outs.save(tmp_path, "attribution", pd.DataFrame(parts))
    assert findings(tmp_path)[0].endswith(sentence)


def test_warnings_and_the_start_token_stand_in_the_report(
    pairs_csv, tiny_gpt2, tmp_path, caplog, monkeypatch
):
    table = pd.read_csv(pairs_csv).assign(label=["idiomatic", "literal"] * 3)
    table.loc[0, "paraphrase"] = ""
    for bos in (True, False):
        layerbank.extract.extract(
            table, tmp_path / "store", tiny_gpt2, name="d", bos=bos, surprisal=True
        )
    caplog.clear()
    analyze.all(tmp_path / "store", out=tmp_path / "out")
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda figure, path, **_: path.touch())
    text = "".join(Page(report(tmp_path / "out")).texts)
    assert len(caplog.messages) >= 4
    assert [message for message in caplog.messages if message not in text] == []
    assert "tiny-gpt2 read each text with: start token." in text
    assert "tiny-gpt2+no-bos read each text with: no start token." in text


def test_an_export_with_a_results_name_is_left_alone(study, tmp_path):
    out = shutil.copytree(study, tmp_path / "copy", ignore=shutil.ignore_patterns("words*"))
    (out / "words.csv").write_text("word,surprisal\nThe,5.5\n")
    assert "Words in idioms" not in Page(report(out)).texts
    with pytest.raises(LayerbankError, match=r"words\.csv is not a result file"):
        outs.save(out, "words", words_table([0.1], 0.2))
    assert (out / "words.csv").read_text() == "word,surprisal\nThe,5.5\n"


def test_the_best_layer_and_the_closest_models_are_named(tmp_path):
    run = {**KEY, "n": 9}
    ranks = dict.fromkeys(["median_rank", "mrr", "top1", "rivals", "overlap"], 1.0)
    ranks["p_clustered_holm_overlap"] = 1.0
    ranking = pd.DataFrame(
        {"model": "a", **run, "layer": [0, 1, 2], "mean_rank": [3, 0.5, 2], **ranks}
    )
    cka = {"ab": 0.2, "ac": 0.4, "bc": 0.9}
    lines = [
        {
            "model": a,
            **run,
            "layer": 0,
            "model_b": b,
            "layer_b": 0,
            "cka": cka.get("".join(sorted(a + b)), 1),
        }
        for a in "abc"
        for b in "abc"
    ]
    outs.save(tmp_path, "ranking", ranking)
    outs.save(tmp_path, "layers", pd.DataFrame(lines))
    first, second = findings(tmp_path)
    assert "lowest at layer 1 of a (0.50)" in first
    assert "b and c have a mean CKA of 0.900 between best-matching layers, the highest" in second


@pytest.mark.parametrize(
    ("overlap", "p", "sentence"),
    [
        (0.1, 0.01, "That is significantly worse than word overlap (0.10)"),
        (
            1,
            0.01,
            "For a, that significantly beats word overlap (1.00), which needs no model. For b,",
        ),
        (3, 0.01, "That significantly beats word overlap (3.00)"),
        (3, 0.06, "That does not differ significantly from word overlap (3.00)"),
        (3, np.nan, "That cannot be tested against word overlap (3.00)"),
    ],
)
def test_a_ranking_beats_word_overlap_only_if_its_test_says_so(tmp_path, overlap, p, sentence):
    line = {
        "model": list("aabb"),
        **KEY,
        "n": 9,
        "layer": [0, 1] * 2,
    }
    line |= dict.fromkeys(["median_rank", "mrr", "top1", "rivals"], 1.0)
    table = pd.DataFrame(line | {"mean_rank": [4, 0.5, 2, 5], "overlap": overlap})
    table = table.assign(overlap_mrr=0.5, mrr_low=0, mrr_high=1, p_clustered_holm_overlap=p)
    outs.save(tmp_path, "ranking", table)
    assert sentence in findings(tmp_path)[0]
    plot, figure = sections(tmp_path)["ranking"].items[0], Figure()
    plot.draw(figure, plot.table, {"a": "red", "b": "blue"})
    assert list(figure.axes[0].lines[-1].get_ydata()) == [overlap] * 2


def test_layers_that_tie_are_not_said_to_have_one_best(tmp_path):
    line = {"model": list("aaabb"), **KEY, "n": 9, "layer": [0, 1, 2, 0, 1]}
    line |= dict.fromkeys(["median_rank", "mrr", "top1", "rivals", "overlap"], 1.0)
    table = pd.DataFrame(line | {"mean_rank": [0, 0, 0, 2, 1], "p_clustered_holm_overlap": 1})
    outs.save(tmp_path, "ranking", table)
    assert "of a (0.00, tied with 2 later layers), layer 1 of b (1.00)." in findings(tmp_path)[0]


def test_heads_that_differ_are_counted_though_their_layers_mean_does_not(study, tmp_path):
    out = shutil.copytree(study, tmp_path / "copy")
    heads = results.load(out, "attention_heads").assign(p_clustered_holm_relative=1.0)
    heads.loc[:2, ["p_clustered_holm_relative", "t_relative"]] = [[0.01, 4], [0.01, -4], [0.01, 5]]
    outs.save(out, "attention_heads", heads)
    sentence = findings(out, ["attention"])[1]
    assert "of 20 heads of 2 models" in sentence
    assert sentence.endswith("inside an idiom from 2, and significantly less from 1.")


def test_one_row_and_one_layer_still_make_a_report(pairs_csv, tiny_bert, tmp_path):
    layerbank.extract.extract(
        pd.read_csv(pairs_csv).head(1), tmp_path / "store", [tiny_bert], layers=[2]
    )
    analyze.all(tmp_path / "store", out=tmp_path / "out")
    texts = Page(report(tmp_path / "out")).texts
    assert "–" in texts
    assert "nan" not in " ".join(texts).split()


def test_the_command_prints_the_path_or_says_what_is_missing(study, tmp_path):
    assert (
        CliRunner().invoke(main, ["report", str(study)]).stdout
        == f"Report: {study / 'report.html'}\n"
    )
    with pytest.raises(LayerbankError, match="no results"):
        report(tmp_path / "nothing")
    outs.save(tmp_path, "words", words_table([0.1], 0.2).drop(columns="t"))
    with pytest.raises(LayerbankError, match="lacks"):
        report(tmp_path)


def test_a_doubt_about_which_model_was_meant_stands_in_the_report(
    pairs_csv, tiny_bert, tiny_bert_b, tmp_path, monkeypatch
):
    for weights in (tiny_bert, tiny_bert_b):
        shutil.copytree(weights, tmp_path / "model", dirs_exist_ok=True)
        layerbank.extract.extract(pairs_csv, tmp_path / "store", tmp_path / "model")
    analyze.similarity(tmp_path / "store", models="model", out=tmp_path / "out")
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda figure, path, **_: path.touch())
    text = "".join(Page(report(tmp_path / "out")).texts)
    assert "'model' means the first model of that name" in text


def test_the_page_says_what_made_a_derived_site(tmp_path, monkeypatch):
    def positive(vectors, layer):
        return vectors.clip(0)

    stores.handmade(tmp_path / "store", {"sentence": stores.sentences(6)})
    layerbank.store.derive(tmp_path / "store", positive, name="mine", layers=[0, 1])
    analyze.layers(tmp_path / "store", site="mine", out=tmp_path / "out")
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda figure, path, **_: path.touch())
    text = "".join(Page(report(tmp_path / "out")).texts)
    assert "The site mine of org/toy: " in text
    assert "positive, applied to the site hidden at layers 0-1." in text
