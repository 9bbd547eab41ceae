"""The most that layerbank reads. docs/data.md states each figure."""

MAX_BYTES = 2**30  # of one file, unpacked: a table is read into memory whole
MAX_LINE_BYTES = 2**27  # generous, because a JSON array is often one line
MAX_ROWS = 5_000_000  # also the lines of a text file, blank ones included
MAX_COLUMNS = 1_000
MAX_CELLS = 50_000_000  # rows times columns: empty cells cost a file nothing, but take memory
MAX_CHARACTERS = 100_000  # of one text
MAX_TARGETS = 64  # of one row
MAX_MATCHES = 200  # of one target word in one text, where layerbank has to choose among them
MAX_TITLE_ROWS = 50  # above the header
