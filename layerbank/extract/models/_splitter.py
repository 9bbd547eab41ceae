"""Calling a tokenizer on many strings, and gathering its lists into token tables."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import chain
from operator import attrgetter
from types import SimpleNamespace
from typing import Any

import numpy as np
import tokenizers

from layerbank.extract._ragged import Ragged
from layerbank.extract._tables import COLUMNS, STORED, TYPE, WORD
from layerbank.extract.models._align import align
from layerbank.options import Loading
from layerbank.store.format import SPECIAL, START, STOP, TOKEN_ID

Faults = dict[int, str]  # why each input that cannot be used cannot, by its number


def note_faults(faults: Faults, found: np.ndarray, reason: str) -> None:
    """For the inputs that a mask holds. An input keeps the first reason that it was given."""
    for number in np.flatnonzero(found).tolist():
        faults.setdefault(number, reason)


def _joined(encodings: Iterable[Any], field: str) -> Iterable[Any]:
    return chain.from_iterable(map(attrgetter(field), encodings))


class Splitter:
    def __init__(self, tokenizer: Any, options: Loading, has_types: bool, limit: int) -> None:
        self._tokenizer = tokenizer
        self._adds_special = not options.chat
        self._reads_special = options.special_tokens or options.chat
        self._has_types = has_types
        self._limit = limit  # of an input's tokens
        self._is_fast = getattr(tokenizer, "is_fast", False)
        self._special_ids = set(tokenizer.all_special_ids)

    def split(self, inputs: Sequence[Any], faults: Faults, *, words: bool) -> Ragged:
        """Each input is a string or a pair of them, which offsets point into. Adds to `faults`."""
        encodings = self._encodings(inputs)
        tables = self._tables(encodings)
        if not self._reads_special:
            typed = _types_any(tables, self._special_ids)
            if typed.any() and self._literal:
                for number in np.flatnonzero(typed).tolist():
                    given = inputs[number]
                    segments = given if isinstance(given, tuple) else [given]
                    encodings[number] = self._literal.encode(*segments)
                tables = self._tables(encodings)
            typed = _types_any(tables, self._special_ids - {self._tokenizer.unk_token_id})
            reason = "has text that the tokenizer can only read as a special token"
            note_faults(faults, typed, reason)
        tokens = tables.values
        note_faults(faults, tables.count(tokens[:, SPECIAL] == 0) == 0, "yields no token")
        if not self._is_fast:
            self._align(inputs, tables, faults)
            return tables
        offsets = chain.from_iterable(_joined(encodings, "offsets"))
        tokens[:, START : STOP + 1] = np.fromiter(offsets, np.int32, 2 * len(tokens)).reshape(-1, 2)
        if words:
            tokens[:, WORD] = np.nan_to_num(np.array(list(_joined(encodings, "word_ids")), float))
        is_pair = np.array([isinstance(given, tuple) for given in inputs])
        if is_pair.any():  # the first segment then counts as special tokens
            in_second = np.array(list(_joined(encodings, "sequence_ids")), float) == 1
            tokens[tables.each(is_pair) & ~in_second, SPECIAL] = 1
        return tables

    def _encodings(self, inputs: Sequence[Any]) -> list[Any]:
        encoded = self._tokenizer(
            inputs,
            add_special_tokens=self._adds_special,
            split_special_tokens=not self._reads_special,  # a typed [MASK] is text
            return_special_tokens_mask=not self._is_fast,
            return_token_type_ids=self._has_types and not self._is_fast,
            return_attention_mask=False,
            padding=False,
            truncation=False,
            verbose=False,
        )
        return encoded.encodings or [  # a tokenizer written in Python has only lists
            SimpleNamespace(ids=ids, special_tokens_mask=added, type_ids=types)
            for ids, added, types in zip(
                encoded["input_ids"],
                encoded["special_tokens_mask"],
                encoded.get("token_type_ids", [0] * len(inputs)),
                strict=True,
            )
        ]

    def _tables(self, encodings: list[Any]) -> Ragged:
        """As yet without offsets."""
        added = list(map(attrgetter("special_tokens_mask"), encodings))
        lengths = np.fromiter(map(len, added), np.int64, len(added))
        count = int(lengths.sum())
        tokens = np.zeros((count, COLUMNS), np.int32)
        tokens[:, TOKEN_ID] = np.fromiter(_joined(encodings, "ids"), np.int32, count)
        tokens[:, SPECIAL] = np.fromiter(chain.from_iterable(added), np.int32, count)
        tokens[:, STORED] = 1
        if self._has_types:
            tokens[:, TYPE] = np.fromiter(_joined(encodings, "type_ids"), np.int32, count)
        return Ragged(tokens, lengths)

    @cached_property
    def _literal(self) -> Any:
        """A Unigram model matches special tokens as ordinary pieces. This copy of it cannot."""
        backend = getattr(self._tokenizer, "backend_tokenizer", None)
        if backend is None or not isinstance(backend.model, tokenizers.models.Unigram):
            return None
        spec = json.loads(backend.to_str())
        for number in self._special_ids & set(range(len(spec["model"]["vocab"]))):
            spec["model"]["vocab"][number][0] = f"\uffff{number}\uffff"
        # Added tokens get their ids from their order, so all of them keep their places.
        for token in spec["added_tokens"]:
            if token["id"] in self._special_ids:
                token["content"] = f"\uffff{token['id']}\uffff"
        return tokenizers.Tokenizer.from_str(json.dumps(spec))

    def _align(self, texts: Sequence[str], tables: Ragged, faults: Faults) -> None:
        """Fill in the offsets that a tokenizer written in Python does not give."""
        unknown = self._tokenizer.unk_token
        for number, (text, table) in enumerate(zip(texts, tables, strict=True)):
            # Aligning a text that is refused for its length would be slow, and in vain.
            if number in faults or len(table) > 2 * self._limit:
                continue
            typed = table[:, SPECIAL] == 0
            pieces = self._tokenizer.convert_ids_to_tokens(table[typed, TOKEN_ID].tolist())
            spans = align(text, [None if piece == unknown else piece for piece in pieces])
            if spans is None:
                faults[number] = "has tokens that cannot be matched unambiguously to its characters"
            else:
                table[typed, START : STOP + 1] = spans


def _types_any(tables: Ragged, ids: set[int]) -> np.ndarray:
    """[input]: whether its own text gives one of these tokens."""
    tokens = tables.values
    return tables.count(np.isin(tokens[:, TOKEN_ID], list(ids)) & (tokens[:, SPECIAL] == 0)) > 0
