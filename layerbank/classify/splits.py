"""Splits: which rows train, which choose the settings, and which are scored.

The development rows are held out as the test rows are: whole groups where the test rows are new
groups, and otherwise sets of linked rows. So they choose the settings that suit the test rows.
"""

from __future__ import annotations

import logging
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from layerbank.classify.folds import DEV, SPARE, TRAIN, UNUSED, Split
from layerbank.classify.grouping import Grouping
from layerbank.data.schema import Schema
from layerbank.data.table import find_column
from layerbank.errors import LayerbankError
from layerbank.messages import counted, listing
from layerbank.results.groups import group_column

OWN_SPLIT = "column:split"
_RANDOM_FOLDS = 5
_SEEDS = 5
_MANY_FOLDS = 100
_DEVELOPMENT_EVERY = 5
# With fewer groups, a fold whose test rows are the only development group would have none.
_FEWEST_GROUPS = 10
_PARTS = {"train": "train", "training": "train", "test": "test"}
_PARTS |= dict.fromkeys(("dev", "development", "val", "valid", "validation"), "dev")
_NO_ROWS = np.empty(0, int)

_ByFold = tuple[np.ndarray, ...]  # [fold][row position]

log = logging.getLogger(__name__)


def choose_split(
    table: pd.DataFrame, schema: Schema, split: str | None, group: str | None, label: str
) -> tuple[str, str]:
    """Fill in the defaults. The group is "" where every row counts the same in the score."""
    named = group_column(table, schema, group) if group else ""
    split = split or default_split(table, schema, named, label)
    if split in ("zero-shot", "by-group"):
        return split, _held_out_column(split, named or schema.group, label)
    if split.startswith("column:"):
        return f"column:{split_column(table, split)}", named
    if split == "transfer" and named in ("", label):
        raise LayerbankError(
            "--split transfer needs --group, a column such as the source, language or genre, other "
            f"than the --label. The columns are {listing(table.columns, 30)}."
        )
    if split not in ("random", "transfer"):
        raise LayerbankError(
            f"--split {split!r} is not a split. Use zero-shot, by-group, random, transfer or "
            "column:NAME."
        )
    return split, named


def default_split(table: pd.DataFrame, schema: Schema, group: str, label: str) -> str:
    """`group` is the column that the user named, or ""."""
    if group and group != schema.group:
        return "random" if table[group].is_unique else "by-group"
    if group or group_column(table, schema, None):
        return "zero-shot"
    if "split" in table and label != "split" and len(set(parts(table["split"])) - {""}) > 1:
        return OWN_SPLIT
    return "random"


def split_column(table: pd.DataFrame, split: str) -> str:
    return find_column(table.columns, split.removeprefix("column:"), "--split")


def parts(cells: pd.Series) -> np.ndarray:
    """[row]: train, dev or test, and empty for any other value."""
    return np.array([_PARTS.get(str(cell).strip().casefold(), "") for cell in cells], dtype=object)


@dataclass(frozen=True)
class Splitter:
    """Divides a table's rows. No sentence has two roles in a fold, but in a corpus's own split."""

    table: pd.DataFrame
    grouping: Grouping
    warn: Callable[[str], None]

    def splits(self, split: str, group: str, labels: np.ndarray | None, seeds: int) -> list[Split]:
        """One Split for each seed. Classes, if rows have any, serve only to stratify test rows."""
        if split == "random":
            splits = [self._random(labels, seed) for seed in range(seeds)]
            _log_copies(splits[0].tests, splits[0].dropped)
        elif split == "transfer":
            splits = self._transfer(self.table[group], labels, seeds)
        elif split.startswith("column:"):
            splits = self.by_column(split_column(self.table, split), range(seeds))
        else:
            splits = self._by_group(seeds, zero_shot=split == "zero-shot")
        for each in splits:
            _check_folds(each, split)
        return splits

    def default_seeds(self, split: str) -> int:
        """With many folds, the score is a mean of many choices of settings already."""
        holds_out_each = split in ("zero-shot", "by-group")
        return 1 if holds_out_each and self.grouping.groups.max() >= _MANY_FOLDS else _SEEDS

    def final(self, seed: int, column: str = "") -> Split:
        """The one fold of a classifier to be saved: the corpus's own, or one without test rows."""
        if column:
            [split] = self.by_column(column, [seed])
        else:
            every_row = np.arange(len(self.table))
            split = self._with_dev(_one_fold(seed, len(self.table), every_row, _NO_ROWS), True)
        if not split[0].can_train:
            raise LayerbankError(
                "Training needs at least three rows that share no sentence or context. Add rows."
            )
        return split

    def by_column(self, column: str, seeds: Iterable[int]) -> list[Split]:
        train, dev, test = self._marked_rows(self.table[column])
        self._warn_of_copies(test, np.concatenate([train, dev]), "scored", column)
        self._warn_of_copies(dev, train, "development", column)
        splits = [_one_fold(seed, len(self.table), train, test) for seed in seeds]
        if len(dev):
            for split in splits:
                split.roles[dev] = DEV
            return splits
        log.info("A fifth of the training rows are held out, to choose settings.")
        groups = self.grouping.groups
        tests_new_groups = np.isin(groups[test], groups[train]).mean() < 0.5
        return [self._with_dev(split, tests_new_groups) for split in splits]

    def _by_group(self, seeds: int, zero_shot: bool) -> list[Split]:
        codes, names = pd.factorize(self.grouping.names(self.table), sort=True)
        tests = tuple(np.flatnonzero(codes == index) for index in range(len(names)))
        related = self._sharing_lemmas(codes, tests) if zero_shot else tests
        dropped = self._with_copies(tests, related)
        _log_copies(related, dropped)
        roles = np.full(len(codes), TRAIN, np.int8)
        splits = [Split(seed, roles, tuple(names), tests, dropped) for seed in range(seeds)]
        return [self._with_dev(split, whole_groups=True) for split in splits]

    def _random(self, labels: np.ndarray | None, seed: int) -> Split:
        linked = self.grouping.linked
        if len(np.unique(linked)) < _RANDOM_FOLDS:
            raise LayerbankError(
                f"--split random needs at least {_RANDOM_FOLDS} rows that share no sentence or "
                "context. Add rows."
            )
        tests = _even_folds(linked, seed) if labels is None else _stratified(linked, labels, seed)
        folds = np.empty(len(linked), int)
        for index, rows in enumerate(tests):
            folds[rows] = index
        roles = np.full(len(linked), TRAIN, np.int8)
        names = tuple(str(index + 1) for index in range(len(tests)))
        split = Split(seed, roles, names, tests, self._with_copies(tests, tests))
        return self._developing_on(split, np.flatnonzero(_every_fifth(linked, folds, seed)))

    def _transfer(self, cells: pd.Series, labels: np.ndarray | None, seeds: int) -> list[Split]:
        """For each value and seed, two folds that train on the value's rows.

        The first scores a fifth of them, the same for every seed. The second scores other values.
        """
        values = sorted(set(cells))
        if len(values) < 2:
            raise LayerbankError(
                f"--split transfer needs two values in column {cells.name!r}, which has one."
            )
        splits = []
        for value in values:
            rows = np.flatnonzero(cells == value)
            tests = self._transfer_tests(rows, labels, value, str(cells.name))
            names = (value, f"all but {value}")
            roles = np.where(cells == value, TRAIN, UNUSED).astype(np.int8)
            near_held = rows[self.grouping.sharing(tests[0])[rows]]
            for seed in range(seeds):
                split = Split(seed, roles, names, tests, (near_held, tests[1]))
                splits.append(self._with_dev(split, True, among=np.setdiff1d(rows, near_held)))
        return splits

    def _transfer_tests(
        self, rows: np.ndarray, labels: np.ndarray | None, value: str, column: str
    ) -> tuple[np.ndarray, np.ndarray]:
        """A fifth of the value's `rows`, and the other values' rows that copy none of them."""
        own = self.grouping.take(rows)
        if len(np.unique(own.linked)) <= _DEVELOPMENT_EVERY:
            raise LayerbankError(
                f"--split transfer trains on each value of {column!r}, and {value!r} has fewer "
                f"than {_DEVELOPMENT_EVERY + 1} sentences that share no context. Choose the other "
                "values with --where."
            )
        units = own.groups if _has_enough(own.groups) else own.linked
        strata = np.zeros(len(rows), int) if labels is None else labels[rows]
        is_held = own.repeating(_every_fifth(units, strata, 0))
        others = np.flatnonzero(~self.grouping.sharing(rows))
        if repeats := len(self.table) - len(rows) - len(others):
            self.warn(
                f"A probe trained on {value!r} is not scored on {counted(repeats, 'row')} of other "
                "values with one of its sentences."
            )
        return rows[is_held], others

    def _with_dev(self, split: Split, whole_groups: bool, among: np.ndarray | None = None) -> Split:
        """The split with a fifth of its training rows, or of those `among`, as development rows."""
        rows = split.train if among is None else among
        own = self.grouping.take(rows)

        def holding_out(units: np.ndarray, strata: np.ndarray) -> Split:
            is_dev = own.repeating(_every_fifth(units, strata, split.seed))
            return self._developing_on(split, rows[is_dev])

        if whole_groups and _has_enough(own.groups):
            by_groups = holding_out(own.groups, np.zeros(len(rows), int))
            if all(fold.can_train for fold in by_groups):
                return by_groups
        return holding_out(own.linked, own.groups * bool(own.column))

    def _developing_on(self, split: Split, dev: np.ndarray) -> Split:
        roles = split.roles.copy()
        roles[(roles == TRAIN) & self.grouping.sharing(dev)] = SPARE
        roles[dev] = DEV
        return replace(split, roles=roles)

    def _marked_rows(self, cells: pd.Series) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The training, development and test rows. Dev rows stand in for a part that is missing."""
        marks = parts(cells)
        train, dev, test = (np.flatnonzero(marks == part) for part in ("train", "dev", "test"))
        if len(dev) and len(test) and not len(train):
            self.warn("No labelled row is marked train, so the dev rows are used for training.")
            train, dev = dev, train
        if not len(train) or not len(dev) + len(test):
            raise LayerbankError(
                f"--split column:{cells.name} needs labelled rows marked train, and others marked "
                f"test or dev. That column has {listing(sorted(set(cells)))}."
            )
        if unmarked := int(np.sum(marks == "")):
            self.warn(
                f"The split in column {cells.name!r} leaves out {counted(unmarked, 'row')} marked "
                "neither train, dev nor test."
            )
        if not len(test):
            self.warn("No labelled row is marked test, so the dev rows are used as the test rows.")
            dev, test = test, dev
        return train, dev, test

    def _warn_of_copies(self, rows: np.ndarray, seen: np.ndarray, name: str, column: str) -> None:
        if count := np.count_nonzero(self.grouping.sharing(seen)[rows]):
            self.warn(
                f"{count:,} {name} rows have a sentence that is also among the training rows, "
                f"which inflates their score. The split in column {column!r} is kept as it is."
            )

    def _sharing_lemmas(self, codes: np.ndarray, tests: _ByFold) -> _ByFold:
        """For each group, the rows of every group that has one of its lemmas, itself included."""
        lemmas = [self._lemmas(rows) for rows in tests]
        related = ~np.array([list(map(own.isdisjoint, lemmas)) for own in lemmas])
        others = related.sum(axis=1) - 1
        if others.any():
            log.info(
                "Zero-shot: %d of %d folds leave out other idioms (%d at most) that share a lemma.",
                *(np.count_nonzero(others), len(others), others.max()),
            )
        elif all(len(own) == 1 for own in lemmas):
            self.warn(
                "Each idiom has a single lemma, so no two idioms share one. If some do share a "
                "word, list their content words in the column 'lemmas', separated by spaces."
            )
        return tuple(np.flatnonzero(is_related[codes]) for is_related in related)

    def _lemmas(self, rows: np.ndarray) -> set[str]:
        cells = self.table["lemmas"].iloc[rows] if "lemmas" in self.table else []
        lemmas = set(" ".join(cells).casefold().split())
        if not lemmas:
            raise LayerbankError(
                f"Row {self.table['id'].iloc[rows[0]]} and the rest of its group have no lemmas, "
                "which --split zero-shot needs. Fill the column 'lemmas', or use --split by-group."
            )
        return lemmas

    def _with_copies(self, tests: _ByFold, dropped: _ByFold) -> _ByFold:
        """`dropped`, and for each fold the rows of other groups that repeat a test sentence."""
        copies = (np.flatnonzero(self.grouping.sharing(test)) for test in tests)
        return tuple(map(np.union1d, dropped, copies))


def _log_copies(dropped: _ByFold, with_copies: _ByFold) -> None:
    added = [len(wider) - len(rows) for rows, wider in zip(dropped, with_copies, strict=True)]
    if any(added):
        log.info(
            "%d of %d folds leave out rows of other groups (%d at most) with a test sentence.",
            *(np.count_nonzero(added), len(added), max(added)),
        )


def _held_out_column(split: str, group: str, label: str) -> str:
    if not group:
        raise LayerbankError(
            f"--split {split} holds out one idiom at a time, and the dataset has no column "
            "'idiom'. Name a column with --group, or use --split random."
        )
    if group == label:
        raise LayerbankError(
            f"--split {split} holds out one value of {label!r} at a time. That column is also the "
            "--label, so the held-out value could never be predicted. Use --split random."
        )
    return group


def _check_folds(split: Split, name: str) -> None:
    for fold_name, dropped, fold in zip(split.names, split.dropped, split, strict=True):
        if not fold.can_train:
            raise LayerbankError(
                f"With --split {name}, fold {fold_name!r} has {len(fold.train)} training and "
                f"{len(fold.dev)} development rows, after {len(dropped) - len(fold.test):,} were "
                "left out for sharing a sentence or lemma with its test rows. Add rows or groups, "
                "or use another --split."
            )


def _one_fold(seed: int, size: int, train: np.ndarray, test: np.ndarray) -> Split:
    roles = np.full(size, UNUSED, np.int8)
    roles[train] = TRAIN
    return Split(seed, roles, ("test",), (test,), (test,))


def _has_enough(groups: np.ndarray) -> bool:
    return len(np.unique(groups)) >= _FEWEST_GROUPS


def _every_fifth(units: np.ndarray, strata: np.ndarray, seed: int) -> np.ndarray:
    """bool [row]: a random fifth of the units, spread evenly over their first rows' strata."""
    _, first, inverse = np.unique(units, return_index=True, return_inverse=True)
    order = np.lexsort((np.random.default_rng(seed).random(len(first)), strata[first]))
    chosen = order[_DEVELOPMENT_EVERY // 2 :: _DEVELOPMENT_EVERY]  # from the middle, to round
    return np.isin(inverse, chosen)


def _even_folds(units: np.ndarray, seed: int) -> tuple[np.ndarray, ...]:
    # A stream of its own, or the folds would follow the draw of the development rows.
    distinct, inverse = np.unique(units, return_inverse=True)
    order = np.random.default_rng([seed, 1]).permutation(len(distinct))
    folds = order[inverse] % _RANDOM_FOLDS
    return tuple(np.flatnonzero(folds == index) for index in range(_RANDOM_FOLDS))


def _stratified(units: np.ndarray, labels: np.ndarray, seed: int) -> tuple[np.ndarray, ...]:
    from sklearn.model_selection import StratifiedGroupKFold

    if np.bincount(labels).max() < _RANDOM_FOLDS:
        raise LayerbankError(
            f"--split random needs at least {_RANDOM_FOLDS} rows of one class. Add rows."
        )
    folds = StratifiedGroupKFold(_RANDOM_FOLDS, shuffle=True, random_state=seed)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The least populated class")  # some folds then lack it
        return tuple(test for _, test in folds.split(labels, labels, units) if len(test))
