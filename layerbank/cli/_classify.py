"""`layerbank classify`."""

from __future__ import annotations

import logging
from typing import TYPE_CHECKING, Any

import click

from layerbank import classify
from layerbank.classify.options import Evaluating, Training
from layerbank.cli import _options
from layerbank.options import Selection, Workers

if TYPE_CHECKING:
    import pandas as pd

log = logging.getLogger(__name__)


@click.group()
def command() -> None:
    """Evaluate, train and apply classifiers on stored vectors."""


@command.command()
@_options.store
@_options.out
@_options.of(Selection)
@_options.of(Evaluating)
@_options.of(Workers)
def evaluate(store: str, out: str, **options: Any) -> None:
    """Score probes on held-out rows. A repeated run resumes from the folds finished in OUT."""
    from layerbank.report import report

    table = classify.evaluate(store, out=out, **options)
    _show(table[["model", "probe", "features", "accuracy", "std", "macro_f1", "shuffled", "n"]])
    log.info("The report is %s", report(out))


@command.command()
@_options.store
@click.option("-o", "--out", required=True, metavar="CLASSIFIER", help="The folder to save it in.")
@_options.model
@_options.of(Selection, "dataset")
@_options.of(Selection, "where")
@_options.of(Training)
@_options.of(Workers)
def train(store: str, out: str, **options: Any) -> None:
    """Train one classifier on a dataset and save it."""
    table = classify.train(store, out=out, **options)
    _show(table[["model", "probe", "features", "layers", "n_train", "n_dev", "dev_accuracy"]])
    log.info("The classifier is in %s", out)


@command.command()
@click.argument("classifier")
@_options.store
@click.option("-o", "--out", required=True, metavar="FILE", help="The CSV file for the predictions.")
@click.option("-m", "--model", metavar="MODEL", help="A model in the store. Default: the classifier's.")
@_options.of(Selection, "dataset")
@_options.of(Selection, "where")
def predict(classifier: str, store: str, out: str, **options: Any) -> None:
    """Label a dataset with a saved classifier, and score it where it has labels."""
    table = classify.predict(classifier, store, out=out, **options)
    if score := table.attrs.get("score"):
        click.echo(
            "Accuracy {accuracy:.3f} and macro F1 {macro_f1:.3f} on {n:,} labelled rows.".format(**score)
        )
    log.info("The predictions for %s rows are in %s", f"{(table['predicted'] != '').sum():,}", out)


def _show(table: pd.DataFrame) -> None:
    click.echo(
        table.dropna(axis=1, how="all").to_string(index=False, float_format="{:.3f}".format, na_rep="")
    )
