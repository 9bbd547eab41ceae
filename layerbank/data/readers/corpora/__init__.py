"""A module for each public corpus."""
