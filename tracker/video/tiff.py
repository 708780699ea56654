"""A multi-page TIFF read as a video, and a single-page TIFF read as one frame."""

import errno
import io
import itertools
import logging
import math
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import BinaryIO

from tifffile import FILETYPE, TiffFile

from tracker.errors import KeepsightError, UnreadableVideoError
from tracker.video.images import ImageSequence
from tracker.video.levels import Samples
from tracker.video.tiff_page import decode_page

logging.getLogger("tifffile").disabled = True  # The same problems are raised as errors here.


class TiffStack(ImageSequence):
    """The pages of one TIFF, excluding thumbnails. Files that its metadata refers to are never opened."""

    def __init__(
        self, file: BinaryIO, max_pixels: int, fps: float | None, on_progress: Callable[[], object]
    ) -> None:
        self._max_pixels = max_pixels
        with _translate_errors("The TIFF cannot be read."):
            self._tiff = tiff = TiffFile(file, name="", offset=0, is_ome=False, is_scanimage=False)
        self._page_indices = _list_full_size_pages(tiff, on_progress)
        with _translate_errors("The TIFF cannot be read."):
            declared_count = _read_declared_page_count(tiff)
            # Above 4 GB, ImageJ writes a directory only for the first page, followed by all the pixels.
            first_page = tiff.pages.first
            self._is_contiguous = len(self._page_indices) == 1 and declared_count > 1 and first_page.is_final
            capacity = (tiff.filehandle.size - first_page.dataoffsets[0]) // first_page.nbytes
            page_count = min(declared_count, capacity) if self._is_contiguous else len(self._page_indices)
            truncated = page_count < declared_count or (
                _has_dangling_page_offset(tiff) and page_count != declared_count
            )
        if page_count < 2 and not truncated:
            raise UnreadableVideoError("The TIFF has one page. Expected a stack of at least two.")
        super().__init__(page_count, fps, on_progress, codec="tiff", truncated=truncated)

    def _read_image(self, number: int) -> Samples:
        with _translate_errors(f"Page {number + 1} of the TIFF cannot be read."):
            page = self._tiff.pages[self._page_indices[0 if self._is_contiguous else number]].aspage()
            return decode_page(page, self._max_pixels, number * page.nbytes if self._is_contiguous else 0)


def read_single_page(file: io.BytesIO, max_pixels: int) -> Samples:
    """Decode the TIFF in `file`, which must have one page of at most `max_pixels`."""
    with _translate_errors("It is damaged."), TiffFile(file, is_ome=False) as tiff:
        page_indices = _list_full_size_pages(tiff, lambda: None)
        if len(page_indices) > 1:
            raise UnreadableVideoError(f"It has {len(page_indices)} pages. Track it separately, as a stack.")
        return decode_page(tiff.pages[page_indices[0]].aspage(), max_pixels)


@contextmanager
def _translate_errors(message: str) -> Iterator[None]:
    """Convert tifffile's exceptions for a bad file, which can be of any type, to `UnreadableVideoError`."""
    try:
        yield
    except KeepsightError:
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.errno != errno.EINVAL:  # EINVAL is a seek to a bad offset.
            raise
        raise UnreadableVideoError(f"{message} ({error})") from None


def _list_full_size_pages(tiff: TiffFile, on_progress: Callable[[], object]) -> list[int]:
    """Return the indices of pages other than thumbnails and masks. Exceptions of `on_progress` propagate."""
    indices = []
    visited_offsets = set()
    pages = iter(tiff.pages)
    for index in itertools.count():
        on_progress()
        with _translate_errors(f"Page {index + 1} of the TIFF cannot be read."):
            if (page := next(pages, None)) is None:
                break
            if page.offset in visited_offsets:
                raise ValueError("the page offsets form a cycle")
            visited_offsets.add(page.offset)
            if not page.aspage().subfiletype & (FILETYPE.REDUCEDIMAGE | FILETYPE.MASK):
                indices.append(index)
    return indices


def _read_declared_page_count(tiff: TiffFile) -> int:
    """Return the page count in ImageJ, OME or tifffile metadata. Reject more than one non-image axis."""
    first_page = tiff.pages.first
    imagej = tiff.imagej_metadata or {}
    axis_sizes = {}
    for name, letter in (("channels", "C"), ("slices", "Z"), ("frames", "T")):
        axis_sizes[name] = int(imagej.get(name, 1))
        if match := re.search(rf'<(?:\w+:)?Pixels\b[^>]*\bSize{letter}="(\d+)"', first_page.description):
            axis_sizes[name] = max(int(match[1]) // (first_page.samplesperpixel if letter == "C" else 1), 1)
    if match := re.match(r'{"shape": \[([\d, ]+)\]', first_page.description):
        sizes = [size for size in map(int, match[1].split(",")) if size > 1][: -len(first_page.shape)]
        axis_sizes = {f"along axis {index}": size for index, size in enumerate(sizes)}
    dimensions = [f"{size} {name}" for name, size in axis_sizes.items() if size > 1]
    if len(dimensions) > 1:
        raise UnreadableVideoError(
            f"The TIFF is a hyperstack of {' by '.join(dimensions)}, so its pages are not consecutive "
            "frames. Save the channel and slice to track, or a projection, as a separate stack."
        )
    return max(math.prod(axis_sizes.values()), int(imagej.get("images", 1)))


def _has_dangling_page_offset(tiff: TiffFile) -> bool:
    """Return whether the last readable page points to another, as in a truncated file."""
    tiff.filehandle.seek(tiff.pages.next_page_offset or 0)
    return tiff.filehandle.read(tiff.tiff.offsetsize) != bytes(tiff.tiff.offsetsize)
