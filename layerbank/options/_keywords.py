"""Naming options as the caller types them: `--no-attention` in a command, `attention=False` here.

Messages are written with flags. When one leaves the public function that a program called, its
flags become keywords. So warnings that a job saves keep their flags, whoever ran it.
"""

from __future__ import annotations

import logging
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar

from layerbank.errors import LayerbankError
from layerbank.options._option import Option
from layerbank.urls import without_secrets

Flags = Mapping[str, tuple[str, Option]]  # each flag's keyword and option

# Words that go on with the sentence after a flag, and so are not its value.
_PROSE = """
    a also and another applies are as asks at but by can cannot changes chooses does elsewhere for
    gives has holds if in instead is joins leaves limits may must names needs nor not of on only or
    out reads removes says so starts takes than that the to too was when which will with without
    would
"""
_NO_VALUE = rf"(?:{'|'.join(_PROSE.split())})(?![\w=-])|[-(]"
_QUOTED = r"""(?<!\w)'[^'\n]*'(?!\w)|(?<!\w)"[^"\n]*"(?!\w)"""
# What stays as it is: the user's own text, and commands, in backticks or to the end of the line.
_COMMAND = r"\b(?:layerbank (?:extract|analyze|classify|report|explore|store|data)|pip install) .*"
_VERBATIM = rf"{_QUOTED}|(?<!\S)`[^`-][^`]*`|{_COMMAND}"
_PIECE = re.compile(
    _VERBATIM
    + r"|(?P<tick>`)?(?<![\w/=.-])(?P<flag>--[a-z][a-z-]*(?:/--no-[a-z-]+)?|-[a-z])(?![\w/-])"
    + rf"(?P<after> (?!{_NO_VALUE})(?P<value>{_QUOTED}|[^\s`]*[^\s`.,:;)]))?(?(tick)`)"
)
_REPEATED = re.compile(r'\b(\w+)="[^"]*"(?: \1="[^"]*")+')

# How the messages of the call under way are to be spelt. None outside any call.
_spelling: ContextVar[Callable[[str], str] | None] = ContextVar("spelling", default=None)


def with_keywords(message: str, flags: Flags) -> str:
    """The message, with a keyword argument in place of each of the `flags`."""

    def respell(piece: re.Match[str]) -> str:
        flag = piece["flag"]
        if flag not in flags:
            return piece[0]
        keyword, option = flags[flag]
        tick = piece["tick"] or ""
        if option.is_switch and "/" not in flag:
            argument = f"{keyword}={not flag.startswith('--no-')}{piece['after'] or ''}"
        else:
            argument = f"{keyword}={_literal(piece['value'] or '', option)}"
        return tick + argument + tick

    respelt = _PIECE.sub(respell, message)
    return message if respelt == message else _REPEATED.sub(_as_list, respelt)


def _as_list(repeated: re.Match[str]) -> str:
    values = re.findall('"[^"]*"', repeated[0])
    return f"{repeated[1]}=[{', '.join(values)}]"


def _literal(value: str, option: Option) -> str:
    is_number = option.least is not None and value.isdigit()
    return value if not value or is_number or value[0] in "'\"" else f'"{value}"'


@contextmanager
def spelt(spelling: Callable[[str], str]) -> Iterator[None]:
    """Put the block's errors and log through `spelling`, unless an outer block has its own."""
    if _spelling.get():
        yield
        return
    token = _spelling.set(spelling)
    try:
        yield
    except LayerbankError as error:
        error.args = (spelling(str(error)),)
        raise
    finally:
        _spelling.reset(token)


def on_command_line() -> AbstractContextManager[None]:
    """Within the block, messages keep their flags."""
    return spelt(str)


class _Respelling(logging.Handler):
    """Changes each record before the program's own handlers get it, and prints nothing itself.

    A filter would not do, since a logger's filters never see the records of its children.
    """

    def emit(self, record: logging.LogRecord) -> None:
        spelling = _spelling.get() or str
        record.msg = spelling(without_secrets(record.getMessage()))
        record.args = ()
        # logging uses its last resort only if it finds no handler, and it has found this one.
        is_alone = _log.handlers == [self] and not (_log.propagate and logging.root.handlers)
        if is_alone and logging.lastResort and record.levelno >= logging.lastResort.level:
            logging.lastResort.handle(record)


_log = logging.getLogger("layerbank")
_log.addHandler(_Respelling())
