"""Splits: which rows train, which choose the settings, and which are scored."""

from __future__ import annotations

import logging
import warnings
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from layerbank.classify.task import Task, Words
from layerbank.data.table import find_column, is_word_column
from layerbank.errors import LayerbankError
from layerbank.messages import listing
from layerbank.results import sentence_codes

_RANDOM_FOLDS = 5
_DEVELOPMENT_EVERY = 5
_ROLES = {"train": "train", "training": "train", "test": "test"} | dict.fromkeys(
    ("dev", "development", "val", "valid", "validation"), "dev"
)
_UNUSED, _TRAIN, _DEV = 0, 1, 2

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Fold:
    """Positions of rows."""

    train: np.ndarray
    dev: np.ndarray
    test: np.ndarray


@dataclass(frozen=True)
class Split:
    """The folds of one seed.

    They share one set of training rows and one of development rows, and each fold drops a few from both.
    That lets the linear probe solve once and correct for each fold, and keeps a split small to send.
    """

    seed: int
    roles: np.ndarray  # [row]
    names: tuple[str, ...]  # [fold]
    tests: tuple[np.ndarray, ...]  # [fold][row position]
    dropped: tuple[
        np.ndarray, ...
    ]  # [fold][row position]: the test rows and those too close to them

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, fold: int) -> Fold:
        roles = self.roles.copy()
        roles[self.dropped[fold]] = _UNUSED
        return Fold(
            np.flatnonzero(roles == _TRAIN), np.flatnonzero(roles == _DEV), self.tests[fold]
        )

    @property
    def train(self) -> np.ndarray:
        """The training rows before any fold drops some."""
        return np.flatnonzero(self.roles == _TRAIN)

    @property
    def whole(self) -> Fold:
        """The rows before any fold drops some."""
        return Fold(self.train, np.flatnonzero(self.roles == _DEV), np.empty(0, int))

    def of_words(self, rows: np.ndarray, labelled: np.ndarray) -> Split:
        """Each labelled word goes where its row does. Both arrays are [word]."""
        tests, dropped = (
            tuple(np.flatnonzero(np.isin(rows, held) & labelled) for held in part)
            for part in (self.tests, self.dropped)
        )
        words = replace(self, roles=self.roles[rows] * labelled, tests=tests, dropped=dropped)
        for index, name in enumerate(self.names):
            fold = words[index]
            if not (len(fold.train) and len(fold.dev)) or (
                len(self.tests[index]) and not len(fold.test)
            ):
                raise LayerbankError(
                    f"Fold {name!r} has {len(fold.train)} training, {len(fold.dev)} development and "
                    f"{len(fold.test)} test words with a label. Choose labelled rows with --where."
                )
        return words

    @property
    def tested(self) -> np.ndarray:
        return np.sort(np.concatenate(self.tests))


def choose_split(
    table: pd.DataFrame, split: str | None, group: str | None, label: str, task: Task
) -> tuple[str, str]:
    """Fill in the defaults. The group is "" where the score is plain accuracy."""
    group = find_column(table.columns, group, "--group") if group else None
    if group and is_word_column(table, group):
        raise LayerbankError(
            f"A sentence's words stay together, and --group {group} is a word column."
        )
    if split is None and task.unit == Words():
        parts = set(_parts(table["split"])) if "split" in table else set()
        split = "by-group" if group else "column:split" if len(parts - {""}) > 1 else "random"
    if split is None:
        has_idioms = "idiom" in table and (table["idiom"] != "").any()
        split = (
            "by-group" if group not in (None, "idiom") else "zero-shot" if has_idioms else "random"
        )
    if split in ("zero-shot", "by-group"):
        if group is None and "idiom" not in table:
            raise LayerbankError(
                f"--split {split} holds out one idiom at a time, and the dataset has no column 'idiom'. "
                "Name a column with --group, or use --split random."
            )
        group = group or "idiom"
        if group == label:
            raise LayerbankError(
                f"--split {split} holds out one value of {label!r} at a time. That column is also the "
                "--label, so the held-out value could never be predicted. Use --split random."
            )
    elif split.startswith("column:"):
        split = "column:" + find_column(table.columns, split.removeprefix("column:"), "--split")
    elif split == "transfer":
        if group in (None, label):
            raise LayerbankError(
                "--split transfer needs --group, a column such as the source, language or genre, other than "
                f"the --label. The columns are {listing(table.columns, 30)}."
            )
    elif split != "random":
        raise LayerbankError(
            f"--split {split!r} is not a split. Use zero-shot, by-group, random, transfer or column:NAME."
        )
    return split, group or ""


def make_splits(
    table: pd.DataFrame, labels: np.ndarray | None, split: str, group: str, seeds: int
) -> list[Split]:
    """One Split for each seed. Classes, if rows have any, serve only to stratify random test rows.

    No sentence, however retyped, has two roles in a fold, unless the corpus's own split gives it two.
    """
    sentences = sentence_codes(table["sentence"])
    if split == "random":
        splits = [_random(sentences, labels, seed) for seed in range(seeds)]
    elif split == "transfer":
        splits = _transfer(table[group], sentences, labels, seeds)
    elif split.startswith("column:"):
        splits = _by_column(table[split.removeprefix("column:")], sentences, range(seeds))
    else:
        groups, names = pd.factorize(table[group], sort=True)
        tests = tuple(np.flatnonzero(groups == index) for index in range(len(names)))
        dropped = _sharing_lemmas(table, groups, tests) if split == "zero-shot" else tests
        dropped = _sharing_sentences(sentences, tests, dropped)
        splits = [
            Split(seed, _hold_out_fifth(sentences, groups, seed), tuple(names), tests, dropped)
            for seed in range(seeds)
        ]
    for each in splits:
        for index, name in enumerate(each.names):
            fold = each[index]
            if not (len(fold.train) and len(fold.dev)):
                raise LayerbankError(
                    f"With --split {split}, fold {name!r} has {len(fold.train)} training and {len(fold.dev)} "
                    f"development rows, after {len(each.dropped[index]) - len(fold.test):,} were left out "
                    "for sharing a sentence or lemma with its test rows. Add rows or groups, or use another "
                    "--split."
                )
    return splits


def final_split(table: pd.DataFrame, seed: int, column: str | None = None) -> Split:
    """The one fold of a classifier that is to be saved: the corpus's own, or else one with no test rows."""
    sentences = sentence_codes(table["sentence"])
    if column:
        [split] = _by_column(table[column], sentences, [seed])
    else:
        strata = (
            pd.factorize(table["idiom"], sort=True)[0]
            if "idiom" in table
            else np.zeros(len(table), int)
        )
        none = np.empty(0, int)
        split = Split(seed, _hold_out_fifth(sentences, strata, seed), ("",), (none,), (none,))
    if not len(split[0].dev):
        raise LayerbankError(
            f"Training needs at least {_DEVELOPMENT_EVERY} different sentences. Add rows."
        )
    return split


def warn_of_test_rows(table: pd.DataFrame) -> None:
    """For rows that all go into training. Any column that is mostly train, dev and test is a split."""
    for column in table.columns.difference(["sentence", "target", "idiom", "lemmas"]):
        parts = _parts(table[column][table[column] != ""])
        if (parts == "test").any() and (column == "split" or np.mean(parts != "") > 0.5):
            log.warning(
                "%s rows marked test in column %r go into training. To hold them out, use --split "
                "column:%s, or choose the other rows with --where.",
                *(f"{(parts == 'test').sum():,}", column, column),
            )


def _hold_out_fifth(sentences: np.ndarray, strata: np.ndarray, seed: int) -> np.ndarray:
    """Roles [row]. Every fifth sentence of each stratum is for development, so each fold gets a fifth."""
    _, first, inverse = np.unique(sentences, return_index=True, return_inverse=True)
    order = np.lexsort((np.random.default_rng(seed).random(len(first)), strata[first]))
    roles = np.full(len(first), _TRAIN, np.int8)
    roles[order[_DEVELOPMENT_EVERY - 1 :: _DEVELOPMENT_EVERY]] = _DEV
    return roles[inverse]


def _sharing_lemmas(
    table: pd.DataFrame, groups: np.ndarray, tests: tuple[np.ndarray, ...]
) -> tuple[np.ndarray, ...]:
    """For each group, the rows of every group that has one of its lemmas, itself included."""
    cells = table["lemmas"].to_numpy() if "lemmas" in table else np.full(len(table), "")
    lemmas = [set(" ".join(cells[rows]).casefold().split()) for rows in tests]
    for rows, words in zip(tests, lemmas, strict=True):
        if not words:
            raise LayerbankError(
                f"Row {table['id'].iloc[rows[0]]} and the rest of its group have no lemmas, which --split "
                "zero-shot needs. Fill the column 'lemmas', or use --split by-group."
            )
    related = np.array([[not words.isdisjoint(other) for other in lemmas] for words in lemmas])
    others = related.sum(axis=1) - 1
    if others.any():
        message = (
            "Zero-shot: %d of %d folds leave out other idioms (%d at most) that share a test lemma."
        )
        log.info(message, np.count_nonzero(others), len(others), others.max())
    else:
        log.warning(
            "Zero-shot: no two idioms share a lemma, so each fold trains on all the other idioms. If some do "
            "share a word, check that the column 'lemmas' lists their content words, separated by spaces."
        )
    return tuple(np.flatnonzero(row[groups]) for row in related)


def _sharing_sentences(
    sentences: np.ndarray, tests: tuple[np.ndarray, ...], dropped: tuple[np.ndarray, ...]
) -> tuple[np.ndarray, ...]:
    """`dropped`, and for each fold the rows of other groups that repeat one of its test sentences."""
    wider = tuple(
        np.union1d(rows, np.flatnonzero(np.isin(sentences, sentences[test])))
        for test, rows in zip(tests, dropped, strict=True)
    )
    more = [len(new) - len(old) for new, old in zip(wider, dropped, strict=True)]
    if any(more):
        message = "%d of %d folds leave out rows of other groups (%d at most) that repeat a test sentence."
        log.info(message, np.count_nonzero(more), len(more), max(more))
    return wider


def _random(sentences: np.ndarray, labels: np.ndarray | None, seed: int) -> Split:
    tests = (
        _even_folds(sentences, seed)
        if labels is None
        else _stratified_folds(sentences, labels, seed)
    )
    strata = np.empty(len(sentences), int)
    for index, rows in enumerate(tests):
        strata[rows] = index
    names = tuple(str(index + 1) for index in range(len(tests)))
    return Split(seed, _hold_out_fifth(sentences, strata, seed), names, tests, tests)


def _even_folds(sentences: np.ndarray, seed: int) -> tuple[np.ndarray, ...]:
    if sentences.max() + 1 < _RANDOM_FOLDS:
        raise LayerbankError(
            f"--split random needs at least {_RANDOM_FOLDS} different sentences. Add rows."
        )
    # A stream of its own, or the folds would follow the draw of the development rows.
    folds = (
        np.random.default_rng([seed, 1]).permutation(sentences.max() + 1)[sentences] % _RANDOM_FOLDS
    )
    return tuple(np.flatnonzero(folds == index) for index in range(_RANDOM_FOLDS))


def _stratified_folds(
    sentences: np.ndarray, labels: np.ndarray, seed: int
) -> tuple[np.ndarray, ...]:
    from sklearn.model_selection import StratifiedGroupKFold

    if min(sentences.max() + 1, np.bincount(labels).max()) < _RANDOM_FOLDS:
        raise LayerbankError(
            f"--split random needs at least {_RANDOM_FOLDS} different sentences of one class. Add rows."
        )
    folds = StratifiedGroupKFold(_RANDOM_FOLDS, shuffle=True, random_state=seed)
    with warnings.catch_warnings():
        warnings.filterwarnings(
            "ignore", "The least populated class"
        )  # it is then absent from some folds
        return tuple(test for _, test in folds.split(labels, labels, sentences) if len(test))


def _transfer(
    cells: pd.Series, sentences: np.ndarray, labels: np.ndarray | None, seeds: int
) -> list[Split]:
    """For each value and seed, two folds that train on the value's rows.

    The first holds out a fifth of them, the same for every seed. The second scores the other values' rows.
    """
    splits, values = [], sorted(set(cells))
    if len(values) < 2:
        raise LayerbankError(
            f"--split transfer needs two values in column {cells.name!r}, which has one."
        )
    for value in values:
        rows = np.flatnonzero(cells == value)
        if len(set(sentences[rows])) <= _DEVELOPMENT_EVERY:
            raise LayerbankError(
                f"--split transfer trains on each value of {cells.name!r}, and {value!r} has fewer than "
                f"{_DEVELOPMENT_EVERY + 1} sentences. Choose the other values with --where."
            )
        held = (
            _hold_out_fifth(sentences[rows], 0 * rows if labels is None else labels[rows], 0)
            == _DEV
        )
        rest, tests = (
            rows[~held],
            (rows[held], np.flatnonzero(~np.isin(sentences, sentences[rows]))),
        )
        if repeats := len(cells) - len(rows) - len(tests[1]):
            log.warning(
                "%d rows of other values repeat a sentence of %r, and do not score it.",
                repeats,
                value,
            )
        for seed in range(seeds):
            roles = np.full(len(cells), _UNUSED, np.int8)
            roles[rows] = _TRAIN
            roles[rest] = _hold_out_fifth(sentences[rest], 0 * rest, seed)
            splits.append(Split(seed, roles, (value, f"all but {value}"), tests, tests))
    return splits


def _parts(cells: pd.Series) -> np.ndarray:
    """[row]: train, dev or test, and empty for any other value."""
    return np.array([_ROLES.get(str(cell).strip().casefold(), "") for cell in cells], dtype=object)


def _by_column(cells: pd.Series, sentences: np.ndarray, seeds: Iterable[int]) -> list[Split]:
    parts = _parts(cells)
    train, dev, test = (np.flatnonzero(parts == part) for part in ("train", "dev", "test"))
    if len(dev) and len(test) and not len(train):
        log.warning("No labelled row is marked train, so the dev rows are used for training.")
        train, dev = dev, train
    if not len(train) or not len(dev) + len(test):
        raise LayerbankError(
            f"--split column:{cells.name} needs labelled rows marked train, and others marked test or dev. "
            f"That column has: {', '.join(map(repr, sorted(set(cells))[:10]))}."
        )
    if other := int((parts == "").sum()):
        log.info(
            "%d rows are not train, dev or test in column %r, and are left out.", other, cells.name
        )
    if not len(test):
        log.warning("No labelled row is marked test, so the dev rows are used as the test rows.")
        dev, test = test, dev
    if not len(dev):
        log.info(
            "A fifth of the training sentences are held out as development rows, to choose settings."
        )
    for rows, name, others in (
        (test, "scored", np.concatenate([train, dev])),
        (dev, "development", train),
    ):
        if seen := int(np.isin(sentences[rows], sentences[others]).sum()):
            log.warning(
                "%d %s rows have a sentence that is also among the training rows, which inflates their "
                "accuracy. The split in column %r is kept as it is.",
                *(seen, name, cells.name),
            )
    splits = []
    for seed in seeds:
        roles = np.full(len(cells), _UNUSED, np.int8)
        roles[dev] = _DEV
        roles[train] = (
            _TRAIN if len(dev) else _hold_out_fifth(sentences[train], np.zeros(len(train)), seed)
        )
        splits.append(Split(seed, roles, ("test",), (test,), (test,)))
    return splits
