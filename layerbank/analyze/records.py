"""The analyses, for `all`, the command line and the report to loop over."""

from __future__ import annotations

from layerbank.analyze._run import Analysis
from layerbank.analyze.measures import (
    attention,
    attribution,
    change,
    contrast,
    encoding,
    layers,
    lens,
    neurons,
    preference,
    ranking,
    reading,
    relatedness,
    shift,
    similarity,
    surprisal,
    syntax,
    words,
)

# In the order of the report.
ANALYSES: list[Analysis] = [
    similarity.ANALYSIS,
    ranking.ANALYSIS,
    contrast.ANALYSIS,
    relatedness.ANALYSIS,
    change.ANALYSIS,
    words.ANALYSIS,
    attention.ANALYSIS,
    shift.ANALYSIS,
    layers.ANALYSIS,
    surprisal.ANALYSIS,
    preference.ANALYSIS,
    reading.ANALYSIS,
    encoding.ANALYSIS,
    lens.ANALYSIS,
    attribution.ANALYSIS,
    neurons.ANALYSIS,
    syntax.ANALYSIS,
]
