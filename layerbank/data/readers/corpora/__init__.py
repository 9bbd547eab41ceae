"""A module for each public corpus."""

from layerbank.data.readers.corpora import epie, magpie, openmwe, pie, semeval, vnc

CORPORA = tuple(module.READER for module in (pie, epie, magpie, vnc, openmwe, semeval))
