"""The record of how one layer of a derived site is computed."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from layerbank.options import SITES
from layerbank.store.format._features import FEATURES, HIDDEN
from layerbank.store.format._records import (
    MAX_DEPTH,
    MAX_WIDTH,
    as_record,
    check,
    check_ids,
    check_range,
    digest,
    known_fields,
    parse_names,
)

FIXED_VECTORS = 16
FIXED_DIRECTIONS = 8
_TOLERANCE = 1e-4  # of an output's length. Two machines round float32 differently.

# For each fixed vector, its output's length and then its products with the fixed directions. Empty
# where the output is not finite.
Fingerprint = tuple[tuple[float, ...], ...]


@dataclass(frozen=True)
class Derivation:
    """A function that was applied to one layer of a stored site. Its segments carry its id."""

    model: str
    site: str
    layer: int
    source: str  # the site that the function is given
    source_id: str  # that layer's derivation, if the source is derived too
    unit: str  # token or text
    width: int
    sparse: bool
    fingerprint: Fingerprint
    function: str  # its name, or the autoencoder's
    sha256: str = ""  # of an autoencoder's weights
    explained: float | None = None  # the share of variance, on the dataset that it was first run on
    active: float | None = None  # the mean count of features that are not zero there
    generation: int = 0  # how often the site has been replaced
    id: str = ""

    @property
    def path(self) -> str:
        return f"derivations/{self.id}.json"

    @property
    def form(self) -> tuple[str, str, int, bool]:
        """What all layers of a site share."""
        return self.source, self.unit, self.width, self.sparse

    def with_id(self) -> Derivation:
        return replace(self, id=digest(as_record(self)))

    def agrees_with(self, other: Derivation) -> bool:
        """Whether both are the same function of the same vectors, as far as can be told."""
        same = ("layer", "source", "source_id", "unit", "width")
        if any(getattr(self, name) != getattr(other, name) for name in same):
            return False
        if self.sha256 and other.sha256 and self.sha256 != other.sha256:
            return False
        return self.has_fingerprint(other.fingerprint)

    def has_fingerprint(self, fingerprint: Fingerprint) -> bool:
        return all(map(_is_close, self.fingerprint, fingerprint))

    @classmethod
    def parse(cls, record: Any) -> Derivation:
        fingerprint = tuple(tuple(map(float, line)) for line in record["fingerprint"])
        one = cls(**known_fields(cls, record, fingerprint=fingerprint))
        check_ids(one.id, one.model)
        parse_names([one.site, one.source, one.source_id, one.function, one.sha256])
        check_derived_name(one.site)
        check_range(one.layer, 0, MAX_DEPTH, "the layer")
        check_range(one.width, 1, MAX_WIDTH, "the width")
        check_range(one.generation, 0, 2**40, "the generation")
        check(one.unit in ("token", "text"), "unknown unit")
        check(isinstance(one.sparse, bool), "sparse is neither true nor false")
        check(len(fingerprint) == FIXED_VECTORS, "the fingerprint is cut short")
        for score in (one.explained, one.active):
            check(score is None or math.isfinite(score), "a score is not a number")
        return one


def _is_close(a: tuple[float, ...], b: tuple[float, ...]) -> bool:
    if len(a) != len(b):
        return False
    return not a or bool(np.abs(np.subtract(a, b)).max() <= _TOLERANCE * max(a[0], b[0]))


def check_derived_name(site: str) -> None:
    """Raises ValueError. Letter case is ignored, as some file systems do."""
    HIDDEN.at(site)
    check(site.lower() not in (*SITES, *FEATURES, "zarr.json"), f"{site!r} is taken")


def current_derivations(
    records: Iterable[Derivation],
) -> dict[tuple[str, str], dict[int, Derivation]]:
    """Those that count, by model and site, and then by layer.

    They are of the site's highest generation. Where two writers disagreed, the lowest id wins.
    """
    sites: dict[tuple[str, str], dict[int, Derivation]] = {}
    for one in sorted(records, key=lambda one: (-one.generation, one.id)):
        layers = sites.setdefault((one.model, one.site), {})
        first = next(iter(layers.values()), one)
        if (one.generation, one.form) == (first.generation, first.form):
            layers.setdefault(one.layer, one)
    return sites
