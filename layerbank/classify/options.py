"""The options of `evaluate` and `train`, each described once for Python and the command line."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Annotated, Any

from layerbank.classify.probes import PROBES
from layerbank.options import Option, parse_layers

_SETS = (
    "The vectors to read, joined with +. For the sentence: pooled, which may end in :mean, "
    ":content, :first or :last. For its target words: contextual, static or masked, which may end "
    "in :first, :last or :mean. For two texts: pair, which compares their targets or else their "
    "pooled vectors, and may end as pooled does."
)


def as_probes(asked: Any) -> list[Any]:
    """One probe or several, as a list. An estimator that can be iterated is still one."""
    if isinstance(asked, str) or hasattr(asked, "fit") or not isinstance(asked, Iterable):
        return [asked]
    return list(asked)


Label = Annotated[str, Option(help="The column to predict.", metavar="COLUMN")]
Group = Annotated[
    str | None,
    Option(
        help="The column whose values mark rows that are not independent, such as a speaker's. "
        "Default: the idioms, or else rows that share a sentence or a context.",
        metavar="COLUMN",
    ),
]
Layers = Annotated[
    str | Sequence[int] | None,
    Option(
        help="The layers to try. Default: all that are stored.",
        metavar="0,8-12",
        parse=parse_layers,
        key=False,
    ),
]
LayerSearch = Annotated[
    str | None,
    Option(
        help="Which layers give the prediction. upper: average the probabilities of the upper "
        "half. average: those of all. linear: the one layer where the linear probe does best. "
        "exhaustive: the one where the probe itself does. Default: for linear and means on the "
        "classes of rows, upper, or average with --layers; otherwise linear.",
        choices=("upper", "average", "linear", "exhaustive"),
        key=False,
    ),
]
PerWord = Annotated[
    bool, Option(help="Predict a label for each word. --label names a word column, such as upos.")
]
Numeric = Annotated[bool, Option(help="Predict a number, with the linear probe.")]
Balance = Annotated[
    bool,
    Option(
        help="For rare classes: give each class the same total weight, and choose settings by "
        "macro F1."
    ),
]
Refit = Annotated[
    bool,
    Option(
        help="Once development rows have chosen the settings, train again with them added.",
        flags="--refit/--no-refit",
    ),
]
Penalty = Annotated[
    float | None,
    Option(
        help="Fix the linear probe's ridge penalty. Default: the development rows choose it.",
        metavar="NUMBER",
        parse=float,
        key="fixed_penalty",
    ),
]
Device = Annotated[
    str | None,
    Option(
        help="Where the MLP trains: cpu, mps, cuda or cuda:N. Default: the best.",
        metavar="DEVICE",
        key=False,
    ),
]

# Of `evaluate` alone

Probes = Annotated[
    Any,  # names and scikit-learn estimators
    Option(
        help="The kind of classifier; repeatable. Baselines are scored too. Default: linear.",
        flags="--probe",
        choices=list(PROBES),
        many=True,
        parse=as_probes,
        key=False,
    ),
]
FeatureSets = Annotated[
    str | Sequence[str] | None,
    Option(
        help=f"{_SETS} Repeatable. Default: pair, if there is a column sentence_2; else "
        "contextual, alone and with static, masked and both; or pooled, if there are no targets.",
        metavar="SET",
        many=True,
        key=False,
    ),
]
TestSplit = Annotated[
    str | None,
    Option(
        help="How test rows are held out: random (five folds), by-group (one value of --group at a "
        "time), zero-shot (one idiom at a time, with no shared lemma), column:NAME (the corpus's "
        "own split) or transfer (train on each value of --group, and score on each other, at every "
        "layer). Default: by-group with --group, else zero-shot with idioms, else column:split if "
        "there is that column, else random.",
        metavar="SPLIT",
    ),
]
Seeds = Annotated[
    int | None,
    Option(
        help="How many times to repeat the run with other random draws. "
        "Default: 5, or 1 if over 100 groups are held out in turn.",
        metavar="N",
        least=1,
        most=100,
    ),
]
Ensemble = Annotated[
    bool, Option(help="With several models, also score their mean probabilities.", key=False)
]

# Of `train` alone

SavedProbe = Annotated[
    str,
    Option(
        help="The kind of classifier.",
        choices=[name for name, probe in PROBES.items() if probe.saved],
    ),
]
Features = Annotated[
    str | None,
    Option(
        help=f"{_SETS} Default: pair, if there is a column sentence_2; else every kind of target "
        "vector stored, or else pooled.",
        metavar="SET",
    ),
]
TrainingSplit = Annotated[
    str | None,
    Option(
        help="column:NAME follows the corpus's own split, as evaluate does, and all trains on "
        "every row. Default: column:split where evaluate would follow it, and otherwise every row "
        "that the column split does not mark test.",
        metavar="SPLIT",
    ),
]
Seed = Annotated[int, Option(help="The random seed.", metavar="N", least=0)]
