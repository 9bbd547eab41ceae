"""`layerbank store`"""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from typing import Any

import click

from layerbank.cli import _options
from layerbank.options import Exporting, Extracting, Features, Option, Selection


def _datasets(help: str) -> Any:
    return _options.single("datasets", Option(None, help, "--dataset", "NAME", many=True))


@click.group("store")
def command() -> None:
    """Inspect, check, copy, export and trim stores."""


def _table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    # Names come from the store, and must not reach the terminal as control codes.
    lines = [
        [cell if cell.isprintable() else ascii(cell) for cell in map(str, row)] for row in [header, *rows]
    ]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    click.echo()
    for line in lines:
        click.echo("  ".join(map(str.ljust, line, widths)).rstrip())


@command.command()
@_options.store
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with every detail.")
def info(store: str, as_json: bool) -> None:
    """Show the models, datasets and features in STORE."""
    import layerbank.store
    from layerbank.messages import spell_bytes, spell_layers

    found = layerbank.store.info(store)
    if as_json:
        click.echo(json.dumps(found, indent=2))
        return
    size = f"{found['segments']:,} segments, {spell_bytes(found['bytes'])}"
    click.echo(f"{found['location']}: format {found['format']}, {found['backend']}, {size}")
    _table(
        ["Model", "Revision", "Layers", "Width", "Heads", "Size", "Other sites"],
        (
            [
                m["label"],
                m["revision"][:12],
                f"0-{m['depth']}",
                m["width"],
                m["heads"],
                spell_bytes(m["bytes"]),
                ", ".join(f"{site} ({width})" for site, width in m["sites"].items() if site != "hidden"),
            ]
            for m in found["models"]
        ),
    )
    _table(
        ["Dataset", "Rows", "Hash", "Context", "Columns"],
        (
            [
                d["name"],
                f"{d['rows']:,}",
                d["hash"][:12],
                "messages" if d["conversations"] else d["context"],
                ", ".join(d["columns"]),
            ]
            for d in found["datasets"]
        ),
    )
    _table(
        ["Dataset", "Model", "Feature", "Layers", "Type", "Present", "Rows skipped"],
        (
            [
                *(f[name] for name in ("dataset", "model", "feature")),
                spell_layers(f["layers"]),
                f["dtype"],
                f"{f['present']:,} of {f['wanted']:,}",
                f"{f['skipped']:,}",
            ]
            for f in found["features"]
        ),
    )


@command.command()
@_options.store
@click.option(
    "--repair", is_flag=True, help="Delete damaged files. The next extract recomputes only what they held."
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
            "Some damaged files were kept, because they hold data that this release does not know. "
            "Repair them with a newer release."
            if repair
            else "The store is damaged. Pass --repair, then run `layerbank extract` again."
        )
    elif repair:
        click.echo("What is left is sound. Run `layerbank extract` again to compute what is missing.")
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
@click.option("--replace", is_flag=True, help="Replace a different dataset of the same name in DESTINATION.")
def copy(**options: Any) -> None:
    """Copy, convert or merge SOURCE into DESTINATION.

    Each is a folder, a .h5 or .zip file, or a URL. Only what DESTINATION lacks is copied, so an
    interrupted copy resumes. Copying a store onto itself merges its small segments and drops duplicates.
    """
    import layerbank.store
    from layerbank.messages import spell_bytes

    for row in layerbank.store.copy(**options).itertuples():
        click.echo(f"{row.model}: wrote {spell_bytes(row.bytes)}.")


@command.command()
@_options.store
@click.option(
    "-o", "--out", required=True, metavar="FILE", help="A .h5 (NeuroX's layout), .npy, .parquet or .csv file."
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
    from layerbank.messages import spell_bytes

    click.echo(f"Freed {spell_bytes(layerbank.store.remove(**options))}.")
