"""A method by the name that a user typed."""

from search_spaces.catalog import Entry, all_methods
from sweep.common.errors import InputError, suggest
from sweep.common.flags import as_key


def find_method(name: str) -> Entry:
    key = as_key(name)
    if key not in all_methods():
        hint = f"{suggest(name, all_methods())} A method of your own needs --plugin."
        raise InputError(f"There is no method {name!r}. {hint}")
    return all_methods()[key]
