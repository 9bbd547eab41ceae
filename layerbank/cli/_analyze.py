"""`layerbank analyze`: one subcommand for each function of layerbank.analyze."""

from __future__ import annotations

from typing import Any

import click

from layerbank.cli import _options
from layerbank.options import Reading, Selection, Workers

_pooling = click.option(
    "--pooling",
    type=click.Choice(["mean", "first", "last", "concat"]),
    default="mean",
    help="How a sentence becomes one vector; concat needs `extract --pad-states`. Default: mean.",
)


@click.group("analyze")
def command() -> None:
    """Measure every layer, into tables, figures and a report."""


def _add(name: str, summary: str, *options: _options.Decorator) -> None:
    common = (
        _options.store,
        _options.out,
        _options.of(Selection, "models"),
        _options.of(Selection, "dataset"),
        _options.of(Selection, "where"),
    )

    @command.command(name, help=summary)
    @_options.together(*common, *options, _options.of(Workers))
    def run(store: str, out: str, **arguments: Any) -> None:
        from layerbank import analyze
        from layerbank.report import report
        from layerbank.report.findings import findings

        done = getattr(analyze, name)(store, out=out, **arguments)
        page = report(out)
        for sentence in findings(out, list(done) if name == "all" else [name]):
            click.echo(sentence)
        click.echo(f"Report: {page}")


_add("similarity", "Cosine of a sentence with its paraphrase and with others.", _pooling)
_add("ranking", "Rank of each sentence's paraphrase among all paraphrases.", _pooling)
_add("words", "Cosine of a word in an idiom with its literal uses.", _options.of(Reading, "idiomatic"))
_add("attention", "Attention to a word in an idiom and in literal uses.", _options.of(Reading, "idiomatic"))
_add(
    "shift",
    "Cosine of a word with its static and masked vectors, by label.",
    _options.of(Reading, "idiomatic"),
)
_add("layers", "Linear CKA between all layers of all models.", _pooling)
_add(
    "all", "Every analysis that the dataset and the store allow.", _pooling, _options.of(Reading, "idiomatic")
)
