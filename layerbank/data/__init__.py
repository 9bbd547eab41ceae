"""Read a corpus into one table, with its targets located."""

from layerbank.data._controls import controls
from layerbank.data._read import read
from layerbank.data._table import BadRow, Dataset

__all__ = ["BadRow", "Dataset", "controls", "read"]
