"""Rows of one image, each with one of the task's labels."""

import hashlib
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import PurePath
from typing import Any

import pyarrow.compute as pc
from datasets import Dataset, Image

from hard_bench.catalog import TaskInfo
from hard_bench.kinds.base import Encoder, Files, TaskKind
from hard_bench.kinds.images import PixelKeeper, decode, saved_as
from hard_bench.records.tables import column_values

# The Hub's ImageNet appends the class to every file name.
_CLASS_SUFFIX = re.compile(r"_n\d{8}$")


class ImageClasses(TaskKind):
    name, plural, title = "image", "images", "Images"
    hub_category = "image-classification"
    arrow_types = (Image().pa_type,)
    example_model = "ffn"
    libraries = ("convnet", "timm", "transformers")
    transformers_classes = "MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING"
    plain_features = "pixels"
    can_be_mixed = True

    def standard_features(self, task: TaskInfo, rows: Dataset) -> dict[str, Any]:
        lost = [name for name in task.inputs if not isinstance(rows.features[name], Image)]
        return super().standard_features(task, rows) | dict.fromkeys(lost, Image())

    def contents(
        self, task: TaskInfo, rows: Dataset, keeper: PixelKeeper | None = None
    ) -> Iterator[Iterable[bytes]]:
        if not task.redistributable:
            # These stay in the user's own copy. Decoding a million JPEGs would take hours and
            # depend on the decoder, so their names stand for them.
            for batch in rows.select_columns([task.inputs[0]]).with_format("arrow").iter(1024):
                paths = pc.struct_field(batch[0], "path").to_pylist()
                yield from ([image_name(path).encode()] for path in paths)
            return
        for position, stored in enumerate(column_values(rows, task.inputs[0])):
            image = decode(stored, position)
            rgb = image.tobytes()
            if keeper:
                keeper.add(image.size, rgb)
            yield [b"%dx%d" % image.size, rgb]

    def duplicate_keys(self, task: TaskInfo, rows: Dataset) -> Iterator[bytes]:
        return (hashlib.sha256(content).digest() for *_, content in self.contents(task, rows))

    def pixel_keeper(self, task: TaskInfo) -> PixelKeeper | None:
        if task.image and task.image.resize == task.image.size:
            return PixelKeeper(task.train.rows, task.image.size)
        return None

    def decode(self, cell: Any, row: int) -> Any:
        return decode(cell, row)

    def undecode(self, value: Any) -> Any:
        # A bitmap is lossless, and many times quicker to write and read than a PNG.
        return saved_as(value, "BMP")

    def encoder(self, task: TaskInfo, files: Files, config: Any, max_length: int | None) -> Encoder:
        from transformers import AutoImageProcessor

        from hard_bench.kinds.image_examples import processed_images

        processor = AutoImageProcessor.from_pretrained(files.path, **files.where)
        encode = partial(processed_images, column=task.inputs[0], processor=processor)
        return Encoder(processor, encode)

    def image_columns(self, task: TaskInfo) -> Sequence[str]:
        return task.inputs


def image_name(path: str) -> str:
    """What identifies an ImageNet image, in a folder and on the Hub alike."""
    return _CLASS_SUFFIX.sub("", PurePath(path).stem)
