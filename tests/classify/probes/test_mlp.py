import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.special import softmax

from layerbank.classify.inputs._folds import Fold, Split
from layerbank.classify.inputs._problem import Problem
from layerbank.classify.probes import MLP, _network
from layerbank.classify.probes._fit import sharpness
from layerbank.classify.probes._network import Run, fit_mlps
from layerbank.errors import LayerbankError

WIDTH, CLASSES = 150, 3


@pytest.fixture(scope="module")
def problem():
    generator = np.random.default_rng(0)
    labels = generator.integers(CLASSES, size=400)
    sources = generator.normal(size=(2, 400, WIDTH)) + generator.normal(size=(CLASSES, WIDTH))[labels] / 5
    sources[1] *= 1000
    runs = []
    for stream, size in enumerate([150, 200, 255, 100, 170]):  # epochs of one step and of two
        order = generator.permutation(400)
        runs.append(
            Run(stream % 2, Fold(order[:size], order[300:360], order[360 + stream :]), stream % 3, stream)
        )
    return sources.astype(np.float32), labels, runs


def plain_loop(sources, labels, run, weights=None, epochs=None):
    """The same network with autograd and torch's own optimizer, given the same random draws."""
    fold = run.fold
    inputs = torch.from_numpy(sources[run.source] / np.sqrt(np.mean(sources[run.source, fold.train] ** 2)))
    hidden, output = torch.nn.Linear(WIDTH, WIDTH // 2), torch.nn.Linear(WIDTH // 2, CLASSES)
    parameters = [*hidden.parameters(), *output.parameters()]
    for parameter, first in zip(parameters, _network.first_weights(run.seed, WIDTH, CLASSES), strict=True):
        assert parameter.abs().max() <= 1 / np.sqrt(WIDTH // 2) >= np.abs(first).max()
        parameter.data.copy_(torch.from_numpy(first))
    optimizer = torch.optim.Adam(parameters, lr=1e-3)
    generator = np.random.default_rng([run.seed, run.stream, 1])

    def dropout(values):
        kept = np.unpackbits(_network.draw_mask(generator, values.shape[1]), axis=1)
        assert kept.mean() == pytest.approx(0.5, abs=0.02)
        return values * torch.from_numpy(kept[: len(values), : values.shape[1]]) / 0.5

    history = []
    for epoch in range(1, 21):
        for rows in _network.draw_batches(generator, fold):
            scores = output(dropout(hidden(dropout(inputs[rows])).relu()))
            optimizer.zero_grad()
            losses = torch.nn.functional.cross_entropy(
                scores, torch.from_numpy(labels[rows]), weights, reduction="none"
            )
            losses.mean().backward()
            optimizer.step()
        scores = output(hidden(inputs).relu()).detach()
        if epoch == epochs:
            return scores.numpy()[fold.test]
        loss = torch.nn.functional.cross_entropy(scores[fold.dev], torch.from_numpy(labels[fold.dev])).item()
        scores = scores.numpy()
        history.append((np.mean(scores[fold.dev].argmax(1) == labels[fold.dev]), -loss, epoch, scores))
        _, _, best, scores = max(history)
        if epoch - best == 3 and not epochs:
            break
    return best, softmax(sharpness(scores[fold.dev], labels[fold.dev]) * scores[fold.test], axis=1)


@pytest.mark.parametrize(
    ("device", "together"),
    [
        ("cpu", 1),
        ("cpu", 3),
        ("cpu", 8),
        pytest.param("cuda", None, marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")),
    ],
)
def test_folds_trained_together_equal_a_plain_loop(problem, device, together, monkeypatch):
    monkeypatch.setattr(_network, "_CPU_BLOCK_VALUES", 1)  # two blocks of hidden units
    monkeypatch.setattr(_network, "_SCORED_ROWS", 64)
    sources, labels, runs = problem
    fits = fit_mlps(sources, Problem(labels, CLASSES, device=device), runs, together=together)
    for fit, run in zip(fits, runs, strict=True):
        epoch, probabilities = plain_loop(sources, labels, run)
        assert fit.epoch == epoch
        np.testing.assert_allclose(fit.probabilities, probabilities, atol=2e-3)
    assert len({fit.epoch for fit in fits}) > 2  # so some networks left their stack early


def test_a_balanced_refit_equals_a_plain_loop_for_the_chosen_epochs(problem):
    sources, labels, _ = problem
    labels = labels * (np.arange(400) % 3 == 0)
    split = Split(
        0, np.repeat([1, 2, 0], [250, 70, 80]), ("",), (np.arange(320, 400),), (np.arange(320, 400),)
    )
    posed = Problem(labels, CLASSES, [split], balance=True)
    [first], [fit] = (
        MLP.fit({0: sources[0]}, replace(posed, refit=own), [(0, 0, 0)]) for own in (False, True)
    )
    assert (fit.epoch, fit.dev_macro_f1) == (first.epoch, first.dev_macro_f1)
    run = Run(0, replace(split[0], train=np.arange(320)), 0, 0)
    weights = torch.tensor(320 / (CLASSES * np.bincount(labels[:320])), dtype=torch.float32)
    scores = plain_loop(sources, labels, run, weights, fit.epoch)
    np.testing.assert_allclose(fit.probabilities, softmax(fit.factor * scores, axis=1), atol=2e-3)


def test_a_stack_that_runs_out_of_memory_is_halved(problem, monkeypatch):
    sources, labels, runs = problem
    expected = fit_mlps(sources, Problem(labels, CLASSES), runs)
    step, sizes, room = _network._Stack.step, set(), 1

    def limited(stack, rows):
        sizes.add(len(rows))
        if len(rows) > room:
            raise torch.OutOfMemoryError("CUDA out of memory.")
        step(stack, rows)

    monkeypatch.setattr(_network._Stack, "step", limited)
    fits = fit_mlps(sources, Problem(labels, CLASSES), runs, together=4)
    assert sizes == {4, 2, 1}
    for fit, alone in zip(fits, expected, strict=True):
        np.testing.assert_array_equal(fit.probabilities, alone.probabilities)
    room = 0
    with pytest.raises(LayerbankError, match="does not fit in the memory of cpu"):
        fit_mlps(sources, Problem(labels, CLASSES), runs, together=4)


@pytest.mark.parametrize(("free", "inputs"), [(80e9, 4608), (80e9, 1536), (2e9, 1536)])
def test_a_stack_leaves_most_of_the_chosen_gpu_free(free, inputs, monkeypatch):
    monkeypatch.setattr(torch.cuda, "mem_get_info", {"cuda:1": (free, 80e9)}.get)
    size = _network.stack_size("cuda:1", inputs)
    assert size > 1 and size * 7 * 4 * inputs**2 / 2 <= min(free / 4, 4 * 2**30)


@pytest.mark.parametrize(
    "device",
    ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"))],
)
def test_the_callers_torch_settings_change_nothing_and_are_kept(problem, device):
    sources, labels, runs = problem
    arguments = (sources, Problem(labels, CLASSES, device=device), runs[:2])
    expected = fit_mlps(*arguments, together=2)
    matmul = torch.backends.cuda.matmul
    precision, matmul.fp32_precision = matmul.fp32_precision, "tf32"
    flushing = torch.set_flush_denormal(True)
    try:
        with torch.autocast(device, torch.bfloat16):
            fits = fit_mlps(*arguments, together=2)
            assert torch.is_autocast_enabled(device)
        assert (sys.float_info.min / 2 == 0) == flushing
        assert matmul.fp32_precision == "tf32"
    finally:
        torch.set_flush_denormal(False)
        matmul.fp32_precision = precision
    for fit, plain in zip(fits, expected, strict=True):
        np.testing.assert_allclose(fit.probabilities, plain.probabilities, atol=1e-6)


def test_gpu_tasks_hold_many_folds_of_few_layers():
    cells = [(layer, 0, fold) for layer in (1, 2, 3) for fold in range(50)]
    gpu = Problem(np.zeros(0), 2, device="cuda:0")
    assert [len(batch) for batch in MLP.on_device(gpu, cells, 1, 2**27)] == [64, 64, 22]
    assert [len(batch) for batch in MLP.on_device(gpu, cells, 1, 2**32)] == [50, 50, 50]
    assert [cell for batch in MLP.on_device(gpu, cells, 5, 2**27) for cell in batch] == cells
