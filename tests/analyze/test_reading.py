import sys
from itertools import cycle

import numpy as np
import pandas as pd
import pytest
import scipy.stats
from sklearn.linear_model import LinearRegression

import layerbank
from layerbank import analyze, results
from layerbank.errors import LayerbankError
from tests import stores
from tests.analyze import direct

FEATURES = ("pooled", "surprisal", "corrected", "lens")


def write(store, words, features=FEATURES, **columns):
    """Three texts with made-up surprisal, from a table with a line for each word."""
    file = store.with_suffix(".csv")
    words.assign(**columns).drop(columns=[*words.filter(like="bits")]).to_csv(file, index=False)
    table = layerbank.data.read(file, format="words").table.drop(columns="id")
    stores.handmade(store, table, features, causal=True, has_words=True)
    return store


@pytest.fixture(scope="module")
def words(tmp_path_factory):
    """A word takes 300 ms, plus 4 a bit of its own surprisal and 2 a bit of the last word's."""
    random = np.random.default_rng(0)
    words = pd.DataFrame(
        {"text": np.repeat(list("abc"), 70), "word": random.choice(stores.WORDS, 210)}
    )
    view = layerbank.open(write(tmp_path_factory.mktemp("reading") / "s", words)).view()
    bits = []
    for row in range(3):
        starts = [start for start, _ in view.token_spans(row)]
        first = np.searchsorted(starts, [start for start, _ in view.word_spans(row)])
        bits.append(np.add.reduceat([view.surprisal(row), view.lens(row)[0]], first, axis=1))
    words[["bits", "lens_bits"]] = np.hstack(bits).T.astype(float)
    words["time"] = 300 + 4 * words["bits"] + 2 * words["bits"].shift() + random.normal(0, 10, 210)
    words.loc[100, "time"] = np.nan
    return words.assign(
        trial=random.random(210), count=words["word"].map(lambda word: ord(word[0]) ** 3 % 997)
    )


def expected(words, bits, frequency, covariates=(), spillover=3):
    size = words["word"].str.len()
    base = pd.concat([size, frequency, size * frequency, words[list(covariates)]], axis=1)
    base, more = (
        np.column_stack([part.groupby(words["text"]).shift(lag) for lag in range(spillover + 1)])
        for part in (base, words[bits])
    )
    used = np.isfinite(base.sum(axis=1) + more.sum(axis=1) + words["time"]).to_numpy()
    time, likelihoods = words["time"].to_numpy()[used], []
    texts = words["text"].to_numpy()[used]
    folds = np.array_split(np.arange(len(time)), 10)
    if len(set(texts)) >= 10:
        folds = [
            np.flatnonzero(np.isin(texts, block)) for block in np.array_split(pd.unique(texts), 10)
        ]
    for design in (base[used], np.hstack([base, more])[used]):
        likelihoods.append([])
        for fold in folds:
            x, y = np.delete(design, fold, axis=0), np.delete(time, fold)
            fit = LinearRegression().fit(x, y)
            deviation = np.std(y - fit.predict(x))
            likelihoods[-1] += [
                *scipy.stats.norm.logpdf(time[fold], fit.predict(design[fold]), deviation)
            ]
    gains = pd.Series(np.subtract(*likelihoods[::-1]))
    test = direct.against_zero(gains, texts)
    return {
        "n": len(time),
        "gain": gains.mean(),
        "ci_low": test["ci_low"],
        "p_clustered": test["p_clustered"] if gains.mean() >= 0 else 1.0,  # a loss is no evidence
        "slope": LinearRegression().fit(design, time).coef_[-spillover - 1 :].sum(),
    }


def test_the_gain_equals_a_worked_regression(words, tmp_path, quick_figures):
    store = write(tmp_path / "s", words, frequency=words["count"])
    table = analyze.reading(store, score="time", covariates="trial", spillover=1)
    assert table["measure"].tolist() == ["surprisal", "corrected", "lens", "lens"]
    plain, lens = (
        expected(words, bits, np.log(words["count"]), ["trial"], 1)
        for bits in ("bits", "lens_bits")
    )
    for line, values in ((table.iloc[0], plain), (table.iloc[2], lens)):
        assert line[list(values)].to_dict() == pytest.approx(values, rel=1e-5)
    assert plain["slope"] == pytest.approx(6, abs=0.5)
    assert table["advantage"][2] == pytest.approx(lens["gain"] - plain["gain"])
    printed = stores.cli("analyze", "reading", store, "-o", tmp_path, "--score", "time").stdout
    assert "The best inner layer is 0" in printed
    assert results.load(tmp_path, "reading_bins")["mean"].corr(pd.Series(range(10))) > 0.9


def test_frequency_may_be_a_logarithm_or_come_from_wordfreq(words, tmp_path, monkeypatch):
    from wordfreq import word_frequency

    logs = np.log(words["word"].map(lambda word: word_frequency(word, "en")))
    gain = expected(words, "bits", logs)["gain"]
    given = write(tmp_path / "given", words, frequency=logs + 20)
    plain = write(tmp_path / "plain", words, ("pooled", "surprisal"))
    assert analyze.reading(given, score="time")["gain"][0] == pytest.approx(gain)
    assert analyze.reading(plain, score="time")["gain"].tolist() == pytest.approx([gain], rel=1e-3)
    monkeypatch.setitem(sys.modules, "wordfreq", None)
    with pytest.raises(LayerbankError, match="pip install wordfreq"):
        analyze.reading(plain, score="time")


def test_a_score_that_cannot_be_predicted_is_refused(words, tmp_path):
    store = write(
        tmp_path / "s", words, frequency=words["count"], flat=1, slow=["timeout", *["2.5"] * 209]
    )
    causes = {None: "score=: one of", "rt": "no column 'rt'", "flat": "differ", "slow": "timeout"}
    for score, cause in causes.items():
        with pytest.raises(LayerbankError, match=cause):
            analyze.reading(store, score=score)
    with pytest.raises(LayerbankError, match="both"):
        analyze.reading(store, score="time", covariates=["time"])


def test_with_ten_groups_a_fold_is_whole_groups(words, tmp_path):
    words = words.assign(text=np.repeat(np.arange(12), [9, 26] * 6))
    store = write(tmp_path / "s", words, Frequency=words["count"])
    view = layerbank.open(store).view()
    words["bits"] = np.concatenate([_word_bits(view, row) for row in range(12)])
    wanted = expected(words, "bits", np.log(words["count"]))
    line = analyze.reading(store, score="time").iloc[0]
    assert line[list(wanted)].to_dict() == pytest.approx(wanted, rel=1e-5)


def _word_bits(view, row):
    starts = [start for start, _ in view.token_spans(row)]
    first = np.searchsorted(starts, [start for start, _ in view.word_spans(row)])
    return np.add.reduceat(view.surprisal(row), first).astype(float)


@pytest.mark.parametrize("language", ["af", "eu", "gsw", "Afrikaans"])
def test_no_other_language_stands_in_for_one_that_wordfreq_lacks(words, tmp_path, language):
    with pytest.raises(LayerbankError, match=f"no frequencies for the `language` '{language}'"):
        analyze.reading(write(tmp_path / "s", words, Language=language), score="time")


def test_words_that_are_not_english_need_their_language(words, tmp_path):
    german = dict(zip(stores.WORDS, cycle(["Brücke", "gestern", "Fenster", "laufen", "schnell"])))
    words = words.assign(word=words["word"].map(german))
    with pytest.raises(LayerbankError, match="may be in another language"):
        analyze.reading(write(tmp_path / "plain", words), score="time")
    assert analyze.reading(write(tmp_path / "named", words, language="de-AT"), score="time")["n"][0]
