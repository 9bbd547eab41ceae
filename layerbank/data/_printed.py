"""Lists and objects in a cell of text: as JSON has them, or as Python or NumPy prints them."""

from __future__ import annotations

import ast
import json
import re
from contextlib import suppress
from typing import Any

from layerbank.data.raw import MAX_CHARACTERS, RowError

# NumPy prints no commas between a list's items, and an inner list as array([...], dtype=object).
_NUMPY = re.compile(
    r"""(?P<string> '(?:[^'\\]|\\.)*+' | "(?:[^"\\]|\\.)*+" ) (?P<space> \s+(?=['"]) )?
    | (?P<gap> \}\s+(?=\{) | [\d.]\s+(?=[-\d]) )
    | \b(?:array|np\.str_)(?=\()
    | ,\s*dtype=(?:\w+|'<U\d+')(?=\))""",
    re.VERBOSE,
)


def parse_printed(cell: str) -> Any:
    """The list or the object, or None if the cell holds neither."""
    cell = cell.strip()
    if not cell.startswith(("[", "{")):
        return None
    with suppress(ValueError, RecursionError):
        return json.loads(cell)
    if len(cell) > MAX_CHARACTERS:
        raise RowError(
            f"the cell has {len(cell):,} characters, and the limit is {MAX_CHARACTERS:,}"
        )
    try:
        return ast.literal_eval(_NUMPY.sub(_as_python, cell))
    except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
        return None


def _as_python(match: re.Match[str]) -> str:
    kept = match["string"] or match["gap"] or ""
    return f"{kept}," if match["space"] or match["gap"] else kept
