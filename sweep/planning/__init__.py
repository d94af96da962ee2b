"""From flags to a checked plan. Nothing here imports torch or Ray."""
