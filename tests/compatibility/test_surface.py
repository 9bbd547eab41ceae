"""surface.txt is a promise to users. Add lines to it for what is new; never change or remove one."""

import dataclasses
import importlib
import inspect
import re
from functools import cached_property
from pathlib import Path

import click

import layerbank
from layerbank.cli import main

PROMISED = Path(__file__).with_name("surface.txt")
PACKAGES = [
    "",
    ".data",
    ".extract",
    ".store",
    ".analyze",
    ".classify",
    ".report",
    ".explore",
    ".errors",
    ".cli",
]


def commands(command, path):
    yield path
    arguments = [parameter for parameter in command.params if isinstance(parameter, click.Argument)]
    yield from (f"{path}: argument {number} is {own.name.upper()}" for number, own in enumerate(arguments))
    for option in (parameter for parameter in command.params if isinstance(parameter, click.Option)):
        default = option.default if isinstance(option.default, str | int | list) else None
        traits = ["flag"] * option.is_flag + ["required"] * option.required + ["repeatable"] * option.multiple
        traits += [f"default {default!r}"] * (default is not None and default is not False)
        yield from (
            f"{path} {name}: {', '.join(traits) or 'value'}" for name in option.opts + option.secondary_opts
        )
        yield from (f"{path} {option.opts[-1]} {choice}" for choice in getattr(option.type, "choices", ()))
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from commands(command.get_command(context, name), f"{path} {name}")


def parameters(function, path):
    own = [
        parameter for parameter in inspect.signature(function).parameters.values() if parameter.name != "self"
    ]
    for number, parameter in enumerate(own):
        place = "keyword" if parameter.kind is parameter.KEYWORD_ONLY else f"position {number}"
        default = "" if parameter.default is parameter.empty else f"={parameter.default!r}"
        yield f"{path}({parameter.name}{default}): {place}"


def names(value, path):
    yield path
    if inspect.isfunction(value):
        yield from parameters(value, path)
    elif inspect.isclass(value):
        if issubclass(value, Exception):
            yield f"{path} is a {value.__base__.__name__}"
        if dataclasses.is_dataclass(value):
            yield from (f"{path}.{field.name}" for field in dataclasses.fields(value))
        for name, member in vars(value).items():
            if not name.startswith("_") and (
                inspect.isfunction(member) or isinstance(member, property | cached_property)
            ):
                yield from names(member, f"{path}.{name}")


def surface():
    lines = list(commands(main, "layerbank"))
    for package in (importlib.import_module(layerbank.__name__ + suffix) for suffix in PACKAGES):
        for name in package.__all__:
            lines += names(getattr(package, name), f"{package.__name__}.{name}")
    # Whatever is optional now may have been promised as required, and still serves those who give it.
    promised = set(PROMISED.read_text().splitlines())
    lines += [old for line in lines if (old := as_required(line)) in promised]
    return list(dict.fromkeys(lines))


def as_required(line):
    """The line that an optional argument or option would have had while it was required."""
    if line.startswith("layerbank."):
        return re.sub(r"^([\w.]+\(\w+)=.*(\): [\w ]+)$", r"\1\2", line)
    if option := re.fullmatch(r"(.* -[\w-]+): (value|(repeatable)|(repeatable, )?default .*)", line):
        return f"{option[1]}: required" + ", repeatable" * bool(option[3] or option[4])
    return line


def test_an_argument_that_gains_a_default_keeps_its_place_and_its_kind():
    assert as_required("layerbank.f(models=()): position 2") == "layerbank.f(models): position 2"
    assert as_required("layerbank f -m: repeatable") == "layerbank f -m: required, repeatable"
    assert as_required("layerbank f --out: default 'x'") == "layerbank f --out: required"
    assert as_required("layerbank f --all: flag") == "layerbank f --all: flag"


def test_commands_options_and_signatures_are_those_promised():
    promised, present = set(PROMISED.read_text().splitlines()), set(surface())
    assert sorted(promised - present) == [], "released programs would break"
    assert sorted(present - promised) == [], "add these to surface.txt, or make them private"
