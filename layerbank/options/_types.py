"""Whether an argument of a public function has the type that its signature gives."""

from __future__ import annotations

import numbers
import os
from collections import abc
from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin

from layerbank.errors import LayerbankError

_WORDS = {
    bool: "True or False",
    int: "a whole number",
    float: "a number",
    str: "text",
    os.PathLike: "a path",
    abc.Mapping: "a dict",
    abc.Callable: "a function",
    NoneType: "None",
}
_LISTS = (abc.Sequence, abc.Collection)


def check_type(name: str, value: Any, hint: Any) -> None:
    if not _fits(value, hint):
        shown = repr(value) if len(repr(value)) <= 60 else f"this {type(value).__name__}"
        raise LayerbankError(f"{name}= must be {_in_words(hint)}, not {shown}.")


def _fits(value: Any, hint: Any) -> bool:
    kind = get_origin(hint) or hint
    if kind is Any:
        return True
    if kind in (Union, UnionType):
        return any(_fits(value, each) for each in get_args(hint))
    if kind in _LISTS:
        return _is_list(value) and all(_fits(each, get_args(hint)[0]) for each in value)
    if kind is bool:  # NumPy's too
        return isinstance(value, abc.Hashable) and value in (True, False)
    if kind in (int, float):
        number = numbers.Integral if kind is int else numbers.Real
        return isinstance(value, number) and not isinstance(value, bool)
    return isinstance(value, kind)


def _is_list(value: Any) -> bool:
    """A tuple, set, range, array or Series serves as well."""
    return isinstance(value, abc.Collection) and not isinstance(value, str | bytes | abc.Mapping)


def _in_words(hint: Any) -> str:
    kind = get_origin(hint) or hint
    if kind in (Union, UnionType):
        words = [_in_words(each) for each in get_args(hint) if each is not NoneType]
        return " or ".join(dict.fromkeys(words))
    if kind in _LISTS:
        return f"a list (each {_in_words(get_args(hint)[0])})"
    return _WORDS.get(kind, f"a {kind.__name__}")
