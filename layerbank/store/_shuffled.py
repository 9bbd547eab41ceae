"""A layer's token vectors in random order: blocks from all over the store are mixed in a buffer."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator

import numpy as np

from layerbank.errors import LayerbankError
from layerbank.store._reader import FeatureReader, widen
from layerbank.store._spans import runs
from layerbank.store.format import HIDDEN, SPECIAL, TOKENS

_BUFFER_VALUES = 2**27  # 256 MiB of float16
_BLOCKS = 256  # in a buffer, one from each 256th of the layer
_READ_VALUES = 2**23

Batch = tuple[np.ndarray, ...]  # vectors [token, width], rows [token], positions [token]


class _Stream:
    """The tokens of a view's valid rows, numbered in the order in which a layer of them is stored."""

    def __init__(self, reader: FeatureReader, layer: int) -> None:
        self.reader, self.layer, self.feature = reader, layer, HIDDEN.at(reader.site)
        rows = reader.having(self.feature)
        places = reader.places(self.feature, layer, rows)
        starts = np.empty(len(rows), np.int64)
        self.dtype = np.dtype(np.float16)
        for manifest, positions in places.by_segment():
            starts[positions] = manifest.offsets(TOKENS.name)[places.entries[positions]]
            self.dtype = np.result_type(self.dtype, manifest.arrays[self.feature.name].stored_dtype)
        order, self.manifests = places.order, places.manifests
        # For each row: its number in the view, its segment, and where its tokens begin in that and here.
        self.rows, self.segments, self.starts = rows[order], places.segments[order], starts[order]
        self.offsets = np.r_[0, np.cumsum(places.counts[order], dtype=np.int64)]

    def read(self, tokens: np.ndarray, into: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Fill `into` with the vectors of some sorted tokens. Returns their rows, positions and `special`."""
        owners = np.searchsorted(self.offsets, tokens, "right") - 1
        positions, special = tokens - self.offsets[owners], np.empty(len(tokens), bool)
        segments, catalog = self.segments[owners], self.reader.catalog
        steps = range(0, len(tokens), max(_READ_VALUES // into.shape[1], 1))
        cuts = np.union1d([*steps, len(tokens)], np.flatnonzero(np.diff(segments)) + 1)
        for lot in map(slice, cuts[:-1], cuts[1:]):
            manifest = self.manifests[segments[lot.start]]
            # Rows with the same text share their entries.
            entries, back = np.unique(self.starts[owners[lot]] + positions[lot], return_inverse=True)
            planes = manifest.planes(self.feature.name, [self.layer])
            (values,) = catalog.array(manifest, self.feature.name).read(planes, entries, entries + 1)
            into[lot] = values if (np.diff(back) > 0).all() else values[back]
            (table,) = catalog.array(manifest, TOKENS.name).read([0], entries, entries + 1)
            special[lot] = table[back, SPECIAL]
        return self.rows[owners], positions, special


def batches(
    reader: FeatureReader, layer: int, size: int, seed: int, part: tuple[int, int]
) -> Iterator[Batch]:
    """Checks its arguments at once, and reads as the result is consumed."""
    number, parts = map(operator.index, part)
    if operator.index(size) < 1:
        raise LayerbankError(f"A batch's size must be at least 1, not {size}.")
    if not 0 <= number < parts:
        raise LayerbankError(f"part is (k, n) for the k-th of n shares, with k from 0 to n - 1, not {part}.")
    # Without a seed, the parts would overlap.
    return _batches(_Stream(reader, layer), size, operator.index(seed), number, parts)


def _batches(stream: _Stream, size: int, seed: int, number: int, parts: int) -> Iterator[Batch]:
    total, width = int(stream.offsets[-1]), stream.reader.info.width
    if not total:
        return
    fills = parts * math.ceil(total * width / (parts * _BUFFER_VALUES))  # of the buffer, over all parts
    # The layer is cut into stretches, and each stretch into a block for every fill. The blocks
    # are dealt out from a random start, so no table grows with the number of parts.
    blocks = _BLOCKS * fills
    first_dealt = np.random.default_rng(seed).integers(fills, size=_BLOCKS).tolist()
    buffer = np.empty((_BLOCKS * math.ceil(total / blocks), width), stream.dtype)
    held: Batch = ()  # a batch that the last fill left unfinished
    for fill in range(number, fills, parts):
        dealt = [at * fills + (first + fill) % fills for at, first in enumerate(first_dealt)]
        starts = np.array([block * total // blocks for block in dealt])
        stops = np.array([(block + 1) * total // blocks for block in dealt])
        rows, positions, special = stream.read(runs(starts, stops - starts), buffer)
        is_sink = (positions == 0) & stream.reader.opens_with_sink[rows]
        wanted = np.flatnonzero(~special & ~is_sink)
        order = np.random.default_rng([seed, fill + 1]).permutation(wanted)
        for chosen in np.split(order, range(size - len(held[0]) if held else size, len(order), size)):
            batch = widen(buffer[chosen]), rows[chosen], positions[chosen]
            held = tuple(map(np.concatenate, zip(held, batch, strict=True))) if held else batch
            if len(held[0]) == size:
                yield held
                held = ()
    if held and len(held[0]):
        yield held
