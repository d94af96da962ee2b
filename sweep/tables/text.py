"""A file's bytes as text."""

import bz2
import codecs
import gzip
import lzma
import math
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import charset_normalizer
import numpy as np

from sweep.common.errors import InputError, suggest
from sweep.common.files import local_path
from sweep.tables import limits

COMPRESSED: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_BLOCK_BYTES = 2**22
_SIGNATURES = {
    b"\x1f\x8b": "It is gzipped: end its name in .gz.",
    b"PAR1\x15": "It is Parquet: end its name in .parquet.",
    b"PK\x03\x04": "If it is a workbook, end its name in .xlsx. If it is an archive, unzip it.",
    b"\xd0\xcf\x11\xe0": "If it is a workbook, end its name in .xls.",
}


def existing_file(path: str | Path) -> Path:
    """`path` with `~` expanded, or an error that suggests the nearest file in its folder."""
    path = local_path(path)
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give the path of a file.")
    if not path.exists():
        hint = suggest(path.name, (sibling.name for sibling in path.parent.glob("*")))
        raise InputError(f"There is no file {path}. {hint if hint.endswith('?') else 'Check the path.'}")
    return path


def read_text(path: str | Path) -> str:
    """The text of a UTF-8, UTF-16 or cp1252 file, which may be compressed."""
    return "".join(read_blocks(existing_file(path)))


def read_blocks(path: Path) -> Iterator[str]:
    """The text in blocks of whole lines, each line with its own ending."""
    rest = ""
    try:
        for decoded in _decode(path):
            text = rest + decoded
            # A last CR may be half of a CRLF.
            end = max(text.rfind("\n"), text.rfind("\r", 0, -1)) + 1
            yield text[:end]
            rest = text[end:]
            limits.check_line(path.name, len(rest))
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        raise InputError(f"Cannot read {path}: {error}. Check the file and its permissions.") from error
    except UnicodeError as error:
        raise InputError(f"{path} is not text in UTF-8, UTF-16 or cp1252. Save it as UTF-8.") from error
    # DOS programs end a file with Ctrl-Z.
    yield rest.rstrip("\x1a")


def count_lines(data: bytes) -> int:
    codes = np.frombuffer(data, np.uint8)
    is_end = codes == ord("\n")
    if b"\r" in data:
        is_end |= (codes == ord("\r")) & ~np.append(is_end[1:], False)
    return int(np.count_nonzero(is_end)) + (data[-1:] not in b"\r\n")


def _decode(path: Path) -> Iterator[str]:
    """ASCII says nothing of the encoding, so the first block that holds anything else decides."""
    decoder, packed_size = None, path.stat().st_size
    with COMPRESSED.get(path.suffix.lower(), open)(path, "rb") as file:
        while data := file.read(_BLOCK_BYTES):
            if path.suffix.lower() in COMPRESSED:
                limits.check_unpacked(path.name, file.tell(), packed_size)
            # Two bytes at a time to the end of a character, in UTF-16 too.
            while decoder is None and data[-1] > 127 and file.peek(1) and len(data) < _BLOCK_BYTES + 1000:
                data += file.read(2)
            if decoder is None and (b"\0" in data[:16] or not data.isascii()):
                decoder = codecs.getincrementaldecoder(_encoding_of(data, path))()
            yield decoder.decode(data, final=not file.peek(1)) if decoder else data.decode()


def _encoding_of(data: bytes, path: Path) -> str:
    for signature, cure in _SIGNATURES.items():
        if data.startswith(signature):
            raise InputError(f"{path} is not text, whatever its name says. {cure}")
    # Its test for prose is turned off: on numbers it rejects cp1252, and takes UTF-8 for cp1252.
    match = charset_normalizer.from_bytes(
        data, cp_isolation=["utf_8", "utf_16", "cp1252"], steps=1, chunk_size=1, threshold=math.inf
    ).best()
    if match is None or "\0" in str(match)[:16]:
        raise UnicodeError
    return "utf_8_sig" if data.startswith(codecs.BOM_UTF8) else match.encoding
