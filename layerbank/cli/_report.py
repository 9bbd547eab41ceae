"""`layerbank report`."""

from __future__ import annotations

import click


@click.command("report")
@click.argument("out")
def command(out: str) -> None:
    """Draw the figures and report.html from the tables in OUT."""
    from layerbank.report import report

    click.echo(f"Report: {report(out)}")
