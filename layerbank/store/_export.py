"""Features in the files that other tools read: choosing the format, and guarding what is there."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import IO, cast

from layerbank.errors import LayerbankError
from layerbank.options import checks_arguments, common, storing
from layerbank.store import _surprisal_files, _vector_files, arrays
from layerbank.store._opening import StoreLike, open_view
from layerbank.store._view import View
from layerbank.store.format import MARKER, TARGET_KINDS
from layerbank.store.places import Folder, Location, status

# From the file, the view, a unit of `arrays.vectors` or "surprisal", and the layers.
Writer = Callable[[IO[bytes], View, str, Sequence[int]], None]

_VECTORS = ("pooled", *TARGET_KINDS)
# For each ending, the choices of --feature, the default first.
_WRITERS: dict[str, dict[str, Writer]] = {
    ".h5": {"words": _vector_files.write_neurox},
    ".hdf5": {"words": _vector_files.write_neurox},
    ".npy": dict.fromkeys(_VECTORS, _vector_files.write_npy),
    ".parquet": {
        **dict.fromkeys(_VECTORS, _vector_files.write_parquet),
        "surprisal": _surprisal_files.write_parquet,
    },
    ".csv": {"surprisal": _surprisal_files.write_csv},
}


@checks_arguments
def export(
    store: StoreLike,
    out: common.Path,
    *,
    model: storing.Model = None,
    dataset: common.Dataset = None,
    where: common.Where = None,
    layers: common.Layers = None,
    site: common.Site = None,
    column: storing.Column = None,
    feature: storing.Feature = None,
    pooling: storing.Pooling = None,
) -> Path:
    """Write one feature to `out`, whose ending chooses the format, and return its path.

    - `.h5` or `.hdf5` takes `words`, in NeuroX's layout.
    - `.npy` and `.parquet` take `pooled` (the default), `contextual`, `static` or `masked`.
    - `.csv` and `.parquet` take `surprisal`, with a row for each word.

    `layers` defaults to all that were extracted. For `surprisal`, they are those of the lens.
    `site` and `column` default to hidden and sentence, or to those of a view.
    """
    path = _local_path(out)
    writers = _WRITERS[path.suffix.lower()]
    feature = feature or next(iter(writers))
    if feature not in writers:
        choices = " or ".join(writers)
        raise LayerbankError(f"A {path.suffix} export takes --feature {choices}, not {feature}.")
    if pooling and feature != "pooled":
        raise LayerbankError(
            f"--pooling applies to --feature pooled, not to {feature}. Leave it out."
        )
    if site not in (None, "hidden") and feature in ("static", "surprisal"):
        raise LayerbankError(f"--site does not apply to --feature {feature}. Leave it out.")
    view = open_view(store, model, dataset, where=where, column=column, site=site)
    if not len(view):
        raise LayerbankError("The view has no rows to export.")
    _refuse_to_replace(path)

    unit = "word" if feature == "words" else feature
    if feature == "pooled":
        unit = arrays.choose_pooling(view, pooling)
    chosen = _required_layers(view, unit, cast(Sequence[int] | None, layers))
    with Folder(path.parent).create(path.name) as file:
        writers[feature](file, view, unit, chosen)
    return path


def _local_path(out: str | os.PathLike[str]) -> Path:
    if "://" in str(out):
        raise LayerbankError(f"An export goes to a local file, not to {out}. Give another --out.")
    path = Path(out).expanduser().absolute()
    if path.suffix.lower() not in _WRITERS:
        endings = ", ".join(_WRITERS)
        raise LayerbankError(f"The ending of {path.name} names no format. Use one of {endings}.")
    return path


def _required_layers(view: View, unit: str, layers: Sequence[int] | None) -> list[int]:
    """The layers to export. Raises if any is missing."""
    if unit == "surprisal":
        view.require("surprisal")
        if layers is None:
            return list(arrays.stored_layers(view, "lens"))
        view.require("lens", layers)
        return list(layers)
    feature = arrays.UNITS[unit]
    if not feature.layered:
        layers = [0]
    chosen = list(view.layers if layers is None else layers)
    view.require(feature.name, chosen or None)
    return chosen


def _refuse_to_replace(path: Path) -> None:
    if _is_store(path):
        raise LayerbankError(
            f"{path} is a store or a folder, which an export must not replace. Choose another name."
        )
    if _is_another_table(path):
        raise LayerbankError(
            f"{path} holds another table, such as a result or a corpus, which an export must "
            "not replace. Choose another name."
        )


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
    """Whether `path` is a table that no export wrote, going by its columns."""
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
