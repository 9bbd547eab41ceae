"""The GPU's path. `make gpu-check` sets the device; with none set, the CPU goes through the same copies."""

import os
import time

import pytest
import torch

from layerbank.cluster import choose_device
from layerbank.extract import extract
from layerbank.extract.features import _copier, _forward
from tests import stores, tiny

CHECKED = os.environ.get("LAYERBANK_TEST_DEVICE")
DEVICE = choose_device(CHECKED)
FAMILIES = (
    ["bert", "distilbert", "roberta", "xlmr", "modernbert", "gpt2", "llama", "t5"] if CHECKED else ["bert"]
)
needs_cuda = pytest.mark.skipif(not DEVICE.startswith("cuda"), reason="needs a CUDA device")


@pytest.fixture(autouse=True)
def many_batches_and_copies(monkeypatch):
    kind = torch.device(DEVICE).type
    monkeypatch.setitem(_forward._BATCH_TOKENS, kind, 128)
    monkeypatch.setattr(_copier, "_STAGED_DEVICES", {kind} - {"mps"})
    monkeypatch.setattr(_copier, "_BUFFER_BYTES", 4096)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(
    ("precision", "dtype", "bound"),
    [
        ("float32", "float32", 1e-4),
        ("float32", "float16", 1e-3),
        pytest.param("tf32", "float16", 3e-2, marks=needs_cuda),
        ("float16", "float16", 3e-2),
    ],
)
def test_the_device_gives_a_plain_cpu_calls_values(request, tmp_path, family, precision, dtype, bound):
    model, texts = request.getfixturevalue(f"tiny_{family}"), stores.sentences(40)
    extract(texts, tmp_path, model, device=DEVICE, precision=precision, dtype=dtype)
    assert tiny.worst_error(tmp_path, tiny.plain(model), texts) < bound
    assert extract(texts, tmp_path, model, device="cpu", precision=precision)["texts"].item() == 0


@pytest.mark.parametrize(
    "family", [name for name in FAMILIES if name != "t5"] if CHECKED else ["bert", "gpt2"]
)
def test_the_device_gives_a_plain_cpu_calls_surprisal(request, tmp_path, family):
    model, texts = request.getfixturevalue(f"tiny_{family}"), stores.sentences(12, longest=6)
    extract(texts, tmp_path, model, device=DEVICE, surprisal=True)
    tiny.assert_surprisal(tmp_path, model, texts, 1e-3)


def test_a_slow_copy_is_waited_for_and_a_failed_one_stores_nothing(tmp_path, tiny_bert, monkeypatch):
    copy, texts = _copier.Copier._copy, stores.sentences(20)
    monkeypatch.setattr(_copier.Copier, "_copy", lambda *given: (time.sleep(0.1), copy(*given)))
    extract(texts, tmp_path / "slow", tiny_bert, device=DEVICE)
    assert tiny.worst_error(tmp_path / "slow", tiny.plain(tiny_bert), texts) < 1e-3

    monkeypatch.setattr(_copier.Copier, "_copy", lambda *given: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        extract(texts, tmp_path / "failed", tiny_bert, device=DEVICE)
    assert not list((tmp_path / "failed").glob("manifests/*"))


def test_float32_turns_tf32_off_for_products_and_convolutions_only_while_it_runs(
    tmp_path, tiny_bert, monkeypatch
):
    switches, compute, seen = (
        (torch.backends.cuda.matmul, torch.backends.cudnn.conv),
        _forward._compute,
        set(),
    )
    before = [switch.fp32_precision for switch in switches]
    monkeypatch.setattr(
        _forward,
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
    size = extract(stores.sentences(1000), tmp_path / "many", tiny_bert, device=DEVICE)["bytes"].item()
    assert torch.cuda.host_memory_stats()["allocated_bytes.current"] - before < size / 100


def test_a_gpu_that_torch_counts_but_cannot_use_is_not_chosen(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert not choose_device(None).startswith("cuda")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    assert choose_device(None) == "cuda:0"
