"""Options that travel together through a job, once they are parsed."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Self

from layerbank.options._option import Option, option_of


def field_of(alias: Any, default: Any = None) -> Any:
    """A field of an `Options` group that holds the parsed value of an option's alias."""
    return field(default=default, metadata={"option": option_of(alias, default)})


def declared(group: type[Options], *names: str) -> dict[str, Option]:
    """A group's options by name: those named, or else all."""
    options = {
        each.name: each.metadata["option"] for each in fields(group) if "option" in each.metadata
    }
    return {name: options[name] for name in names or options}


@dataclass(frozen=True)
class Options:
    """A group of options, checked when it is made. A subclass adds the checks that span several."""

    # The options that the user named. One of them may have its default value all the same.
    given: frozenset[str] = field(default=frozenset(), compare=False, repr=False, kw_only=True)

    def __post_init__(self) -> None:
        for name, option in declared(type(self)).items():
            object.__setattr__(self, name, option.checked(name, getattr(self, name)))

    @classmethod
    def among(cls, arguments: Mapping[str, Any]) -> Self:
        """The group from the arguments of a call. None stands for an option's default."""
        named = [name for name in declared(cls) if arguments.get(name) is not None]
        return cls(**{name: arguments[name] for name in named}, given=frozenset(named))
