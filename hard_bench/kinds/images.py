"""Images as `datasets` stores them: a pair of bytes and path."""

import io
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from hard_bench.errors import HardBenchError, first_line

# Small images are kept decoded, because decoding one costs more than the FFN does.
MOST_DECODED_BYTES = 1 << 30


class PixelKeeper:
    """Keeps images as they are decoded in row order, if all are squares of `size`."""

    def __init__(self, rows: int, size: int) -> None:
        fits = rows * 3 * size**2 <= MOST_DECODED_BYTES
        self._pixels = np.empty((rows, 3, size, size), dtype=np.uint8) if fits else None
        self._size, self._kept = size, 0

    def add(self, size: tuple[int, int], rgb: bytes) -> None:
        if size != (self._size, self._size):
            self._pixels = None
        if self._pixels is not None:
            image = np.frombuffer(rgb, dtype=np.uint8).reshape(*size, 3)
            self._pixels[self._kept] = image.transpose(2, 0, 1)
            self._kept += 1

    @property
    def pixels(self) -> NDArray[np.uint8] | None:
        """(rows, 3, size, size), or None unless every row was kept."""
        whole = self._pixels is not None and self._kept == len(self._pixels)
        return self._pixels if whole else None


def decode(stored: Mapping[str, Any], row: int) -> Image.Image:
    """The image as RGB, whatever its mode."""
    try:
        with Image.open(io.BytesIO(stored["bytes"]) if stored["bytes"] else stored["path"]) as file:
            return file.convert("RGB")
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        name = stored["path"] or f"in row {row}"
        raise HardBenchError(
            f"The image {name} cannot be read ({first_line(error)}). Replace it with a whole copy."
        ) from error


def encode(pixels: NDArray) -> dict[str, Any]:
    """An array of pixels as a stored PNG."""
    return {"bytes": saved_as(Image.fromarray(pixels), "PNG"), "path": None}


def saved_as(image: Image.Image, format: str, **options: Any) -> bytes:
    """The bytes of an image's file. The format and the options are Pillow's."""
    buffer = io.BytesIO()
    image.save(buffer, format, **options)
    return buffer.getvalue()
