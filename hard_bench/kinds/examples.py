"""A dataset's rows as model inputs, a batch at a time."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any, TypeVar

import numpy as np
import torch
from datasets import Dataset
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor
from torchvision.transforms.functional import center_crop, resize

from hard_bench.catalog import ImageFormat
from hard_bench.cores import share_of_cores
from hard_bench.kinds.base import Ints
from hard_bench.kinds.images import MOST_DECODED_BYTES, decode
from hard_bench.kinds.pixel_file import PixelFile, Pixels
from hard_bench.progress import progress

_ROWS_TOKENIZED_AT_ONCE = 4096
_IMAGES_DECODED_AT_ONCE = 256
T = TypeVar("T")


@dataclass(frozen=True)
class TextExamples:
    """All rows' tokens end to end. A batch is padded on the right, to its longest row."""

    columns: dict[str, NDArray[np.unsignedinteger]]
    starts: Ints
    lengths: Ints
    pad_id: int
    # Which rows were longer than `limit`, and have lost their end.
    cut_off: NDArray[np.bool_]
    limit: int
    decodes: bool = False
    # Of the texts' own tokens, the share that the tokenizer does not know.
    unknown_share: float = 0.0

    def batch(self, rows: Ints) -> dict[str, Tensor]:
        lengths = self.lengths[rows]
        offsets = np.arange(lengths.max())
        mask = offsets < lengths[:, None]
        positions = (self.starts[rows][:, None] + offsets) * mask
        inputs = {
            name: np.where(mask, values[positions], np.int64(self.pad_id * (name == "input_ids")))
            for name, values in self.columns.items()
        }
        return {
            k: torch.from_numpy(v).long() for k, v in {**inputs, "attention_mask": mask}.items()
        }


def tokenize(rows: Dataset, columns: Sequence[str], tokenizer: Any, limit: int) -> TextExamples:
    # GPT-2's tokenizer would run the two texts of a pair together.
    separator = "" if tokenizer.num_special_tokens_to_add(pair=True) else "\n"
    pieces: dict[str, list[NDArray]] = {}
    lengths: list[Ints] = []
    cut_off: list[NDArray[np.bool_]] = []
    chunks = rows.select_columns(list(columns)).iter(_ROWS_TOKENIZED_AT_ONCE)
    for chunk in progress("Tokenising", chunks, total=-(-len(rows) // _ROWS_TOKENIZED_AT_ONCE)):
        texts = [chunk[columns[0]], *([separator + t for t in chunk[c]] for c in columns[1:])]
        encoded = tokenizer(*texts, truncation=True, max_length=limit, return_attention_mask=False)
        for name, sequences in encoded.items():
            # An empty text can come to no tokens at all, and a model needs one.
            filler = [tokenizer.pad_token_id if name == "input_ids" else 0]
            flat = np.fromiter(chain.from_iterable(each or filler for each in sequences), np.uint32)
            pieces.setdefault(name, []).append(flat.astype(np.min_scalar_type(flat.max())))
        lengths.append(np.array([max(len(sequence), 1) for sequence in encoded["input_ids"]]))
        cut_off.append(_were_cut(texts, lengths[-1], tokenizer, limit))
    sizes, cut = np.concatenate(lengths), np.concatenate(cut_off)
    joined = {name: np.concatenate(pieces.pop(name)) for name in list(pieces)}
    unknown = _unknown_share(joined["input_ids"], tokenizer)
    starts = np.cumsum(sizes) - sizes
    return TextExamples(
        joined, starts, sizes, tokenizer.pad_token_id, cut, limit, unknown_share=unknown
    )


def _were_cut(
    texts: Sequence[list[str]], lengths: Ints, tokenizer: Any, limit: int
) -> NDArray[np.bool_]:
    """Which rows lost tokens. One that fills the limit may also have fitted exactly."""
    cut = lengths >= limit
    if cut.any():
        full = [[column[row] for row in np.flatnonzero(cut)] for column in texts]
        cut[cut.copy()] = [len(ids) > limit for ids in tokenizer(*full, verbose=False)["input_ids"]]
    return cut


def _unknown_share(tokens: NDArray, tokenizer: Any) -> float:
    # GPT-2 knows every byte, and gives the name of the unknown token to the end of a text.
    if tokenizer.unk_token_id in (None, tokenizer.eos_token_id, tokenizer.pad_token_id):
        return 0.0
    unknown = int((tokens == tokenizer.unk_token_id).sum())
    known = int((~np.isin(tokens, tokenizer.all_special_ids)).sum())
    return unknown / max(unknown + known, 1)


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
        return np.asarray(_fit(image, form)).transpose(2, 0, 1)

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


def _fit(image: Image.Image, form: ImageFormat) -> Image.Image:
    if image.size == (form.size, form.size) and form.resize == form.size:
        return image
    return center_crop(resize(image, [form.resize]), [form.size])
