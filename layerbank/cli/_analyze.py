"""`layerbank analyze`: a subcommand for each analysis, and `all`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import click

from layerbank import analyze
from layerbank.analyze.records import ANALYSES
from layerbank.cli import _options, _report


@click.group("analyze")
def command() -> None:
    """Measure every layer, and write tables, figures and a report."""


def _add(function: Callable[..., Any], summary: str) -> None:
    @command.command(function.__name__, help=summary, cls=_options.WithoutRepeats)
    @_options.together(_options.store, _options.out, _options.of_function(function))
    def run(store: str, out: str, **arguments: Any) -> None:
        from layerbank.report.findings import findings

        # Once it has freed one large block, glibc reuses the memory of smaller ones. Until then it
        # hands each layer's arrays back to the system, and page faults take a tenth of the time.
        # The change lasts, so the library leaves it to us.
        bytes(30 * 2**20)
        done = function(store, out=out, **_options.typed(arguments))
        page = _report.write(out)
        for sentence in findings(
            out, list(done) if isinstance(done, dict) else [function.__name__]
        ):
            click.echo(sentence)
        click.echo(f"Report: {page}")


for analysis in ANALYSES:
    _add(analysis.function, analysis.summary)
_add(analyze.all, "Run every analysis that the dataset and the store allow.")
