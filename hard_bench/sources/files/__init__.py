"""Tables as people save them, each read into a header and rows of strings."""

from collections.abc import Iterable
from functools import partial
from pathlib import Path

from hard_bench.errors import HardBenchError
from hard_bench.records.files import reading
from hard_bench.sources.files.arrow import ARROW_STARTS, read_arrow
from hard_bench.sources.files.delimited import read_delimited, read_lines
from hard_bench.sources.files.excel import read_workbook
from hard_bench.sources.files.json_rows import is_json, read_json
from hard_bench.sources.files.table import FileTable, column_key, require_size
from hard_bench.sources.files.text import Text, open_unpacked, unpacked_name

__all__ = ["FileTable", "column_key", "read_table"]


def read_table(
    path: Path,
    sheet: str | None = None,
    expect: Iterable[str] = (),
    encoding: str | None = None,
    separator: str | None = None,
    line_format: str | None = None,
    quoting: str | None = None,
    most_rows: int | None = None,
    skips_broken: bool = False,
) -> FileTable:
    """Reads a CSV, JSON, Excel, Parquet or Arrow file, whose content decides its format.

    `expect` names columns that help to find the header. A text file may be compressed, and its
    `encoding` may be stated, with its `separator` and `quoting` or else its `line_format`.
    Reading may stop after `most_rows`. With `skips_broken`, a bad line of JSON is only listed.
    """
    wanted = frozenset(map(column_key, expect))
    with reading(path, "Check the path."):
        require_size(path.stat().st_size, str(path))
        with path.open("rb") as file:
            start = file.read(10)
        if start.startswith(b"PK\x03\x04"):
            return read_workbook(path, sheet, wanted)
        if sheet is not None:
            raise HardBenchError(f"{path} is not an Excel workbook. Leave out --sheet.")
        if start.startswith(ARROW_STARTS):
            return read_arrow(path, start, most_rows)
    text = Text(path, partial(open_unpacked, path), encoding, most_rows)
    if is_json(text.start, unpacked_name(path)):
        table = read_json(text, wanted, skips_broken)
    elif line_format is not None:
        table = read_lines(text, line_format)
    else:
        table = read_delimited(text, wanted, separator, quoting)
    return table.noting(*text.notes)
