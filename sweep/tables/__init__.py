"""From bytes to a table and back. It knows nothing of roles or splits."""
