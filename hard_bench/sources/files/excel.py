"""Excel workbooks. A formula is read as the value that was saved with it."""

import warnings
import zipfile
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice, tee
from pathlib import Path
from typing import Any

from hard_bench.errors import HardBenchError, explained
from hard_bench.progress import listed
from hard_bench.sources.files.header import table_from_grid
from hard_bench.sources.files.table import FileTable, cell_text, column_key, require_size

_SAMPLE_ROWS = 100


def read_workbook(path: Path, sheet: str | None, expect: frozenset[str]) -> FileTable:
    """Reads the named sheet of a workbook, or else the one that holds a table."""
    from openpyxl import load_workbook

    with explained(f"{path} cannot be read as an Excel workbook", "Save it again, or as CSV."):
        with zipfile.ZipFile(path) as archive:
            size = sum(part.file_size for part in archive.infolist())
            require_size(size, f"Unpacked, {path}", at_once=True, fix="Save it as CSV.")
            if not any(name.endswith("workbook.xml") for name in archive.namelist()):
                raise HardBenchError(
                    f"{path} is an archive, but no Excel workbook. "
                    "Unpack it, or if it is a spreadsheet, save it as .xlsx or as CSV."
                )
        # Given a path, openpyxl would go by its extension. Its warnings are about styles.
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            book = load_workbook(file, read_only=True, data_only=True)
            chosen = _likeliest(book, path, expect) if sheet is None else _named(book, sheet, path)
            table = _read_sheet(chosen, path, expect)
    return table.noting(f"read the sheet {chosen.title}") if len(book.worksheets) > 1 else table


def _read_sheet(sheet: Any, path: Path, expect: frozenset[str]) -> FileTable:
    errors: list[int] = []
    values, copies = tee(_rows(sheet, errors))
    grid = ((number, list(map(cell_text, row))) for number, row in copies)
    table = table_from_grid(grid, path, expect, "row")
    kept = set(table.lines)
    width = len(table.header)
    typed = [(*row, *[None] * width)[:width] for number, row in values if number in kept]
    if errors:
        table = table.noting(f"took errors such as #N/A for empty cells, in row {listed(errors)}")
    return replace(table, typed=typed)


def _named(book: Any, name: str, path: Path) -> Any:
    for sheet in sorted(book.worksheets, key=lambda each: each.title != name):
        if column_key(sheet.title) == column_key(name):
            return sheet
    titles = listed([sheet.title for sheet in book.worksheets], 40)
    raise HardBenchError(f"{path} has no sheet {name}. Its sheets are: {titles}.")


def _likeliest(book: Any, path: Path, expect: frozenset[str]) -> Any:
    """The only visible sheet with a table, or else the only one with the expected columns."""

    def table_score(sheet: Any) -> tuple[int, bool]:
        top = islice(_rows(sheet, []), _SAMPLE_ROWS)
        rows = [list(filter(None, map(cell_text, row))) for _, row in top]
        known = max((sum(column_key(cell) in expect for cell in row) for row in rows), default=0)
        return min(known, 2), sum(len(row) > 1 for row in rows) > 1

    visible = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
    scores = [table_score(sheet) for sheet in visible]
    best = [sheet for sheet, score in zip(visible, scores, strict=True) if score == max(scores)]
    if len(best) > 1 and any(max(scores)):
        raise HardBenchError(
            f"{path} has several sheets with tables: {listed([s.title for s in best], 40)}. "
            "Choose one with --sheet, or save it as a file of its own."
        )
    return (best or book.worksheets)[0]


def _rows(sheet: Any, errors: list[int]) -> Iterator[tuple[int, list[Any]]]:
    """Each row's number and values. A row with an error, such as #N/A, is added to `errors`."""
    from openpyxl.utils.escape import unescape

    # Some programs state a size that is too small, and openpyxl would stop there.
    sheet.reset_dimensions()
    for number, row in enumerate(sheet.iter_rows(), 1):
        if any(cell.data_type == "e" for cell in row):
            errors.append(number)
        values = [None if cell.data_type == "e" else cell.value for cell in row]
        yield number, [unescape(v) if isinstance(v, str) else v for v in values]
