"""Derived sites: a function of stored vectors, stored as a site of its own."""

from layerbank.store._derive._derive import derive as derive
