"""As a library, extraction leaves its process as it found it, and needs no private torch call."""

import gc
import os
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
import torch

from layerbank.extract import _budget, _forward, _worker, extract
from layerbank.extract.models import _cpu
from tests import stores, tiny

TEXTS = stores.sentences(40)


def settings():
    backends = torch.backends
    switches = (
        backends.cuda.matmul,
        backends.cudnn.conv,
        backends.mkldnn.matmul,
        backends.mkldnn.conv,
    )
    return {
        "precision": [
            torch.get_float32_matmul_precision(),
            *(switch.fp32_precision for switch in switches),
        ],
        "threads": torch.get_num_threads(),
        "modes": (
            torch.is_grad_enabled(),
            torch.is_autocast_enabled("cpu"),
            torch.get_default_dtype(),
        ),
        "random": torch.get_rng_state().tolist(),
        "collector": (gc.isenabled(), gc.get_threshold(), gc.get_freeze_count()),
        "allocator": {name: value for name, value in os.environ.items() if "ALLOC" in name},
    }


@pytest.mark.parametrize("fails", [False, True])
@pytest.mark.parametrize("seed", [None, 0])
def test_the_callers_settings_are_left_as_they_were(tmp_path, tiny_bert, monkeypatch, fails, seed):
    worker = SimpleNamespace(name=0, state=SimpleNamespace(nthreads=torch.get_num_threads() + 1))
    monkeypatch.setattr(_worker, "_dask_worker", lambda: worker)
    monkeypatch.setitem(_budget._BATCH_TOKENS, "cpu", 40)
    if fails:
        monkeypatch.setattr(_forward.Forward, "_compute", lambda *given: 1 / 0)
    before = settings()
    with pytest.raises(ZeroDivisionError) if fails else nullcontext():
        extract(TEXTS, tmp_path, tiny_bert, device="cpu", random_weights=seed)
    assert settings() == before


def test_the_callers_torch_settings_neither_change_values_nor_are_changed(tmp_path, tiny_bert):
    torch.set_float32_matmul_precision("medium")
    try:
        with torch.autocast("cpu"):
            before = settings()
            extract(TEXTS[:1], tmp_path, tiny_bert, dtype="float32", device="cpu")
            assert settings() == before
    finally:
        torch.set_float32_matmul_precision("highest")
    assert tiny.worst_error(tmp_path, tiny.plain(tiny_bert), TEXTS[:1]) < 1e-5


def _failing(*given):
    raise RuntimeError("could not create a primitive")


@pytest.mark.parametrize("family", ["bert", "gpt2"])
@pytest.mark.parametrize("fault", ["none", "missing", "fails", "fails later", "wrong", "no room"])
@pytest.mark.slow
def test_plain_torch_takes_over_from_onednn(request, tmp_path, monkeypatch, family, fault):
    model, real = request.getfixturevalue(f"tiny_{family}"), torch.ops.mkldnn

    def product(inputs, *given):
        if fault == "fails later" and len(inputs) > 1:  # after the trial at loading
            _failing()
        return real._linear_pointwise(inputs, *given) * (2 if fault == "wrong" else 1)

    calls = {"_linear_pointwise": product, "_reorder_linear_weight": real._reorder_linear_weight}
    calls = {"missing": {}, "fails": dict.fromkeys(calls, _failing)}.get(fault, calls)
    monkeypatch.setattr(_cpu, "_prefers_onednn", lambda: True)  # also on a CPU without AVX-512
    monkeypatch.setattr(torch.ops, "mkldnn", SimpleNamespace(**calls))
    if fault == "no room":
        monkeypatch.setattr(_cpu, "_PACKED_BYTES", 0)
    extract(TEXTS[:6], tmp_path, model, dtype="float32", device="cpu")
    assert tiny.worst_error(tmp_path, tiny.plain(model), TEXTS[:6]) < 1e-5
