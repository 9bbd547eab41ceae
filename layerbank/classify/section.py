"""The report's part on classification."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from layerbank import results
from layerbank.classify._evaluate import SYSTEM
from layerbank.classify._figures import (
    MOST_CURVES,
    MOST_PANELS,
    draw_confusion,
    draw_layers,
    draw_scores,
    draw_transfer,
)
from layerbank.classify.baselines import TITLES
from layerbank.classify.options import EVALUATE
from layerbank.classify.task import Classes, Task
from layerbank.data.table import parse_spans
from layerbank.figures import Plot, Section, Table, short_names
from layerbank.messages import spell_layers

_DEFAULTS = results.key_of(
    EVALUATE, {}
)  # what the tables of earlier releases mean by lacking a column
_KEYS = ["dataset", *SYSTEM, *_DEFAULTS]
# Systems that share these can be compared.
_STUDY = ["dataset", "label", "split", "group", "where", "numeric"]
_DETAILS = ("folds", "layers", "groups", "classes", "confusion", "tests", "rows", "transfer")
_TABLES = ["classify", *(f"classify_{name}" for name in _DETAILS)]
_DRAWN = ["study", "model", "system", "baseline", "measure", "score"]
_SCORES = ["accuracy", "r2", "std", "macro_f1", "span_f1", "pearson", "spearman", "shuffled"]
_MOST_BARS = 60
_MOST_LINES = 200
_MOST_CLASSES = 25  # in a confusion figure
_ERRORS = 15
_SEARCHES = {"exhaustive": ", exhaustive", "average": ", mean of layers"}
_TERMS = {
    "zero-shot": "Each idiom is scored by a probe trained only on idioms that share no word with it.",
    "majority class": "The baseline that always gives the commonest label of the training rows.",
}


def section(out: Path) -> Section | None:
    tables = {name: table for name in _TABLES if (table := _load(out, name)) is not None}
    items, findings = _held_out(tables) if "classify" in tables else ([], [])
    if "classify_transfer" in tables:
        lines = _as_text(_named(tables["classify_transfer"]), ["train", "test"])
        lines["simplest"] = lines.filter(["majority", "mean"]).max(
            axis=1
        )  # a line has only one of them
        items += _transfer_curves(lines.dropna(subset="layer"))
        for study, chosen in lines[lines["chosen"]].groupby("study", sort=False):
            items += _matrices(str(study), chosen)
            findings += _transfer_finding(
                str(study), chosen[chosen["baseline"] == ""].dropna(subset="score")
            )
    intro = (
        "Probes learn a label from the stored vectors and are scored on held-out test rows. The layer, and "
        "the penalty or epoch, are chosen on separate development rows unless you fixed them."
    )
    return (
        Section("Classification", intro, items, findings, list(tables), terms=_TERMS)
        if items
        else None
    )


def _held_out(tables: dict[str, pd.DataFrame]) -> tuple[list[Plot | Table], list[str]]:
    """The items and findings of every split but `transfer`."""
    summary = _named(tables["classify"])
    details = {name.removeprefix("classify_"): table for name, table in tables.items()}
    items: list[Plot | Table] = [
        Plot(
            "classify",
            "The score on rows that a probe never saw, with one standard deviation over seeds. "
            "The grey lines are baselines that need no model.",
            summary[[*_DRAWN, "std"]].head(_MOST_BARS),
            draw_scores,
        )
    ]
    probes = summary[summary["baseline"] == ""].sort_values("score", ascending=False, kind="stable")
    if "layers" in details:
        items.append(_layers(_named(details["layers"]), summary))
    if "confusion" in details and len(confusion := _of(details["confusion"], probes)):
        items.append(_confusion(confusion))
    findings = []
    for study, systems in summary.groupby("study", sort=False):
        items.append(_scores(str(study), systems))
        ranked, group = probes[probes["study"] == study], systems["group"].iloc[0]
        if ranked.empty:
            continue
        best = ranked.iloc[0]
        chosen = (
            _of(details["folds"], ranked.head(1))["layer"].dropna() if "folds" in details else []
        )
        findings.append(_finding(str(study), best, systems, sorted(set(map(int, chosen)))))
        if "classes" in details and len(classes := _of(details["classes"], ranked)):
            items.append(_classes(classes))
        if "tests" in details:
            items.append(_tests(details["tests"].merge(systems[_STUDY].drop_duplicates())))
        if "groups" in details and group:
            items.append(_groups(_of(details["groups"], systems), group))
        if "rows" in details and isinstance(best["task"].answer, Classes):
            items.append(_errors(_of(details["rows"], ranked.head(1)), best))
    return items, findings


def _load(out: Path, name: str) -> pd.DataFrame | None:
    """With its keys as text, or as True and False, whatever the file made of them."""
    table = results.load(out, name)
    if table is None:
        return None
    table = table.assign(**{key: default for key, default in _DEFAULTS.items() if key not in table})
    keys = [key for key in (*_KEYS, *(f"{key}_b" for key in SYSTEM)) if key in table]
    return _as_text(table, [key for key in keys if not isinstance(_DEFAULTS.get(key), bool)])


def _as_text(table: pd.DataFrame, columns: list[str]) -> pd.DataFrame:
    return table.assign(**{column: table[column].fillna("").astype(str) for column in columns})


def _of(table: pd.DataFrame, systems: pd.DataFrame) -> pd.DataFrame:
    """The lines of some systems, in their order and with their names."""
    return systems[[*_KEYS, "study", "system", "baseline", "task"]].merge(table)


def _systems(table: pd.DataFrame, suffix: str = "") -> list[str]:
    """Each line's system in words. `suffix` picks the second system of a test."""
    names = []
    for line in table.to_dict("records"):
        probe, features = line[f"probe{suffix}"], line[f"features{suffix}"]
        name = f"{probe}, {features}" if features else probe
        name += f" at {line['site']}" * (bool(features) and line["site"] != "hidden")
        name += _SEARCHES.get(line[f"layer_search{suffix}"], "") * (line["split"] != "transfer")
        if probe not in TITLES:
            name += ", balanced" * line["balance"]
            name += f", penalty {line['fixed_penalty']}" * bool(line["fixed_penalty"])
        names.append(name + ", refitted" * line["refit"])
    return names


def _named(table: pd.DataFrame) -> pd.DataFrame:
    """Add `task`, `score` and, in words, `study` and `system`. Layers and seeds are named if they differ."""
    studies = [
        ("" if label == "label" else f"{label} in ")
        + f"{dataset}{f' ({where})' if where else ''}{' as a number' * numeric}, {split}"
        + (f" by {group}" if group and (group, split) != ("idiom", "zero-shot") else "")
        for dataset, label, split, group, where, numeric in table[_STUDY].itertuples(index=False)
    ]
    tasks = list(map(Task.of, table["numeric"], table["per_word"]))
    table = table.assign(
        study=studies,
        system=_systems(table),
        baseline=[TITLES.get(name, "") for name in table["probe"]],
        task=tasks,
        measure=[task.answer.title for task in tasks],
        score=[table[task.answer.score].iloc[line] for line, task in enumerate(tasks)],
    )
    alike = table.groupby(["study", "model", "system"])
    for column in ("layers", "seeds"):
        several = alike[column].transform("nunique") > 1
        table.loc[several, "system"] += f", {column} " + table.loc[several, column]
    return table


def _layers(curve: pd.DataFrame, summary: pd.DataFrame) -> Plot:
    caption = (
        "The score of a probe trained at each layer, with its 95% interval over idioms (or else sentences). "
        "A layer tells something about the label where it is above the grey baselines and the dashed line: "
        "the same probe on shuffled labels or, for words, on the control task. A curve's peak is picked on "
        "test rows, so it overstates the score. Quote the table, whose layer is chosen on development rows."
    )
    has_control = np.array([task.unit.has_control for task in curve["task"]])
    curve = curve.assign(
        control=curve["shuffled"].mask(has_control, curve.get("control", np.nan)),
        controls=np.where(has_control, "control task", "shuffled labels"),
    )
    baselines = summary[summary["baseline"] != ""].merge(
        curve[["study", "seeds", "refit"]].drop_duplicates()
    )
    # layerbank 1.0 wrote no interval.
    points = curve.reindex(columns=[*_DRAWN, "controls", "layer", "ci_low", "ci_high", "control"])
    table = pd.concat([points, baselines[_DRAWN]], ignore_index=True)
    return Plot("classify_layers", caption, table, draw_layers)


def _confusion(counts: pd.DataFrame) -> Plot:
    """`counts` has the best systems first."""
    panels = [rows for _, rows in counts.groupby(["study", "model", "system"], sort=False)]
    places = pd.Series([rows["study"].iloc[0] for rows in panels]).to_frame().groupby(0).cumcount()
    shown = []
    for index in np.argsort(places, kind="stable")[
        :MOST_PANELS
    ]:  # each study's best comes before any second
        rows = _as_text(panels[index], ["actual", "predicted"])
        sizes = (
            rows.groupby("actual")["count"]
            .sum()
            .reindex(sorted({*rows["actual"], *rows["predicted"]}))
        )
        if len(sizes) > _MOST_CLASSES:
            kept = sizes.nlargest(_MOST_CLASSES - 1).index
            for name in ("actual", "predicted"):
                rows[name] = rows[name].where(rows[name].isin(kept), "(others)")
        shown.append(rows[["study", "model", "system", "actual", "predicted", "count"]])
    caption = (
        "How each class was predicted, as a percentage of its test rows, so the diagonal is recall. "
        f"The best systems come first, up to {MOST_PANELS}; classify_confusion.csv has the counts of all."
    )
    return Plot("classify_confusion", caption, pd.concat(shown, ignore_index=True), draw_confusion)


def _scores(study: str, systems: pd.DataFrame) -> Table:
    first = systems.iloc[0]
    answer, unit = first["task"].answer, first["task"].unit
    grouped = first["group"] and answer.score == answer.group_score
    note = f"Each {first['group'] if grouped else unit.name} counts the same in {answer.score}."
    if unit.has_control:
        note += " Control is the score on a random label for each word form; selectivity is the gain over it."
    note += f" Seeds: {' or '.join(systems['seeds'].unique())}."
    shown = systems.filter(["model", "system", *_SCORES, "control", "selectivity", "n"])
    return Table(f"{first['measure']}: {study}", shown.dropna(axis=1, how="all"), note)


def _finding(study: str, best: pd.Series, systems: pd.DataFrame, layers: list[int]) -> str:
    at = f", at layer{'s' * (len(layers) > 1)} {spell_layers(layers)}" if layers else ""
    same = systems[(systems["baseline"] != "") & (systems["refit"] == best["refit"])]
    baselines = same.drop_duplicates("baseline", keep="last")
    against = " and ".join(
        f"{line.score:.3f} for {line.baseline}" for line in baselines.itertuples()
    )
    return (
        f"{best['task'].answer.finding.format(study)} is {best['score']:.3f} "
        f"({best['model']}, {best['system']}{at})"
        + (f", against {against}." if against else ".")
        + " So no probe beats the baseline." * bool((baselines["score"] >= best["score"]).any())
    )


def _classes(classes: pd.DataFrame) -> Table:
    table = classes[["model", "system", "class", "precision", "recall", "f1", "n"]].head(
        _MOST_LINES
    )
    note = f"The best system first.{_cut_short(classes)}"
    return Table("Scores for each class", table, note, folded=True, source="classify_classes")


def _cut_short(table: pd.DataFrame) -> str:
    return f" These are {_MOST_LINES} of {len(table):,} lines; the file has all." * (
        len(table) > _MOST_LINES
    )


def _tests(tests: pd.DataFrame) -> Table:
    sides, models = {}, short_names([*tests["model"], *tests["model_b"]])
    for side, suffix in (("system", ""), ("against", "_b")):
        named = zip(tests[f"model{suffix}"], _systems(tests, suffix), strict=True)
        sides[side] = [f"{models[model]}: " * (len(models) > 1) + system for model, system in named]
    shown = tests.filter(
        ["difference", "p", "p_bonferroni", "p_clustered", "p_clustered_holm", "pairs"]
    )
    table = pd.DataFrame(sides).join(shown)
    table["significant"] = np.where(tests["significant"], "yes", "no")
    note = (
        "Approximate randomization tests: p swaps single rows between the two systems, and p_clustered whole "
        "idioms (or else sentences). A difference is significant if both are under 0.05 after correction for "
        "the number of pairs."
    )
    return Table(
        "Which differences are significant", table, note, folded=True, source="classify_tests"
    )


def _groups(groups: pd.DataFrame, group: str) -> Table:
    models = short_names(groups["model"])
    system = (
        groups["model"].map(models) + ": " + groups["system"]
        if len(models) > 1
        else groups["system"]
    )
    measure = groups["task"].iloc[0].answer.group_score
    wide = groups.assign(system=system).pivot_table(measure, "group_value", "system", sort=False)
    means = wide.drop(columns=list(system[groups["baseline"] != ""])).mean(axis=1)
    wide = wide.loc[means.sort_values(ascending=measure == "accuracy").index]
    wide.insert(0, "n", groups.groupby("group_value")["n"].max())
    wide.insert(0, group, wide.index, allow_duplicates=True)
    note = f"Hardest first.{_cut_short(wide)}"
    table = wide.head(_MOST_LINES).reset_index(drop=True).rename_axis(columns=None)
    title = f"{'Accuracy' if measure == 'accuracy' else 'RMSE'} for each {group}"
    return Table(title, table, note, folded=True, source="classify_groups")


def _errors(rows: pd.DataFrame, best: pd.Series) -> Table:
    wrong = rows[rows["actual"] != rows["predicted"]].nlargest(_ERRORS, "confidence")
    spans = (
        wrong["spans"].fillna("") if "spans" in wrong else [""] * len(wrong)
    )  # none in layerbank 1.0
    wrong = wrong.assign(sentence=list(map(_marked, wrong["sentence"], spans)))
    wrong = wrong.rename(columns={"group_value": "group"})
    columns = [
        "id",
        *["group"] * bool(best["group"]),
        "sentence",
        "actual",
        "predicted",
        "confidence",
    ]
    note = f"Made by {best['model']}, {best['system']}. In some, it may be the label that is wrong."
    note += f" {best['task'].unit.marked} are in [brackets]." if any(spans) else ""
    return Table("The most confident errors", wrong[columns], note, source="classify_rows")


def _marked(sentence: str, spans: str) -> str:
    # From the end, so that the offsets still to come stay true. Where targets touch, ] ends up before [.
    marks = [mark for start, end in parse_spans(spans) for mark in ((start, 1, "["), (end, 0, "]"))]
    for offset, _, mark in sorted(marks, reverse=True):
        sentence = sentence[:offset] + mark + sentence[offset:]
    return sentence


def _transfer_curves(lines: pd.DataFrame) -> list[Plot]:
    caption = (
        "Each panel is a probe trained on one value, with a curve for each value that it is scored on. The "
        "dotted lines are the baseline that needs no model, and the upright one is the layer chosen within "
        f"the training value. There are up to {MOST_PANELS} panels and {MOST_CURVES} curves."
    )
    drawn = lines[[*_DRAWN, "train", "test", "layer", "chosen", "simplest"]]
    return [Plot("classify_transfer", caption, drawn, draw_transfer)] if len(drawn) else []


def _matrices(study: str, lines: pd.DataFrame) -> Iterator[Table]:
    titles = {"score": lines["measure"].iloc[0], "auc": "AUC", "simplest": "The baseline's score"}
    lines = lines.assign(
        on="on " + lines["test"], layer=lines["layer"].map("{:.0f}".format).replace("nan", "")
    )
    for column in lines.filter(titles).dropna(axis=1, how="all"):
        wide = lines.pivot_table(column, ["model", "system", "train", "layer"], "on", sort=False)
        note = f"At the chosen layers. Within a value, a fifth is held out and scored.{_cut_short(wide)}"
        table = wide.head(_MOST_LINES).reset_index().rename_axis(columns=None)
        yield Table(
            f"{titles[str(column)]}: {study}",
            table,
            note,
            column == "simplest",
            "classify_transfer",
        )


def _transfer_finding(study: str, probes: pd.DataFrame) -> list[str]:
    """Of the probe that does best within the values."""
    within = probes.query("train == test").groupby(["model", "system"])["score"].mean()
    model, system = within.idxmax() if len(within) else ("", "")
    across = probes.query("model == @model and system == @system and train != test").sort_values(
        "score"
    )
    if across.empty:
        return []
    low, high = (
        f"{line.score:.3f} from {line.train} to {line.test} (baseline {line.simplest:.3f})"
        for line in across.iloc[[0, -1]].itertuples()
    )
    best = f"In {study}, the best probe ({model}, {system}) averages {within.max():.3f} within a value."
    return [f"{best} Across values it scores between {low} and {high}."]
