"""Stored values against a plain one-sentence transformers call."""

import threading

import numpy as np
import pytest
import torch

import layerbank
from layerbank.errors import LayerbankError
from layerbank.extract import _batches, _budget, _forward, extract
from layerbank.extract._plan import METHODS
from layerbank.store.format import FEATURES
from tests import stores, tiny
from tests.tiny import worst_error

FAMILIES = ["bert", "distilbert", "roberta", "xlmr", "modernbert", "gpt2", "llama", "t5"]
SHORT = "She spilled the beans."
LONG = "It was a long, cold and very wet walk over the hills, " * 4 + "and we were glad to be home."
PRETRAINED = [
    "google-bert/bert-base-uncased",
    "google-bert/bert-base-multilingual-uncased",
    "distilbert/distilbert-base-uncased",
    "FacebookAI/roberta-base",
    "FacebookAI/xlm-roberta-base",
    "answerdotai/ModernBERT-base",
    "openai-community/gpt2",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "google-t5/t5-small",
    "google/flan-t5-small",
]


@pytest.fixture
def one_batch(monkeypatch):
    """Put texts of any lengths in the same batch, which the product avoids."""
    monkeypatch.setattr(_batches, "_LEAST_FILL", 0)


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_alone_and_beside_a_much_longer_sentence(request, tmp_path, one_batch, family):
    model = request.getfixturevalue(f"tiny_{family}")
    plain = tiny.plain(model)
    extract([SHORT], tmp_path / "alone", model)
    extract([SHORT, LONG], tmp_path / "beside", model, dtype="float32")
    assert worst_error(tmp_path / "alone", plain, [SHORT]) < 1e-3
    assert worst_error(tmp_path / "beside", plain, [SHORT, LONG]) < 1e-5
    assert layerbank.open(tmp_path / "alone").view().info.causal == (family in ("gpt2", "llama"))


@pytest.mark.hub
@pytest.mark.parametrize("model", PRETRAINED)
def test_pretrained_models_beside_a_much_longer_sentence(tmp_path, one_batch, model):
    plain = tiny.plain(model)
    extract([SHORT, LONG], tmp_path / "beside", model)
    assert worst_error(tmp_path / "beside", plain, [SHORT, LONG]) < 1e-3
    extract([SHORT], tmp_path / "alone", model, dtype="float32")
    bound = 1e-5 if model in PRETRAINED[:3] else 1e-4
    assert worst_error(tmp_path / "alone", plain, [SHORT]) < bound


@pytest.mark.parametrize("family", FAMILIES)
def test_early_layers_without_attention_run_no_later_block_and_keep_their_values(
    request, tmp_path, one_batch, monkeypatch, family
):
    model, calls = request.getfixturevalue(f"tiny_{family}"), []
    compute = _forward.Forward._compute

    def watched(forward, batch):
        model = forward.model
        for number, block in enumerate(model.blocks):
            block.register_forward_pre_hook(
                lambda *_, number=number: calls.append(
                    (number, model.inner.config._attn_implementation)
                )
            )
        return compute(forward, batch)

    monkeypatch.setattr(_forward.Forward, "_compute", watched)
    extract([SHORT, LONG], tmp_path, model, layers=[0, 2], attention=False, dtype="float32")
    assert calls == [(0, "sdpa"), (1, "sdpa")]
    hidden, _ = tiny.plain_call(*tiny.plain(model), SHORT)
    assert stores.error(layerbank.open(tmp_path).view().hidden(0, [0, 2]), hidden[[0, 2]]) < 1e-5


@pytest.mark.parametrize("value", [70_000.0, 1e-6])
def test_values_that_float16_cannot_hold_read_back_right(tmp_path, value):
    def edit(model):
        model.encoder.layer[-1].output.LayerNorm.weight.zero_()
        model.encoder.layer[-1].output.LayerNorm.bias.fill_(value)

    extract([SHORT], tmp_path / "store", tiny.build("bert", tmp_path / "model", edit=edit))
    view = layerbank.open(tmp_path / "store").view()
    assert (view.hidden(0)[-1] == np.float32(value)).all()
    np.testing.assert_allclose(view.pooled(3), value, rtol=1e-6)


def test_a_nan_from_the_model_is_never_stored(tmp_path):
    def edit(model):
        model.embeddings.word_embeddings.weight[tiny.wordpiece_vocabulary()["beans"]] = torch.nan

    with pytest.raises(LayerbankError, match="inf or NaN"):
        extract([SHORT], tmp_path / "store", tiny.build("bert", tmp_path / "model", edit=edit))
    assert layerbank.store.info(tmp_path / "store")["segments"] == 0


def test_running_out_of_memory_halves_the_batch_and_goes_on(tmp_path, tiny_bert, monkeypatch):
    compute, sizes, texts = _forward.Forward._compute, [], stores.sentences(40)

    def small_device(model, batch):
        sizes.append(batch.feeds[0].inputs["input_ids"].size)
        if sizes[-1] > 40:
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return compute(model, batch)

    monkeypatch.setattr(_forward.Forward, "_compute", small_device)
    extract(texts, tmp_path, tiny_bert)
    assert 1 <= sum(size > 40 for size in sizes) <= 4
    assert worst_error(tmp_path, tiny.plain(tiny_bert), texts) < 1e-3
    with pytest.raises(LayerbankError, match="does not fit in the memory"):
        extract([LONG], tmp_path, tiny_bert, name="long")


def test_a_lower_precision_is_its_own_model_and_close(tmp_path, tiny_bert):
    extract([SHORT], tmp_path, tiny_bert, precision="bfloat16")
    assert layerbank.open(tmp_path).models == ["tiny-bert+bfloat16"]
    assert 1e-3 < worst_error(tmp_path, tiny.plain(tiny_bert), [SHORT]) < 0.1


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.slow
def test_batches_side_by_side_keep_their_own_values(request, tmp_path, monkeypatch, family):
    model, texts, used = request.getfixturevalue(f"tiny_{family}"), stores.sentences(40), set()
    compute, before = _forward.Forward._compute, torch.get_num_threads()
    monkeypatch.setitem(_budget._BATCH_TOKENS, "cpu", 40)
    monkeypatch.setattr(
        _forward.Forward,
        "_compute",
        lambda *given: (used.add(threading.get_ident()), compute(*given))[1],
    )
    torch.set_num_threads(4)
    try:
        for layers in ([2], None):  # first with the model cut short
            extract(texts, tmp_path, model, layers=layers, device="cpu", dtype="float32")
        assert torch.get_num_threads() == 4
    finally:
        torch.set_num_threads(before)
    assert len(used) >= 4
    assert worst_error(tmp_path, tiny.plain(model), texts) < 1e-4


def test_each_feature_of_the_store_has_a_method():
    assert set(METHODS) == FEATURES.keys() - {"tokens", "old_corrected"}
