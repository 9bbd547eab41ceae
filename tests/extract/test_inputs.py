"""Several files, further columns of text, and a saved classifier in place of a model."""

import shutil

import numpy as np
import pandas as pd
import pytest

import layerbank
from layerbank.errors import LayerbankError
from layerbank.extract import extract
from layerbank.extract._classifier import Recipe
from layerbank.options import Features, Loading
from layerbank.results.saved import Record
from layerbank.store.format import digest
from tests import stores, tiny

ROWS = [
    {"sentence": f"plug {text}", "spans": "0:4", "label": "ab"[n % 2]}
    for n, text in enumerate(stores.sentences(40))
]


def test_several_files_and_their_further_texts_make_one_dataset(tmp_path, tiny_bert):
    (tmp_path / "train.csv").write_text("sentence,foil,note\na cat,cat a,the roof\n")
    (tmp_path / "test.csv").write_text("sentence,foil,note\nhot ice,ice hot,the cake\n")
    store, files = tmp_path / "store", [tmp_path / "train.csv", tmp_path / "test.csv"]
    result = stores.cli(
        "extract", *files, store, "-m", tiny_bert, "--text", "note", "--name", "both"
    )
    assert "computed 6 texts" in result.stdout
    view, plain = layerbank.open(store).view(), tiny.plain(tiny_bert)
    assert view.table["split"].tolist() == ["train", "test"]
    for column, text in {"foil": "ice hot", "note": "the cake"}.items():
        assert (
            stores.error(view.with_column(column).hidden(1), tiny.plain_call(*plain, text)[0])
            < 1e-3
        )
    assert extract(f"{store}#both", store, tiny_bert, random_weights=0)["texts"].item() == 6


def test_a_corpus_keeps_its_words_in_a_store_and_from_it(tmp_path, tiny_bert):
    extract(
        [{"tokens": ["New York", "is", "cold"], "tag": ["B", "O", "O"]}], tmp_path / "a", tiny_bert
    )
    extract(f"{tmp_path / 'a'}#data", tmp_path / "b", tiny_bert)
    assert layerbank.open(tmp_path / "b").view().word_spans(0) == [(0, 8), (9, 11), (12, 16)]


@pytest.mark.parametrize(
    ("features", "options", "stored"),
    [
        ("pooled", {}, {"pooled"}),
        ("masked", {"bos": True, "random_weights": 3}, {"pooled", "masked"}),
    ],
)
def test_for_extracts_what_a_classifier_needs_and_no_more(
    tmp_path, tiny_bert, features, options, stored
):
    old, new, saved = (tmp_path / name for name in ("old", "new", "classifier"))
    extract(ROWS, old, tiny_bert, **options)
    layerbank.classify.train(old, out=saved, probe="linear", features=features, layers=[2])
    pd.DataFrame(ROWS[:6]).drop(columns="label").to_csv(tmp_path / "new.csv", index=False)
    assert (
        stores.cli("extract", tmp_path / "new.csv", new, "--for", saved, "-m", tiny_bert).exit_code
        == 0
    )
    view = layerbank.open(new).view()
    assert list(view.layers) == [2]
    assert {
        name for name in ("hidden", "attention", "pooled", "masked") if view.has(name)
    } == stored
    there, here = (
        layerbank.classify.predict(saved, store).select_dtypes(float)[:6] for store in (old, new)
    )
    assert here.size
    np.testing.assert_allclose(here, there, atol=5e-3)


def test_for_refuses_another_model_and_options_that_it_would_ignore(
    tmp_path, tiny_bert, tiny_bert_b
):
    extract(ROWS, tmp_path / "old", tiny_bert)
    saved = tmp_path / "classifier"
    layerbank.classify.train(tmp_path / "old", out=saved, probe="linear", features="contextual")
    for rows, options, message in [
        (ROWS, {}, "local folder, tiny-bert. Give its path with models="),
        (ROWS, {"models": tiny_bert_b}, "is a different model"),
        (ROWS, {"models": tiny_bert, "surprisal": True}, "classifier decides surprisal=True"),
        (["a cat"], {"models": tiny_bert}, "reads the vectors of targets"),
    ]:
        with pytest.raises(LayerbankError, match=message):
            extract(rows, tmp_path / "new", for_=saved, **options)
    moved = shutil.copytree(tiny_bert, tmp_path / "moved")
    assert extract(ROWS, tmp_path / "new", moved, for_=saved)["texts"].item() == 40
    assert stores.cli("extract", "idioms", tmp_path / "new").exit_code == 2


@pytest.mark.parametrize("causal", [False, True])
def test_for_takes_a_hub_models_commit_and_needs_token_states_only_for_an_encoders_content(
    monkeypatch, causal
):
    model = {
        "name": "lab/model",
        "label": "lab/model@aaaaaaa+bfloat16",
        "revision": "a" * 40,
        "causal": causal,
    }
    model["id"] = digest(["a" * 40, "bfloat16", None, 1])
    model |= {"precision": "bfloat16", "random_weights": None, "window": 0, "legacy": True}
    model |= dict.fromkeys(("bos", "chat", "special_tokens", "pair"), False)
    record = Record(
        "linear", model, "pooled:content", (1,), "hidden", (), "", False, "label", (), {}
    )
    monkeypatch.setattr("layerbank.results.saved.read", lambda path: (record, b""))
    classifier = Recipe("saved")
    source = classifier.source([], {}, Loading())
    assert (source.path, source.revision, source.options.precision) == (
        "lab/model",
        "a" * 40,
        "bfloat16",
    )
    assert classifier.features(Features()).tokens != causal


@pytest.mark.parametrize("bos", [True, False])
def test_for_keeps_the_start_token_as_it_was_in_training(tmp_path, tiny_gpt2, bos):
    old, new, saved = (tmp_path / name for name in ("old", "new", "classifier"))
    extract(ROWS, old, tiny_gpt2, bos=bos, attention=False)
    layerbank.classify.train(old, out=saved, probe="linear", features="pooled", layers=[2])
    with pytest.raises(LayerbankError, match="classifier decides bos="):
        extract(ROWS[:2], new, tiny_gpt2, for_=saved, bos=not bos)
    extract(ROWS[:2], new, tiny_gpt2, for_=saved)
    view = layerbank.open(new).view()
    assert view.info == layerbank.open(old).view().info and view.special(0)[0] == bos


def test_a_foil_that_the_model_cannot_take_is_one_bad_row(tmp_path, tiny_bert):
    rows = [
        {"sentence": "The ice.", "foil": "ice " * 2000},
        {"sentence": "A cat.", "foil": "A dog."},
    ]
    with pytest.raises(LayerbankError, match=r"id 1: .*`foil` has 2,002 tokens"):
        extract(rows, tmp_path, tiny_bert)
    extract(rows, tmp_path, tiny_bert, on_bad_row="skip")
    view = layerbank.open(tmp_path).view(column="foil")
    assert view.valid.tolist() == [False, True]
    assert stores.error(view.hidden(1), tiny.plain_call(*tiny.plain(tiny_bert), "A dog.")[0]) < 1e-3
