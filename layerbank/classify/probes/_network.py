"""The network of Takahashi et al.: dropout, a ReLU layer of half the width, dropout, output."""

from __future__ import annotations

import math
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self

import numpy as np
import torch

from layerbank.classify.inputs import Vectors, dense, lengths
from layerbank.classify.probes.probe import Dense, blocks
from layerbank.errors import LayerbankError

BATCH = 128
LEARNING_RATE = 1e-3
DROPOUT = 0.5
MOST_UNITS = 4096  # half of 24,576 sparse features would take 4.8 GB to train


class Network(torch.nn.Module):
    """It draws on the host, from its own generator.

    So every device trains the same network, and the caller's random state is left alone.
    """

    def __init__(self, inputs: int, classes: int, generator: torch.Generator) -> None:
        super().__init__()
        self.generator = generator
        units = min(max(inputs // 2, 1), MOST_UNITS)
        self.hidden = self._linear(inputs, units)
        self.output = self._linear(units, classes)

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        hidden = self.hidden(self._dropout(inputs)).relu()
        return self.output(self._dropout(hidden))

    def _linear(self, inputs: int, outputs: int) -> torch.nn.Linear:
        """With the first weights distributed as torch's own are."""
        layer = torch.nn.utils.skip_init(torch.nn.Linear, inputs, outputs, dtype=torch.float32)
        bound = inputs**-0.5
        for parameter in layer.parameters():
            torch.nn.init.uniform_(parameter, -bound, bound, self.generator)
        return layer

    def _dropout(self, values: torch.Tensor) -> torch.Tensor:
        if not self.training:
            return values
        kept = torch.rand(values.shape, generator=self.generator, device="cpu") >= DROPOUT
        return values * kept.to(values.device) / (1 - DROPOUT)


class Mlp:
    """`fit` trains on until `epoch` epochs are done."""

    def __init__(self, seed: int, device: str) -> None:
        self.epoch = 1
        self._device = device
        self._generator = torch.Generator().manual_seed(seed)
        self._epochs_done = 0

    def fit(self, inputs: Vectors, labels: np.ndarray, sample_weight: np.ndarray) -> Self:
        try:
            with _plain_float32(self._device), torch.inference_mode(False), torch.enable_grad():
                if not self._epochs_done:
                    self._start(inputs, int(labels.max()) + 1)
                while self._epochs_done < self.epoch:
                    self._train_epoch(inputs, labels, sample_weight.astype(np.float32))
        except torch.OutOfMemoryError as error:
            raise LayerbankError(
                f"An MLP on {inputs.shape[1]:,} inputs does not fit in the memory of "
                f"{self._device}. Use fewer --workers, smaller --features or another --device."
            ) from error
        return self

    def decision_function(self, inputs: Vectors) -> np.ndarray:
        self._network.eval()
        with _plain_float32(self._device), torch.no_grad():
            scores = [self._scores(inputs[rows]) for rows in blocks(inputs.shape[0])]
        return torch.cat(scores).cpu().numpy()

    @property
    def hidden(self) -> Dense:
        """For the inputs as they came."""
        weight, bias = _arrays(self._network.hidden)
        return weight / self.scale, bias

    @property
    def output(self) -> Dense:
        return _arrays(self._network.output)

    def _start(self, inputs: Vectors, classes: int) -> None:
        # One divisor for all inputs. Flan-T5's states are thousands of times as large as BERT's.
        mean_square = np.mean(lengths(inputs) ** 2) / inputs.shape[1]
        self.scale = math.sqrt(mean_square) or 1.0
        self._network = Network(inputs.shape[1], classes, self._generator).to(self._device)
        self._optimizer = torch.optim.Adam(self._network.parameters(), LEARNING_RATE, fused=True)

    def _train_epoch(self, inputs: Vectors, labels: np.ndarray, weights: np.ndarray) -> None:
        self._network.train()
        order = torch.randperm(len(labels), generator=self._generator, device="cpu").numpy()
        # The batches are nearly equal in size, so that no step rests on a few leftover rows.
        for rows in np.array_split(order, math.ceil(len(order) / BATCH)):
            scores = self._scores(inputs[rows])
            wanted = self._tensor(labels[rows]).long()
            losses = torch.nn.functional.cross_entropy(scores, wanted, reduction="none")
            self._optimizer.zero_grad()
            (losses * self._tensor(weights[rows])).mean().backward()
            self._optimizer.step()
        self._epochs_done += 1

    def _scores(self, inputs: Vectors) -> torch.Tensor:
        return self._network(self._tensor(dense(inputs) / self.scale))

    def _tensor(self, array: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(array).to(self._device)


def _arrays(layer: torch.nn.Linear) -> Dense:
    return layer.weight.detach().cpu().numpy(), layer.bias.detach().cpu().numpy()


@contextmanager
def _plain_float32(device: str) -> Iterator[None]:
    """Plain float32 whatever the caller has set, which is restored afterwards."""
    backends = (torch.backends.cuda.matmul, torch.backends.mkldnn.matmul)
    precisions = [backend.fp32_precision for backend in backends]
    was_flushing = sys.float_info.min / 2 == 0  # torch can set this mode, but not tell it
    try:
        for backend in backends:
            backend.fp32_precision = "ieee"
        torch.set_flush_denormal(True)  # Adam's moments of dead units decay into slow denormals
        with torch.autocast(torch.device(device).type, enabled=False):
            yield
    finally:
        torch.set_flush_denormal(was_flushing)
        for backend, precision in zip(backends, precisions, strict=True):
            backend.fp32_precision = precision
