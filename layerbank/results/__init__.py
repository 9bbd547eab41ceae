"""Runs, and their files in an OUT folder: tables that collect runs, and where each came from."""

# ruff: noqa: F401
from layerbank.results._run import NotApplicableError, Run, fingerprint, key_of
from layerbank.results._saving import Draft, folder, settled
from layerbank.results._sources import recorded
from layerbank.results._tables import load, runs, write_csv
from layerbank.results.groups import bare, sentence_codes
