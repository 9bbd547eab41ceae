"""What a section of the report consists of, and how its figures are drawn and saved.

matplotlib is imported only when a figure is drawn.
"""

# ruff: noqa: F401
from layerbank.figures._drawing import WIDTH, curves, dots, layer_ticks, legend, panels, short_names, shorten
from layerbank.figures._saving import refresh
from layerbank.figures._section import Colours, Plot, Section, Table
