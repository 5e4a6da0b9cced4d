"""The records of a user's data: what its import found, and every row as it was read."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal, Self

import pyarrow as pa
import pyarrow.parquet as pq

from hard_bench.catalog.task import Frozen, Task
from hard_bench.records.files import replacing
from hard_bench.records.tables import memory_mapped, write_pieces
from hard_bench.records.versioned import Record, opened_parquet
from hard_bench.records.workspace import Workspace

SOURCE_RECORD = "source.json"


class Finding(Frozen):
    """One kind of thing that an import left out or found odd, with its count."""

    kind: str
    count: int
    # Where in the user's data, or which labels. A long list is cut short.
    places: tuple[str, ...] = ()


class SourceRecord(Record):
    """Describes one import. It lies in `sources/<task>/<revision>/`, beside its tables."""

    # From 2 on, the tables may be Arrow files.
    format_version: int = 2
    task: Task
    # The task's latest import has the highest.
    serial: int
    sha256: dict[str, str]
    rows_read: int
    notes: tuple[str, ...] = ()
    findings: tuple[Finding, ...] = ()


def import_again(task: str, stored_in: Path) -> str:
    """The fix for an import that is lost or damaged."""
    command = Workspace.holding(stored_in).command("regenerate", "PATH", "--name", task)
    return f"Import it again with: {command}"


def import_folders(source_dir: Path) -> list[Path]:
    """A task's finished imports. The record is written last."""
    return sorted(path.parent for path in source_dir.glob(f"[!.]*/{SOURCE_RECORD}"))


# It lies beside the source record. The revision is no hash of it, so a row that is left out, or a
# row that moves to another line, makes no new task.
ORIGINAL_ROWS = "original.parquet"
PLACES = pa.schema(
    [
        # The file's name, and where the row starts in it, in lines or rows from 1. An image in a
        # class folder has its path and no line.
        ("file", pa.string()),
        ("unit", pa.string()),
        ("line", pa.int64()),
        # The row's split and its position there, or else why it was left out.
        ("split", pa.string()),
        ("row", pa.int64()),
        ("left_out", pa.string()),
    ]
)
# The column with each row's text, if the rows came as JSON.
OBJECTS = "object"
# The reason in `left_out` for a row that has nothing wrong with it.
TEST_COPY = "copy of a test row"


class Dialect(Frozen):
    """How a CSV file was saved, so that a cleaned copy can be saved the same way."""

    separator: str = ","
    # Which cells have quotes around them: those that need them, all, or none.
    quoting: Literal["minimal", "all", "none"] = "minimal"
    line_end: str = "\r\n"
    encoding: str = "utf-8"
    has_bom: bool = False


class OriginalHeader(Record):
    """The user's own columns. Two may share a name, so they are known by position."""

    # From 2 on, rows that came as JSON are kept whole, and their cells are null but for a label.
    format_version: int = 2
    columns: tuple[str, ...]
    label: int
    # The columns that held class ids, with the names in the order of the ids. Cells hold the names.
    class_names: dict[int, tuple[str, ...]] = {}
    dialect: Dialect = Dialect()
    # The columns that a flag named as paths into the user's own.
    inner: tuple[str, ...] = ()
    # Where the test set came apart: by split, the columns that only the other's file has.
    absent: dict[str, tuple[int, ...]] = {}


@dataclass(frozen=True)
class OriginalRows:
    """A dataset's rows in their own order. `places` and each of `cells` have an entry for each."""

    header: OriginalHeader
    places: pa.Table
    cells: list[pa.ChunkedArray]
    objects: pa.ChunkedArray | None = None

    @staticmethod
    def write(path: Path, pieces: Iterable[pa.Table]) -> None:
        """Writes tables of `PLACES` and the cells, by position, whose metadata is the header."""
        options = {"compression": "zstd", "write_page_checksum": True, "write_statistics": False}
        with replacing(path) as draft:
            write_pieces(pieces, partial(pq.ParquetWriter, draft, **options))

    @classmethod
    def read(cls, path: Path, with_cells: bool = True) -> Self:
        with opened_parquet(path, import_again(path.parents[1].name, path)) as file:
            header = OriginalHeader.header_of(file, path)
            names, groups = None if with_cells else PLACES.names, range(file.num_row_groups)
            table = memory_mapped(file.read_row_group(group, names) for group in groups)
            cells = [table[str(i)] for i in range(len(header.columns))] if with_cells else []
            objects = table[OBJECTS] if OBJECTS in table.column_names else None
            return cls(header, table.select(PLACES.names), cells, objects)
