"""The store's records, manifests and keys (docs/format.md), as other packages need them."""

from typing import Any

from layerbank.store.format._coverage import Coverage, Need
from layerbank.store.format._features import (
    ATTENTION,
    CONTENT,
    CONTEXTUAL,
    DTYPES,
    FEATURES,
    HIDDEN,
    MASKED,
    PAD_STATES,
    POOLED,
    POOLINGS,
    STATIC,
    SURPRISAL,
    TOKENS,
    Feature,
    implicit,
)
from layerbank.store.format._keys import (
    Column,
    contains,
    distinct_cells,
    overlapping,
    target_keys,
    text_columns,
    text_keys,
)
from layerbank.store.format._records import (
    MAX_TOKENS,
    DatasetInfo,
    Extraction,
    ModelInfo,
    Pin,
    check_same_weights,
    digest,
    vocabulary_path,
)

# Until extract reads the records themselves.
KINDS = {name: feature.kind for name, feature in FEATURES.items()}


def layers_of(feature: str, layers: tuple[int, ...]) -> tuple[int, ...]:
    return FEATURES[feature].layers_among(layers)


def leading_shape(feature: str, layers: tuple[int, ...]) -> tuple[int, ...]:
    return FEATURES[feature].planes(layers)


def row_counts(feature: str, counts: Any) -> Any:
    return FEATURES[feature].rows(counts)
