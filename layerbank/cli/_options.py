"""Options that several commands share, so that each is spelt and parsed one way.

Each reaches the command under the name of the Python argument that it stands for.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

import click

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


def together(*options: Decorator) -> Decorator:
    def apply(function: Callable[..., Any]) -> Callable[..., Any]:
        for option in reversed(options):
            function = option(function)
        return function

    return apply


def none_if_empty(ctx: click.Context, param: click.Parameter, values: tuple[str, ...]) -> list[str] | None:
    return list(values) or None


def _pairs(ctx: click.Context, param: click.Parameter, values: tuple[str, ...]) -> dict[str, str] | None:
    pairs: dict[str, str] = {}
    for value in values:
        left, equals, right = (part.strip() for part in value.partition("="))
        if not left or not equals:
            raise click.BadParameter(f"write it as {param.metavar}, not {value!r}.")
        if left in pairs:
            raise click.BadParameter(f"{left!r} is given twice. Write it once, as {param.metavar}.")
        pairs[left] = right
    return pairs or None


def _where(
    ctx: click.Context, param: click.Parameter, values: tuple[str, ...]
) -> dict[str, list[str]] | None:
    pairs = _pairs(ctx, param, values)
    if pairs is None:
        return None
    return {column: [value.strip() for value in text.split(",")] for column, text in pairs.items()}


def _layers(ctx: click.Context, param: click.Parameter, text: str | None) -> list[int] | None:
    if text is None:
        return None
    chosen: set[int] = set()
    for part in text.split(","):
        match = re.fullmatch(r"\s*(\d{1,4})\s*(?:-\s*(\d{1,4})\s*)?", part)
        run = range(int(match[1]), int(match[2] or match[1]) + 1) if match else None
        if not run:
            raise click.BadParameter(f"write layers as in 0,8-12, not {text!r}. Layer 0 is the embeddings.")
        chosen.update(run)
    return sorted(chosen)


store = click.argument("store")
out = click.option("-o", "--out", required=True, metavar="OUT", help="The folder for the results.")
models = click.option(
    "-m",
    "--model",
    "models",
    multiple=True,
    callback=none_if_empty,
    metavar="MODEL",
    help="A model in the store; repeatable. Default: all.",
)
model = click.option("-m", "--model", metavar="MODEL", help="A model in the store. Default: the only one.")
dataset = click.option("--dataset", metavar="NAME", help="A dataset in the store. Default: the only one.")
datasets = click.option(
    "--dataset",
    "datasets",
    multiple=True,
    callback=none_if_empty,
    metavar="NAME",
    help="A dataset in the store; repeatable.",
)
where = click.option(
    "--where",
    multiple=True,
    callback=_where,
    metavar="COLUMN=A,B",
    help="Keep the rows with one of these values; repeatable.",
)
layers = click.option("--layers", callback=_layers, metavar="0,8-12", help="Only these layers. Default: all.")
idiomatic = click.option(
    "--idiomatic",
    metavar="VALUE",
    help="The label that means idiomatic, where labels are 0 and 1 or the like.",
)
device = click.option(
    "--device", metavar="DEVICE", help="cpu, mps, cuda or cuda:N. Default: the best there is."
)
trust_remote_code = click.option(
    "--trust-remote-code", is_flag=True, help="Let a model run the Python code that comes with it."
)
cluster = together(
    click.option(
        "--workers", type=click.IntRange(min=1), metavar="N", help="Start N local worker processes."
    ),
    click.option("--scheduler", metavar="ADDRESS", help="Join a running Dask scheduler."),
)
features_kept = together(
    click.option("--attention/--no-attention", default=True, help="Keep attention maps. Default: yes."),
    click.option(
        "--tokens/--no-tokens", default=True, help="Keep every token's hidden states. Default: yes."
    ),
)
header = click.option("--header", metavar="A,B,C", help="The names of the columns, if DATA has no header.")
# The arguments of layerbank.data.read, less `name` and `header`.
reading = together(
    click.option(
        "--format", metavar="NAME", help="A file type or a public corpus; see `layerbank data list`."
    ),
    click.option(
        "--column",
        "columns",
        multiple=True,
        callback=_pairs,
        metavar="NAME=HEADER",
        help="Read your column HEADER as NAME; repeatable.",
    ),
    click.option("--marks", metavar="'[]'", help="The two characters that enclose targets in the text."),
    click.option("--encoding", metavar="NAME", help="The file's encoding, such as cp1252. Default: UTF-8."),
    where,
    idiomatic,
    click.option(
        "--min-per-label",
        type=click.IntRange(min=0),
        metavar="N",
        help="Keep the idioms with more than N rows of each label.",
    ),
    click.option(
        "--sample-per-idiom",
        type=click.IntRange(min=1),
        metavar="N",
        help="Draw at most N rows of each idiom.",
    ),
    click.option(
        "--seed", type=click.IntRange(min=0), default=0, help="The seed of random draws. Default: 0."
    ),
)
backend = click.option(
    "--backend",
    type=click.Choice(["zarr", "hdf5"]),
    help="The segments' format in a new folder. Default: zarr.",
)
