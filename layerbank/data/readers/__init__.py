"""Files and public corpora, as tables of text."""

from __future__ import annotations

from pathlib import Path

from layerbank.data.raw import Raw
from layerbank.data.readers._corpora import read_pie, read_semeval, read_vnc
from layerbank.data.readers._file_types import FILE_TYPES, Format, file_type, plain_name
from layerbank.data.readers._flagged import read_epie, read_magpie
from layerbank.data.readers._grid import HEADER_ADVICE
from layerbank.data.readers._openmwe import read_openmwe
from layerbank.errors import LayerbankError
from layerbank.options import Reading

__all__ = ["CORPORA", "FILE_TYPES", "HEADER_ADVICE", "plain_name", "read_path"]

CORPORA = {
    "pie": Format(read_pie, "PIE (Zhou et al. 2021): data_cleaned.csv"),
    "epie": Format(
        read_epie, "EPIE (Saxena and Paul 2020): its folder, or its formal or static idioms"
    ),
    "magpie": Format(
        read_magpie, "MAGPIE (Haagsma et al. 2020): a .jsonl file, or the TSV copy's folder"
    ),
    "vnc": Format(
        read_vnc, "VNC-Tokens (Cook et al. 2008): the folder of DEV-*.csv and TEST-*.csv"
    ),
    "openmwe": Format(
        read_openmwe, "OpenMWE (Hashimoto and Kawahara 2008): its archive or its folder"
    ),
    "semeval": Format(
        read_semeval, "SemEval-2022 task 2A (Tayyar Madabushi et al. 2022): a file or folder"
    ),
}


def read_path(path: Path, reading: Reading) -> Raw:
    kind = _format(path, reading.format)
    if reading.header and not kind.takes_header:
        raise LayerbankError(
            f"{path} names its own columns. Rename them with --column, not --header."
        )
    raw = kind.read(path, reading)
    raw.name = path.resolve().name if path.is_dir() else plain_name(path).stem.removesuffix(".tar")
    return raw


def _format(path: Path, name: str | None) -> Format:
    formats = FILE_TYPES | CORPORA
    if name not in (None, "words", *formats):
        raise LayerbankError(f"--format {name}: choose from {', '.join(formats)}, words.")
    if path.is_dir() and name not in CORPORA:
        raise LayerbankError(
            f"{path} is a folder. Name a file in it or, if it is a public corpus, give --format."
        )
    if name == "words":  # which leaves no way to name the file's type
        name = file_type(path) or "csv"
        return formats["tsv" if name == "txt" else name]
    name = name or file_type(path)
    if not name:
        raise LayerbankError(
            f"The type of {path} is not clear from its name. Give --format with one of "
            f"{', '.join(FILE_TYPES)}, or a corpus from `layerbank data list`."
        )
    return formats[name]
