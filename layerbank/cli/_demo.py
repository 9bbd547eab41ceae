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

    Runs a model over the sets `idioms` and `verb-nouns`, analyses them and trains a probe.
    With DistilBERT this takes a minute or two, and writes 700 MB.
    """
    from layerbank import analyze, classify, results
    from layerbank.cli._extract import describe
    from layerbank.extract import extract
    from layerbank.report.findings import main_findings

    results.folder(out)
    store = Path(out, "features.zarr")
    pairs = extract("idioms", store, models)
    uses = extract("verb-nouns", store, models, tokens=False, attention=False)
    for line in describe(pairs) + describe(uses):
        log.info("%s", line)
    labels = list(pairs["model"])
    log.info("Analysing and classifying from the store.")
    of_sentences = (analyze.similarity, analyze.ranking, analyze.layers)
    for analysis in (*of_sentences, analyze.words, analyze.attention):
        analysis(store, out=out, models=labels, dataset="idioms")
    analyze.shift(store, out=out, models=labels, dataset="verb-nouns")
    classify.evaluate(store, out=out, models=labels, dataset="verb-nouns")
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
