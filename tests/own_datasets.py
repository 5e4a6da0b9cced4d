"""Small datasets of a user's own, written in the ways that people save them."""

import csv
import io
import random
from pathlib import Path

import numpy as np
import pyarrow as pa
from PIL import Image
from standins import WORDS

from hard_bench.sources.own.importing import import_data
from hard_bench.sources.own.options import OwnOptions


def text_rows(count=40, seed=0, labels=("no", "yes")):
    """Different texts, whose first word gives the label away."""
    rng = random.Random(seed)
    return [
        [" ".join([WORDS[i % len(labels)], *rng.choices(WORDS, k=8)]), labels[i % len(labels)]]
        for i in range(count)
    ]


def delimited(rows, separator=",", **options):
    buffer = io.StringIO()
    csv.writer(buffer, delimiter=separator, lineterminator="\n", **options).writerows(rows)
    return buffer.getvalue()


def write(name, content):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def write_csv(name, rows, header=("text", "label")):
    return write(name, delimited([header, *rows]))


def noise(seed, size=8):
    return Image.fromarray(np.random.default_rng(seed).integers(0, 256, (size, size, 3), np.uint8))


def image_bytes(image, format="PNG", **options):
    buffer = io.BytesIO()
    image.save(buffer, format, **options)
    return buffer.getvalue()


def write_images(root, folders, each=5, seed=0):
    for f, folder in enumerate(folders):
        for i in range(each):
            write(Path(root, folder, f"{i}.png"), image_bytes(noise([seed, f, i])))
    return Path(root)


def imported(source, **options):
    return import_data(str(source), "mine", OwnOptions(**options))


def found(data):
    return {finding.kind: finding for finding in data.findings}


def labelled(data, column, splits=("train", "test")):
    """Each row's value in `column`, with its label's name."""
    return [
        (row[column], data.task.labels[row["label"]])
        for split in splits
        for row in data.tables[split].to_pylist()
    ]


def places(data):
    """The table that says where each row was in its file, and what became of it."""
    return pa.concat_tables(data.original())
