"""Tables as people save them, each read into a header and rows of strings."""

import re
from collections.abc import Iterable
from pathlib import Path

from hard_bench.errors import HardBenchError
from hard_bench.sources.files.arrow import ARROW_STARTS, read_arrow
from hard_bench.sources.files.delimited import read_delimited, read_lines
from hard_bench.sources.files.excel import read_workbook
from hard_bench.sources.files.json_rows import is_json, read_json
from hard_bench.sources.files.table import FileTable, column_key, require_size
from hard_bench.sources.files.text import compression_of, decode_text, decompress, unpacked_name

__all__ = ["FileTable", "column_key", "read_table"]

_ZIP = b"PK\x03\x04"
# As a table is copied out of a chat or a README.
_FENCED = re.compile(r"```\w*(\r?\n.*\n)```\s*", re.DOTALL)
_UNREAD = {
    b"\xd0\xcf\x11\xe0": "an old or password-protected workbook. Save it as plain .xlsx or as CSV",
    b"%PDF": "a PDF. Save its table as CSV",
    b"\x89PNG": "one image. For images, give a folder that holds a folder for each label",
    b"\xff\xd8\xff": "one image. For images, give a folder that holds a folder for each label",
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
    try:
        require_size(path.stat().st_size, str(path))
        with path.open("rb") as file:
            start = file.read(10)
            if start.startswith(_ZIP):
                return read_workbook(path, sheet, wanted)
            if sheet is not None:
                raise HardBenchError(f"{path} is not an Excel workbook. Leave out --sheet.")
            if start.startswith(ARROW_STARTS):
                return read_arrow(path, start)
            compression = compression_of(start)
            data = decompress(path, compression) if compression else start + file.read()
    except OSError as error:
        raise HardBenchError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    is_tar = data.startswith((b"ustar\0", b"ustar  \0"), 257)
    if is_tar or data.startswith((_ZIP, *ARROW_STARTS)) or compression_of(data[:10]):
        raise HardBenchError(f"{path} is an archive. Unpack it first.")
    for magic, fault in _UNREAD.items():
        if data.startswith(magic):
            raise HardBenchError(f"{path} is {fault}.")
    text, dialect, notes = decode_text(data, path, encoding)
    if fenced := _FENCED.fullmatch(text):
        text = fenced[1]
    if is_json(text, unpacked_name(path)):
        return read_json(text, path, wanted).noting(*notes)
    if line_format is not None:
        return read_lines(text, path, line_format).noting(*notes)
    return read_delimited(text, path, wanted, separator, quoting, dialect).noting(*notes)
