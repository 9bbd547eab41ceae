"""The GPU's path, on LAYERBANK_TEST_DEVICE, which `make gpu-check` and test_simulated_gpu set."""

import os
import sys
import threading
import time

import numpy as np
import pytest
import torch
import transformers as tf

import layerbank
from benchmarks import gpu
from layerbank.errors import LayerbankError
from layerbank.extract import _budget, _copier, _forward, _pipeline, extract
from layerbank.extract.models import model as running
from layerbank.extract.models import sending
from layerbank.store import arrays
from layerbank.store.format import FEATURES
from tests import simulated_streams, stores, tiny

DEVICE = os.environ.get("LAYERBANK_TEST_DEVICE", "")
FAMILIES = ["bert", "roberta", "modernbert", "gpt2", "llama", "t5"]
needs_cuda = pytest.mark.skipif(not DEVICE.startswith("cuda"), reason="needs a CUDA device")
needs_simulation = pytest.mark.skipif(
    "tests.simulated_cuda" not in sys.modules, reason="only the simulated device can tell"
)
pytestmark = pytest.mark.skipif(not DEVICE, reason="runs in a process of its own")


@pytest.fixture(autouse=True)
def many_batches_and_copies(monkeypatch):
    monkeypatch.setitem(_budget._BATCH_TOKENS, torch.device(DEVICE).type, 64)
    monkeypatch.setattr(_copier, "_BUFFER_BYTES", 4096)


@pytest.mark.parametrize(
    ("family", "precision", "dtype", "bound"),
    [
        *((family, "float32", "float32", 1e-4) for family in FAMILIES),
        ("bert", "float32", "float16", 1e-3),
        pytest.param("gpt2", "tf32", "float16", 3e-2, marks=needs_cuda),
        *((family, "float16", "float16", 3e-2) for family in ("bert", "llama")),
    ],
)
def test_the_device_gives_a_plain_cpu_calls_values(
    request, tmp_path, family, precision, dtype, bound
):
    model, texts = request.getfixturevalue(f"tiny_{family}"), stores.sentences(12)
    extract(texts, tmp_path, model, device=DEVICE, precision=precision, dtype=dtype)
    assert tiny.worst_error(tmp_path, tiny.plain(model), texts) < bound
    assert extract(texts, tmp_path, model, device="cpu", precision=precision)["texts"].item() == 0


@pytest.mark.parametrize("family", ["bert", "llama"])
def test_the_device_gives_a_plain_cpu_calls_surprisal(request, tmp_path, family):
    model, texts = request.getfixturevalue(f"tiny_{family}"), stores.sentences(5, longest=4)
    extract(texts, tmp_path, model, device=DEVICE, surprisal=True)
    tiny.assert_surprisal(tmp_path, model, texts, 1e-3)


ROWS = [
    {"before": "a cold", "sentence": f"cat hit {ending}", "target": "cat"}
    for ending in ("a roof", "it")
]
PARTS = {"sites": ["neurons"], "layers": [2], "dtype": "float32", "surprisal": True}
HEAD = {"lens": True, "attribution": True}


def assert_same_stores(store, expected):
    """In every feature, at layer 2."""
    for site in ("hidden", "neurons"):
        view, wanted = (layerbank.open(each).view(site=site) for each in (store, expected))
        assert view.info.id == wanted.info.id
        for name, feature in FEATURES.items():
            if not feature.implicit and wanted.has(name):
                layer = 2 if feature.layered else 0
                if feature.kind == "target":
                    pair = [each.targets(layer, name) for each in (view, wanted)]
                elif feature.poolings:
                    pair = [each.pooled(layer, feature.poolings[-1]) for each in (view, wanted)]
                elif name == "attention":
                    pair = [each.attention(1, [2]) for each in (view, wanted)]
                else:
                    pair = [arrays.per_token(each, name, layer) for each in (view, wanted)]
                np.testing.assert_allclose(*pair, atol=1e-3)


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("gpt2", HEAD),  # with shared prefixes
        ("gpt2", HEAD | {"window": 6}),
        ("bert", {"window": 7, "masked": True}),
        ("bert", {"pair": True, "surprisal": False}),
    ],
)
def test_contexts_windows_sites_and_the_head_give_what_a_cpu_gives(
    request, tmp_path, family, options
):
    model = request.getfixturevalue(f"tiny_{family}")
    for store, device in {"device": DEVICE, "cpu": "cpu"}.items():
        extract(ROWS, tmp_path / store, model, context="before", device=device, **PARTS | options)
    assert_same_stores(tmp_path / "device", tmp_path / "cpu")


def test_a_hybrid_model_and_a_conversation(tmp_path):
    template = "{% for m in messages %}{{ m.role }} : {{ m.content }} . {% endfor %}"
    model = tiny.with_template(
        tiny.build("lfm2", tmp_path / "lfm2", head=True), tmp_path / "model", template
    )
    rows = [
        {
            "messages": [
                {"role": "user", "content": "a cat"},
                {"role": "assistant", "content": "the ice"},
            ]
        }
    ]
    for store, device in {"device": DEVICE, "cpu": "cpu"}.items():
        extract(rows, tmp_path / store, model, device=device, lens=True, dtype="float32")
    view, wanted = (layerbank.open(tmp_path / store).view() for store in ("device", "cpu"))
    np.testing.assert_allclose(view.lens(0), wanted.lens(0), atol=1e-3)
    np.testing.assert_allclose(view.attention(0), wanted.attention(0), atol=1e-3)


@needs_cuda
@pytest.mark.parametrize("rest", ["cpu", "another GPU"])
def test_weights_spread_over_devices_give_what_a_cpu_gives(tmp_path, tiny_llama, monkeypatch, rest):
    if rest != "cpu" and torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    other = "cpu" if rest == "cpu" else f"cuda:{(torch.device(DEVICE).index or 0) ^ 1}"
    load, maps = running.load, []
    monkeypatch.setattr(running, "load", lambda *given: maps.append(load(*given)) or maps[-1])
    limits = dict(
        zip(
            sorted([DEVICE, other], key=lambda name: (name == "cpu", name)),
            ["150KB", "1GB"],
            strict=True,
        )
    )
    extract(
        ROWS, tmp_path / "spread", tiny_llama, context="before", max_memory=limits, **PARTS, **HEAD
    )
    assert len(set(maps[0][0].hf_device_map.values())) == 2
    extract(ROWS, tmp_path / "cpu", tiny_llama, context="before", device="cpu", **PARTS, **HEAD)
    assert_same_stores(tmp_path / "spread", tmp_path / "cpu")
    if rest != "cpu" and (simulation := sys.modules.get("tests.simulated_cuda")):
        simulation.contexts.clear()


@needs_cuda
def test_a_tensor_left_on_the_host_is_caught(tmp_path, tiny_bert, monkeypatch):
    monkeypatch.setattr(sending, "_upload", lambda tensors, device: iter(tensors))
    with pytest.raises(LayerbankError, match="same device"):
        extract(["a cat"], tmp_path, tiny_bert, device=DEVICE)


@needs_cuda
def test_a_text_that_fits_once_the_last_batch_is_copied_is_not_refused(
    tmp_path, tiny_bert, monkeypatch
):
    compute, copy, is_full, failures = (
        _forward.Forward._compute,
        _copier.RingCopier._copy,
        threading.Event(),
        [],
    )

    def small_device(model, batch):
        if is_full.is_set():
            failures.append(batch)
            raise torch.OutOfMemoryError("CUDA out of memory.")
        is_full.set()
        return compute(model, batch)

    monkeypatch.setattr(_forward.Forward, "_compute", small_device)
    monkeypatch.setattr(
        _copier.RingCopier, "_copy", lambda *a: (time.sleep(0.3), copy(*a), is_full.clear())[1]
    )
    texts = ["cat " * 40, "ice " * 40]
    extract(texts, tmp_path, tiny_bert, device=DEVICE)
    assert failures and tiny.worst_error(tmp_path, tiny.plain(tiny_bert), texts) < 1e-3


@needs_cuda
def test_a_slow_copy_is_waited_for_and_a_failed_one_stores_nothing(
    tmp_path, tiny_bert, monkeypatch
):
    copy, texts = _copier.RingCopier._copy, stores.sentences(8)
    monkeypatch.setattr(
        _copier.RingCopier, "_copy", lambda *given: (time.sleep(0.1), copy(*given))[1]
    )
    extract(texts, tmp_path / "slow", tiny_bert, device=DEVICE)
    assert tiny.worst_error(tmp_path / "slow", tiny.plain(tiny_bert), texts) < 1e-3

    monkeypatch.setattr(_copier.RingCopier, "_copy", lambda *given: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        extract(texts, tmp_path / "failed", tiny_bert, device=DEVICE)
    assert not list((tmp_path / "failed").glob("manifests/*"))


def test_float32_turns_tf32_off_for_products_and_convolutions_only_while_it_runs(
    tmp_path, tiny_bert, monkeypatch
):
    switches, compute, seen = (
        (torch.backends.cuda.matmul, torch.backends.cudnn.conv),
        _forward.Forward._compute,
        set(),
    )
    before = [switch.fp32_precision for switch in switches]
    monkeypatch.setattr(
        _forward.Forward,
        "_compute",
        lambda *given: (seen.update(s.fp32_precision for s in switches), compute(*given))[1],
    )
    extract(["a cat"], tmp_path, tiny_bert, device=DEVICE)
    assert seen == {"ieee"}
    assert [switch.fp32_precision for switch in switches] == before
    assert torch.backends.cudnn.allow_tf32  # reading it raises if the switches were left mixed


@needs_cuda
def test_pinned_memory_does_not_grow_with_the_features(tmp_path, tiny_bert):
    extract(stores.sentences(10), tmp_path / "few", tiny_bert, device=DEVICE)
    before = torch.cuda.host_memory_stats()["allocated_bytes.current"]
    size = extract(stores.sentences(100), tmp_path / "many", tiny_bert, device=DEVICE)[
        "bytes"
    ].item()
    assert torch.cuda.host_memory_stats()["allocated_bytes.current"] - before < size / 100


def test_cudnn_plans_no_attention_while_a_model_runs(tmp_path, tiny_bert, monkeypatch):
    compute, seen = _forward.Forward._compute, set()

    def watched(forward, batch):
        seen.add(torch.backends.cuda.cudnn_sdp_enabled())
        return compute(forward, batch)

    monkeypatch.setattr(_forward.Forward, "_compute", watched)
    extract(["a cat"], tmp_path, tiny_bert, device=DEVICE, precision="bfloat16", attention=False)
    assert seen == {False}
    assert torch.backends.cuda.cudnn_sdp_enabled()


@needs_cuda
def test_overlapping_batches_give_each_row_what_a_synchronous_run_gives(
    tmp_path, tiny_bert, monkeypatch
):
    rows = gpu.with_targets([f"a {text}" for text in stores.sentences(24)])
    extract(rows, tmp_path / "overlapping", tiny_bert, device=DEVICE)
    monkeypatch.setattr(_pipeline, "copier_for", lambda device: _copier.Copier())
    extract(rows, tmp_path / "synchronous", tiny_bert, device=DEVICE)
    assert gpu.row_errors(tmp_path / "overlapping", tmp_path / "synchronous").max() < 1e-3


@pytest.mark.parametrize("family", ["bert", "gpt2"])
def test_fused_attention_and_pad_states_give_what_a_cpu_gives(request, tmp_path, family):
    model = request.getfixturevalue(f"tiny_{family}")
    texts = ["the cat hit the roof", "a cold cake is hot very", "he blew it"]
    options = {"attention": False, "dtype": "float32", "pad_states": family == "bert"}
    for store, device in {"device": DEVICE, "cpu": "cpu"}.items():
        extract(texts, tmp_path / store, model, device=device, **options)
    view, wanted = (layerbank.open(tmp_path / store).view() for store in ("device", "cpu"))
    for row in range(len(texts)):
        np.testing.assert_allclose(view.hidden(row), wanted.hidden(row), atol=1e-3)
    if family == "bert":
        length = max(len(view.hidden(row)[0]) for row in range(len(texts)))
        np.testing.assert_allclose(view.padded(2, length), wanted.padded(2, length), atol=1e-3)


@needs_simulation
@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("bert", {}),
        ("bert", {"attention": False, "surprisal": True}),
        ("llama", {"attention": False, "sites": ["neurons"], **HEAD}),
    ],
)
def test_the_host_waits_once_a_batch(request, tmp_path, monkeypatch, family, options):
    compute, waits_before = _forward.Forward._compute, []

    def watched(forward, batch):
        waits_before.append(simulated_streams.waits.total())
        return compute(forward, batch)

    monkeypatch.setattr(_forward.Forward, "_compute", watched)
    monkeypatch.setattr(_copier, "_BUFFER_BYTES", 2**20)
    texts = ["a cat", "he hit the cold roof", "it is " + "very " * 8 + "hot"]
    model = request.getfixturevalue(f"tiny_{family}")
    extract(gpu.with_targets(texts), tmp_path, model, device=DEVICE, **options)
    assert len(waits_before) >= 3
    assert simulated_streams.waits.total() - waits_before[0] == len(waits_before)


def test_an_overflow_that_shows_a_batch_late_loses_no_value(tmp_path):
    def edit(model):
        model.wte.weight[tiny.byte_level(tf.GPT2Tokenizer, ["<|endoftext|>"]).vocab["Ġcat"]] *= 1e6

    model = tiny.build("gpt2", tmp_path / "model", edit=edit)
    texts = ["the ice " * 8, "a cat " * 5, "he hit the roof", "my cat", "it"]
    extract(texts, tmp_path / "store", model, device=DEVICE)
    assert np.abs(layerbank.open(tmp_path / "store").view().hidden(1)).max() > 65504
    assert tiny.worst_error(tmp_path / "store", tiny.plain(model), texts) < 1e-3


@needs_simulation
@pytest.mark.parametrize("fault", ["", "no event", "no wait", "reused", "freed"])
def test_the_simulated_device_gives_a_race_wrong_values(fault):
    with torch.cuda.device(DEVICE):
        values = torch.arange(4.0).to(DEVICE) + 1
        buffer = torch.zeros(4, pin_memory=True)
        side = torch.cuda.Stream()
        if fault != "no event":
            side.wait_event(torch.cuda.current_stream().record_event())
        with torch.cuda.stream(side):
            buffer.copy_(values, non_blocking=True)
            copied = side.record_event()
        if fault == "freed":
            del values
        if fault == "reused":
            with torch.cuda.stream(side):
                buffer.copy_(values, non_blocking=True)
        if fault != "no wait":
            copied.synchronize()
        assert (buffer.tolist() == [1, 2, 3, 4]) == (not fault)
        side.synchronize()


@needs_cuda
@pytest.mark.parametrize(("free", "is_cut"), [(2**33, False), (2**18, True)])
def test_a_batch_is_as_large_as_the_free_memory_allows(
    tmp_path, tiny_bert, monkeypatch, free, is_cut
):
    compute, sizes = _forward.Forward._compute, []

    def watched(forward, batch):
        sizes.append(len(batch.inputs))
        return compute(forward, batch)

    monkeypatch.setattr(_forward.Forward, "_compute", watched)
    monkeypatch.setattr(_budget, "free_memory", lambda device: free)
    extract([f"the {word}" for word in tiny.WORDS[:8]], tmp_path, tiny_bert, device=DEVICE)
    assert sum(sizes) == 8 and (max(sizes) < 8) == is_cut
