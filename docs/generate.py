"""Write the reference of commands and of functions from the code: `python -m docs.generate`."""

from __future__ import annotations

import importlib
import inspect
import re
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import click

import layerbank
from layerbank.cli import main
from layerbank.cli._options import Sectioned
from layerbank.options import options_of

REFERENCE = Path(__file__).with_name("reference")
PACKAGES = ("data", "extract", "store", "analyze", "classify", "report", "explore", "errors")
# Users make no object of these classes, but call their methods.
WITH_MEMBERS = (layerbank.store.Store, layerbank.store.View)
NOTICE = "<!-- Written from the code by `python -m docs.generate`. Edit the code, not this. -->"


def pages() -> dict[Path, str]:
    blocks = {"commands.md": commands(), "functions.md": functions()}
    return {REFERENCE / name: "\n\n".join(parts) + "\n" for name, parts in blocks.items()}


def commands() -> Iterator[str]:
    yield NOTICE
    yield "# Commands"
    yield "This is what `--help` prints. Each has a [Python twin](../guides/python.md#jobs)."
    contexts = list(_leaves(click.Context(main, info_name="layerbank")))
    yield ", ".join(_link(_name(context)) for context in contexts)
    for context in contexts:
        yield from _command(context)


def _leaves(context: click.Context) -> Iterator[click.Context]:
    group = context.command
    if not isinstance(group, click.Group):
        yield context
        return
    for name in group.list_commands(context):
        command = group.get_command(context, name)
        yield from _leaves(click.Context(command, parent=context, info_name=name))


def _name(context: click.Context) -> str:
    return context.command_path.removeprefix("layerbank ")


def _link(heading: str) -> str:
    return f"[{heading}](#{heading.replace(' ', '-')})"


def _command(context: click.Context) -> Iterator[str]:
    command = context.command
    yield f"## {_name(context)}"
    yield "    " + " ".join([context.command_path, *command.collect_usage_pieces(context)])
    for paragraph in inspect.cleandoc(command.help).split("\n\n"):
        if paragraph.startswith("\b"):  # click's mark for lines that it must not wrap
            yield "\n".join(f"    {line}" for line in paragraph.splitlines()[1:])
        else:
            yield _escaped(paragraph)
    sections = {"Option": command.params}
    if isinstance(command, Sectioned):
        sections = command.sections(context)
    for heading, options in sections.items():
        records = [one.get_help_record(context) for one in options if "--help" not in one.opts]
        if any(records):
            yield _table(heading, dict(filter(None, records)))


def functions() -> Iterator[str]:
    yield NOTICE
    yield "# Functions"
    yield "These are all the public names. The [guide](../guides/python.md) has examples."
    yield "`layerbank.open` is `layerbank.store.open`, and `layerbank.__version__` is the version."
    for package in PACKAGES:
        module = importlib.import_module(f"layerbank.{package}")
        yield f"## layerbank.{package}"
        for name in module.__all__:
            yield f"### {package}.{name}"
            yield from _described(name, getattr(module, name))


def _described(name: str, thing: Any) -> Iterator[str]:
    if not inspect.isclass(thing):
        yield f"    {name}{_signature(thing)}"
    yield _prose(inspect.getdoc(thing))
    if thing in WITH_MEMBERS:
        yield _table("Attribute or method", dict(_members(thing)))
    elif fields := getattr(thing, "__dataclass_fields__", None):
        yield "Fields: " + ", ".join(f"`{field}`" for field in fields if field[0] != "_") + "."
    elif not inspect.isclass(thing) and options_of(thing):
        yield _table("Argument", dict(_arguments(thing)))


def _members(kind: type) -> Iterator[tuple[str, str]]:
    for name, member in vars(kind).items():
        if name.startswith("_"):
            continue
        is_attribute = isinstance(member, property | cached_property)
        spelt = name if is_attribute else name + _signature(member)
        yield spelt, inspect.getdoc(member) or ""


def _arguments(function: Callable[..., Any]) -> Iterator[tuple[str, str]]:
    for name, option in options_of(function).items():
        meaning = option.help
        if option.choices:
            meaning += f" Values: {', '.join(option.choices)}."
        yield name, f"`{option.flags_for(name)[-1]}`. {meaning}"


def _signature(function: Callable[..., Any]) -> str:
    """Without types, whose aliases would tell a reader nothing."""
    parameters = inspect.signature(function).parameters.values()
    bare = [one.replace(annotation=one.empty) for one in parameters if one.name != "self"]
    return str(inspect.Signature(bare))


def _prose(docstring: str) -> str:
    """A docstring as Markdown, with the entries of an `Args:` section as a list."""
    docstring = docstring.replace("Args:\n", "Arguments:\n\n")
    return _escaped(re.sub(r"^    (\w+): ", r"- `\1`: ", docstring, flags=re.MULTILINE))


def _table(heading: str, rows: dict[str, str]) -> str:
    lines = [f"| {heading} | Meaning |", "|---|---|"]
    for name, meaning in rows.items():
        cells = [f"`{name}`", _escaped(" ".join(meaning.split()))]
        lines.append("| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |")
    return "\n".join(lines)


def _escaped(text: str) -> str:
    """Markdown would take <name> outside backticks for a tag."""
    return re.sub(r"(`[^`]*`)|<", lambda found: found[1] or "&lt;", text)


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")
