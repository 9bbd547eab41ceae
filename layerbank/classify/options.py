"""The options of `evaluate` and `train`, from which their commands are made."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from layerbank.classify.inputs._features import POOLED, WORD, FeatureSet
from layerbank.classify.probes import LINEAR, MLP, PROBES
from layerbank.classify.probes._probe import Probe
from layerbank.errors import LayerbankError
from layerbank.options import Options, option, parse_layers

_ASKED = [probe for probe in PROBES.values() if not probe.baseline]
_SETS = (
    "Vectors joined with +, from contextual, static, masked (each may end in :first, :last or :mean) "
    "and pooled (or pooled:content)"
)


@dataclass(frozen=True)
class Learning(Options):
    """What the two share."""

    label: str = option("label", "The column to predict.", metavar="COLUMN")
    layers: Sequence[int] | None = option(
        None, "Only these layers. Default: all.", metavar="0,8-12", parse=parse_layers
    )
    layer_search: str = option(
        "linear",
        "Let the linear probe choose the layer; train at every layer and keep the best; or train at every "
        "layer and average the probabilities.",
        choices=("linear", "exhaustive", "average"),
    )
    per_word: bool = option(
        False, "Predict a label for each word. --label names a word column, such as upos."
    )
    numeric: bool = option(False, "Predict a number, with the linear probe.")
    balance: bool = option(False, "Give each class the same total weight, and choose settings by macro F1.")
    refit: bool = option(False, "Once settings are chosen, train again with the development rows added.")
    device: str | None = option(
        None, "Where the MLP trains: cpu, mps, cuda or cuda:N. Default: the best there is.", metavar="DEVICE"
    )

    def _check(self, probes: Sequence[Probe], sets: Sequence[FeatureSet]) -> None:
        if self.numeric and self.balance:
            raise LayerbankError("--balance weights classes, and --numeric has none. Give only one of them.")
        for probe in probes:
            if not probe.suits(self.numeric, self.per_word):
                flags = " ".join(["--numeric"] * self.numeric + ["--per-word"] * self.per_word)
                able = [own.name for own in _ASKED if own.suits(self.numeric, self.per_word)]
                raise LayerbankError(
                    f"--probe {probe.name} does not work with {flags}. Use {' or '.join(able)}."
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
        "Repeatable. Default: mlp, or linear with --numeric. Baselines are always scored too.",
        flags="--probe",
        choices=[probe.name for probe in _ASKED],
        many=True,
    )
    features: Sequence[str] | None = option(
        None,
        f"{_SETS}; repeatable. Default: contextual, alone and with static, masked and both.",
        metavar="SET",
        many=True,
    )
    split: str | None = option(
        None,
        "zero-shot, by-group, random or column:NAME. Default: zero-shot, or random without idioms; "
        "with --per-word, column:split if there is one, or else random.",
        metavar="SPLIT",
    )
    group: str | None = option(None, "What is held out and averaged over. Default: idiom.", metavar="COLUMN")
    seeds: int = option(5, "Repeats.", metavar="N", least=1, most=100)
    ensemble: bool = option(False, "Also score the mean of the models' probabilities.")

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check(self.chosen, self.sets)
        if not all(own == POOLED or any(probe.reads(own) for probe in self.chosen) for own in self.sets):
            raise LayerbankError("--features does not apply: the SVMs have their own. Leave it out.")

    @property
    def chosen(self) -> list[Probe]:
        """With the baselines first."""
        asked = [PROBES[name] for name in self.probes or ()] or [LINEAR if self.numeric else MLP]
        return [
            own for own in PROBES.values() if own.baseline and own.suits(self.numeric, self.per_word)
        ] + asked

    @property
    def sets(self) -> list[FeatureSet]:
        return list(dict.fromkeys(map(FeatureSet.parse, self.features or ())))


@dataclass(frozen=True)
class Training(Learning):
    probe: str = option(
        MLP.name,
        "The kind of classifier; --numeric turns mlp into linear.",
        choices=[name for name, probe in PROBES.items() if probe.saved],
    )
    features: str | None = option(
        None, f"{_SETS}. Default: every kind of target vector stored.", metavar="SET"
    )
    split: str | None = option(
        None,
        "Follow the corpus's own split, and so save the classifier that evaluate scored. "
        "Default: use every row.",
        metavar="column:NAME",
    )
    seed: int = option(0, "The seed of random draws.", least=0)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.split is not None and not self.split.startswith("column:"):
            raise LayerbankError(f"A saved classifier takes only --split column:NAME, not {self.split!r}.")
        self._check([self.chosen], [FeatureSet.parse(self.features)] if self.features else [])

    @property
    def chosen(self) -> Probe:
        # The default cannot be told from an mlp that was asked for.
        return LINEAR if self.numeric and self.probe == MLP.name else PROBES[self.probe]
