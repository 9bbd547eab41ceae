"""A model's tokenizer and configuration: all that can be known of it without its weights."""

from __future__ import annotations

import json
import logging
import re
from collections.abc import Sequence
from functools import cached_property
from importlib.metadata import version
from itertools import chain
from typing import Any

import numpy as np
import tokenizers
import transformers

from layerbank._version import __version__
from layerbank.errors import LayerbankError
from layerbank.extract.models import _families
from layerbank.extract.models._align import align
from layerbank.extract.models._chat import Chat
from layerbank.extract.models._source import RECIPE, Source, loading
from layerbank.store.format import MAX_TOKENS, ModelInfo

TRIAL = "a b, c."

log = logging.getLogger(__name__)


def cannot_align(source: Source, config: Any, reason: str) -> LayerbankError:
    return LayerbankError(f"{source.spelt} ({config.model_type}) is not supported: {reason}.")


class Tokenizer:
    def __init__(self, source: Source) -> None:
        self.source = source
        with loading(source.spelt):
            self.config = transformers.AutoConfig.from_pretrained(source.path, **source.loading_options)
            sizes = ("num_hidden_layers", "hidden_size", "num_attention_heads", "vocab_size")
            if not all(isinstance(getattr(self.config, size, None), int) for size in sizes):
                reason = "it is not one stack of attention layers over text"
                if hasattr(self.config, "text_config"):
                    reason = "it is multimodal; save its text model alone, and give that folder"
                raise cannot_align(source, self.config, reason)
            self.inner = transformers.AutoTokenizer.from_pretrained(source.path, **source.loading_options)
            self._chat = Chat(self.inner, source.spelt) if source.options.chat else None
        self._special_ids = set(self.inner.all_special_ids)
        # Without its files, transformers builds a tokenizer that turns every word into the unknown token.
        if len(self.inner) <= len(self._special_ids) + 1:
            raise LayerbankError(
                f"{source.spelt} has no tokenizer files. Save the tokenizer beside the model."
            )
        self.mask_id, self.pad_id = self.inner.mask_token_id, self.inner.pad_token_id
        self.start_id, self._fast = self.inner.bos_token_id, getattr(self.inner, "is_fast", False)
        self._reads_whole = source.options.special_tokens or source.options.chat
        if source.options.bos and self.start_id is None and not self._opens(self._trial):
            raise LayerbankError(f"{source.spelt} has no start token. Leave out --bos.")

    @cached_property
    def limit(self) -> int:
        """The most tokens that the model takes, special ones included."""
        return int(
            min(_families.positions(self.config) or MAX_TOKENS, self.inner.model_max_length, MAX_TOKENS)
        )

    @cached_property
    def rope_switch(self) -> int | None:
        return _families.rope_switch(self.config)

    @cached_property
    def attention_chunk(self) -> int | None:
        return _families.attention_chunk(self.config)

    def outline(self) -> ModelInfo:
        """The model's record, less what only its weights can tell."""
        source, config, causal = self.source, self.config, _families.is_causal(self.config)
        return ModelInfo(
            id=source.id,
            label=source.label,
            name=source.name,
            revision=source.revision,
            local=source.local,
            precision=source.options.precision,
            random_weights=source.options.random_weights,
            recipe=RECIPE,
            architecture=config.model_type,
            depth=config.num_hidden_layers,
            width=config.hidden_size,
            static_width=config.hidden_size,
            heads=config.num_attention_heads,
            causal=causal,
            has_mask=self.mask_id is not None and not causal,  # Gemma has one, and was not trained to fill it
            has_pad=self.pad_id is not None,
            fingerprint=0.0,
            bos=source.options.bos,
            chat=source.options.chat,
            special_tokens=source.options.special_tokens,
            reach=_families.attention_windows(config),
            versions={"layerbank": __version__}
            | {n: version(n) for n in ("torch", "transformers", "tokenizers")},
        )

    def vocabulary(self) -> list[str]:
        pieces = {number: piece for piece, number in self.inner.get_vocab().items()}
        return [pieces.get(number, "") for number in range(max(pieces) + 1)]

    def check_scoring(self) -> None:
        """Refuse surprisal where no weights are needed to tell that it cannot be had."""
        config, causal, obstacle = self.config, _families.is_causal(self.config), ""
        if self.source.options.random_weights is not None:
            obstacle = "has no trained language-model head with --random-weights"
        elif not _families.head_class(config) or not (causal or self.mask_id is not None):
            obstacle = f"({config.model_type}) has no causal or masked language-model head"
        elif not (causal or self._fast):
            obstacle = "has a tokenizer that gives no word ids, which a masked model needs for surprisal"
        if obstacle:
            raise LayerbankError(f"{self.source.spelt} {obstacle}. Leave out --surprisal.")
        saved_as = " ".join(config.architectures or ["LM"])
        if (
            causal
            and getattr(config, "tie_word_embeddings", False)
            and not re.search("LM|Generation", saved_as)
        ):
            log.warning(
                "%s was saved as a %s, without a language-model head, so its embeddings serve as one. "
                "If it was tuned for another "
                "task, its surprisal means little.",
                self.source.spelt,
                saved_as,
            )

    @cached_property
    def scores_in_place(self) -> bool:
        """Whether the pass that gives a text's states gives its surprisal too."""
        return _families.is_causal(self.config) and not self.lacks_start(self._trial)

    @cached_property
    def _trial(self) -> np.ndarray:
        (table,) = self.encode([TRIAL])
        if isinstance(table, str):
            raise cannot_align(self.source, self.config, f"the text {TRIAL!r} {table}")
        return table

    def _opens(self, table: np.ndarray) -> bool:
        return bool(table[0, 0] == self.start_id or (table[0, 3] and not self._chat))

    def lacks_start(self, table: np.ndarray) -> bool:
        """Whether there is a start token, and a text does not begin with it."""
        return self.start_id is not None and not self._opens(table)

    def spells_special(self, text: str) -> bool:
        """Whether a text holds a special token that is not to be read as one."""
        return not self.source.options.special_tokens and bool(self._special_spellings.search(text))

    @cached_property
    def _special_spellings(self) -> re.Pattern[str]:
        added = (token.content for token in self.inner.added_tokens_decoder.values() if token.special)
        return re.compile("|".join(map(re.escape, {*added, *self.inner.all_special_tokens} - {""})) or "(?!)")

    def encode(self, texts: Sequence[str], *, words: bool = False) -> list[np.ndarray | str]:
        """For each text, [token, (id, start, stop, special, word)], or the reason that it cannot be used.

        `word` is the tokenizer's number for a token's word, and is filled in only with `words`.
        """
        wrapped = [self._chat.wrap(text) for text in texts] if self._chat else list(texts)
        encoded = self.inner(
            wrapped,
            add_special_tokens=not self._chat,
            split_special_tokens=not self._reads_whole,  # a typed [MASK] is text
            return_special_tokens_mask=True,
            return_offsets_mapping=self._fast,
            return_attention_mask=False,
            return_token_type_ids=False,
            padding=False,
            truncation=False,
            verbose=False,
        )
        nothing = [None] * len(texts)
        rows = zip(
            encoded["input_ids"],
            encoded["special_tokens_mask"],
            encoded["offset_mapping"] if self._fast else nothing,
            map(encoded.word_ids, range(len(texts))) if words else nothing,
            strict=True,
        )
        tables = [self._table(text, *row) for text, row in zip(wrapped, rows, strict=True)]
        return [
            table if isinstance(table, str) else self._framed(text, whole, table)
            for text, whole, table in zip(texts, wrapped, tables, strict=True)
        ]

    def _table(
        self, text: str, ids: list[int], added: list[int], offsets: Any, words: Any
    ) -> np.ndarray | str:
        if offsets is None and len(ids) > 2 * self.limit:  # aligning it would be slow, and in vain
            return self._too_long(len(ids))
        if not self._reads_whole:
            if self._typed_special(ids, added) and self._literal:
                again = self._literal.encode(text)
                ids, added, offsets, words = (
                    again.ids,
                    again.special_tokens_mask,
                    again.offsets,
                    again.word_ids,
                )
            if self._typed_special(ids, added) - {self.inner.unk_token_id}:
                return "has text that the tokenizer can only read as a special token"
        if all(added):
            return "yields no token"
        if offsets is None and (offsets := self._align(text, ids, added)) is None:
            return "has tokens that cannot be matched unambiguously to its characters"
        table = np.empty((len(ids), 5), np.int32)
        table[:, 0], table[:, 3], table[:, 4] = ids, added, [word or 0 for word in words] if words else 0
        table[:, 1:3] = np.fromiter(chain.from_iterable(offsets), np.int32, 2 * len(ids)).reshape(-1, 2)
        return table

    def _framed(self, text: str, wrapped: str, table: np.ndarray) -> np.ndarray | str:
        """Settle which tokens stand around the text, and check the whole."""
        if self._chat:
            if self.spells_special(text):
                return "holds a special token; --chat allows that only with --special-tokens"
            if not self._chat.unwrap(text, wrapped, table):
                return "is altered by the chat template"
        elif self._reads_whole:
            # A start or end token that was typed takes the place of the one that the tokenizer adds.
            table = _undoubled(_undoubled(table)[::-1])[::-1]
            table[0, 3] |= table[0, 0] == self.start_id
        if self.source.options.bos and self.lacks_start(table):
            table = np.insert(table, 0, [self.start_id, 0, 0, 1, 0], axis=0)
        if len(table) > self.limit:
            return self._too_long(len(table))
        if table[:, 3].all():
            return "yields no token"
        if table[:, 0].max() >= self.config.vocab_size:
            return "has a token that the model has no embedding for"
        table[table[:, 3] != 0, 1:3] = 0
        return table

    def _too_long(self, count: int) -> str:
        return f"has {count:,} tokens, and the limit is {self.limit:,}"

    def _typed_special(self, ids: list[int], added: list[int]) -> set[int]:
        return self._special_ids.intersection(token for token, own in zip(ids, added, strict=True) if not own)

    @cached_property
    def _literal(self) -> Any:
        """A Unigram model matches special tokens as ordinary pieces. This copy of it cannot."""
        backend = getattr(self.inner, "backend_tokenizer", None)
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

    def _align(self, text: str, ids: list[int], added: list[int]) -> list[tuple[int, int]] | None:
        own = [token for token, is_added in zip(ids, added, strict=True) if not is_added]
        pieces = self.inner.convert_ids_to_tokens(own)
        spans = align(text, [None if piece == self.inner.unk_token else piece for piece in pieces])
        if spans is None:
            return None
        remaining = iter(spans)
        return [(0, 0) if is_added else next(remaining) for is_added in added]


def _undoubled(table: np.ndarray) -> np.ndarray:
    if len(table) > 1 and table[0, 3] and table[0, 0] == table[1, 0]:
        return np.delete(table, 1, axis=0)
    return table
