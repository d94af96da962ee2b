"""What several methods share, beyond the core."""
