"""Change between two periods, against all pairs of uses and all splits of them."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
import scipy.stats
from scipy.spatial.distance import cdist, cosine

import layerbank
from layerbank import analyze, results
from layerbank.errors import LayerbankError
from layerbank.results.stats import permutation_test
from tests import stores, tiny
from tests.analyze import direct

LEMMAS = ["cat", "roof", "ice", "cake", "plug", "sack"]


@pytest.fixture(scope="module")
def uses():
    """In the new period, `cat` is spelt `water`. `beans` is only in the old one."""
    random = np.random.default_rng(0)
    others = [word for word in tiny.WORDS if word not in (*LEMMAS, "water", "beans")]
    rows = []
    for number, lemma in enumerate([*LEMMAS, "beans"]):
        for period in ["old"] * 9 + ["new"] * (lemma != "beans") * (7 + number):
            word = "water" if (lemma, period) == ("cat", "new") else lemma
            before, after = (" ".join(random.choice(others, size)) for size in (number + 2, 4))
            gold = "" if lemma == "sack" else str(number * 3 % 5)
            rows.append((f"{before} {word} {after}", word, lemma, period, gold))
    table = pd.DataFrame(rows, columns=["sentence", "target", "lemma", "era", "gold"])
    table = table.sample(frac=1, random_state=0, ignore_index=True)
    return table.assign(idiom=table["lemma"], third=table.index % 3)


@pytest.fixture(scope="module")
def view(uses, tiny_bert, tmp_path_factory):
    store = tmp_path_factory.mktemp("change") / "s"
    layerbank.extract.extract(uses, store, tiny_bert, dtype="float32", layers=[0, 2], tokens=False)
    return layerbank.open(store).view()


@pytest.mark.parametrize("standardize", [True, False])
def test_distances_and_rho_equal_those_of_all_pairs(uses, view, tmp_path, standardize, blocks):
    options = {"word": "lemma", "period": "era", "score": "gold", "standardize": standardize}
    line = analyze.change(view, out=tmp_path, **options).iloc[1]
    table = results.load(tmp_path, "change_words")
    found = table[table["layer"] == 2].set_index("word")

    kept = uses[uses["lemma"] != "beans"]
    vectors = view.targets(2)[:, 0].astype(float)
    if standardize:
        vectors = (vectors - vectors[kept.index].mean(axis=0)) / vectors[kept.index].std(axis=0)
    assert sorted(found.index) == sorted(LEMMAS)
    for lemma, rows in kept.groupby("lemma"):
        new, old = (rows.index[rows["era"] == era] for era in ("new", "old"))
        word = found.loc[lemma]
        apd = cdist(vectors[new], vectors[old], "cosine").mean()
        prt = cosine(vectors[new].mean(axis=0), vectors[old].mean(axis=0))
        assert (word["apd"], word["prt"]) == pytest.approx((apd, prt), abs=1e-5)
        typical = old[cdist(vectors[old], vectors[old], "cosine").sum(axis=1).argmin()]
        assert (word["period_2"], word["n_2"], word["row_2"]) == ("old", 9, typical)
        assert word["use_2"] == uses["sentence"][typical].replace(lemma, f"[{lemma}]")

    rated = found.drop(index="sack")
    shares = pd.crosstab(kept["lemma"], kept["era"], normalize="columns").loc[rated.index]
    rated["count"] = np.log(shares["new"] / shares["old"]).abs()
    gold = [LEMMAS.index(lemma) * 3 % 5 for lemma in rated.index]
    for name in ("apd", "prt", "count"):
        assert line[f"spearman_{name}"] == pytest.approx(
            scipy.stats.spearmanr(rated[name], gold)[0]
        )
    np.testing.assert_allclose(table["p_clustered_holm"], direct.holm(table["p_clustered"]))
    assert found.index[found["p_clustered_holm"] < 0.05].tolist() == ["cat"]
    assert (line["changed"], line["words"], line["rated"]) == (1, 6, 5)


@pytest.mark.parametrize("width", [3, 40])
def test_the_permutation_test_agrees_with_counting_every_split_of_the_groups(width):
    random = np.random.default_rng(1)
    groups = np.repeat(np.arange(10), [1, 4, 2, 1, 3, 1, 1, 5, 2, 1])
    vectors = random.normal(size=(10, width))[groups] + 0.5 * (groups < 4)[:, None]

    def between(chosen):
        inside = np.isin(groups, chosen)
        return sum(
            len(part) * np.sum((part.mean(axis=0) - vectors.mean(axis=0)) ** 2)
            for part in (vectors[inside], vectors[~inside])
        )

    splits = np.array([between(chosen) for chosen in combinations(range(10), 4)])
    exact = np.mean(splits >= splits[0] - 1e-9)
    found = [permutation_test(vectors, groups < 4, groups, 20_000, seed) for seed in range(60)]
    assert np.mean(found) == pytest.approx(exact, rel=0.12)


def test_the_permutation_test_at_its_limits():
    each = np.arange(60)
    second = each >= 30
    assert permutation_test(np.eye(2)[second * 1], second, each, 999, 0) == 1 / 1000
    assert permutation_test(np.full((60, 2), 0.3, np.float32), second, each, 999, 0) == 1
    assert np.isnan(permutation_test(np.eye(2)[second * 1], second, each * 0, 999, 0))


def test_the_report_quotes_the_words_that_changed_most(view, tmp_path, quick_figures):
    command = ["analyze", "change", view.store.location, "-o", tmp_path]
    command += ["--word", "lemma", "--period", "era"]
    assert "differ significantly for 1 of 6 words, led by cat." in stores.cli(*command).stdout
    printed = stores.cli(*command, "--score", "gold").stdout
    assert "Over 5 rated words" in printed
    assert "the change in counts" in printed
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert page.count("[water]") == 2  # once for each run


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"word": None}, "Name the column of words"),
        ({"period": "year"}, "no column 'year'"),
        ({"period": "third"}, "has '0', '1', '2'. Choose two"),
        ({"where": {"era": "old"}}, "compares two periods"),
        ({"word": "era"}, "only one period"),
        ({"score": "third"}, "one rating for each word"),
        ({"score": "target"}, "needs numbers"),
        ({"score": "gold", "where": {"lemma": "cat"}}, "two words whose ratings differ"),
    ],
)
def test_what_cannot_be_compared_is_refused(view, options, cause):
    with pytest.raises(LayerbankError, match=cause):
        analyze.change(view, **{"word": "lemma", "period": "era"} | options)


def test_a_table_without_targets_is_refused(uses, tmp_path):
    stores.handmade(tmp_path / "s", uses[["sentence", "lemma", "era"]])
    with pytest.raises(LayerbankError, match="has no targets"):
        analyze.change(tmp_path / "s", word="lemma", period="era")
