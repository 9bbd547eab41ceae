"""`layerbank classify`."""

from __future__ import annotations

import logging
from typing import TYPE_CHECKING, Any

import click

from layerbank import classify
from layerbank.cli import _options, _report

if TYPE_CHECKING:
    import pandas as pd

log = logging.getLogger(__name__)

_SCORES = {"accuracy": "Accuracy", "macro_f1": "macro F1", "span_f1": "span F1"}
_SCORES |= {"r2": "R2", "pearson": "Pearson", "spearman": "Spearman"}
_TRAINED = ["model", "probe", "features", "layers", "n_train", "n_dev", "dev_accuracy", "dev_r2"]


@click.group()
def command() -> None:
    """Evaluate, train and apply classifiers on stored vectors."""


@command.command(cls=_options.WithoutRepeats)
@_options.store
@_options.out
@_options.of_function(classify.evaluate)
def evaluate(store: str, out: str, **options: Any) -> None:
    """Measure how well each layer predicts a label.

    Trains probes on the vectors in STORE, and scores them on held-out rows beside baselines. A
    repeated run resumes from the folds that are finished in OUT.
    """
    table = classify.evaluate(store, out=out, **_options.typed(options))
    if "chosen" in table:  # a transfer, of which the file has every layer
        table = table[table.pop("chosen")]
        _show(table[["model", "probe", "features"]].join(table.loc[:, "train":"p_baselines"]))
    else:
        _show(table.drop(columns=["dataset", "split", "layer_search"]).loc[:, :"n"])
    log.info("The report is %s", _report.write(out))


@command.command(cls=_options.WithoutRepeats)
@_options.store
@click.option("-o", "--out", required=True, metavar="CLASSIFIER", help="The folder to save it in.")
@_options.model
@_options.of_function(classify.train)
def train(store: str, out: str, **options: Any) -> None:
    """Train one classifier on a dataset and save it."""
    table = classify.train(store, out=out, **_options.typed(options))
    _show(table.filter(_TRAINED))
    log.info("The classifier is in %s", out)


@command.command()
@click.argument("classifier")
@_options.store
@click.option(
    "-o", "--out", required=True, metavar="FILE", help="The CSV file for the predictions."
)
@click.option(
    "-m", "--model", metavar="MODEL", help="A model in the store. Default: the classifier's."
)
@_options.of_function(classify.predict)
def predict(classifier: str, store: str, out: str, **options: Any) -> None:
    """Label a dataset with a saved classifier.

    If the dataset has labels, the classifier's score on them is printed too.
    """
    table = classify.predict(classifier, store, out=out, **options)
    unit = "words" if "position" in table else "rows"
    if score := table.attrs.get("score"):
        click.echo(_in_words(score, unit))
    predicted = table["predicted"].notna() & (table["predicted"] != "")
    log.info("The predictions for %s %s are in %s", f"{predicted.sum():,}", unit, out)


@command.command()
@click.argument("classifier")
@click.option("-o", "--out", required=True, metavar="FILE", help="The safetensors file to write.")
def direction(classifier: str, out: str) -> None:
    """Write a linear classifier's directions, in the model's own units."""
    _show(classify.direction(classifier, out=out))
    log.info("The directions are in %s", out)


def _in_words(score: dict[str, float], unit: str) -> str:
    *first, last = (f"{name} {score[key]:.3f}" for key, name in _SCORES.items() if key in score)
    sentence = f"{', '.join(first)} and {last} on {score['n']:,} labelled {unit}."
    if "majority" in score:
        sentence += f" The majority class scores {score['majority']:.3f}."
    return sentence


def _show(table: pd.DataFrame) -> None:
    filled = table.dropna(axis=1, how="all")
    click.echo(filled.to_string(index=False, float_format="{:.3f}".format, na_rep=""))
