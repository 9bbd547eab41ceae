"""What an encoding model predicts: columns of the table, or a matrix in a .npy file."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from layerbank.analyze import _checks as checks
from layerbank.data.table import find_column
from layerbank.errors import LayerbankError
from layerbank.messages import counted, listing
from layerbank.store import View, arrays

MOST_RESPONSES = 100_000
MAPPED_BYTES = 2**26  # of the file at a time, since mapped pages count as the process's memory
WORD_ORDER = (
    "Texts that are named by numbers must be sorted by them, and a text's words must be in "
    "reading order."
)


@dataclass(frozen=True)
class Columns:
    """Columns of numbers that are filled for the same units."""

    names: list[str]
    values: np.ndarray  # [unit, response]

    @property
    def count(self) -> int:
        return len(self.names)

    @property
    def present(self) -> np.ndarray:
        """[unit]"""
        return ~np.isnan(self.values[:, 0])

    def take(self, units: np.ndarray) -> Columns:
        return replace(self, values=self.values[units])

    def read(self, responses: slice) -> np.ndarray:
        return self.values[:, responses]


def names_words(view: View, scores: Sequence[str]) -> bool:
    """Whether the scores are word columns, and not columns with a number for each row."""
    names = [find_column(view.table.columns, score, "--score") for score in scores]
    of_words = [name for name in names if name in arrays.schema(view).word_columns]
    if 0 < len(of_words) < len(names):
        raise LayerbankError(
            f"Of the --score columns, only {listing(of_words)} can be predicted for each word. "
            "Run once for those, and once for the columns that describe whole rows."
        )
    return bool(of_words)


def unit_numbers(view: View, name: str, option: str, *, of_words: bool) -> np.ndarray:
    """[unit] A column's numbers, with NaN where a cell is empty."""
    column = find_column(view.table.columns, name, option)
    if not of_words and column in arrays.schema(view).word_columns:
        raise LayerbankError(
            f"The responses belong to whole rows, and {option} {column} is a word column."
        )
    cells = arrays.word_cells(view, column) if of_words else view.table[column]
    return checks.numbers(cells, option)


def score_columns(view: View, names: Sequence[str], *, of_words: bool) -> list[Columns]:
    """Split by which cells are empty, so that no column loses units for the sake of another."""
    alike: dict[bytes, dict[str, np.ndarray]] = {}
    for name in names:
        values = unit_numbers(view, name, "--score", of_words=of_words)
        alike.setdefault(np.isnan(values).tobytes(), {})[name] = values
    return [Columns(list(some), np.column_stack(list(some.values()))) for some in alike.values()]


@dataclass(frozen=True)
class Matrix:
    """Some lines of a .npy file [unit, response]. Each worker reads them for itself."""

    path: Path
    lines: np.ndarray  # [unit]
    present: np.ndarray  # [unit] False where the line is all NaN
    count: int

    @classmethod
    def of(cls, view: View, file: str | os.PathLike[str], *, of_words: bool) -> Matrix:
        """The lines of the view's units. The file has a line for each unit of the whole dataset."""
        lines = view.rows
        if arrays.schema(view).reordered:
            raise LayerbankError(
                f"The file of {view.dataset!r} had its words in another order than the store has, "
                f"so it is unclear which order {file} follows. {WORD_ORDER} Sort both files so, "
                "and run `layerbank extract` again, which computes nothing new."
            )
        if of_words:
            counts = _words_in_each_row(view)
            words = arrays.words(view)
            lines = (np.cumsum(counts) - counts)[view.rows[words.rows]] + words.positions
        return cls(Path(file).resolve(), lines, _filled_lines(file)[lines], _mapped(file).shape[1])

    def take(self, units: np.ndarray) -> Matrix:
        return replace(self, lines=self.lines[units], present=self.present[units])

    def read(self, responses: slice) -> np.ndarray:
        whole = _mapped(self.path)
        values = np.empty((len(self.lines), len(range(self.count)[responses])), whole.dtype)
        for stripe in _stripes(whole):
            units = np.flatnonzero((stripe.start <= self.lines) & (self.lines < stripe.stop))
            values[units] = _mapped(self.path)[self.lines[units], responses]
        return values


def has_a_line_for_each_word(view: View, file: str | os.PathLike[str]) -> bool:
    """False if it has one for each row. Refuses any other file."""
    lines, responses = _mapped(file).shape
    if not 0 < responses <= MOST_RESPONSES:
        raise LayerbankError(
            f"{file} has {responses:,} responses. A run takes from 1 to {MOST_RESPONSES:,}, so "
            "split a larger matrix by its columns."
        )
    sizes = {"row": arrays.dataset_info(view).rows}
    if arrays.schema(view).has_words:
        sizes = {"word": int(_words_in_each_row(view).sum()), **sizes}
    if lines in sizes.values():
        return lines == sizes.get("word")
    has = " in ".join(counted(size, unit) for unit, size in sizes.items())
    message = (
        f"{file} has {counted(lines, 'line')}, and the dataset {view.dataset!r} has {has}. The "
        f"matrix needs a line for each {' or each '.join(sizes)} of the whole dataset, in the "
        "table's order, with a line of NaN where nothing was measured."
    )
    if responses in sizes.values():
        message += " Its columns do fit, so transpose it."
    if "word" in sizes:
        message += f" {WORD_ORDER}"
    raise LayerbankError(message)


def _words_in_each_row(view: View) -> np.ndarray:
    """[row of the whole dataset], also where a model skipped the row."""
    table = view.store.view(view.info.id, view.dataset).table
    return table[arrays.schema(view).text("sentence").words].str.count(":").to_numpy(np.int64)


def _mapped(file: str | os.PathLike[str]) -> np.ndarray:
    """[line, response]. Only the header is read, and nothing is ever unpickled."""
    try:
        matrix = np.lib.format.open_memmap(file, mode="r")
    except OSError as error:
        raise LayerbankError(f"Cannot read the responses in {file}: {error.strerror}.") from None
    except ValueError as error:
        raise LayerbankError(
            f"{file} is not a whole .npy file of numbers ({error}). Save one with numpy.save."
        ) from None
    if matrix.dtype.kind not in "fiub" or matrix.ndim not in (1, 2):
        raise LayerbankError(
            f"{file} holds {matrix.dtype} values in the shape {matrix.shape}. The responses must "
            "be real numbers, with a line for each word or row and a column for each response."
        )
    return matrix if matrix.ndim == 2 else matrix[:, None]


def _stripes(matrix: np.ndarray) -> list[slice]:
    step = max(MAPPED_BYTES // matrix[0].nbytes, 1)
    return [slice(start, start + step) for start in range(0, len(matrix), step)]


def _filled_lines(file: str | os.PathLike[str]) -> np.ndarray:
    """[line] False where it is all NaN. Refuses any other value that is not finite."""
    whole = _mapped(file)
    # The file is gone through in its own order, which for a transposed array is by columns.
    axes = (0, 1) if whole.flags.c_contiguous else (1, 0)
    filled = np.zeros(len(whole), bool)
    complete = np.ones(len(whole), bool)
    for stripe in _stripes(whole.transpose(axes)):
        values = _mapped(file).transpose(axes)[stripe].transpose(axes)
        lines = stripe if axes == (0, 1) else slice(None)
        filled[lines] |= ~np.isnan(values).all(axis=1)
        complete[lines] &= np.isfinite(values).all(axis=1)
    for line in np.flatnonzero(filled & ~complete):
        response = np.argmin(np.isfinite(whole[line]))
        raise LayerbankError(
            f"{file} has {whole[line, response]} at [{line}, {response}], counted from 0. Only a "
            "whole line may be NaN, which leaves its unit out. Fill the value in, or remove that "
            "response."
        )
    return filled
