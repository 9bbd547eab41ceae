"""Finding and reading one model's stored features for some rows of a text column."""

from __future__ import annotations

import operator
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, cast

import numpy as np

from layerbank.data.table import parse_spans
from layerbank.errors import LayerbankError, MissingFeatureError
from layerbank.messages import spell_layers
from layerbank.options import SITES
from layerbank.store import format as stored
from layerbank.store._catalog import Catalog
from layerbank.store._naming import missing_feature
from layerbank.store._spans import Spans
from layerbank.store._tables import StoredTable
from layerbank.store.format import (
    POOLED,
    TOKENS,
    Column,
    DatasetInfo,
    Feature,
    ModelInfo,
    Places,
)
from layerbank.store.segments import ALL_COLUMNS, Columns, SparseArray

_SUBNORMAL = np.ones(1, np.int32).view(np.float32)
_RESCALE = np.float32(2.0**112)

Located = list[tuple[list[int], Places]]  # as `Coverage.locate` gives it


def widen(values: np.ndarray) -> np.ndarray:
    """Stored float16 values as float32."""
    if values.dtype != np.float16:
        return values
    # The short cut below passes through subnormal numbers, which any library can make a thread read
    # as zero.
    if not (_SUBNORMAL * _RESCALE)[0]:
        return values.astype(np.float32)
    # NumPy converts one value at a time. Moving the bits and rescaling the exponent is exact for
    # all finite values, which are the only ones stored, and several times faster.
    wide = np.left_shift(values.view(np.int16), 13, dtype=np.int32)
    wide &= np.int32(-0x70002000)  # keeps the sign, and clears its copies
    floats = wide.view(np.float32)
    floats *= _RESCALE
    return floats


def choose(value: str, allowed: Collection[str], what: str) -> None:
    if not isinstance(value, str) or value not in allowed:
        raise LayerbankError(f"There is no {what} {value!r}. Choose from: {', '.join(allowed)}.")


def whole_number(value: Any, what: str) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise LayerbankError(f"{what} must be a whole number, not {value!r}.") from None


def _lacking_layers(located: Located) -> list[int]:
    return [layer for alike, places in located if not places.found.all() for layer in alike]


class Block(NamedTuple):
    """What one segment holds of some rows."""

    rows: np.ndarray
    # [plane, entry, width], in the stored type. A text that two rows share is there once.
    # With `sparse`, a CSR matrix [entry, width].
    values: Any
    starts: np.ndarray  # [row]: where its entries begin in `values`
    sizes: np.ndarray  # [row]


@dataclass(frozen=True, eq=False)
class FeatureReader:
    """What is behind a view.

    Its methods take and give positions in `rows`, and features at their site.
    """

    location: str
    catalog: Catalog
    info: ModelInfo  # with the site's width
    dataset: DatasetInfo
    name: str  # of the text column
    rows: np.ndarray  # positions in the stored table
    site: str

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, rows: np.ndarray) -> FeatureReader:
        return replace(self, rows=self.rows[rows])

    @cached_property
    def table(self) -> StoredTable:
        return self.catalog.stored_table(self.dataset)

    @property
    def column(self) -> Column:
        return self.table.columns[self.name]

    def cell(self, i: int) -> tuple[Column, int]:
        """As `column` and `rows[i]`, without reading all of a large table."""
        return self.table.cell(self.name, int(self.rows[whole_number(i, "A row")]))

    @cached_property
    def reasons(self) -> dict[int, str]:
        """Why rows were skipped, by their positions in the stored table."""
        return self.catalog.skipped(self.info.id, self.dataset)

    @cached_property
    def valid(self) -> np.ndarray:
        return self.column.has_text[self.rows] & ~np.isin(self.rows, list(self.reasons))

    @cached_property
    def opens_with_sink(self) -> np.ndarray:
        """[row]: whether its first stored token is the first that a causal model read.

        That token is the attention sink, whose huge state says nothing about the text.
        """
        no_context = (self.column.contexts.iloc[self.rows] == "").to_numpy(bool)
        return no_context & self.info.causal

    def layers_at(self, site: str) -> tuple[int, ...]:
        """The layers that were extracted at a site."""
        pooled = POOLED.at(site)
        asked = self.catalog.asked(self.info.id, self.dataset.table)
        layers = {layer for done in asked if site in done.sites for layer in done.layers}
        if derived := self.catalog.derived(self.info.id, site):
            # Nothing is recorded as asked where only some rows were derived.
            return tuple(sorted(derived.keys() & (layers or self.stored_layers(pooled))))
        if all(done.sites and done.sites.isdisjoint(SITES) for done in asked):
            # Nothing was extracted, but the texts may still be there, from another dataset.
            return self.stored_layers(pooled)
        return pooled.layers_among(sorted(layers), self.info)

    @cached_property
    def is_sparse(self) -> bool:
        return self.catalog.is_sparse(self.info.id, self.site)

    @cached_property
    def layers(self) -> tuple[int, ...]:
        return self.layers_at(self.site)

    def stored_layers(self, feature: Feature) -> tuple[int, ...]:
        """The layers at which every valid row has the feature."""
        every = feature.layers_among(range(self.info.depth + 1), self.info)
        located = self.find(feature, every, self.having(feature))
        layers = set(every) - set(_lacking_layers(located))
        if feature.source and feature.site not in SITES:
            layers.update(self.stored_layers(feature.source))
        return tuple(sorted(layers))

    def checked_layers(self, feature: Feature, layers: Sequence[int] | None) -> tuple[int, ...]:
        """By default, all that the model has, or at a derived site all that were derived."""
        every = feature.layers_among(range(self.info.depth + 1), self.info)
        if not every:
            raise self.missing(feature, ())
        if layers is None and (derived := self.catalog.derived(self.info.id, feature.site)):
            return tuple(sorted(derived))
        if layers is None or not feature.layered:
            return every
        given = np.atleast_1d(np.asarray(layers, object))
        chosen = tuple(whole_number(layer, "A layer") for layer in given)
        if not chosen or not set(chosen) <= set(every):
            absent = spell_layers(set(chosen) - set(every)) or "an empty list"
            raise LayerbankError(
                f"{self.info.label} has {feature.name} layers {spell_layers(every)}, "
                f"so {absent} cannot be read."
            )
        return chosen

    def having(self, feature: Feature, length: int = 0) -> np.ndarray:
        """The rows that should have the feature. `length` is the padded length, for pads."""
        if feature.kind == "pad":
            return np.flatnonzero(self.valid & (np.diff(self.offsets) < length))
        return self.with_targets() if feature.kind == "target" else np.flatnonzero(self.valid)

    def with_targets(self) -> np.ndarray:
        if not self.column.target_counts.any():
            raise MissingFeatureError(
                f"Dataset {self.dataset.name!r} has no targets in column {self.column.name!r}. "
                "Give it a `target` or `spans` column, and run `layerbank extract` again."
            )
        return np.flatnonzero(self.valid & self.column.has("target")[self.rows])

    @cached_property
    def words(self) -> Spans:
        rows = np.flatnonzero(self.valid)
        return Spans.of(rows, self.column.word_spans(self.rows[rows]))

    @property
    def targets(self) -> Spans:
        rows = self.with_targets()
        return Spans.of(rows, map(parse_spans, self.column.spans.iloc[self.rows[rows]].tolist()))

    @property
    def pad_length(self) -> int:
        if self.site != "hidden":
            raise MissingFeatureError(f"The site {self.site} has no pad states. Only hidden has.")
        choose(self.name, stored.PADDED_COLUMNS, "column with pad states named")
        return self.catalog.pad_length(self.info.id, self.dataset)

    def find(
        self, feature: Feature, layers: Sequence[int], rows: np.ndarray, length: int = 0
    ) -> Located:
        keys = self.column.keys(feature.kind, self.rows[rows])
        return self.catalog.coverage(self.info.id).locate(keys, feature.name, layers, length=length)

    def locate(
        self, feature: Feature, layers: Sequence[int], rows: np.ndarray, length: int = 0
    ) -> Located:
        """As `find`, but raises if anything is missing."""
        return self._complete(feature, self.find(feature, layers, rows, length))

    def _complete(self, feature: Feature, located: Located) -> Located:
        if lacking := _lacking_layers(located):
            raise self.missing(feature, lacking)
        return located

    def missing(self, feature: Feature, layers: Sequence[int]) -> MissingFeatureError:
        return missing_feature(
            self.catalog, self.location, self.dataset, self.info, feature, layers, self.layers
        )

    def unstored(self, feature: Feature, layers: Sequence[int], length: int = 0) -> np.ndarray:
        """[row]: True where the feature must be computed from its source. Raises if it cannot."""
        rows = self.having(feature, length)
        unstored = np.zeros(len(self), bool)
        if feature.source is None:
            self.locate(feature, layers, rows, length)
            return unstored
        for alike, places in self.find(feature, layers, rows):
            lacking = rows[~places.found]
            unlike = feature.unlike_source
            if unlike and self.column.matches(unlike, self.rows[lacking]).any():
                raise self.missing(feature, alike)
            try:
                self.locate(feature.source, alike, lacking)
            except MissingFeatureError:
                if feature.obstacle(self.info):
                    raise
                # It takes no more room than its source.
                raise self.missing(feature, alike) from None
            unstored[lacking] = True
        return unstored

    def require(self, feature: Feature, layers: Sequence[int] | None) -> None:
        if layers is None:
            layers = feature.layers_among(self.layers, self.info) or None
        length = self.pad_length if feature.kind == "pad" else 0
        self.unstored(feature, self.checked_layers(feature, layers), length)

    def _read(
        self,
        feature: str,
        layers: Sequence[int],
        places: Places,
        pooling: str | None,
        columns: Columns = ALL_COLUMNS,
        *,
        sparse: bool = False,
    ) -> Iterator[Block]:
        """The blocks' rows are positions in `places`."""
        for manifest, positions in places.by_segment():
            entries, back = np.unique(places.entries[positions], return_inverse=True)
            starts = manifest.offsets(feature)[entries]
            stops = manifest.offsets(feature)[entries + 1]
            planes = manifest.planes(feature, layers, pooling)
            sizes = stops - starts
            array = self.catalog.array(manifest, feature)
            if sparse:
                values = cast(SparseArray, array).read_sparse(planes, starts, stops)
            else:
                values = array.read(planes, starts, stops, columns)
            yield Block(positions, values, (np.cumsum(sizes) - sizes)[back], sizes[back])

    def places(self, feature: Feature, layer: int, rows: np.ndarray, length: int = 0) -> Places:
        """Where one layer of some rows is stored. Raises if any is missing."""
        return self.locate(feature, self.checked_layers(feature, [layer]), rows, length)[0][1]

    def blocks(
        self,
        feature: Feature,
        layer: int,
        length: int = 0,
        pooling: str | None = None,
        columns: Columns = ALL_COLUMNS,
        *,
        sparse: bool = False,
    ) -> Iterator[Block]:
        """One layer of all rows. Raises at once if any is missing, and reads as it is consumed."""
        rows = self.having(feature, length)
        layers = self.checked_layers(feature, [layer])
        places = self.places(feature, layer, rows, length)
        blocks = self._read(feature.name, layers, places, pooling, columns, sparse=sparse)
        return (block._replace(rows=rows[block.rows]) for block in blocks)

    def check_row(self, i: int) -> np.ndarray:
        """Returns the row's key. Raises if the row has no features."""
        column, position = self.cell(i)
        reason = self.reasons.get(self.rows[i])
        if reason is None and not column.texts.iat[position]:
            reason = f"its {self.name} is empty"
        if reason is not None:
            raise LayerbankError(f"Row {i} has no features for {self.info.label}: {reason}")
        return column.text_key(position)

    def _locate_key(self, feature: Feature, layers: Sequence[int], key: np.ndarray) -> Located:
        located = self.catalog.coverage_near(self.info.id, key).locate(key, feature.name, layers)
        if all(places.found[0] for _, places in located):
            return located
        # The index may be out of date, so only the manifests can say that something is missing.
        return self._complete(
            feature, self.catalog.coverage(self.info.id).locate(key, feature.name, layers)
        )

    def row(self, feature: Feature, i: int, layers: Sequence[int] | None) -> np.ndarray:
        """[layer, the text's entries, width]"""
        key = self.check_row(i)
        chosen = self.checked_layers(feature, layers)
        planes: dict[int, np.ndarray] = {}
        for alike, places in self._locate_key(feature, sorted(set(chosen)), key):
            (block,) = self._read(feature.name, alike, places, None)
            planes.update(zip(alike, widen(block.values), strict=True))
        return np.stack([planes[layer] for layer in chosen])

    def spelt(self, ids: np.ndarray) -> list[str]:
        """The strings of some stored tokens."""
        vocabulary = self.catalog.vocabulary(self.info)
        if ids.max(initial=0) >= len(vocabulary):
            path = stored.vocabulary_path(self.info.id)
            raise stored.damaged(self.catalog.files.name(path), "is cut short")
        return [vocabulary[token] for token in ids]

    @cached_property
    def _token_places(self) -> Places:
        found = self.places(TOKENS, 0, np.flatnonzero(self.valid))
        places = np.full((3, len(self)), -1, np.int64)
        places[:, self.valid] = found.segments, found.entries, found.counts
        return Places(found.manifests, *places)

    @property
    def offsets(self) -> np.ndarray:
        """[row + 1]: where each row's tokens begin among those of all rows."""
        return np.concatenate([[0], np.cumsum(np.maximum(self._token_places.counts, 0))])

    def tokens(self, i: int) -> np.ndarray:
        """A row's token table."""
        places = None
        at = whole_number(i, "A row")
        # In a loop over the rows, it is quicker to have found them all at once.
        if self.catalog.has_all_manifests and self.table.in_memory and self.valid[i]:
            with suppress(MissingFeatureError):  # other rows may be missing while this one is there
                places = self._token_places
        if places is None:
            ((_, places),) = self._locate_key(TOKENS, [0], self.check_row(i))
            at = 0
        manifest = places.manifests[places.segments[at]]
        start = manifest.offsets(TOKENS.name)[places.entries[at]]
        return self.catalog.tokens(manifest)[start : start + places.counts[at]]
