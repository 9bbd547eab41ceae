"""The store's records, manifests and keys (docs/format.md), as other packages need them."""

from layerbank.store.format._coverage import Coverage, Need
from layerbank.store.format._keys import (
    Column,
    contains,
    distinct_cells,
    overlapping,
    target_keys,
    text_columns,
    text_keys,
)
from layerbank.store.format._manifest import leading_shape, row_counts
from layerbank.store.format._records import (
    DTYPES,
    KINDS,
    MAX_TOKENS,
    DatasetInfo,
    Extraction,
    ModelInfo,
    Pin,
    check_same_weights,
    digest,
    layers_of,
    vocabulary_path,
)
