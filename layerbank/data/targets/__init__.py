"""Fill a table's spans and lemmas from its marks, `spans`, `target_index`, `target` and `idiom`."""

from layerbank.data.targets._lemma_column import fill_lemmas, guess_language
from layerbank.data.targets._marks import read_marks
from layerbank.data.targets._offsets import check_counting, check_spans
from layerbank.data.targets._place import place_targets
from layerbank.data.targets._positions import read_positions

__all__ = [
    "check_counting",
    "check_spans",
    "fill_lemmas",
    "guess_language",
    "place_targets",
    "read_marks",
    "read_positions",
]
