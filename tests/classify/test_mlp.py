import numpy as np
import pytest
import torch
from scipy.special import softmax

from layerbank.classify.harness import fit_fold
from layerbank.classify.probes import MLP, _network
from layerbank.errors import LayerbankError
from tests.classify import problems
from tests.classify.problems import FOLD, clouds, problem_of


def plain_scores(inputs, labels, rows, epochs, seed, class_weights=None):
    """[epoch][row, class] from torch's own layers, which draw from the global generator."""
    values = torch.from_numpy(inputs / np.sqrt(np.mean(inputs[rows] ** 2)))
    wanted = torch.from_numpy(labels)

    def dropout(tensor):
        return 2 * tensor * (torch.rand(tensor.shape) >= 0.5)

    with torch.random.fork_rng():
        torch.manual_seed(seed)
        hidden, output = torch.nn.Linear(150, 75), torch.nn.Linear(75, 3)
        optimizer = torch.optim.Adam([*hidden.parameters(), *output.parameters()], lr=1e-3)
        history = []
        for _ in range(epochs):
            order = rows[torch.randperm(len(rows)).numpy()]
            for batch in np.array_split(order, -(-len(rows) // 128)):
                scores = output(dropout(hidden(dropout(values[batch])).relu()))
                losses = torch.nn.functional.cross_entropy(
                    scores, wanted[batch], class_weights, reduction="none"
                )
                optimizer.zero_grad()
                losses.mean().backward()
                optimizer.step()
            history.append(output(hidden(values).relu()).detach().numpy())
    return history


@pytest.mark.parametrize(("seed", "size"), [(0, 1), (3, 1000)])
def test_it_equals_a_plain_loop_at_the_best_epoch(seed, size):
    inputs, labels = clouds()
    fit = fit_fold(MLP, inputs * size, problem_of(labels, 3), FOLD, seed)
    history = plain_scores(inputs, labels, FOLD.train, 20, seed)
    accuracies = [np.mean(scores[FOLD.dev].argmax(1) == labels[FOLD.dev]) for scores in history]
    epoch = fit.choice.settings["epoch"]
    assert fit.choice.score == accuracies[epoch - 1] == max(accuracies[: epoch + 3]) > 0.6
    expected = softmax(fit.choice.factor * history[epoch - 1][FOLD.test], axis=1)
    np.testing.assert_allclose(fit.outputs, expected, atol=2e-3)


def test_a_balanced_refit_equals_a_plain_loop_for_the_chosen_epochs():
    inputs, labels = clouds()
    labels = labels * (np.arange(400) % 3 == 0)
    first, fit = (
        fit_fold(MLP, inputs, problem_of(labels, 3, balance=True, refit=refit), FOLD, 0)
        for refit in (False, True)
    )
    epoch = fit.choice.settings["epoch"]
    assert (epoch, fit.choice.rank) == (first.choice.settings["epoch"], first.choice.rank)
    weights = torch.tensor(300 / (3 * np.bincount(labels[:300])), dtype=torch.float32)
    scores = plain_scores(inputs, labels, np.arange(300), epoch, 0, weights)[-1][FOLD.test]
    np.testing.assert_allclose(fit.outputs, softmax(fit.choice.factor * scores, axis=1), atol=2e-3)


def test_running_out_of_memory_is_explained(monkeypatch):
    def full(network, inputs):
        raise torch.OutOfMemoryError("CUDA out of memory.")

    monkeypatch.setattr(_network.Network, "forward", full)
    with pytest.raises(LayerbankError, match="does not fit in the memory of cpu"):
        problems.fit_mlp()


def test_the_callers_torch_settings_change_nothing_and_are_kept():
    problems.assert_settings_are_kept("cpu")
