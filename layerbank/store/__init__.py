"""Stores: reading them, and copying, checking, trimming and exporting them."""

from layerbank.store._copy import copy
from layerbank.store._export import export
from layerbank.store._format import ModelInfo
from layerbank.store._info import info
from layerbank.store._remove import remove
from layerbank.store._store import Store, open
from layerbank.store._verify import verify
from layerbank.store._view import View

__all__ = ["ModelInfo", "Store", "View", "copy", "export", "info", "open", "remove", "verify"]
