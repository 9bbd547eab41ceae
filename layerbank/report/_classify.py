"""The report's part on classification."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from layerbank import results
from layerbank.classify._evaluate import SETTINGS, SYSTEM
from layerbank.data.table import parse_spans
from layerbank.figures import Colours, Plot, Section, Table, curves, legend, panels, short_names, shorten

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_KEYS = SYSTEM + SETTINGS
_STUDY = ["dataset", "label", "split", "group", "where"]  # systems that share these can be compared
_CURVE = ["study", "model", "system", "layer", "accuracy", "ci_low", "ci_high", "shuffled", "majority"]
_MOST_PANELS = 12
_MOST_BARS = 60
_MOST_GROUPS = 200
_ERRORS = 15


def section(out: Path) -> Section | None:
    summary = results.load(out, "classify")
    if summary is None:
        return None
    summary = _named(summary)
    layers, groups, tests, rows = (
        results.load(out, f"classify_{name}") for name in ("layers", "groups", "tests", "rows")
    )
    shown = ["model", "system", "accuracy", "std", "macro_f1", "shuffled", "n"]
    items: list[Plot | Table] = [
        Plot(
            "classify",
            "Accuracy on rows that a probe never saw, with one standard deviation over seeds. "
            "The dotted line is the majority class of the training rows.",
            summary[["study", "model", "system", "probe", "accuracy", "std"]].head(_MOST_BARS),
            _draw_accuracy,
        )
    ]
    if layers is not None:
        run = [*_STUDY, "model", "seeds"]
        majority = summary.loc[summary["probe"] == "majority", [*run, "accuracy"]]
        curve = _named(layers).merge(majority.rename(columns={"accuracy": "majority"}), "left", run)
        items.append(
            Plot(
                "classify_layers",
                "Accuracy of a probe trained at each layer, with its 95% interval over idioms (or else "
                "sentences). A layer tells something about the label where it is above both "
                "baselines: the majority class (dotted) and the same probe trained on shuffled labels "
                "(dashed). These curves are scored on test rows, so a peak is too hopeful: the table's "
                "layers come from development rows.",
                curve.reindex(columns=_CURVE),  # release 1 wrote no interval
                _draw_layers,
            )
        )
    findings = []
    for study, systems in summary.groupby("study", sort=False):
        group = systems["group"].iloc[0]
        note = f"Each {group} counts the same in accuracy." if group else "Each row counts the same."
        note += f" Seeds: {' or '.join(systems['seeds'].unique())}."
        items.append(Table(f"Accuracy: {study}", systems[shown].dropna(axis=1, how="all"), note))
        probes = systems[systems["probe"] != "majority"]
        if probes.empty:
            continue
        best = probes.loc[[probes["accuracy"].idxmax()]]
        findings.append(_finding(str(study), best.iloc[0], systems))
        if tests is not None:
            items.append(_tests(_within(tests, systems, _STUDY)))
        if groups is not None and group:
            items.append(_groups(_within(groups, systems, _KEYS).merge(systems[[*_KEYS, "system"]]), group))
        if rows is not None:
            items.append(_errors(_within(rows, best, _KEYS), best.iloc[0]))
    intro = (
        "Probes learn a label from the stored vectors and are scored on held-out rows. Each fold chooses its "
        "layer, and its penalty or epoch, on development rows alone."
    )
    details = {"layers": layers, "groups": groups, "tests": tests, "rows": rows}
    sources = ["classify", *(f"classify_{name}" for name, table in details.items() if table is not None)]
    return Section("Classification", intro, items, findings, sources)


def _as_text(table: pd.DataFrame, columns: list[str]) -> pd.DataFrame:
    return table.assign(**{column: table[column].fillna("").astype(str) for column in columns})


def _within(table: pd.DataFrame, systems: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    return _as_text(table, keys).merge(systems[keys].drop_duplicates())


def _system(probe: str, features: str, layer_search: str) -> str:
    name = "svm, pooled (for Skip-Thought)" if probe == "svm" else f"{probe}, {features}".rstrip(", ")
    return name + {"exhaustive": ", exhaustive", "average": ", mean of layers"}.get(layer_search, "")


def _named(table: pd.DataFrame) -> pd.DataFrame:
    """Add `study` and `system`, in words. Layers and seeds are named where a study has several choices."""
    table = _as_text(table, _KEYS)
    studies = [
        ("" if label == "label" else f"{label} in ")
        + f"{dataset}{f' ({where})' if where else ''}, {split}"
        + (f" by {group}" if group and (group, split) != ("idiom", "zero-shot") else "")
        for dataset, label, split, group, where in table[_STUDY].itertuples(index=False)
    ]
    names = [_system(*row) for row in table[["probe", "features", "layer_search"]].itertuples(index=False)]
    table = table.assign(study=studies, system=names)
    alike = table.groupby(["study", "model", "system"])
    for column in ("layers", "seeds"):
        several = alike[column].transform("nunique") > 1
        table.loc[several, "system"] += f", {column} " + table.loc[several, column]
    return table


def _finding(study: str, best: pd.Series, systems: pd.DataFrame) -> str:
    same = systems[(systems["probe"] == "majority") & (systems["model"] == best["model"])]
    return (
        f"Classifying {study}: the best accuracy is {best['accuracy']:.3f} "
        f"({best['model']}, {best['system']})"
        + (f", against {same['accuracy'].iloc[-1]:.3f} for the majority class." if len(same) else ".")
    )


def _tests(tests: pd.DataFrame) -> Table:
    sides = {}
    for side, suffix in (("system", ""), ("against", "_b")):
        columns = [name + suffix for name in ("model", "probe", "features", "layer_search")]
        models = short_names([*tests["model"], *tests["model_b"]])
        sides[side] = [
            (f"{models[model]}: " if len(models) > 1 else "") + _system(*rest)
            for model, *rest in _as_text(tests, columns)[columns].itertuples(index=False)
        ]
    shown = tests.filter(["difference", "p", "p_bonferroni", "p_clustered", "p_clustered_holm", "pairs"])
    table = pd.DataFrame(sides).join(shown)
    table["significant"] = np.where(tests["significant"], "yes", "no")
    note = (
        "Approximate randomization, swapping single rows for p and whole idioms (or else sentences) for "
        "p_clustered. A difference is significant if both are under 0.05 after correction for the pairs."
    )
    return Table("Which differences are significant", table, note, folded=True)


def _groups(groups: pd.DataFrame, group: str) -> Table:
    models = short_names(groups["model"])
    system = groups["model"].map(models) + ": " + groups["system"] if len(models) > 1 else groups["system"]
    wide = groups.assign(system=system).pivot_table("accuracy", "group_value", "system", sort=False)
    wide = wide.loc[
        wide.drop(columns=list(system[groups["probe"] == "majority"])).mean(axis=1).sort_values().index
    ]
    wide.insert(0, "n", groups.groupby("group_value")["n"].max())
    wide.insert(0, group, wide.index, allow_duplicates=True)
    note = "Hardest first." + (
        f" classify_groups.csv has all {len(wide):,}." if len(wide) > _MOST_GROUPS else ""
    )
    table = wide.head(_MOST_GROUPS).reset_index(drop=True).rename_axis(columns=None)
    return Table(f"Accuracy for each {group}", table, note, folded=True)


def _errors(rows: pd.DataFrame, best: pd.Series) -> Table:
    wrong = rows[rows["actual"] != rows["predicted"]].nlargest(_ERRORS, "confidence")
    spans = wrong["spans"].fillna("") if "spans" in wrong else [""] * len(wrong)  # release 1 wrote none
    wrong = wrong.assign(sentence=list(map(_marked, wrong["sentence"], spans)))
    columns = [
        "id",
        *(["group_value"] if best["group"] else []),
        "sentence",
        "actual",
        "predicted",
        "confidence",
    ]
    note = f"Of {best['model']}, {best['system']}. Some may be wrong labels rather than wrong predictions."
    note += " Targets are in [brackets]." if any(spans) else ""
    return Table("The most confident errors", wrong[columns].rename(columns={"group_value": "group"}), note)


def _marked(sentence: str, spans: str) -> str:
    # From the end, so that the offsets still to come stay true. Where targets touch, ] ends up before [.
    marks = [mark for start, end in parse_spans(spans) for mark in ((start, 1, "["), (end, 0, "]"))]
    for offset, _, mark in sorted(marks, reverse=True):
        sentence = sentence[:offset] + mark + sentence[offset:]
    return sentence


def _draw_accuracy(figure: Figure, table: pd.DataFrame, colours: Colours) -> None:
    studies = list(table.groupby("study", sort=False))
    tallest = max((rows["probe"] != "majority").sum() for _, rows in studies)
    models = list(dict.fromkeys(table["model"]))
    grid = panels(figure, len(studies), height=0.25 * tallest + 0.25, legend_lines=len(models), left=2.9)
    for [axes], (study, rows) in zip(grid, studies, strict=True):
        majority, rows = rows[rows["probe"] == "majority"], rows[rows["probe"] != "majority"]
        for position, (model, accuracy, std) in enumerate(rows[["model", "accuracy", "std"]].to_numpy()):
            reach = np.minimum(np.nan_to_num(std), [[accuracy], [1 - accuracy]]).clip(0)  # within 0 to 1
            capsize = 0 if np.isnan(std) else 3
            axes.errorbar(accuracy, position, xerr=reach, fmt="o", color=colours[model], capsize=capsize)
        for accuracy in majority["accuracy"].unique():
            axes.axvline(accuracy, color="#444444", linestyle=":")
        axes.set_yticks(range(len(rows)), [shorten(name, 44) for name in rows["system"]])
        axes.set_ylim(max(len(rows), 1) - 0.4, -0.6)
        axes.set_title(shorten(str(study), 56))
        axes.set_xlabel("Accuracy")
        axes.grid(axis="x")
    legend(figure, {model: colours[model] for model in models})


def _draw_layers(figure: Figure, table: pd.DataFrame, colours: Colours) -> None:
    parts = list(table.groupby(["study", "system"], sort=False))[:_MOST_PANELS]
    columns = min(len(parts), 2)
    models = list(dict.fromkeys(table["model"]))
    grid = panels(figure, -(-len(parts) // columns), columns, height=2.0, legend_lines=max(len(models), 2))
    cells = [axes for row in grid for axes in row]
    values = table[["accuracy", "ci_low", "ci_high", "shuffled", "majority"]]
    dotted = []
    for axes, ((study, system), rows) in zip(cells, parts, strict=False):
        for model, own in rows.sort_values("layer").groupby("model", sort=False):
            band = (own[column].to_numpy(float) for column in ("layer", "ci_low", "ci_high"))
            axes.fill_between(*band, color=colours[str(model)], alpha=0.16, lw=0)
        curves(axes, rows, ["accuracy", "shuffled"], colours)
        for accuracy in rows["majority"].dropna().unique():
            dotted = [axes.axhline(accuracy, color="#444444", linestyle=":", zorder=3)]
        axes.set_title(f"{shorten(str(study), 50)}\n{shorten(str(system), 46)}", fontsize=8, pad=3)
        axes.set_ylim(values.min().min() - 0.03, min(values.max().max() + 0.03, 1.01))
        axes.set_ylabel("Accuracy")
    for axes in cells[len(parts) :]:
        axes.remove()
    legend(figure, {model: colours[model] for model in models}, ["true labels", "shuffled labels"])
    if dotted:  # a third column, level with the other two
        top = figure.legends[-1].get_bbox_to_anchor().y1 / figure.bbox.height
        figure.legend(dotted, ["majority class"], loc="upper left", bbox_to_anchor=(0.79, top))
