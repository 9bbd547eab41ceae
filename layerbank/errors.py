"""The errors that a user can fix. The command line prints them without a traceback."""

from layerbank.urls import without_secrets

__all__ = ["DamagedStoreError", "LayerbankError", "MissingFeatureError"]


class LayerbankError(Exception):
    """A mistake in the input or the options. The message names the cause and the remedy."""

    def __init__(self, message: str = "") -> None:
        super().__init__(without_secrets(str(message)))


class MissingFeatureError(LayerbankError):
    """The store lacks what was asked for. The message gives the command that adds it."""


class DamagedStoreError(LayerbankError):
    """A file of a store is missing, short, altered or not what the format allows."""
