"""The options of `evaluate` and `train`, from which their commands are made."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from layerbank.classify.features import POOLED, POOLINGS, WORD, FeatureSet, default_sets
from layerbank.classify.probes import LINEAR, MLP, PROBES, SVM
from layerbank.classify.probes.probe import Probe
from layerbank.classify.probes.scikit import probe_of
from layerbank.classify.problem import Problem
from layerbank.classify.task import Numbers, Task
from layerbank.errors import LayerbankError
from layerbank.options import Selection, Site, Workers, declared, option, parse_layers

if TYPE_CHECKING:
    from layerbank.store import View

_SETS = (
    "The vectors to read, joined with +. For the sentence: pooled, pooled:content, pooled:first or "
    "pooled:last, which suits causal models. For its target words: contextual, static or masked, which may "
    "end in :first, :last or :mean."
)


@dataclass(frozen=True)
class Learning(Site):
    """What the two share."""

    label: str = option("label", "The column to predict.", metavar="COLUMN")
    layers: Sequence[int] | None = option(
        None,
        "The layers to try. Default: all that are stored.",
        metavar="0,8-12",
        parse=parse_layers,
        key=False,
    )
    layer_search: str = option(
        "linear",
        "How to pick the layer. linear: where the linear probe does best. exhaustive: train at every layer "
        "and keep the best. average: train at every layer and average the probabilities.",
        choices=("linear", "exhaustive", "average"),
        key=False,
    )
    per_word: bool = option(
        False, "Predict a label for each word. --label names a word column, such as upos."
    )
    numeric: bool = option(False, "Predict a number, with the linear probe.")
    balance: bool = option(
        False,
        "For rare classes: give each class the same total weight, and choose settings by macro F1.",
    )
    refit: bool = option(
        False,
        "After choosing the layer and other settings on held-out development rows, train again with those "
        "rows added.",
    )
    penalty: float | None = option(
        None,
        "Fix the linear probe's ridge penalty. Default: the development rows choose it.",
        metavar="NUMBER",
        parse=float,
        key="fixed_penalty",
    )
    device: str | None = option(
        None,
        "Where the MLP trains: cpu, mps, cuda or cuda:N. Default: the best.",
        metavar="DEVICE",
        key=False,
    )

    @property
    def task(self) -> Task:
        return Task.of(self.numeric, self.per_word)

    def applied_to(self, problem: Problem) -> Problem:
        return replace(problem, balance=self.balance, refit=self.refit, penalty=self.penalty)

    def layers_of(self, view: View) -> tuple[int, ...]:
        return tuple(
            view.layers if self.layers is None else sorted({int(layer) for layer in self.layers})
        )

    def default_sets(self, view: View) -> list[FeatureSet]:
        return [WORD] if self.per_word else default_sets(view)

    def _check(self, probes: Sequence[Probe], sets: Sequence[FeatureSet]) -> None:
        if self.layers is not None and not len(self.layers):
            raise LayerbankError(
                "--layers names no layer. Name one, or leave the option out to try them all."
            )
        if self.numeric and self.balance:
            raise LayerbankError(
                "--balance weights classes, and --numeric has none. Give only one of them."
            )
        if self.penalty is not None:
            if not 1e-6 <= self.penalty <= 1e6:
                raise LayerbankError(f"--penalty must be between 1e-6 and 1e6, not {self.penalty}.")
            if any(probe is not LINEAR for probe in probes):
                raise LayerbankError(
                    "--penalty is only for the linear probe. Give --probe linear alone."
                )
        for probe in probes:
            if probe.answers == (Numbers,) and not self.numeric:
                raise LayerbankError(f"{probe.name} predicts numbers. Add --numeric.")
            if not probe.suits(self.task):
                flags = f"{self.task.answer.flag} {self.task.unit.flag}".strip()
                able = " or ".join(
                    other.name for other in PROBES.values() if other.suits(self.task)
                )
                raise LayerbankError(
                    f"--probe {probe.name} does not work with {flags}. Use {able}."
                )
        if any((features == WORD) != self.per_word for features in sets):
            raise LayerbankError(
                "--per-word reads each word's own vector. Leave out --features."
                if self.per_word
                else f"--features {WORD.name} needs --per-word."
            )


@dataclass(frozen=True)
class Evaluating(Learning):
    probes: Sequence[str] | None = option(
        None,
        "The kind of classifier; repeatable. Baselines are always scored too. "
        "Default: mlp, or linear with --numeric.",
        flags="--probe",
        choices=list(PROBES),
        many=True,
        key=False,
    )
    features: Sequence[str] | None = option(
        None,
        f"{_SETS} Repeatable. Default: contextual, alone and with static, masked and both; "
        "or pooled, if there are no targets.",
        metavar="SET",
        many=True,
        key=False,
    )
    split: str | None = option(
        None,
        "How test rows are held out: random (five folds), by-group (one value of --group at a time), "
        "zero-shot (one idiom at a time, with no shared lemma), column:NAME (the corpus's own split) or "
        "transfer (train on each value of --group, and score on each other, at every layer). "
        "Default: by-group with --group. Without it, zero-shot if there are idioms, or else random; "
        "with --per-word, column:split if that column exists, or else random.",
        metavar="SPLIT",
    )
    group: str | None = option(
        None,
        "The column whose values are held out in turn; each counts the same in the accuracy. Default: idiom.",
        metavar="COLUMN",
    )
    seeds: int = option(
        5,
        "How many times to repeat the run with other random draws.",
        metavar="N",
        least=1,
        most=100,
    )
    ensemble: bool = option(
        False, "With several models, also score their mean probabilities.", key=False
    )

    # In Python, `probes` may hold scikit-learn estimators. They are moved here.
    estimators: tuple[Probe, ...] = field(default=(), init=False)

    def __post_init__(self) -> None:
        self._set_estimators_apart()
        super().__post_init__()
        self._check(self.chosen, self.sets)
        if self.split == "transfer" and (self.ensemble or self.layer_search == "average"):
            raise LayerbankError(
                "--split transfer scores each model and layer alone. Leave out --ensemble and --layer-search."
            )
        if not all(
            each == POOLED or any(reads(probe, each) for probe in self.chosen) for each in self.sets
        ):
            raise LayerbankError(
                "--features does not apply, as the SVMs have their own inputs: svm reads one kind of "
                "pooled vector, and lexical-svm reads the text. Leave it out, or add another --probe."
            )

    @property
    def chosen(self) -> list[Probe]:
        named = [PROBES[name] for name in self.probes or ()]
        return [*named, *self.estimators] or [LINEAR if self.numeric else MLP]

    def _set_estimators_apart(self) -> None:
        asked: Any = () if self.probes is None else self.probes
        if hasattr(asked, "fit") or isinstance(asked, str) or not isinstance(asked, Iterable):
            asked = [asked]
        asked = list(asked)
        models = [each for each in asked if not isinstance(each, str)]
        estimators = tuple(probe_of(model, self.balance) for model in models)
        if len({probe.name for probe in estimators}) < len(estimators):
            raise LayerbankError(
                "Two of the probes print alike, so no table could tell them apart."
            )
        object.__setattr__(self, "estimators", estimators)
        object.__setattr__(self, "probes", [each for each in asked if isinstance(each, str)])

    @property
    def sets(self) -> list[FeatureSet]:
        return list(dict.fromkeys(map(FeatureSet.parse, self.features or ())))


@dataclass(frozen=True)
class Training(Learning):
    probe: str = option(
        MLP.name,
        "The kind of classifier. With --numeric, linear is used in place of mlp.",
        choices=[name for name, probe in PROBES.items() if probe.saved],
    )
    features: str | None = option(
        None, f"{_SETS} Default: every kind of target vector stored, or else pooled.", metavar="SET"
    )
    split: str | None = option(
        None,
        "Train only on the rows that this column marks train, as evaluate does. Default: use every row.",
        metavar="column:NAME",
    )
    seed: int = option(0, "The random seed.", metavar="N", least=0)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.split is not None and not self.split.startswith("column:"):
            raise LayerbankError(
                f"train takes only --split column:NAME, not {self.split!r}. Leave it out to use every row."
            )
        self._check([self.chosen], [FeatureSet.parse(self.features)] if self.features else [])

    @property
    def chosen(self) -> Probe:
        return LINEAR if self.numeric and self.probe == MLP.name else PROBES[self.probe]


def reads(probe: Probe, features: FeatureSet) -> bool:
    if probe is SVM:
        return len(features) == 1 and features.kinds[0] in POOLINGS
    return not probe.from_table


EVALUATE = declared(Selection) | declared(Evaluating) | declared(Workers)
TRAIN = declared(Selection, "dataset", "where") | declared(Training) | declared(Workers)
