"""What extraction saves: tokenizing twice, holding all layers, and running blocks in vain."""

import gc
import weakref

import numpy as np
import pytest
import torch
import transformers

import layerbank
from layerbank.extract import _budget, _forward, _items, _pipeline, _tables, _trees, extract
from layerbank.extract._ragged import Ragged
from layerbank.store.format import SPECIAL, START, STOP, overlapping
from layerbank.store.segments import _writer
from tests import stores, tiny


def ragged(lists):
    return Ragged(np.concatenate(lists), np.array(list(map(len, lists))))


def test_each_text_is_tokenized_once_whatever_its_passes(tmp_path, tiny_bert, monkeypatch):
    call, seen = transformers.BertTokenizer.__call__, []

    def watched(tokenizer, texts, **options):
        seen.extend(texts)
        return call(tokenizer, texts, **options)

    monkeypatch.setattr(transformers.BertTokenizer, "__call__", watched)
    texts = ["the cat hit the roof", "the cold cat"]
    rows = [{"sentence": text, "spans": spans} for text in texts for spans in ("0:3", "4:7")]
    extract(rows, tmp_path, tiny_bert, masked=True, surprisal=True)
    assert [seen.count(text) for text in texts] == [1, 1]


def test_rows_keep_their_tokens_across_blocks_and_portions(tmp_path, tiny_bert, monkeypatch):
    monkeypatch.setattr(_items, "_ITEMS_AT_ONCE", 3)
    monkeypatch.setattr(_pipeline, "_TOKENS_AT_ONCE", 50)
    texts = stores.sentences(14)
    extract(texts, tmp_path, tiny_bert)
    assert tiny.worst_error(tmp_path, tiny.plain(tiny_bert), texts) < 1e-3


def test_small_rows_do_not_pile_up_before_they_are_written(tmp_path, tiny_bert, monkeypatch):
    monkeypatch.setattr(_writer, "_WORKER_KEYS", 4)
    monkeypatch.setitem(_budget._BATCH_TOKENS, "cpu", 1)  # one text a batch
    extract(tiny.WORDS[:12], tmp_path, tiny_bert, device="cpu")
    assert layerbank.store.info(tmp_path)["segments"] == 3


def test_targets_are_found_among_offsets_in_any_order():
    draw = np.random.default_rng(0)
    tables = [np.zeros((size, _tables.COLUMNS), np.int32) for size in draw.integers(0, 9, 200)]
    targets = [np.zeros(size, _tables.TARGET) for size in draw.integers(0, 4, 200)]
    for table, spans in zip(tables, targets, strict=True):
        table[:, START] = draw.integers(0, 20, len(table))
        table[:, STOP] = table[:, START] + draw.integers(0, 4, len(table))
        table[:, SPECIAL] = draw.random(len(table)) < 0.2
        spans["start"] = draw.integers(0, 20, len(spans))
        spans["stop"] = spans["start"] + draw.integers(1, 6, len(spans))
    expected = [
        (first + tokens).tolist()
        for first, table, spans in zip(ragged(tables).starts, tables, targets, strict=True)
        for tokens in overlapping(table, spans[["start", "stop"]].tolist())
    ]
    found = _tables.target_tokens(ragged(tables), ragged(targets))
    assert [tokens.tolist() for tokens in found] == expected


def test_in_a_forest_each_token_sees_just_its_own_prefix():
    draw = np.random.default_rng(0)
    ids = ragged([draw.integers(0, 2, size) for size in draw.integers(1, 8, 60)])
    rows = _trees.pack(_trees.sort(ids), ids.lengths, ids.lengths, width=20, most_bytes=60)
    forest = _trees.lay_out(rows)
    ordered = ids.take(np.concatenate([row.inputs for row in rows]))
    width = forest.ends.shape[1]
    nodes = np.full(forest.ends.size, -1)
    nodes[forest.places] = ordered.values
    assert width <= 20 and len(set(forest.places)) < len(ids.values) / 2
    assert sorted(np.concatenate([row.inputs for row in rows])) == list(range(60))
    for tokens, places in zip(ordered, Ragged(forest.places, ordered.lengths), strict=True):
        row, last = divmod(places[-1], width)
        seen = [row * width + node for node in range(last + 1) if last < forest.ends[row, node]]
        assert seen == places.tolist()
        assert nodes[seen].tolist() == tokens.tolist()


@pytest.mark.parametrize("family", ["bert", "llama"])
def test_a_batch_holds_no_earlier_layers_states_or_maps(request, tmp_path, monkeypatch, family):
    compute, made, alive = _forward.Forward._compute, [], []

    def watched(forward, batch):
        wiring = forward.model.wiring
        wiring.blocks[0].register_forward_hook(lambda *call: made.append(weakref.ref(call[2])))
        attention, place = wiring.attention[1]
        attention.register_forward_hook(lambda *call: made.append(weakref.ref(call[2][place])))
        wiring.blocks[2].register_forward_hook(lambda *_: alive.extend(each() for each in made))
        return compute(forward, batch)

    monkeypatch.setattr(_forward.Forward, "_compute", watched)
    extract(["the cat"], tmp_path, request.getfixturevalue(f"tiny_{family}"), device="cpu")
    assert alive == [None, None]


def test_an_offloaded_model_runs_no_block_past_its_layers(tmp_path, tiny_llama, monkeypatch):
    compute, ran = _forward.Forward._compute, []

    def watched(forward, batch):
        assert forward.model.is_spread
        for number, block in enumerate(forward.model.blocks):
            block.register_forward_pre_hook(lambda *_, number=number: ran.append(number))
        return compute(forward, batch)

    monkeypatch.setattr(_forward.Forward, "_compute", watched)
    extract(["the cat"], tmp_path, tiny_llama, max_memory={"cpu": "60KB"}, layers=[1])
    assert ran == [0]
    hidden, _ = tiny.plain_call(*tiny.plain(tiny_llama), "the cat")
    assert stores.error(layerbank.open(tmp_path).view().hidden(0, [1]), hidden[[1]]) < 1e-3


def test_a_batch_that_ran_out_of_memory_is_freed_before_the_retry(tmp_path, tiny_bert, monkeypatch):
    blank, made, alive = _forward.Forward._blank, [], []

    def fail(block, arguments):
        hook.remove()
        made.append(weakref.ref(arguments[0]))
        raise torch.OutOfMemoryError("CUDA out of memory.")

    def watched(forward, name, batch):
        nonlocal hook
        array = blank(forward, name, batch)
        if len(batch.inputs) == 2:
            made.append(weakref.ref(array))
            hook = hook or forward.model.blocks[2].register_forward_pre_hook(fail)
        else:
            alive.extend(each() is not None for each in made)
        return array

    hook = None
    monkeypatch.setattr(_forward.Forward, "_blank", watched)
    gc.disable()
    try:
        extract(["the cat", "the ice"], tmp_path, tiny_bert, sites="mlp_out", device="cpu")
    finally:
        gc.enable()
    assert alive and not any(alive)
