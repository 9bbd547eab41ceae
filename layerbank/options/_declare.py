"""How an option is declared: as a field of a frozen dataclass that holds a group of them."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Self

from layerbank.errors import LayerbankError


@dataclass(frozen=True)
class Option:
    """One option. With a default of True or False it is a flag."""

    default: Any
    help: str  # the command line adds a default that is not None
    flags: str = ""  # such as "-m --model" or "--tokens/--no-tokens"; else made from the field's name
    metavar: str | None = None
    choices: Collection[str] = ()
    least: int | None = None  # makes it a whole number
    most: int | None = None
    many: bool = False  # repeatable; in Python, one value or several
    parse: Callable[[Any], Any] | None = None  # from what was typed; raises ValueError

    def flags_for(self, name: str) -> list[str]:
        return self.flags.split() or [f"--{name.replace('_', '-')}"]

    def checked(self, name: str, value: Any) -> Any:
        """The value as the group holds it: for `many`, a list without repeats, or None."""
        if value is None and self.default is None:
            return None
        several = self.many and not self.parse
        values = (
            list(dict.fromkeys(value)) if several and not isinstance(value, str | os.PathLike) else [value]
        )
        flag = self.flags_for(name)[-1]
        for own in values:
            if self.choices and own not in self.choices:
                raise LayerbankError(f"{flag} must be one of {', '.join(self.choices)}, not {own!r}.")
            if self.least is not None and own < self.least:
                raise LayerbankError(f"{flag} must be at least {self.least}, not {own}.")
            if self.most is not None and own > self.most:
                raise LayerbankError(f"{flag} must be at most {self.most}, not {own}.")
        return (values or None) if several else value


def option(default: Any, help: str, **details: Any) -> Any:
    """A field of an `Options` group. `details` are the other fields of `Option`."""
    return field(default=default, metadata={"option": Option(default, help, **details)})


def declared(group: type[Options]) -> dict[str, Option]:
    return {own.name: own.metadata["option"] for own in fields(group) if "option" in own.metadata}


@dataclass(frozen=True)
class Options:
    """A group of options, checked when it is made. A subclass adds the checks that span several."""

    def __post_init__(self) -> None:
        for name, own in declared(type(self)).items():
            object.__setattr__(self, name, own.checked(name, getattr(self, name)))

    @classmethod
    def among(cls, arguments: Mapping[str, Any]) -> Self:
        """The group from a public function's `locals()`. What the function does not take has its default."""
        return cls(**{own.name: arguments[own.name] for own in fields(cls) if own.name in arguments})
