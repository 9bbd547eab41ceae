"""Words, their dictionary forms, and where a row's targets are."""
