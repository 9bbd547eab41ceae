"""What a probe is given: rows, their vectors and their folds."""
