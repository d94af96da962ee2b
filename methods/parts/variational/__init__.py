"""Networks with mean-field Gaussian weights."""
