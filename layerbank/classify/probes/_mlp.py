"""The MLP probe. Its network is in a module of its own, so that only training imports torch."""

from __future__ import annotations

from layerbank.classify.probes.probe import Estimator, Grid, Probe, Setup

MAX_EPOCHS = 20


def _make(setup: Setup) -> Estimator:
    from layerbank.classify.probes._network import Mlp

    return Mlp(setup.seed, setup.device)


_EPOCHS = Grid("epoch", lambda inputs: range(1, MAX_EPOCHS + 1), patience=3)
MLP = Probe("mlp", _make, _EPOCHS, saved=("hidden", "output"), seeded=True)
