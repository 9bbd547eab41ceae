"""Files and public corpora, as tables of text."""
