"""What `evaluate` and `train` were asked for, checked as a whole, and the defaults that follow."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Any, Self

from layerbank.classify.features import PAIR, POOLED, WORD, FeatureSet, default_sets, holds_pairs
from layerbank.classify.options import as_probes
from layerbank.classify.probes import LINEAR, PROBES, SVM
from layerbank.classify.probes.probe import Probe
from layerbank.classify.probes.scikit import probe_of
from layerbank.classify.problem import Problem
from layerbank.classify.task import Numbers, Task
from layerbank.errors import LayerbankError

if TYPE_CHECKING:
    from layerbank.store import View

EVERY_ROW = "all"


@dataclass(frozen=True)
class Learning:
    """What the two share. Each field is the argument of its name."""

    label: str
    group: str | None
    split: str | None
    layers: Sequence[int] | None
    layer_search: str | None
    per_word: bool
    numeric: bool
    balance: bool
    refit: bool
    penalty: float | None

    def __post_init__(self) -> None:
        if self.layers is not None and not len(self.layers):
            raise LayerbankError("--layers names no layer. Leave it out to try them all.")
        if self.numeric and self.balance:
            raise LayerbankError(
                "--balance weights classes, and --numeric has none. Give only one."
            )
        if self.penalty is not None and not 1e-6 <= self.penalty <= 1e6:
            raise LayerbankError(f"--penalty must be between 1e-6 and 1e6, not {self.penalty}.")

    @classmethod
    def among(cls, arguments: Mapping[str, Any]) -> Self:
        return cls(**{field.name: arguments[field.name] for field in fields(cls)})

    @property
    def task(self) -> Task:
        return Task.of(self.numeric, self.per_word)

    def applied_to(self, problem: Problem) -> Problem:
        return replace(
            problem, balance=bool(self.balance), refit=bool(self.refit), penalty=self.penalty
        )

    def layers_of(self, view: View) -> tuple[int, ...]:
        return view.layers if self.layers is None else tuple(sorted(set(map(int, self.layers))))

    def layer_search_of(self, probe: Probe) -> str:
        """For classes of rows, a mean of layers beats one that few development rows chose."""
        if probe.cheap and self.layer_search == "exhaustive":
            return "linear"  # it runs at every layer anyway, so the two are the same search
        if self.layer_search:
            return self.layer_search
        if not probe.cheap or self.numeric or self.per_word:
            return "linear"
        return "upper" if self.layers is None else "average"

    def default_sets(self, view: View) -> list[str]:
        return [WORD.name] if self.per_word else default_sets(view)

    def _check_probes(self, probes: Sequence[Probe]) -> None:
        if self.penalty is not None and any(probe is not LINEAR for probe in probes):
            raise LayerbankError(
                "--penalty is only for the linear probe. Give --probe linear alone."
            )
        for probe in probes:
            if probe.answers == (Numbers,) and not self.numeric:
                raise LayerbankError(f"{probe.name} predicts numbers. Add --numeric.")
            if not probe.suits(self.task):
                flags = f"{self.task.answer.flag} {self.task.unit.flag}".strip()
                able = " or ".join(name for name, other in PROBES.items() if other.suits(self.task))
                raise LayerbankError(
                    f"--probe {probe.name} does not work with {flags}. Use {able}."
                )

    def _check_features(self, text: str) -> None:
        is_word = FeatureSet.parse(text) == WORD
        if self.per_word and not is_word:
            raise LayerbankError("--per-word reads each word's own vector. Leave out --features.")
        if is_word and not self.per_word:
            raise LayerbankError(f"--features {WORD.name} needs --per-word.")


@dataclass(frozen=True)
class Evaluating(Learning):
    probes: Sequence[Probe]
    features: Sequence[str] | None
    seeds: int | None
    ensemble: bool

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_probes(self.probes)
        for text in self.features or ():
            self._check_features(text)
            if text != POOLED and not any(_reads(probe, text) for probe in self.probes):
                raise LayerbankError(
                    "--features does not apply, as the SVMs have their own inputs: svm reads one "
                    "kind of pooled vector or a pair, and lexical-svm reads the text. Leave it "
                    "out, or add another --probe."
                )
        averages = self.ensemble or self.layer_search in ("average", "upper")
        if self.split == "transfer" and averages:
            raise LayerbankError(
                "--split transfer scores each model and layer alone. Leave out --ensemble and "
                "--layer-search."
            )

    @classmethod
    def among(cls, arguments: Mapping[str, Any]) -> Self:
        probes = _probes_of(arguments["probes"], arguments["balance"])
        return super().among({**arguments, "probes": probes})

    def sets_for(self, probe: Probe, view: View) -> list[str]:
        """The feature sets that a probe of vectors reads, as the user would name them."""
        named = [text for text in self.features or () if _reads(probe, text)]
        if probe is SVM:
            return named or [PAIR if holds_pairs(view) else POOLED]
        return named or self.default_sets(view)


@dataclass(frozen=True)
class Training(Learning):
    probe: str
    features: str | None
    seed: int

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.split not in (None, EVERY_ROW) and not str(self.split).startswith("column:"):
            raise LayerbankError(
                f"train takes only --split column:NAME or --split {EVERY_ROW}, not {self.split!r}."
            )
        self._check_probes([PROBES[self.probe]])
        if self.features:
            self._check_features(self.features)


def _probes_of(asked: Any, balance: bool) -> list[Probe]:
    probes: dict[str, Probe] = {}
    for each in [] if asked is None else as_probes(asked):
        if isinstance(each, str) and each not in PROBES:
            raise LayerbankError(f"--probe must be one of {', '.join(PROBES)}, not {each!r}.")
        probe = PROBES[each] if isinstance(each, str) else probe_of(each, balance)
        if probes.setdefault(probe.name, probe) is not probe:
            raise LayerbankError(
                "Two of the probes print alike, so no table could tell them apart."
            )
    return list(probes.values()) or [LINEAR]


def _reads(probe: Probe, features: str) -> bool:
    if probe is SVM:
        return [kind for kind, _ in FeatureSet.parse(features).vectors] in ([POOLED], [PAIR])
    return not probe.from_table
