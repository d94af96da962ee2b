"""A file's bytes as text."""

import bz2
import codecs
import gzip
import io
import lzma
import math
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple

import charset_normalizer

from sweep.common.errors import InputError, suggest

COMPRESSED: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_BLOCK_BYTES = 2**22
_SIGNATURES = {
    b"\x1f\x8b": "It is gzipped: end its name in .gz.",
    b"PAR1\x15": "It is Parquet: end its name in .parquet.",
    b"PK\x03\x04": "If it is a workbook, end its name in .xlsx. If it is an archive, unzip it.",
    b"\xd0\xcf\x11\xe0": "If it is a workbook, end its name in .xls.",
}


class Survey(NamedTuple):
    encoding: str
    lines: int


def existing_file(path: str | Path) -> Path:
    """`path` with `~` expanded, or an error that suggests the nearest file in its folder."""
    path = Path(path).expanduser()
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give the path of a file.")
    if not path.exists():
        hint = suggest(path.name, (sibling.name for sibling in path.parent.glob("*")))
        raise InputError(f"There is no file {path}. {hint if hint.endswith('?') else 'Check the path.'}")
    return path


def read_text(path: str | Path) -> str:
    """The text of a UTF-8, UTF-16 or cp1252 file, which may be compressed."""
    path = existing_file(path)
    with _opened(path) as file:
        data = file.read()
        return data.decode(_encoding_of(data, path))


def read_lines(path: Path, encoding: str, errors: str = "strict") -> Iterator[str]:
    """Each line with its own ending."""
    with _opened(path) as file:
        yield from io.TextIOWrapper(file, encoding, errors, newline="")


def survey(path: Path, enough_lines: float = math.inf) -> Survey:
    """A file's encoding and length, judged from its start to a little past `enough_lines`."""
    with _opened(path) as file:
        sample, lines = b"", 0
        while block := file.read(_BLOCK_BYTES):
            is_utf_16 = (sample or block).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
            block += b"" if is_utf_16 else file.readline(_BLOCK_BYTES)
            # The one byte that shows a file to be cp1252 may come late.
            if not sample or not (is_utf_16 or _is_utf_8(block)):
                sample = block
            if (lines := lines + block.count(b"\n")) > enough_lines:
                break
    return Survey(_encoding_of(sample, path), lines)


def _is_utf_8(block: bytes) -> bool:
    try:
        codecs.getincrementaldecoder("utf_8")().decode(block)
    except UnicodeDecodeError as error:
        return error.end < 4 and block[0] & 0xC0 == 0x80  # The block starts inside a character.
    return True


def _encoding_of(data: bytes, path: Path) -> str:
    if cure := next((cure for start, cure in _SIGNATURES.items() if data.startswith(start)), None):
        raise InputError(f"{path} is not text, whatever its name says. {cure}")
    # Its test for prose is turned off: on numbers it rejects cp1252, and takes UTF-8 for cp1252.
    match = charset_normalizer.from_bytes(
        data, cp_isolation=["utf_8", "utf_16", "cp1252"], steps=1, chunk_size=1, threshold=math.inf
    ).best()
    if match is None or (match.encoding != "utf_16" and b"\0" in data[:16]) or data[2:4] == b"\0\0":
        raise _not_text(path)
    return "utf_8_sig" if match.encoding == "utf_8" else match.encoding


@contextmanager
def _opened(path: Path) -> Iterator[IO[bytes]]:
    try:
        with COMPRESSED.get(path.suffix.lower(), open)(path, "rb") as file:
            yield file
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        raise InputError(f"Cannot read {path}: {error}. Check the file and its permissions.") from error
    except UnicodeDecodeError as error:
        raise _not_text(path) from error


def _not_text(path: Path) -> InputError:
    return InputError(f"{path} is not text in UTF-8, UTF-16 or cp1252. Save it as UTF-8.")
