"""Figures and report.html, made from the tables in an OUT folder and nothing else."""

from layerbank.report._page import report

__all__ = ["report"]
