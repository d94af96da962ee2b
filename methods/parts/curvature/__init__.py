"""Gaussian posteriors from the curvature of a loss."""
