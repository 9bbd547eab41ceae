"""Options, each declared once with its choices and checks. The command line is made from them.

Nothing here imports NumPy or pandas, so that `--help` is quick.
"""

from layerbank.options._groups import Options, declared
from layerbank.options._keywords import on_command_line
from layerbank.options._option import Option, option_of, options_of
from layerbank.options._public import checks_arguments, names_keywords
from layerbank.options._syntax import Where, parse_layers, parse_list, parse_pairs, parse_where
from layerbank.options.common import SITES
from layerbank.options.extracting import Extracting, Features, Loading, Placing, Workers
from layerbank.options.reading import Reading
