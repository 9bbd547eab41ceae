"""The report's part on classification."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from layerbank.classify import _figures
from layerbank.classify._figures import MOST_CURVES, MOST_PANELS
from layerbank.classify._names import STUDY, Line, as_text, lines_of, load, named, system_name
from layerbank.classify._terms import TERMS
from layerbank.classify.findings import held_out_finding, transfer_findings
from layerbank.classify.task import Classes
from layerbank.data.table import parse_spans
from layerbank.figures import Plot, Section, Table, short_names
from layerbank.results.checkpoints import Choice, every_line
from layerbank.results.pairs import SECOND

_DETAILS = ("folds", "layers", "groups", "classes", "confusion", "tests", "rows", "transfer")
_TABLES = ["classify", *(f"classify_{name}" for name in _DETAILS)]
_DRAWN = ["study", "model", "system", "features", "baseline", "measure", "score"]
_SCORES = ["accuracy", "r2", "std", "macro_f1", "span_f1", "pearson", "spearman", "shuffled"]
_SCORES += ["control", "selectivity", "p_baselines", "n"]
_TESTS = ["difference", "p", "p_bonferroni", "p_clustered", "p_clustered_holm", "pairs", "groups"]
_MOST_BARS = 60
_MOST_LINES = 200
_MOST_CLASSES = 25  # in a confusion figure
_ERRORS = 15
_INTRO = (
    "Probes learn a label from the stored vectors and are scored on held-out test rows. What you "
    "did not fix, such as the penalty, is chosen on separate development rows."
)

Items = list[Plot | Table]


def section(out: Path, choose: Choice = every_line) -> Section | None:
    tables = _chosen_lines(out, choose)
    items: Items = []
    findings: list[str] = []
    if "classify" in tables:
        items, findings = _held_out(tables)
    if "classify_transfer" in tables:
        more_items, more_findings = _transfer(tables["classify_transfer"])
        items += more_items
        findings += more_findings
    if not items:
        return None
    return Section("Classification", _INTRO, items, findings, list(tables), terms=TERMS)


def _chosen_lines(out: Path, choose: Choice) -> dict[str, pd.DataFrame]:
    """The tables that have any, by name."""
    whole = {name: table for name in _TABLES if (table := load(out, name)) is not None}
    tests = whole.pop("classify_tests", None)
    tables = {name: lines for name in whole if len(lines := choose(whole[name], STUDY))}
    if tests is not None and "classify" in tables:
        tables["classify_tests"] = _tests_among(tests, tables["classify"])
    return tables


def _tests_among(tests: pd.DataFrame, systems: pd.DataFrame) -> pd.DataFrame:
    """A system that reads no model is listed under its run's first."""
    for side in ("", "_b"):
        reads_no_model = tests[f"features{side}"] == ""
        tests = tests[reads_no_model | tests[f"model{side}"].isin(systems["model"])]
    return tests


def _held_out(tables: dict[str, pd.DataFrame]) -> tuple[Items, list[str]]:
    """The items and findings of every split but `transfer`."""
    summary = named(tables["classify"])
    details = {name.removeprefix("classify_"): table for name, table in tables.items()}
    probes = summary[summary["baseline"] == ""]
    probes = probes.sort_values("score", ascending=False, kind="stable")
    items: Items = [_score_plot(summary)]
    if "layers" in details:
        items.append(_layers(named(details["layers"]), summary))
    if "confusion" in details and len(confusion := lines_of(details["confusion"], probes)):
        items.append(_confusion(confusion))
    findings = []
    for study, systems in summary.groupby("study", sort=False):
        items.append(_scores(str(study), systems))
        ranked = probes[probes["study"] == study].dropna(subset="score")
        if len(ranked):
            findings.append(held_out_finding(str(study), systems, _chosen_layers(details, ranked)))
            items += _details(details, systems, ranked)
    return items, findings


def _chosen_layers(details: dict[str, pd.DataFrame], ranked: pd.DataFrame) -> list[int]:
    if "folds" not in details:
        return []
    layers = lines_of(details["folds"], ranked.head(1))["layer"].dropna()
    return sorted(set(map(int, layers)))


def _details(
    details: dict[str, pd.DataFrame], systems: pd.DataFrame, ranked: pd.DataFrame
) -> Iterator[Table]:
    """Of one study, whose probes are `ranked` from the best."""
    best = ranked.iloc[0]
    if "classes" in details and len(classes := lines_of(details["classes"], ranked)):
        yield _classes(classes)
    if "tests" in details:
        yield _tests(details["tests"].merge(systems[STUDY].drop_duplicates()))
    if "groups" in details and best["group"]:
        yield _groups(lines_of(details["groups"], systems), best["group"])
    if "rows" in details and isinstance(best["task"].answer, Classes):
        yield _errors(lines_of(details["rows"], ranked.head(1)), best)


def _score_plot(summary: pd.DataFrame) -> Plot:
    caption = "The score on rows that a probe never saw"
    if summary["std"].notna().any():
        caption += ", with one standard deviation over seeds"
    caption += ". The grey lines are baselines that need no model."
    table = summary[[*_DRAWN, "std"]]
    about = "The best baseline is drawn. Any band is one standard deviation over seeds."
    by_step = Plot("", about, table, _figures.draw_steps)
    return Plot("classify", caption, table.head(_MOST_BARS), _figures.draw_scores, by_step)


def _layers(curve: pd.DataFrame, summary: pd.DataFrame) -> Plot:
    has_control = np.array([task.has_control for task in curve["task"]])
    curve = curve.assign(
        control=curve["shuffled"].mask(has_control, curve.get("control", np.nan)),
        controls=np.where(has_control, "control task", "shuffled labels"),
    )
    runs = curve[["study", "seeds", "refit"]].drop_duplicates()
    baselines = summary[_figures.needs_no_model(summary)].merge(runs)
    columns = [*_DRAWN, "controls", "layer", "spread_low", "spread_high", "control"]
    table = pd.concat([curve.reindex(columns=columns), baselines[_DRAWN]], ignore_index=True)
    return Plot("classify_layers", _layers_caption(curve), table, _figures.draw_layers)


def _layers_caption(curve: pd.DataFrame) -> str:
    sentences = [
        "The score of a probe trained at each layer. The band is the spread over groups, which is "
        "too narrow for a confidence interval, since folds share their training rows. The grey "
        "lines are baselines."
    ]
    if (curve["baseline"] != "").any():
        sentences.append("The crosses are the baseline that reads only the cosine of the pair.")
    if controls := sorted(curve.loc[curve["control"].notna(), "controls"].unique()):
        names = " or ".join(controls).replace("control task", "the control task")
        sentences.append(f"The dashed line is the same probe on {names}.")
    sentences.append(
        "A curve's peak is picked on test rows, so it overstates the score. Quote the table, in "
        "which no test row chose the layer."
    )
    return " ".join(sentences)


def _confusion(counts: pd.DataFrame) -> Plot:
    """`counts` has the best systems first."""
    panels = [rows for _, rows in counts.groupby(["study", "model", "system"], sort=False)]
    studies = pd.Series([rows["study"].iloc[0] for rows in panels])
    places = studies.groupby(studies).cumcount()  # each study's best comes before any second
    shown = [panels[index] for index in np.argsort(places, kind="stable")[:MOST_PANELS]]
    caption = (
        "How each class was predicted, as a percentage of its test rows, so the diagonal is "
        f"recall. The best systems come first, up to {MOST_PANELS}; classify_confusion.csv has the "
        "counts of all."
    )
    table = pd.concat(map(_with_few_classes, shown), ignore_index=True)
    return Plot("classify_confusion", caption, table, _figures.draw_confusion)


def _with_few_classes(counts: pd.DataFrame) -> pd.DataFrame:
    """One system's counts, with its rarest classes joined if there are too many to draw."""
    counts = as_text(counts, ["actual", "predicted"])
    classes = sorted({*counts["actual"], *counts["predicted"]})
    if len(classes) > _MOST_CLASSES:
        sizes = counts.groupby("actual")["count"].sum().reindex(classes)
        kept = sizes.nlargest(_MOST_CLASSES - 1).index
        for name in ("actual", "predicted"):
            counts[name] = counts[name].where(counts[name].isin(kept), "(others)")
    return counts[["study", "model", "system", "actual", "predicted", "count"]]


def _scores(study: str, systems: pd.DataFrame) -> Table:
    first = systems.iloc[0]
    task = first["task"]
    by_group = first["group"] and task.answer.score == task.answer.group_score
    counted = first["group"] if by_group else task.unit.name
    note = (
        f"Each {counted} counts the same in {task.answer.score}. A probe beats every baseline if "
        "its p_baselines is below 0.05."
    )
    if task.has_control:
        note += (
            " Control is the score on a random label for each word form; selectivity is the gain "
            "over it."
        )
    note += f" Seeds: {' or '.join(systems['seeds'].unique())}."
    shown = systems.filter(["model", "system", *_SCORES]).dropna(axis=1, how="all")
    return Table(f"{first['measure']}: {study}", shown, note)


def _classes(classes: pd.DataFrame) -> Table:
    table = classes[["model", "system", "class", "precision", "recall", "f1", "n"]].head(
        _MOST_LINES
    )
    note = f"The best system first.{_cut_short(classes)}"
    return Table("Scores for each class", table, note, folded=True, source="classify_classes")


def _cut_short(table: pd.DataFrame) -> str:
    if len(table) <= _MOST_LINES:
        return ""
    return f" These are {_MOST_LINES} of {len(table):,} lines; the file has all."


def _tests(tests: pd.DataFrame) -> Table:
    models = short_names([*tests["model"], *tests["model_b"]])

    def name(line: Line, suffix: str) -> str:
        system = system_name(line, suffix)
        if not line[f"features{suffix}"]:
            return system
        return _with_model(models, line[f"model{suffix}"], system)

    def side(suffix: str) -> list[str]:
        return [name(line, suffix) for line in tests.to_dict("records")]

    table = pd.DataFrame({"system": side(""), "against": side("_b")}).join(tests.filter(_TESTS))
    table["significant"] = np.where(tests["significant"], "yes", "no")
    note = (
        "Paired tests: p takes single rows as independent, and p_clustered only whole groups. A "
        "difference is significant if both are under 0.05 after correction for the number of "
        "pairs. Against a baseline only a gain is tested. The column difference is the system's "
        "score minus the other's; pairs counts the tests, and groups the groups."
    )
    title = "Which differences are significant"
    return Table(title, table, note, folded=True, source="classify_tests")


def _with_model(models: dict[str, str], model: str, system: str) -> str:
    return f"{models[model]}: {system}" if len(models) > 1 else system


def _groups(groups: pd.DataFrame, group: str) -> Table:
    models = short_names(groups["model"])
    pairs = zip(groups["model"], groups["system"], strict=True)
    groups = groups.assign(system=[_with_model(models, *pair) for pair in pairs])
    measure = groups["task"].iloc[0].answer.group_score
    is_accuracy = measure == "accuracy"
    wide = groups.pivot_table(measure, "group_value", "system", sort=False)
    baselines = groups.loc[groups["baseline"] != "", "system"]
    means = wide.drop(columns=list(baselines)).mean(axis=1)
    wide = wide.loc[means.sort_values(ascending=is_accuracy).index]
    wide.insert(0, "n", groups.groupby("group_value")["n"].max())
    wide.insert(0, group, wide.index, allow_duplicates=True)
    table = wide.head(_MOST_LINES).reset_index(drop=True).rename_axis(columns=None)
    title = f"{'Accuracy' if is_accuracy else 'RMSE'} for each {group}"
    note = f"The worst score first.{_cut_short(wide)}"
    return Table(title, table, note, folded=True, source="classify_groups")


def _errors(rows: pd.DataFrame, best: pd.Series) -> Table:
    wrong = rows[rows["actual"] != rows["predicted"]].nlargest(_ERRORS, "confidence")
    spans = wrong["spans"].fillna("")
    wrong = wrong.assign(
        sentence=list(map(_marked, wrong["sentence"], spans)), group=wrong["group_value"]
    )
    texts = ["sentence"]
    if SECOND in wrong and wrong[SECOND].fillna("").any():
        texts.append(SECOND)
        wrong[SECOND] = list(map(_marked, wrong[SECOND], wrong[f"{SECOND}_spans"].fillna("")))
    table = wrong[["id", "group", *texts, "actual", "predicted", "confidence"]]
    if not best["group"]:
        table = table.drop(columns="group")
    note = f"Made by {best['model']}, {best['system']}. In some, it may be the label that is wrong."
    if any(spans):
        note += f" {best['task'].unit.marked} are in [brackets]."
    return Table("The most confident errors", table, note, source="classify_rows")


def _marked(sentence: str, spans: str) -> str:
    marks = []
    for start, end in parse_spans(spans):
        marks += [(start, 1, "["), (end, 0, "]")]  # where targets touch, ] ends up before [
    for offset, _, mark in sorted(marks, reverse=True):  # so that earlier offsets stay true
        sentence = sentence[:offset] + mark + sentence[offset:]
    return sentence


def _transfer(table: pd.DataFrame) -> tuple[Items, list[str]]:
    lines = as_text(named(table), ["train", "test"])
    lines["constant"] = lines.filter(["majority", "mean"]).max(axis=1)  # a line has one of them
    items: Items = []
    findings = []
    if lines["layer"].notna().any():
        items.append(_transfer_curves(lines.dropna(subset="layer")))
    for study, chosen in lines[lines["chosen"]].groupby("study", sort=False):
        items += _matrices(str(study), chosen)
        probes = chosen[chosen["baseline"] == ""].dropna(subset="score")
        findings += transfer_findings(str(study), probes)
    return items, findings


def _transfer_curves(lines: pd.DataFrame) -> Plot:
    caption = (
        "Each panel is a probe trained on one value, with a curve for each value that it is scored "
        "on. The dotted lines are the baseline that needs no model, and the upright one is the "
        f"layer chosen within the training value. There are up to {MOST_PANELS} panels and "
        f"{MOST_CURVES} curves."
    )
    drawn = lines[[*_DRAWN, "train", "test", "layer", "chosen", "constant"]]
    return Plot("classify_transfer", caption, drawn, _figures.draw_transfer)


def _matrices(study: str, lines: pd.DataFrame) -> Iterator[Table]:
    titles = {
        "score": lines["measure"].iloc[0],
        "auc": "AUC",
        "constant": "The baseline's score",
        "p_baselines": "Corrected p against the baselines",
    }
    layers = lines["layer"].map("{:.0f}".format).replace("nan", "")
    lines = lines.assign(on="on " + lines["test"], layer=layers)
    for column in lines.filter(titles).dropna(axis=1, how="all").columns:
        wide = lines.pivot_table(column, ["model", "system", "train", "layer"], "on", sort=False)
        table = wide.head(_MOST_LINES).reset_index().rename_axis(columns=None)
        note = (
            f"At the chosen layers. Within a value, a held-out fifth is scored.{_cut_short(wide)}"
        )
        folded = column in ("constant", "p_baselines")
        yield Table(f"{titles[column]}: {study}", table, note, folded, "classify_transfer")
