"""`layerbank extract`"""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from layerbank.cli import _options
from layerbank.options import Extracting, Features, Loading, Placing, Reading, Workers

_SECTIONS = {
    "To begin": ["models", "columns", "tokens", "attention", "dry_run"],
    "More to store": ["surprisal", "lens", "attribution", "sites", "masked", "pad_states"],
    "Less to store": ["layers", "dtype", "for_"],
    "Reading DATA": ["format", "header", "encoding", "marks", "texts", "idiomatic"],
    "Choosing rows": ["where", "on_bad_row", "min_per_label", "sample_per_idiom", "seed"],
    "What the model reads": ["context", "pair", "chat", "window", "bos", "special_tokens"],
    "Loading the model": ["precision", "random_weights", "trust_remote_code"],
    "Hardware": ["device", "device_map", "max_memory", "workers", "scheduler"],
    "The store": ["name", "replace", "backend"],
}


@click.command("extract", cls=_options.Sectioned, sections=_SECTIONS)
@click.argument("data", nargs=-1, required=True)
@_options.store
@click.option(
    "-m",
    "--model",
    "models",
    multiple=True,
    metavar="MODEL",
    help="A Hugging Face model's name, NAME@REVISION or a local folder; repeatable.",
)
@click.option(
    "--for",
    "for_",
    metavar="CLASSIFIER",
    help="Extract only what this saved classifier needs, using the model it was trained with.",
)
@_options.of(Features)
@_options.of(Loading)
@_options.of(Placing)
@_options.of(Extracting)
@_options.of(Workers)
@_options.of(Reading)
def command(data: tuple[str, ...], **options: Any) -> None:
    """Run models over DATA, and save what they compute in STORE.

    Only what STORE lacks is computed, so a repeated or interrupted run goes on where it stopped.

    DATA is one or more files, a bundled set (see `layerbank data list`), or STORE#DATASET for a
    dataset that is already in a store. STORE is a folder, a .h5 or .zip file, or a URL such as
    s3://bucket/features.zarr. For example:

    \b
    layerbank extract verb-nouns uses.zarr -m distilbert/distilbert-base-uncased
    """
    if not options["models"] and options["for_"] is None:
        raise click.UsageError(
            "Missing option '-m' / '--model'. Name a model, or a classifier with --for."
        )

    from layerbank.extract import extract

    results = extract(
        data[0] if len(data) == 1 else list(map(Path, data)), **_options.typed(options)
    )
    click.echo("\n".join(describe(results, dry_run=options["dry_run"])))


def describe(results: Any, *, dry_run: bool = False) -> list[str]:
    from layerbank.messages import counted, spell_bytes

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
