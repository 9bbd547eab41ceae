"""Read a corpus into one table, with its targets located."""

from layerbank.data._controls import controls
from layerbank.data._load import Data as Data
from layerbank.data._read import read
from layerbank.data._read import read_with as read_with
from layerbank.data.table import BadRow, Dataset

__all__ = ["BadRow", "Dataset", "controls", "read"]
