"""A model's tokenizer and configuration: all that can be known of it without its weights."""

from __future__ import annotations

import json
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
from layerbank.extract.models._source import RECIPE, Source, loading
from layerbank.store.format import MAX_TOKENS, ModelInfo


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
                    reason = "it joins a text model to others; save that one alone, and give its folder"
                raise cannot_align(source, self.config, reason)
            self.inner = transformers.AutoTokenizer.from_pretrained(source.path, **source.loading_options)
        self._special_ids = set(self.inner.all_special_ids)
        # Without its files, transformers builds a tokenizer that turns every word into the unknown token.
        if len(self.inner) <= len(self._special_ids) + 1:
            raise LayerbankError(
                f"{source.spelt} has no tokenizer files. Save the tokenizer beside the model."
            )
        self.mask_id, self.pad_id = self.inner.mask_token_id, self.inner.pad_token_id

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
            reach=_families.attention_windows(config),
            versions={"layerbank": __version__}
            | {n: version(n) for n in ("torch", "transformers", "tokenizers")},
        )

    def vocabulary(self) -> list[str]:
        pieces = {number: piece for piece, number in self.inner.get_vocab().items()}
        return [pieces.get(number, "") for number in range(max(pieces) + 1)]

    def encode(self, texts: Sequence[str]) -> list[np.ndarray | str]:
        """For each text, [token, (id, start, stop, special)], or the reason that it cannot be used."""
        fast = getattr(self.inner, "is_fast", False)
        encoded = self.inner(
            list(texts),
            split_special_tokens=True,  # a typed [MASK] is text
            return_special_tokens_mask=True,
            return_offsets_mapping=fast,
            return_attention_mask=False,
            return_token_type_ids=False,
            padding=False,
            truncation=False,
            verbose=False,
        )
        offsets = encoded["offset_mapping"] if fast else [None] * len(texts)
        rows = zip(texts, encoded["input_ids"], encoded["special_tokens_mask"], offsets, strict=True)
        return [self._table(*row) for row in rows]

    def _table(self, text: str, ids: list[int], added: list[int], offsets: Any) -> np.ndarray | str:
        if len(ids) > self.limit:
            return f"has {len(ids):,} tokens, and the limit is {self.limit:,}"
        if self._typed_special(ids, added) and self._literal:
            again = self._literal.encode(text)
            ids, added, offsets = again.ids, again.special_tokens_mask, again.offsets
            if len(ids) > self.limit:
                return self._table(text, ids, added, offsets)
        if self._typed_special(ids, added) - {self.inner.unk_token_id}:
            return "has text that the tokenizer can only read as a special token"
        if all(added):
            return "yields no token"
        if max(ids) >= self.config.vocab_size:
            return "has a token that the model has no embedding for"
        if offsets is None and (offsets := self._align(text, ids, added)) is None:
            return "has tokens that cannot be matched to its characters beyond doubt"
        table = np.empty((len(ids), 4), np.int32)
        table[:, 0], table[:, 3] = ids, added
        table[:, 1:3] = np.fromiter(chain.from_iterable(offsets), np.int32, 2 * len(ids)).reshape(-1, 2)
        table[table[:, 3] != 0, 1:3] = 0
        return table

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
