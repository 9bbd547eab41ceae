"""Layers, sizes and users' values as messages and options spell them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np


def spell_layers(layers: Sequence[int] | set[int]) -> str:
    """As `--layers` takes them: 0,8-12."""
    ordered = np.array(sorted(layers), np.int64)
    parts = np.split(ordered, np.flatnonzero(np.diff(ordered) > 1) + 1)
    return ",".join(f"{part[0]}-{part[-1]}" if len(part) > 1 else str(part[0]) for part in parts if len(part))


def spell_bytes(size: float) -> str:
    power = min(max(len(str(int(size))) - 1, 0) // 3, 4)
    return f"{size / 1000**power:,.{1 if power else 0}f} {('B', 'kB', 'MB', 'GB', 'TB')[power]}"


def listing(values: Iterable[str], most: int = 10) -> str:
    """A few of the user's values, for a message."""
    values = list(values)
    shown = ", ".join(quoted(value) for value in values[:most])
    return shown + (f" and {len(values) - most:,} more" if len(values) > most else "")


def quoted(text: str) -> str:
    return repr(text if len(text) <= 60 else text[:57] + "...")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")
