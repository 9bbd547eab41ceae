"""The read API: a store, and a view of one model's features of one text column."""

from __future__ import annotations

import os
import secrets
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import pandas as pd

from layerbank.data.table import parse_spans, select
from layerbank.errors import LayerbankError, MissingFeatureError
from layerbank.messages import spell_layers
from layerbank.options import SITES, common, names_keywords, parse_where
from layerbank.store import format as stored
from layerbank.store._catalog import Catalog
from layerbank.store._naming import choose_models
from layerbank.store._neighbours import neighbours
from layerbank.store._reader import FeatureReader, choose, widen
from layerbank.store._shuffled import batches
from layerbank.store._spans import Spans, by_span
from layerbank.store._top import top
from layerbank.store._vectors import choose_pooling, padded, vectors
from layerbank.store.format import ATTENTION, FEATURES, HIDDEN, DatasetInfo, ModelInfo
from layerbank.store.places import Location

Name = str | os.PathLike[str]  # a local model is named by its folder

_DASK_CHUNK_BYTES = 128 * 2**20
_FEATURE_NAMES = [name for name, one in FEATURES.items() if not one.implicit]


class Store:
    """A store as it stood when it was opened. Open it again to see later extractions."""

    def __init__(self, store: str | os.PathLike[str]) -> None:
        self._location = Location.parse(store).path
        self._token = secrets.token_hex(8)
        # The records by which a worker tells this store from an old copy.
        self._landmarks: frozenset[str] = frozenset()
        manifests, others = self._catalog.paths
        self._landmarks = frozenset(manifests[-1:] + others)

    @cached_property
    def _catalog(self) -> Catalog:
        catalog = Catalog(Location(self._location).files(), lazy=True)
        if lacking := self._landmarks.difference(*catalog.paths):
            raise LayerbankError(
                f"The store at {self.location} is not the one that the job was started on: it "
                f"lacks {min(lacking)}. It is another copy, or was changed since. Every worker "
                "must see the same files at that path."
            )
        return catalog

    @property
    def location(self) -> str:
        """The path, or the URL without its password."""
        return Location(self._location).name

    @property
    def models(self) -> list[str]:
        """The models' labels."""
        return [info.label for info in self._catalog.models.values()]

    @property
    def datasets(self) -> list[str]:
        """The datasets' names."""
        return sorted(self._catalog.datasets)

    @names_keywords
    def views(
        self,
        models: Name | Sequence[Name] | None = None,
        dataset: str | None = None,
        column: str = "sentence",
        *,
        where: common.Where = None,
        site: str = "hidden",
    ) -> list[View]:
        """One view for each model named, or for each that was extracted for the dataset."""
        chosen = self._catalog.choose_dataset(dataset)
        table = self._catalog.stored_table(chosen)  # which checks the number of rows
        rows = rows_where(table.frame, where) if where else np.arange(chosen.rows)
        infos = choose_models(self._catalog, as_names(models), chosen.name)
        if site not in SITES:  # only then must the manifests be read
            choose(site, self._catalog.sites(infos), "site")
        return [View(self, info, chosen, column, rows, site)._checked() for info in infos]

    @names_keywords
    def view(
        self,
        model: Name | None = None,
        dataset: str | None = None,
        column: str = "sentence",
        *,
        where: common.Where = None,
        site: str = "hidden",
    ) -> View:
        """One model's features of one text column of a dataset. Its vectors are those of `site`."""
        views = self.views([model] if model else None, dataset, column, where=where, site=site)
        if len(views) > 1:
            raise self._catalog.no_choice("model", "-m", None, [view.model for view in views])
        return views[0]

    def __fspath__(self) -> str:
        """So that an open store can be given wherever its location can."""
        return self._location

    def __repr__(self) -> str:
        return (
            f"<layerbank store {self.location!r}: models {self.models}, datasets {self.datasets}>"
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (self._location, self._token, self._landmarks)


@lru_cache(maxsize=2)
def _unpickled(location: str, token: str, landmarks: frozenset[str]) -> Store:
    """A store that is opened at its first use, and only once for all the tasks of a worker.

    An error while Dask unpickles a task would end the worker, so nothing is read here.
    """
    store = Store.__new__(Store)
    store._location = location
    store._token = token
    store._landmarks = landmarks
    return store


class View:
    """One model's features of some rows.

    Its `len(view)` rows are numbered from 0, and layers by the model's own numbers. Values come as
    float32.
    """

    def __init__(
        self,
        store: Store,
        info: ModelInfo,
        dataset: DatasetInfo,
        column: str,
        rows: np.ndarray,
        site: str,
    ) -> None:
        self._store = store
        self._info = info
        self._dataset = dataset
        self._column = column
        self._rows = rows
        self._site = site

    @cached_property
    def _reader(self) -> FeatureReader:
        return FeatureReader(
            location=self._store.location,
            catalog=self._store._catalog,
            info=self._info,
            dataset=self._dataset,
            name=self._column,
            rows=self._rows,
            site=self._site,
        )

    def _checked(self) -> View:
        """The view with its site's width, if its column and its site are stored."""
        reader = self._reader
        choose(
            self.column, reader.table.text_names, f"text column in dataset {self.dataset!r} named"
        )
        if self.site == "hidden":
            return self
        width = reader.catalog.width(self.info.id, self.site)
        if width and self.layers:
            info = replace(self.info, width=width)
            return View(self._store, info, self._dataset, self.column, self._rows, self.site)
        # A store that does without token states is not told to add a site's, which can be huge.
        unit = HIDDEN if reader.stored_layers(HIDDEN) else stored.POOLED
        feature = unit.at(self.site)
        if derived := reader.catalog.derived(self.info.id, self.site):
            raise reader.missing(stored.POOLED.at(self.site), list(derived))
        extracted = feature.layers_among(reader.layers_at("hidden"), self.info)
        raise reader.missing(feature, extracted or feature.layers_among(range(self.info.depth + 1)))

    def __len__(self) -> int:
        return len(self._rows)

    def __repr__(self) -> str:
        return (
            f"<layerbank view of {self.dataset!r}, column {self.column!r}: {len(self):,} rows, "
            f"model {self.model!r}, layers {spell_layers(self.layers) or 'none'}, "
            f"width {self.info.width}, site {self.site}>"
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return View, (self._store, self._info, self._dataset, self.column, self._rows, self.site)

    @property
    def store(self) -> Store:
        """The whole store that the view is of."""
        return self._store

    @property
    def info(self) -> ModelInfo:
        """The model's record, with the `width` of the view's site."""
        return self._info

    @property
    def model(self) -> str:
        """The model's label."""
        return self._info.label

    @property
    def dataset(self) -> str:
        """The dataset's name."""
        return self._dataset.name

    @property
    def dataset_hash(self) -> str:
        """The id of the dataset's table, which changes with any of its cells."""
        return self._dataset.table

    @property
    def column(self) -> str:
        """The text column whose features are read."""
        return self._column

    @property
    def site(self) -> str:
        """Where the vectors come from: `hidden`, another part of each layer, or a derived site."""
        return self._site

    @property
    def rows(self) -> np.ndarray:
        """The position of each row in the stored table."""
        return self._rows.copy()

    @cached_property
    def table(self) -> pd.DataFrame:
        """The view's rows of the dataset, as a DataFrame of strings."""
        return self._reader.table.frame.iloc[self._rows].reset_index(drop=True)

    @property
    def valid(self) -> np.ndarray:
        """[row]: False where the row was skipped for this model, or has no text in this column."""
        return self._reader.valid.copy()

    @property
    def skipped(self) -> dict[int, str]:
        """The reason for each row that was skipped for this model."""
        reasons = self._reader.reasons
        return {
            int(i): reasons[self._rows[i]]
            for i in np.flatnonzero(np.isin(self._rows, list(reasons)))
        }

    @property
    def layers(self) -> tuple[int, ...]:
        """The layers that were extracted. Attention is there for those from 1 on."""
        return self._reader.layers

    def take(self, rows: Sequence[int] | np.ndarray) -> View:
        """A view of some rows, given as positions or as a mask."""
        chosen = np.asarray(rows) if len(rows) else np.empty(0, np.int64)
        return View(
            self._store, self._info, self._dataset, self.column, self._rows[chosen], self.site
        )

    def with_column(self, column: str) -> View:
        """The same rows in another text column, such as `paraphrase`."""
        return View(
            self._store, self._info, self._dataset, column, self._rows, self.site
        )._checked()

    def has(self, feature: str) -> bool:
        """Whether every valid row has the feature at every extracted layer."""
        try:
            self.require(feature)
        except MissingFeatureError:
            return False
        return True

    def require(self, feature: str, layers: Sequence[int] | None = None) -> None:
        """Raise MissingFeatureError unless the feature is at `layers`, or at all extracted."""
        choose(feature, _FEATURE_NAMES, "feature")
        self._reader.require(FEATURES[feature].at(self.site), layers)

    def tokens(self, i: int) -> list[str]:
        """The row's tokens, special ones included."""
        return self._reader.spelt(self._reader.tokens(i)[:, stored.TOKEN_ID])

    def token_spans(self, i: int) -> list[tuple[int, int]]:
        """Each token's character offsets; (0, 0) for a special one."""
        return [
            (start, stop)
            for start, stop in self._reader.tokens(i)[:, [stored.START, stored.STOP]].tolist()
        ]

    def special(self, i: int) -> np.ndarray:
        """[token]: True for the tokens that the tokenizer added, such as [CLS]."""
        return self._reader.tokens(i)[:, stored.SPECIAL] != 0

    def word_spans(self, i: int) -> list[tuple[int, int]]:
        """The character offsets of the corpus's own words, or else of those between white space."""
        column, position = self._reader.cell(i)
        return list(column.word_spans([position])[0])

    def target_tokens(self, i: int) -> list[np.ndarray]:
        """For each target, the positions of its tokens."""
        column, position = self._reader.cell(i)
        return stored.overlapping(self._reader.tokens(i), parse_spans(column.spans.iat[position]))

    def hidden(self, i: int, layers: Sequence[int] | None = None) -> np.ndarray:
        """[layer, token, width]. Layer 0 is the embedding output. Other sites begin at 1.

        A derived site has only the layers that were derived.
        """
        return self._reader.row(HIDDEN.at(self.site), i, layers)

    def attention(self, i: int, layers: Sequence[int] | None = None) -> np.ndarray:
        """[layer, head, query, key]. The first layer is 1. A hybrid model has only some layers."""
        return _square(self._reader.row(ATTENTION, i, layers))

    def words(self, i: int, layers: Sequence[int] | None = None) -> np.ndarray:
        """[layer, word, width]: the mean of each word's tokens, or NaN for a word without any."""
        hidden = self.hidden(i, layers)
        tokens = self._reader.tokens(i)
        spans = Spans.of(np.zeros(1, int), [self.word_spans(i)])
        words = by_span(tokens, np.array([0, len(tokens)]), spans)
        return np.stack([words.means(states) for states in hidden])

    def neighbours(self, i: int, word: int, layer: int, k: int = 10) -> pd.DataFrame:
        """The `k` other words closest to a word of row `i`: row, word, text and cosine."""
        return neighbours(self._reader, i, word, layer, k, self._reader.words)

    def top(self, layer: int, dimension: int, k: int = 20) -> pd.DataFrame:
        """The `k` tokens with a dimension's largest values: row, position, token and value.

        Special tokens are left out, and so is a causal model's first token if nothing precedes it.
        At a sparse site only values other than zero count, so there can be fewer than `k`.
        """
        return top(self._reader, layer, dimension, k)

    def surprisal(self, i: int) -> np.ndarray:
        """[token], in bits. NaN for special tokens, and for a first token that follows nothing."""
        return self._reader.row(stored.SURPRISAL, i, None)[0, :, 0]

    def lens(self, i: int, layers: Sequence[int] | None = None) -> np.ndarray:
        """[layer, token]: the surprisal, in bits, if the model stopped at each layer from 0."""
        return self._reader.row(stored.LENS, i, layers)[..., 0]

    def guesses(self, i: int, layers: Sequence[int] | None = None) -> pd.DataFrame:
        """Each layer's five likeliest tokens: layer, position, rank, token and probability."""
        chosen = np.array(self._reader.checked_layers(stored.GUESSES, layers))
        ids = self._reader.row(stored.GUESSES, i, layers)  # [layer, position, rank]
        probabilities = self._reader.row(stored.CHANCES, i, layers)
        guessed = ids >= 0
        layer, position, rank = np.nonzero(guessed)
        vocabulary = self._store._catalog.vocabulary(self.info)
        # A head can have more rows than the tokenizer has tokens.
        tokens = [vocabulary[token] if token < len(vocabulary) else "" for token in ids[guessed]]
        return pd.DataFrame(
            {
                "layer": chosen[layer],
                "position": position,
                "rank": rank + 1,
                "token": pd.Series(tokens, dtype=str),
                "probability": probabilities[guessed],
            }
        )

    def attribution(self, i: int, layers: Sequence[int] | None = None) -> np.ndarray:
        """[layer, part, token], from layer 1: what each head, and last the MLP, adds to a logit."""
        return self._reader.row(stored.ATTRIBUTION, i, layers).swapaxes(1, 2)

    def pooled(self, layer: int, pooling: str | None = None) -> np.ndarray:
        """[row, width], with NaN in invalid rows.

        `pooling` is mean, first, last or content. The default is content for a causal model, and
        else mean.
        """
        return vectors(self._reader, layer, choose_pooling(self.info, pooling))

    def targets(self, layer: int, kind: str = "contextual") -> np.ndarray:
        """[row, target, width], with NaN where a row has fewer. Static vectors have no layer."""
        choose(kind, stored.TARGET_KINDS, "kind of target vector")
        return vectors(self._reader, layer, kind)

    def padded(self, layer: int, length: int) -> np.ndarray:
        """[row, position, width]: the states of each row when it is padded to `length` tokens."""
        return padded(self._reader, layer, length)

    def iter_attention(self, layer: int) -> Iterator[tuple[int, np.ndarray]]:
        """Yield each valid row with its [head, query, key], in the order fastest to read."""
        for rows, values, starts, sizes in self._reader.blocks(ATTENTION, layer):
            cells = widen(values[0])
            for row, start, size in np.column_stack([rows, starts, sizes]).tolist():
                yield row, _square(cells[start : start + size])

    @property
    def offsets(self) -> np.ndarray:
        """[row + 1]: where each row's tokens begin in `to_dask`. An invalid row has none."""
        return self._reader.offsets

    def batches(
        self,
        layer: int,
        size: int,
        *,
        seed: int = 0,
        part: tuple[int, int] = (0, 1),
        positions: bool = False,
    ) -> Iterator[Any]:
        """Yield [size, width] of shuffled token vectors, until each has come once.

        Special tokens are left out, and so is a causal model's first token if nothing precedes it.
        `part=(k, n)` gives the k-th of n disjoint shares, counted from 0. With `positions`, each
        batch is a tuple: the vectors, their rows and their positions among the rows' tokens.
        """
        shuffled = batches(self._reader, layer, size, seed, part)
        return shuffled if positions else (batch[0] for batch in shuffled)

    def to_dask(self, layer: int) -> Any:
        """A lazy Dask array [all tokens, width] of token vectors, in row order."""
        import dask.array

        self._reader.require(HIDDEN.at(self.site), [layer])
        chunk_tokens = max(_DASK_CHUNK_BYTES // (4 * self.info.width), 1)
        chunk_of_row = self.offsets[:-1] // chunk_tokens
        cuts = np.flatnonzero(np.diff(chunk_of_row)) + 1
        chunks = []
        for rows in np.split(np.arange(len(self)), cuts):
            part = self.take(rows)
            read = dask.delayed(_all_tokens, pure=False)(part, layer)
            shape = int(part.offsets[-1]), self.info.width
            chunks.append(dask.array.from_delayed(read, shape, np.float32))
        return dask.array.concatenate(chunks)


def as_names(names: Name | Sequence[Name] | None) -> tuple[str, ...]:
    """An argument that takes several names also takes one by itself."""
    several = [names] if isinstance(names, str | os.PathLike) else names
    try:
        return tuple(
            dict.fromkeys(os.fspath(name) for name in (() if several is None else several))
        )
    except TypeError:
        raise LayerbankError(f"Give a name or a list of names, not {names!r}.") from None


def rows_where(table: pd.DataFrame, where: common.Where) -> np.ndarray:
    """The positions of the rows that meet a dict of conditions, or some as `--where` takes them."""
    if where is None or isinstance(where, Mapping):
        return select(table, where)
    try:
        conditions = parse_where([where] if isinstance(where, str) else where)
    except (ValueError, TypeError, AttributeError):
        raise LayerbankError(
            f"where= must be a dict such as {{'label': 'literal'}}, not {where!r}."
        ) from None
    return select(table, conditions)


def reader_of(view: View) -> FeatureReader:
    """For the rest of this package. It is no attribute, since all of those are public."""
    return view._reader


def _square(cells: np.ndarray) -> np.ndarray:
    """[..., cell, head] to [..., head, query, key]"""
    tokens = round(cells.shape[-2] ** 0.5)
    return cells.swapaxes(-1, -2).reshape(*cells.shape[:-2], -1, tokens, tokens)


def _all_tokens(view: View, layer: int) -> np.ndarray:
    return vectors(reader_of(view), layer, "token")
