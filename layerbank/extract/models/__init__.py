"""Resolving, loading and tokenizing."""
