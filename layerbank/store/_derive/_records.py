"""Trying a function before anything is written, and settling the records of its site."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from layerbank.errors import LayerbankError
from layerbank.store import arrays
from layerbank.store._catalog import Catalog
from layerbank.store._derive._function import Applied, Function, FunctionError, call, fingerprint
from layerbank.store._spans import rows_of
from layerbank.store._view import View
from layerbank.store.format import Derivation

_TRIAL_VECTORS = 64
_SPARSE_BELOW = 0.5  # a sparse value takes eight bytes with its index, and a dense one four


@dataclass(frozen=True)
class Trial:
    """What a function does with a few stored vectors of one layer."""

    derivation: Derivation  # as it would be by itself, without an id
    density: float  # the share of its output that is not zero


def sample(view: View, tokens: int) -> View:
    """Valid rows from all over the view, with about so many tokens."""
    rows = np.random.default_rng(0).permutation(np.flatnonzero(view.valid))
    sizes = np.diff(view.offsets)[rows]
    return view.take(np.sort(rows[np.cumsum(sizes) - sizes < tokens]))


def try_function(view: View, function: Function, name: str, layer: int, unit: str) -> Trial:
    if unit == "token":
        few = sample(view, 4 * _TRIAL_VECTORS)
        vectors = arrays.vectors(few, layer, "token")
        rows = few.rows[rows_of(few.offsets)]
    else:
        few = view.take(np.flatnonzero(view.valid)[:_TRIAL_VECTORS])
        vectors = arrays.vectors(few, layer, "mean")
        rows = few.rows
    chosen = np.random.default_rng(0).permutation(len(vectors))[:_TRIAL_VECTORS]
    width = int(call(function, vectors[chosen[:2]], layer).shape[1])
    density = Applied(function, layer, width, sparse=True).try_on(vectors[chosen], rows[chosen])
    source = arrays.derivation(view, layer)
    derivation = Derivation(
        model=view.info.id,
        site=name,
        layer=layer,
        source=view.site,
        source_id=source.id if source else "",
        unit=unit,
        width=width,
        sparse=False,
        fingerprint=fingerprint(function, layer, view.info.width),
        function=getattr(function, "__name__", type(function).__name__),
    )
    return Trial(derivation, density)


def settle(
    catalog: Catalog, view: View, function: Function, trials: Sequence[Trial], *, anew: bool
) -> list[Derivation]:
    """Each layer's record: the store's own, or a new one. With `anew`, of a new generation."""
    tried = [trial.derivation for trial in trials]
    first = tried[0]
    for one in tried:
        if one.width != first.width:
            raise FunctionError(
                f"The function returns {first.width:,} dimensions at layer {first.layer}, and "
                f"{one.width:,} at layer {one.layer}. A site has one width."
            )
    held = catalog.derived(first.model, first.site)
    is_same = _is_same(held, tried, function, view.info.width)
    if not (is_same or anew):
        raise LayerbankError(
            f"The site {first.site!r} of {view.model} was derived by another function, or from "
            "other vectors. Choose another --name, or pass --replace."
        )
    # The hash shows that an autoencoder is the one that is there. A function can differ unseen.
    is_known = is_same and first.layer in held and first.sha256 and held[first.layer].sha256
    if held and (is_known or not anew):
        old = held[min(held)]
        tried = [replace(one, sparse=old.sparse, generation=old.generation) for one in tried]
        return [held.get(one.layer) or one.with_id() for one in tried]
    sparse = bool(np.mean([trial.density for trial in trials]) < _SPARSE_BELOW)
    generation = held[min(held)].generation + 1 if held else 0
    return [replace(one, sparse=sparse, generation=generation).with_id() for one in tried]


def _is_same(
    held: Mapping[int, Derivation], tried: Sequence[Derivation], function: Function, width: int
) -> bool:
    """Whether the function gives what the site's did, at each of its layers where it is defined."""
    by_layer = {one.layer: one for one in tried}
    for layer, old in held.items():
        new = by_layer.get(layer)
        if new is None:
            new = replace(tried[0], layer=layer, source_id=old.source_id, sha256="")
            try:
                new = replace(new, fingerprint=fingerprint(function, layer, width))
            except FunctionError:  # as an autoencoder does at all layers but its own
                new = replace(new, fingerprint=old.fingerprint)
        if not old.agrees_with(new):
            return False
    return True
