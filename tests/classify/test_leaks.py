"""Nothing that a fold predicts or chooses depends on the labels of the rows that it holds out."""

import numpy as np
import pytest

from layerbank import results
from layerbank.classify import evaluate
from layerbank.extract import extract


@pytest.fixture(scope="module")
def table(labelled):
    """Three idioms, with each split's labels again, but changed on one fold's test rows."""
    table = labelled[labelled["idiom"].isin(labelled["idiom"].unique()[:3])].reset_index(drop=True)
    idioms = table["idiom"].unique()
    table["lemmas"] = table["idiom"].map(dict(zip(idioms, ["a b", "b c", "d e"], strict=True)))
    held = {"zero-shot": table["idiom"] != idioms[2], "column:part": table["part"] == "test"}
    return table.assign(
        **{split: table["label"].mask(rows, "literal") for split, rows in held.items()}
    )


@pytest.fixture(scope="module")
def bank(table, tiny_bert, tiny_bert_b, tmp_path_factory):
    location = tmp_path_factory.mktemp("leaks") / "s.zarr"
    extract(table, location, [tiny_bert, tiny_bert_b], tokens=False, attention=False, masked=False)
    return location


@pytest.mark.parametrize(
    ("split", "options"),
    [
        ("zero-shot", {"layer_search": "exhaustive", "refit": True}),
        (
            "zero-shot",
            {
                "layer_search": "average",
                "refit": True,
                "ensemble": True,
                "probes": ["mlp", "linear"],
            },
        ),
        ("zero-shot", {"balance": True, "probes": "linear"}),
        ("column:part", {"refit": False}),
        ("zero-shot", {"layers": None, "probes": ["linear", "means"]}),
    ],
)
@pytest.mark.slow
def test_changing_held_out_labels_changes_nothing(bank, table, tiny_bert, tmp_path, split, options):
    column, fold = ("idiom", table["idiom"][0]) if split == "zero-shot" else ("part", "test")
    options = {
        "probes": ["mlp", "linear", "logistic", "svm"],
        "layers": [1, 2],
        "seeds": 1,
    } | options
    options["models"] = None if "ensemble" in options else tiny_bert
    for label in ("label", split):  # into one folder, so that they share the cache of folds
        evaluate(bank, out=tmp_path, label=label, split=split, features="contextual", **options)
    folds, rows = (results.load(tmp_path, name) for name in ("classify_folds", "classify_rows"))
    rows = rows[rows["probe"] != "majority"]  # which is the best class on the scored rows
    tested = rows["id"].isin(table["id"][table[column] == fold])
    choices = folds[folds["fold"] == fold].groupby("label")[
        ["layer", "penalty", "epoch", "dev_accuracy"]
    ]
    np.testing.assert_array_equal(*(own.to_numpy() for _, own in choices))
    before, after = (own.reset_index() for _, own in rows[tested].groupby("label"))
    assert list(before["actual"]) != list(after["actual"])
    np.testing.assert_allclose(before["confidence"], after["confidence"], atol=1e-9)
    if split == "zero-shot":  # the third idiom's fold does train on the changed labels
        assert not np.allclose(*(own["confidence"] for _, own in rows[~tested].groupby("label")))
