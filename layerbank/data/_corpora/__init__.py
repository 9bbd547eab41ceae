"""One module for each public corpus, with a function `read(path, encoding) -> Raw`.

A reader marks the rows that the corpus leaves unusable as faults; they are then dropped and counted.
"""
