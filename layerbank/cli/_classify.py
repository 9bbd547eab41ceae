"""`layerbank classify`."""

from __future__ import annotations

import logging
from typing import TYPE_CHECKING, Any

import click

from layerbank.cli import _options
from layerbank.options import Features, Selection, Workers

if TYPE_CHECKING:
    import pandas as pd

log = logging.getLogger(__name__)

_SETS = (
    "Vectors joined with +, from contextual, static, masked (each may end in :first, :last or :mean) "
    "and pooled"
)
_training = _options.together(
    _options.of(Features, "layers"),
    click.option(
        "--layer-search",
        type=click.Choice(["linear", "exhaustive", "average"]),
        default="linear",
        help="Let the linear probe choose the layer; train at every layer and keep the best; or train at "
        "every layer and average the probabilities. Default: linear.",
    ),
    click.option("--label", default="label", metavar="COLUMN", help="The column to predict. Default: label."),
    _options.device,
    _options.of(Workers),
)


@click.group()
def command() -> None:
    """Evaluate, train and apply classifiers on stored vectors."""


@command.command()
@_options.store
@_options.out
@_options.of(Selection, "models")
@_options.of(Selection, "dataset")
@_options.of(Selection, "where")
@click.option(
    "--probe",
    "probes",
    type=click.Choice(["mlp", "linear", "svm", "lexical-svm"]),
    multiple=True,
    help="Repeatable. Default: mlp. The majority class is always scored too.",
)
@click.option(
    "--features",
    multiple=True,
    metavar="SET",
    help=f"{_SETS}; repeatable. Default: contextual, alone and with static, masked and both.",
)
@click.option(
    "--split",
    metavar="SPLIT",
    help="zero-shot, by-group, random or column:NAME. Default: zero-shot, or random without idioms.",
)
@click.option("--group", metavar="COLUMN", help="What is held out and averaged over. Default: idiom.")
@click.option("--seeds", type=click.IntRange(min=1), default=5, metavar="N", help="Repeats. Default: 5.")
@_training
def evaluate(store: str, out: str, **options: Any) -> None:
    """Score probes on held-out rows. A repeated run resumes from the folds finished in OUT."""
    from layerbank import classify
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
@click.option("--probe", type=click.Choice(["mlp", "linear"]), default="mlp", help="Default: mlp.")
@click.option("--features", metavar="SET", help=f"{_SETS}. Default: every kind of target vector stored.")
@click.option(
    "--split",
    metavar="column:NAME",
    help="Follow the corpus's own split, and so save the classifier that evaluate scored. "
    "Default: use every row.",
)
@click.option("--seed", type=click.IntRange(min=0), default=0, help="The seed of random draws. Default: 0.")
@_training
def train(store: str, out: str, **options: Any) -> None:
    """Train one classifier on a dataset and save it."""
    from layerbank import classify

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
    from layerbank import classify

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
