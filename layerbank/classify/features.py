"""Feature sets: which stored vectors, laid side by side, stand for a row."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy import sparse

from layerbank.classify.inputs import Pair, Vectors
from layerbank.errors import LayerbankError
from layerbank.options import SITES
from layerbank.results.pairs import FIRST, PAIR_TEXTS, SECOND, has_paired_targets, has_pairs
from layerbank.results.saved import stored_as
from layerbank.store import arrays
from layerbank.store.format import TARGET_KINDS

if TYPE_CHECKING:
    from layerbank.store import View

POOLED = "pooled"
PAIR = "pair"
_WORD = "word"
_ENDS = ("first", "last")
_POOLINGS = ("mean", "content", *_ENDS)
# Every vector as a (kind, part), in the order in which a set joins them
_VECTORS = [(kind, part) for kind in TARGET_KINDS for part in (*_ENDS, "mean")]
_VECTORS += [(POOLED, pooling) for pooling in _POOLINGS]
_VECTORS += [(PAIR, pooling) for pooling in ("", *_POOLINGS)]  # without one, of the targets
_TABLE_2 = ("contextual", "contextual+static", "contextual+masked", "contextual+static+masked")


@dataclass(frozen=True)
class FeatureSet:
    """The vectors of a row, each a (kind, part). Their order is part of the classifier format."""

    vectors: tuple[tuple[str, str], ...]

    @classmethod
    def parse(cls, text: str, view: View | None = None) -> FeatureSet:
        """A kind that is named alone gets the parts that suit the view's rows and model.

        Without a view it gets the first and last target or the mean of the tokens, and a pair is
        that of the targets.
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
                    f"{', '.join(TARGET_KINDS)}, pooled and pair with +. Each may end in :first, "
                    ":last or :mean, as in contextual:first, and pooled and pair also in :content."
                )
            if kind == PAIR and view is not None:
                _require_pairs(view)
            if kind in (POOLED, PAIR) and part and view is not None:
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
    def pairs(self) -> list[FeatureSet]:
        """Each of its pairs as a set."""
        return [FeatureSet((vector,)) for vector in self.vectors if vector[0] == PAIR]

    @property
    def texts(self) -> tuple[str, ...]:
        """The columns that it reads."""
        return PAIR_TEXTS if self.pairs else (FIRST,)

    @property
    def texts_with_targets(self) -> tuple[str, ...]:
        """Those of which it reads the targets."""
        if (PAIR, "") in self.vectors:
            return PAIR_TEXTS
        return (FIRST,) if any(kind in TARGET_KINDS for kind, _ in self.vectors) else ()

    @property
    def is_one_vector(self) -> bool:
        return len(self) == 1 and not self.pairs

    def width(self, view: View) -> int:
        """Static vectors are narrower than the others in some models, such as ALBERT."""
        widths = [view.info.width_of(feature) for feature in self._stored_features()]
        return sum(widths) + len(self.pairs) * view.info.width

    def require(self, view: View, layers: Sequence[int]) -> None:
        for feature in dict.fromkeys(self._stored_features()):
            view.require(feature, None if feature == "static" else list(layers))
        for pair in self.pairs:
            view.with_column(SECOND).require(stored_as(pair.name), list(layers))

    def read(self, view: View, layer: int) -> list[Vectors | Pair]:
        """[vector][row, width]. Every row must have the set's `texts`, with their targets."""
        read_targets = cache(partial(_targets, view, layer))
        vectors = []
        for kind, part in self.vectors:
            if kind == PAIR:
                vectors.append(_pair(view, layer, part))
            elif kind in TARGET_KINDS:
                vectors.append(_of_targets(*read_targets(kind), part))
            else:
                vectors.append(_read(view, layer, part or _WORD)[0])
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


def holds_pairs(view: View) -> bool:
    return has_pairs(view.table, arrays.schema(view))


def default_sets(view: View) -> list[str]:
    """Takahashi et al.'s Table 2, as far as it is stored, for single texts with targets."""
    if holds_pairs(view):
        return [PAIR]
    if not has_targets(view).any():
        return [POOLED]
    names = [name for name in _TABLE_2 if "masked" not in name or view.has("masked")]
    if view.site in SITES:
        return names
    # Static vectors have not been through the site's function, and may hold what that erased.
    return [name for name in names if "static" not in name]


def _spelt(vector: tuple[str, str]) -> str:
    kind, part = vector
    return f"{kind}:{part}" if part else kind


def _default_parts(kind: str, view: View | None) -> tuple[str, ...]:
    """So that every target is read, and none twice."""
    if kind == POOLED:
        return ("mean" if view is None else arrays.default_pooling(view),)
    if kind == PAIR:
        of_targets = view is None or has_paired_targets(view.table, arrays.schema(view))
        return ("",) if of_targets else _default_parts(POOLED, view)
    if view is None:
        return _ENDS
    most_targets = max((len(spans.split()) for spans in target_spans(view)), default=0)
    if most_targets == 1:
        return ("mean",)
    return _ENDS if most_targets <= 2 else (*_ENDS, "mean")


def _require_pairs(view: View) -> None:
    if not holds_pairs(view):
        raise LayerbankError(
            f"--features pair compares two texts, and the rows of {view.dataset} have one. Extract "
            f"a table with the columns `{FIRST}` and `{SECOND}`."
        )


def _pair(view: View, layer: int, pooling: str) -> Pair:
    one_text = FeatureSet(((POOLED, pooling) if pooling else ("contextual", "mean"),))
    [first], [second] = (one_text.read(view.with_column(text), layer) for text in PAIR_TEXTS)
    return Pair(first, second)


def _read(view: View, layer: int, unit: str) -> tuple[Vectors, np.ndarray]:
    """[vector, width], and bool [vector] for those that exist. The others are zeros.

    So a word with no token, such as a zero-width space, still gets a label.
    """
    if arrays.is_sparse(view) and unit != "static":
        return arrays.sparse_vectors(view, layer, unit)
    vectors = arrays.vectors(view, layer, unit)
    vectors = vectors.reshape(-1, vectors.shape[-1])
    present = ~np.isnan(vectors[:, 0])
    vectors[~present] = 0
    return vectors, present


def _targets(view: View, layer: int, kind: str) -> tuple[Vectors, np.ndarray]:
    """[row * target, width], and [row] for how many targets each row has."""
    vectors, present = _read(view, layer, kind)
    return vectors, present.reshape(len(view), -1).sum(axis=1)


def _of_targets(vectors: Vectors, counts: np.ndarray, part: str) -> Vectors:
    """[row, width]: each row's first or last target, or the mean of all."""
    most = vectors.shape[0] // len(counts)
    firsts = np.arange(len(counts)) * most
    if part != "mean":
        return vectors[firsts + counts - 1 if part == "last" else firsts]
    shares = np.repeat(1 / counts, most).astype(np.float32)
    places = np.arange(len(shares) + 1, dtype=np.int32)
    return sparse.csr_array((shares, places[:-1], places[::most])) @ vectors
