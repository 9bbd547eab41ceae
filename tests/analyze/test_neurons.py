import json

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import layerbank
from layerbank import analyze, results
from layerbank.errors import LayerbankError, MissingFeatureError
from tests import stores

FEATURES = ("hidden", "pooled", "neurons", "neurons_pooled")


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """Made-up vectors. A row's or word's label tells which third of neuron 7's values it is in."""
    texts, folder = stores.sentences(60), tmp_path_factory.mktemp("neurons")
    stores.handmade(folder / "first", {"sentence": texts}, FEATURES)
    view = layerbank.open(folder / "first").view(site="neurons")
    tags = [
        np.digitize(view.words(i)[0, :, 7], [-0.3, 0.3]).astype(str).tolist() for i in range(60)
    ]
    rows = {
        "sentence": texts,
        "paraphrase": texts[::-1],
        "label": pd.qcut(view.pooled(1)[:, 7], 3, ["low", "middle", "high"]).astype(str),
        "word_spans": [" ".join(f"{a}:{b}" for a, b in view.word_spans(i)) for i in range(60)],
        "tag": [json.dumps(["-100" if n % 2 else "", *row[1:]]) for n, row in enumerate(tags)],
        "region": ["NA", "EU"] * 30,
    }
    stores.handmade(folder / "s", rows, FEATURES, has_words=True, texts=("sentence", "paraphrase"))
    return folder / "s"


@pytest.mark.parametrize("per_word", [False, True])
def test_dimensions_are_ranked_on_one_half_and_scored_on_the_other(
    store, per_word, blocks, monkeypatch
):
    monkeypatch.setattr(
        "layerbank.analyze.measures.neurons.held_out_half", lambda table, *_: np.arange(60) % 2 == 1
    )
    view = layerbank.open(store).view(site="neurons")
    if per_word:
        vectors = np.concatenate([view.words(i)[0, 1:] for i in range(60)])
        tags = view.table["tag"].map(lambda cell: json.loads(cell)[1:])
        labels, held_out = np.array(tags.sum()), np.repeat(np.arange(60) % 2 == 1, tags.map(len))
    else:
        vectors, labels, held_out = view.pooled(1), view.table["label"], np.arange(60) % 2 == 1
    table = analyze.neurons(store, per_word=per_word, label="tag" if per_word else "label")
    assert set(table["site"]) == {"neurons"} and set(table["n"]) == {len(labels)}
    for label, lines in table.groupby("class"):
        a, b = (vectors[~held_out & members] for members in (labels == label, labels != label))
        spread = np.sqrt((len(a) * a.var(axis=0) + len(b) * b.var(axis=0)) / (len(a) + len(b) - 2))
        effect = (a.mean(axis=0) - b.mean(axis=0)) / spread
        assert lines["dimension"].tolist() == np.argsort(-effect).tolist()
        np.testing.assert_allclose(lines["effect"], np.sort(effect)[::-1], atol=1e-5)
        auc = [
            roc_auc_score(labels[held_out] == label, vectors[held_out, n])
            for n in lines["dimension"]
        ]
        np.testing.assert_allclose(lines["auc"], auc, atol=1e-4)
    best = table.loc[table["effect"].idxmax()]
    assert (best["dimension"], best["auc"]) == (7, 1) and best["shuffled"] < 0.8


def test_labels_that_cannot_be_compared_are_refused(store):
    causes = {
        "Add per_word=True": {"label": "tag"},
        "word column": {"per_word": True},
        "both halves": {"label": "id"},
        "a class or a missing value": {"label": "region"},
    }
    for cause, options in causes.items():
        with pytest.raises(LayerbankError, match=cause):
            analyze.neurons(store, **options)


def test_a_site_is_read_and_recorded_beside_the_hidden_states(store, tmp_path, quick_figures):
    analyze.similarity(store, out=tmp_path, standardize=False)
    printed = stores.cli(
        "analyze", "all", store, "-o", tmp_path, "--site", "neurons", "--no-standardize"
    ).stdout
    assert "dimension 7 of layer 1" in printed
    assert "Similarity (made, mean pooling):" in printed
    assert "Similarity (made, mean pooling, site neurons):" in printed
    table, vectors = (
        results.load(tmp_path, "similarity"),
        layerbank.open(store).view(site="neurons").pooled(1),
    )
    assert table["site"].tolist() == ["hidden", "hidden", "neurons"]
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    assert table["pair"][2] == pytest.approx(np.vecdot(vectors, vectors[::-1]).mean(), abs=1e-6)
    widths = analyze.per_layer(
        lambda view, _: {"width": view.info.width}, store, name="w", site="neurons"
    )
    assert widths["width"].tolist() == [10]
    with pytest.raises(MissingFeatureError, match="--site heads"):
        analyze.layers(store, site="heads")
    with pytest.raises(LayerbankError, match="only the site hidden"):
        analyze.ranking(store, site="neurons", pooling="concat")
