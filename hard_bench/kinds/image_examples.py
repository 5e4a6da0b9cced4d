"""Images as a model's pixels, a batch at a time."""

import io
import shutil
import tempfile
import threading
import weakref
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import numpy as np
import torch
from datasets import Dataset
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor
from torchvision.transforms.functional import center_crop, resize

from hard_bench.catalog import ImageFormat
from hard_bench.cores import local_processes, share_of_cores
from hard_bench.kinds.base import Ints
from hard_bench.kinds.images import MOST_DECODED_BYTES, decode
from hard_bench.progress import progress

_IMAGES_DECODED_AT_ONCE = 256
T = TypeVar("T")
Pixels = NDArray[np.uint8]
# For all processes of a launch on one machine. It holds 228,000 images of 224×224.
MOST_FILE_BYTES = 32 << 30
_IN_USE: "weakref.WeakSet[PixelFile]" = weakref.WeakSet()
_WRITING = threading.Lock()


@dataclass(frozen=True)
class ImageExamples:
    pixel_values: Callable[[Ints], Tensor]
    lengths: Ints
    decodes: bool = False

    def batch(self, rows: Ints) -> dict[str, Tensor]:
        return {"pixel_values": self.pixel_values(rows)}


def transformed_images(
    rows: Dataset, column: str, transform: Callable[[Image.Image], Tensor]
) -> ImageExamples:
    """Images that are decoded whenever their batch is asked for."""
    decoded = _decoder(rows, column, transform, share_of_cores())
    height, width = decoded(np.zeros(1, dtype=np.int64))[0].shape[-2:]
    lengths = _patch_counts(len(rows), height * width)
    return ImageExamples(lambda chosen: torch.stack(decoded(chosen)), lengths, decodes=True)


def resized_images(
    rows: Dataset,
    column: str,
    fit: Callable[[Image.Image], Pixels],
    normalise: Callable[[Tensor], Tensor],
) -> ImageExamples:
    """Images that are decoded when they are first asked for, and then read from a file.

    `fit` gives bytes of shape (3, height, width), the same for any image, and draws no random
    numbers. `normalise` turns a batch of them into a model's input.
    """
    decoded = _decoder(rows, column, fit, share_of_cores())
    shape = decoded(np.zeros(1, dtype=np.int64))[0].shape
    file = PixelFile(len(rows), shape, lambda chosen: np.stack(decoded(chosen)))
    return ImageExamples(
        lambda chosen: normalise(torch.from_numpy(file.take(chosen))),
        _patch_counts(len(rows), shape[-2] * shape[-1]),
        decodes=True,
    )


def processed_images(rows: Dataset, column: str, processor: Any) -> ImageExamples:
    """Images as one of Transformers' image processors prepares them."""

    def process(images: Any, **options: Any) -> Tensor:
        return processor(images, return_tensors="pt", **options)["pixel_values"]

    def fit(image: Image.Image) -> Pixels:
        return process(image, do_rescale=False, do_normalize=False)[0].numpy()

    normalise = partial(process, do_resize=False, do_center_crop=False)
    if _is_same_in_two_steps(process, fit, normalise):
        return resized_images(rows, column, fit, normalise)
    return transformed_images(rows, column, lambda image: process(image)[0])


def formatted_images(rows: Dataset, column: str, form: ImageFormat) -> ImageExamples:
    """Images at a task's own size and normalisation, in memory if they fit."""

    def fit(image: Image.Image) -> Pixels:
        if image.size != (form.size, form.size) or form.resize != form.size:
            image = center_crop(resize(image, [form.resize]), [form.size])
        return np.asarray(image).transpose(2, 0, 1)

    if len(rows) * 3 * form.size**2 > MOST_DECODED_BYTES:
        return resized_images(rows, column, fit, _normaliser(form))
    pixels = np.empty((len(rows), 3, form.size, form.size), dtype=np.uint8)
    # A small image's time is nearly all Python's, which threads cannot share.
    decoded = _decoder(rows, column, fit, 1 if form.is_small else share_of_cores())
    with progress("Decoding", total=len(rows), unit="image") as bar:
        for start in range(0, len(rows), _IMAGES_DECODED_AT_ONCE):
            chosen = np.arange(start, min(start + _IMAGES_DECODED_AT_ONCE, len(rows)))
            pixels[chosen] = decoded(chosen)
            bar.update(len(chosen))
    return decoded_images(pixels, form)


def decoded_images(decoded: Pixels, form: ImageFormat) -> ImageExamples:
    """Examples from pixels of shape (rows, 3, size, size)."""
    normalise = _normaliser(form)
    return ImageExamples(
        lambda chosen: normalise(torch.from_numpy(decoded[chosen])),
        _patch_counts(len(decoded), form.size**2),
    )


def _decoder(
    rows: Dataset, column: str, transform: Callable[[Image.Image], T], threads: int
) -> Callable[[Ints], list[T]]:
    stored = rows.select_columns([column]).with_format("arrow")

    def one(cell: Any, row: int) -> T:
        return transform(decode(cell, row))

    def decoded(chosen: Ints) -> list[T]:
        cells = stored[chosen.tolist()][column].to_pylist()
        if threads == 1:
            return list(map(one, cells, chosen.tolist()))
        # Pillow lets other threads run while it decodes and resizes.
        with ThreadPoolExecutor(threads) as pool:
            return list(pool.map(one, cells, chosen.tolist()))

    return decoded


def _is_same_in_two_steps(
    process: Callable[[Any], Tensor],
    fit: Callable[[Image.Image], Pixels],
    normalise: Callable[[Tensor], Tensor],
) -> bool:
    """Whether a processor can stop at bytes and go on from them. Some pad or reorder at the end."""
    rng = np.random.default_rng(0)
    shapes = (48, 80, 3), (90, 40, 3)
    images = [Image.fromarray(rng.integers(256, size=shape, dtype=np.uint8)) for shape in shapes]
    try:
        pixels = np.stack([fit(image) for image in images])
        expected = torch.cat([process(image) for image in images])
        return pixels.dtype == np.uint8 and normalise(torch.from_numpy(pixels)).equal(expected)
    except Exception:  # Each model's processor has options and errors of its own.
        return False


def _normaliser(form: ImageFormat) -> Callable[[Tensor], Tensor]:
    mean, std = (255 * torch.tensor(values).view(3, 1, 1) for values in (form.mean, form.std))
    return lambda pixels: pixels.float().sub_(mean).div_(std)


def _patch_counts(rows: int, pixels: int) -> Ints:
    return np.full(rows, max(pixels // 64, 1))


class PixelFile:
    """Resized pixels in a temporary file, so that an image is decoded once and not in each epoch.

    It keeps the rows that `decode` gives for as long as there is room. The rest are decoded anew.
    The file has no name, so the system frees it with this object, or however the process ends.
    """

    def __init__(self, rows: int, shape: tuple[int, ...], decode: Callable[[Ints], Pixels]) -> None:
        self._shape, self._decode = shape, decode
        # Each row's place in the file, which is filled in the order of first use.
        self._places = np.full(rows, -1)
        self._file: io.FileIO | None = None
        self._kept, self._is_full = 0, False

    @property
    def size(self) -> int:
        """In bytes."""
        return self._kept * int(np.prod(self._shape))

    def take(self, rows: Ints) -> Pixels:
        """The pixels of these rows, in an array that the caller may change."""
        pixels = np.empty((len(rows), *self._shape), dtype=np.uint8)
        places = self._places[rows]
        if self._file and (known := np.flatnonzero(places >= 0)).size:
            # Mapped for one batch, so that the pages read do not stay in this process's memory.
            with _WRITING:
                mapped = np.memmap(self._file, np.uint8, "r", shape=(self._kept, *self._shape))
            for at in known:
                pixels[at] = mapped[places[at]]
        if (missing := places < 0).any():
            new, order = np.unique(rows[missing], return_inverse=True)
            decoded = np.ascontiguousarray(self._decode(new))
            pixels[missing] = decoded[order]
            with _WRITING:
                self._is_full = self._is_full or not self._keep(new, decoded)
        return pixels

    def _keep(self, rows: Ints, pixels: Pixels) -> bool:
        # A full or read-only disk only costs time.
        with suppress(OSError):
            if not _has_room(pixels.nbytes):
                return False
            if self._file is None:
                self._file = tempfile.TemporaryFile(buffering=0, prefix="hard-bench-")  # noqa: SIM115
                weakref.finalize(self, self._file.close)
                _IN_USE.add(self)
            self._file.seek(self.size)
            if self._file.write(pixels.data) == pixels.nbytes:
                self._kept += len(rows)
                self._places[rows] = np.arange(self._kept - len(rows), self._kept)
                return True
        return False


def _has_room(more: int) -> bool:
    """Whether all files would stay within the limit, and leave as much free as they take."""
    processes, free = local_processes(), shutil.disk_usage(tempfile.gettempdir()).free
    taken = (sum(file.size for file in _IN_USE) + more) * processes
    return taken <= min(MOST_FILE_BYTES, free - more * processes)
