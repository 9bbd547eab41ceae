"""The MLP on LAYERBANK_TEST_DEVICE. `make gpu-check` and test_simulated_gpu.py set that."""

import os

import numpy as np
import pytest
import torch

from layerbank.classify import evaluate, predict, train
from layerbank.classify.probes import _mlp, _network
from tests.classify import problems

DEVICE = os.environ.get("LAYERBANK_TEST_DEVICE", "")
pytestmark = pytest.mark.skipif(not DEVICE, reason="runs in a process of its own")


def test_the_network_equals_the_cpus():
    here, there = problems.fit_mlp("cpu"), problems.fit_mlp(DEVICE)
    assert there.choice.settings == here.choice.settings
    np.testing.assert_allclose(there.outputs, here.outputs, atol=2e-3)


def test_the_callers_autocast_and_tf32_change_nothing(monkeypatch):
    monkeypatch.setattr(_mlp, "MAX_EPOCHS", 2)
    problems.assert_settings_are_kept(DEVICE)


def test_evaluate_and_train_give_the_cpus_results(store, tmp_path, monkeypatch):
    monkeypatch.setattr(_mlp, "MAX_EPOCHS", 3)
    options = {
        "dataset": "uses",
        "features": "pooled",
        "layers": [1],
        "balance": True,
        "refit": True,
    }
    scores, probabilities = [], []
    for device in ("cpu", DEVICE):
        scores.append(evaluate(store, probes="mlp", seeds=1, device=device, **options)["accuracy"])
        train(store, out=tmp_path, probe="mlp", device=device, **options)
        probabilities.append(predict(tmp_path, store, dataset="uses")["p_literal"])
    np.testing.assert_allclose(*scores, atol=0.02)
    np.testing.assert_allclose(*probabilities, atol=2e-3)


@pytest.mark.skipif(not DEVICE.startswith("cuda"), reason="needs a CUDA device")
def test_a_tensor_left_on_the_host_is_caught(monkeypatch):
    monkeypatch.setattr(_network.Mlp, "_tensor", lambda mlp, array: torch.from_numpy(array))
    with pytest.raises(RuntimeError, match="same device"):
        problems.fit_mlp(DEVICE)
