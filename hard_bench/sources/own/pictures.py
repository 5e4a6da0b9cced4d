"""A user's images as examples: upright RGB images that carry nothing but their pixels."""

import hashlib
import io
import math
import re
import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from hard_bench.cores import share_of_cores
from hard_bench.errors import HardBenchError, first_line
from hard_bench.kinds.images import saved_as
from hard_bench.progress import progress
from hard_bench.records.spool import mapped
from hard_bench.sources.files.table import require_size
from hard_bench.sources.own.columns import Columns
from hard_bench.sources.own.findings import Findings
from hard_bench.sources.own.image_files import images_in
from hard_bench.sources.own.splitting import Example, Examples

MOST_PIXELS = 150_000_000
# Above what any preset looks at.
SHORTER_SIDE = 512
_TRIED_IMAGES = 100
# Not every format that Pillow knows: it would hand some to other programs.
_FORMATS = ("JPEG", "PNG", "GIF", "BMP", "TIFF", "WEBP", "AVIF", "PPM")
Image.init()
_READABLE = [name for name in _FORMATS if name in Image.OPEN]
# A file with anything else, such as the place where a photo was taken, is written anew.
_HARMLESS_METADATA = re.compile(r"jfif(_version|_unit|_density)?|dpi|progressive|progression")
_BYTES = "8-bit"
# For each type of pixel that is to be stretched, the values that become black and white.
ValueRanges = Mapping[str, tuple[float, float]]


@dataclass(frozen=True)
class _Picture:
    """An image as it is stored in a task."""

    content: bytes
    # Equal for equal pixels, whatever the format.
    digest: bytes
    shorter_side: int
    was_scaled: bool
    was_stretched: bool


def read_images(
    read: Sequence[Columns], labels: Sequence[Sequence[str | None]], findings: Findings
) -> list[Examples]:
    """Each table's rows that have one of its `labels` and an image that can be read."""
    files = [images_in(each.table, each.inputs[0]) for each in read]
    sample = [each for own in files for each in own[:: max(len(own) // _TRIED_IMAGES, 1)] if each]
    ranges = _value_ranges(sample)
    for low, high in ranges.values():
        findings.add("stretched", f"{low:g} to {high:g}", count=0)
    tables = zip(read, labels, files, strict=True)
    return [Examples.of(each[0].table, _examples(*each, ranges, findings)) for each in tables]


def _examples(
    columns: Columns,
    labels: Sequence[str | None],
    files: Sequence[bytes | Path | None],
    ranges: ValueRanges,
    findings: Findings,
) -> Iterator[Example]:
    table, (column,) = columns.table, columns.inputs
    rows = []
    for row, label in enumerate(labels):
        if label is not None and files[row]:
            rows.append(row)
        elif label is not None:
            findings.add("empty", table.where(row))
    names = {row: f"{table.where(row)} {table.rows[row][column]}".strip() for row in rows}
    images: Sequence[Any] = mapped(files.__getitem__, rows)
    _require_within_limits(table.path, images, list(names.values()))
    read, size = _read_all(images, ranges), 0
    shown = progress(f"Reading {table.path.name}", read, total=len(rows), unit="image")
    for row, picture in zip(rows, shown, strict=True):
        if isinstance(picture, str):
            findings.add("unreadable", f"{names[row]} ({picture})")
            continue
        require_size(size := size + len(picture.content), str(table.path), at_once=True)
        findings.add("scaled", count=picture.was_scaled)
        findings.add("stretched", count=picture.was_stretched)
        content, digest = (picture.content,), picture.digest
        yield Example(
            table, row, content, str(labels[row]), (digest,), digest, picture.shorter_side
        )


def _require_within_limits(path: Path, images: Sequence[bytes | Path], names: list[str]) -> None:
    """Refuses images that are too large, singly or together.

    It goes by their headers and a sample, because decoding every image can take an hour.
    """
    if (step := len(images) // _TRIED_IMAGES) >= 10:
        tried = _read_all(images[::step], {})
        size = step * sum(len(each.content) for each in tried if not isinstance(each, str))
        # Halved, so that no error of the estimate refuses data that fits.
        require_size(size // 2, str(path), at_once=True)
    for name, image in zip(names, progress(f"Checking {path.name}", images), strict=True):
        if _is_too_large(image):
            raise HardBenchError(
                f"{name} has more than the limit of {MOST_PIXELS:,} pixels. "
                "Scale it down, or remove it."
            )


def _is_too_large(image: bytes | Path) -> bool:
    """Whether an image's header states more pixels than the limit. A damaged one's does not."""
    try:
        with warnings.catch_warnings(action="ignore"), _open(image):
            return False
    except Exception as error:
        return isinstance(error, Image.DecompressionBombError)


def _value_ranges(images: Sequence[bytes | Path]) -> ValueRanges:
    """The ranges to stretch, where images use a small part of their type's or lie outside it.

    A 12-bit camera's 16-bit files are such images. One range serves a whole dataset, so that a dark
    image stays darker than a bright one.
    """
    found = defaultdict(list)
    with ThreadPoolExecutor(share_of_cores()) as pool, warnings.catch_warnings(action="ignore"):
        for kind, *values in filter(None, pool.map(_extremes, images)):
            found[kind].append(values)
    ranges = {}
    for kind, rows in found.items():
        lows, highs, whites = np.array(rows).T
        low = float(np.quantile(lows, 0.02, method="lower"))
        high, white = float(np.quantile(highs, 0.98, method="higher")), whites.max()
        is_narrow = high - low < white / (8 if kind == _BYTES else 4)
        if high > low and (is_narrow or low < -white / 4 or high > 1.25 * white):
            # Rounded outwards, so that a few more images do not change the pixels of all others.
            step = 2.0 ** (math.floor(math.log2(high - low)) - 1)
            ranges[kind] = math.floor(low / step) * step, math.ceil(high / step) * step
    return ranges


def _read_all(images: Sequence[bytes | Path], ranges: ValueRanges) -> Iterator[_Picture | str]:
    """Each image cleaned, or why it cannot be. Few are read ahead, so a caller can stop early."""
    read, threads = partial(_read, ranges=ranges), share_of_cores()
    with ThreadPoolExecutor(threads) as pool:
        for start in range(0, len(images), 4 * threads):
            # Pillow warns of large images and of broken EXIF, and both are dealt with here.
            with warnings.catch_warnings(action="ignore"):
                batch = list(pool.map(read, images[start : start + 4 * threads]))
            yield from batch


def _open(image: bytes | Path) -> Image.Image:
    # Opening a named pipe would wait for ever.
    if isinstance(image, Path) and not image.is_file():
        raise OSError("there is no such file")
    file = Image.open(image if isinstance(image, Path) else io.BytesIO(image), formats=_READABLE)
    if file.width * file.height > MOST_PIXELS:
        file.close()
        raise Image.DecompressionBombError("it is too large")
    return file


def _extremes(image: bytes | Path) -> tuple[str, float, float, float] | None:
    """An image's type of pixel, its lowest and highest value, and the usual white of that type."""
    try:
        with _open(image) as file:
            file.draft(None, (SHORTER_SIDE, SHORTER_SIDE))
            if _pixel_type(file) == _BYTES:
                pixels = np.asarray(_rgb(file, None))
                return _BYTES, pixels.min(), pixels.max(), 255
            stride = max(min(file.size) // SHORTER_SIDE, 1)
            pixels = np.asarray(file)[::stride, ::stride]
            values, counts = np.unique(pixels[np.isfinite(pixels)], return_counts=True)
            values = values.astype(np.float64)
            # A few hot pixels, or a mark for no data such as -9999, lie far from all the rest.
            if len(values) > 8:
                rest = values[-2] - values[1]
                is_hot = values[-1] - values[-2] > rest and counts[-1] < pixels.size / 50
                is_mark = values[1] - values[0] > rest and values[0] < 0
                values = values[int(is_mark) : len(values) - int(is_hot)]
            return _pixel_type(file), values[0], values[-1], _white(file, values)
    except Exception:  # `_read` names it.
        return None


def _read(image: bytes | Path, ranges: ValueRanges) -> _Picture | str:
    try:
        with _open(image) as file:
            return _clean(file, image, ranges)
    except Image.UnidentifiedImageError:
        return "it is in no format that can be read"
    except Exception as error:  # Pillow's decoders fail on a damaged file in many ways.
        return getattr(error, "strerror", None) or first_line(error)


def _clean(file: Image.Image, source: bytes | Path, ranges: ValueRanges) -> _Picture:
    is_photo, is_large = file.format in ("JPEG", "MPO"), min(file.size) > SHORTER_SIDE
    file.draft(None, (SHORTER_SIDE, SHORTER_SIDE))
    file.load()
    is_plain = file.format in ("JPEG", "PNG") and file.mode == "RGB"
    as_it_is = is_plain and all(_HARMLESS_METADATA.fullmatch(str(key)) for key in file.info)
    # EXIF may be broken in any way, and the pixels are good without it.
    with suppress(Exception):
        ImageOps.exif_transpose(file, in_place=True)
    stretch = ranges.get(_pixel_type(file))
    image = _rgb(file, stretch)
    if is_large:
        scale = SHORTER_SIDE / min(image.size)
        size = round(image.width * scale), round(image.height * scale)
        image = image.resize(size, Image.Resampling.LANCZOS)
    if is_large or stretch or not as_it_is:
        image.info = {}
        source = saved_as(image, "JPEG", quality=95) if is_photo else saved_as(image, "PNG")
    content = source.read_bytes() if isinstance(source, Path) else source
    digest = hashlib.sha256(b"%dx%d" % image.size + image.tobytes()).digest()[:16]
    return _Picture(content, digest, min(image.size), is_large, bool(stretch))


def _pixel_type(image: Image.Image) -> str:
    return image.mode[:4] if image.mode.startswith(("I", "F")) else _BYTES


def _white(image: Image.Image, values: NDArray) -> float:
    """The value that usually stands for white in an image of more than 8 bits."""
    # A TIFF of 32-bit numbers does not say which is white, and may overshoot it.
    whites = (1, 255) if image.format == "TIFF" and image.mode in ("I", "F") else ()
    usual = 1 if image.mode == "F" and not whites else 65535
    return next((white for white in whites if values.max() <= 2 * white), usual)


def _rgb(image: Image.Image, stretch: tuple[float, float] | None) -> Image.Image:
    if _pixel_type(image) != _BYTES:
        # Pillow would turn every value above 255 white.
        values = np.nan_to_num(np.asarray(image, dtype=np.float64))
        return _in_bytes(values, *(stretch or (0, _white(image, values)))).convert("RGB")
    if image.has_transparency_data:
        # Without its alpha, a black drawing on nothing would be black on black.
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    image = image.convert("RGB")
    return _in_bytes(np.asarray(image, dtype=np.float32), *stretch) if stretch else image


def _in_bytes(values: NDArray, black: float, white: float) -> Image.Image:
    scaled = (values.clip(black, white) - black) * 255 / (white - black)
    return Image.fromarray(scaled.round().astype(np.uint8))
