"""How a flag is shown by --help and by the reference, and how a name in it may be spelt."""

from typing import Any

from cyclopts import Group, Parameter

# Shown in this order.
MAIN = Group.create_ordered("Main arguments")
COLUMNS = Group.create_ordered("Columns and rows")
SPLIT = Group.create_ordered("Split")
SEARCH = Group.create_ordered("Search")
RESULTS = Group.create_ordered("Further results")
INPUT_NOISE = Group.create_ordered("Noise in the features")
IMAGES = Group.create_ordered("Images")
CLUSTER = Group.create_ordered("Cluster and hardware")
MLFLOW = Group.create_ordered("MLflow")
READING = Group.create_ordered("Reading an ambiguous file")
OTHER = Group.create_ordered("Other flags")


def flag(group: Group, value: str | None = None, **parsing: Any) -> Parameter:
    """The annotation of a flag, as in `time: Annotated[str, flag(SPLIT, "COL")]`. Its docstring is its help.

    Args:
        group: The heading that it stands under.
        value: The name of its value, such as COL, FILE or N. A switch has none.
        parsing: Further arguments of `cyclopts.Parameter`.
    """
    return Parameter(group=group, metavar=value, **parsing)


def as_key(name: object) -> str:
    """A name that a user typed, in our spelling: `MC-Dropout` is `mc_dropout`."""
    return str(name).strip().lower().replace("-", "_")
