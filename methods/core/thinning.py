"""Fewer rows, for work that all of them would make slow. This module needs no torch."""


def evenly_spaced(count: int, most: int) -> slice:
    """Picks at most `most` of `count` rows, from the first on."""
    return slice(None, None, -(-count // most))
