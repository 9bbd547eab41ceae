"""The `layerbank store` commands."""
