"""The record that commits a segment, and the shapes of its arrays."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from layerbank.store.format._earlier import RENAMED, current_manifest
from layerbank.store.format._features import (
    COMPACT,
    KEY_KINDS,
    Feature,
    feature_named,
    implicit,
    in_memory,
)
from layerbank.store.format._keys import KEY
from layerbank.store.format._records import (
    BACKENDS,
    FORMAT,
    MAX_TOKENS,
    MAX_WIDTH,
    as_record,
    check,
    check_ids,
    check_range,
    known_fields,
    parse_layers,
)

_MAX_EXPANSION = 1032  # of a compact array. It is the most that deflate can reach.


@dataclass(frozen=True)
class ArrayInfo:
    layers: tuple[int, ...]
    dtype: str
    shape: tuple[int, ...]  # [*planes, row, width]
    chunk_rows: int
    nonzeros: int | None = None  # of a sparse array, which is stored as its `parts`

    @property
    def sparse(self) -> bool:
        return self.nonzeros is not None

    @property
    def parts(self) -> dict[str, ArrayInfo]:
        """The three arrays of a CSR matrix [plane * row, width]."""
        entries = self.nonzeros or 1
        bounds = self.planes * self.shape[-2] + 1
        return {
            "data": _Flat.of("float32", entries, self.chunk_rows),
            "indices": _Flat.of("int32", entries, self.chunk_rows),
            "indptr": _Flat.of("int64", bounds, self.chunk_rows),
        }

    def in_file(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """The shape of the array, or of a chunk or shard, as the back end's library has it."""
        return shape

    @property
    def chunk_shape(self) -> tuple[int, ...]:
        return (*[1] * (len(self.shape) - 2), self.chunk_rows, self.shape[-1])

    @property
    def planes(self) -> int:
        return int(np.prod(self.shape[:-2], dtype=np.int64))

    @property
    def chunks_per_plane(self) -> int:
        return -(-self.shape[-2] // self.chunk_rows)

    @property
    def chunks(self) -> int:
        return self.planes * self.chunks_per_plane

    @property
    def stored_dtype(self) -> np.dtype:
        return np.dtype(in_memory(self.dtype)).newbyteorder("<")

    @property
    def chunk_bytes(self) -> int:
        """Uncompressed, with the four bytes of checksum that end a chunk in either back end."""
        return self.chunk_rows * self.shape[-1] * self.stored_dtype.itemsize + 4

    @property
    def compact(self) -> bool:
        return self.dtype == COMPACT

    @property
    def least_bytes(self) -> int:
        """A smaller file is refused, so that a stranger's few bytes cannot claim much memory."""
        if self.sparse:
            return sum(part.least_bytes for part in self.parts.values())
        return self.chunks * self.chunk_bytes // (_MAX_EXPANSION if self.compact else 1)

    def record(self) -> dict[str, Any]:
        return {name: value for name, value in as_record(self).items() if value is not None}


class _Flat(ArrayInfo):
    """An array with one axis in its file, which is read and written as [entry, 1]."""

    @classmethod
    def of(cls, dtype: str, entries: int, most_in_chunk: int) -> _Flat:
        return cls((), dtype, (entries, 1), even_height(entries, most_in_chunk))

    def in_file(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return shape[:-1]


def even_height(rows: int, most: int) -> int:
    """The rows of a chunk. All are about as full, since the last is stored at full size too."""
    return math.ceil(rows / math.ceil(rows / most))


@dataclass(frozen=True, eq=False)
class Manifest:
    """One committed segment."""

    id: str
    model: str
    kind: str
    backend: str
    length: int  # the padded length of a pad segment, else 0
    keys: np.ndarray
    counts: np.ndarray  # tokens, targets or pad positions of each key
    arrays: Mapping[str, ArrayInfo]
    files: Mapping[str, Mapping[str, Any]]  # size, and sha256 for metadata
    format: int = FORMAT
    derivation: str = ""  # the id of the record that says how a derived site's values were made

    @property
    def path(self) -> str:
        return f"manifests/{self.id}.json"

    @property
    def segment_path(self) -> str:
        return f"segments/{self.id}{BACKENDS[self.backend]}"

    @property
    def size(self) -> int:
        return sum(file["size"] for file in self.files.values())

    def written_name(self, feature: str) -> str:
        """The name of a feature's array in the segment."""
        old_names = {new: old for old, new in RENAMED.items()} if self.format < FORMAT else {}
        return old_names.get(feature, feature)

    @cached_property
    def as_written(self) -> Manifest:
        """With each plain array under its path in the segment, for a back end."""
        arrays: dict[str, ArrayInfo] = {}
        for feature, array in self.arrays.items():
            if array.sparse:
                arrays |= {f"{feature}/{name}": part for name, part in array.parts.items()}
            else:
                arrays[self.written_name(feature)] = array
        return replace(self, arrays=arrays)

    @property
    def layout(self) -> object:
        """Equal for segments that hold the same features, layers and types."""
        arrays = frozenset((name, array.layers, array.dtype) for name, array in self.arrays.items())
        return self.length, self.derivation, arrays

    @property
    def features(self) -> list[str]:
        """The names of its arrays, less those that every segment of its kind has."""
        return [name for name in self.arrays if not feature_named(name).implicit]

    @cached_property
    def _offsets(self) -> dict[str, np.ndarray]:
        return {}

    def offsets(self, feature: str) -> np.ndarray:
        """[key + 1]: where each key's rows begin in the feature's array."""
        if feature not in self._offsets:
            self._offsets[feature] = np.concatenate(
                [[0], np.cumsum(feature_named(feature).rows(self.counts))]
            )
        return self._offsets[feature]

    def planes(self, feature: str, layers: Sequence[int], pooling: str | None = None) -> list[int]:
        """The numbers of some layers' planes in an array; by default with every pooling."""
        poolings = feature_named(feature).poolings
        each = len(poolings) or 1
        inner = [poolings.index(pooling)] if pooling else range(each)
        return [
            self.arrays[feature].layers.index(layer) * each + plane
            for layer in layers
            for plane in inner
        ]

    def record(self) -> dict[str, Any]:
        arrays = {feature: array.record() for feature, array in self.arrays.items()}
        plain = {
            "keys": self.keys.tobytes().hex(),
            "counts": self.counts.tolist(),
            "arrays": arrays,
        }
        return as_record(self) | plain

    @classmethod
    def parse(cls, record: Any) -> Manifest:
        record = current_manifest(record)
        check_ids(record["id"], record["model"])
        check(record["backend"] in BACKENDS, "unknown back end")
        check(record["kind"] in KEY_KINDS, "unknown kind")
        check_range(record["format"], 1, FORMAT, "the format")
        check_range(record["length"], 0, MAX_TOKENS, "the padded length")
        keys = np.frombuffer(bytes.fromhex(record["keys"]), KEY)
        counts = np.array(record["counts"], np.int64)
        check(keys.shape == counts.shape and len(keys), "keys and counts differ in number")
        check(counts.min() >= 1 and counts.max() <= MAX_TOKENS, "a count is out of range")
        for path, file in record["files"].items():
            is_inside = path.startswith(f"segments/{record['id']}.") and ".." not in path
            check(is_inside, "a file lies elsewhere")
            check_range(file["size"], 0, 2**50, "a file's size")
        size = sum(file["size"] for file in record["files"].values())
        arrays = {}
        for name, given in record["arrays"].items():
            feature = feature_named(name)
            check(feature.name == name and feature.kind == record["kind"], "a misplaced array")
            arrays[name] = _parse_array(feature, given, counts)
            check(arrays[name].least_bytes <= size, "an array is larger than its files")
        if record.get("derivation", "") != "":
            check_ids(record["derivation"])
        else:
            check(not any(array.sparse for array in arrays.values()), "a misplaced sparse array")
        check(arrays and arrays.keys() >= implicit(record["kind"]).keys(), "an array is missing")
        return cls(**known_fields(cls, record, keys=keys, counts=counts, arrays=arrays))


def _parse_array(feature: Feature, record: Any, counts: np.ndarray) -> ArrayInfo:
    layers = parse_layers(record["layers"])
    rows = int(feature.rows(counts).sum())
    array = ArrayInfo(
        **known_fields(ArrayInfo, record, layers=layers, shape=tuple(record["shape"]))
    )
    check(array.dtype in feature.dtypes, "unknown type")
    check(layers and layers == feature.layers_among(layers), "impossible layers")
    check(array.shape[:-1] == (*feature.planes(layers), rows), "a shape is wrong")
    check_range(array.shape[-1], 1, MAX_WIDTH, "a width")
    check_range(array.chunk_rows, 1, 2**30 if array.sparse else rows, "a chunk's height")
    if array.sparse:
        check_range(array.nonzeros, 0, 2**48, "the number of values")
        check(array.dtype == "float32", "a sparse array is not float32")
    check(not array.compact or array.chunk_rows <= feature.chunk_rows, "a chunk is too high")
    return array
