"""A text, a reply or a conversation in a model's chat template."""

from __future__ import annotations

import json
import re
from datetime import datetime
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from layerbank.errors import LayerbankError
from layerbank.extract._items import Item
from layerbank.extract.models.source import Source, file_of

Message = dict[str, Any]

# Some templates print today's date, which would give each day its own values.
_DAY = datetime(2025, 1, 1)
_TODAY = re.compile(r"""strftime_now\(\s*(["'])([^"']*)\1\s*\)""")
_CLOCK = re.compile(r"\bstrftime_now\b(?!\s+is\b)")  # any use but a test that it is defined
_MARK = "layerbank-marks-the-text"
_USUAL_ROLES = ("system", "user", "assistant", "tool")


class Framed(NamedTuple):
    """The string that is tokenized, and where the text is in it."""

    whole: str
    start: int
    stop: int
    trimmed: int = 0  # characters that a template took from the text's start


def messages_of(item: Item) -> list[Message]:
    if item.is_conversation:
        # A message that only calls tools has no content, which many templates take for granted.
        messages = json.loads(item.context)
        return [message | {"content": message.get("content") or ""} for message in messages]
    if item.context:
        return [
            {"role": "user", "content": item.context},
            {"role": "assistant", "content": item.text},
        ]
    return [{"role": "user", "content": item.text}]


@lru_cache(maxsize=8)
def _with_fixed_date(template: str, spelt: str) -> str:
    fixed = _TODAY.sub(lambda call: repr(_DAY.strftime(call[2])), template)
    if _CLOCK.search(fixed):
        raise LayerbankError(
            f"The chat template of {spelt} prints today's date, so its values would change from "
            "day to day. In a copy of the model, put a date in place of `strftime_now`."
        )
    return fixed


def _processors_template(source: Source) -> str | None:
    """A multimodal checkpoint may keep its template in a file that tokenizers do not read."""
    for holder in filter(None, (source, source.base)):
        if path := file_of(holder, "chat_template.json"):
            return json.loads(Path(path).read_bytes())["chat_template"]
    return None


class Chat:
    def __init__(self, tokenizer: Any, source: Source) -> None:
        spelt = source.spelt
        tokenizer.chat_template = tokenizer.chat_template or _processors_template(source)
        if not tokenizer.chat_template:
            raise LayerbankError(
                f"{spelt} has no chat template, which --chat and conversations need."
            )
        if not getattr(tokenizer, "is_fast", False):
            raise LayerbankError(
                f"The tokenizer of {spelt} gives no offsets, which a chat template needs."
            )
        self._tokenizer, self._spelt = tokenizer, spelt
        self._around_text = self._render(messages_of(Item(_MARK))).split(_MARK)
        if len(self._around_text) != 2:
            raise LayerbankError(
                f"The chat template of {spelt} does not hold the user's text exactly once."
            )

    @property
    def opening(self) -> str:
        """What the template puts before a first message of the user."""
        return self._around_text[0]

    def _render(self, messages: list[Message], tools: list[Any] | None = None) -> str:
        template = self._tokenizer.get_chat_template(tools=tools)  # there may be one for tools
        return self._tokenizer.apply_chat_template(
            messages,
            tools=tools,
            add_generation_prompt=messages[-1]["role"] != "assistant",
            tokenize=False,
            chat_template=_with_fixed_date(template, self._spelt),
        )

    def frame(self, item: Item) -> Framed | str:
        """Or the reason that the item cannot be used."""
        messages = messages_of(item)
        around = self._around_text
        tools = json.loads(item.tools) if item.tools else None
        try:
            whole = self._render(messages, tools)
            if item.context:
                # With a mark in its place, a text such as "end" is not taken for the template's.
                marked = [*messages[:-1], messages[-1] | {"content": _MARK}]
                around = self._render(marked, tools).rsplit(_MARK, 1)
            dropped = self._dropped_role(messages, tools, whole)
        except LayerbankError:
            raise
        except Exception as error:  # a template is a program, and fails in its own way
            return f"is rejected by the chat template: {error}"
        if dropped:
            return f"has a message with the role {dropped!r}, which the chat template drops"
        stop = len(whole) - len(around[-1])
        start = min(len(around[0]), whole.rfind(item.text.strip(), 0, stop))
        inside = whole[start:stop]
        is_only_trimmed = inside in item.text and inside.strip() == item.text.strip()
        if start < 0 or not whole.endswith(around[-1]) or not is_only_trimmed:
            return "is altered by the chat template"
        return Framed(whole, start, stop, item.text.index(inside))

    def _dropped_role(self, messages: list[Message], tools: list[Any] | None, whole: str) -> str:
        """An unusual role whose message leaves no trace in `whole`, or ""."""
        for number, message in enumerate(messages):
            if message["role"] not in _USUAL_ROLES:
                changed = [
                    *messages[:number],
                    message | {"content": _MARK},
                    *messages[number + 1 :],
                ]
                if self._render(changed, tools) == whole:
                    return message["role"]
        return ""
