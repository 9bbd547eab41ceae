"""What can be read by name: the bundled sets, and the formats of public corpora."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from layerbank.data._raw import Raw

BUNDLED = {
    "idioms": "838 English idioms, each with a sentence, a paraphrase and two literal uses (model-written)",
    "verb-nouns": "English verb-noun expressions, used idiomatically and literally "
    "(model-written and model-labelled)",
}


def bundled_path(name: str) -> Path:
    return Path(__file__).parent / "bundled" / f"{name}.csv"


@dataclass(frozen=True)
class Corpus:
    read: Callable[[Path, str | None], Raw]  # takes the path and --encoding
    description: str


CORPORA: dict[str, Corpus] = {}
