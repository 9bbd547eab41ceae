"""What a reader may conclude from the page is what the tables hold."""

import html
import re
from collections import defaultdict

import numpy as np
import pandas as pd
import pytest
from matplotlib.collections import QuadMesh
from matplotlib.figure import Figure

from layerbank import analyze, classify
from layerbank.data.bundled import bundled_path
from layerbank.extract import extract
from layerbank.figures import Plot, Table
from layerbank.report import report
from layerbank.report.findings import findings, sections
from tests import stores

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("error:::layerbank")]

EVERYTHING = {"lens": True, "attribution": True, "sites": ["neurons"]}
# Columns whose header says all.
PLAIN = {"model", "model_b", "dataset", "layer", "head", "id", "sentence", "paraphrase", "rank"}
PLAIN |= {"system", "against", "class", "accuracy", "actual", "predicted", "significant", "group"}
PLAIN |= {"idiom", "table", "settings", "precision", "dimension"}


@pytest.fixture(scope="module")
def labelled():
    table = pd.read_csv(bundled_path("verb-nouns"), dtype=str)
    table = table[table["idiom"].isin(table["idiom"].unique()[:5])]
    table = table.groupby(["idiom", "label"]).head(4)
    return table.assign(speaker=["a", "b"] * (len(table) // 2))


@pytest.fixture(scope="module")
def studies(tmp_path_factory, tiny_gpt2, tiny_bert, labelled):
    """OUT folders: of idioms with literal controls, of labelled uses, and of minimal pairs."""
    folder = tmp_path_factory.mktemp("reading")
    store = folder / "store"
    extract("idioms", store, tiny_gpt2, where={"id": range(1, 13)}, **EVERYTHING)
    extract(labelled, store, tiny_bert, name="uses", sites=["neurons"])
    pairs = pd.DataFrame({"sentence": stores.sentences(12), "foil": stores.sentences(12, 1)})
    extract(pairs, store, tiny_gpt2, name="pairs", **EVERYTHING)
    for dataset in ("idioms", "uses", "pairs"):
        analyze.all(store, dataset=dataset, out=folder / dataset)
    classify.evaluate(store, dataset="uses", out=folder / "uses")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Figure, "savefig", lambda figure, path, **_: path.touch())
        for dataset in ("idioms", "uses", "pairs"):
            report(folder / dataset)
    return folder


@pytest.fixture(params=["idioms", "uses", "pairs"])
def out(studies, request):
    return studies / request.param


def items(out, kind):
    parts = sections(out).values()
    return [item for part in parts for item in part.items if isinstance(item, kind)]


def drawn(plot):
    figure = Figure()
    plot.draw(figure, plot.table, defaultdict(lambda: "red"))
    return figure


def values_drawn(plot):
    for axes in drawn(plot).axes:
        for line in axes.lines:
            yield from np.ravel(line.get_xydata())
        for mesh in axes.collections:
            if isinstance(mesh, QuadMesh) and axes.get_label() != "<colorbar>":
                yield from mesh.get_array().compressed()


def plain_text(markup):
    return html.unescape(re.sub(r"(?s)<style.*?</style>|<[^>]+>", " ", markup))


def test_a_difference_stands_beside_both_of_its_terms(studies):
    terms = {
        "pair": "baseline",
        "idiom_literal": "literal_literal",
        "idiom": "literal",
        "literal": "idiomatic",
    }
    tables = items(studies / "idioms", Table) + items(studies / "uses", Table)
    tested = [item for item in tables if {"t", "ci_low_difference"} & set(item.table)]
    assert len(tested) == 9
    for item in tested:
        table = item.table
        first = next(name for name in terms if name in table)
        np.testing.assert_allclose(
            table["difference"], table[first] - table[terms[first]], atol=1e-6
        )
        low, high = (table.filter(regex=f"^ci_{end}").iloc[:, 0] for end in ("low", "high"))
        np.testing.assert_allclose(table["difference"], (low + high) / 2, atol=1e-5)


def test_every_score_in_a_finding_is_drawn_in_its_section(out):
    checked = 0
    for name, part in sections(out).items():
        plots = [item for item in part.items if isinstance(item, Plot)]
        values = [value for plot in plots for value in values_drawn(plot)]
        text = " ".join(part.findings)
        for score in re.finditer(r"(?<!p [=<] )(?<![\d.])-?\d+\.(\d+)", text):
            assert score[0] in {f"{value:.{len(score[1])}f}" for value in values}, (name, text)
            checked += 1
    assert checked >= 5


def test_a_term_is_explained_once_and_where_it_first_appears(out):
    blocks = (out / "report.html").read_text(encoding="utf-8").split("<section")[1:]
    jargon = ["contextual", "target", "site", "token", "cosine", "masked", "static", "foil"]
    jargon += ["surprisal", "logit", "probe", "fold", "MLP", "AUC", "upper layers", "standardised"]
    for term in jargon:
        pattern = re.compile(rf"\b{term}s?\b", re.IGNORECASE)
        prose = [re.sub(r"(?s)<table.*?</table>|<h2>.*?</h2>", "", block) for block in blocks]
        used = [place for place, block in enumerate(prose) if pattern.search(plain_text(block))]
        explained = [place for place, block in enumerate(blocks) if f"<dt>{term}:" in block]
        assert len(explained) == 1 and explained[0] <= used[0] if used else not explained, term


def test_every_column_is_explained_below_its_table(out):
    page = (out / "report.html").read_text(encoding="utf-8")
    for table in re.findall(r"(?s)<details.*?</details>", page):
        head, _, below = table.partition("</table>")
        said = set(re.findall(r"\w+", plain_text(below)))
        headers = set(re.findall(r"<th [^>]*>(\w+)</th>", head))
        unexplained = {name for name in headers - said - PLAIN if name[:2] not in said}
        if "Accuracy for each" not in head:  # whose headers are the systems
            assert not unexplained, plain_text(head)[:80]


@pytest.mark.parametrize(
    ("dataset", "lacking"),
    [
        ("idioms", "foil|minimal pair|mask|two models|checkpoint"),
        ("uses", "foil|paraphrase|causal|tags|control task|surprisal"),
        ("pairs", "idiom|literal|target|paraphrase"),
    ],
)
def test_the_page_does_not_speak_of_what_the_runs_lack(studies, dataset, lacking):
    page = (studies / dataset / "report.html").read_text(encoding="utf-8")
    text = plain_text(re.sub(r"(?s)<tbody.*?</tbody>", "", page))
    assert re.findall(rf"(?i).{{0,40}}(?:{lacking}).{{0,40}}", text) == []


def test_solid_is_the_idiom_and_dashed_the_literal_use_in_every_figure(studies):
    columns = {
        "words": ("idiom_literal", "literal_literal"),
        "attention": ("idiom_relative", "literal_relative"),
        "lens_uses": ("idiom", "literal"),
        "shift": ("idiomatic", "literal"),
    }
    plots = items(studies / "idioms", Plot) + items(studies / "uses", Plot)
    plots = [plot for plot in plots if plot.name in columns]
    assert {plot.name for plot in plots} == set(columns)
    for plot in plots:
        figure = drawn(plot)
        first_run = plot.table[plot.table["run"] == plot.table["run"].iloc[0]]
        solid, dashed = figure.axes[0].lines
        assert (solid.is_dashed(), dashed.is_dashed()) == (False, True)
        shown = [solid.get_ydata(), dashed.get_ydata()]
        np.testing.assert_allclose(shown, first_run[list(columns[plot.name])].T)
        names = [text.get_text() for text in figure.legends[1].texts]
        assert "idiom" in names[0] and "idiom" not in names[1]
        if "difference" in names:
            assert figure.axes[1].lines[-1].get_marker() != solid.get_marker()


def test_a_part_of_a_bundled_set_is_counted_as_it_is(studies):
    text = plain_text((studies / "idioms" / "report.html").read_text(encoding="utf-8"))
    assert "About idioms" in text and "model-written" in text
    assert not re.search(r"(?<![\w.])838\b", text)
    assert set(re.findall(r"over (\d+) rows", text)) == {"12"}


def test_an_idiom_in_several_groups_is_not_counted_as_several_idioms(studies, labelled, tmp_path):
    for group in ("idiom", "speaker"):
        analyze.words(studies / "store", dataset="uses", group=group, out=tmp_path)
    titles = [axes.get_title() for axes in drawn(items(tmp_path, Plot)[0]).axes[::2]]
    uses = pd.crosstab([labelled["idiom"], labelled["speaker"]], labelled["label"])
    comparisons = len(uses.query("idiomatic >= 1 and literal >= 2"))
    assert comparisons > 5
    assert titles[0].endswith("(5 idioms)") and titles[1].endswith(f"({comparisons} comparisons)")


def test_each_finding_of_the_lens_counts_its_own_rows(tiny_gpt2, pairs_csv, tmp_path):
    table = pd.read_csv(pairs_csv)
    table.loc[:1, "literal_2"] = ""
    extract(table, tmp_path / "store", tiny_gpt2, lens=True)
    analyze.lens(tmp_path / "store", out=tmp_path)
    counts = [re.search(r"over ([\w ]+),", sentence)[1] for sentence in findings(tmp_path)]
    assert counts == ["6 rows", "4 rows"]
