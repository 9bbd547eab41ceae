"""What a model read before a row's text."""

from __future__ import annotations

import json
from typing import Any

from layerbank.data.schema import as_list
from layerbank.store import View, arrays


def read_before(view: View, i: int) -> dict[str, Any]:
    """The earlier `turns`, each with its role, and for a chat model the `template`'s opening.

    That is "" where it is not known. It is None without a template.
    """
    messages = _messages(view, i)
    turns = [{"role": message["role"], "content": _said(message)} for message in messages[:-1]]
    if not view.info.chat:
        return {"turns": turns, "template": None}
    if tools := _cell(view, i, arrays.schema(view).tools):
        turns.insert(0, {"role": "tools", "content": tools})
    # The record has the opening of a chat that the user begins. Any other may open in another way.
    is_known = messages[0]["role"] == "user" and not tools
    return {"turns": turns, "template": view.info.chat_opening if is_known else ""}


def unstored_part(view: View, i: int) -> str:
    """What to call the part of the input whose tokens are not stored, or "" if there is none."""
    schema = arrays.schema(view)
    if view.info.pair or not _cell(view, i, schema.text(view.column).context):
        return ""
    if not view.info.chat:
        return "the context"
    if len(_messages(view, i)) > 1:
        return "the template and earlier turns"
    return "the template's opening"


def _cell(view: View, i: int, column: str) -> str:
    return view.table[column].iat[i] if column else ""


def _messages(view: View, i: int) -> list[dict[str, Any]]:
    """The whole input as messages. The last is the text itself."""
    schema = arrays.schema(view)
    context = _cell(view, i, schema.text(view.column).context)
    if not context:
        return [{"role": "user"}]
    if schema.conversations:
        return as_list(context) or [{"role": "user"}]
    role = "user" if view.info.chat else "context"
    return [{"role": role, "content": context}, {"role": "assistant"}]


def _said(message: dict[str, Any]) -> str:
    parts = [str(message.get("content") or "")]
    if calls := message.get("tool_calls"):
        parts.append(json.dumps(calls, ensure_ascii=False))
    return " ".join(parts).strip()
