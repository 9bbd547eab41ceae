"""`relatedness` with a label of two values, also on data with no effect."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score
from sklearn.metrics.pairwise import paired_cosine_distances

import layerbank
from layerbank import analyze
from layerbank.errors import LayerbankError
from tests import stores

# The value that means alike, and the other
SPELLINGS = [
    ("T", "F"),
    ("yes", "No"),
    ("same", "different"),
    ("related", "unrelated"),
    ("entailment", "not_entailment"),
    ("paraphrase", "not paraphrase"),
    ("match", "mismatch"),
    ("duplicate", "other"),
    ("Entailment", "neutral"),
]


def stored(location, table):
    """The view, and its cosines at layer 1."""
    values = stores.handmade(location, table, ["pooled"], texts=["sentence_2"])
    a, b = (
        np.array([values[text]["pooled"][1, 0, 0] for text in table[column]], float)
        for column in ("sentence", "sentence_2")
    )
    return layerbank.open(location).view(), 1 - paired_cosine_distances(a, b)


def test_the_auc_is_that_of_the_value_that_means_alike(tmp_path):
    is_alike = np.random.default_rng(0).random(40) < 0.4
    table = pd.DataFrame({"sentence": stores.sentences(40), "sentence_2": stores.sentences(40, 1)})
    for alike, other in SPELLINGS:
        table[f"{alike} or {other}"] = np.where(is_alike, alike, other)
    table["label"] = ["", "NA", *table["T or F"][2:]]
    table["unclear"] = np.where(is_alike, "a", "b")
    table["three"] = ["T", "F", "t", "F"] * 10
    view, cosines = stored(tmp_path / "s", table)

    for alike, other in SPELLINGS:
        line = analyze.relatedness(view, score=f"{alike} or {other}", standardize=False).iloc[1]
        assert line["positive"] == alike
        assert line["auc"] == pytest.approx(roc_auc_score(is_alike, cosines))
    line = analyze.relatedness(view, standardize=False).iloc[1]
    assert (line["score"], line["n"]) == ("label", 38)
    assert line["auc"] == pytest.approx(roc_auc_score(is_alike[2:], cosines[2:]))
    with pytest.raises(LayerbankError, match=r"two values.* has 'T', 'F', 't'"):
        analyze.relatedness(view, score="three")
    with pytest.raises(LayerbankError, match="unclear which"):
        analyze.relatedness(view, score="unclear")


def test_the_numbers_of_three_classes_are_no_rating_unless_they_are_named(tmp_path):
    table = pd.DataFrame({"sentence": stores.sentences(12), "sentence_2": stores.sentences(12, 1)})
    view, _ = stored(tmp_path / "s", table.assign(label=list("012") * 4))
    with pytest.raises(LayerbankError, match="no column 'score'"):
        analyze.relatedness(view)
    assert analyze.relatedness(view, score="label")["spearman"].notna().all()


@pytest.mark.slow
def test_the_auc_is_a_half_and_rarely_significant_without_an_effect(tmp_path):
    """A group repeats one pair with one label, and groups differ greatly in size."""
    draws, groups = 200, 24
    random = np.random.default_rng(0)
    count = draws * groups
    pairs = pd.DataFrame(
        {"sentence": stores.sentences(count, 0, 4), "sentence_2": stores.sentences(count, 1, 4)}
    )
    pairs["label"] = random.permuted([["T", "F"] * (groups // 2)] * draws, axis=1).ravel()
    sizes = np.ceil(3 * random.lognormal(0, 1, count)).astype(int)
    table = pairs.loc[pairs.index.repeat(sizes)].reset_index(drop=True)
    view, cosines = stored(tmp_path / "s", table)
    noisy = cosines + np.repeat(random.normal(0, 0.1, count), sizes)
    planted, _ = stored(tmp_path / "t", table.assign(label=np.where(noisy > 0, "T", "F")))

    def lines(view, rows):
        return analyze.relatedness(view.take(rows), standardize=False)

    def rate(tables, column):
        return np.mean([(table[column] < 0.05).any() for table in tables])

    rows_by_draw = np.split(np.arange(len(table)), np.cumsum(sizes)[groups - 1 : -1 : groups])
    null = [lines(view, rows) for rows in rows_by_draw]
    doubled = map(np.union1d, rows_by_draw[:20], rows_by_draw[20:])
    found = rate([lines(planted, rows) for rows in doubled], "p_clustered_holm")
    false = [rate(null, f"p_clustered_holm{suffix}") for suffix in ("", "_overlap")]
    means = pd.concat(null)[["auc", "overlap_auc"]].mean()
    print(f"\nnull {false}, planted {found}, {means.round(3).to_dict()}")
    assert max(false) <= 0.09
    assert found >= 0.9
    assert means.to_numpy() == pytest.approx(0.5, abs=0.03)
