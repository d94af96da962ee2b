"""Stata's and Weka's files."""

import re
import struct
from pathlib import Path

import arff
import pandas as pd

from sweep.common.errors import InputError, first_line
from sweep.tables import limits
from sweep.tables.text import read_text

SUFFIXES = {".dta", ".arff"}


def read_frame(path: Path) -> pd.DataFrame:
    kind, read = ("Stata", _read_stata) if path.suffix.lower() == ".dta" else ("ARFF", _read_arff)
    try:
        frame = read(path)
    except InputError:
        raise
    except (OSError, ValueError, LookupError, StopIteration, struct.error, arff.ArffException) as error:
        raise InputError(f"Cannot read {path} as {kind}: {first_line(error)}. Save it as .csv.") from error
    limits.check_size(path.name, *frame.shape)
    return frame


def _read_stata(path: Path) -> pd.DataFrame:
    """A column gives its value labels if every value has one. Otherwise they only annotate numbers."""
    frame = pd.read_stata(path, convert_categoricals=False)
    for name, labels in pd.read_stata(path).select_dtypes("category").items():
        if all(isinstance(label, str) for label in labels.cat.categories):
            frame[name] = labels
    return frame


def _read_arff(path: Path) -> pd.DataFrame:
    # The library knows no dates, so they come as text, like those of any other file.
    text = re.sub(r"""(?im)^(\s*@attribute\s+(?:'.*?'|".*?"|\S+)\s+)date\b.*""", r"\1string", read_text(path))
    # Sparse rows would let a small file fill the memory.
    limits.check_size(path.name, text.count("\n"), len(re.findall(r"(?im)^\s*@attribute", text)))
    content = arff.loads(text)
    return pd.DataFrame(content["data"], columns=[name for name, _ in content["attributes"]])
