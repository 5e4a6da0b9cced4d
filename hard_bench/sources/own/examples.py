"""The usable rows of texts or images with labels. Every other row is counted, with its reason."""

import os
import re
import tempfile
import unicodedata
import weakref
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

from hard_bench.errors import HardBenchError
from hard_bench.progress import progress
from hard_bench.sources.files import FileTable
from hard_bench.sources.files.table import cell_text, require_size
from hard_bench.sources.own import pictures
from hard_bench.sources.own.columns import Columns
from hard_bench.sources.own.findings import Findings
from hard_bench.sources.own.image_files import images_in, require_texts
from hard_bench.sources.own.labels import written_labels
from hard_bench.sources.own.options import OwnOptions
from hard_bench.sources.own.splitting import Example, copy_key, draw_of, place_of

_LINE_END = re.compile(r"\r\r?\n|\r")
_TRIED_IMAGES = 100
_TOTALS = ("total", "totals", "grand total", "sum")


class _Spool:
    """A temporary file for an import's images, so that its memory does not grow with them."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def add(self, content: bytes) -> Callable[[], bytes]:
        """Keeps an image, and returns the function that reads it back."""
        start = self._file.seek(0, os.SEEK_END)
        self._file.write(content)
        self._file.flush()
        return partial(self._read, start, len(content))

    def _read(self, start: int, size: int) -> bytes:
        self._file.seek(start)
        return self._file.read(size)


def read_examples(
    tables: Sequence[tuple[FileTable, Columns]], options: OwnOptions, findings: Findings
) -> tuple[list[list[Example]], list[str]]:
    """Each table's rows that have an input and a label, and a note on the columns."""
    labelled = [(*each, _labelled_rows(*each, options, findings)) for each in tables]
    table, columns = tables[0]
    used, label = " and ".join(table.header[i] for i in columns.inputs), table.header[columns.label]
    note = f"Columns: {used} for the {columns.form}, and {label} for the label."
    if table.find("completion") == columns.label and not options.label:
        note += f" To score it as an answer, add --completion {label}."
    if columns.form == "text":
        if len(columns.inputs) == 1:
            require_texts(table, columns.inputs[0], bool(options.text))
        return [list(_texts(*each, findings)) for each in labelled], [note]
    images = [images_in(each, own.inputs[0]) for each, own in tables]
    sample = [image for own in images for image in own[:: max(len(own) // _TRIED_IMAGES, 1)]]
    ranges = pictures.value_ranges(list(filter(None, sample)))
    for low, high in ranges.values():
        findings.add("stretched", f"{low:g} to {high:g}", count=0)
    try:
        both = zip(labelled, images, strict=True)
        found = [list(_images(*each, own, ranges, findings)) for each, own in both]
    except OSError as error:
        raise HardBenchError(
            f"Cannot keep the images in a temporary file: {error.strerror or error}. "
            "Free some space, or set TMPDIR to a folder that has room for them."
        ) from error
    return found, [] if table.unit == "image" else [note]


def one_spelling(value: object) -> str:
    """A value's text, with the same line ends and accents whichever system saved it."""
    return unicodedata.normalize("NFC", _LINE_END.sub("\n", cell_text(value)))


def _labelled_rows(
    table: FileTable, columns: Columns, options: OwnOptions, findings: Findings
) -> dict[int, str]:
    labels = dict(enumerate(written_labels(table, columns.label, options)))
    last = len(labels) - 1
    opening = next((cell for cell in table.rows[last] if cell.strip()), "")
    if opening.strip(" :").lower() in _TOTALS and list(labels.values()).count(labels[last]) == 1:
        findings.add("total", place_of(table, last))
        del labels[last]
    for row, label in labels.items():
        if label is None:
            findings.add("unlabelled", place_of(table, row))
    return {row: label for row, label in labels.items() if label is not None}


def _texts(
    table: FileTable, columns: Columns, labels: dict[int, str], findings: Findings
) -> Iterator[Example]:
    for row, label in progress(f"Reading {table.path.name}", labels.items(), unit="row"):
        texts = tuple(_trimmed(one_spelling(table.rows[row][i])) for i in columns.inputs)
        if not any(texts):
            findings.add("empty", table.where(row))
            continue
        draw = draw_of(texts)
        swapped = [copy_key(texts[::-1])] if len(texts) == 2 else []
        yield Example(table, row, texts, label, (copy_key(texts), draw, *swapped), draw)


def _trimmed(text: str) -> str:
    """A text without the padding around it. An indented block, such as code, stays aligned."""
    first, _, rest = text.rstrip().lstrip("\n").partition("\n")
    return f"{first}\n{rest}" if first.strip() and rest[:1] in (" ", "\t") else text.strip()


def _images(
    table: FileTable,
    columns: Columns,
    labels: dict[int, str],
    files: Sequence[bytes | Path | None],
    ranges: pictures.ValueRanges,
    findings: Findings,
) -> Iterator[Example]:
    (column,) = columns.inputs
    images: dict[int, bytes | Path] = {}
    for row in labels:
        if image := files[row]:
            images[row] = image
        else:
            findings.add("empty", place_of(table, row))
    _require_within_limits(table, column, images)
    read = pictures.read_pictures(list(images.values()), ranges)
    shown = progress(f"Reading {table.path.name}", read, total=len(images), unit="image")
    size, spool = 0, _Spool()
    for row, picture in zip(images, shown, strict=True):
        if isinstance(picture, str):
            findings.add("unreadable", f"{_image_name(table, row, column)} ({picture})")
            continue
        require_size(size := size + len(picture.content), str(table.path))
        findings.add("scaled", count=picture.was_scaled)
        findings.add("stretched", count=picture.was_stretched)
        content, digest = (spool.add(picture.content),), picture.digest
        yield Example(table, row, content, labels[row], (digest,), digest, picture.shorter_side)


def _require_within_limits(table: FileTable, column: int, images: dict[int, bytes | Path]) -> None:
    """Refuses images that are too large, singly or together.

    It goes by their headers and a sample, because decoding every image can take an hour.
    """
    if (step := len(images) // _TRIED_IMAGES) >= 10:
        tried = pictures.read_pictures(list(images.values())[::step], {})
        size = step * sum(len(each.content) for each in tried if not isinstance(each, str))
        # Halved, so that no error of the estimate refuses data that fits.
        require_size(size // 2, str(table.path))
    for row, image in progress(f"Checking {table.path.name}", images.items(), unit="image"):
        if pictures.is_too_large(image):
            raise HardBenchError(
                f"{_image_name(table, row, column)} has more than the limit of "
                f"{pictures.MOST_PIXELS:,} pixels. Scale it down, or remove it."
            )


def _image_name(table: FileTable, row: int, column: int) -> str:
    return f"{place_of(table, row)} {table.rows[row][column]}".strip()
