"""What the public functions run: a sweep, a single fit and the estimator."""
