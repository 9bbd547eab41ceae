"""Stores: reading them, and copying, checking, trimming and exporting them."""

from layerbank.store._format import ModelInfo
from layerbank.store._store import Store, open
from layerbank.store._view import View

__all__ = ["ModelInfo", "Store", "View", "open"]
