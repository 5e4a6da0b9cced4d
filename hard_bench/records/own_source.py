"""The records of a user's data: what its import found, and every row as it was read."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

import pyarrow as pa
import pyarrow.parquet as pq

from hard_bench.catalog.task import Frozen, Task
from hard_bench.records.files import replacing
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

    columns: tuple[str, ...]
    label: int
    # The columns that held class ids, with the names in the order of the ids. Cells hold the names.
    class_names: dict[int, tuple[str, ...]] = {}
    dialect: Dialect = Dialect()


@dataclass(frozen=True)
class OriginalRows:
    """A dataset's rows in their own order. `places` and each of `cells` have an entry for each."""

    header: OriginalHeader
    places: pa.Table
    cells: list[pa.ChunkedArray]

    def write(self, path: Path) -> None:
        table = self.places
        for position, column in enumerate(self.cells):
            table = table.append_column(str(position), column)
        table = table.replace_schema_metadata(self.header.as_header())
        with replacing(path) as draft:
            pq.write_table(table, draft, compression="zstd", write_page_checksum=True)

    @classmethod
    def read(cls, path: Path, with_cells: bool = True) -> Self:
        with opened_parquet(path, import_again(path.parents[1].name, path)) as file:
            header = OriginalHeader.header_of(file, path)
            own = [str(position) for position in range(len(header.columns))] if with_cells else []
            table = file.read([*PLACES.names, *own])
            return cls(header, table.select(PLACES.names), [table[name] for name in own])
