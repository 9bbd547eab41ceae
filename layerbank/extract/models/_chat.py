"""A text, a reply or a conversation in a model's chat template."""

from __future__ import annotations

import json
import re
from datetime import datetime
from typing import Any, NamedTuple

from layerbank.errors import LayerbankError
from layerbank.extract._items import Item

# Some templates print today's date, which would give each day its own values.
_DAY = datetime(2025, 1, 1)
_TODAY = re.compile(r"""strftime_now\(\s*(["'])(.*?)\1\s*\)""")
_MARK = "layerbank-marks-the-text"


class Framed(NamedTuple):
    """The string that is tokenized, and where the text is in it."""

    whole: str
    start: int
    stop: int
    trimmed: int = 0  # characters that a template took from the text's start


def messages_of(item: Item) -> list[dict[str, Any]]:
    if item.is_conversation:
        return json.loads(item.context)
    if item.context:
        return [
            {"role": "user", "content": item.context},
            {"role": "assistant", "content": item.text},
        ]
    return [{"role": "user", "content": item.text}]


class Chat:
    def __init__(self, tokenizer: Any, spelt: str) -> None:
        if not tokenizer.chat_template:
            raise LayerbankError(
                f"{spelt} has no chat template, which --chat and conversations need."
            )
        if not getattr(tokenizer, "is_fast", False):
            raise LayerbankError(
                f"The tokenizer of {spelt} gives no offsets, which a chat template needs."
            )
        self._tokenizer = tokenizer
        self._template = _TODAY.sub(
            lambda call: repr(_DAY.strftime(call[2])), tokenizer.get_chat_template()
        )
        self._around_text = self._render(messages_of(Item(_MARK))).split(_MARK)
        if len(self._around_text) != 2:
            raise LayerbankError(
                f"The chat template of {spelt} does not hold the user's text exactly once."
            )

    def _render(self, messages: list[dict[str, Any]]) -> str:
        return self._tokenizer.apply_chat_template(
            messages,
            add_generation_prompt=messages[-1]["role"] != "assistant",
            tokenize=False,
            chat_template=self._template,
        )

    def frame(self, item: Item) -> Framed | str:
        """Or the reason that the item cannot be used."""
        messages, around = messages_of(item), self._around_text
        try:
            whole = self._render(messages)
            if item.context:
                # With a mark in its place, a text such as "end" is not taken for a part of the template.
                around = self._render([*messages[:-1], messages[-1] | {"content": _MARK}]).rsplit(
                    _MARK, 1
                )
        except Exception as error:  # a template is a program, and fails in its own way
            return f"is rejected by the chat template: {error}"
        stop = len(whole) - len(around[-1])
        start = min(len(around[0]), whole.rfind(item.text.strip(), 0, stop))
        inside = whole[start:stop]
        is_only_trimmed = inside in item.text and inside.strip() == item.text.strip()
        if start < 0 or not whole.endswith(around[-1]) or not is_only_trimmed:
            return "is altered by the chat template"
        return Framed(whole, start, stop, item.text.index(inside))
