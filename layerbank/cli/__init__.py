"""The `layerbank` command. Each subcommand, imported when it runs, calls a public function."""

from __future__ import annotations

import importlib
import logging
import os
from typing import Any

import click

from layerbank._version import __version__
from layerbank.errors import LayerbankError
from layerbank.options import on_command_line
from layerbank.urls import without_secrets

__all__ = ["main"]

# With their summaries, because some import NumPy, which `layerbank --help` must not wait for.
_COMMANDS = {
    "demo": "Try layerbank on bundled, model-written sentences.",
    "extract": "Run models over DATA, and save what they compute in STORE.",
    "analyze": "Measure every layer, and write tables, figures and a report.",
    "classify": "Evaluate, train and apply classifiers on stored vectors.",
    "report": "Make the figures and report.html from the tables in OUT.",
    "explore": "Explore STORE in the browser.",
    "store": "Inspect, check, copy, export and trim stores, and derive sites.",
    "data": "List, check and prepare datasets.",
}
_RESUMING = {"demo", "extract", "classify evaluate", "store copy"}


class _Messages(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        click.echo(prefix + record.getMessage(), err=True)


class _Main(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        if name not in _COMMANDS:
            return None
        return importlib.import_module(f"layerbank.cli._{name}").command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(_COMMANDS.items()))

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        commands = {" ".join(args[:1]), " ".join(args[:2])}
        ctx.meta["layerbank.resumes"] = not _RESUMING.isdisjoint(commands)
        return super().resolve_command(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        log = logging.getLogger("layerbank")
        handler = _Messages()
        level = log.level
        log.addHandler(handler)
        log.setLevel(logging.INFO)
        try:
            with on_command_line():
                return super().invoke(ctx)
        except KeyboardInterrupt:
            message = "\nInterrupted."
            if ctx.meta.get("layerbank.resumes"):
                message += " Finished work is kept: run the same command again to go on."
            click.echo(message, err=True)
            ctx.exit(130)  # as shells report Ctrl-C
        except BrokenPipeError:
            raise  # click ends quietly when the reader of a pipe has left
        except (LayerbankError, OSError) as error:
            raise click.ClickException(without_secrets(str(error))) from error
        finally:
            log.removeHandler(handler)
            log.setLevel(level)


@click.group(
    cls=_Main, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110}
)
@click.version_option(__version__, prog_name="layerbank", message="%(prog)s %(version)s")
def main() -> None:
    """Run a language model once, keep every layer, and analyse from the store."""
    # oneDNN and torch each keep kernels for 1,024 batch shapes, at half a megabyte each. Sorted
    # batches need only the latest few. Neither has a call for this, and a library leaves the
    # environment alone.
    for name in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(name, "64")
