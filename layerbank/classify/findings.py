"""The report's sentences on classification. Each claims only what a test supports."""

from __future__ import annotations

from collections.abc import Sequence

import pandas as pd

from layerbank.messages import spell_layers
from layerbank.results.stats import ALPHA

_ALIKE = ["refit", "balance", "site", "n"]  # in a probe and its baselines


def corrected_p(lines: pd.DataFrame, probes: int) -> pd.Series:
    """Each line's p against the baselines, allowing for the choice among all `probes` of a study.

    A run has corrected for its own probes, and gets a share of the level by their number.
    """
    tested = lines.reindex(columns=["p_baselines", "probes_in_run"])
    runs = (probes / tested["probes_in_run"]).clip(lower=1)
    return (tested["p_baselines"] * runs).clip(upper=1)


def held_out_finding(study: str, systems: pd.DataFrame, layers: Sequence[int]) -> str:
    """Of a study's probe with the highest score. `layers` are those that its folds chose."""
    probes = systems[systems["baseline"] == ""]
    best = probes.loc[probes["score"].idxmax()]
    system = f"{best['model']}, {best['system']}"
    if len(layers) == 1:
        system += f", at layer {layers[0]}, which was chosen on development rows"
    elif layers:
        system += f", at one of the layers {spell_layers(layers)}, which each fold chose on its "
        system += "own development rows"
    sentence = f"{best['task'].answer.finding.format(study)} is {best['score']:.3f} ({system})"

    is_alike = (systems[_ALIKE] == best[_ALIKE]).all(axis=1)
    is_own = (systems["features"] == "") | (systems["model"] == best["model"])
    baselines = systems[is_alike & is_own & (systems["baseline"] != "")]
    baselines = baselines.drop_duplicates(["baseline", "features"], keep="last")
    baselines = baselines.sort_values("features", kind="stable")  # a model's own comes last
    scores = [f"{line.score:.3f} for {line.baseline}" for line in baselines.itertuples()]
    if scores:
        *first, last = scores
        sentence += f", against {', '.join(first)} and {last}" if first else f", against {last}"

    p = corrected_p(probes, len(probes))[best.name]
    if pd.isna(p):
        return f"{sentence}."
    which = "each baseline" if len(scores) > 1 else "the baseline"
    verdict = "It beats" if p < ALPHA else "It is not shown to beat"
    return f"{sentence}. {verdict} {which} over groups (corrected {_spelt(p)})."


def transfer_findings(study: str, probes: pd.DataFrame) -> list[str]:
    """Of the probe that does best within the values. `probes` has the chosen layers' lines."""
    is_within = probes["train"] == probes["test"]
    within = probes[is_within].groupby(["model", "system"])["score"].mean()
    if within.empty:
        return []
    model, system = within.idxmax()
    is_best = (probes["model"] == model) & (probes["system"] == system)
    across = probes[is_best & ~is_within].sort_values("score")
    if across.empty:
        return []
    low, high = (
        f"{line.score:.3f} from {line.train} to {line.test} (baseline {line.constant:.3f})"
        for line in across.iloc[[0, -1]].itertuples()
    )
    finding = (
        f"In {study}, the highest mean score within a value is {within.max():.3f} "
        f"({model}, {system}). Across values that probe scores between {low} and {high}."
    )
    p = corrected_p(across, len(within))
    if p.notna().any():
        finding += (
            f" It is shown to beat the baselines in {(p < ALPHA).sum()} of these {len(across)} "
            "directions."
        )
    return [finding]


def _spelt(p: float) -> str:
    return "p < 0.001" if p < 0.001 else f"p = {p:.3f}"
