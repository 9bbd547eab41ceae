"""Feature sets: which stored vectors, laid side by side, stand for a row."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from layerbank.errors import LayerbankError
from layerbank.results.saved import stored_as
from layerbank.store import bulk
from layerbank.store.format import TARGET_KINDS

if TYPE_CHECKING:
    from layerbank.store import View

_MEAN, _WORD = "pooled", "word"
_ENDS = ("first", "last")  # what a kind stands for alone
_TARGETS = (*_ENDS, "mean")
# The kinds that stand for a whole text, each with its name in the store.
POOLINGS = {_MEAN: "mean"} | {f"pooled:{name}": name for name in ("content", *_ENDS)}
_TABLE_2 = ("contextual", "contextual+static", "contextual+masked", "contextual+static+masked")

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class FeatureSet:
    """The vectors of a row, each a (kind, target). Their order is part of a saved classifier's format."""

    vectors: tuple[tuple[str, str], ...]

    @classmethod
    def parse(cls, text: str) -> FeatureSet:
        if text.strip() == _WORD:
            return cls(((_WORD, ""),))
        known = [(kind, target) for kind in TARGET_KINDS for target in _TARGETS]
        known += [(kind, "") for kind in POOLINGS]
        chosen: set[tuple[str, str]] = set()
        for part in text.split("+"):
            kind, _, target = part.strip().partition(":")
            named = {(part.strip(), ""), *((kind, end) for end in ([target] if target else _ENDS))}
            matches = named & set(known)
            if not matches:
                raise LayerbankError(
                    f"--features {text!r} is not a feature set. "
                    f"Join any of {', '.join([*TARGET_KINDS, *POOLINGS])} "
                    "with +; the first three may end in :first, :last or :mean, as in contextual:first."
                )
            chosen |= matches
        return cls(tuple(vector for vector in known if vector in chosen))

    def __len__(self) -> int:
        return len(self.vectors)

    @property
    def kinds(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(kind for kind, _ in self.vectors))

    @property
    def name(self) -> str:
        name = "+".join(f"{kind}:{target}" if target else kind for kind, target in self.vectors)
        for kind in TARGET_KINDS:
            name = name.replace(f"{kind}:first+{kind}:last", kind)
        return name

    @property
    def needs_targets(self) -> bool:
        return any(target for _, target in self.vectors)

    def width(self, view: View) -> int:
        return sum(view.info.width_of(stored_as(kind)) for kind, _ in self.vectors)

    def require(self, view: View, layers: Sequence[int]) -> None:
        for kind in self.kinds:
            view.require(stored_as(kind), None if kind == "static" else list(layers))

    def read(self, view: View, layer: int) -> list[np.ndarray]:
        """[vector][row, width]. Every row must be valid, and have a target if the set needs one.

        Static vectors are narrower than the others in some models, such as ALBERT.
        """
        stored = {kind: bulk.vectors(view, layer, POOLINGS.get(kind, kind)) for kind in self.kinds}
        if (
            _WORD in stored
        ):  # a word with no token, such as a zero-width space, must still get a label
            stored[_WORD][np.isnan(stored[_WORD][:, 0])] = 0
        return [
            _of_targets(stored[kind], target) if target else stored[kind]
            for kind, target in self.vectors
        ]


POOLED, WORD, NO_VECTORS = FeatureSet.parse(_MEAN), FeatureSet.parse(_WORD), FeatureSet(())


def _of_targets(vectors: np.ndarray, target: str) -> np.ndarray:
    """[row, target, width], with NaN where a row has fewer, to [row, width]."""
    present = np.isfinite(vectors[:, :, :1])
    if target == "mean":
        return vectors.mean(axis=1, where=present)
    return vectors[np.arange(len(vectors)), present.sum(axis=(1, 2)) - 1 if target == "last" else 0]


def warn_of_pooling(view: View, sets: Sequence[FeatureSet]) -> None:
    if any(_MEAN in features.kinds for features in sets):
        bulk.warn_of_pooling(view, "mean", "--features pooled:last (or pooled:content)")


def warn_of_middle_targets(view: View, sets: Sequence[FeatureSet]) -> None:
    """A kind named alone sounds like all of a row's targets, and is only the two ends."""
    parts = [features.name.split("+") for features in sets]
    kinds = [
        kind
        for names in parts
        for kind in TARGET_KINDS
        if kind in names and f"{kind}:mean" not in names
    ]
    if kinds and (rows := sum(len(spans.split()) > 2 for spans in view.table["spans"])):
        log.warning(
            "%s of %s rows have three or more targets, and %r reads only the first and the last. "
            "The feature set %s:mean reads them all.",
            *(f"{rows:,}", f"{len(view):,}", kinds[0], kinds[0]),
        )


def has_targets(view: View) -> np.ndarray:
    """bool [row]"""
    return (
        (view.table["spans"] != "").to_numpy()
        if "spans" in view.table
        else np.zeros(len(view), bool)
    )


def default_sets(view: View) -> list[FeatureSet]:
    """The paper's Table 2, less the sets with masked vectors if none are stored; pooled without targets."""
    if not has_targets(view).any():
        return [POOLED]
    return [
        FeatureSet.parse(name) for name in _TABLE_2 if "masked" not in name or view.has("masked")
    ]


def joined(vectors: Sequence[np.ndarray]) -> np.ndarray:
    """[vector][row, width] to [row, input]. A single vector is not copied."""
    return vectors[0] if len(vectors) == 1 else np.concatenate(vectors, axis=1)


def unit_rows(vectors: Sequence[np.ndarray]) -> np.ndarray:
    """[vector][row, width] to [row, input] of length 1, in which every vector has the same length.

    This is the linear probes' scaling. It looks at one row at a time, so it is the same in every fold.
    A single vector is scaled in place.
    """
    inputs = joined(vectors)
    for part in np.split(
        inputs, np.cumsum([vector.shape[1] for vector in vectors[:-1]], dtype=int), axis=1
    ):
        lengths = np.sqrt(np.einsum("rw,rw->r", part, part, dtype=np.float64) * len(vectors))
        part /= np.where(lengths > 0, lengths, 1).astype(np.float32)[:, None]
    return inputs
