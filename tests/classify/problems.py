"""Made-up problems for the probes' arithmetic."""

import sys

import numpy as np
import torch

from layerbank.classify.folds import Fold
from layerbank.classify.grouping import Grouping
from layerbank.classify.harness import fit_fold
from layerbank.classify.probes import MLP
from layerbank.classify.problem import Problem
from layerbank.classify.splits import Splitter
from layerbank.classify.task import Classes
from layerbank.data.schema import CONTEXT, Schema

FOLD = Fold(np.arange(200), np.arange(200, 300), np.arange(300, 400))


def problem_of(labels, classes, *splits, **settings):
    return Problem(labels, Classes(tuple("abcd"[:classes])), *splits, **settings)


def schema_of(table):
    return Schema.of(table.columns, ["sentence_2"], context=CONTEXT if CONTEXT in table else "")


def make_splits(table, labels, split, group, seeds, warn=lambda sentence: None):
    splitter = Splitter(table, Grouping.of(table, schema_of(table), group or None), warn)
    return splitter.splits(split, group, labels, seeds)


def final_split(table, seed):
    return Splitter(table, Grouping.of(table, schema_of(table)), print).final(seed)


def clouds(width=150, classes=3):
    """400 rows [row, input] around a centre for each class, and their labels."""
    generator = np.random.default_rng(0)
    labels = generator.integers(classes, size=400)
    centres = generator.normal(size=(classes, width)) / 5
    return (generator.normal(size=(400, width)) + centres[labels]).astype(np.float32), labels


def fit_mlp(device="cpu", seed=0):
    inputs, labels = clouds()
    return fit_fold(MLP, inputs, problem_of(labels, 3, device=device), FOLD, seed)


def assert_settings_are_kept(device):
    kind = torch.device(device).type
    expected = fit_mlp(device)
    matmul = torch.backends.cuda.matmul
    precision, matmul.fp32_precision = matmul.fp32_precision, "tf32"
    flushing = torch.set_flush_denormal(True)
    random_state = torch.get_rng_state()
    try:
        with torch.autocast(kind, torch.bfloat16), torch.no_grad():
            fit = fit_mlp(device)
            assert torch.is_autocast_enabled(kind) and not torch.is_grad_enabled()
        assert (sys.float_info.min / 2 == 0) == flushing
        assert matmul.fp32_precision == "tf32"
        assert torch.equal(torch.get_rng_state(), random_state)
    finally:
        torch.set_flush_denormal(False)
        matmul.fp32_precision = precision
    np.testing.assert_allclose(fit.outputs, expected.outputs, atol=1e-6)
