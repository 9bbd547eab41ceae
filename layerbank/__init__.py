"""Run a language model once, keep every layer, and analyse from the store."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from layerbank._version import __version__

if TYPE_CHECKING:
    import layerbank.analyze as analyze
    import layerbank.classify as classify
    import layerbank.data as data
    import layerbank.errors as errors
    import layerbank.explore as explore
    import layerbank.extract as extract
    import layerbank.report as report
    import layerbank.store as store
    from layerbank.store import open

__all__ = [
    "__version__",
    "analyze",
    "classify",
    "data",
    "errors",
    "explore",
    "extract",
    "open",
    "report",
    "store",
]


def __getattr__(name: str) -> Any:
    # Subpackages load on first use, so that the command line starts at once.
    if name == "open":
        return importlib.import_module("layerbank.store").open
    if name in __all__:
        return importlib.import_module(f"layerbank.{name}")
    raise AttributeError(f"module 'layerbank' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
