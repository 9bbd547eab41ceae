"""How each feature is computed."""
