import numpy as np
import pytest

from layerbank import analyze, results
from layerbank.errors import LayerbankError
from tests import stores
from tests.analyze import direct


def test_a_closure_runs_on_workers_and_the_report_draws_it_later(
    bank, pairs, tiny_bert, tmp_path, quick_figures
):
    power = 2
    table = analyze.per_layer(
        lambda view, layer: (
            {"-size <b>": np.mean(view.pooled(layer) ** power), "score": len(view)} if layer else {}
        ),
        bank,
        name="Mean square",
        out=tmp_path,
        dataset="pairs",
        workers=1,
    )
    assert list(table) == [
        "model",
        "dataset",
        "where",
        "layers",
        "site",
        "layer",
        "-size <b>",
        "score",
    ]
    assert table["layer"].tolist() == [1, 2, 3, 1, 2, 1, 2, 3] and set(table["score"]) == {12}
    expected = np.mean(
        [direct.pooled(tiny_bert, text, 2, "mean") ** 2 for text in pairs["sentence"]]
    )
    assert table["-size <b>"][1] == pytest.approx(expected, rel=1e-5)

    analyze.per_layer(
        lambda *_: {"-size <b>": 1}, bank, name="Mean square", out=tmp_path, dataset="uses"
    )
    assert results.load(tmp_path, "Mean square")["-size <b>"].notna().sum() == 8 + 8
    assert stores.cli("report", tmp_path).exit_code == 0
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "<h2>Mean square</h2>" in page and "-size &lt;b&gt;" in page
    assert (tmp_path / "Mean square.pdf").exists()


def test_a_changed_function_replaces_its_columns(bank, tmp_path):
    for column in ("old", "new"):
        analyze.per_layer(
            lambda *_, column=column: {column: 1}, bank, name="mine", out=tmp_path, dataset="uses"
        )
    assert list(results.load(tmp_path, "mine"))[6:] == ["new"]


@pytest.mark.parametrize(
    "name",
    [
        "../up",
        "a/b",
        "a\\b",
        ".lock",
        "",
        "a\n",
        "x" * 51,
        "Words",
        "attention_heads_rows",
        "classify_layers",
        "report",
    ],
)
def test_a_name_that_is_a_path_or_taken_is_refused(bank, tmp_path, name):
    with pytest.raises(LayerbankError, match="name"):
        analyze.per_layer(
            lambda *_: {"x": 1}, bank, name=name, out=tmp_path / "out", dataset="uses"
        )
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("returned", "cause"),
    [
        (1.5, "dict of numbers"),
        ({"x": [1, 2]}, "shape"),
        ({"x": "1"}, "one number"),
        ({"layer": 1}, "keys"),
        ({}, "empty"),
    ],
)
def test_anything_but_a_dict_of_numbers_is_refused(bank, returned, cause):
    with pytest.raises(LayerbankError, match=cause):
        analyze.per_layer(lambda *_: returned, bank, name="mine", dataset="uses")
