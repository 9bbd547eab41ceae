"""The error for a feature that a store lacks, with the command that adds it."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from typing import TYPE_CHECKING

from layerbank.errors import MissingFeatureError
from layerbank.spelling import spell_layers

if TYPE_CHECKING:
    from layerbank.store._view import View


def missing_feature(view: View, feature: str, layers: Sequence[int], *, skipped: bool) -> MissingFeatureError:
    info = view.info
    if (feature == "masked" and not info.has_mask) or (feature == "pad_states" and not info.has_pad):
        token = "mask" if feature == "masked" else "padding"
        return MissingFeatureError(f"{view.model} has no {token} token, so it has no {feature} feature.")
    model = f"{info.name}@{info.revision}" if "@" in info.label and not info.local else info.name
    command = ["layerbank", "extract", f"{view.store.location}#{view.dataset}", view.store.location]
    command += ["-m", f"PATH/TO/{model}" if info.local else model]
    command += {"masked": ["--masked"], "pad_states": ["--pad-states"]}.get(feature, [])
    command += ["--precision", info.precision] * (info.precision != "float32")
    command += ["--random-weights", str(info.random_weights)] * (info.random_weights is not None)
    command += ["--no-attention"] * (feature != "attention")
    command += ["--no-tokens"] * (feature not in ("hidden", "pad_states"))
    wanted = view.layers if feature in ("tokens", "static") else {*layers, *view.layers}
    command += ["--layers", spell_layers(wanted)] * (0 < len(wanted) <= info.depth)
    command += ["--on-bad-row", "skip"] * skipped
    where = "" if feature in ("tokens", "static") else f" at layers {spell_layers(layers)}"
    return MissingFeatureError(
        f"The store lacks the {feature} feature{where} for rows of {view.dataset!r} with {view.model}. "
        f"Add it with: {shlex.join(command)}"
    )
