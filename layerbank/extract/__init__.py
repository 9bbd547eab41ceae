"""Run models over a dataset, and write what the store does not hold yet."""

from layerbank.extract._extract import extract

__all__ = ["extract"]
