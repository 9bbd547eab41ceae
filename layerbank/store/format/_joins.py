"""How a context and its text are joined.

Stored values depend on these rules, so a change to them must change the keys of the texts that it
affects. That is why they do not follow the rules by which `data` joins words.
"""

from __future__ import annotations

import regex

_SCRIPTS = ("Han", "Hiragana", "Katakana", "Thai", "Lao", "Khmer", "Myanmar", "Tibetan")
# The range is that of full-width punctuation.
_UNSPACED = regex.compile(
    "[" + "".join(rf"\p{{scx={script}}}" for script in _SCRIPTS) + "\uff01-\uff60]+"
)
_CLINGING_START = regex.compile(
    r"""
    \s | [、。，：；！？）」』》]
    | [.,;:!?…%)\]}”।؟،]++ (?![\p{L}\p{N}])     # but not .5 or .NET
    | (?: ['’](?:s|re|ve|ll|d|m|t) | n['’]t ) \b
    | ['’] (?=\s)                               # as in: the dogs' bowl
    """,
    regex.VERBOSE | regex.IGNORECASE,
)
_OPEN_END = regex.compile(r"""(?r)(?:^|\s)[(\[{“‘„"¿¡]+\Z""")


def _has_room(context: str, text: str) -> bool:
    """Whether there is a context, which ends in no white space, in a script that has spaces."""
    if not (context and text) or context[-1].isspace():
        return False
    return not _UNSPACED.fullmatch(context[-1] + text[0])


def clings(context: str, text: str) -> bool:
    """Whether white space, punctuation or a clitic at the seam takes the place of a space."""
    is_tight = _CLINGING_START.match(text) or _OPEN_END.match(context)
    return bool(is_tight) and _has_room(context, text)


def joint(context: str, text: str) -> str:
    """What goes between the two: a space, or nothing."""
    return " " if _has_room(context, text) and not clings(context, text) else ""
