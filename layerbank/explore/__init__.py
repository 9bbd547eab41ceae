"""A local web page for looking inside a store."""

from layerbank.explore._server import explore

__all__ = ["explore"]
