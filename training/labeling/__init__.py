"""Model-generated labels for unlabelled footage."""
