"""Feature sets: which stored vectors, laid side by side, stand for a row."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from layerbank.errors import LayerbankError
from layerbank.results.saved import stored_as
from layerbank.store import arrays
from layerbank.store.format import TARGET_KINDS

if TYPE_CHECKING:
    from layerbank.store import View

POOLED = "pooled"
_WORD = "word"
_ENDS = ("first", "last")
# Every vector as a (kind, part), in the order in which a set joins them
_VECTORS = [(kind, part) for kind in TARGET_KINDS for part in (*_ENDS, "mean")]
_VECTORS += [(POOLED, pooling) for pooling in ("mean", "content", *_ENDS)]
_TABLE_2 = ("contextual", "contextual+static", "contextual+masked", "contextual+static+masked")


@dataclass(frozen=True)
class FeatureSet:
    """The vectors of a row, each a (kind, part). Their order is part of the classifier format."""

    vectors: tuple[tuple[str, str], ...]

    @classmethod
    def parse(cls, text: str, view: View | None = None) -> FeatureSet:
        """A kind that is named alone gets the parts that suit the view's rows and model.

        Without a view it gets the first and last target, or the mean of the tokens.
        """
        if text.strip() == _WORD:
            return cls(((_WORD, ""),))
        chosen: set[tuple[str, str]] = set()
        for piece in text.split("+"):
            kind, _, part = piece.strip().partition(":")
            named = {(kind, each) for each in ([part] if part else _default_parts(kind, view))}
            if not named <= set(_VECTORS):
                raise LayerbankError(
                    f"--features {text!r} is not a feature set. Join any of "
                    f"{', '.join(TARGET_KINDS)} and pooled with +. Each may end in :first, :last "
                    "or :mean, as in contextual:first, and pooled also in :content."
                )
            if kind == POOLED and part and view is not None:
                arrays.choose_pooling(view, part)  # refuses a causal model's first token
            chosen |= named
        return cls(tuple(vector for vector in _VECTORS if vector in chosen))

    def __len__(self) -> int:
        return len(self.vectors)

    @property
    def name(self) -> str:
        name = "+".join(map(_spelt, self.vectors))
        for kind in TARGET_KINDS:
            name = name.replace(f"{kind}:first+{kind}:last", kind)
        return name

    @property
    def needs_targets(self) -> bool:
        return any(kind in TARGET_KINDS for kind, _ in self.vectors)

    @property
    def is_one_pooling(self) -> bool:
        return [kind for kind, _ in self.vectors] == [POOLED]

    def width(self, view: View) -> int:
        """Static vectors are narrower than the others in some models, such as ALBERT."""
        return sum(view.info.width_of(feature) for feature in self._stored_features())

    def require(self, view: View, layers: Sequence[int]) -> None:
        for feature in dict.fromkeys(self._stored_features()):
            view.require(feature, None if feature == "static" else list(layers))

    def read(self, view: View, layer: int) -> list[np.ndarray]:
        """[vector][row, width]. Every row must be valid, and have a target if the set needs one."""
        targets: dict[str, np.ndarray] = {}
        vectors = []
        for kind, part in self.vectors:
            if kind == _WORD:
                vectors.append(_words(view, layer))
            elif kind == POOLED:
                vectors.append(arrays.vectors(view, layer, part))
            else:
                if kind not in targets:
                    targets[kind] = arrays.vectors(view, layer, kind)
                vectors.append(_of_targets(targets[kind], part))
        return vectors

    def _stored_features(self) -> list[str]:
        return [stored_as(_spelt(vector)) for vector in self.vectors]


WORD = FeatureSet.parse(_WORD)
NO_VECTORS = FeatureSet(())


def target_spans(view: View) -> pd.Series:
    """[row]: the offsets of its targets, or "" if it has none."""
    column = arrays.schema(view).text(view.column).spans
    return view.table[column] if column else pd.Series("", view.table.index)


def has_targets(view: View) -> np.ndarray:
    """bool [row]"""
    return (target_spans(view) != "").to_numpy()


def default_sets(view: View) -> list[str]:
    """Takahashi et al.'s Table 2, as far as its vectors are stored. Without targets, pooled."""
    if not has_targets(view).any():
        return [POOLED]
    return [name for name in _TABLE_2 if "masked" not in name or view.has("masked")]


def joined(vectors: Sequence[np.ndarray]) -> np.ndarray:
    """[vector][row, width] to [row, input]. A single vector is not copied."""
    return vectors[0] if len(vectors) == 1 else np.concatenate(vectors, axis=1)


def unit_rows(vectors: Sequence[np.ndarray]) -> np.ndarray:
    """[vector][row, width] to [row, input] of length 1, in which all vectors are equally long.

    This is the linear probes' scaling. It looks at one row at a time, so it is the same in every
    fold. A single vector is scaled in place.
    """
    inputs = joined(vectors)
    start = 0
    for vector in vectors:
        part = inputs[:, start : start + vector.shape[1]]
        squares = np.einsum("rw,rw->r", part, part, dtype=np.float64)
        divisors = np.sqrt(squares * len(vectors)).astype(np.float32)
        part /= np.where(divisors > 0, divisors, 1)[:, None]
        start += vector.shape[1]
    return inputs


def _spelt(vector: tuple[str, str]) -> str:
    kind, part = vector
    return f"{kind}:{part}" if part else kind


def _default_parts(kind: str, view: View | None) -> tuple[str, ...]:
    """So that every target is read, and none twice."""
    if kind == POOLED:
        return ("mean" if view is None else arrays.default_pooling(view),)
    if view is None:
        return _ENDS
    most_targets = max((len(spans.split()) for spans in target_spans(view)), default=0)
    if most_targets == 1:
        return ("mean",)
    return _ENDS if most_targets <= 2 else (*_ENDS, "mean")


def _words(view: View, layer: int) -> np.ndarray:
    """A word with no token, such as a zero-width space, must still get a label."""
    vectors = arrays.vectors(view, layer, _WORD)
    vectors[np.isnan(vectors[:, 0])] = 0
    return vectors


def _of_targets(vectors: np.ndarray, part: str) -> np.ndarray:
    """[row, target, width], with NaN where a row has fewer, to [row, width]."""
    present = np.isfinite(vectors[:, :, :1])
    if part == "mean":
        return vectors.mean(axis=1, where=present)
    last = present.sum(axis=(1, 2)) - 1
    return vectors[np.arange(len(vectors)), last if part == "last" else 0]
