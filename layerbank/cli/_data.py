"""`layerbank data`: see what can be read, check a corpus, and add literal controls to it."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from layerbank.cli import _options
from layerbank.options import Loading, Reading, declared, reading

_TOKENIZING = ("bos", "chat", "special_tokens", "pair", "window", "trust_remote_code")


@click.group("data")
def command() -> None:
    """List, check and prepare datasets."""


@command.command("list")
def list_() -> None:
    """Show the bundled sets, file types and corpus formats."""
    from layerbank.data.describe import describe_catalog

    click.echo(describe_catalog())


@command.command()
@click.argument("data", nargs=-1, required=True)
@click.option(
    "-m",
    "--model",
    "models",
    multiple=True,
    metavar="MODEL",
    help="Also check the rows against this model's tokenizer; repeatable. No weights are loaded.",
)
@_options.of(Reading)
@_options.of(Loading, *_TOKENIZING)
def check(data: tuple[str, ...], models: tuple[str, ...], **options: Any) -> None:
    """Show how DATA is read, and list its bad rows.

    A bad row is one that `extract` cannot use. If there are any, the exit status is 1. Several
    files are read as one dataset.
    """
    from layerbank.data import read
    from layerbank.data.describe import describe, describe_bad_rows, describe_tokens
    from layerbank.messages import counted

    loading = {name: options.pop(name) for name in _TOKENIZING}
    dataset = read(data[0] if len(data) == 1 else list(map(Path, data)), **options)
    click.echo(describe(dataset))
    bad_rows = list(dataset.bad_rows)
    for model in models:
        from layerbank.extract.check import check_tokens

        report = check_tokens(dataset, model, **loading)
        click.echo(describe_tokens(model, report.lengths, report.limit))
        bad_rows += report.bad_rows
    click.echo(describe_bad_rows(bad_rows))
    if bad_rows:
        rows = counted(len({bad.row for bad in bad_rows}), "bad row")
        source = data[0] if len(data) == 1 else dataset.name
        raise click.ClickException(
            f"{source} has {rows}. Fix them, or extract with --on-bad-row skip."
        )


@command.command()
@click.argument("data")
@click.argument("corpus")
@click.option(
    "-o",
    "--out",
    required=True,
    metavar="TABLE",
    help="The table to write: a .csv, .tsv, .jsonl or .parquet file.",
)
@_options.of(Reading, *(name for name in declared(Reading) if name != "context"))
@_options.aliased("corpus_format", reading.CorpusFormat)
@_options.aliased("corpus_columns", reading.CorpusColumns)
@_options.aliased("corpus_encoding", reading.CorpusEncoding)
def controls(data: str, corpus: str, out: str, **options: Any) -> None:
    """Find literal uses of DATA's targets in CORPUS.

    Each row of DATA gets two sentences of similar length with its target word but not its idiom.
    They go in the columns literal_1 and literal_2 of a new table.
    """
    import layerbank.data

    layerbank.data.controls(data, corpus, out=out, **options)
    click.echo(out)
