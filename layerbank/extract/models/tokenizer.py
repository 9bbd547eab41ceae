"""A model's tokenizer and configuration: all that can be known of it without its weights."""

from __future__ import annotations

import logging
import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import transformers

from layerbank.errors import LayerbankError
from layerbank.extract._items import Item
from layerbank.extract._ragged import Ragged
from layerbank.extract._tables import AT_SPACE, STORED
from layerbank.extract.models import _families, _marks
from layerbank.extract.models._chat import Chat, Framed, messages_of
from layerbank.extract.models._splitter import Faults, Splitter, note_faults
from layerbank.extract.models.hub import loading
from layerbank.extract.models.source import Source, Start, check_adapter, file_of
from layerbank.store.format import MAX_TOKENS, SPECIAL, TOKEN_ID, joint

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
        # Without its files, transformers builds a tokenizer that turns every word into the unknown
        # token.
        if len(self.inner) <= len(set(self.inner.all_special_ids)) + 1:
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
        self._splitter = Splitter(self.inner, options, self.has_types, self.limit)
        self._trial = self._encode_trial()
        # What the tokenizer or its template does when it is left to itself.
        self.own_start = bool(self._opens(self._trial[0]))
        self.omits_start = bool(self.lacks_start(self._trial[0]))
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
        tables, faults = self._encode([Item(TRIAL)], Start.AS_IT_IS, scores=False)
        if faults:
            raise unsupported(self.source, self.config, f"the text {TRIAL!r} {faults[0]}")
        return tables.values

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

    def _opens(self, firsts: np.ndarray) -> np.ndarray:
        """Whether each of the inputs' first tokens is a start token, which [CLS] is too."""
        is_added = (firsts[..., SPECIAL] > 0) & (self._chat is None)
        return (firsts[..., TOKEN_ID] == self.start_id) | is_added

    def lacks_start(self, firsts: np.ndarray) -> np.ndarray:
        """Whether there is a start token, and each of the inputs' first tokens is another."""
        return ~self._opens(firsts) & (self.start_id is not None)

    def with_special_spellings(self, items: Sequence[Item]) -> list[int]:
        """The items whose text `spells_special`. Mostly there are none, which one search shows."""
        texts = [item.text for item in items]
        if not self.spells_special("".join(texts)):
            return []
        return [number for number, text in enumerate(texts) if self.spells_special(text)]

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

    def encode(self, items: Sequence[Item], *, scores: bool = False) -> tuple[Ragged, Faults]:
        """The token table of each item's whole input. One that cannot be used has no tokens.

        The columns that only surprisal needs are filled in only with `scores`.
        """
        return self._encode(items, self.source.start, scores)

    def _encode(self, items: Sequence[Item], start: Start, scores: bool) -> tuple[Ragged, Faults]:
        inputs, frames, faults = self._framed(items)
        tables = self._splitter.split(inputs, faults, words=scores and not self.causal)
        if start == Start.LEFT_OUT:
            tables = tables.where((tables.positions > 0) | (tables.values[:, SPECIAL] == 0))
        if self.source.options.special_tokens and not self._chat:
            tables = _marks.undoubled(tables, self.start_id)
        if frames:
            _marks.mark_frames(tables, items, frames, is_chat=bool(self._chat))
        if start == Start.ADDED:
            tables = _marks.with_start(tables, self.lacks_start(tables.values), self.start_id)
        _marks.clear_special_offsets(tables)
        if scores and self.causal:
            tables.values[:, AT_SPACE] = _marks.at_space(tables, [item.text for item in items])
        self._find_faults(tables, faults)
        if faults:
            tables = tables.where(~np.isin(tables.owners, list(faults)))
        return tables, faults

    def _framed(self, items: Sequence[Item]) -> tuple[list[Any], dict[int, Framed], Faults]:
        """What is tokenized for each item, and the frames of those with more than a text."""
        inputs: list[Any] = [item.text for item in items]
        frames = {}
        faults = {}
        for number, item in enumerate(items):
            if self.source.options.pair and item.context:
                inputs[number] = (item.context, item.text)
            elif self._chat or item.context:
                frame = self._frame(item)
                if isinstance(frame, str):
                    faults[number] = frame
                    inputs[number] = ""
                else:
                    frames[number] = frame
                    inputs[number] = frame.whole
        return inputs, frames, faults

    def _frame(self, item: Item) -> Framed | str:
        """Or the reason that the item cannot be used."""
        if self._chat:
            if any(map(self.spells_special, _typed(item))):
                return (
                    "holds a special token; a chat template allows that only with --special-tokens"
                )
            return self._chat.frame(item)
        before = item.context + joint(item.context, item.text)
        return Framed(before + item.text, len(before), len(before) + len(item.text))

    def _find_faults(self, tables: Ragged, faults: Faults) -> None:
        tokens = tables.values
        for number in np.flatnonzero(tables.lengths > self.limit).tolist():
            faults.setdefault(number, self._too_long(int(tables.lengths[number])))
        in_text = tables.count(tokens[:, STORED] > tokens[:, SPECIAL])
        note_faults(faults, in_text == 0, "yields no token")
        unknown = tables.count(tokens[:, TOKEN_ID] >= self.config.vocab_size)
        note_faults(faults, unknown > 0, "has a token that the model has no embedding for")

    def _too_long(self, count: int) -> str:
        options = self.source.options
        can_cut = not (options.window or options.chat or options.pair) and count <= MAX_TOKENS
        remedy = f"; --window {self.limit} runs it in parts" if can_cut else ""
        return f"has {count:,} tokens, and the limit is {self.limit:,}{remedy}"


def _typed(item: Item) -> Iterator[str]:
    """All that the user gives a chat template."""
    yield item.tools
    for message in messages_of(item):
        yield str(message["content"])
        yield str(message.get("tool_calls", ""))
