"""The options of `evaluate` and `train`, from which their commands are made."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from layerbank.classify.inputs._features import POOLED, FeatureSet
from layerbank.classify.probes import MLP, PROBES
from layerbank.classify.probes._probe import Probe
from layerbank.errors import LayerbankError
from layerbank.options import Options, option, parse_layers

_SETS = (
    "Vectors joined with +, from contextual, static, masked (each may end in :first, :last or :mean) "
    "and pooled"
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
    device: str | None = option(
        None, "Where the MLP trains: cpu, mps, cuda or cuda:N. Default: the best there is.", metavar="DEVICE"
    )


@dataclass(frozen=True)
class Evaluating(Learning):
    probes: Sequence[str] | None = option(
        None,
        "Repeatable. Default: mlp. The majority class is always scored too.",
        flags="--probe",
        choices=[name for name, probe in PROBES.items() if not probe.baseline],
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
        "zero-shot, by-group, random or column:NAME. Default: zero-shot, or random without idioms.",
        metavar="SPLIT",
    )
    group: str | None = option(None, "What is held out and averaged over. Default: idiom.", metavar="COLUMN")
    seeds: int = option(5, "Repeats.", metavar="N", least=1, most=100)

    def __post_init__(self) -> None:
        super().__post_init__()
        free = [probe for probe in self.chosen if probe.from_vectors and not probe.features]
        if self.sets not in ([], [POOLED]) and not free:
            raise LayerbankError("--features does not apply: the SVMs have their own. Leave it out.")

    @property
    def chosen(self) -> list[Probe]:
        """With the baselines first."""
        asked = [PROBES[name] for name in self.probes or ()] or [MLP]
        return [probe for probe in PROBES.values() if probe.baseline] + asked

    @property
    def sets(self) -> list[FeatureSet]:
        return list(dict.fromkeys(map(FeatureSet.parse, self.features or ())))


@dataclass(frozen=True)
class Training(Learning):
    probe: str = option(
        MLP.name, "The kind of classifier.", choices=[name for name, probe in PROBES.items() if probe.saved]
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
