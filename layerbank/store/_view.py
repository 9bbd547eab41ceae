"""The read API: one model's features of one text column of a dataset."""

from __future__ import annotations

import operator
import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from layerbank.data.table import parse_spans
from layerbank.errors import LayerbankError, MissingFeatureError
from layerbank.spelling import spell_layers
from layerbank.store._blocks import Block, read_blocks, runs, widen
from layerbank.store._missing import missing_feature
from layerbank.store.format._coverage import Places
from layerbank.store.format._features import FEATURES, POOLED
from layerbank.store.format._keys import PADDED_COLUMNS, overlapping
from layerbank.store.format._records import (
    DatasetInfo,
    ModelInfo,
    damaged,
    vocabulary_path,
)

if TYPE_CHECKING:
    from layerbank.store._store import Store

TARGET_KINDS = tuple(name for name, feature in FEATURES.items() if feature.kind == "target")
_FEATURES = tuple(name for name, feature in FEATURES.items() if not feature.implicit)
_DASK_CHUNK_BYTES = 128 * 2**20


def _choose(value: str, allowed: Sequence[str], what: str) -> None:
    if value not in allowed:
        raise LayerbankError(f"There is no {what} {value!r}. Choose from: {', '.join(allowed)}.")


class View:
    """Rows are numbered from 0 within the view. Values come as float32, and layers by the model's numbers."""

    def __init__(
        self, store: Store, info: ModelInfo, dataset: DatasetInfo, column: str, rows: np.ndarray
    ) -> None:
        self._store, self._info, self._dataset, self._rows = store, info, dataset, rows
        self._catalog = store._catalog
        self._coverage = self._catalog.coverage(info.id)
        columns = self._catalog.columns(dataset)
        _choose(column, list(columns), f"text column in dataset {dataset.name!r} named")
        self._column = columns[column]

    def __len__(self) -> int:
        return len(self._rows)

    def __repr__(self) -> str:
        return (
            f"<layerbank view of {self.dataset!r}, column {self.column!r}: {len(self):,} rows, "
            f"model {self.model!r}, layers {spell_layers(self.layers) or 'none'}, width {self.info.width}>"
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return View, (self._store, self._info, self._dataset, self.column, self._rows)

    @property
    def store(self) -> Store:
        return self._store

    @property
    def info(self) -> ModelInfo:
        return self._info

    @property
    def model(self) -> str:
        return self._info.label

    @property
    def dataset(self) -> str:
        return self._dataset.name

    @property
    def dataset_hash(self) -> str:
        return self._dataset.table

    @property
    def column(self) -> str:
        return self._column.name

    @property
    def rows(self) -> np.ndarray:
        """The position of each row in the stored table."""
        return self._rows.copy()

    @cached_property
    def table(self) -> pd.DataFrame:
        return self._column.table.iloc[self._rows].reset_index(drop=True)

    @property
    def valid(self) -> np.ndarray:
        """[row]: False where the row was skipped for this model, or has no text in this column."""
        return self._valid.copy()

    @cached_property
    def _valid(self) -> np.ndarray:
        return self._catalog.kept(self.info.id, self._dataset)[self._rows] & self._column.has_text[self._rows]

    @property
    def skipped(self) -> dict[int, str]:
        """The reason for each row that was skipped for this model."""
        reasons = self._catalog.skipped(self.info.id, self._dataset)
        return {int(i): reasons[self._rows[i]] for i in np.flatnonzero(np.isin(self._rows, list(reasons)))}

    @cached_property
    def layers(self) -> tuple[int, ...]:
        """The layers that were extracted. Attention is there for those from 1 on."""
        asked = self._catalog.asked(self.info.id, self.dataset_hash)
        if asked:
            return tuple(sorted({layer for done in asked for layer in done.layers}))
        keys = self._column.keys("text", self._rows[self._valid])
        located = self._coverage.locate(keys, "pooled", range(self.info.depth + 1))
        return tuple(sorted(layer for layers, places in located if places.found.all() for layer in layers))

    def take(self, rows: Sequence[int] | np.ndarray) -> View:
        """A view of some rows, given as positions or as a mask."""
        chosen = np.asarray(rows) if len(rows) else np.empty(0, np.int64)
        return View(self._store, self._info, self._dataset, self.column, self._rows[chosen])

    def with_column(self, column: str) -> View:
        """The same rows in another text column, such as `paraphrase`."""
        return View(self._store, self._info, self._dataset, column, self._rows)

    def has(self, feature: str) -> bool:
        """Whether every valid row has the feature at every extracted layer."""
        _choose(feature, _FEATURES, "feature")
        try:
            self.require(feature)
        except MissingFeatureError:
            return False
        return True

    def require(self, feature: str, layers: Sequence[int] | None = None) -> None:
        """Raise MissingFeatureError unless the feature is there, by default at every extracted layer."""
        _choose(feature, _FEATURES, "feature")
        wanted = (
            FEATURES[feature].layers_among(self.layers) if layers is None else self._layers(feature, layers)
        )
        wanted = wanted or self._layers(feature, None)
        if FEATURES[feature].kind == "pad":
            self._locate(feature, wanted, self._shorter_than(self._longest), self._longest)
        else:
            self._locate(feature, wanted, self._having(feature))

    def tokens(self, i: int) -> list[str]:
        """The row's tokens, special ones included."""
        vocabulary = self._catalog.vocabulary(self.info)
        ids = self._tokens(i)[:, 0]
        if ids.max() >= len(vocabulary):
            raise damaged(self._catalog.files.name(vocabulary_path(self.info.id)), "is cut short")
        return [vocabulary[token] for token in ids]

    def token_spans(self, i: int) -> list[tuple[int, int]]:
        """Each token's character offsets; (0, 0) for a special one."""
        return [(start, stop) for start, stop in self._tokens(i)[:, 1:3].tolist()]

    def special(self, i: int) -> np.ndarray:
        """[token]: True for the tokens that the tokenizer added, such as [CLS]."""
        return self._tokens(i)[:, 3] != 0

    def word_spans(self, i: int) -> list[tuple[int, int]]:
        """The character offsets of the words between white space."""
        return [match.span() for match in re.finditer(r"\S+", self._column.texts.iat[self._rows[i]])]

    def target_tokens(self, i: int) -> list[np.ndarray]:
        """For each target, the positions of its tokens."""
        return overlapping(self._tokens(i), parse_spans(self._column.spans.iat[self._rows[i]]))

    def hidden(self, i: int, layers: Sequence[int] | None = None) -> np.ndarray:
        """[layer, token, width]. Layer 0 is the embedding output."""
        return self._read_row("hidden", i, layers)

    def attention(self, i: int, layers: Sequence[int] | None = None) -> np.ndarray:
        """[layer, head, query, key]. The first layer is 1."""
        return _square(self._read_row("attention", i, layers))

    def words(self, i: int, layers: Sequence[int] | None = None) -> np.ndarray:
        """[layer, word, width]: the mean of each word's tokens, or NaN for a word that has none."""
        hidden, words = self.hidden(i, layers), overlapping(self._tokens(i), self.word_spans(i))
        vectors = np.full((len(hidden), len(words), hidden.shape[-1]), np.nan, np.float32)
        for word, tokens in enumerate(words):
            if len(tokens):
                vectors[:, word] = hidden[:, tokens].mean(axis=1)
        return vectors

    def pooled(self, layer: int, pooling: str = "mean") -> np.ndarray:
        """[row, width], with NaN in invalid rows. `pooling` is mean, first or last."""
        _choose(pooling, POOLED.poolings, "pooling")
        blocks = self._blocks("pooled", layer, self._having("pooled"), pooling=pooling)
        vectors = self._unfilled(self.info.width, missing=~self._valid)
        _scatter(blocks, vectors, np.arange(len(self)))
        return vectors

    def targets(self, layer: int, kind: str = "contextual") -> np.ndarray:
        """[row, target, width], with NaN where a row has fewer. Static vectors are the same at any layer."""
        _choose(kind, TARGET_KINDS, "kind of target vector")
        blocks = self._blocks(kind, layer, self._having(kind))
        # As many targets as any row of the dataset has, so that parts of a view agree in shape.
        most, width = int(self._column.target_counts.max()), self.info.width_of(kind)
        counts = self._column.target_counts[self._rows] * self._valid
        vectors = self._unfilled(width, missing=np.arange(most) >= counts[:, None])
        _scatter(blocks, vectors.reshape(-1, width), np.arange(len(self)) * most)
        return vectors

    def padded(self, layer: int, length: int) -> np.ndarray:
        """[row, position, width]: the states of each row when it is padded to `length` tokens."""
        counts, width = np.diff(self.offsets), self.info.width
        if not counts.max(initial=0) <= length <= self._longest:
            raise LayerbankError(
                f"The padded length must be from {counts.max(initial=0)} to {self._longest}."
            )
        real = self._blocks("hidden", layer, self._having("hidden"))
        pads = self._blocks("pad_states", layer, self._shorter_than(length), length=length)
        states = self._unfilled(length * width, missing=~self._valid).reshape(-1, width)
        starts = np.arange(len(self)) * length
        _scatter(real, states, starts)
        _scatter(pads, states, starts + counts, most=length - counts)
        return states.reshape(len(self), length, width)

    def iter_attention(self, layer: int) -> Iterator[tuple[int, np.ndarray]]:
        """Yield each valid row with its [head, query, key], in the order that is fastest to read."""
        for rows, block in self._blocks("attention", layer, self._having("attention")):
            cells = widen(block.values[0])
            for row, start, size in zip(
                rows.tolist(), block.starts.tolist(), block.sizes.tolist(), strict=True
            ):
                yield row, _square(cells[start : start + size])

    @property
    def offsets(self) -> np.ndarray:
        """[row + 1]: where each row's tokens begin in `to_dask`. An invalid row has none."""
        return np.concatenate([[0], np.cumsum(np.maximum(self._token_places.counts, 0))])

    def to_dask(self, layer: int) -> Any:
        """A lazy Dask array [all tokens, width] of hidden states, in row order."""
        import dask.array

        self.require("hidden", [layer])
        offsets, width = self.offsets, self.info.width
        cuts = np.flatnonzero(np.diff(offsets[:-1] // max(_DASK_CHUNK_BYTES // (4 * width), 1))) + 1
        parts = []
        for rows in np.split(np.arange(len(self)), cuts):
            part = self.take(rows)
            read = dask.delayed(_all_tokens, pure=False)(part, layer)
            parts.append(dask.array.from_delayed(read, (int(part.offsets[-1]), width), np.float32))
        return dask.array.concatenate(parts)

    def _unfilled(self, width: int, missing: np.ndarray) -> np.ndarray:
        vectors = np.empty((*missing.shape, width), np.float32)
        vectors[missing] = np.nan
        return vectors

    def _layers(self, feature: str, layers: Sequence[int] | None) -> tuple[int, ...]:
        every = FEATURES[feature].layers_among(tuple(range(self.info.depth + 1)))
        if layers is None or not FEATURES[feature].layered:
            return every
        chosen = tuple(map(operator.index, np.atleast_1d(np.asarray(layers, object))))
        if not chosen or not set(chosen) <= set(every):
            raise LayerbankError(
                f"{self.model} has {feature} layers {spell_layers(every)}, so {list(chosen)} cannot be read."
            )
        return chosen

    def _having(self, feature: str) -> np.ndarray:
        """The rows that should have the feature."""
        kind = FEATURES[feature].kind
        if kind == "target" and not self._column.target_counts.any():
            raise MissingFeatureError(
                f"Dataset {self.dataset!r} has no targets in column {self.column!r}. "
                "Give it a `target` or `spans` column, and run `layerbank extract` again."
            )
        return np.flatnonzero(self._valid & self._column.has(kind)[self._rows])

    def _shorter_than(self, length: int) -> np.ndarray:
        return np.flatnonzero(self._valid & (np.diff(self.offsets) < length))

    @property
    def _longest(self) -> int:
        _choose(self.column, PADDED_COLUMNS, "column with pad states named")
        return self._catalog.pad_length(self.info.id, self._dataset)

    def _locate(
        self, feature: str, layers: Sequence[int], rows: np.ndarray, length: int = 0
    ) -> list[tuple[list[int], Places]]:
        keys = self._column.keys(FEATURES[feature].kind, self._rows[rows])
        located = self._coverage.locate(keys, feature, layers, length=length)
        lacking = [layer for alike, places in located if not places.found.all() for layer in alike]
        if lacking:
            skipped = bool(self._catalog.skipped(self.info.id, self._dataset))
            raise missing_feature(self, feature, lacking, skipped=skipped)
        return located

    def _blocks(
        self, feature: str, layer: int, rows: np.ndarray, length: int = 0, pooling: str | None = None
    ) -> Iterator[tuple[np.ndarray, Block]]:
        """Raises at once if the feature is missing; reads as the result is consumed."""
        ((layers, places),) = self._locate(feature, self._layers(feature, [layer]), rows, length)
        blocks = read_blocks(self._catalog, self.info.id, feature, layers, places, pooling)
        return ((rows[block.positions], block) for block in blocks)

    def _check_row(self, i: int) -> None:
        if not self._valid[i]:
            reason = self.skipped.get(i % len(self), f"its {self.column} is empty")
            raise LayerbankError(f"Row {i} has no features for {self.model}: {reason}")

    def _read_row(self, feature: str, i: int, layers: Sequence[int] | None) -> np.ndarray:
        self._check_row(i)
        chosen = self._layers(feature, layers)
        planes: dict[int, np.ndarray] = {}
        for alike, places in self._locate(feature, sorted(set(chosen)), np.array([i])):
            (block,) = read_blocks(self._catalog, self.info.id, feature, alike, places)
            planes.update(zip(alike, widen(block.values), strict=True))
        return np.stack([planes[layer] for layer in chosen])

    @cached_property
    def _token_places(self) -> Places:
        rows = self._having("tokens")
        ((_, found),) = self._locate("tokens", [0], rows)
        places = np.full((3, len(self)), -1, np.int64)
        places[:, rows] = found.segments, found.entries, found.counts
        return Places(*places)

    def _tokens(self, i: int) -> np.ndarray:
        """[token, (id, start, stop, special)]"""
        self._check_row(i)
        try:
            places, position = self._token_places, i
        except MissingFeatureError:  # other rows may be missing, while this one is there
            places, position = self._locate("tokens", [0], np.array([i]))[0][1], 0
        manifest = self._coverage.manifests[places.segments[position]]
        start = manifest.offsets("tokens")[places.entries[position]]
        return self._catalog.tokens(manifest)[start : start + places.counts[position]]


def _square(cells: np.ndarray) -> np.ndarray:
    """[..., cell, head] to [..., head, query, key]"""
    tokens = round(cells.shape[-2] ** 0.5)
    return cells.swapaxes(-1, -2).reshape(*cells.shape[:-2], -1, tokens, tokens)


def _scatter(
    blocks: Iterator[tuple[np.ndarray, Block]],
    into: np.ndarray,
    starts: np.ndarray,
    most: np.ndarray | None = None,
) -> None:
    """Copy each row's vectors, or the first `most` of them, to `into[starts[row]:]`."""
    for rows, block in blocks:
        sizes = block.sizes if most is None else np.minimum(block.sizes, most[rows])
        sources, targets = runs(block.starts, sizes), runs(starts[rows], sizes)
        for first in range(0, len(sources), 128):  # steps that stay in the processor's cache
            into[targets[first : first + 128]] = widen(block.values[0][sources[first : first + 128]])


def _all_tokens(view: View, layer: int) -> np.ndarray:
    offsets = view.offsets
    states = np.empty((offsets[-1], view.info.width), np.float32)
    _scatter(view._blocks("hidden", layer, view._having("hidden")), states, offsets)
    return states
