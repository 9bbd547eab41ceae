"""When two rows have the same sentence, however it was retyped."""

from __future__ import annotations

import hashlib
import re
import unicodedata
from collections.abc import Iterable

import numpy as np
import pandas as pd

# Punctuation, spaces, invisible characters, and accents typed alone, as the ` and ´ of quotations are.
_IGNORED_CATEGORIES = ("P", "Z", "C", "Sk")
# Apostrophes that Unicode counts as letters, the minus sign, variation selectors, and the accents that
# uncased tokenizers strip. Other marks stay: in kana and in Indic scripts they tell words apart.
_IGNORED = re.compile("[\u02b9-\u02bf\u2212\ufe00-\ufe0f\u0300-\u036f]")


def sentence_codes(sentences: Iterable[str]) -> np.ndarray:
    """[row]: a number from 0 for each sentence, in order of appearance."""
    return pd.factorize(np.array(_bare(sentences), dtype=object))[0]


def sentence_hashes(sentences: Iterable[str]) -> list[str]:
    """[row]. Saved classifiers hold these, so a change to `_bare` would hide their training sentences."""
    return [hashlib.sha256(text.encode()).hexdigest()[:16] for text in _bare(sentences)]


def _bare(sentences: Iterable[str]) -> list[str]:
    # Upper case first, or the Turkish dotless i would not meet its capital.
    texts = [unicodedata.normalize("NFKD", str(text)).upper().casefold() for text in sentences]
    ignored = dict.fromkeys(
        ord(character)
        for character in set().union(*texts)
        if unicodedata.category(character).startswith(_IGNORED_CATEGORIES) or _IGNORED.match(character)
    )
    return [text.translate(ignored) for text in texts]
