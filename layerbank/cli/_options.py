"""Click options, made from the declarations in `layerbank.options`.

Each reaches the command under the name of the Python argument that it stands for.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import click
from click.core import ParameterSource

from layerbank.options import Option, Options, declared, option_of, options_of

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


def together(*options: Decorator) -> Decorator:
    def apply(function: Callable[..., Any]) -> Callable[..., Any]:
        for option in reversed(options):
            function = option(function)
        return function

    return apply


def of(group: type[Options], *names: str) -> Decorator:
    """The options of a group: those named, or else all."""
    return together(*(single(name, option) for name, option in declared(group, *names).items()))


class WithoutRepeats(click.Command):
    """click would keep only the last of a repeated option that takes one value."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        _, _, typed = self.make_parser(ctx).parse_args(list(args))
        for option in typed:
            takes_one = isinstance(option, click.Option) and not (option.multiple or option.is_flag)
            if takes_one and typed.count(option) > 1:
                raise click.UsageError(
                    f"{option.opts[-1]} takes one value. Run once for each.", ctx
                )
        return super().parse_args(ctx, args)


class Sectioned(click.Command):
    """A command whose help lists its options under headings. The first takes any that has none."""

    def __init__(self, *args: Any, sections: Mapping[str, Sequence[str]], **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._sections = sections

    def sections(self, ctx: click.Context) -> dict[str, list[click.Parameter]]:
        options = {one.name: one for one in self.get_params(ctx) if isinstance(one, click.Option)}
        sections: dict[str, list[click.Parameter]] = {}
        for heading, names in self._sections.items():
            sections[heading] = [options.pop(name) for name in names]
        first = next(iter(sections))
        sections[first] += options.values()
        return sections

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for heading, options in self.sections(ctx).items():
            records = [option.get_help_record(ctx) for option in options]
            with formatter.section(heading):
                formatter.write_dl([record for record in records if record])


def of_function(function: Callable[..., Any]) -> Decorator:
    flags = [single(name, option) for name, option in options_of(function).items()]
    return together(*flags)


def typed(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """A command's arguments, less those that click filled in with their defaults."""
    source_of = click.get_current_context().get_parameter_source
    names = [name for name in arguments if source_of(name) != ParameterSource.DEFAULT]
    return {name: arguments[name] for name in names}


def single(name: str, option: Option) -> Decorator:
    def parse(ctx: click.Context, param: click.Parameter, typed: Any) -> Any:
        if typed is None or typed == ():
            return None
        try:
            return option.parse(typed) if option.parse else typed
        except ValueError as error:
            raise click.BadParameter(str(error)) from error

    kind: click.ParamType | None = None
    if option.choices:
        kind = click.Choice(list(option.choices))
    elif option.least is not None:
        kind = click.IntRange(option.least, option.most)
    help = option.help
    if option.default is True:
        help += " Default: yes."
    elif option.default is not None and option.default is not False:
        help += f" Default: {option.default}."
    return click.option(
        *option.flags_for(name),
        name,
        default=option.default,
        help=help,
        metavar=option.metavar,
        type=kind,
        multiple=option.many,
        is_flag=option.is_switch or None,
        callback=parse,
    )


store = click.argument("store")
out = click.option("-o", "--out", required=True, metavar="OUT", help="The folder for the results.")
model = click.option(
    "-m", "--model", metavar="MODEL", help="A model in the store. Default: the only one."
)


def aliased(name: str, alias: Any, default: Any = None) -> Decorator:
    """An option from its `Annotated` alias, for help that must not import the function."""
    return single(name, option_of(alias, default))
