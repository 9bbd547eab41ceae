"""`layerbank demo`"""

from __future__ import annotations

import logging
import shlex
import shutil
import textwrap
from pathlib import Path

import click

from layerbank.cli import _report

_MODEL = "distilbert/distilbert-base-uncased"

log = logging.getLogger(__name__)


@click.command("demo")
@click.option(
    "-o",
    "--out",
    default="layerbank-demo",
    metavar="OUT",
    help="The folder for the store and the results. Default: layerbank-demo.",
)
@click.option(
    "-m",
    "--model",
    "models",
    multiple=True,
    default=[_MODEL],
    metavar="MODEL",
    help="A Hugging Face model's name or a local folder; repeatable. Default: DistilBERT.",
)
def command(out: str, models: tuple[str, ...]) -> None:
    """Try layerbank on bundled, model-written sentences.

    Runs a model over the sets `idioms` and `verb-nouns`, analyses them and trains a probe. With DistilBERT
    this takes a minute or two, and writes 850 MB.
    """
    from layerbank import analyze, classify, results
    from layerbank.cli._extract import describe
    from layerbank.extract import extract
    from layerbank.extract.check import has_padding_token
    from layerbank.report.findings import main_findings

    results.folder(out)
    store = Path(out, "features.zarr")
    padded = all(map(has_padding_token, models))
    if not padded:
        log.info("A model has no padding token, so sentences are pooled by their mean and not concatenated.")
    pairs = extract("idioms", store, models, pad_states=padded)
    uses = extract("verb-nouns", store, models, tokens=False, attention=False)
    for line in describe(pairs) + describe(uses):
        log.info("%s", line)
    labels = list(pairs["model"])
    log.info("Analysing and classifying from the store.")
    pooling = "concat" if padded else "mean"
    for analysis in (analyze.similarity, analyze.ranking, analyze.layers):
        analysis(store, out=out, models=labels, dataset="idioms", pooling=pooling)
    for by_word in (analyze.words, analyze.attention):
        by_word(store, out=out, models=labels, dataset="idioms")
    analyze.shift(store, out=out, models=labels, dataset="verb-nouns")
    classify.evaluate(
        store, out=out, models=labels, dataset="verb-nouns", probes=["linear"], features=["contextual"]
    )
    page = _report.write(out)
    width = min(shutil.get_terminal_size().columns, 110)
    click.echo("\nFindings on the bundled sets, which are model-written and model-labelled:\n")
    for sentence in main_findings(out, ["ranking", "words", "shift", "classify"]):
        click.echo(
            textwrap.fill(
                sentence, width, initial_indent="- ", subsequent_indent="  ", break_on_hyphens=False
            )
        )
    click.echo(f"\nOpen the report, for all findings and figures: {page}")
    click.echo(f"Look inside single sentences: layerbank explore {shlex.quote(str(store))}")
