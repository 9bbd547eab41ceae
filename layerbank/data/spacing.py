"""Where running text has a space between two words, and where it has none."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import regex

from layerbank.data.table import Span

# Korean is not among them: it has spaces between its words.
_SCRIPTS = ("Han", "Hiragana", "Katakana", "Thai", "Lao", "Khmer", "Myanmar", "Tibetan")
_LETTER = "[" + "".join(rf"\p{{scx={script}}}" for script in _SCRIPTS) + "\uff01-\uff60]"
_FULL_WIDTH_MARK = "[、。「」『』《》（），：；！？]"
_UNSPACED = regex.compile(
    rf"{_LETTER}{_LETTER} | {_LETTER}[“”‘’…] | [“”‘’…]{_LETTER}"
    rf"| {_FULL_WIDTH_MARK}. | .{_FULL_WIDTH_MARK}",
    regex.VERBOSE,
)
# A straight quote mark may open or close, so it keeps its spaces.
_CLOSING = regex.compile(
    r"(?: [.,;:!?…%)\]}”’।؟،] | ['’](?:s|re|ve|ll|d|m) | n['’]t ) \p{P}*",
    regex.VERBOSE | regex.IGNORECASE,
)
_OPENING = regex.compile(r"[(\[{“‘¿¡]+")


def script_has_space(before: str, after: str) -> bool:
    """Whether the script puts a space between these words. Chinese, Japanese and Thai do not."""
    edge = before[-1:] + after[:1]
    return edge.isascii() or not _UNSPACED.fullmatch(edge)


def needs_space(before: str, after: str) -> bool:
    """As `script_has_space`, but punctuation and clitics such as 's also join their word."""
    edge = before[-1:] + after
    if edge.isascii() and edge.isalnum():  # most words, which need no pattern
        return True
    if _CLOSING.fullmatch(after) or _OPENING.fullmatch(before):
        return False
    return script_has_space(before, after)


def join_words(
    words: Sequence[str], has_space: Callable[[str, str], bool]
) -> tuple[str, list[Span]]:
    """The words as one text, and their places in it."""
    text = ""
    spans = []
    before = None
    for word in words:
        if before is not None and has_space(before, word):
            text += " "
        start = len(text)
        text += word
        spans.append((start, len(text)))
        before = word
    return text, spans


def join_tokens(tokens: Sequence[str]) -> str:
    """A tokenized corpus's sentence. Its punctuation stays apart, as is the custom there."""
    spaced = " ".join(tokens)
    return spaced if spaced.isascii() else join_words(tokens, script_has_space)[0]
