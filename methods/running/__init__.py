"""A trial: its folds, its scores and its Ray Tune trainable."""
