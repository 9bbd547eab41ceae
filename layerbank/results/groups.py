"""Groups: sets of rows that are not independent. Splits, tests and intervals all use them."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable

import numpy as np
import pandas as pd

from layerbank.data.schema import Schema
from layerbank.data.table import find_column
from layerbank.errors import LayerbankError

__all__: list[str] = []

# A text that more than this share of the rows have is a common prompt or a fixed reply.
_COMMON = 1 / 5
_EMPTY = -1  # the code of an empty cell

# Punctuation, spaces, invisible characters, and accents typed alone, such as ` and ´.
_IGNORED_CATEGORIES = ("P", "Z", "C", "Sk")
# Apostrophes that Unicode counts as letters, the minus sign, variation selectors, and the accents
# that uncased tokenizers strip. Other marks stay: in kana and Indic scripts they tell words apart.
_IGNORED = re.compile("[\u02b9-\u02bf\u2212\ufe00-\ufe0f\u0300-\u036f]")


class UnclearGroupsError(LayerbankError):
    """The table does not show which rows are independent."""


def group_column(table: pd.DataFrame, schema: Schema, group: str | None) -> str:
    """The column that gives the groups: that of --group, else the schema's, else "" for none."""
    if group is None:
        return schema.group if _has_several_groups(table, schema) else ""
    column = find_column(table.columns, group, "--group")
    if column in schema.word_columns:
        raise LayerbankError(
            f"A sentence's words stay together, and --group {column} is a word column."
        )
    return column


def groups(table: pd.DataFrame, schema: Schema, group: str | None = None) -> np.ndarray:
    """[row] The number of each row's group, from 0 in order of appearance.

    Rows with no value in `group_column`, and all rows if there is none, are grouped by `linked`.
    """
    column = group_column(table, schema, group)
    if not column:
        return linked(table, schema)
    cells = table[column]
    is_text = column == schema.group and schema.group_is_text
    codes = sentence_codes(cells) if is_text else pd.factorize(cells)[0]
    without = (cells == "").to_numpy()
    if without.any():
        codes[without] = -1 - linked(table[without], schema)
    return pd.factorize(codes)[0]


def linked(table: pd.DataFrame, schema: Schema) -> np.ndarray:
    """[row] A number from 0 for each set of rows that share a sentence or a context."""
    texts = _text_codes(table, schema)  # [column, row]
    inputs = _input_codes(texts)
    links = np.where(_is_common(texts), _EMPTY, texts)
    if "sentence" not in schema.linking_texts:
        links[1] = _EMPTY
    codes = _components(inputs, links)
    largest = np.bincount(codes).max(initial=0)
    if largest > len(table) / 2 and largest > np.bincount(inputs).max():
        raise UnclearGroupsError(
            f"Shared sentences and contexts link {largest:,} of the {len(table):,} rows to each "
            "other, so it is not clear which rows are independent. Name a column that tells with "
            "--group, such as the item or the source. With --group id, every row is independent."
        )
    return codes


def input_codes(table: pd.DataFrame, schema: Schema) -> np.ndarray:
    """[row] A number from 0 for each distinct input: a row's sentences and its context."""
    return _input_codes(_text_codes(table, schema))


def sentence_codes(sentences: Iterable[str]) -> np.ndarray:
    """[row] A number from 0 for each sentence, however it was retyped, in order of appearance."""
    repeats, distinct = pd.factorize(np.array(list(sentences), object))
    return pd.factorize(np.array(bare(distinct), object))[0][repeats]


def bare(sentences: Iterable[str]) -> list[str]:
    """Sentences without case, spacing or punctuation. Saved classifiers hold hashes of these."""
    # Upper case first, or the Turkish dotless i would not meet its capital.
    texts = [unicodedata.normalize("NFKD", str(text)).upper().casefold() for text in sentences]
    ignored = dict.fromkeys(
        ord(character)
        for character in set().union(*texts)
        if unicodedata.category(character).startswith(_IGNORED_CATEGORIES)
        or _IGNORED.match(character)
    )
    return [text.translate(ignored) for text in texts]


def _has_several_groups(table: pd.DataFrame, schema: Schema) -> bool:
    if not schema.group:
        return False
    values = set(table[schema.group].unique()) - {""}
    return len(set(bare(values)) if schema.group_is_text else values) > 1


def _text_codes(table: pd.DataFrame, schema: Schema) -> np.ndarray:
    """[column, row] of the contexts, `sentence` and other linking texts, with one set of codes."""
    cells = schema.contexts(table)
    names = dict.fromkeys(("sentence", *schema.linking_texts))
    for name in names:
        cells += table[name].tolist()
    codes = sentence_codes(cells)
    codes[np.array(cells, object) == ""] = _EMPTY
    return codes.reshape(1 + len(names), len(table))


def _input_codes(texts: np.ndarray) -> np.ndarray:
    codes = np.zeros(texts.shape[1], np.int64)
    for column in texts + 1:
        codes = pd.factorize(codes * (texts.size + 1) + column)[0]
    return codes


def _is_common(texts: np.ndarray) -> np.ndarray:
    """[column, row] Whether too many rows have the cell's text for it to link them."""
    ordered = np.sort(texts, axis=0)
    is_new = np.diff(ordered, axis=0, prepend=_EMPTY) > 0  # a row counts once for each of its texts
    rows_with = np.bincount(ordered[is_new], minlength=texts.max(initial=0) + 1)
    return rows_with[texts] > _COMMON * texts.shape[1]


def _components(inputs: np.ndarray, links: np.ndarray) -> np.ndarray:
    """[row] The connected parts of the graph whose edges run from each row's input to its links."""
    from scipy.sparse import coo_array, csgraph  # slow to import

    is_link = links != _EMPTY
    starts = np.broadcast_to(inputs, links.shape)[is_link]
    ends = len(inputs) + links[is_link]
    nodes = len(inputs) + links.size
    graph = coo_array((np.ones(len(starts), bool), (starts, ends)), shape=(nodes, nodes))
    _, component = csgraph.connected_components(graph, directed=False)
    return pd.factorize(component[inputs])[0]
