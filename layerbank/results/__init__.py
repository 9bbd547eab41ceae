"""Result files in an OUT folder: tables that collect several runs, and where each run came from."""

# ruff: noqa: F401
from layerbank.results._run import Run, folder, save, settled, together
from layerbank.results._sources import mixtures, provenance, recorded, where_text
from layerbank.results._tables import load, runs, write_csv
