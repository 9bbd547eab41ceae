"""Each word's log frequency: from the table's column `frequency`, or else from wordfreq."""

from __future__ import annotations

import logging
from collections.abc import Callable

import numpy as np

from layerbank.analyze import _checks as checks
from layerbank.messages import quoted
from layerbank.results import NotApplicableError
from layerbank.store import View, arrays

_RARE = 2  # on the Zipf scale: once in ten million words
_MOST_RARE = 0.25  # of ordinary text in the right language
# CLDR's distance between two varieties of a language is no more. wordfreq itself goes much
# further, and would serve Dutch for Afrikaans.
_SAME_LANGUAGE = 5
_REMEDY = "Add a word column `frequency`"

log = logging.getLogger(__name__)


def log_frequency(view: View, warn: Callable[[str], None]) -> np.ndarray:
    """[word]"""
    if column := checks.column_named(view, "frequency"):
        return _as_logarithms(checks.numbers(arrays.word_cells(view, column), "The baseline"))
    values = _from_wordfreq(view)
    rare = np.mean(values <= _RARE)
    if rare < _MOST_RARE:
        return values
    if not checks.has_columns(view, "language"):
        raise NotApplicableError(
            f"In English, {rare:.0%} of the words are rare or unknown, so they may be in another "
            f"language. {_REMEDY}, or a column `language` with a code such as de or en."
        )
    warn(f"To wordfreq, {rare:.0%} of the words are rare or unknown in their `language`.")
    return values


def _as_logarithms(values: np.ndarray) -> np.ndarray:
    known = values[~np.isnan(values)]
    if not known.any() or known.min() < 0 or (1 < known.max() <= 100 and (known % 1).any()):
        log.info("The column `frequency` holds logarithms already, and is used as it is.")
        return values
    return np.log(np.maximum(values, known[known > 0].min() / 2))


def _from_wordfreq(view: View) -> np.ndarray:
    try:
        from wordfreq import zipf_frequency
    except ModuleNotFoundError as error:
        raise NotApplicableError(
            f"The baseline needs word frequencies. {_REMEDY}, or run: pip install wordfreq"
        ) from error
    texts = view.table["sentence"].tolist()
    codes = view.table["language"].tolist() if "language" in view.table else [""] * len(texts)
    languages = {code: _word_list(code or "en") for code in set(codes)}
    words = arrays.words(view)
    try:
        return np.array(
            [
                zipf_frequency(texts[row][start:stop], languages[codes[row]])
                for row, start, stop in zip(words.rows, words.starts, words.stops, strict=True)
            ]
        )
    except ImportError as error:  # of the word splitter for Chinese, Japanese or Korean
        raise NotApplicableError(f"wordfreq lacks a package ({error}). {_REMEDY}.") from error


def _word_list(code: str) -> str:
    """The name of wordfreq's list for a language."""
    from langcodes import closest_supported_match
    from wordfreq import available_languages

    try:
        name = closest_supported_match(code, list(available_languages()), _SAME_LANGUAGE)
    except ValueError:  # it is no language code
        name = None
    if name is None:
        raise NotApplicableError(
            f"wordfreq has no frequencies for the `language` {quoted(code)}. {_REMEDY}, or use a "
            f"code among {', '.join(sorted(available_languages()))}."
        )
    return name
