"""Stores: reading them, deriving sites, and copying, checking, trimming and exporting them."""

from layerbank.store._copy import copy
from layerbank.store._derive import derive
from layerbank.store._export import export
from layerbank.store._info import info
from layerbank.store._opening import StoreLike as StoreLike
from layerbank.store._opening import as_store as as_store
from layerbank.store._opening import open
from layerbank.store._opening import open_view as open_view
from layerbank.store._opening import open_views as open_views
from layerbank.store._opening import path_of as path_of
from layerbank.store._remove import remove
from layerbank.store._verify import verify
from layerbank.store._view import Store, View
from layerbank.store._view import as_names as as_names
from layerbank.store.format import ModelInfo

__all__ = [
    "ModelInfo",
    "Store",
    "View",
    "copy",
    "derive",
    "export",
    "info",
    "open",
    "remove",
    "verify",
]
