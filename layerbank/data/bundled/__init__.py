"""The sets that come with layerbank."""

from __future__ import annotations

import csv
from collections.abc import Iterable
from pathlib import Path

BUNDLED = {
    "idioms": "English idioms, each with a sentence, a paraphrase and two literal uses "
    "(model-written)",
    "idiom-foils": "The sentences and paraphrases of idioms, each with a foil that takes the "
    "idiom literally (model-written)",
    "verb-nouns": "English verb-noun expressions, used idiomatically and literally "
    "(model-written and model-labelled)",
}


def bundled_path(name: str) -> Path:
    return Path(__file__).parent / f"{name}.csv"


def is_bundled(name: str, sentences: Iterable[str]) -> bool:
    """Whether a stored dataset is (part of) a bundled set, and not a user's of the same name."""
    if name not in BUNDLED:
        return False
    with bundled_path(name).open(encoding="utf-8", newline="") as file:
        return {row["sentence"] for row in csv.DictReader(file)}.issuperset(sentences)
