"""The tests that need a GPU, on the second of two simulated ones and with no network."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from benchmarks.gpu import TESTS
from layerbank.cluster import choose_device


@pytest.mark.slow
def test_extraction_and_the_mlp_pass_on_the_simulated_device():
    done = subprocess.run(
        [
            sys.executable,
            "-m",
            "pytest",
            "-q",
            "-p",
            "no:cacheprovider",
            "-p",
            "tests.simulated_cuda",
            *TESTS,
        ],
        cwd=Path(__file__).parents[1],
        env=os.environ | {"LAYERBANK_TEST_DEVICE": "cuda:1", "HF_HUB_OFFLINE": "1"},
        capture_output=True,
        text=True,
    )
    assert re.search(r"^\d+ passed(, \d+ warnings?)? in ", done.stdout, re.MULTILINE), (
        done.stdout + done.stderr
    )


def test_a_gpu_that_torch_counts_but_cannot_use_is_not_chosen(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert not choose_device(None).startswith("cuda")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    assert choose_device(None) == "cuda:0"
