"""Probes over two texts."""

import json

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file
from scipy.special import softmax
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.metrics.pairwise import paired_cosine_distances
from sklearn.preprocessing import normalize

import layerbank
from layerbank import results
from layerbank.classify import direction, evaluate, predict, train
from layerbank.classify.grouping import Grouping
from layerbank.classify.probes.likeness import Threshold
from layerbank.classify.splits import Splitter
from layerbank.errors import LayerbankError
from layerbank.extract import extract
from tests import stores, tiny
from tests.classify.problems import make_splits, schema_of

ROWS = 80
TRAIN = slice(0, 60)
TEST = slice(60, ROWS)
QUICK = {"layers": [1], "seeds": 1}
LIGHT = {"tokens": False, "attention": False, "masked": False}


@pytest.fixture(scope="module")
def table():
    """In a pair labelled T, the same word comes before the target."""
    random = np.random.default_rng(0)
    words = random.choice([word for word in tiny.WORDS if word != "cat"], (2, ROWS, 4))
    is_same = random.random(ROWS) < 0.5
    words[1, is_same, 1] = words[0, is_same, 1]
    first, second = (["{} {} cat {} {}".format(*row) for row in text] for text in words)
    table = pd.DataFrame({"sentence": first, "sentence_2": second, "target": "cat"})
    return table.assign(
        label=np.where(is_same, "T", "F"),
        rating=is_same + random.random(ROWS),
        split=["train"] * 60 + ["test"] * 20,
        source=["x", "y"] * (ROWS // 2),
    )


@pytest.fixture(scope="module")
def bank(table, tiny_bert, tmp_path_factory):
    location = tmp_path_factory.mktemp("pairs") / "s.zarr"
    extract(table, location, [tiny_bert], name="pairs", dtype="float32", **LIGHT)
    return location


def vectors(bank, pooling=None):
    views = [layerbank.open(bank).view(column=text) for text in ("sentence", "sentence_2")]
    return [view.pooled(1, pooling) if pooling else view.targets(1)[:, 0] for view in views]


def scaled_pair(a, b):
    a, b = normalize(a), normalize(b)
    return np.hstack([np.abs(a - b), a * b * np.sqrt(a.shape[1])]) / np.sqrt(2)


def by_best_threshold(values, labels):
    """The test rows' predictions, after trying every cut of the training rows."""
    seen = np.unique(values[TRAIN].round(6))
    rules = [
        np.where(values > cut, *classes)
        for cut in (seen[1:] + seen[:-1]) / 2
        for classes in ("TF", "FT")
    ]
    return max(rules, key=lambda rule: np.mean(rule[TRAIN] == labels[TRAIN]))[TEST]


@pytest.mark.parametrize(("features", "pooling"), [(None, None), ("pair:mean", "mean")])
def test_a_pair_and_its_baselines_equal_a_direct_computation(
    bank, table, tmp_path, features, pooling
):
    probes = [LogisticRegression(), "svm"]
    summary = evaluate(bank, out=tmp_path, probes=probes, features=features, **QUICK)
    name = features or "pair"
    assert summary["probe"].tolist()[:3] == ["majority", "overlap", "cosine"]
    assert summary["features"].tolist() == ["", "", name, name, name]
    assert summary["p_baselines"].notna().tolist() == [False] * 3 + [True] * 2

    a, b = vectors(bank, pooling)
    labels = table["label"].to_numpy(str)
    inputs = np.hstack([np.abs(a - b), a * b])
    logistic = LogisticRegression().fit(inputs[TRAIN], labels[TRAIN])
    texts = table["sentence"], table["sentence_2"]
    words = TfidfVectorizer(token_pattern=r"\w+").fit(pd.concat(texts).unique())
    expected = {
        "LogisticRegression()": logistic.predict(inputs[TEST]),
        "cosine": by_best_threshold(1 - paired_cosine_distances(a, b), labels),
        "overlap": by_best_threshold(
            1 - paired_cosine_distances(*map(words.transform, texts)), labels
        ),
    }
    rows = results.load(tmp_path, "classify_rows")
    for probe, predicted in expected.items():
        own = rows[rows["probe"] == probe]
        assert own["predicted"].tolist() == predicted.tolist(), probe
        assert own["sentence_2"].tolist() == table["sentence_2"][TEST].tolist()


def test_a_rating_is_predicted_beside_a_line_through_the_cosine(bank, table):
    summary = evaluate(bank, label="rating", numeric=True, penalty=0.1, **QUICK).set_index("probe")
    a, b = vectors(bank)
    ratings = table["rating"]
    models = {
        "linear": (Ridge(0.1), scaled_pair(a, b)),
        "cosine": (LinearRegression(), paired_cosine_distances(a, b)[:, None]),
    }
    for probe, (model, inputs) in models.items():
        r2 = model.fit(inputs[TRAIN], ratings[TRAIN]).score(inputs[TEST], ratings[TEST])
        assert summary.loc[probe, "r2"] == pytest.approx(r2, abs=1e-3)


@pytest.mark.parametrize(
    ("values", "labels", "weights", "expected"),
    [
        ([1, 2, 3, 4], [1, 1, 0, 0], [1, 1, 1, 1], [1, 1, 0, 0]),
        ([1, 2, 3, 4, 5], [2, 2, 0, 1, 1], [1, 1, 1, 1, 1], [2, 2, 1, 1, 1]),
        ([1, 1, 1], [0, 1, 1], [1, 1, 1], [1, 1, 1]),
        ([1, 2, 2, 2], [0, 0, 0, 1], [1, 1, 1, 3], [0, 1, 1, 1]),
    ],
    ids=["falling", "three classes", "one value", "weighted"],
)
def test_the_threshold_on_worked_examples(values, labels, weights, expected):
    inputs = np.array(values, float)[:, None]
    model = Threshold().fit(inputs, np.array(labels), np.array(weights))
    assert model.decision_function(inputs).argmax(axis=1).tolist() == expected


def test_a_saved_pair_classifier_labels_new_pairs(bank, table, tiny_bert, tmp_path, caplog):
    saved = tmp_path / "classifier"
    train(bank, out=saved, layers=[1])
    assert json.loads((saved / "classifier.json").read_text())["features"] == "pair"
    weights = load_file(saved / "weights.safetensors")
    scores = scaled_pair(*vectors(bank)) @ weights["output.weight"][0].T + weights["output.bias"]

    # One pair has a training sentence as its second text, and one has no second text.
    new = table[TEST].drop(columns="split").reset_index(drop=True)
    new.loc[18:, "sentence_2"] = [table["sentence"][0], ""]
    new.to_csv(tmp_path / "new.csv", index=False)
    arguments = [tmp_path / "new.csv", tmp_path / "new.zarr", "--for", saved, "-m", tiny_bert]
    assert stores.cli("extract", *arguments, "--dtype", "float32").exit_code == 0
    found = predict(saved, tmp_path / "new.zarr")
    np.testing.assert_allclose(found["p_T"][:18], softmax(scores, axis=1)[60:78, 1], atol=1e-3)
    assert found["sentence_2"].tolist() == new["sentence_2"].tolist()
    assert found["predicted"][19] == "" and "1 row with an empty `sentence_2`" in caplog.text
    assert "1 of the 19 scored rows have a sentence that the classifier was" in caplog.text


def test_what_needs_two_texts_or_one_says_so(bank, store, table, tiny_bert, tmp_path):
    saved = tmp_path / "classifier"
    train(bank, out=saved, layers=[1])
    calls = {
        '"pair" compares two texts': lambda: evaluate(store, dataset="uses", features="pair"),
        "classifier compares two texts": lambda: predict(saved, store, dataset="uses"),
        "reads one text": lambda: evaluate(bank, probes="lexical-svm"),
        "A direction needs": lambda: direction(saved, out=tmp_path / "d.safetensors"),
    }
    for message, call in calls.items():
        with pytest.raises(LayerbankError, match=message):
            call()
    for column, message in {"sentence_2": "two texts", "target": "a target in each"}.items():
        table.drop(columns=column).to_csv(tmp_path / "new.csv", index=False)
        arguments = [tmp_path / "new.csv", tmp_path / "new.zarr", "--for", saved, "-m", tiny_bert]
        assert f"compares {message}" in stores.cli("extract", *arguments).output


@pytest.mark.slow
def test_each_model_is_held_against_its_own_cosine(table, tiny_bert, tiny_gpt2, tmp_path):
    bank = tmp_path / "s.zarr"
    extract(table.drop(columns="target"), bank, [tiny_bert, tiny_gpt2], **LIGHT)
    options = ["-o", tmp_path / "out", "--seeds", 1]
    assert stores.cli("classify", "evaluate", bank, *options, "--ensemble").exit_code == 0
    summary = results.load(tmp_path / "out", "classify")
    cosines = summary[summary["probe"] == "cosine"].set_index("model")
    assert set(cosines["features"]) == {"pair:mean", "pair:content", "pair:content; pair:mean"}
    assert set(results.load(tmp_path / "out", "classify_layers")["probe"]) == {"cosine", "linear"}

    probes = summary[summary["probe"] == "linear"].set_index("model")
    tests = results.load(tmp_path / "out", "classify_tests").query("probe_b == 'linear'")
    for model, p in probes["p_baselines"].items():
        is_own = (tests["probe"] == "cosine") & (tests["model"] == model)
        is_baseline = is_own | tests["probe"].isin(["majority", "overlap"])
        own = tests[is_baseline & (tests["model_b"] == model)]
        assert len(own) == 3
        assert p == pytest.approx(own[["p_bonferroni", "p_clustered_holm"]].max(axis=None))
    cosine = cosines.loc[probes["accuracy"].idxmax(), "accuracy"]
    page = (tmp_path / "out" / "report.html").read_text(encoding="utf-8")
    assert f"for word overlap and {cosine:.3f} for the cosine" in page

    transfer = ["--split", "transfer", "--group", "source"]
    assert stores.cli("classify", "evaluate", bank, *options, *transfer).exit_code == 0
    lines = results.load(tmp_path / "out", "classify_transfer").query("chosen")
    assert set(lines["probe"]) == {"overlap", "cosine", "linear"}
    assert (lines["p_baselines"].notna() == (lines["probe"] == "linear")).all()


def reused(count):
    """300 pairs of `count` sentences. Each may be either text, and is retyped as the second."""
    first, second = np.random.default_rng(0).integers(count, size=(2, 300))
    table = pd.DataFrame({"first": first, "second": second, "id": range(300)}).astype(str)
    table = table.assign(sentence="No. " + table["first"], sentence_2="no " + table["second"])
    return table.assign(topic=(first % 12).astype(str), source=(first % 2).astype(str))


def sentences_of(table, rows):
    return {*table["first"][rows], *table["second"][rows]}


@pytest.mark.parametrize(
    ("count", "split", "group"),
    [
        (1500, "random", ""),
        (1500, "by-group", "topic"),
        (1500, "transfer", "source"),
        (300, "random", "id"),  # so few sentences that they link most rows
        (300, "by-group", "topic"),
        (300, "transfer", "source"),
    ],
)
def test_no_sentence_has_two_roles_as_either_text(count, split, group):
    table = reused(count)
    labels = np.arange(len(table)) % 2
    grouped = "id" if split == "transfer" else group  # a transfer's values are not its groups
    splitter = Splitter(table, Grouping.of(table, schema_of(table), grouped or None), print)
    for each in splitter.splits(split, group, labels, 2):
        for fold in each:
            assert not sentences_of(table, fold.test) & sentences_of(table, fold.seen)
            assert not sentences_of(table, fold.dev) & sentences_of(table, fold.train)
            if split != "transfer":  # and no other row is lost
                tested = list(sentences_of(table, fold.test))
                is_free = ~table[["first", "second"]].isin(tested).any(axis=1)
                assert fold.seen.tolist() == np.flatnonzero(is_free).tolist()


def test_a_fixed_hypothesis_keeps_no_rows_apart():
    table = reused(10**6).assign(sentence_2="It is about sport.")
    for fold in make_splits(table, None, "random", "", 1)[0]:
        assert len(fold.seen) + len(fold.test) == len(table)


def test_a_corpus_own_split_warns_of_a_sentence_that_changes_columns():
    table = reused(10**9).assign(part=["train"] * 200 + ["test"] * 100)
    table.loc[299, "sentence_2"] = table["sentence"][0]
    warnings = []
    make_splits(table, None, "column:part", "", 1, warnings.append)
    assert warnings[0].startswith("1 scored")
