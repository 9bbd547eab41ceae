"""A module for each probe or baseline."""
