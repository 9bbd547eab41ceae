"""`layerbank analyze`: a subcommand for each analysis, and `all`."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import click

from layerbank.cli import _options, _report
from layerbank.options import Option, Workers


class _Analyses(click.Group):
    """The records import NumPy, which `layerbank --help` must not wait for."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_commands())

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        return _commands().get(name)


@click.group("analyze", cls=_Analyses)
def command() -> None:
    """Measure every layer, into tables, figures and a report."""


@cache
def _commands() -> dict[str, click.Command]:
    from layerbank import analyze
    from layerbank.analyze.records import ANALYSES, options_of

    commands = {own.name: _command(own.function, own.summary, own.options) for own in ANALYSES}
    summary = "Every analysis that the dataset and the store allow."
    return commands | {"all": _command(analyze.all, summary, options_of(analyze.all))}


def _command(function: Callable[..., Any], summary: str, options: Mapping[str, Option]) -> click.Command:
    own = [_options.single(name, option) for name, option in options.items()]

    @click.command(function.__name__, help=summary)
    @_options.together(_options.store, _options.out, *own, _options.of(Workers))
    def run(store: str, out: str, **arguments: Any) -> None:
        from layerbank.report.findings import findings

        # Once it has freed one large block, glibc reuses the memory of smaller ones. Until then it hands
        # each layer's arrays back to the system, and page faults take a tenth of the time. The change
        # lasts, so the library leaves it to us.
        bytes(30 * 2**20)
        done = function(store, out=out, **arguments)
        page = _report.write(out)
        for sentence in findings(out, list(done) if isinstance(done, dict) else [function.__name__]):
            click.echo(sentence)
        click.echo(f"Report: {page}")

    return run
