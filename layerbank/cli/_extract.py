"""`layerbank extract`"""

from __future__ import annotations

from typing import Any

import click

from layerbank.cli import _options


@click.command("extract")
@click.argument("data")
@_options.store
@click.option(
    "-m",
    "--model",
    "models",
    multiple=True,
    required=True,
    metavar="MODEL",
    help="A hub name, NAME@REVISION or a local folder; repeatable.",
)
@click.option("--name", metavar="DATASET", help="The dataset's name in the store. Default: the file's stem.")
@click.option(
    "--replace", is_flag=True, help="Take the name from a dataset that shares no text with this one."
)
@_options.features_kept
@click.option(
    "--masked/--no-masked", default=None, help="Keep masked target vectors. Default: with labels and targets."
)
@click.option("--pad-states", is_flag=True, help="Keep the states of padding, for --pooling concat.")
@_options.layers
@click.option(
    "--dtype",
    type=click.Choice(["float16", "float32"]),
    default="float16",
    help="To store. Default: float16.",
)
@click.option(
    "--precision",
    type=click.Choice(["float32", "tf32", "bfloat16", "float16"]),
    default="float32",
    help="To compute. Default: float32.",
)
@click.option(
    "--random-weights",
    type=click.IntRange(0, 2**63 - 1),
    metavar="SEED",
    help="The same architecture, untrained.",
)
@_options.trust_remote_code
@click.option(
    "--device",
    metavar="DEVICE",
    help="cpu, mps, cuda or cuda:N; cuda:0,cuda:1 starts a worker on each. Default: the best there is.",
)
@_options.backend
@click.option(
    "--on-bad-row",
    type=click.Choice(["stop", "skip"]),
    default="stop",
    help="Stop before computing, or go on and record the row as skipped. Default: stop.",
)
@click.option("--dry-run", is_flag=True, help="Check the rows and say how much would be written.")
@_options.cluster
@_options.reading
def command(**options: Any) -> None:
    """Run models over DATA, and write to STORE what it lacks.

    DATA is a file, a bundled set (`layerbank data list`) or STORE#DATASET. STORE is a folder, a .h5 or .zip
    file, or a URL such as s3://bucket/features.zarr.
    """
    from layerbank.extract import extract

    click.echo("\n".join(describe(extract(**options), dry_run=options["dry_run"])))


def describe(results: Any, *, dry_run: bool = False) -> list[str]:
    from layerbank.data._table import counted
    from layerbank.store._spelling import spell_bytes

    lines = []
    for job in results.itertuples():
        rows = counted(job.rows, "row") + (f" ({job.skipped:,} skipped)" if job.skipped else "")
        work = f"{counted(job.texts, 'text')} ({job.tokens:,} tokens)"
        if dry_run:
            outcome = f"would compute {work} and write about {spell_bytes(job.bytes)}"
        elif job.tokens:
            speed = f"{job.seconds:,.1f} s, {job.tokens / job.seconds:,.0f} tokens a second"
            outcome = f"computed {work} in {speed}, and wrote {spell_bytes(job.bytes)}"
        else:
            outcome = "computed nothing"
        lines.append(f"{job.model} on {job.dataset}, {rows}: {outcome}.")
    return lines
