"""Bytes in a folder, in a single file or behind a URL."""
