"""An image file's header and its pixels."""

import contextlib
import logging
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff")
MOST_PIXELS, MOST_BANDS, MOST_VALUES = 50_000_000, 256, 200_000_000
# GIS programs mark a missing value with the largest float.
_LARGEST = 1e30
_GREY_MODES = {"1": "uint8", "L": "uint8", "LA": "uint8", "I;16": "uint16", "I;16B": "uint16"}
_GREY_MODES |= {"I": "float32", "F": "float32"}
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)

Depth = Literal["uint8", "uint16", "float32"]


class BadImage(Exception):
    """The message ends a sentence that begins with the file's name."""


@dataclass(frozen=True)
class Header:
    width: int
    height: int
    bands: int
    depth: str

    def __post_init__(self) -> None:
        pixels = self.width * self.height
        if pixels > MOST_PIXELS or self.bands > MOST_BANDS or pixels * self.bands > MOST_VALUES:
            raise _oversized(f"{self.width:,} x {self.height:,} pixels in {self.bands:,} band(s)")

    def check_fits(self, bands: int, depth: str) -> None:
        """Grey and colour can be converted, and so can 8 and 16 bits. Nothing else can."""
        if self.bands != bands and {self.bands, bands} != {1, 3}:
            raise BadImage(f"has {self.bands} band(s), but the training images have {bands}. Convert it")
        if (self.depth == "float32") != (depth == "float32"):
            kinds = {"uint8": "8-bit", "uint16": "16-bit", "float32": "signed or floating-point"}
            raise BadImage(
                f"has {kinds[self.depth]} values, but the training images have {kinds[depth]} ones, "
                "so their scales cannot be matched. Convert it"
            )


def _oversized(size: str) -> BadImage:
    return BadImage(
        f"is too large: {size}. The limits are {MOST_PIXELS:,} pixels, {MOST_BANDS} bands and "
        f"{MOST_VALUES:,} values. Shrink or tile it"
    )


@contextlib.contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except BadImage:
        raise
    except (FileNotFoundError, NotADirectoryError):
        raise BadImage(f"is missing: there is no file {path}. Correct the path") from None
    except Image.DecompressionBombError:
        raise _oversized(f"over {2 * (Image.MAX_IMAGE_PIXELS or 0):,} pixels") from None
    except UnidentifiedImageError:
        raise BadImage("is empty, truncated, or no PNG, JPEG or TIFF. Replace it") from None
    except (PermissionError, IsADirectoryError) as error:
        raise BadImage(f"cannot be opened ({error.strerror}). Check the path") from None
    # Each codec has errors of its own kind.
    except Exception as error:
        if "imagecodecs" in str(error):
            raise BadImage("needs a further codec. Run `pip install imagecodecs`") from None
        raise BadImage(f"is truncated or damaged ({str(error).rstrip('.')}). Replace it") from None


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[Any]:
    """A TIFF series of plain values, or else a Pillow image."""
    with path.open("rb") as file:
        is_tiff = file.read(2) in (b"II", b"MM")
    if is_tiff:
        import tifffile

        logging.getLogger("tifffile").setLevel(logging.CRITICAL)
        with tifffile.TiffFile(path) as tiff:
            series, page = tiff.series[0], tiff.series[0].keyframe
            is_picture = series.axes == "YX" or (series.shape[2:] == (3,) and series.dtype == np.uint8)
            is_plain = page.photometric in (tifffile.PHOTOMETRIC.MINISBLACK, tifffile.PHOTOMETRIC.RGB)
            has_codec = page.compression in tifffile.TIFF.DECOMPRESSORS and page.bitspersample % 8 == 0
            if not is_picture or (is_plain and has_codec):
                yield series
                return
    with Image.open(path, formats=["TIFF"] if is_tiff else ["PNG", "JPEG"]) as image:
        yield image


def _header(opened: Any) -> Header:
    if isinstance(opened, Image.Image):
        bands = 1 if opened.mode in _GREY_MODES else 3
        return Header(*opened.size, bands, _GREY_MODES.get(opened.mode, "uint8"))
    height, width = (opened.shape[opened.axes.index(axis)] for axis in "YX")
    depth = opened.dtype.name if opened.dtype.name in ("uint8", "uint16") else "float32"
    return Header(width, height, opened.size // (width * height), depth)


def read_header(path: Path) -> Header:
    with _explained(path), _opened(path) as opened:
        return _header(opened)


def _bands(opened: Any, header: Header) -> NDArray[Any]:
    """[bands, height, width]. A picture loses its transparency, and is turned as its EXIF tag says."""
    if not isinstance(opened, Image.Image):
        values = np.moveaxis(opened.asarray(), [opened.axes.index(axis) for axis in "YX"], [-2, -1])
        return values.reshape(-1, header.height, header.width)
    ImageOps.exif_transpose(opened, in_place=True)
    if header.depth == "uint8":
        opened = opened.convert("L" if header.bands == 1 else "RGB")
    return np.moveaxis(np.atleast_3d(np.asarray(opened)), -1, 0)


def _resized(band: NDArray[Any], size: int) -> NDArray[np.float32]:
    values = band.astype(np.float32, order="C")
    if band.dtype.kind == "f":
        known = np.abs(values) < _LARGEST
        if not known.all():
            # The mean of the known pixels: one NaN would blank every pixel whose window holds it.
            with np.errstate(invalid="ignore"):
                return _resized(np.where(known, values, 0), size) / _resized(known, size)
    return np.asarray(Image.fromarray(values).resize((size, size), Image.Resampling.BILINEAR))


def decode(path: Path, size: int, bands: int, depth: str) -> NDArray[Any]:
    """The image as [bands, size, size] of the type `depth`. NaN marks a missing value."""
    with _explained(path), _opened(path) as opened:
        header = _header(opened)
        header.check_fits(bands, depth)
        values = np.stack([_resized(band, size) for band in _bands(opened, header)])
    if header.bands != bands:
        values = np.tensordot(_LUMA, values, 1)[None] if bands == 1 else values.repeat(bands, 0)
    if depth == "float32":
        return values
    return (values * (np.iinfo(depth).max / np.iinfo(header.depth).max)).round().astype(depth)
