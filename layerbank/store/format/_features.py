"""The features that a store can hold. All that differs between them is in their records."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from operator import attrgetter
from typing import Any

import numpy as np

from layerbank.options import SITES

Model = Any  # a ModelInfo, whose module builds on this one

COMPACT = "compact"  # float16 with fewer digits, compressed
DTYPES = (COMPACT, "float16", "float32")  # narrowest first
_SITE_UNITS = ("hidden", "pooled", "content", "contextual", "masked")  # those that any site has
_VALUE_BYTES = {COMPACT: 1.2, "float16": 2, "float32": 4, "int32": 4}  # for compact, an estimate


@dataclass(frozen=True)
class Feature:
    """A unit at a site, such as the pooled vectors of the neurons.

    It is one array of a segment: [*planes, row, width], with the keys' rows one after another.
    """

    unit: str  # what a row stands for; `hidden` is a token's vector
    kind: str  # its key: a text, a text with its targets, or a text's padding (text, target or pad)
    # Of each key, from its tokens, targets or pads.
    rows: Callable[[np.ndarray], np.ndarray] = np.asarray
    # From the model's record. A site's own width is in the manifests, and takes the model's place.
    width: Callable[[Model], int] = attrgetter("width")
    first_layer: int | None = 0  # None without a layer axis; such a feature is filed under layer 0
    poolings: tuple[str, ...] = ()  # if there are several, they are an axis after the layers
    dtype: str | None = None  # its only type; else it has the one that was asked for
    narrowest: str = "float16"  # what it gets when a narrower type is asked for
    chunk_rows: int = 64  # so that a sentence's read touches one or two chunks a layer
    # Why a model cannot give it, after its label.
    obstacle: Callable[[Model], str] = lambda model: ""
    options: tuple[str, ...] = ()  # the fields of options.Features that must be on to get it
    implicit: bool = False  # never asked for, since every segment of its kind has it
    source: Feature | None = None  # what readers compute it from, where it is not stored
    unlike_source: str = ""  # a pattern, which finds the texts that the source cannot serve for
    site: str = "hidden"  # where its vectors come from: one of SITES, or any other name
    needs_attention: bool = False  # which a layer of a hybrid model may lack

    def __reduce__(self) -> tuple[Callable[[str], Feature], tuple[str]]:
        return feature_named, (self.name,)

    @cached_property
    def name(self) -> str:
        """That of its array, such as `pooled`, `neurons` or `neurons_pooled`."""
        if self.site == "hidden":
            return self.unit
        return self.site if self.unit == "hidden" else f"{self.site}_{self.unit}"

    def at(self, site: str) -> Feature:
        """The same unit of vectors at a site. Any other feature is the same at every site."""
        if self.unit not in _SITE_UNITS:
            return self
        return FEATURES[self.unit] if site == "hidden" else _at_site(self.unit, site)

    @property
    def layered(self) -> bool:
        return self.first_layer is not None

    @property
    def dtypes(self) -> tuple[str, ...]:
        return (self.dtype,) if self.dtype else DTYPES[DTYPES.index(self.narrowest) :]

    def dtype_for(self, asked: str) -> str:
        """The type that it is stored in when `asked` is asked for."""
        return asked if asked in self.dtypes else self.dtypes[0]

    def layers_among(self, layers: Iterable[int], model: Model = None) -> tuple[int, ...]:
        """Those of `layers` at which it exists, in `model` or else in some model."""
        if self.first_layer is None:
            return (0,)
        absent = model.without_attention if model and self.needs_attention else ()
        return tuple(layer for layer in layers if layer >= self.first_layer and layer not in absent)

    def planes(self, layers: tuple[int, ...]) -> tuple[int, ...]:
        """The axes before [row, width]. Each index into them is called a plane."""
        if not self.layered:
            return ()
        return (len(layers), len(self.poolings)) if len(self.poolings) > 1 else (len(layers),)

    def size(
        self, model: Model, layers: tuple[int, ...], dtype: str, counts: np.ndarray
    ) -> np.ndarray:
        """The bytes of each key, from its count of tokens, targets or pads."""
        row = bytes_of(math.prod(self.planes(layers)) * self.width(model), self.dtype_for(dtype))
        return row * self.rows(counts)


def bytes_of(values: int, dtype: str) -> int:
    return math.ceil(values * _VALUE_BYTES[dtype])


def in_memory(dtype: str) -> str:
    """The NumPy type that holds the values of a stored type."""
    return "float16" if dtype == COMPACT else dtype


@lru_cache(maxsize=1024)
def feature_named(name: str) -> Feature:
    """The reverse of `Feature.name`. Raises ValueError if no site could have that name."""
    if name in FEATURES:
        return FEATURES[name]
    site, _, unit = name.rpartition("_")
    if unit not in _SITE_UNITS:
        return HIDDEN.at(name)
    return FEATURES[unit].at(site)


def _check_site(site: str) -> None:
    """A site's name is part of a path, and must not read as another feature's name."""
    is_taken = site in FEATURES or site.rpartition("_")[2] in _SITE_UNITS
    if is_taken or not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,99}", site) or ".." in site:
        raise ValueError(f"{site[:100]!r} cannot be the name of a site")


@lru_cache(maxsize=1024)
def _at_site(unit: str, site: str) -> Feature:
    _check_site(site)
    feature = FEATURES[unit]
    if site not in SITES and unit in ("pooled", "contextual"):
        feature = replace(feature, source=HIDDEN)  # a sparse site stores its tokens alone
    return replace(
        feature,
        site=site,
        first_layer=1 if site in SITES else 0,  # the embeddings have no heads or MLP
        source=feature.source and feature.source.at(site),
        needs_attention=site in ("attention_out", "heads"),
    )


def _without_mask(model: Model) -> str:
    if model.causal:
        return "is causal, so it has no mask token that it can fill"
    return "" if model.has_mask else "has no mask token"


def _without_attention(model: Model) -> str:
    if model.window:
        return "is run in windows, whose attention maps cannot be joined"
    return "has no attention layer" if len(model.without_attention) == model.depth else ""


def _unable_to_predict(model: Model) -> str:
    if model.random_weights is not None:
        return "has no trained language-model head with --random-weights"
    if model.causal or model.has_mask:
        return ""
    return "is not causal and has no mask token, so it predicts no token"


def _not_causal(model: Model) -> str:
    if obstacle := _unable_to_predict(model):
        return obstacle
    return "" if model.causal else "is not causal, so it predicts no next token"


TOKENS = Feature(
    "tokens",
    "text",
    width=lambda model: 4,  # id, start, stop, special
    first_layer=None,
    dtype="int32",
    chunk_rows=4096,
    implicit=True,
)
HIDDEN = Feature("hidden", "text", narrowest=COMPACT, options=("tokens",))
ATTENTION = Feature(
    "attention",
    "text",
    rows=np.square,
    width=attrgetter("heads"),
    first_layer=1,
    narrowest=COMPACT,
    chunk_rows=4096,
    obstacle=_without_attention,
    options=("attention",),
    needs_attention=True,
)
POOLED = Feature("pooled", "text", rows=np.ones_like, poolings=("mean", "first", "last"))
CONTEXTUAL = Feature("contextual", "target")
STATIC = Feature("static", "target", width=attrgetter("static_width"), first_layer=None)
MASKED = Feature("masked", "target", obstacle=_without_mask, options=("masked",))
PAD_STATES = Feature(
    "pad_states",
    "pad",
    narrowest=COMPACT,
    obstacle=lambda model: "" if model.has_pad else "has no padding token",
    options=("pad_states", "tokens"),
)
CONTENT = Feature(
    "content",
    "text",
    rows=np.ones_like,
    poolings=("content",),
    obstacle=lambda model: (
        "" if model.causal else "is not causal, so its token states serve instead"
    ),
    source=HIDDEN,
)
SURPRISAL = Feature(
    "surprisal",
    "text",
    width=lambda model: 1,
    first_layer=None,
    dtype="float32",
    chunk_rows=4096,
    obstacle=_unable_to_predict,
    options=("surprisal",),
)

# Each token's share of its word's surprisal, after the correction for word boundaries. Releases
# before 2.0 gave the same values, except where a text has other white space than spaces.
OLD_CORRECTED = replace(SURPRISAL, unit="old_corrected", obstacle=_not_causal)
CORRECTED = replace(
    OLD_CORRECTED,
    unit="corrected",
    source=OLD_CORRECTED,
    unlike_source="[\t-\r\x1c-\x1f\x85\xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000]",
)
LENS = replace(SURPRISAL, unit="lens", first_layer=0, obstacle=_not_causal, options=("lens",))
# Token ids, best first.
GUESSES = replace(LENS, unit="guesses", width=lambda model: 5, dtype="int32")
CHANCES = replace(GUESSES, unit="guess_probabilities", dtype="float32")
ATTRIBUTION = replace(
    LENS,
    unit="attribution",
    width=lambda model: model.heads + 1,
    first_layer=1,
    options=("attribution",),
)


# The model's own features: those of the site `hidden`, and those that have no site.
FEATURES = {
    feature.name: feature
    for feature in (
        TOKENS,
        HIDDEN,
        ATTENTION,
        POOLED,
        CONTENT,
        SURPRISAL,
        CONTEXTUAL,
        STATIC,
        MASKED,
        PAD_STATES,
        CORRECTED,
        OLD_CORRECTED,
        LENS,
        GUESSES,
        CHANCES,
        ATTRIBUTION,
    )
}
POOLINGS = {pooling: feature for feature in (POOLED, CONTENT) for pooling in feature.poolings}
KEY_KINDS = tuple(dict.fromkeys(feature.kind for feature in FEATURES.values()))
TARGET_KINDS = (CONTEXTUAL.name, STATIC.name, MASKED.name)


def implicit(kind: str) -> dict[str, tuple[int, ...]]:
    """The features that every segment of a kind holds, with their layers."""
    return {
        name: (0,)
        for name, feature in FEATURES.items()
        if feature.implicit and feature.kind == kind
    }
