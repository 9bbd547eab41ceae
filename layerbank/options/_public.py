"""The door of a public function: arguments are checked going in, messages respelt going out."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, wraps
from inspect import signature
from typing import Any, TypeVar, cast, get_type_hints

from layerbank.options._groups import declared
from layerbank.options._keywords import Flags, spelt, with_keywords
from layerbank.options._option import Option, options_of
from layerbank.options._types import check_type
from layerbank.options.extracting import Extracting, Features, Loading, Placing
from layerbank.options.reading import Reading

Function = TypeVar("Function", bound=Callable[..., Any])

# The flags of arguments that the commands declare for themselves.
_OWN_FLAGS = {"model": "-m --model", "models": "-m --model", "out": "-o --out", "for_": "--for"}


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

    return cast(Function, names_keywords(call))


def names_keywords(function: Function) -> Function:
    """Called from Python, the function's errors and log name keyword arguments and not flags."""

    def spelling(message: str) -> str:
        return with_keywords(message, _flags(function))

    @wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        with spelt(spelling):
            return function(*arguments, **keywords)

    return cast(Function, call)


@cache
def _flags(function: Callable[..., Any]) -> Flags:
    """The function's own flags, and else those of `extract`, to which any message may point."""
    options = [("models", Option(help="", flags=_OWN_FLAGS["models"]))]
    options.append(("for_", Option(help="", flags=_OWN_FLAGS["for_"])))
    for group in (Features, Loading, Placing, Extracting, Reading):
        options += declared(group).items()
    for name, parameter in signature(function).parameters.items():
        plain = Option(help="", flags=_OWN_FLAGS.get(name, ""), default=parameter.default)
        options.append((name, options_of(function).get(name, plain)))
    flags: dict[str, tuple[str, Option]] = {}
    for name, option in options:  # a later one wins
        for spelling in option.flags_for(name):
            flags |= dict.fromkeys([spelling, *spelling.split("/")], (name, option))
    return flags
