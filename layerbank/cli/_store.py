"""`layerbank store`"""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from typing import Any

import click

from layerbank.cli import _options
from layerbank.messages import spell_bytes, spell_layers
from layerbank.options import common, option_of, storing


@click.group("store")
def command() -> None:
    """Inspect, check, copy, export and trim stores, and derive sites."""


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


def _derived_row(model: dict[str, Any], derived: dict[str, Any]) -> list[object]:
    return [
        derived["site"],
        model["label"],
        derived["layer"],
        f"{derived['source']}, each {derived['unit']}",
        f"{derived['width']}, sparse" if derived["sparse"] else derived["width"],
        derived["function"],
        derived["sha256"][:12],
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
    derived = [_derived_row(model, one) for model in found["models"] for one in model["derived"]]
    if derived:
        _table(["Derived site", "Model", "Layer", "From", "Width", "By", "Hash"], derived)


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
            "The store is damaged. Pass --repair, then run `layerbank extract` again, and derive "
            "any site that is then incomplete."
        )
    elif repair:
        click.echo(
            "What is left is sound. Run `layerbank extract` again to compute what is missing, or "
            "for a derived site the call that made it."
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
@click.option("--name", required=True, metavar="NAME", help=option_of(storing.SiteName).help)
@click.option("--sae", required=True, metavar="FOLDER|RELEASE/ID", help=option_of(storing.Sae).help)
@_options.aliased("model", storing.Model)
@_options.aliased("dataset", common.Dataset)
@_options.aliased("replace", storing.ReplaceSite, False)
@_options.aliased("device", storing.Device)
@_options.aliased("workers", common.Workers)
@_options.aliased("scheduler", common.Scheduler)
def derive(**options: Any) -> None:
    """Store a sparse autoencoder's features as a new site of STORE.

    The model, layer and site come from the autoencoder's own record, and the language model is not
    loaded. Only what STORE lacks is computed, so an interrupted run resumes. Needs the extra `sae`.
    """
    import layerbank.store

    for row in layerbank.store.derive(**options).itertuples():
        click.echo(
            f"{row.site}: {row.width:,} features at layer {row.layer} of {_printable(row.model)}. "
            f"They explain {row.explained:.1%} of the variance, with {row.active:.1f} active for a "
            f"token. Wrote {spell_bytes(row.bytes)}."
        )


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
@_options.aliased("sites", storing.RemovedSites)
@_options.aliased("abandoned", storing.Abandoned, False)
def remove(**options: Any) -> None:
    """Delete models, datasets, derived sites or abandoned files from STORE."""
    import layerbank.store

    click.echo(f"Freed {spell_bytes(layerbank.store.remove(**options))}.")
