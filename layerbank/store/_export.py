"""Features in the files that other tools read."""

from __future__ import annotations

import json
import logging
import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import pandas as pd

from layerbank.data.table import CONTEXT, SPANS_COLUMNS, as_list, messages_column, word_columns
from layerbank.errors import LayerbankError, MissingFeatureError
from layerbank.files import escape
from layerbank.messages import progress
from layerbank.options import Exporting, Where, takes
from layerbank.store import bulk
from layerbank.store._opening import StoreLike, open_view
from layerbank.store._view import View, reader_of
from layerbank.store.format import MARKER, TARGET_KINDS
from layerbank.store.places import Folder, Location, status

_BLOCK_BYTES = 64 * 2**20
_BLOCK_ROWS = 2**15
# Not "007", nor more digits than a float holds, since the text of those could not be had back.
_INTEGER = r"-?(0|[1-9]\d{0,14})"
_NUMBERS = {"Int64": _INTEGER, "Float64": rf"{_INTEGER}(\.\d+)?([eE][-+]?\d+)?"}

log = logging.getLogger(__name__)


class _Export(NamedTuple):
    view: View
    unit: str  # of `bulk.vectors`; empty for surprisal
    layers: list[int]


@takes(Exporting)
def export(
    store: StoreLike,
    out: str | os.PathLike[str],
    *,
    model: str | None = None,
    dataset: str | None = None,
    where: Where | None = None,
    layers: Sequence[int] | None = None,
    **given: Any,
) -> Path:
    """Write one feature to `out`, whose ending chooses the format, and return its path.

    `.h5` or `.hdf5` takes `words`, in NeuroX's layout. `.npy` and `.parquet` take `pooled` (the default),
    `contextual`, `static` or `masked`. `.csv` and `.parquet` take `surprisal`, with a row for each word.
    `layers` defaults to all that were extracted. For `surprisal`, they are those of the lens.
    """
    options = Exporting.among(given)
    if "://" in str(out):
        raise LayerbankError(f"An export goes to a local file, not to {out}. Give another --out.")
    path = Path(out).expanduser().absolute()
    if path.suffix.lower() not in _WRITERS:
        raise LayerbankError(f"The ending of {path.name} names no format. Use one of {', '.join(_WRITERS)}.")
    writers = _WRITERS[path.suffix.lower()]
    feature = options.feature or next(iter(writers))
    if feature not in writers:
        raise LayerbankError(f"A {path.suffix} export takes --feature {' or '.join(writers)}, not {feature}.")
    if "pooling" in options.given and feature != "pooled":
        raise LayerbankError(f"--pooling applies to --feature pooled, not to {feature}. Leave it out.")
    if options.site != "hidden" and feature in ("static", "surprisal"):
        raise LayerbankError(f"--site does not apply to --feature {feature}. Leave it out.")
    column = options.column if "column" in options.given else None
    site = options.site if "site" in options.given else None
    view = open_view(store, model, dataset, where=where, column=column, site=site)
    if _is_store(path):
        raise LayerbankError(
            f"{path} is a store or a folder, which an export must not replace. Choose another name."
        )
    if _is_another_table(path):
        raise LayerbankError(
            f"{path} holds another table, such as a result or a corpus, which an export must "
            "not replace. Choose another name."
        )
    if feature == "surprisal":
        view.require("surprisal")
        if layers is not None:
            view.require("lens", layers)
        job = _Export(view, "", list(bulk.stored_layers(view, "lens") if layers is None else layers))
    else:
        unit = "word" if feature == "words" else feature
        if feature == "pooled":
            unit = bulk.choose_pooling(view, options.pooling)
        layered = bulk.UNITS[unit].layered
        job = _Export(view, unit, list(view.layers if layers is None else layers) if layered else [0])
        view.require(bulk.UNITS[unit].name, job.layers or None)
    with Folder(path.parent).create(path.name) as file:
        writers[feature](file, job)
    return path


def _is_store(path: Path) -> bool:
    location = Location.parse(path)
    try:
        packed = location.packed() if location.packed_backend else None
    except LayerbankError as error:
        raise LayerbankError(
            f"{path} exists and cannot be read, so it may be a damaged store. "
            "Delete it, or choose another name."
        ) from error
    return path.is_dir() or (packed is not None and MARKER in packed.list())


def _is_another_table(path: Path) -> bool:
    """Whether `path` is a table that no export wrote. Every export's begins with `id` and `row`."""
    ending = path.suffix.lower()
    found = status(path)
    if ending not in (".csv", ".parquet") or not found or not found.st_size:
        return False
    if ending == ".csv":
        with path.open("rb") as file:
            return not file.readline(100).startswith(b"id,row,position,word,start,stop,tokens,")
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        columns = pq.read_schema(path).names
    except pa.ArrowInvalid:
        return True
    return columns[:2] != ["id", "row"] or not {"vector", "tokens"} & set(columns)


def _write_neurox(file: IO[bytes], job: _Export) -> None:
    import h5py

    from layerbank.store.places.hdf5 import creating

    view = job.view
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
            root[str(row)] = vectors = view.words(row, job.layers)
            empty += int(np.isnan(vectors[0, :, 0]).sum())
            # Its loader splits at single spaces, and a corpus's own word can have one inside.
            sentence = key = " ".join("_".join(text[a:b].split()) for a, b in view.word_spans(row))
            while key in index:
                seen[sentence] += 1
                key = f"{sentence} (Occurrence {seen[sentence] + 1})"
            index[key] = str(row)
            advance(1)
        root.create_dataset("sentence_to_index", data=[json.dumps(index)], dtype=h5py.string_dtype())
    if empty:
        log.warning("%d words yield no token, and their vectors are NaN.", empty)


def _parts(view: View, rows: int) -> Iterator[View]:
    return (view.take(np.arange(start, min(start + rows, len(view)))) for start in range(0, len(view), rows))


def _blocks(job: _Export, layer: int) -> Iterator[tuple[View, np.ndarray]]:
    """Some rows, with their [row, width] or [row, target, width]."""
    for part in _parts(job.view, max(_BLOCK_BYTES // (8 * job.view.info.width), 1)):
        yield part, bulk.vectors(part, layer, job.unit)


def _write_npy(file: IO[bytes], job: _Export) -> None:
    for layer in job.layers:
        for _, vectors in _blocks(job, layer):
            if not file.tell():
                shape = (len(job.layers), len(job.view), *vectors.shape[1:])
                np.lib.format.write_array_header_1_0(
                    file, {"descr": "<f4", "fortran_order": False, "shape": shape}
                )
            file.write(vectors.astype("<f4", copy=False).data)


def _write_parquet(file: IO[bytes], job: _Export) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    feature = bulk.UNITS[job.unit]
    width = feature.width(job.view.info)
    fields = {"id": pa.string(), "row": pa.int64()}
    fields |= {"layer": pa.int32()} if feature.layered else {}
    fields |= {"target": pa.int32()} if feature.kind == "target" else {}
    schema = pa.schema(fields | {"vector": pa.list_(pa.float32(), width)})
    with pq.ParquetWriter(file, schema, use_dictionary=["id"]) as writer:
        for layer in job.layers:
            for part, vectors in _blocks(job, layer):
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


def _carried(view: View) -> tuple[dict[str, str], list[str]]:
    """The type of each column that is exported with a corpus's words, and the word columns among them."""
    reader = reader_of(view)
    if not reader.column.has_words:
        return {}, []
    table, texts, types = reader.table.frame, reader.table.text_names, {}
    ours = {"id", "word_spans", *texts, *SPANS_COLUMNS.values(), *map(messages_column, texts)}
    per_word = word_columns(table)
    for name in table.columns.drop([*ours, CONTEXT, reader.dataset.context], errors="ignore"):
        cell = r'(\[("({})?"(, )?)*\])?' if name in per_word else "({})?"
        fits = (
            kind for kind, number in _NUMBERS.items() if table[name].str.fullmatch(cell.format(number)).all()
        )
        types[name] = next(fits, "string")
    return types, per_word


def _word_tables(job: _Export) -> Iterator[pd.DataFrame]:
    types, per_word = _carried(job.view)
    measures = {"surprisal": ("surprisal", 0), "corrected": ("corrected", 0)}
    measures |= {f"lens_{layer}": ("lens", layer) for layer in job.layers}
    try:
        job.view.require("corrected")
    except MissingFeatureError as error:
        log.warning("The column `corrected` is empty. %s", error)
        del measures["corrected"]
    for part in _parts(job.view, _BLOCK_ROWS):
        spans, texts = bulk.words(part), part.table[part.column].tolist()
        tokens = bulk.tokens_of(part, spans, scored=True)
        cuts = zip(spans.rows.tolist(), spans.starts.tolist(), spans.stops.tolist(), strict=True)
        words = pd.DataFrame(
            {
                "id": pd.array(part.table["id"].to_numpy()[spans.rows], "string"),
                "row": part.rows[spans.rows],
                "position": spans.positions,
                "word": pd.array([texts[row][start:stop] for row, start, stop in cuts], "string"),
                "start": spans.starts,
                "stop": spans.stops,
                "tokens": tokens.sizes,
                **dict.fromkeys(("surprisal", "corrected"), np.full(len(spans), np.nan, np.float32)),
            }
        )
        for name, source in measures.items():
            words[name] = tokens.sums(bulk.token_surprisal(part, *source)).astype(np.float32)
        counts = np.bincount(spans.rows, minlength=len(part)).tolist()
        for name, kind in types.items():
            cells: list[Any] = []
            for cell, count in zip(part.table[name], counts, strict=True):
                values = (as_list(cell) or []) if name in per_word else [cell] * count
                cells += values if len(values) == count else [""] * count
            # A join on the table's own `position` must not meet ours, which counts from 0.
            header = f"{name}_original" if name in words and name != "position" else name
            words[header] = pd.array([cell or None for cell in cells], "string").astype(kind)
        yield words


def _write_words_csv(file: IO[bytes], job: _Export) -> None:
    for table in _word_tables(job):
        for name in table.select_dtypes("string"):
            table[name] = table[name].map(escape)
        header = [escape(name) for name in table] if not file.tell() else False
        file.write(table.to_csv(index=False, header=header, lineterminator="\r\n").encode())


def _write_words_parquet(file: IO[bytes], job: _Export) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    tables = (pa.Table.from_pandas(table, preserve_index=False) for table in _word_tables(job))
    first = next(tables)
    with pq.ParquetWriter(file, first.schema) as writer:
        for table in chain([first], tables):
            writer.write_table(table)


_VECTORS = ("pooled", *TARGET_KINDS)
# For each ending, the choices of --feature, the default first.
_WRITERS: dict[str, dict[str, Callable[[IO[bytes], _Export], None]]] = {
    ".h5": {"words": _write_neurox},
    ".hdf5": {"words": _write_neurox},
    ".npy": dict.fromkeys(_VECTORS, _write_npy),
    ".parquet": dict.fromkeys(_VECTORS, _write_parquet) | {"surprisal": _write_words_parquet},
    ".csv": {"surprisal": _write_words_csv},
}
