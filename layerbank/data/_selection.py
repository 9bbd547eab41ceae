"""Which rows a dataset keeps, and how their labels are spelt."""

from __future__ import annotations

import hashlib

import pandas as pd

from layerbank.data.raw import Raw
from layerbank.data.table import USAGES, as_values, select, usage_labels
from layerbank.errors import LayerbankError
from layerbank.messages import counted
from layerbank.options import Reading, Where

_BOTH_USAGES = {"idiomatic", "literal"}


def select_rows(raw: Raw, reading: Reading) -> None:
    """Apply --where and spell the labels. The user's names and ours both serve for either."""
    table = raw.table
    idiomatic = reading.idiomatic
    if idiomatic is not None:
        _require(raw, "--idiomatic", "label")
    conditions = _conditions(raw, reading.where or {})
    if "label" in table:
        # Labels that are left out first need no meaning, so --idiomatic can pick among several.
        if idiomatic is not None and str(idiomatic) in conditions.get("label", ()):
            table = table.iloc[select(table, {"label": conditions.pop("label")})]
        labels = _spell_labels(table["label"], idiomatic)
        if "label" in conditions:
            spelling = dict(zip(table["label"].tolist(), labels.tolist(), strict=True))
            conditions["label"] = [spelling.get(value, value) for value in conditions["label"]]
        table = table.assign(label=labels)
    raw.table = table.iloc[select(table, conditions)].copy() if conditions else table


def thin_idioms(raw: Raw, reading: Reading) -> None:
    """Apply --min-per-label, and then --sample-per-idiom."""
    if reading.min_per_label is not None:
        _keep_frequent(raw, reading.min_per_label)
    if reading.sample_per_idiom is not None:
        _sample(raw, reading.sample_per_idiom, reading.seed)


def _require(raw: Raw, option: str, *columns: str) -> None:
    for column in columns:
        if column not in raw.table:
            raise LayerbankError(
                f"{option} needs a column `{column}`, and {raw.source} has none. "
                f"Name it with --column {column}=HEADER."
            )


def _conditions(raw: Raw, where: Where) -> dict[str, list[str]]:
    conditions = {}
    for name, values in where.items():
        if name in raw.selected:
            continue
        column = raw.column(name, "--where")
        if column in conditions:
            raise LayerbankError(
                f"--where names the column {column!r} twice. Write it once, as COLUMN=A,B."
            )
        conditions[column] = as_values(values)
    return conditions


def _spell_labels(labels: pd.Series, idiomatic: str | None) -> pd.Series:
    """Understood labels as "idiomatic" and "literal"; the others as they are."""
    if idiomatic is not None:
        usage = usage_labels(labels, idiomatic)
        return usage.where(usage != "", labels)
    spelt = {label: USAGES.get(label.casefold(), label) for label in labels.unique().tolist()}
    usages = set(spelt.values()) - {""}
    if not (usages <= _BOTH_USAGES or usages >= _BOTH_USAGES):
        # Among B, I and O, or S, M and L, a letter has nothing to do with idioms.
        spelt |= {label: label for label in spelt if len(label) == 1}
    return labels.map(spelt).astype(str)


def _keep_frequent(raw: Raw, min_per_label: int) -> None:
    """Keep the idioms with more than `min_per_label` rows of each label."""
    _require(raw, "--min-per-label", "idiom", "label")
    table = raw.table
    labelled = table[(table["label"] != "") & (table["idiom"] != "")]
    counts = pd.crosstab(labelled["idiom"], labelled["label"])  # [idiom, label]
    if _BOTH_USAGES.issubset(counts.columns):
        counts = counts[sorted(_BOTH_USAGES)]  # a rare third label, such as "unsure", has no say
    fewest = counts.min(axis=1)
    kept = fewest.index[fewest > min_per_label]
    if kept.empty:
        raise LayerbankError(
            f"--min-per-label {min_per_label}: no idiom has more than that many rows of each "
            f"label. The best has {max(fewest, default=0)} of its rarest label, so give a lower "
            "number."
        )
    raw.table = table[table["idiom"].isin(kept)].copy()
    raw.notes.append(
        f"Kept the {len(kept):,} of {counted(table['idiom'].nunique(), 'idiom')} with more than "
        f"{counted(min_per_label, 'row')} of each label: {counted(len(raw.table), 'row')}."
    )


def _sample(raw: Raw, size: int, seed: int) -> None:
    """Keep at most `size` rows of each idiom, in their order.

    A row's lot is a hash of its place in the input. So the draw is the same under any NumPy, and a
    larger sample contains a smaller one, whose features are already in the store.
    """
    _require(raw, "--sample-per-idiom", "idiom")
    table = raw.table
    lots = [hashlib.sha256(f"{seed} {row}".encode()).hexdigest() for row in table.index]
    shuffled = table[["idiom"]].assign(lot=lots).sort_values("lot")
    drawn = shuffled.groupby("idiom").head(size)
    raw.table = table.loc[drawn.index.sort_values()]
    raw.notes.append(
        f"Sampled at most {counted(size, 'row')} of each idiom with seed {seed}: "
        f"{len(raw.table):,} of {counted(len(table), 'row')}."
    )
