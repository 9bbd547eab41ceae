"""Probes at derived sites, dense and sparse."""

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file
from scipy import sparse
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import Ridge
from sklearn.preprocessing import normalize

import layerbank
from layerbank import results
from layerbank.classify import _ridge_folds, direction, evaluate, predict, train
from layerbank.classify._ridge_folds import fit_ridge_folds
from layerbank.classify.folds import DEV, TRAIN, UNUSED, Split
from layerbank.classify.harness import fit_fold
from layerbank.classify.inputs import Pair, joined, unit_rows
from layerbank.classify.probes import PROBES
from layerbank.classify.probes.sparse_ridge import SparseRidge
from layerbank.classify.problem import Problem
from layerbank.classify.task import Classes, Numbers
from layerbank.errors import LayerbankError
from layerbank.extract import extract
from layerbank.store import arrays, derive
from tests import stores
from tests.classify.problems import FOLD

LIGHT = {"attention": False, "masked": False, "dtype": "float32", "layers": [1, 2]}


def activations(rows=400, width=60):
    """Sparse [row, input] whose inputs are common or rare, and a signal in them."""
    generator = np.random.default_rng(0)
    is_active = generator.random((rows, width)) < 0.5 / np.arange(1, width + 1) ** 0.7
    is_active[:, 7] = False
    values = (generator.random((rows, width)) * is_active).astype(np.float32)
    return values, values @ generator.normal(size=width) + generator.normal(0, 0.3, rows)


def classes_of(signal, count=3):
    return np.digitize(signal, np.quantile(signal, [0.2, 0.5][: count - 1]))


@pytest.mark.parametrize("classes", [0, 2, 3])
def test_the_sparse_solver_equals_scikit_learns_ridge(classes):
    values, signal = activations()
    labels = classes_of(signal, classes) if classes else signal
    weights = np.random.default_rng(1).uniform(0.5, 2, len(labels))
    inputs = sparse.csr_array(values)
    ours = SparseRidge(numeric=not classes)
    for ours.penalty in (10, 0.01):
        ours.fit(inputs, labels, weights)
        targets = np.eye(classes)[labels] if classes else labels
        theirs = Ridge(ours.penalty).fit(values.astype(float), targets, weights)
        expected = theirs.predict(values).reshape(len(values), -1)
        np.testing.assert_allclose(ours.decision_function(inputs), expected, atol=1e-3)


@pytest.mark.parametrize("most_dense", [0, 10**6], ids=["many rows", "few rows"])
@pytest.mark.parametrize("kind", ["classes", "balanced", "numbers"])
def test_sparse_folds_equal_dense_ones(monkeypatch, kind, most_dense):
    monkeypatch.setattr(_ridge_folds, "DENSE_VALUES", most_dense)
    values, signal = activations()
    roles = np.repeat([TRAIN, DEV, UNUSED], [200, 100, 100])
    splits = [Split(seed, roles, ("test",), (FOLD.test,), (FOLD.test,)) for seed in (0, 1)]
    task = (signal, Numbers()) if kind == "numbers" else (classes_of(signal), Classes(("a",) * 3))
    problem = Problem(*task, splits, keep_weights=True, refit=True, balance=kind == "balanced")
    ours = fit_ridge_folds(unit_rows([sparse.csr_array(values)]), problem)
    for fit, expected in zip(ours, fit_ridge_folds(unit_rows([values]), problem), strict=True):
        assert fit.choice.settings == expected.choice.settings
        np.testing.assert_allclose(fit.outputs, expected.outputs, atol=5e-3)
        weights = (each.trained.weights["output"][0] for each in (fit, expected))
        np.testing.assert_allclose(*weights, rtol=1e-2, atol=1e-2)
    assert not np.allclose(ours[0].shuffled, ours[1].shuffled)


@pytest.mark.parametrize(
    ("probe", "classes"), [("logistic", 2), ("logistic", 3), ("means", 3), ("mlp", 3)]
)
def test_other_probes_give_the_same_for_sparse_inputs(probe, classes):
    values, signal = activations()
    problem = Problem(classes_of(signal, classes), Classes(("a",) * classes), refit=True)
    forms = sparse.csr_array(values), values
    ours, expected = (fit_fold(PROBES[probe], inputs, problem, FOLD, 0) for inputs in forms)
    np.testing.assert_allclose(ours.outputs, expected.outputs, atol=0.01)


@pytest.mark.parametrize("prepare", [joined, unit_rows])
def test_a_sparse_pair_equals_a_dense_one(prepare):
    a, b, static = np.split(activations(30)[0], 3)
    a[0] = 0
    pair = Pair(sparse.csr_array(a), sparse.csr_array(b))
    np.testing.assert_allclose(pair.cosines(), np.sum(normalize(a) * normalize(b), 1), atol=1e-6)
    found = prepare([static.copy(), pair]).toarray()
    np.testing.assert_allclose(found, prepare([static, Pair(a, b)]), atol=1e-6)


def projected(vectors, layer):
    return vectors @ np.random.default_rng(layer).normal(size=(vectors.shape[1], 40))


def gated(vectors, layer):
    """A fifth of the values are not zero."""
    values = projected(vectors, layer)
    return np.maximum(values - np.quantile(values, 0.8, axis=1, keepdims=True), 0)


@pytest.fixture(scope="module")
def table(labelled):
    return labelled[["sentence", "spans", "label", "part"]].rename(columns={"part": "split"})


@pytest.fixture(scope="module")
def bank(table, tiny_bert, tmp_path_factory):
    location = tmp_path_factory.mktemp("derived") / "s.zarr"
    extract(table, location, [tiny_bert], **LIGHT)
    derive(location, gated, name="gated")
    derive(location, projected, name="projected", unit="text")
    return location


@pytest.mark.parametrize("site", ["gated", "projected"])
def test_a_derived_site_is_probed_by_its_own_vectors(bank, table, tmp_path, site):
    view = layerbank.open(bank).view(site=site)
    assert arrays.is_sparse(view) == (site == "gated")
    options = {"site": site, "layers": [2], "seeds": 1, "out": tmp_path}
    probes = ["logistic", "means", "mlp", "svm", LinearDiscriminantAnalysis()]
    summary = evaluate(bank, probes=probes, **options)
    assert set(summary["features"]) == {"", "contextual", "pooled:mean"}  # and nothing static
    assert summary["accuracy"].notna().all() and set(summary["site"]) == {site}

    is_test = (table["split"] == "test").to_numpy()
    targets = view.targets(2)
    sets = {
        "contextual": np.hstack([normalize(targets[:, 0]), normalize(targets[:, 1])]) / 2**0.5,
        "contextual:mean": normalize(targets.mean(axis=1)),
        "pooled:mean": normalize(view.pooled(2)),
    }
    evaluate(bank, features=list(sets), penalty=0.1, **options)
    rows = results.load(tmp_path, "classify_rows").query("probe == 'linear'")
    for name, inputs in sets.items():
        ridge = Ridge(0.1).fit(inputs[~is_test], table["label"][~is_test] == "literal")
        expected = np.where(ridge.predict(inputs[is_test]) > 0.5, "literal", "idiomatic")
        assert rows.loc[rows["features"] == name, "predicted"].tolist() == expected.tolist()


@pytest.mark.parametrize(
    ("probe", "function", "unit"),
    [("linear", gated, "token"), ("mlp", gated, "token"), ("logistic", projected, "text")],
)
def test_a_saved_classifier_needs_the_same_function_in_another_store(
    bank, table, tiny_bert, tmp_path, probe, function, unit
):
    site = function.__name__
    saved, new = tmp_path / "classifier", tmp_path / "new.zarr"
    train(bank, out=saved, probe=probe, site=site, layers=[2])
    table.to_csv(tmp_path / "new.csv", index=False)
    options = ["--for", saved, "-m", tiny_bert, "--dtype", "float32"]
    assert stores.cli("extract", tmp_path / "new.csv", new, *options).exit_code == 0
    assert layerbank.open(new).view().has("hidden") == (unit == "token")
    with pytest.raises(LayerbankError, match=f"lacks.*{site}' to the {unit} vectors.*layers 2"):
        predict(saved, new)

    derive(new, lambda vectors, layer: 2 * function(vectors, layer), name=site, unit=unit)
    with pytest.raises(LayerbankError, match="another function"):
        predict(saved, new)
    derive(new, function, name=site, unit=unit, replace=True)
    pd.testing.assert_frame_equal(predict(saved, new), predict(saved, bank), atol=1e-3)


def test_saved_folds_are_not_reused_after_a_site_is_replaced(tmp_path):
    bank = tmp_path / "s.zarr"
    stores.handmade(bank, {"sentence": stores.sentences(40), "label": ["a", "b"] * 20})
    confidences = []
    for function in (gated, lambda vectors, layer: gated(-vectors, layer)):
        derive(bank, function, name="gated", layers=[1], replace=True)
        evaluate(bank, out=tmp_path / "out", site="gated", seeds=1)
        confidences.append(results.load(tmp_path / "out", "classify_rows")["confidence"])
    assert not np.allclose(*confidences)


def test_a_site_without_the_classifiers_layer_is_named(bank, table, tiny_bert, tmp_path):
    train(bank, out=tmp_path / "classifier", site="gated", layers=[2])
    extract(table[:8], tmp_path / "new.zarr", [tiny_bert], **LIGHT)
    derive(tmp_path / "new.zarr", gated, name="gated", layers=[1])
    with pytest.raises(LayerbankError, match="lacks layer 2"):
        predict(tmp_path / "classifier", tmp_path / "new.zarr")


def test_the_words_of_a_sparse_site_are_tagged_by_the_saved_weights(tmp_path, monkeypatch):
    monkeypatch.setattr(_ridge_folds, "DENSE_VALUES", 0)
    sentences = stores.sentences(60)
    rows = {"sentence": sentences, "word_spans": [], "tag": []}
    for words in map(str.split, sentences):
        ends = np.cumsum([len(word) + 1 for word in words]) - 1
        spans = [f"{end - len(word)}:{end}" for word, end in zip(words, ends, strict=True)]
        rows["word_spans"].append(" ".join(spans))
        rows["tag"].append(str([str(len(word) % 3) for word in words]).replace("'", '"'))
    bank, saved = tmp_path / "s.zarr", tmp_path / "classifier"
    stores.handmade(bank, rows, has_words=True)
    derive(bank, gated, name="gated", layers=[1])
    options = {"site": "gated", "per_word": True, "label": "tag"}
    assert evaluate(bank, seeds=1, **options)["control"].notna().iloc[-1]

    train(bank, out=saved, penalty=1, **options)
    found = predict(saved, bank)
    view = layerbank.open(bank).view(site="gated")
    inputs = normalize(np.concatenate([view.words(row, [1])[0] for row in range(len(view))]))
    ridge = Ridge(1).fit(inputs, pd.get_dummies(found["actual"]))
    assert found["predicted"].tolist() == ridge.predict(inputs).argmax(axis=1).astype(str).tolist()
    direction(saved, out=tmp_path / "direction.safetensors")
    assert load_file(tmp_path / "direction.safetensors")["direction.1"].shape == (3, 40)
