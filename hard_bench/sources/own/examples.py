"""A table's usable rows. Every other row is counted, with its reason."""

import hashlib
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from hard_bench.errors import HardBenchError
from hard_bench.progress import counted, progress
from hard_bench.same_text import text_key
from hard_bench.sources.files import FileTable
from hard_bench.sources.files.table import require_size
from hard_bench.sources.own.columns import Columns
from hard_bench.sources.own.findings import Findings
from hard_bench.sources.own.image_names import require_images, require_texts
from hard_bench.sources.own.labels import count_minus_ones, written_labels
from hard_bench.sources.own.options import OwnOptions
from hard_bench.sources.own.pictures import (
    MOST_PIXELS,
    Picture,
    ValueRanges,
    is_too_large,
    read_pictures,
    value_ranges,
)
from hard_bench.sources.own.spool import Spool

_STRAIGHT = str.maketrans("‘’“”–—", "''\"\"--", "\u200b\ufeff")
_LINE_END = re.compile(r"\r\r?\n|\r")
_TRIED_IMAGES = 100
_TOTALS = ("total", "totals", "grand total", "sum")


@dataclass(frozen=True, slots=True)
class Example:
    """One usable row of a user's table, with its label as it was written."""

    table: FileTable
    row: int
    # Texts, one image in a spool, or a prompt and its answer.
    inputs: tuple[Any, ...]
    label: str
    # The same for duplicates.
    key: bytes
    # Its place in the draw of the held-out rows.
    draw: bytes
    shorter_side: int = 0

    @property
    def place(self) -> str:
        return _place(self.table, self.row)


def read_examples(
    tables: Sequence[tuple[FileTable, Columns]], options: OwnOptions, findings: Findings
) -> list[list[Example]]:
    """Each table's rows that have an input and a label. The others are added to `findings`."""
    sample: list[bytes | Path] = []
    for table, columns in tables:
        column = columns.inputs[0]
        if not columns.is_image:
            if len(columns.inputs) == 1:
                require_texts(table, column, bool(options.text), findings)
            continue
        if column not in table.images:
            require_images(table, column, findings)
        rows = range(0, len(table.rows), max(len(table.rows) // _TRIED_IMAGES, 1))
        sample += filter(None, (_image(table, row, column) for row in rows))
    ranges = value_ranges(sample)
    for low, high in ranges.values():
        findings.add("stretched", f"{low:g} to {high:g}", count=0)
    return [_examples(*each, options, ranges, findings) for each in tables]


def _examples(
    table: FileTable, columns: Columns, options: OwnOptions, ranges: ValueRanges, findings: Findings
) -> list[Example]:
    findings.add("blank", count=table.blank_rows)
    labelled: dict[int, str] = {}
    labels = written_labels(table, columns.label, options.keep_minus_one)
    if not options.keep_minus_one:
        _warn_of_minus_one(table, columns.label, labels, findings)
    for row, label in enumerate(labels):
        if row == len(labels) - 1 and labels.count(label) == 1 and _is_total(table.rows[row]):
            findings.add("total", _place(table, row))
        elif label is None:
            findings.add("unlabelled", _place(table, row))
        else:
            labelled[row] = label
    read = partial(_images, ranges=ranges) if columns.is_image else _texts
    examples = list(read(table, columns.inputs, labelled, findings))
    if not examples:
        raise HardBenchError(
            f"{table.path} has no row with both an input and a label.{findings.explain()} "
            "Check --text and --label."
        )
    return examples


def _warn_of_minus_one(
    table: FileTable, column: int, labels: Sequence[str | None], findings: Findings
) -> None:
    """Warns where -1 may be a class: among other numbers, or on more than a few rows."""
    if column in table.class_names and table.unit != "image":
        return
    count = count_minus_ones(table, column)
    is_among_numbers = any(label[-1:].isdecimal() for label in set(labels) if label)
    if count and (is_among_numbers or count >= len(labels) / 20):
        findings.warn(
            f"Left out {counted(count, 'row')} of the {len(labels):,} in {table.path.name}: "
            "the label -1 usually means unlabelled. If it is a class, add --keep-minus-one."
        )


def _is_total(cells: Sequence[str]) -> bool:
    return next((cell for cell in cells if cell.strip()), "").strip(" :").lower() in _TOTALS


def _texts(
    table: FileTable, inputs: Sequence[int], labelled: dict[int, str], findings: Findings
) -> Iterator[Example]:
    for row, label in progress(f"Reading {table.path.name}", labelled.items(), unit="row"):
        cells = (_LINE_END.sub("\n", table.rows[row][i].strip()) for i in inputs)
        texts = tuple(unicodedata.normalize("NFC", cell) for cell in cells)
        if not any(texts):
            findings.add("empty", _place(table, row))
            continue
        yield Example(table, row, texts, label, text_key(texts), draw_of(texts))


def draw_of(texts: Sequence[str]) -> bytes:
    """The hash that decides whether a row is held out.

    Stored tasks' test sets follow from it, so like a fingerprint it can never change.
    """
    plain = (unicodedata.normalize("NFKC", text).translate(_STRAIGHT) for text in texts)
    joined = "\n".join(" ".join(text.casefold().split()) for text in plain)
    return hashlib.sha256(joined.encode()).digest()[:16]


def _images(
    table: FileTable,
    inputs: Sequence[int],
    labelled: dict[int, str],
    findings: Findings,
    ranges: ValueRanges,
) -> Iterator[Example]:
    images: dict[int, bytes | Path] = {}
    for row in labelled:
        if image := _image(table, row, inputs[0]):
            images[row] = image
        else:
            findings.add("empty", _place(table, row))
    _require_within_limits(table, inputs[0], images)
    pictures = read_pictures(list(images.values()), ranges)
    shown = progress(f"Reading {table.path.name}", pictures, total=len(images), unit="image")
    size, spool = 0, Spool()
    for row, picture in zip(images, shown, strict=True):
        if not isinstance(picture, Picture):
            findings.add("unreadable", f"{_image_name(table, row, inputs[0])} ({picture.reason})")
            continue
        require_size(size := size + len(picture.content), str(table.path))
        findings.add("scaled", count=picture.was_scaled)
        findings.add("stretched", count=picture.was_stretched)
        content, digest = (spool.add(picture.content),), picture.digest
        yield Example(table, row, content, labelled[row], digest, digest, picture.shorter_side)


def _require_within_limits(table: FileTable, column: int, images: dict[int, bytes | Path]) -> None:
    """Refuses images that are too large, singly or together.

    It goes by their headers and a sample, because decoding every image can take an hour.
    """
    if (step := len(images) // _TRIED_IMAGES) >= 10:
        tried = read_pictures(list(images.values())[::step], {})
        size = step * sum(len(each.content) for each in tried if isinstance(each, Picture))
        # Halved, so that no error of the estimate refuses data that fits.
        require_size(size // 2, str(table.path))
    for row, image in progress(f"Checking {table.path.name}", images.items(), unit="image"):
        if is_too_large(image):
            raise HardBenchError(
                f"{_image_name(table, row, column)} has more than the limit of {MOST_PIXELS:,} "
                "pixels. Scale it down, or remove it."
            )


def _image_name(table: FileTable, row: int, column: int) -> str:
    return " ".join(filter(None, [_place(table, row), table.rows[row][column]]))


def _image(table: FileTable, row: int, column: int) -> bytes | Path | None:
    if column in table.images:
        return table.images[column][row]
    name = table.rows[row][column].strip().replace("\\", "/")
    return table.path.parent / name if name else None


def _place(table: FileTable, row: int) -> str:
    return table.rows[row][table.require("file")] if table.unit == "image" else table.where(row)
