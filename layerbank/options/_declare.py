"""How an option is declared once, and then parsed for Python and the command line alike.

An option is an alias such as `Spillover = Annotated[int, Option(help=..., least=0)]`. A public
function names it in its signature, with the default.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cache, wraps
from inspect import Parameter, signature
from typing import Annotated, Any, Self, TypeVar, get_args, get_origin, get_type_hints

from layerbank.errors import LayerbankError
from layerbank.options._types import check_type

Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Option:
    """One option. It is a flag if its default is True or False, or `flags` is "--a/--no-a"."""

    default: Any = None  # filled in from the signature
    help: str = ""  # the command line adds a default that is not None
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


@cache
def options_of(function: Callable[..., Any]) -> dict[str, Option]:
    """The options in the signature of a function or a dataclass, each with its default."""
    hints = get_type_hints(function, include_extras=True)
    options = {}
    for name, parameter in signature(function).parameters.items():
        if get_origin(hints.get(name)) is Annotated:
            _, described = get_args(hints[name])
            default = None if parameter.default is Parameter.empty else parameter.default
            options[name] = replace(described, default=default)
    return options


def checks_arguments(function: Function) -> Function:
    """For a public function: its body gets arguments of the right types, with options parsed."""
    parameters = signature(function)
    hints = cache(lambda: get_type_hints(function))

    @wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        bound = parameters.bind(*arguments, **keywords)
        options = options_of(function)
        for name, value in bound.arguments.items():
            check_type(name, value, hints()[name])
            if name in options:
                bound.arguments[name] = options[name].checked(name, value)
        return function(*bound.args, **bound.kwargs)

    return call  # type: ignore[return-value]


def option(default: Any, help: str, **details: Any) -> Any:
    """A field of an `Options` group. `details` are the other fields of `Option`."""
    return field(default=default, metadata={"option": Option(default, help, **details)})


def field_of(alias: Any, default: Any = None) -> Any:
    """A field of an `Options` group that holds the parsed value of an option's alias."""
    _, described = get_args(alias)
    return field(default=default, metadata={"option": replace(described, default=default)})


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


def takes(*groups: type[Options] | Mapping[str, Option]) -> Callable[[Function], Function]:
    """Make options the keyword arguments of a function that ends in `**given`.

    Its signature then lists each with its default, and `given` holds only those that the caller named.
    `declared` picks a part of a group. The function's attribute `options` has them all.
    """
    options: dict[str, Option] = {}
    for group in groups:
        options |= group if isinstance(group, Mapping) else declared(group)

    def decorate(function: Function) -> Any:
        written = signature(function)
        *parameters, _ = written.parameters.values()
        parameters += [
            Parameter(name, Parameter.KEYWORD_ONLY, default=option.default)
            for name, option in options.items()
            if name not in written.parameters
        ]
        whole = written.replace(parameters=parameters)

        @wraps(function)
        def checked(*arguments: Any, **given: Any) -> Any:
            if unknown := given.keys() - whole.parameters.keys():
                raise TypeError(
                    f"{function.__name__}() got an unexpected keyword argument {min(unknown)!r}"
                )
            return function(*arguments, **given)

        vars(checked).update(__signature__=whole, options=options)
        return checked

    return decorate
