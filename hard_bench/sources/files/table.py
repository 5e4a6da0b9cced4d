"""The one shape that every reader gives, and how much it may hold."""

import json
import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, time
from pathlib import Path
from typing import Any, Self

from hard_bench.errors import HardBenchError
from hard_bench.progress import listed
from hard_bench.records.own_source import Dialect
from hard_bench.same_text import caseless

_SAMPLE_ROWS = 2000
# JSON can spell half of an emoji, which nothing can store.
_HALF_CHARACTER = re.compile("[\ud800-\udfff]")
# Arrow addresses a column's bytes with 32 bits.
MOST_BYTES = 2_000_000_000
MOST_CELL_CHARACTERS = 10_000_000
MOST_COLUMNS = 2_000


def column_key(name: str) -> str:
    """What is left of a column's name without case, spaces, `_` and `-`."""
    return re.sub(r"[\s_\-\ufeff\u200b]+", "", caseless(name))


def cell_text(value: object) -> str:
    """A typed value as a CSV file would hold it. A missing one is empty."""
    if isinstance(value, str):
        return value if value.isascii() else _HALF_CHARACTER.sub("\ufffd", value)
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e16:
        return str(int(value))
    if isinstance(value, bool | list | dict):
        return cell_text(json.dumps(value, ensure_ascii=False, default=str))
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, datetime) and value.time() == time():
        return str(value.date())
    return str(value)


@dataclass(frozen=True, eq=False)
class FileTable:
    """A user's table as strings, with each row's place in the file.

    Every row is as wide as the header. A missing value is an empty string.
    """

    path: Path
    header: tuple[str, ...]
    rows: list[tuple[str, ...]]
    # Where each row starts in the file, counted in `unit`s from 1. An image is a file of its own.
    lines: Sequence[int]
    unit: str = "line"
    blank_rows: int = 0
    # What the reader decided or passed over, which the user should be told.
    notes: tuple[str, ...] = ()
    # By column: the names that its ids stand for, and its images, as bytes or as files.
    class_names: dict[int, tuple[str, ...]] = field(default_factory=dict)
    images: dict[int, Sequence[bytes | Path | None]] = field(default_factory=dict)
    # By column: the values before they became text, as a list or an Arrow column. CSV has none.
    typed: dict[int, Any] = field(default_factory=dict)
    # Each row's file, if the table was joined from several.
    files: Sequence[str] = ()
    dialect: Dialect = field(default_factory=Dialect)

    def __post_init__(self) -> None:
        for index, row in enumerate(self.rows):
            if max(map(len, row), default=0) > MOST_CELL_CHARACTERS:
                raise HardBenchError(
                    f"{self.where(index)} has a cell of more than the limit of "
                    f"{MOST_CELL_CHARACTERS:,} characters. Shorten it, or remove the row."
                )

    def find(self, *names: str) -> int | None:
        """The position of the first of these columns that the table has."""
        for name in names:
            alike = [i for i, own in enumerate(self.header) if column_key(own) == column_key(name)]
            found = [i for i in alike if self.header[i] == name] or alike
            if len(found) > 1:
                raise HardBenchError(
                    f"{self.path} has {len(found)} columns named {name}. Rename or remove one."
                )
            if found:
                return found[0]
        return None

    def require(self, *names: str) -> int:
        if (found := self.find(*names)) is None:
            raise HardBenchError(f"{self.path} has no column {names[0]}. {self.column_list}")
        return found

    def require_each(self, given: Iterable[str]) -> list[int]:
        """The positions of the given columns. An item is one name, or several with commas."""
        names = []
        for item in given:
            parts = [part.strip() for part in item.split(",") if part.strip()]
            names += parts if parts and self.find(item) is None else [item]
        return list(map(self.require, names))

    @property
    def column_list(self) -> str:
        return f"Its columns are: {listed(self.header, 40)}."

    def values(self, column: int) -> list[str]:
        return [row[column] for row in self.rows]

    def sample(self, column: int) -> list[str]:
        """A column's filled cells from all over the table, which may be sorted by label."""
        rows = self.rows[:: max(len(self.rows) // _SAMPLE_ROWS, 1)]
        return [cell for row in rows if (cell := row[column].strip())]

    def file_of(self, row: int) -> str:
        return self.files[row] if self.files else self.path.name

    def where(self, row: int) -> str:
        file = self.file_of(row)
        return file if self.unit == "image" else f"{file}, {self.unit} {self.lines[row]}"

    def noting(self, *notes: str) -> Self:
        """A copy with these notes before its own."""
        return replace(self, notes=(*notes, *self.notes)) if notes else self


def require_size(size: int, what: str) -> None:
    if size > MOST_BYTES:
        raise HardBenchError(
            f"{what} holds more than the limit of {MOST_BYTES / 1e9:g} GB. Use a part of it."
        )


def tidy_header(names: Sequence[str], path: Path) -> tuple[str, ...]:
    """The columns' names without stray spaces. A column that has none is called by its number."""
    if len(names) > MOST_COLUMNS:
        raise HardBenchError(
            f"{path} has more than the limit of {MOST_COLUMNS:,} columns. "
            "Save it with one row for each example, and only the columns that you need."
        )
    return tuple(" ".join(name.split()) or f"column_{i + 1}" for i, name in enumerate(names))
