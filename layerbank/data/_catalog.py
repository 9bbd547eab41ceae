"""What can be read by name: the formats of public corpora."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from layerbank.data._raw import Raw
from layerbank.data.readers.corpora import epie, magpie, openmwe, pie, semeval, vnc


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
