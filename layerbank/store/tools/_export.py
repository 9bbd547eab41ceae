"""Features in the files that other tools read."""

from __future__ import annotations

import json
import logging
import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import IO

import numpy as np

from layerbank._progress import progress
from layerbank.errors import LayerbankError
from layerbank.options import Where
from layerbank.store._view import Store, View, as_store
from layerbank.store.format._features import TARGET_KINDS
from layerbank.store.format._records import MARKER
from layerbank.store.places._files import Folder
from layerbank.store.places._location import Location

_BLOCK_BYTES = 64 * 2**20

log = logging.getLogger(__name__)


def export(
    store: Store | str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    model: str | None = None,
    dataset: str | None = None,
    column: str = "sentence",
    where: Where | None = None,
    feature: str | None = None,
    pooling: str = "mean",
    layers: Sequence[int] | None = None,
) -> Path:
    """Write one feature to `out`, whose ending chooses the format, and return its path.

    `.h5` or `.hdf5` takes `words`, in NeuroX's layout. `.npy` and `.parquet` take `pooled` (the default),
    `contextual`, `static` or `masked`. `layers` defaults to all that were extracted.
    """
    path = Path(out).expanduser().absolute()
    view = as_store(store).view(model, dataset, column, where=where)
    if path.suffix.lower() not in _WRITERS:
        raise LayerbankError(f"Cannot tell the format of {path.name}. End it in {', '.join(_WRITERS)}.")
    write = _WRITERS[path.suffix.lower()]
    allowed = ("words",) if write is _write_neurox else ("pooled", *TARGET_KINDS)
    feature = feature or allowed[0]
    if feature not in allowed:
        raise LayerbankError(f"A {path.suffix} export takes --feature {' or '.join(allowed)}, not {feature}.")
    if _is_store(path):
        raise LayerbankError(f"{path} is a store, and an export would replace it. Choose another name.")
    chosen = [0] if feature == "static" else list(view.layers if layers is None else layers)
    view.require("hidden" if feature == "words" else feature, chosen or None)
    with Folder(path.parent).create(path.name) as file:
        write(file, view, feature, pooling, chosen)
    return path


def _is_store(path: Path) -> bool:
    location = Location.parse(path)
    try:
        packed = location.packed() if location.packed_backend else None
    except LayerbankError:
        return False
    return path.is_dir() or (packed is not None and MARKER in packed.list())


def _write_neurox(file: IO[bytes], view: View, feature: str, pooling: str, layers: list[int]) -> None:
    import h5py

    from layerbank.store.places._hdf5 import creating

    # That layout is matched to labels by position, so a gap would shift every later row.
    if not view.valid.all():
        ids = view.table["id"][~view.valid]
        raise LayerbankError(
            f"{len(ids):,} rows, such as {ids.iloc[0]}, have no features, and NeuroX's layout cannot "
            "mark them. Leave them out with --where, or extract a table without them."
        )
    seen: Counter[str] = Counter()
    index: dict[str, str] = {}
    empty = 0
    with creating(file) as root, progress("Exporting", len(view), "rows") as advance:
        for row, text in enumerate(view.table[view.column]):
            root[str(row)] = words = view.words(row, layers)
            empty += int(np.isnan(words[0, :, 0]).sum())
            sentence = key = " ".join(text.split())  # its loader splits at single spaces
            while key in index:
                seen[sentence] += 1
                key = f"{sentence} (Occurrence {seen[sentence] + 1})"
            index[key] = str(row)
            advance(1)
        root.create_dataset("sentence_to_index", data=[json.dumps(index)], dtype=h5py.string_dtype())
    if empty:
        log.warning("%d words yield no token, and their vectors are NaN.", empty)


def _blocks(view: View, feature: str, pooling: str, layer: int) -> Iterator[tuple[View, np.ndarray]]:
    """Some rows, with their [row, width] or [row, target, width]."""
    step = max(_BLOCK_BYTES // (8 * view.info.width), 1)
    for start in range(0, len(view), step):
        part = view.take(np.arange(start, min(start + step, len(view))))
        yield part, part.pooled(layer, pooling) if feature == "pooled" else part.targets(layer, feature)


def _write_npy(file: IO[bytes], view: View, feature: str, pooling: str, layers: list[int]) -> None:
    for layer in layers:
        for _, vectors in _blocks(view, feature, pooling, layer):
            if not file.tell():
                shape = (len(layers), len(view), *vectors.shape[1:])
                np.lib.format.write_array_header_1_0(
                    file, {"descr": "<f4", "fortran_order": False, "shape": shape}
                )
            file.write(vectors.astype("<f4", copy=False).data)


def _write_parquet(file: IO[bytes], view: View, feature: str, pooling: str, layers: list[int]) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    width = view.info.width_of(feature)
    fields = {"id": pa.string(), "row": pa.int64(), "layer": pa.int32(), "target": pa.int32()}
    fields.pop({"pooled": "target", "static": "layer"}.get(feature, ""), None)
    schema = pa.schema(fields | {"vector": pa.list_(pa.float32(), width)})
    with pq.ParquetWriter(file, schema, use_dictionary=["id"]) as writer:
        for layer in layers:
            for part, vectors in _blocks(view, feature, pooling, layer):
                vectors = vectors.reshape(len(part), -1, width)
                rows, targets = np.nonzero(~np.isnan(vectors[:, :, 0]))
                columns = {
                    "id": part.table["id"].iloc[rows].tolist(),
                    "row": part.rows[rows],
                    "layer": np.full(len(rows), layer),
                    "target": targets,
                    "vector": pa.FixedSizeListArray.from_arrays(vectors[rows, targets].reshape(-1), width),
                }
                writer.write_table(pa.table({name: columns[name] for name in schema.names}, schema))


_WRITERS: dict[str, Callable[[IO[bytes], View, str, str, list[int]], None]] = {
    ".h5": _write_neurox,
    ".hdf5": _write_neurox,
    ".npy": _write_npy,
    ".parquet": _write_parquet,
}
