"""How messages spell layers, sizes and users' values, and how long jobs show their progress."""

from __future__ import annotations

import logging
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta

_LOG_EVERY_SECONDS = 15

log = logging.getLogger(__name__)


def spell_layers(layers: Iterable[int]) -> str:
    """As `--layers` takes them: 0,8-12."""
    runs: list[list[int]] = []
    for layer in sorted(layers):
        if not runs or layer != runs[-1][-1] + 1:
            runs.append([])
        runs[-1].append(layer)
    return ",".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)


def spell_bytes(size: float) -> str:
    units = ("B", "kB", "MB", "GB", "TB")
    power = min((len(str(int(size))) - 1) // 3, len(units) - 1)
    decimals = 1 if power else 0
    return f"{size / 1000**power:,.{decimals}f} {units[power]}"


def listing(values: Iterable[str], most: int = 10) -> str:
    """A few of the user's values, for a message."""
    values = list(values)
    shown = ", ".join(quoted(value) for value in values[:most])
    return shown + (f" and {len(values) - most:,} more" if len(values) > most else "")


def quoted(text: str) -> str:
    return repr(text if len(text) <= 60 else text[:57] + "...")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")


@contextmanager
def progress(text: str, total: float, unit: str) -> Iterator[Callable[[float], None]]:
    """Yield a function that reports more units done: as a bar on a terminal, else in the log.

    Silent unless layerbank logs at INFO level.
    """
    start = logged = time.monotonic()
    done = 0.0

    def status() -> str:
        rate = done / max(time.monotonic() - start, 1e-9)
        left = timedelta(seconds=round(max(total - done, 0) / rate)) if rate else "?"
        decimals = 0 if rate >= 10 else 2
        return f"{done:,.0f} of {total:,.0f} {unit}, {rate:,.{decimals}f} a second, {left} left"

    if not (sys.stderr.isatty() and log.isEnabledFor(logging.INFO)):

        def advance_log(units: float) -> None:
            nonlocal done, logged
            done += units
            if time.monotonic() - logged >= _LOG_EVERY_SECONDS:
                logged = time.monotonic()
                log.info("%s: %s", text, status())

        yield advance_log
        return

    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn

    label = TextColumn("{task.description}", markup=False)
    figures = TextColumn("{task.fields[status]}", markup=False)
    console = Console(stderr=True)
    with Progress(label, BarColumn(20), figures, console=console, transient=True) as bar:
        task = bar.add_task(text, total=total, status="")

        def advance_bar(units: float) -> None:
            nonlocal done
            done += units
            bar.update(task, completed=done, status=status())

        yield advance_bar
