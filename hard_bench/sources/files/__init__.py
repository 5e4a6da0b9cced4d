"""Tables as people save them, each read into a header and rows of strings."""

import re
from collections.abc import Iterable
from pathlib import Path

from hard_bench.errors import HardBenchError
from hard_bench.records.files import reading
from hard_bench.sources.files.arrow import ARROW_STARTS, read_arrow
from hard_bench.sources.files.delimited import read_delimited, read_lines
from hard_bench.sources.files.excel import read_workbook
from hard_bench.sources.files.json_rows import is_json, read_json
from hard_bench.sources.files.table import FileTable, column_key, require_size
from hard_bench.sources.files.text import decode_text, read_unpacked, unpacked_name

__all__ = ["FileTable", "column_key", "read_table"]

# As a table is copied out of a chat or a README.
_FENCED = re.compile(r"```\w*(\r?\n.*\n)```\s*", re.DOTALL)
# By how a file starts, once it is unpacked.
_UNREAD = {
    rb"PK\x03\x04|PAR1|ARROW1|\xff{4}|.{257}ustar( *)\0": "an archive. Unpack it first",
    rb"\xd0\xcf\x11\xe0": "an old or password-protected workbook. Save it as plain .xlsx or as CSV",
    rb"%PDF": "a PDF. Save its table as CSV",
    rb"\x89PNG|\xff\xd8\xff": "one image. For images, give a folder with a folder for each label",
}


def read_table(
    path: Path,
    sheet: str | None = None,
    expect: Iterable[str] = (),
    encoding: str | None = None,
    separator: str | None = None,
    line_format: str | None = None,
    quoting: str | None = None,
) -> FileTable:
    """Reads a CSV, JSON, Excel, Parquet or Arrow file, whose content decides its format.

    `expect` names columns that help to find the header. A text file may be compressed, and its
    `encoding` may be stated, with its `separator` and `quoting` or else its `line_format`.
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
            return read_arrow(path, start)
        data = read_unpacked(path, start)
    for magic, fault in _UNREAD.items():
        if re.match(magic, data, re.DOTALL):
            raise HardBenchError(f"{path} is {fault}.")
    text, dialect, notes = decode_text(data, path, encoding)
    if fenced := _FENCED.fullmatch(text):
        text = fenced[1]
    if is_json(text, unpacked_name(path)):
        return read_json(text, path, wanted).noting(*notes)
    if line_format is not None:
        return read_lines(text, path, line_format).noting(*notes)
    return read_delimited(text, path, wanted, separator, quoting, dialect).noting(*notes)
