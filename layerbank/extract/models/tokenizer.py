"""A model's tokenizer and configuration: all that can be known of it without its weights."""

from __future__ import annotations

import json
import logging
import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import chain
from types import SimpleNamespace
from typing import Any

import numpy as np
import tokenizers
import transformers

from layerbank.errors import LayerbankError
from layerbank.extract._items import COLUMNS, STORED, TYPE, WORD, Item
from layerbank.extract.models import _families
from layerbank.extract.models._align import align
from layerbank.extract.models._chat import Chat, Framed, messages_of
from layerbank.extract.models.hub import loading
from layerbank.extract.models.source import Source, Start, check_adapter, file_of
from layerbank.store.format import MAX_TOKENS, SPECIAL, START, STOP, TOKEN_ID, joint

TRIAL = "a b, c."

log = logging.getLogger(__name__)


def unsupported(source: Source, config: Any, reason: str) -> LayerbankError:
    return LayerbankError(f"{source.spelt} ({config.model_type}) is not supported: {reason}.")


class Tokenizer:
    def __init__(self, source: Source) -> None:
        self.source = source
        options = source.options
        with loading(source.spelt):
            check_adapter(source)
            # They differ for a multimodal checkpoint, where `config` is that of the text model.
            self.checkpoint = transformers.AutoConfig.from_pretrained(
                source.weights.path, **source.weights.loading_options
            )
            self.config = _families.text_config(self.checkpoint)
            self.causal = _families.is_causal(self.checkpoint)
            self._check_architecture()
            # An adapter has a tokenizer only if it was saved with one.
            is_borrowed = source.base and not file_of(source, "tokenizer_config.json")
            owner = source.weights if is_borrowed else source
            self.inner = transformers.AutoTokenizer.from_pretrained(
                owner.path, config=self.checkpoint, **owner.loading_options
            )
            self._chat = Chat(self.inner, source) if options.chat else None
        self._special_ids = set(self.inner.all_special_ids)
        # Without its files, transformers builds a tokenizer that turns every word into the unknown
        # token.
        if len(self.inner) <= len(self._special_ids) + 1:
            raise LayerbankError(
                f"{source.spelt} has no tokenizer files. Save the tokenizer beside the model."
            )
        # A token that was added to the tokenizer alone has no embedding, and so cannot be used.
        self.mask_id, self.pad_id, self.start_id = (
            number if number is not None and number < self.config.vocab_size else None
            for number in (
                self.inner.mask_token_id,
                self.inner.pad_token_id,
                self.inner.bos_token_id,
            )
        )
        gives_types = "token_type_ids" in self.inner.model_input_names
        self.has_types = gives_types and not self.causal  # text generation passes none
        self.kept_keys = _families.kept_keys(self.config)
        # Whether a release before 2.0 may have stored other vectors for the same tokens.
        had_types = self.causal and gives_types and _families.adds_types(self.config)
        self.was_run_wrongly = bool(had_types or self.kept_keys or self.quantization)
        self.rope_switch = _families.rope_switch(self.config)
        self.attention_chunk = _families.attention_chunk(self.config)
        # The most tokens in one call of the model, special ones included.
        self.positions = int(
            min(_families.positions(self.config) or MAX_TOKENS, self.inner.model_max_length)
        )
        self.limit = MAX_TOKENS if options.window else min(self.positions, MAX_TOKENS)  # for a text
        self._fast = getattr(self.inner, "is_fast", False)
        self._reads_special = options.special_tokens or options.chat
        self._trial = self._encode_trial()
        # What the tokenizer or its template does when it is left to itself.
        self.own_start = self._opens(self._trial)
        self.omits_start = self.lacks_start(self._trial)
        self.chat_opening = self._chat.opening if self._chat else ""
        self._check_options()

    @property
    def quantization(self) -> str:
        """That of the weights which are loaded, if any."""
        is_untrained = self.source.options.random_weights is not None
        return "" if is_untrained else _families.quantization(self.checkpoint)

    def _check_architecture(self) -> None:
        sizes = ["num_hidden_layers", "hidden_size", "vocab_size"]
        if not self.causal:
            sizes.append("num_attention_heads")
        if not all(isinstance(getattr(self.config, size, None), int) for size in sizes):
            raise unsupported(self.source, self.config, "it is not one stack of layers over text")
        if self.quantization and self.quantization not in _families.DEQUANTIZERS:
            raise LayerbankError(
                f"{self.source.weights.spelt} is quantized with {self.quantization}, and only FP8 "
                "and MXFP4 can be dequantized, so give the checkpoint that it was made from."
            )

    def _encode_trial(self) -> np.ndarray:
        (table,) = self._encode([Item(TRIAL)], Start.AS_IT_IS, words=False)
        if isinstance(table, str):
            raise unsupported(self.source, self.config, f"the text {TRIAL!r} {table}")
        return table

    def _check_options(self) -> None:
        spelt = self.source.spelt
        options = self.source.options
        if options.pair and (self.causal or self._chat or not self._fast):
            raise LayerbankError(
                "--pair is for an encoder whose tokenizer gives offsets, without a chat template. "
                f"Leave it out for {spelt}."
            )
        if options.window:
            least = 2 + int(self._trial[:, SPECIAL].sum()) + (self.causal and self.omits_start)
            # Past LongRoPE's switch, a short last window would get other frequencies.
            most = min(self.positions, self.rope_switch or self.positions)
            if not least <= options.window <= most:
                raise LayerbankError(f"--window must be between {least} and {most:,} for {spelt}.")

    def vocabulary(self) -> list[str]:
        pieces = {number: piece for piece, number in self.inner.get_vocab().items()}
        return [pieces.get(number, "") for number in range(max(pieces) + 1)]

    @cached_property
    def space_mark(self) -> str:
        """What a token begins with if it carries a leading space, or "" if none does."""
        pieces = self.inner.convert_ids_to_tokens(self._trial[:, TOKEN_ID].tolist())
        return next((piece[0] for piece in pieces if piece.startswith(("Ġ", "▁"))), "")

    @property
    def saved_with_head(self) -> bool:
        """As far as the name of the class that it was saved from tells."""
        return bool(re.search("LM|Generation", " ".join(self.checkpoint.architectures or ["LM"])))

    def check_scoring(self) -> None:
        """Refuse surprisal, or warn of its flaws, as far as no weights are needed to tell."""
        spelt = self.source.spelt
        precision = self.source.options.precision
        obstacle = ""
        if not _families.head_class(self.checkpoint) or not (
            self.causal or self.mask_id is not None
        ):
            obstacle = f"({self.config.model_type}) has no causal or masked language-model head"
        elif not (self.causal or self._fast):
            obstacle = (
                "has a tokenizer that gives no word ids, which a masked model needs for surprisal"
            )
        if obstacle:
            raise LayerbankError(f"{spelt} {obstacle}. Leave out --surprisal.")
        if (
            self.causal
            and getattr(self.config, "tie_word_embeddings", False)
            and not self.saved_with_head
        ):
            log.warning(
                "%s was saved as a %s, without a language-model head, so its embeddings serve as "
                "one. If it was tuned for another task, its surprisal means little.",
                spelt,
                self.checkpoint.architectures[0],
            )
        if "16" in precision:
            log.warning(
                "In %s, surprisal can be off by some tenths of a bit a token, though the head "
                "runs in float32. For figures that you will publish, use --precision float32.",
                precision,
            )
        if not (self.causal and self.space_mark):
            reason = "its tokens carry no leading space" if self.causal else "it is a masked model"
            log.info("%s gets no corrected surprisal, since %s.", spelt, reason)

    def _opens(self, table: np.ndarray) -> bool:
        """Whether an input begins with a start token, which [CLS] is too."""
        return bool(table[0, TOKEN_ID] == self.start_id or (table[0, SPECIAL] and not self._chat))

    def lacks_start(self, table: np.ndarray) -> bool:
        """Whether there is a start token, and an input does not begin with it."""
        return self.start_id is not None and not self._opens(table)

    def spells_special(self, text: str) -> bool:
        """Whether a text holds a special token that is not to be read as one."""
        return not self.source.options.special_tokens and bool(self._special_spellings.search(text))

    @cached_property
    def _special_spellings(self) -> re.Pattern[str]:
        added = (
            token.content for token in self.inner.added_tokens_decoder.values() if token.special
        )
        return re.compile(
            "|".join(map(re.escape, {*added, *self.inner.all_special_tokens} - {""})) or "(?!)"
        )

    def encode(self, items: Sequence[Item], *, words: bool = False) -> list[np.ndarray | str]:
        """For each item, the token table of its whole input, or the reason that it cannot be used.

        The column WORD is filled in only with `words`.
        """
        return self._encode(items, self.source.start, words)

    def _encode(self, items: Sequence[Item], start: Start, words: bool) -> list[np.ndarray | str]:
        frames = list(map(self._frame, items))
        wholes = ("" if isinstance(frame, str) else frame.whole for frame in frames)
        inputs = [
            (item.context, item.text) if self._is_pair(item) else whole
            for item, whole in zip(items, wholes, strict=True)
        ]
        encoded = self.inner(
            inputs,
            add_special_tokens=not self._chat,
            split_special_tokens=not self._reads_special,  # a typed [MASK] is text
            return_special_tokens_mask=not self._fast,
            return_token_type_ids=self.has_types and not self._fast,
            return_attention_mask=False,
            padding=False,
            truncation=False,
            verbose=False,
        )
        encodings = encoded.encodings or [  # a tokenizer written in Python has only lists
            SimpleNamespace(ids=ids, special_tokens_mask=added, type_ids=types, offsets=None)
            for ids, added, types in zip(
                encoded["input_ids"],
                encoded["special_tokens_mask"],
                encoded.get("token_type_ids", [0] * len(items)),
                strict=True,
            )
        ]
        tables = []
        for item, frame, given, encoding in zip(items, frames, inputs, encodings, strict=True):
            table = frame if isinstance(frame, str) else self._table(given, encoding, words)
            if not isinstance(table, str):
                table = self._checked(self._marked(item, frame, table, start))
            tables.append(table)
        return tables

    def _is_pair(self, item: Item) -> bool:
        return self.source.options.pair and bool(item.context)

    def _frame(self, item: Item) -> Any:
        """A `Framed`, or the reason that the item cannot be used."""
        if self._chat:
            if any(map(self.spells_special, _typed(item))):
                return (
                    "holds a special token; a chat template allows that only with --special-tokens"
                )
            return self._chat.frame(item)
        before = "" if self._is_pair(item) else item.context
        before += joint(before, item.text)
        return Framed(before + item.text, len(before), len(before) + len(item.text))

    def _table(self, given: Any, encoding: Any, words: bool) -> np.ndarray | str:
        """`given` is a string or a pair of them. Offsets point into it."""
        ids = encoding.ids
        added = encoding.special_tokens_mask
        if not self._reads_special and self._typed_special(ids, added):
            if self._literal:
                encoding = self._literal.encode(*given if isinstance(given, tuple) else [given])
                ids = encoding.ids
                added = encoding.special_tokens_mask
            if self._typed_special(ids, added) - {self.inner.unk_token_id}:
                return "has text that the tokenizer can only read as a special token"
        if all(added):
            return "yields no token"
        if (offsets := encoding.offsets) is None:
            if len(ids) > 2 * self.limit:  # aligning it would be slow, and in vain
                return self._too_long(len(ids))
            if (offsets := self._align(given, ids, added)) is None:
                return "has tokens that cannot be matched unambiguously to its characters"
        table = np.zeros((len(ids), COLUMNS), np.int32)
        table[:, TOKEN_ID], table[:, SPECIAL], table[:, STORED] = ids, added, 1
        table[:, START : STOP + 1] = np.fromiter(chain.from_iterable(offsets), np.int32).reshape(
            -1, 2
        )
        if self.has_types:
            table[:, TYPE] = encoding.type_ids
        if words:
            table[:, WORD] = [word or 0 for word in encoding.word_ids]
        if isinstance(given, tuple):
            table[:, SPECIAL] = [segment != 1 for segment in encoding.sequence_ids]
        return table

    def _marked(self, item: Item, frame: Framed, table: np.ndarray, start: Start) -> np.ndarray:
        """The table with its start token, and marks for the special and the stored tokens."""
        if start == Start.LEFT_OUT and table[0, SPECIAL]:
            table = table[1:]
        if self._reads_special and not self._chat:
            # A start or end token that was typed takes the place of the one that the tokenizer
            # adds.
            table = _undoubled(_undoubled(table)[::-1])[::-1]
            table[0, SPECIAL] |= table[0, TOKEN_ID] == self.start_id
        if self._chat:
            is_before = table[:, STOP] <= frame.start
            table[:, SPECIAL] = is_before | (table[:, START] >= frame.stop)
            table[:, STORED] = ~is_before if item.context else 1
        elif frame.start:
            # A token of the joining space alone goes with the text, as white space goes with the
            # next word.
            table[:, STORED] = table[:, SPECIAL] | (table[:, STOP] > len(item.context))
        if self._chat or frame.start:
            offsets = table[:, START : STOP + 1]
            offsets[:] = offsets.clip(frame.start, frame.stop) - frame.start + frame.trimmed
        if start == Start.ADDED and self.lacks_start(table):
            table = np.insert(table, 0, 0, axis=0)
            table[0, [TOKEN_ID, SPECIAL, STORED]] = self.start_id, 1, 1
        table[table[:, SPECIAL] != 0, START : STOP + 1] = 0
        return table

    def _checked(self, table: np.ndarray) -> np.ndarray | str:
        if len(table) > self.limit:
            return self._too_long(len(table))
        if not (table[:, STORED] > table[:, SPECIAL]).any():
            return "yields no token"
        if table[:, TOKEN_ID].max() >= self.config.vocab_size:
            return "has a token that the model has no embedding for"
        return table

    def _too_long(self, count: int) -> str:
        options = self.source.options
        can_cut = not (options.window or options.chat or options.pair) and count <= MAX_TOKENS
        remedy = f"; --window {self.limit} runs it in parts" if can_cut else ""
        return f"has {count:,} tokens, and the limit is {self.limit:,}{remedy}"

    def _typed_special(self, ids: list[int], added: list[int]) -> set[int]:
        typed = (token for token, is_added in zip(ids, added, strict=True) if not is_added)
        return self._special_ids.intersection(typed)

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
        typed = [token for token, is_added in zip(ids, added, strict=True) if not is_added]
        pieces = self.inner.convert_ids_to_tokens(typed)
        spans = align(text, [None if piece == self.inner.unk_token else piece for piece in pieces])
        if spans is None:
            return None
        remaining = iter(spans)
        return [(0, 0) if is_added else next(remaining) for is_added in added]


def _typed(item: Item) -> Iterator[str]:
    """All that the user gives a chat template."""
    yield item.tools
    for message in messages_of(item):
        yield str(message["content"])
        yield str(message.get("tool_calls", ""))


def _undoubled(table: np.ndarray) -> np.ndarray:
    if len(table) > 1 and table[0, SPECIAL] and table[0, TOKEN_ID] == table[1, TOKEN_ID]:
        return np.delete(table, 1, axis=0)
    return table
