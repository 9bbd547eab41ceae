"""Progress on stderr: a live bar on a terminal, and a line now and then in a log file."""

from __future__ import annotations

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

_LOG_EVERY_SECONDS = 15

log = logging.getLogger(__name__)


@contextmanager
def progress(text: str, total: float, unit: str) -> Iterator[Callable[[float], None]]:
    """Yield a function that reports more units done. Silent unless layerbank logs at INFO level."""
    start = logged = time.monotonic()
    done = 0.0

    def status() -> str:
        rate = done / max(time.monotonic() - start, 1e-9)
        left = timedelta(seconds=round(max(total - done, 0) / rate)) if rate else "?"
        return f"{done:,.0f} of {total:,.0f} {unit}, {rate:,.{0 if rate >= 10 else 2}f} a second, {left} left"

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

    label, figures = (TextColumn(f"{{task.{f}}}", markup=False) for f in ("description", "fields[status]"))
    with Progress(label, BarColumn(20), figures, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(text, total=total, status="")

        def advance_bar(units: float) -> None:
            nonlocal done
            done += units
            bar.update(task, completed=done, status=status())

        yield advance_bar
