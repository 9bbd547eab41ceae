"""The runs in a result table, and their tables on the page.

A run is one dataset with one choice of settings, for any number of models.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from layerbank import results
from layerbank.figures import Table, short_names
from layerbank.messages import counted
from layerbank.options import Option

TEST_COLUMNS = ("ci_low", "ci_high", "effect", "t", "p_clustered_holm")
TEST_NOTE = (
    "ci_low and ci_high (a 95% interval), effect (Cohen's d), t and p_clustered_holm describe the "
    "difference."
)
SIGNIFICANCE_NOTE = (
    "A result is significant if p is under 0.05, after Holm's correction where several layers were "
    "tested. Intervals have no such correction, so one may exclude 0 where the result is not "
    "significant. Tests and intervals allow for rows that are in one group."
)
# How a run's name spells an option, where that is not the option's name and its value.
_SPELLINGS = {
    "dataset": "{}",
    "where": "{}",
    "pooling": "{} pooling",
    "standardize": "standardised",
    "score": "against {}",
    "group": "by {}",
    "per_word": "per word",
    "word_column": "each {}",
    "period": "across {}",
}
_USUAL = {("site", "hidden"), ("label", "label")}  # which a run's name leaves out
TERMS = {
    "mean pooling": "A sentence's vector is the mean over all its tokens.",
    "content pooling": "A sentence's vector is the mean over its tokens, less special tokens and "
    "any that a causal model reads first.",
    "first pooling": "A sentence's vector is that of its first token, such as [CLS].",
    "last pooling": "A sentence's vector is that of its last token.",
    "concat pooling": "Two sentences are padded to one length, and each one's token vectors are "
    "joined end to end.",
    "target pooling": "A text's vector is the mean over the tokens of its target words.",
    "standardised": "Each dimension is scaled to mean 0 and standard deviation 1, so that a few "
    "large ones cannot dominate a cosine.",
    "site attention_out": "The vectors are what each layer's attention adds to the hidden state.",
    "site mlp_out": "The vectors are what each layer's MLP adds to the hidden state.",
    "site heads": "The vectors are the outputs of each layer's attention heads, end to end.",
    "site neurons": "The vectors are the activations inside each layer's MLP.",
}


def load(out: Path, name: str, options: Mapping[str, Option]) -> pd.DataFrame | None:
    """A result table, with each line's run named in `run`."""
    table = results.load(out, name)
    if table is None:
        return None
    keys = table[["dataset", *results.key_of(options, {})]]
    if "pooling" in keys:
        keys = keys.assign(pooling=_shared_poolings(keys, table["model"]))
    return table.assign(run=run_names(keys))


def _shared_poolings(keys: pd.DataFrame, models: pd.Series) -> pd.Series:
    """Models that each have their own default pooling belong in one figure."""
    poolings = keys["pooling"].copy()
    for _, lines in keys.groupby([name for name in keys if name != "pooling"]):
        has_one_each = (lines["pooling"].groupby(models).nunique() == 1).all()
        if has_one_each and set(lines["pooling"]) == {"mean", "content"}:
            poolings[lines.index] = "mean pooling and content"
    return poolings


def run_names(keys: pd.DataFrame) -> pd.Series:
    """For each line, a name such as "idioms, concat pooling"."""
    names = [_run_name(key) for key in keys.drop_duplicates().to_dict("records")]
    return pd.Series(np.array(names)[keys.groupby(list(keys), sort=False).ngroup()], keys.index)


def _run_name(key: Mapping[str, object]) -> str:
    words = []
    for column, value in key.items():
        is_usual = value == "" or value is False or (column, value) in _USUAL
        if not is_usual:
            words.append(_SPELLINGS.get(column, column + " {}").format(value))
    return ", ".join(words)


def runs(table: pd.DataFrame) -> list[tuple[str, pd.DataFrame]]:
    return [(str(name), lines) for name, lines in table.groupby("run", sort=False)]


def by_model(lines: pd.DataFrame) -> list[tuple[str, pd.DataFrame]]:
    return [(str(model), part) for model, part in brief(lines).groupby("model", sort=False)]


def overall(lines: pd.DataFrame) -> pd.DataFrame:
    """The lines for all rows, without those for each value of --group."""
    return lines[lines["group_value"] == ""]


def best_lines(lines: pd.DataFrame, scores: pd.Series) -> pd.DataFrame:
    """Each model's line with the highest score: the first of equals. `ties` counts the rest."""
    scores = scores.dropna()
    of_each = scores.groupby(lines["model"], sort=False)
    ties = (scores == of_each.transform("max")).groupby(lines["model"], sort=False).sum() - 1
    return lines.loc[of_each.idxmax()].assign(ties=ties.to_numpy())


def by_layer(table: pd.DataFrame, columns: Sequence[str], note: str = TEST_NOTE) -> list[Table]:
    return by_run("Every layer", table, ["model", "layer", "n", *columns], note)


def by_run(title: str, table: pd.DataFrame, columns: list[str], note: str) -> list[Table]:
    """A folded table for each run."""
    tables = []
    for name, lines in runs(table):
        counts = f"n counts {_unit(lines)}s. " if "n" in columns else ""
        tables.append(Table(f"{title}: {name}", brief(lines)[columns], counts + note, folded=True))
    return tables


def having(table: pd.DataFrame, column: str) -> pd.DataFrame:
    """The lines with a value in a column that only some kinds of run have."""
    return table.dropna(subset=column) if column in table else table.iloc[:0]


def of_uses(table: pd.DataFrame) -> pd.DataFrame:
    """The lines that also compare idiomatic with literal uses, with the size of that comparison."""
    lines = having(table, "n_uses")
    if lines.empty:
        return lines
    return lines.assign(n=lines["n_uses"].astype(int), unit=lines["unit_uses"])


def sample(lines: pd.DataFrame) -> str:
    """Such as "800 rows in 427 groups"."""
    fewest = lines["clusters"].min()
    if fewest == lines["n"].min():
        return size(lines)
    return f"{size(lines)} in {counted(fewest, 'group')}"


def brief(lines: pd.DataFrame) -> pd.DataFrame:
    """With short names for the models."""
    return lines.assign(model=lines["model"].map(short_names(lines["model"])))


def size(lines: pd.DataFrame) -> str:
    """Such as "838 rows"."""
    most = counted(lines["n"].max(), _unit(lines))
    return most if lines["n"].nunique() == 1 else f"{lines['n'].min():,} to {most}"


def _unit(lines: pd.DataFrame) -> str:
    return lines["unit"].iloc[0] if "unit" in lines else "row"
