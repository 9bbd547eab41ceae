"""Analyses of a derived site, and the examples beside each ranked dimension."""

import itertools

import numpy as np
import pandas as pd
import pytest

import layerbank
from layerbank import analyze
from layerbank.extract import extract
from layerbank.store import derive
from tests import stores


def padded(vectors, layer):
    """Sparse, and with every cosine and distance as it was."""
    return np.pad(vectors, [(0, 0), (0, 3 * vectors.shape[1])])


@pytest.fixture(scope="module")
def store(tmp_path_factory, tiny_bert, pairs_csv):
    path = tmp_path_factory.mktemp("derived") / "store"
    table = pd.read_csv(pairs_csv)
    table["kind"] = np.resize(["a", "a", "b", "b"], len(table))
    extract(table, path, tiny_bert, layers=[1, 2], attention=False, dtype="float32")
    derive(path, padded, name="sparse")
    derive(path, lambda vectors, layer: vectors, name="dense")
    return path


@pytest.mark.parametrize("site", ["dense", "sparse"])
@pytest.mark.parametrize("name", ["similarity", "ranking", "layers", "words"])
def test_a_site_with_the_same_geometry_gives_the_same_results(store, name, site):
    expected = getattr(analyze, name)(store)
    found = getattr(analyze, name)(store, site=site)
    assert set(found["site"]) == {site}
    numbers = expected.select_dtypes("float").columns
    np.testing.assert_allclose(found[numbers], expected[numbers], rtol=2e-3, atol=1e-4)


@pytest.mark.parametrize("per_word", [False, True])
def test_neurons_scores_sparse_and_dense_values_alike(tmp_path, per_word):
    texts = stores.sentences(60)
    words = [text.split() for text in texts]
    rows = {"sentence": texts, "label": ["a", "b", "c"] * 20}
    if per_word:
        starts = [np.cumsum([0, *(len(word) + 1 for word in row)]) for row in words]
        rows["word_spans"] = [
            " ".join(f"{a}:{b - 1}" for a, b in itertools.pairwise(row)) for row in starts
        ]
        rows["label"] = [pd.Series(row).str[0].to_json(orient="values") for row in words]
    stores.handmade(tmp_path, rows, has_words=per_word)
    derive(tmp_path, lambda vectors, layer: np.maximum(vectors - 0.5, 0), name="sparse", layers=[1])
    derive(
        tmp_path, lambda vectors, layer: np.maximum(vectors, 0.5) + 0.5, name="dense", layers=[1]
    )
    sparse, dense = (
        analyze.neurons(tmp_path, site=site, per_word=per_word) for site in ("sparse", "dense")
    )
    for column in ("dimension", "effect", "examples"):
        pd.testing.assert_series_equal(sparse[column], dense[column], atol=1e-4)
    np.testing.assert_allclose(sparse["auc"], dense["auc"], atol=0.02)  # rounding breaks ties


def test_examples_are_the_strongest_tokens_of_three_texts(store, tmp_path):
    view = layerbank.open(store).view()
    line = analyze.neurons(store, label="kind", layers=[2]).iloc[0]
    strongest = []
    for row, text in enumerate(view.table["sentence"]):
        values = np.where(
            view.special(row), -np.inf, view.hidden(row, [2])[0, :, line["dimension"]]
        )
        start, stop = view.token_spans(row)[values.argmax()]
        strongest.append((-values.max(), f"{text[:start]}[{text[start:stop]}]{text[stop:]}"))
    examples = line["examples"].split(" | ")
    assert len(examples) == 3
    for example, (_, whole) in zip(examples, sorted(strongest), strict=False):
        assert "[" in example and example.strip("…") in whole

    layerbank.store.copy(store, tmp_path / "light", tokens=False)
    assert set(analyze.neurons(tmp_path / "light", label="kind")["examples"]) == {""}


@pytest.mark.slow
def test_all_analyses_and_the_report_take_a_derived_site(store, tmp_path):
    result = stores.cli("analyze", "all", store, "-o", tmp_path, "--site", "sparse")
    assert result.exit_code == 0, result.output
    assert set(pd.read_csv(tmp_path / "similarity.csv")["site"]) == {"sparse"}
    assert "site sparse" in (tmp_path / "report.html").read_text()
