"""The one shape that every reader gives, and how much it may hold."""

import json
import math
import re
from array import array
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, time
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from hard_bench.errors import HardBenchError
from hard_bench.progress import listed
from hard_bench.records.own_source import Dialect
from hard_bench.records.spool import Spool, mapped
from hard_bench.same_text import caseless

_SAMPLE_ROWS = 2000
# JSON can spell half of an emoji, which nothing can store.
_HALF_CHARACTER = re.compile("[\ud800-\udfff]")
MOST_BYTES = 50_000_000_000
# For what cannot be read in pieces, and for images.
MOST_BYTES_AT_ONCE = 2_000_000_000
MOST_CELL_CHARACTERS = 10_000_000
TOO_LONG = f"has a cell of more than the limit of {MOST_CELL_CHARACTERS:,} characters"
MOST_COLUMNS = 2_000
_as_json = json.JSONEncoder(ensure_ascii=False, default=str).encode


def column_key(name: str) -> str:
    """What is left of a column's name without case, spaces, `_` and `-`."""
    return re.sub(r"[\s_\-\ufeff\u200b]+", "", caseless(name))


def cell_text(value: object) -> str:
    """A typed value as a CSV file would hold it. A missing one is empty."""
    if isinstance(value, str):
        try:
            value.encode()
        except UnicodeEncodeError:
            return _HALF_CHARACTER.sub("\ufffd", value)
        return value
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e16:
        return str(int(value))
    if isinstance(value, bool | list | dict):
        return cell_text(_as_json(value))
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, datetime) and value.time() == time():
        return str(value.date())
    return str(value)


@dataclass(frozen=True, eq=False)
class FileTable:
    """A user's table as strings, with each row's place in the file.

    Every row is as wide as the header. A missing value is an empty string. The rows lie on disk.
    """

    path: Path
    header: tuple[str, ...]
    rows: Sequence[tuple[str, ...]]
    # Where each row starts in the file, counted in `unit`s from 1. An image is a file of its own.
    lines: Sequence[int]
    unit: str = "line"
    blank_rows: int = 0
    # What the reader decided or passed over, which the user should be told.
    notes: tuple[str, ...] = ()
    # By column: the names that its ids stand for, and its images, as bytes or as files.
    class_names: dict[int, tuple[str, ...]] = field(default_factory=dict)
    images: dict[int, Sequence[bytes | Path | None]] = field(default_factory=dict)
    # Each row's values before they became text, and by column the type that its file states.
    typed: Sequence[Sequence[Any]] = ()
    types: dict[int, Any] = field(default_factory=dict)
    # Each row as its JSON file has it.
    objects: Sequence[str] = ()
    # The columns that are only paths into others, and are not the user's own.
    inner: tuple[str, ...] = ()
    # The rows that could not be read, such as `a.jsonl, line 7 is not valid JSON`.
    broken: Sequence[str] = ()
    # Each row's file, if the table was joined from several.
    files: Sequence[str] = ()
    dialect: Dialect = field(default_factory=Dialect)
    spool: Spool[Any] | None = None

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
        # Equal cells, such as a column's labels, share their memory.
        known: dict[str, str] = {}
        return [known.setdefault(row[column], row[column]) for row in self.rows]

    def sample(self, column: int) -> list[str]:
        """A column's filled cells from all over the table, which may be sorted by label."""
        return [cell for row in self._sampled if (cell := row[column].strip())]

    @cached_property
    def _sampled(self) -> list[tuple[str, ...]]:
        return list(self.rows[:: max(len(self.rows) // _SAMPLE_ROWS, 1)])

    def file_of(self, row: int) -> str:
        return self.files[row] if self.files else self.path.name

    def where(self, row: int) -> str:
        file = self.file_of(row)
        return file if self.unit == "image" else f"{file}, {self.unit} {self.lines[row]}"

    def only(self, rows: Sequence[int]) -> Self:
        """A copy with these of its rows."""

        def of(values: Sequence[Any]) -> Any:
            return mapped(values.__getitem__, rows) if values else ()

        names = ("rows", "lines", "typed", "objects", "files")
        images = {column: of(each) for column, each in self.images.items()}
        return replace(self, images=images, **{name: of(getattr(self, name)) for name in names})

    def noting(self, *notes: str) -> Self:
        """A copy with these notes before its own."""
        return replace(self, notes=(*notes, *self.notes)) if notes else self


def spooled(rows: Iterable[tuple[int, Any]], place: str) -> tuple[Spool[Any], Sequence[int]]:
    """Keeps numbered rows of cells on disk, and gives their numbers. `place` precedes a number."""
    numbers = array("q")

    def checked() -> Iterator[Any]:
        for number, cells in rows:
            if any(type(cell) is str and len(cell) > MOST_CELL_CHARACTERS for cell in cells):
                raise HardBenchError(f"{place} {number} {TOO_LONG}. Shorten it, or remove the row.")
            numbers.append(number)
            yield cells

    return Spool(checked()), numbers


def as_text(values: Iterable[object]) -> tuple[str, ...]:
    return tuple(map(cell_text, values))


def require_size(size: int, what: str, at_once: bool = False, fix: str = "") -> None:
    """Refuses data past the limit, which is lower for what is held `at_once`."""
    most = min(MOST_BYTES, MOST_BYTES_AT_ONCE) if at_once else MOST_BYTES
    if size > most:
        raise HardBenchError(
            f"{what} holds more than the limit of {most / 1e9:g} GB. {fix or 'Use a part of it.'}"
        )


def tidy_header(names: Sequence[str], path: Path) -> tuple[str, ...]:
    """The columns' names without stray spaces. A column that has none is called by its number."""
    if len(names) > MOST_COLUMNS:
        raise HardBenchError(
            f"{path} has more than the limit of {MOST_COLUMNS:,} columns. "
            "Save it with one row for each example, and only the columns that you need."
        )
    return tuple(" ".join(name.split()) or f"column_{i + 1}" for i, name in enumerate(names))
