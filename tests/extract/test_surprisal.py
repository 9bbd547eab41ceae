"""Surprisal against one plain call for each token."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import transformers

import layerbank
from layerbank import store
from layerbank.errors import LayerbankError
from layerbank.extract import _batches, _budget, _plan, extract
from layerbank.extract.models import head
from layerbank.extract.models.model import Model
from layerbank.store import arrays
from tests import stores, tiny

TEXTS = ["She spilled the beans.", "a", "The humdinger wasn't very cold, he said."]
LIGHT = {"surprisal": True, "tokens": False, "attention": False}


@pytest.fixture(autouse=True)
def one_batch(monkeypatch):
    monkeypatch.setattr(_batches, "_LEAST_FILL", 0)


@pytest.mark.parametrize(
    "family", ["bert", "distilbert", "roberta", "xlmr", "modernbert", "gpt2", "llama"]
)
def test_surprisal_is_right_and_changes_no_other_feature(request, tmp_path, family):
    model = request.getfixturevalue(f"tiny_{family}")
    extract(TEXTS, tmp_path, model, surprisal=True)
    tiny.assert_surprisal(tmp_path, model, TEXTS)
    assert tiny.worst_error(tmp_path, tiny.plain(model), TEXTS) < 1e-3
    assert extract(TEXTS, tmp_path, model, surprisal=True)["texts"].item() == 0


@pytest.mark.parametrize("family", ["gemma2", "gpt1", "mpt", "llama4_text"])
def test_capped_logits_and_a_missing_start_token(tmp_path, family):
    model = tiny.build(family, tmp_path / "model", head=True)
    extract(TEXTS[:2], tmp_path / "store", model, layers=[1], **LIGHT)
    tiny.assert_surprisal(tmp_path / "store", model, TEXTS[:2])
    if family == "gpt1":
        assert np.isnan(layerbank.open(tmp_path / "store").view().surprisal(0)).tolist()[:2] == [
            True,
            False,
        ]


@pytest.mark.parametrize("bos", [True, False])
def test_a_causal_model_is_scored_in_one_pass_over_the_stored_tokens(tmp_path, tiny_gpt2, bos):
    every = [[0] * bos + ids for ids in tiny.plain(tiny_gpt2)[0](TEXTS)["input_ids"]]
    done = extract(TEXTS, tmp_path, tiny_gpt2, bos=bos, **LIGHT)
    assert done["tokens"].item() == sum(map(len, every))
    view, model = layerbank.open(tmp_path).view(), tiny.plain_head(tiny_gpt2)
    for row, ids in enumerate(every):
        bits = tiny.plain_bits(model, ids)[range(len(ids) - 1), ids[1:]]
        np.testing.assert_allclose(view.surprisal(row), [np.nan, *bits], atol=1e-4)


@pytest.mark.parametrize("family", ["bert", "gpt2"])
def test_it_can_be_added_later_to_the_same_model(request, tmp_path, family):
    model = request.getfixturevalue(f"tiny_{family}")
    extract(TEXTS, tmp_path, model)
    assert extract(TEXTS, tmp_path, model, surprisal=True)["bytes"].item() < 5000
    assert len(layerbank.open(tmp_path).models) == 1
    tiny.assert_surprisal(tmp_path, model, TEXTS)


def test_a_text_of_the_models_full_length_is_scored(tmp_path, tiny_gpt2):
    extract(["a" + " a" * 510], tmp_path, tiny_gpt2, **LIGHT)
    values = layerbank.open(tmp_path).view().surprisal(0)
    assert len(values) == 512 and np.isfinite(values[1:]).all()


def test_logits_come_in_blocks_and_masked_copies_fit_the_memory(tmp_path, tiny_bert, monkeypatch):
    logits, with_mask, blocks = head.Head.logits, Model._with_mask, []

    def small_device(model, inputs, route):
        if inputs["input_ids"].numel() > 100:
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return with_mask(model, inputs, route)

    monkeypatch.setattr(Model, "_with_mask", small_device)
    monkeypatch.setitem(head._BLOCK_LOGITS, "cpu", 5 * len(tiny.wordpiece_vocabulary()))
    monkeypatch.setattr(
        head.Head, "logits", lambda *given: (blocks.append(len(given[1])), logits(*given))[1]
    )
    extract(TEXTS, tmp_path, tiny_bert, device="cpu", **LIGHT)
    assert max(blocks[1:]) <= 5  # the first is the trial
    tiny.assert_surprisal(tmp_path, tiny_bert, TEXTS)


@pytest.mark.parametrize("family", ["bert", "gpt2"])
@pytest.mark.slow
def test_batches_side_by_side_keep_their_own_surprisal(request, tmp_path, monkeypatch, family):
    model, before = request.getfixturevalue(f"tiny_{family}"), torch.get_num_threads()
    texts = stores.sentences(16, longest=3)
    monkeypatch.setitem(_budget._BATCH_TOKENS, "cpu", 20)
    torch.set_num_threads(2)
    try:
        extract(texts, tmp_path, model, device="cpu", **LIGHT)
    finally:
        torch.set_num_threads(before)
    tiny.assert_surprisal(tmp_path, model, texts)


def test_a_dry_run_counts_the_masked_passes(tmp_path, tiny_bert):
    (tmp_path / "texts.txt").write_text("the cat\nhe hit the roof")
    arguments = (
        "extract",
        tmp_path / "texts.txt",
        tmp_path / "store",
        "-m",
        tiny_bert,
        "--surprisal",
    )
    foretold = stores.cli(*arguments, "--dry-run")
    # 2 copies of 4 tokens and 4 of 6, after a plain pass over the 10.
    assert (
        "6 passes. They account for 32 of the tokens" in foretold.stderr
        and "(42 tokens)" in foretold.stdout
    )
    assert "(42 tokens)" in stores.cli(*arguments).stdout


@pytest.mark.parametrize(
    ("family", "options", "reason"),
    [
        ("bert", {}, "no language-model head"),
        ("llama", {}, "no language-model head"),
        ("xlnet", {}, "no causal or masked language-model head"),
        ("t5", {}, "predicts no token"),
        ("gpt2", {"random_weights": 0}, "no trained language-model head"),
        ("xlm", {}, "gives no word ids"),
    ],
)
def test_a_model_that_cannot_score_is_refused_before_anything_is_computed(
    tmp_path, family, options, reason
):
    with pytest.raises(LayerbankError, match=f"{reason}.*Leave out surprisal=True"):
        extract(
            TEXTS,
            tmp_path / "store",
            tiny.build(family, tmp_path / "model"),
            surprisal=True,
            **options,
        )
    assert not list(tmp_path.glob("store/manifests/*"))


def test_a_head_that_is_only_the_embeddings_is_used_with_a_warning(tmp_path, caplog):
    model = tiny.build("gpt2", tmp_path / "model")
    extract(TEXTS[:1], tmp_path / "store", model, **LIGHT)
    assert "saved as a GPT2Model" in caplog.text
    tiny.assert_surprisal(tmp_path / "store", model, TEXTS[:1])


def test_a_head_that_calls_a_part_of_its_body(tmp_path, tiny_gpt2):
    model = Path(shutil.copytree(tiny_gpt2, tmp_path / "model"))
    size = json.loads((model / "config.json").read_text())["vocab_size"]
    config = transformers.OPTConfig(
        vocab_size=size,
        hidden_size=32,
        num_hidden_layers=2,
        ffn_dim=32,
        num_attention_heads=4,
        init_std=0.2,
    )
    transformers.OPTForCausalLM(config).save_pretrained(model)
    extract(TEXTS, tmp_path / "store", model, **LIGHT)
    tiny.assert_surprisal(tmp_path / "store", model, TEXTS)


def test_in_half_precision_the_head_runs_in_float32(tmp_path, caplog):
    folder = tiny.build("gpt_neox", tmp_path / "model", head=True)
    model = tiny.plain_head(folder)
    with torch.no_grad():  # as in Pythia, all logits share an offset that leaves bfloat16 no digits
        model.gpt_neox.final_layer_norm.weight[0], model.gpt_neox.final_layer_norm.bias[0] = 0, 32
        model.get_output_embeddings().weight[:, 0] = 32
    model.save_pretrained(folder)
    extract(TEXTS, tmp_path / "store", folder, precision="bfloat16", **LIGHT)
    tiny.assert_surprisal(tmp_path / "store", folder, TEXTS, 0.2)
    assert 'use precision="float32"' in caplog.text and "several bits" not in caplog.text

    (record,) = (tmp_path / "store" / "models").iterdir()
    stores.rewrite(record, lambda model: model["versions"].update(layerbank="1.1.0"))
    tiny.assert_surprisal(tmp_path / "store", folder, TEXTS, 0.2)
    assert caplog.text.count("could be off by several bits") == 1


def test_float16_needs_no_attention_where_only_plain_attention_overflows(tmp_path):
    def edit(model):
        model.layers[0].attention.query_key_value.bias.view(4, 3, 8)[:, :2, -1] = 300

    model = tiny.build("gpt_neox", tmp_path / "model", edit=edit)
    with pytest.raises(LayerbankError, match="attention=False"):
        extract(TEXTS, tmp_path / "store", model, precision="float16")
    extract(TEXTS, tmp_path / "store", model, precision="float16", attention=False)
    expected = tiny.plain_call(*tiny.plain(model), TEXTS[0])[0]
    assert stores.error(layerbank.open(tmp_path / "store").view().hidden(0), expected) < 0.1


@pytest.mark.parametrize("context", ["", "he said"])
def test_corrected_surprisal_moves_each_boundary_to_the_word_that_it_ends(
    tmp_path, tiny_gpt2, context
):
    text, (tokenizer, _), model = (
        "The  humdinger wasn't 24 été.",
        tiny.plain(tiny_gpt2),
        tiny.plain_head(tiny_gpt2),
    )
    rows = [{"sentence": text, "before": context}, {"sentence": "a", "before": "a"}]
    extract(rows, tmp_path / "store", tiny_gpt2, context="before", **LIGHT)
    store.export(tmp_path / "store", tmp_path / "words.csv", feature="surprisal")

    pieces = tokenizer.convert_ids_to_tokens(range(len(tokenizer)))
    spaced = np.array([piece.startswith("Ġ") for piece in pieces])
    ending = spaced | (np.arange(len(pieces)) == tokenizer.eos_token_id)

    def so_far(prefix):
        """The bits of all its tokens, and of a boundary after them."""
        ids = [0, *tokenizer(prefix)["input_ids"]]
        bits = tiny.plain_bits(model, ids)
        boundary = -np.log2(np.exp2(-bits[-1, ending if prefix else ~spaced]).sum())
        return bits[np.arange(len(ids) - 1), ids[1:]].sum() + boundary

    whole = f"{context} {text}".lstrip()
    prefixes = [
        context,
        *(whole[: word.end()] for word in re.compile(r"\S+").finditer(whole, len(context))),
    ]
    corrected = pd.read_csv(tmp_path / "words.csv")["corrected"][:-1]
    np.testing.assert_allclose(corrected, np.diff(list(map(so_far, prefixes))), atol=1e-3)


@pytest.mark.parametrize("gap", ["\n", "\n\n", "\t", "\xa0"])
def test_no_cost_moves_across_a_line_break(tmp_path, tiny_gpt2, gap):
    text = f"he hit{gap}a cat"
    extract([text], tmp_path, tiny_gpt2, **LIGHT)
    view = layerbank.open(tmp_path).view()
    plain, corrected = view.surprisal(0), arrays.token_surprisal(view, "corrected")
    hit = view.tokens(0).index("Ġhit")
    between = slice(hit + 1, view.tokens(0).index("a"))
    np.testing.assert_array_equal(corrected[between], plain[between])
    assert corrected[hit] < plain[hit] and (corrected[1:] >= 0).all()


@pytest.mark.parametrize("place", ["store", "copy", "copy.h5"])
def test_old_corrected_surprisal_serves_only_where_it_is_the_same(tmp_path, tiny_gpt2, place):
    texts, old = ["he hit a cat", "he hit\na cat"], tmp_path / "store"
    extract(texts, old, tiny_gpt2, **LIGHT)
    right = arrays.token_surprisal(layerbank.open(old).view(), "corrected")
    (manifest,), (asked,) = (list(old.glob(f"{name}/*")) for name in ("manifests", "extractions"))
    for path in (manifest, asked):  # as format 3 wrote them
        stores.rewrite(path, lambda record: record.pop("format"))
    asked.rename(asked.with_stem(json.loads(asked.read_bytes())["sha256"][:32]))
    (old / "index.json").unlink()
    store.copy(old, path := tmp_path / place)

    view = layerbank.open(path).view()
    assert not view.has("corrected") and store.verify(path).empty
    np.testing.assert_array_equal(arrays.token_surprisal(view, "old_corrected"), right)
    first = arrays.token_surprisal(view.take([0]), "corrected")
    np.testing.assert_array_equal(first, right[: view.offsets[1]])
    assert extract(texts, path, tiny_gpt2, **LIGHT)["texts"].item() == 1
    renewed = arrays.token_surprisal(layerbank.open(path).view(), "corrected")
    np.testing.assert_allclose(renewed, right, atol=1e-4)
    assert store.verify(path).empty


def test_a_store_without_corrected_surprisal_gains_it_alone(tmp_path, tiny_gpt2, monkeypatch):
    with monkeypatch.context() as release_1_1:
        release_1_1.delitem(_plan.METHODS, "corrected")
        extract(TEXTS, tmp_path, tiny_gpt2, surprisal=True)
    assert not layerbank.open(tmp_path).view().has("corrected")
    assert extract(TEXTS, tmp_path, tiny_gpt2, surprisal=True)["bytes"].item() < 5000
    assert layerbank.open(tmp_path).view().has("corrected")


@pytest.mark.hub
def test_distilgpt2_gives_the_reference_bits(tmp_path):
    extract(TEXTS[:1], tmp_path, "distilbert/distilgpt2", **LIGHT)
    values = layerbank.open(tmp_path).view().surprisal(0)
    np.testing.assert_allclose(values, [np.nan, 9.949, 16.092, 2.627, 0.596, 3.721], atol=1e-3)


@pytest.mark.hub
@pytest.mark.parametrize(
    "model",
    [
        "distilbert/distilbert-base-uncased",
        "FacebookAI/roberta-base",
        "HuggingFaceTB/SmolLM2-135M-Instruct",
    ],
)
def test_pretrained_heads_agree_with_plain_calls(tmp_path, model):
    extract(TEXTS, tmp_path, model, layers=[0], **LIGHT)
    tiny.assert_surprisal(tmp_path, model, TEXTS, 1e-3)
