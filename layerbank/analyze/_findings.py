"""The sentences of the report. Each claims only what a test in its table supports."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import pandas as pd

from layerbank.analyze import _sections as sections
from layerbank.messages import counted
from layerbank.results.stats import ALPHA


def of_runs(topic: str, table: pd.DataFrame, finding: Callable[[pd.DataFrame], str]) -> list[str]:
    """A finding for each run."""
    return [f"{topic} ({name}): {finding(lines)}" for name, lines in sections.runs(table)]


def of_models(topic: str, table: pd.DataFrame, finding: Callable[[pd.DataFrame], str]) -> list[str]:
    """A finding for each run, with a part for each of its models."""

    def joined(lines: pd.DataFrame) -> str:
        return " ".join(finding(part) for _, part in sections.by_model(lines))

    return of_runs(topic, table, joined)


def significance(p: float) -> str:
    if np.isnan(p):
        return "cannot be tested"
    return "significant" if p < ALPHA else "not significant"


def best_places(best: pd.DataFrame, column: str, decimals: int = 3) -> str:
    """Such as "layer 5 of bert (0.599), layer 2 of gpt2 (0.524)"."""
    places = []
    for line in sections.brief(best).to_dict("records"):
        tied = f", tied with {counted(line['ties'], 'later layer')}" if line.get("ties") else ""
        value = f"{line[column]:,.{decimals}f}"
        places.append(f"layer {line['layer']} of {line['model']} ({value}{tied})")
    return ", ".join(places)


def named(baseline: str, values: pd.Series, decimals: int = 3) -> str:
    """Such as "word overlap (0.689)". Models that were run apart may have had other rows."""
    shown = dict.fromkeys(f"{value:,.{decimals}f}" for value in values)
    return f"{baseline} ({' or '.join(shown)})"


def verdict(best: pd.DataFrame, baseline: str, lead: pd.Series, suffix: str = "") -> str:
    """A sentence on whether each model's line beats a baseline, by which it is `lead` ahead."""
    p = best[f"p_clustered_holm{suffix}"]
    outcomes = np.select(
        [p.isna(), p >= ALPHA, lead > 0],
        ["cannot be tested against", "does not differ significantly from", "significantly beats"],
        "is significantly worse than",
    )
    if len(set(outcomes)) == 1:
        return f" That {outcomes[0]} {baseline}."
    sentences = []
    for outcome, models in sections.brief(best)["model"].groupby(outcomes, sort=False):
        sentences.append(f" For {' and '.join(models)}, that {outcome} {baseline}.")
    return "".join(sentences)


def tally(lines: pd.DataFrame, claim: str, suffix: str = "") -> str:
    """`claim`, with "more" or "less" at its {}: whichever is significant in more layers."""
    p = lines[f"p_clustered_holm{suffix}"]
    if p.isna().all():
        return "no layer can be tested"
    t = lines.loc[p < ALPHA, f"t{suffix}"]
    if t.empty:
        return "no layer shows a significant difference"
    more = int((t > 0).sum())
    less = len(t) - more
    layers = counted(len(lines), "layer")
    if (models := lines["model"].nunique()) > 1:
        layers += f" of {models} models"
    word = "more" if more >= less else "less"
    text = f"in {max(more, less)} of {layers}, {claim.format(f'significantly {word}')}"
    if reverse := min(more, less):
        text += f" (and in {reverse} the reverse holds)"
    return text


def comparison(lines: pd.DataFrame, claim: str, first: str, second: str, baseline: str) -> str:
    """On two columns of cosines. `claim` is as for `tally`, and `baseline` names the second."""
    text = f"{tally(lines, claim)}."
    significant = sections.brief(lines)[lines["p_clustered_holm"] < ALPHA]
    if significant.empty:
        return text
    widest = significant.loc[(significant[first] - significant[second]).abs().idxmax()]
    return (
        f"{text} The widest significant gap is at layer {widest['layer']} of {widest['model']}: "
        f"a cosine of {widest[first]:.3f}, against {widest[second]:.3f} for {baseline}."
    )
