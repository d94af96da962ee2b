"""Gaussian processes whose inputs have known noise."""
