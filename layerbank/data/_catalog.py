"""What can be read by name: the bundled sets, and the formats of public corpora."""

from __future__ import annotations

import csv
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from layerbank.data._corpora import epie, magpie, openmwe, pie, semeval, vnc
from layerbank.data._raw import Raw

BUNDLED = {
    "idioms": "838 English idioms, each with a sentence, a paraphrase and two literal uses (model-written)",
    "verb-nouns": "English verb-noun expressions, used idiomatically and literally "
    "(model-written and model-labelled)",
}


def bundled_path(name: str) -> Path:
    return Path(__file__).parent / "bundled" / f"{name}.csv"


def is_bundled(name: str, sentences: Iterable[str]) -> bool:
    """Whether a stored dataset is a bundled set or part of one, and not a user's of the same name."""
    if name not in BUNDLED:
        return False
    with bundled_path(name).open(encoding="utf-8", newline="") as file:
        return {row["sentence"] for row in csv.DictReader(file)}.issuperset(sentences)


@dataclass(frozen=True)
class Corpus:
    read: Callable[[Path, str | None], Raw]  # takes the path and --encoding
    description: str


CORPORA = {
    "pie": Corpus(pie.read, "PIE (Zhou et al. 2021): data_cleaned.csv"),
    "epie": Corpus(epie.read, "EPIE (Saxena and Paul 2020): its folder, or the formal or static part's"),
    "magpie": Corpus(magpie.read, "MAGPIE (Haagsma et al. 2020): a .jsonl file, or the TSV copy's folder"),
    "vnc": Corpus(vnc.read, "VNC-Tokens (Cook et al. 2008): the folder of DEV-*.csv and TEST-*.csv"),
    "openmwe": Corpus(openmwe.read, "OpenMWE (Hashimoto and Kawahara 2008): its archive or its folder"),
    "semeval": Corpus(semeval.read, "SemEval-2022 task 2A (Tayyar Madabushi et al. 2022): a file or folder"),
}
