"""`layerbank store`"""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from typing import Any

import click

from layerbank.cli import _options
from layerbank.messages import spell_bytes, spell_layers
from layerbank.options import common, storing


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
@_options.aliased("repair", storing.Repair, False)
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
@_options.aliased("models", common.Models)
@_options.aliased("datasets", storing.CopiedDatasets)
@_options.aliased("layers", common.Layers)
@_options.aliased("attention", storing.Attention, True)
@_options.aliased("tokens", storing.Tokens, True)
@_options.aliased("drop_columns", storing.DropColumns)
@_options.aliased("dtype", storing.Dtype)
@_options.aliased("backend", storing.Backend)
@_options.aliased("replace", storing.Replace, False)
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
@_options.aliased("model", storing.Model)
@_options.aliased("dataset", common.Dataset)
@_options.aliased("where", common.Where)
@_options.aliased("site", common.Site)
@_options.aliased("column", storing.Column)
@_options.aliased("feature", storing.Feature)
@_options.aliased("pooling", storing.Pooling)
@_options.aliased("layers", common.Layers)
def export(**options: Any) -> None:
    """Write one feature of STORE as a file that other tools read."""
    import layerbank.store

    click.echo(layerbank.store.export(**options))


@command.command()
@_options.store
@_options.aliased("models", storing.RemovedModels)
@_options.aliased("datasets", storing.RemovedDatasets)
@_options.aliased("abandoned", storing.Abandoned, False)
def remove(**options: Any) -> None:
    """Delete models, datasets or abandoned files from STORE."""
    import layerbank.store

    click.echo(f"Freed {spell_bytes(layerbank.store.remove(**options))}.")
