"""Conversations, as datasets lay them out, into the messages that a chat template takes."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import Any

from layerbank.data._printed import parse_printed
from layerbank.data.raw import (
    MAX_CHARACTERS,
    MAX_MESSAGES,
    SURROGATE,
    Raw,
    RowError,
    set_aside,
    without_nulls,
)
from layerbank.data.schema import TOOLS, messages_column
from layerbank.data.table import header_key
from layerbank.errors import LayerbankError
from layerbank.messages import quoted

Message = dict[str, Any]

# ShareGPT has `from` and `value` for `role` and `content`, and its own names for the speakers.
_SHAREGPT_KEYS = {"from": "role", "value": "content"}
_ROLES = {
    "system": "system",
    "user": "user",
    "human": "user",
    "assistant": "assistant",
    "gpt": "assistant",
    "tool": "tool",
    "observation": "tool",
}
_ROLE_KEY = re.compile(r"""["'](?:role|from)["']\s*:""")
_MESSAGES = re.compile(r"\s*\[\s*\{.*?" + _ROLE_KEY.pattern, re.DOTALL)
# The keys that may be null in a tool's JSON schema. Any other null was put there by Arrow.
_MAY_BE_NULL = ("default", "const", "description", "strict")
_DEEPEST = 100  # far more than any schema needs, and far less than Python's limit on recursion
_compact_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


def read_conversations(raw: Raw) -> bool:
    """If the texts are lists of messages, make each its last message, with the list beside it."""
    if not _are_conversations(raw):
        return False
    table = raw.table
    prompts = table[raw.context].tolist() if raw.context else [""] * len(table)
    raw.context = ""  # it is among the messages from here on
    for name in raw.texts:
        _read_column(raw, name, prompts)
    if "foil" in raw.texts:
        _check_same_prompt(raw)
    _read_tools(raw)
    return True


def holds_messages(cell: str) -> bool:
    return _MESSAGES.match(cell) is not None


def _are_conversations(raw: Raw) -> bool:
    conversations = []
    plain = []
    for name in raw.texts:
        column = raw.table[name]
        filled = (column != "").sum()
        listed = sum(map(holds_messages, column[column.str.contains("{", regex=False)].tolist()))
        # In a file without types, a few such cells may be ordinary texts that quote JSON.
        if listed and (name in raw.nested or 2 * listed >= filled):
            conversations.append(name)
        elif filled:
            plain.append(name)
    if conversations and plain:
        raise LayerbankError(
            f"In {raw.source}, `{conversations[0]}` holds conversations and `{plain[0]}` does not. "
            "Make both lists of messages, or rename one of them with --column."
        )
    return bool(conversations)


def _read_column(raw: Raw, name: str, prompts: list[str]) -> None:
    table = raw.table
    texts = []
    lists = []
    for row, cell, prompt in zip(table.index, table[name].tolist(), prompts, strict=True):
        text = ""
        try:
            if cell:
                messages = _conversation(prompt, cell)
                cell = _canonical(messages)
                text = messages[-1]["content"]
        except RowError as error:
            raw.fault(row, f"in `{name}`, {error}")
        texts.append(text)
        lists.append(cell)
    if messages_column(name) in table:
        set_aside(raw, messages_column(name), "the messages take that name")
    raw.set_column(name, texts)
    raw.set_column(messages_column(name), lists)


def _canonical(value: list[Any]) -> str:
    """Compact JSON. Keys keep their order, since a template prints tools and arguments in it."""
    try:
        text = _compact_json(value)
    except (TypeError, RecursionError):
        raise RowError("a value is not one that JSON has") from None
    if not text.isascii() and SURROGATE.search(text):
        raise RowError("the list holds half a character")
    return text


def _conversation(prompt: str, cell: str) -> list[Message]:
    """The cell's messages, after those of a `prompt`, which may be a user's plain text."""
    messages = _messages(cell)
    if prompt:
        if messages[0]["role"] != "assistant":
            raise RowError("the messages hold their own prompt, so leave out --context")
        if holds_messages(prompt):
            messages = _messages(prompt) + messages
        else:
            messages.insert(0, {"content": prompt, "role": "user"})
    if len(messages) == 1 and messages[0]["role"] == "assistant":
        raise RowError(
            "the assistant's reply stands alone; name the column of prompts with --context"
        )
    if not messages[-1].get("content", "").strip():
        raise RowError("the last message is empty")
    length = sum(len(message.get("content", "")) for message in messages)
    if length > MAX_CHARACTERS:
        raise RowError(
            f"the messages have {length:,} characters, and the limit is {MAX_CHARACTERS:,}"
        )
    return messages


def _messages(cell: str) -> list[Message]:
    if cell.count("{") > MAX_MESSAGES:  # counted before parsing, which takes far more memory
        count = len(_ROLE_KEY.findall(cell))
        if count > MAX_MESSAGES:
            raise RowError(f"there are {count:,} messages, and the limit is {MAX_MESSAGES:,}")
    items = _parse_list(cell)
    if not items:
        raise RowError("there is no list of messages")
    if any(map(_is_padded_message, items)):
        items = without_nulls(items)
    return [_message(item, number) for number, item in enumerate(items, 1)]


def _parse_list(cell: str) -> list[Any] | None:
    """A list as JSON has it, or as Python or NumPy prints it."""
    items = parse_printed(cell)
    if not isinstance(items, list):
        return None
    if cell.count("[") + cell.count("{") > _DEEPEST and _depth(items) > _DEEPEST:
        raise RowError(f"lists and objects are nested more than {_DEEPEST} deep")
    return items


def _depth(value: Any) -> int:
    depth = 0
    level = [value]
    while level:
        depth += 1
        containers = [each for each in level if isinstance(each, list | dict)]
        level = []
        for container in containers:
            level += container.values() if isinstance(container, dict) else container
    return depth


def _is_padded_message(item: Any) -> bool:
    """Whether the message has been through Arrow, which gives each object the keys of all others.

    No program writes `tool_calls` for a user, so a null there shows it.
    """
    return (
        isinstance(item, dict) and item.get("role") == "user" and item.get("tool_calls", ()) is None
    )


def _message(item: Any, number: int) -> Message:
    fields = item if isinstance(item, dict) else {}
    message = {str(key): value for key, value in fields.items() if value is not None}
    if "role" not in message:
        message = {_SHAREGPT_KEYS.get(key, key): value for key, value in message.items()}
    role = message.get("role")
    if not isinstance(role, str):
        raise RowError(f"message {number} has no text as its `role`")
    message["role"] = _ROLES.get(role.strip().casefold(), role)
    content = message.get("content")
    if isinstance(content, list):
        message["content"] = "".join(_part_text(part, number) for part in content)
    elif not (isinstance(content, str) or (content is None and message.get("tool_calls"))):
        raise RowError(f"message {number} has no text as its `content`")
    return dict(sorted(message.items()))


def _part_text(part: Any, number: int) -> str:
    fields = part if isinstance(part, dict) else {}
    kind = str(fields.get("type", "text"))
    text = fields.get("text")
    if kind not in ("text", "input_text", "output_text"):
        raise RowError(
            f"message {number} has a part of type {quoted(kind)}, and only text can be read"
        )
    if not isinstance(text, str):
        raise RowError(f"message {number} has a part without `text`")
    return text


def _check_same_prompt(raw: Raw) -> None:
    """Replies to different prompts are no minimal pair: their surprisals cannot be compared."""
    columns = [messages_column("sentence"), messages_column("foil")]
    for row, chosen, rejected in raw.table[columns].itertuples():
        if row in raw.faults or not (chosen and rejected):
            continue
        if json.loads(chosen)[:-1] != json.loads(rejected)[:-1]:
            raw.fault(
                row, "`sentence` and `foil` have different earlier turns, so they are no pair"
            )


def _read_tools(raw: Raw) -> None:
    """Put the functions that the model may call in the column TOOLS, as canonical JSON."""
    table = raw.table
    headers = [header for header in table.columns if header_key(header) == TOOLS]
    if not headers:
        return
    if len(headers) > 1:
        raise LayerbankError(
            f"{raw.source} has both {headers[0]!r} and {headers[1]!r}. Rename one."
        )
    raw.table = table = table.rename(columns={headers[0]: TOOLS})
    parsed = {}
    faults = {}
    for cell in table[TOOLS].unique().tolist():  # most rows share their tools
        try:
            parsed[cell] = _tools(cell)
        except RowError as error:
            faults[cell] = f"in `{TOOLS}`, {error}"
    is_padded = not set(_null_keys(list(parsed.values()))).issubset(_MAY_BE_NULL)
    spelt = {cell: cell for cell in faults}
    for cell, tools in parsed.items():
        if is_padded:
            tools = without_nulls(tools)
        spelt[cell] = _canonical(tools) if tools else ""
    for row, reason in table[TOOLS].map(faults).dropna().items():
        raw.fault(row, reason)
    table[TOOLS] = table[TOOLS].map(spelt).astype(str)


def _tools(cell: str) -> list[dict[str, Any]]:
    cell = cell.strip()
    if cell in ("", "null"):
        return []
    tools = _parse_list(cell)
    if tools is None or not all(isinstance(tool, dict) for tool in tools):
        raise RowError(
            "there is no list of JSON schemas; if the column is not for the model, rename it"
        )
    return json.loads(_canonical(tools))


def _null_keys(value: Any) -> Iterator[str]:
    pending = [value]
    while pending:
        value = pending.pop()
        if isinstance(value, list):
            pending += value
        elif isinstance(value, dict):
            yield from (key for key, inner in value.items() if inner is None)
            pending += value.values()
