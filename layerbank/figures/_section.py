"""What a section of the report consists of.

A section only describes: nothing is drawn or written until `report` asks, and all text in it is plain
text, escaped later.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import pandas as pd

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Colours = Mapping[str, str]  # a model's label -> its colour, the same in every figure


@dataclass(frozen=True)
class Plot:
    """A figure, saved as OUT/<name>.png and .pdf. It is drawn again only when `table` has changed."""

    name: str
    caption: str  # how to read it
    table: pd.DataFrame
    draw: Callable[[Figure, pd.DataFrame, Colours], None]


@dataclass(frozen=True)
class Table:
    """A table on the page. Numbers are rounded for display, and NaN shows as a dash."""

    title: str
    table: pd.DataFrame
    note: str = ""
    folded: bool = False  # closed until the reader opens it
    source: str = ""  # the result table to link below it


@dataclass(frozen=True)
class Section:
    title: str
    intro: str  # what was measured
    items: Sequence[Plot | Table]
    findings: Sequence[str] = ()  # a sentence or two for each run
    sources: Sequence[str] = ()  # names of result tables: the page links them and shows their provenance
    note: str = ""  # how to read the findings; one that several sections share is shown once
    leads: bool = False  # its first finding names a baseline, and so can open the page and end the demo
