"""Exporting vectors: as NumPy's and Parquet's files, and in the NeuroX toolkit's layout."""

from __future__ import annotations

import json
import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import IO

import numpy as np

from layerbank.errors import LayerbankError
from layerbank.messages import progress
from layerbank.store import arrays
from layerbank.store._view import View

_BLOCK_BYTES = 64 * 2**20

log = logging.getLogger(__name__)


def write_neurox(file: IO[bytes], view: View, unit: str, layers: Sequence[int]) -> None:
    import h5py

    from layerbank.store.places.hdf5 import creating

    # That layout is matched to labels by position, so a gap would shift every later row.
    if not view.valid.all():
        ids = view.table["id"][~view.valid]
        raise LayerbankError(
            f"{len(ids):,} rows, such as {ids.iloc[0]}, have no features, and NeuroX's layout "
            "cannot mark them. Leave them out with --where, or extract a table without them."
        )
    tokenless = 0
    with creating(file) as root, progress("Exporting", len(view), "rows") as advance:
        for row in range(len(view)):
            vectors = view.words(row, layers)  # [layer, word, width]
            root[str(row)] = vectors
            tokenless += int(np.isnan(vectors[0, :, 0]).sum())
            advance(1)
        index = json.dumps(_sentence_index(view))
        root.create_dataset("sentence_to_index", data=[index], dtype=h5py.string_dtype())
    if tokenless:
        log.warning("%d words yield no token, and their vectors are NaN.", tokenless)


def _sentence_index(view: View) -> dict[str, str]:
    """Each sentence as NeuroX spells it, with the name of its HDF5 dataset."""
    repeats: Counter[str] = Counter()
    index: dict[str, str] = {}
    for row, text in enumerate(view.table[view.column]):
        words = [text[start:stop] for start, stop in view.word_spans(row)]
        # Its loader splits at single spaces, and a corpus's own word can have one inside.
        sentence = key = " ".join("_".join(word.split()) for word in words)
        while key in index:
            repeats[sentence] += 1
            key = f"{sentence} (Occurrence {repeats[sentence] + 1})"
        index[key] = str(row)
    return index


def _blocks(view: View, unit: str, layers: Sequence[int]) -> Iterator[tuple[int, View, np.ndarray]]:
    """A layer and some rows, with their [row, width] or [row, target, width]."""
    rows = max(_BLOCK_BYTES // (8 * view.info.width), 1)
    for layer in layers:
        for part in arrays.parts(view, rows):
            yield layer, part, arrays.vectors(part, layer, unit)


def write_npy(file: IO[bytes], view: View, unit: str, layers: Sequence[int]) -> None:
    for _, _, vectors in _blocks(view, unit, layers):
        if not file.tell():
            shape = (len(layers), len(view), *vectors.shape[1:])
            header = {"descr": "<f4", "fortran_order": False, "shape": shape}
            np.lib.format.write_array_header_1_0(file, header)
        file.write(vectors.astype("<f4", copy=False).data)


def write_parquet(file: IO[bytes], view: View, unit: str, layers: Sequence[int]) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    feature = arrays.UNITS[unit]
    width = feature.width(view.info)
    fields = {"id": pa.string(), "row": pa.int64()}
    if feature.layered:
        fields["layer"] = pa.int32()
    if feature.kind == "target":
        fields["target"] = pa.int32()
    schema = pa.schema(fields | {"vector": pa.list_(pa.float32(), width)})
    with pq.ParquetWriter(file, schema, use_dictionary=["id"]) as writer:
        for layer, part, vectors in _blocks(view, unit, layers):
            vectors = vectors.reshape(len(part), -1, width)  # [row, target, width]
            rows, targets = np.nonzero(~np.isnan(vectors[:, :, 0]))
            values = vectors[rows, targets].reshape(-1)
            columns = {
                "id": part.table["id"].iloc[rows].tolist(),
                "row": part.rows[rows],
                "layer": np.full(len(rows), layer),
                "target": targets,
                "vector": pa.FixedSizeListArray.from_arrays(values, width),
            }
            writer.write_table(pa.table({name: columns[name] for name in schema.names}, schema))
