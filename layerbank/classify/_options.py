"""Checks of the options that `evaluate` and `train` share."""

from __future__ import annotations

from collections.abc import Sequence

from layerbank.errors import LayerbankError

LAYER_SEARCHES = ("linear", "exhaustive", "average")


def check_choice(option: str, value: str, choices: Sequence[str]) -> None:
    if value not in choices:
        raise LayerbankError(f"{option} must be one of {', '.join(choices)}, not {value!r}.")


def as_list(values: str | Sequence[str]) -> list[str]:
    return [values] if isinstance(values, str) else list(dict.fromkeys(values))
