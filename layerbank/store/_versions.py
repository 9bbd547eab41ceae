"""When a dataset may take the place of a stored one with the same name."""

from __future__ import annotations

import logging
from collections import Counter

from layerbank.errors import LayerbankError
from layerbank.messages import counted
from layerbank.store._catalog import Catalog
from layerbank.store.format import Column, DatasetInfo

_MOST_ROWS_LOST = 0.1  # the share of a stored dataset that a new version may drop unasked

log = logging.getLogger(__name__)


def same_texts(one: DatasetInfo, other: DatasetInfo) -> bool:
    """Whether two versions of a dataset have the same table, and the model reads it alike."""
    return (
        one.table == other.table
        and one.schema.context == other.schema.context
        and one.schema.conversations == other.schema.conversations
    )


def same_keys(one: DatasetInfo, other: DatasetInfo) -> bool:
    """As `same_texts`, and both join texts to their contexts and tools in the same way."""
    return (
        same_texts(one, other)
        and one.schema.tools == other.schema.tools
        and one.clinging == other.clinging
    )


def check_new_version(
    catalog: Catalog, dataset: DatasetInfo, sentences: Column, *, replace: bool, from_store: bool
) -> None:
    """Unless `replace` is set, refuse a version that would lose much of the stored dataset.

    A table that came `from_store` may have no file to be restored from, so any change counts.
    """
    old = catalog.datasets.get(dataset.name)
    if old is None or same_texts(old, dataset):
        return
    if not replace:
        stored = catalog.stored_table(old).columns[sentences.name]
        lost = (_count_texts(stored) - _count_texts(sentences)).total()
        if from_store or lost > _MOST_ROWS_LOST * old.rows:
            problem = " that differs from this one"
            if lost:
                problem = f", and this one lacks {lost:,} of its {counted(old.rows, 'row')}"
            raise LayerbankError(
                f"The store has a dataset {dataset.name!r}{problem}. Give this one another name "
                "with --name, or replace the stored one with --replace."
            )
    log.info(
        "This is a new version of dataset %r. It has %s, and the stored one has %s.",
        old.name,
        counted(dataset.rows, "row"),
        f"{old.rows:,}",
    )


def _count_texts(column: Column) -> Counter[tuple[str, str]]:
    """The number of rows with each text, in each context."""
    return Counter(zip(column.texts, column.contexts, strict=True))
