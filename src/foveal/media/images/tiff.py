"""TIFF, through tifffile. Pillow misreads or refuses much of what microscopes and GIS tools write."""

import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, cast

import numpy as np
from numpy.typing import NDArray
from tifffile import COMPRESSION, PHOTOMETRIC, TIFF, TiffFile, TiffPage

from foveal.core.errors import InputError, first_line
from foveal.media.images.headers import MAX_PIXELS, ImageHeader, ImageTooLargeError
from foveal.media.images.pillow import identify, samples_of
from foveal.media.images.pixels import upright

_ORIENTATION, _NO_DATA = 274, 42113
_GREYS_AND_COLOURS = (
    PHOTOMETRIC.MINISWHITE,
    PHOTOMETRIC.MINISBLACK,
    PHOTOMETRIC.PALETTE,
    PHOTOMETRIC.RGB,
    PHOTOMETRIC.SEPARATED,
)
_FAX_AND_OLD_JPEG = (2, 3, 4, 6)
_MOST_BANDS_AS_COLUMNS = 32
_FLOAT_FILL = 1e30
"""Floats beyond this mark missing data, whether or not a tag says so."""

# It logs every odd tag, which Python would print on every read where a program has no logging of its own.
logging.getLogger("tifffile").addHandler(logging.NullHandler())


@contextmanager
def open_tiff(file: BinaryIO, path: str | Path) -> Iterator["Tiff"]:
    try:
        file.seek(0)
        with TiffFile(file, _multifile=False) as tiff:
            yield Tiff(tiff, file, path)
    except InputError:
        raise
    # A damaged tag can fail in any way.
    except Exception as error:
        raise OSError(first_line(error)) from error


class Tiff:
    """The first full-size picture in a file. Its bands may be samples of a pixel, planes or pages."""

    def __init__(self, tiff: TiffFile, file: BinaryIO, path: str | Path) -> None:
        self._tiff, self._file, self._path = tiff, file, path
        pages = [page.aspage() for page in tiff.pages]
        if not pages:
            raise OSError("it is truncated or holds no picture")
        if pages[0].is_reduced:
            pages += [inner.aspage() for inner in pages[0].pages or ()]
        self._page = page = next((page for page in pages if not (page.is_reduced or page.is_mask)), pages[0])
        self._orientation = int(page.tags.valueof(_ORIENTATION) or 1)
        if self._orientation > 8:
            self._orientation = 1
        self._size, self._bands_are_columns = (page.imagelength, page.imagewidth), False
        self._channel_pages: list[TiffPage] = []
        self._bands = self._count_bands()
        self._page_count = sum(other.imagedepth for other in pages if other is page or not self._is_preview(other))
        if page.samplesperpixel == 1 and (len(pages) > 1 or tiff.is_imagej):
            self._gather_bands()
        if math.prod(self._size) > MAX_PIXELS:
            raise ImageTooLargeError(path)
        if page.dtype is None or page.dtype.kind not in "buif" or not math.prod(self._size):
            raise OSError(f"it has {self._size[1]} x {self._size[0]} samples of the type {page.dtype}")
        if np.add(page.dataoffsets, page.databytecounts).max() > tiff.filehandle.size:
            raise OSError("it is truncated")

    def header(self) -> ImageHeader:
        """Of the upright image, which is the only one that is read."""
        page = self._page
        if self._needs_pillow():
            identify(self._file, self._path)
        elif page.compression not in TIFF.DECOMPRESSORS:
            raise OSError(f"its compression, {page.compression!r}, is not supported")
        parts = [f"bands 1 to 3 of {self._bands}"] if self._bands > 3 else []
        if self._page_count > 1:
            parts.append(f"{'plane' if self._channel_pages else 'page'} 1 of {self._page_count}")
        left_out = f"only {' and '.join(parts)} {'are' if self._bands > 3 else 'is'} read" if parts else ""
        deep = page.dtype not in (np.uint8, np.bool_) and page.photometric != PHOTOMETRIC.PALETTE
        height, width = self._size[::-1] if self._orientation >= 5 else self._size
        return ImageHeader(height, width, 1, deep and not self._needs_pillow(), False, left_out, self._page_count)

    def unpacked_bytes(self) -> int:
        """Every band is decoded, and a tile may be larger than its picture."""
        if self._bands_are_columns:
            return int(self._tiff.series[0].nbytes)
        pages = self._channel_pages or [self._page]
        return sum(max(page.size, math.prod(page.chunks)) * math.ceil(page.bitspersample / 8) for page in pages)

    def samples(self) -> NDArray[Any]:
        """(H, W, 1 or 3) upright grey or RGB values at the file's own depth, at their lowest where there is no data."""
        if self._needs_pillow():
            return samples_of(identify(self._file, self._path), self._file)
        if self._bands_are_columns:
            stored = self._tiff.series[0].asarray(maxworkers=1)
        elif self._channel_pages:
            stored = np.dstack([page.asarray(maxworkers=1) for page in self._channel_pages])
        else:
            planes = self._page.asarray(squeeze=False, maxworkers=1)[:, 0]
            stored = planes[0] if len(planes) == 1 else np.moveaxis(planes[..., 0], 0, -1)
        colours = self._colours(stored)
        if colours.shape[2] == 2:
            colours = np.pad(colours, ((0, 0), (0, 0), (0, 1)))
        return upright(colours, self._orientation)

    def _count_bands(self) -> int:
        """Without alpha. Beside deep colour, a fourth band is mostly infrared that its writer marked as alpha."""
        page = self._page
        alphas = sum(kind != 0 for kind in page.extrasamples)
        if page.photometric == PHOTOMETRIC.RGB and page.dtype != np.uint8:
            alphas = 0
        return page.samplesperpixel - alphas - (page.photometric == PHOTOMETRIC.SEPARATED)

    def _gather_bands(self) -> None:
        """From pages, where ImageJ's, OME's or tifffile's description of them says that they are one picture."""
        series = self._tiff.series[0]
        shape, axes = series.shape, series.axes
        if series.keyframe.shape != self._page.shape or self._page.photometric == PHOTOMETRIC.PALETTE:
            return
        if "C" in axes[:-2]:
            axis = axes.index("C")
            self._bands, step = shape[axis], math.prod(shape[axis + 1 : -2])
            self._channel_pages = [cast(TiffPage, series[band * step]) for band in range(min(3, self._bands))]
            self._page_count = max(self._page_count, math.prod(shape[:-2])) // self._bands
        elif series.kind == "shaped" and len(shape) == 3 and shape[2] < min(*shape[:2], _MOST_BANDS_AS_COLUMNS):
            # Left to itself, tifffile writes an (H, W, bands) array as H pages of W rows.
            self._size, self._bands, self._page_count, self._bands_are_columns = (shape[0], shape[1]), shape[2], 1, True

    def _is_preview(self, other: TiffPage) -> bool:
        """A mask, a thumbnail or a level of a pyramid, which need not be marked as one."""
        scale = other.imagewidth / self._page.imagewidth
        shrunk = scale < 0.75 and abs(other.imagelength - scale * self._page.imagelength) <= 2
        return other.is_reduced or other.is_mask or shrunk

    def _needs_pillow(self) -> bool:
        """tifffile leaves these undecoded, or in their own colour space."""
        page = self._page
        if page.photometric == PHOTOMETRIC.YCBCR:
            return page.compression != COMPRESSION.JPEG or page.planarconfig != 1
        return page.compression in _FAX_AND_OLD_JPEG or page.photometric not in _GREYS_AND_COLOURS

    def _colours(self, stored: NDArray[Any]) -> NDArray[Any]:
        page = self._page
        if page.photometric == PHOTOMETRIC.PALETTE and page.colormap is not None:
            palette = page.colormap.T >> (8 if page.colormap.max() > 255 else 0)
            return np.take(palette.astype(np.uint8), stored[..., 0], axis=0)
        top = 1 if stored.dtype.kind == "f" else 2**page.bitspersample - 1
        if page.photometric == PHOTOMETRIC.SEPARATED:
            light = (top - stored[..., :3]) * ((top - stored[..., 3:4]) / np.float32(top))
            return np.asarray(light if top == 1 else light.round(), stored.dtype)
        colours = stored[..., : max(1, min(3, self._bands))]
        missing = self._missing(colours)
        if page.bitspersample < 8:
            colours, top = colours.astype(np.uint8) * np.uint8(255 // top), 255
        if page.photometric == PHOTOMETRIC.MINISWHITE and colours.dtype.kind == "u":
            colours = top - colours
        if missing is not None:
            np.copyto(colours, -np.inf if colours.dtype.kind == "f" else np.iinfo(colours.dtype).min, where=missing)
        return colours

    def _missing(self, colours: NDArray[Any]) -> NDArray[np.bool_] | None:
        """Where GDAL's tag, or a float that is no measurement, says that there is no data."""
        stated = str(self._page.tags.valueof(_NO_DATA) or "nan").replace(",", ".")
        with np.errstate(over="ignore"):
            if colours.dtype.kind == "f":
                return np.asarray((colours == float(stated)) | ~(np.abs(colours) < _FLOAT_FILL))
        if stated == "nan":
            return None
        equal = colours == float(stated)
        # In 8 bits, one band at 0 or 255 is an ordinary colour.
        return np.asarray(equal.all(axis=2, keepdims=True) if colours.itemsize == 1 else equal)
