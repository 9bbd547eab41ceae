"""`layerbank store`"""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from typing import Any

import click

from layerbank.cli import _options
from layerbank.messages import spell_bytes, spell_layers
from layerbank.options import Exporting, Extracting, Features, Option, Selection


def _datasets(help: str) -> Any:
    return _options.single("datasets", Option(None, help, "--dataset", "NAME", many=True))


@click.group("store")
def command() -> None:
    """Inspect, check, copy, export and trim stores."""


def _printable(cell: object) -> str:
    """Names come from the store, and must not reach the terminal as control codes."""
    text = str(cell)
    return text if text.isprintable() else ascii(text)


def _table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    lines = [list(map(_printable, row)) for row in [header, *rows]]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    click.echo()
    for line in lines:
        click.echo("  ".join(map(str.ljust, line, widths)).rstrip())


def _model_row(model: dict[str, Any]) -> list[object]:
    sites = [f"{site} ({width})" for site, width in model["sites"].items() if site != "hidden"]
    return [
        model["label"],
        model["revision"][:12],
        f"0-{model['depth']}",
        model["width"],
        model["heads"],
        spell_bytes(model["bytes"]),
        model["convention"],
        ", ".join(sites),
    ]


def _dataset_row(dataset: dict[str, Any]) -> list[object]:
    return [
        dataset["name"],
        f"{dataset['rows']:,}",
        dataset["hash"][:12],
        "messages" if dataset["conversations"] else dataset["context"],
        ", ".join(dataset["columns"]),
    ]


def _feature_row(feature: dict[str, Any]) -> list[object]:
    return [
        feature["dataset"],
        feature["model"],
        feature["feature"],
        spell_layers(feature["layers"]),
        feature["dtype"],
        f"{feature['present']:,} of {feature['wanted']:,}",
        f"{feature['skipped']:,}",
    ]


@command.command()
@_options.store
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with every detail.")
def info(store: str, as_json: bool) -> None:
    """Show the models, datasets and features in STORE."""
    import layerbank.store

    found = layerbank.store.info(store)
    if as_json:
        click.echo(json.dumps(found, indent=2))
        return
    size = f"{found['segments']:,} segments, {spell_bytes(found['bytes'])}"
    click.echo(f"{found['location']}: format {found['format']}, {found['backend']}, {size}")
    _table(
        ["Model", "Revision", "Layers", "Width", "Heads", "Size", "Input", "Other sites"],
        map(_model_row, found["models"]),
    )
    _table(["Dataset", "Rows", "Hash", "Context", "Columns"], map(_dataset_row, found["datasets"]))
    _table(
        ["Dataset", "Model", "Feature", "Layers", "Type", "Present", "Rows skipped"],
        map(_feature_row, found["features"]),
    )


@command.command()
@_options.store
@click.option(
    "--repair",
    is_flag=True,
    help="Delete damaged files. The next extract recomputes only what they held.",
)
def verify(store: str, repair: bool) -> None:
    """Check every checksum in STORE, and that no feature is missing."""
    import layerbank.store

    problems = layerbank.store.verify(store, repair=repair)
    for problem in problems.itertuples():
        click.echo(f"{problem.status}: {problem.problem}")
    if problems.empty:
        click.echo("The store's datasets are sound and complete.")
    elif (problems["status"] == "damaged").any():
        raise click.ClickException(
            "The store is damaged. Pass --repair, then run `layerbank extract` again."
        )
    elif repair:
        click.echo(
            "What is left is sound. Run `layerbank extract` again to compute what is missing."
        )
    else:
        raise click.ClickException("The store is incomplete. Run the interrupted command again.")


@command.command()
@click.argument("store", metavar="SOURCE")
@click.argument("destination")
@_options.of(Selection, "models")
@_datasets("A dataset to copy; repeatable. Default: all.")
@_options.of(Features, "layers")
@_options.of(Features, "attention", "tokens")
@click.option(
    "--drop-column",
    "drop_columns",
    multiple=True,
    metavar="COLUMN",
    help="A column to leave out of the copy, with its features; repeatable.",
)
@click.option(
    "--dtype",
    type=click.Choice(["compact", "float16", "float32"]),
    help="Convert more precise values to this type. compact takes about half the space of "
    "float16, and moves each vector of token states or attention by up to 2% of its length. "
    "Default: keep each type.",
)
@_options.of(Extracting, "backend")
@click.option(
    "--replace", is_flag=True, help="Replace a different dataset of the same name in DESTINATION."
)
def copy(**options: Any) -> None:
    """Copy, convert or merge SOURCE into DESTINATION.

    Each is a folder, a .h5 or .zip file, or a URL. Only what DESTINATION lacks is copied, so an
    interrupted copy resumes. Copying a store onto itself merges its small segments and drops
    duplicates.
    """
    import layerbank.store

    for row in layerbank.store.copy(**options).itertuples():
        click.echo(f"{row.model}: wrote {spell_bytes(row.bytes)}.")


@command.command()
@_options.store
@click.option(
    "-o",
    "--out",
    required=True,
    metavar="FILE",
    help="A .h5 (NeuroX's layout), .npy, .parquet or .csv file.",
)
@_options.model
@_options.of(Selection, "dataset")
@_options.of(Selection, "where")
@_options.of(Exporting)
@_options.of(Features, "layers")
def export(**options: Any) -> None:
    """Write one feature of STORE as a file that other tools read."""
    import layerbank.store

    click.echo(layerbank.store.export(**_options.typed(options)))


@command.command()
@_options.store
@click.option(
    "-m", "--model", "models", multiple=True, metavar="MODEL", help="A model to delete; repeatable."
)
@_datasets("A dataset to delete, with every trace of its texts; repeatable.")
@click.option(
    "--abandoned",
    is_flag=True,
    help="Erase what is left of edited rows, and the files of runs killed over an hour ago.",
)
def remove(**options: Any) -> None:
    """Delete models, datasets or abandoned files from STORE."""
    import layerbank.store

    click.echo(f"Freed {spell_bytes(layerbank.store.remove(**options))}.")
