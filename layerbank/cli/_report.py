"""`layerbank report`."""

from __future__ import annotations

import gc
from pathlib import Path

import click


def write(out: str) -> Path:
    """`report`, at a speed that only a process of our own allows."""
    from layerbank.report import report

    # Embedding a font makes so many small objects that collecting takes a third of the time.
    enabled = gc.isenabled()
    gc.disable()
    try:
        return report(out)
    finally:
        if enabled:
            gc.enable()


@click.command("report")
@click.argument("out")
def command(out: str) -> None:
    """Make the figures and report.html from the tables in OUT."""
    click.echo(f"Report: {write(out)}")
