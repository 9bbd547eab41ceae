"""Contexts, sites and the features of the head, in stores that are made without a model."""

import hashlib
import json
import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import layerbank
from layerbank.errors import LayerbankError, MissingFeatureError
from layerbank.store import arrays, copy, export, info, remove, verify
from layerbank.store.format import POOLED, text_keys
from layerbank.store.writing import Piece, SegmentWriter, writing
from tests import stores

TEXT = "the beans fell"  # the bea ns fel l
CONTEXTS = [{"sentence": TEXT, "text_context": context} for context in ("", "Oh.", "So,")]
HEAD = ["surprisal", "corrected", "lens", "guesses", "guess_probabilities", "attribution"]


@pytest.fixture(scope="module")
def inside(tmp_path_factory):
    """A store with a site and the head's features, and the values of its first row."""
    path = tmp_path_factory.mktemp("inside") / "store"
    rows = [
        {
            "sentence": TEXT,
            "word_spans": "0:3 4:9 10:14",
            "item": "7",
            "position": '["1", "2", "3"]',
        }
        | {"time": '["310.5", "", "-2"]', "surprisal": '["=a", "b", "c"]', "code": "007"},
        {"sentence": "Hi", "word_spans": "0:2", "item": "12", "position": '["1"]'},
    ]
    features = ["hidden", "pooled", "neurons", "neurons_pooled", *HEAD]
    values = stores.handmade(path, rows, features, causal=True, has_words=True)
    return layerbank.open(path), values[TEXT]


def test_one_text_in_three_contexts_has_three_values(tmp_path):
    values = stores.handmade(tmp_path / "s", CONTEXTS, context="previous", causal=True)
    copy(tmp_path / "s", tmp_path / "s.zip")
    states = [cell["hidden"] for cell in values.values()]
    for store in (tmp_path / "s", tmp_path / "s.zip"):
        view = layerbank.open(store).view()
        np.testing.assert_array_equal([view.hidden(row) for row in range(3)], states)
        content = [
            states[0][1, 1:],
            states[1][1],
            states[2][1],
        ]  # position 0 is the context's, if any
        np.testing.assert_allclose(
            view.pooled(1, "content"), np.stack([x.mean(0, float) for x in content]), 1e-5
        )
        assert arrays.contexts(view) == ["", "Oh.", "So,"]
        assert info(store)["datasets"][0]["context"] == "previous"
        assert verify(store).empty
    keys = "".join(
        json.loads(p.read_text())["record"]["keys"] for p in (tmp_path / "s/manifests").iterdir()
    )
    for data in (b"the beans fell", b"Oh.\xffthe beans fell"):
        assert hashlib.sha256(data).hexdigest()[:32] in keys


def test_a_conversation_is_not_taken_for_its_last_message(tmp_path):
    messages = [{"role": "user", "content": "And?"}, {"role": "assistant", "content": TEXT}]
    bare = stores.handmade(tmp_path, [{"sentence": TEXT}], name="bare")[TEXT]
    rows = [{"sentence": TEXT, "sentence_messages": json.dumps(messages)}]
    (reply,) = stores.handmade(tmp_path, rows, name="chat", conversations=True).values()
    view = layerbank.open(tmp_path).view(dataset="chat")
    np.testing.assert_array_equal(view.hidden(0), reply["hidden"])
    assert arrays.contexts(view) == [messages[:1]]
    remove(tmp_path, datasets=["chat"])
    np.testing.assert_array_equal(layerbank.open(tmp_path).view().hidden(0), bare["hidden"])
    assert info(tmp_path)["segments"] == 1


def test_a_view_of_a_site_reads_that_site_everywhere(inside, tmp_path):
    bank, values = inside
    view = pickle.loads(pickle.dumps(bank.view(site="neurons").take([0]).with_column("sentence")))
    (states,) = values["neurons"].astype(np.float32)
    assert (view.site, view.info.width, view.layers) == ("neurons", 10, (1,))
    assert (
        arrays.sites(view) == ["hidden", "neurons"]
        and view.has("hidden")
        and not view.has("pad_states")
    )
    np.testing.assert_array_equal(view.hidden(0), [states])
    np.testing.assert_array_equal(view.to_dask(1).compute(), states)
    np.testing.assert_allclose(view.words(0)[0, 1], states[1:3].mean(0), 1e-5)
    np.testing.assert_allclose(arrays.vectors(view, 1, "word")[1], states[1:3].mean(0), 1e-5)
    np.testing.assert_allclose(view.pooled(1, "content")[0], states[1:].mean(0), 1e-5)
    exported = np.load(export(bank, tmp_path / "a.npy", site="neurons", pooling="last"))
    np.testing.assert_array_equal(exported[:, 0], values["neurons_pooled"][:, 2, 0])
    with pytest.raises(LayerbankError, match="neurons layers 1, so 0"):
        view.hidden(0, [0])
    with pytest.raises(MissingFeatureError, match="--site heads"):
        bank.view(site="heads")


def test_a_light_copy_keeps_a_sites_pooled_vectors_and_the_lens(inside, tmp_path):
    bank, values = inside
    copy(bank, tmp_path / "a.h5", tokens=False, layers=[1])
    view = layerbank.open(tmp_path / "a.h5").view(site="neurons")
    np.testing.assert_array_equal(view.pooled(1, "mean")[0], values["neurons_pooled"][0, 0, 0])
    assert not view.has("hidden") and arrays.stored_layers(view, "lens") == (1,)
    assert verify(tmp_path / "a.h5").empty
    assert "neurons (10)" in stores.cli("store", "info", tmp_path / "a.h5").stdout


def test_the_lens_its_guesses_and_attribution_have_their_axes(inside):
    view, values = inside[0].view(), inside[1]
    np.testing.assert_array_equal(view.lens(0), values["lens"][:, :, 0])
    np.testing.assert_array_equal(view.attribution(0)[0, 1], values["attribution"][0, :, 1])
    guesses = view.guesses(0, [1]).set_index(["layer", "position", "rank"])
    assert guesses.index.tolist() == [(1, at, rank) for at in range(1, 5) for rank in range(1, 6)]
    assert guesses["probability"].tolist() == values["guess_probabilities"][1, 1:].ravel().tolist()
    assert guesses["token"].tolist() == [["x", ""][n] for n in values["guesses"][1, 1:].ravel()]


@pytest.mark.parametrize(("name", "read"), [("w.csv", pd.read_csv), ("w.parquet", pd.read_parquet)])
def test_exported_surprisal_joins_to_the_users_table_of_words(inside, tmp_path, name, read):
    bank, values = inside
    table = read(export(bank, tmp_path / name, feature="surprisal"))
    (word,) = pd.DataFrame({"item": [7], "position": [2]}).merge(table).itertuples()
    sums = [values[feature][..., 1:3, 0].sum(-1) for feature in ("surprisal", "corrected", "lens")]
    np.testing.assert_allclose(
        [word.surprisal, word.corrected, word.lens_0, word.lens_1], np.hstack(sums), 1e-6
    )
    assert word.word == "beans" and table["time"].fillna(0).tolist() == [310.5, 0, -2, 0]
    assert table["surprisal_original"][0] == ("'=a" if name == "w.csv" else "=a")
    assert name == "w.csv" or table["code"][0] == "007"


@pytest.mark.parametrize(
    "flags",
    [
        "a.csv --pooling mean",
        "a.h5 --pooling last",
        "a.npy --feature static --pooling first",
        "a.csv --site neurons",
    ],
)
def test_an_export_refuses_an_option_that_does_not_apply(inside, tmp_path, flags):
    name, *flags = flags.split()
    result = stores.cli("store", "export", inside[0].location, "-o", tmp_path / name, *flags)
    assert result.exit_code == 1 and flags[-2] in result.output and not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("model", "reason"),
    [({"window": 8}, "windows"), ({"without_attention": (1,)}, "no attention layer")],
)
def test_a_model_without_attention_maps_says_why(tmp_path, model, reason):
    stores.handmade(tmp_path, [{"sentence": TEXT}], causal=True, **model)
    view = layerbank.open(tmp_path).view()
    assert not view.has("attention")
    with pytest.raises(MissingFeatureError, match=reason):
        view.attention(0)
    with pytest.raises(MissingFeatureError, match="--window 8" if "window" in model else "--lens"):
        view.lens(0)


@pytest.mark.parametrize("site", ["gpt2-small-res-jb.v2", "my_probe"])
def test_a_site_may_have_any_name_and_width(tmp_path, site):
    stores.handmade(tmp_path / "a", [{"sentence": TEXT}])
    view = layerbank.open(tmp_path / "a").view()
    values = np.random.default_rng(0).normal(size=(1, 3, 1, 2**17 + 1)).astype(np.float16)
    name = POOLED.at(site).name
    stored = {"tokens": arrays.token_table(view), name: values}
    piece = Piece(text_keys([TEXT]), np.diff(view.offsets), stored, {"tokens": (0,), name: (0,)})
    with writing(tmp_path / "a") as store:
        with SegmentWriter(store.files, store.backend, view.info.id) as writer:
            writer.add(piece)
        store.put(
            replace(store.catalog().extractions[0], features=(name,), layers=(0,), read_id="")
        )
    copy(tmp_path / "a", tmp_path / "b.h5")
    derived = layerbank.open(tmp_path / "b.h5").view(site=site)
    np.testing.assert_array_equal(derived.pooled(0, "last"), values[0, 2])
    assert arrays.sites(derived) == ["hidden", site] and verify(tmp_path / "b.h5").empty
    assert info(tmp_path / "b.h5")["models"][0]["sites"] == {"hidden": 6, site: 2**17 + 1}


@pytest.mark.parametrize("site", ["lens", "sae_pooled", "../x", "a/b", ""])
def test_a_sites_name_is_no_path_and_no_other_features(site):
    with pytest.raises(ValueError, match="cannot be the name of a site"):
        POOLED.at(site)
