"""How an option is declared once, and then parsed for Python and the command line alike.

An option is an alias such as `Spillover = Annotated[int, Option(help=..., least=0)]`. A public
function names it in its signature, with the default.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cache
from inspect import Parameter, signature
from typing import Annotated, Any, get_args, get_origin, get_type_hints

from layerbank.errors import LayerbankError


@dataclass(frozen=True, kw_only=True)
class Option:
    """One option. It is a switch if its default is False, or `flags` is "--a/--no-a"."""

    help: str  # the command line adds a default that is not None
    flags: str = ""  # such as "-m --model" or "--tokens/--no-tokens"; else made from the name
    metavar: str | None = None
    choices: Collection[str] = ()
    least: int | None = None  # makes it a whole number
    most: int | None = None
    many: bool = False  # repeatable; in Python, one value or several
    parse: Callable[[Any], Any] | None = None  # from what was typed; raises ValueError
    # Runs that differ in an option are kept apart in OUT, by a column of its name or of the name
    # given here. False is for one that changes no result, or that the tables show in another way.
    key: bool | str = True
    default: Any = None  # filled in from the signature

    @property
    def is_switch(self) -> bool:
        return self.default is False or "/" in self.flags

    def flags_for(self, name: str) -> list[str]:
        return self.flags.split() or [f"--{name.replace('_', '-')}"]

    def checked(self, name: str, value: Any) -> Any:
        """The value as the code uses it: text parsed, and for `many` a list without repeats."""
        if value is None and self.default is None:
            return None
        flag = self.flags_for(name)[-1]
        if self.parse:
            return self._parsed(self.parse, flag, value)
        if not self.many:
            return self._within_limits(flag, value)
        values = [value] if isinstance(value, str | os.PathLike) else value
        return [self._within_limits(flag, each) for each in dict.fromkeys(values)] or None

    def _parsed(self, parse: Callable[[Any], Any], flag: str, value: Any) -> Any:
        """Text goes through `parse`. A dict, or another value with its structure, stays."""
        if self.many and isinstance(value, str):
            value = [value]
        is_texts = self.many and isinstance(value, Iterable) and not isinstance(value, Mapping)
        if not (is_texts or isinstance(value, str)):
            return value
        try:
            return parse(value)
        except ValueError as error:
            raise LayerbankError(f"{flag}: {error}") from None

    def _within_limits(self, flag: str, value: Any) -> Any:
        if self.choices and value not in self.choices:
            raise LayerbankError(f"{flag} must be one of {', '.join(self.choices)}, not {value!r}.")
        if self.least is not None and value < self.least:
            raise LayerbankError(f"{flag} must be at least {self.least}, not {value}.")
        if self.most is not None and value > self.most:
            raise LayerbankError(f"{flag} must be at most {self.most}, not {value}.")
        return value


def option_of(alias: Any, default: Any = None) -> Option:
    """The option that an alias describes, with its default."""
    _, described = get_args(alias)
    return replace(described, default=default)


@cache
def options_of(function: Callable[..., Any]) -> dict[str, Option]:
    """The options in the signature of a function, each with its default."""
    hints = get_type_hints(function, include_extras=True)
    options = {}
    for name, parameter in signature(function).parameters.items():
        if get_origin(hints.get(name)) is Annotated:
            default = None if parameter.default is Parameter.empty else parameter.default
            options[name] = option_of(hints[name], default)
    return options
