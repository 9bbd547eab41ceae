"""Options, each declared once with its default, choices and checks. The command line is made from them.

Nothing here imports NumPy or pandas, so that `--help` is quick.
"""

from layerbank.options._declare import (
    Option,
    Options,
    checks_arguments,
    declared,
    option,
    options_of,
    takes,
)
from layerbank.options._jobs import SITES, Selection, Site, Workers
from layerbank.options._syntax import Where, parse_layers, parse_list, parse_pairs, parse_where
from layerbank.options.extracting import Extracting, Features, Loading, Placing
from layerbank.options.reading import Reading
