"""A saved model, and what can be asked of it."""
