"""Layer-by-layer analyses of a store. None of them loads a model.

Each takes a store, its location or a view, and returns its table. With `out` it also merges the
table, the values of every row and the provenance into that folder. `models`, `dataset` and `where`
choose what to analyse, `group` names the rows that are not independent, and `workers` or
`scheduler` say where the work runs.
"""

from layerbank.analyze._all import all
from layerbank.analyze._per_layer import per_layer
from layerbank.analyze.measures.attention import attention
from layerbank.analyze.measures.attribution import attribution
from layerbank.analyze.measures.change import change
from layerbank.analyze.measures.contrast import contrast
from layerbank.analyze.measures.encoding import encoding
from layerbank.analyze.measures.layers import layers
from layerbank.analyze.measures.lens import lens
from layerbank.analyze.measures.neurons import neurons
from layerbank.analyze.measures.preference import preference
from layerbank.analyze.measures.ranking import ranking
from layerbank.analyze.measures.reading import reading
from layerbank.analyze.measures.relatedness import relatedness
from layerbank.analyze.measures.shift import shift
from layerbank.analyze.measures.similarity import similarity
from layerbank.analyze.measures.surprisal import surprisal
from layerbank.analyze.measures.syntax import syntax
from layerbank.analyze.measures.words import words

__all__ = [
    "all",
    "attention",
    "attribution",
    "change",
    "contrast",
    "encoding",
    "layers",
    "lens",
    "neurons",
    "per_layer",
    "preference",
    "ranking",
    "reading",
    "relatedness",
    "shift",
    "similarity",
    "surprisal",
    "syntax",
    "words",
]
