"""`content` vectors, which are stored for causal models."""

import numpy as np
import pytest

import layerbank
from layerbank.extract import extract
from layerbank.extract._plan import METHODS
from tests import stores, tiny

TEXTS = ["She spilled the beans.", "a", "It was cold."]


def assert_content(store, model, texts, bos=True):
    view, (tokenizer, plain) = layerbank.open(store).view(), tiny.plain(model)
    for row, text in enumerate(texts):
        hidden = tiny.plain_call(tokenizer, plain, ids=[0] * bos + tokenizer(text)["input_ids"])[0]
        expected = hidden[:, 1:].mean(1) if hidden.shape[1] > 1 else hidden[:, 0]
        assert (
            stores.error(np.stack([view.pooled(n, "content")[row] for n in view.layers]), expected)
            < 1e-3
        )


@pytest.mark.parametrize("bos", [False, True])
def test_content_leaves_out_the_first_position_unless_it_stands_alone(tmp_path, tiny_gpt2, bos):
    extract(TEXTS, tmp_path, tiny_gpt2, tokens=False, attention=False, bos=bos)
    assert_content(tmp_path, tiny_gpt2, TEXTS, bos)


@pytest.mark.parametrize("tokens", [True, False])
def test_an_older_store_is_run_again_only_if_it_has_no_token_states(
    tmp_path, tiny_gpt2, monkeypatch, tokens
):
    with monkeypatch.context() as release_1:
        release_1.delitem(METHODS, "content")
        extract(TEXTS, tmp_path, tiny_gpt2, tokens=tokens)
    before = stores.snapshot(tmp_path)
    assert extract(TEXTS, tmp_path, tiny_gpt2, tokens=False)["texts"].item() == (0 if tokens else 3)
    assert (stores.snapshot(tmp_path) == before) == tokens
    assert extract([*TEXTS, "a cat"], tmp_path, tiny_gpt2, tokens=False)["texts"].item() == 1
    assert_content(tmp_path, tiny_gpt2, [*TEXTS, "a cat"])
    assert stores.cli("store", "verify", tmp_path).exit_code == 0
