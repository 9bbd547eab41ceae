"""A layer's token vectors in random order: blocks from all over the store are mixed in a buffer."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from layerbank.errors import LayerbankError
from layerbank.store._reader import FeatureReader, whole_number, widen
from layerbank.store._spans import runs
from layerbank.store.format import HIDDEN, SPECIAL, TOKENS

_BUFFER_VALUES = 2**27  # 256 MiB of float16
_BLOCKS = 256  # in a buffer, one from each 256th of the layer
_READ_VALUES = 2**23

Batch = tuple[np.ndarray, ...]  # vectors [token, width], rows [token], positions [token]


class _Fill(NamedTuple):
    """The tokens that are in the buffer together."""

    vectors: np.ndarray  # [token, width], which the next fill overwrites
    rows: np.ndarray  # [token]
    positions: np.ndarray  # [token]
    order: np.ndarray  # the tokens to give out, shuffled


class _Stream:
    """The tokens of a view's valid rows, numbered in the order in which their layer is stored."""

    def __init__(self, reader: FeatureReader, layer: int) -> None:
        self.reader = reader
        self.layer = layer
        self.feature = HIDDEN.at(reader.site)
        rows = reader.having(self.feature)
        places = reader.places(self.feature, layer, rows)
        starts = np.empty(len(rows), np.int64)
        self.dtype = np.dtype(np.float16)
        for manifest, positions in places.by_segment():
            starts[positions] = manifest.offsets(TOKENS.name)[places.entries[positions]]
            self.dtype = np.result_type(self.dtype, manifest.arrays[self.feature.name].stored_dtype)
        order = places.order
        self.manifests = places.manifests
        self.rows = rows[order]  # [row]: its number in the view
        self.segments = places.segments[order]  # [row]
        self.starts = starts[order]  # [row]: where its tokens begin in its segment
        self.offsets = np.r_[0, np.cumsum(places.counts[order], dtype=np.int64)]  # and here

    def read(self, tokens: np.ndarray, into: np.ndarray) -> tuple[np.ndarray, ...]:
        """Fill `into` with the vectors of some sorted tokens.

        Returns their rows, their positions, and whether each is special.
        """
        catalog = self.reader.catalog
        owners = np.searchsorted(self.offsets, tokens, "right") - 1
        positions = tokens - self.offsets[owners]
        segments = self.segments[owners]
        special = np.empty(len(tokens), bool)
        # A read is of one segment, and of a bounded size.
        steps = range(0, len(tokens), max(_READ_VALUES // into.shape[1], 1))
        cuts = np.union1d([*steps, len(tokens)], np.flatnonzero(np.diff(segments)) + 1)
        for start, stop in pairwise(cuts):
            lot = slice(start, stop)
            manifest = self.manifests[segments[start]]
            # Rows with the same text share their entries.
            in_segment = self.starts[owners[lot]] + positions[lot]
            entries, back = np.unique(in_segment, return_inverse=True)
            array = catalog.array(manifest, self.feature.name)
            planes = manifest.planes(self.feature.name, [self.layer])
            (values,) = array.read(planes, entries, entries + 1)
            into[lot] = values if (np.diff(back) > 0).all() else values[back]
            (table,) = catalog.array(manifest, TOKENS.name).read([0], entries, entries + 1)
            special[lot] = table[back, SPECIAL]
        return self.rows[owners], positions, special


def batches(
    reader: FeatureReader, layer: int, size: int, seed: int, part: tuple[int, int]
) -> Iterator[Batch]:
    """Checks its arguments at once, and reads as the result is consumed."""
    if whole_number(size, "A batch's size") < 1:
        raise LayerbankError(f"A batch's size must be at least 1, not {size}.")
    shares = [whole_number(number, "Each of part") for number in np.atleast_1d(part)]
    if len(shares) != 2 or not 0 <= shares[0] < shares[1]:
        raise LayerbankError(
            f"part is (k, n) for the k-th of n shares, with k from 0 to n - 1, not {part}."
        )
    seed = whole_number(seed, "The seed")  # without one, the parts would overlap
    return _in_batches(_fills(_Stream(reader, layer), seed, *shares), size)


def _fills(stream: _Stream, seed: int, number: int, parts: int) -> Iterator[_Fill]:
    """Those of one part.

    The layer is cut into stretches, and each stretch into a block for every fill of every part.
    The blocks are dealt out from a random start, so no table grows with the number of parts.
    """
    total = int(stream.offsets[-1])
    if not total:
        return
    width = stream.reader.info.width
    fills = parts * math.ceil(total * width / (parts * _BUFFER_VALUES))
    blocks = _BLOCKS * fills
    first_dealt = np.random.default_rng(seed).integers(fills, size=_BLOCKS).tolist()
    buffer = np.empty((_BLOCKS * math.ceil(total / blocks), width), stream.dtype)
    for fill in range(number, fills, parts):
        dealt = [at * fills + (first + fill) % fills for at, first in enumerate(first_dealt)]
        starts = np.array([block * total // blocks for block in dealt])
        stops = np.array([(block + 1) * total // blocks for block in dealt])
        rows, positions, special = stream.read(runs(starts, stops - starts), buffer)
        is_sink = (positions == 0) & stream.reader.opens_with_sink[rows]
        wanted = np.flatnonzero(~special & ~is_sink)
        order = np.random.default_rng([seed, fill + 1]).permutation(wanted)
        yield _Fill(buffer, rows, positions, order)


def _in_batches(fills: Iterable[_Fill], size: int) -> Iterator[Batch]:
    held: Batch = ()  # a batch that the last fill left unfinished
    for fill in fills:
        room = size - len(held[0]) if held else size
        for chosen in np.split(fill.order, range(room, len(fill.order), size)):
            batch: Batch = widen(fill.vectors[chosen]), fill.rows[chosen], fill.positions[chosen]
            if held:
                batch = tuple(np.concatenate(pair) for pair in zip(held, batch, strict=True))
            held = batch
            if len(held[0]) == size:
                yield held
                held = ()
    if held and len(held[0]):
        yield held
