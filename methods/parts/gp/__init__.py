"""Gaussian processes: kernels, the sparse approximation and deep kernels."""
