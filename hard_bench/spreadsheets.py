"""Writes a table as CSV or as a workbook, so that a spreadsheet takes no cell for a formula."""

import csv
import io
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import date
from itertools import chain
from pathlib import Path
from typing import Any

from hard_bench.errors import first_line
from hard_bench.progress import progress

Cells = Sequence[str | int | float | date]

# With the header.
MOST_ROWS = 1_048_576
# An apostrophe is in the list so that `unescaped` can tell ours from the text's own.
_FORMULA_START = re.compile(r"\s*[=+\-@＝＋－＠']|[\t\r]")
_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
# Excel reads `_x0041_` as the character of that number.
_CHARACTER_CODE = re.compile("_(?=x[0-9A-Fa-f]{4}_)")
_LONGEST_CELL = 32_767
_MOST_DIGITS = 15
_PICTURE_PIXELS = 96
_POINTS_PER_PIXEL = 0.75


def needs_escaping(cell: str) -> bool:
    return bool(_FORMULA_START.match(cell))


def looks_like_a_formula(cell: str) -> bool:
    return needs_escaping(cell) and not cell.lstrip().startswith("'")


def is_too_much_for_a_cell(text: str) -> bool:
    """Whether a workbook would have to cut the text, or replace some of its characters."""
    return len(text) > _LONGEST_CELL or bool(_NOT_IN_XML.search(text))


def escaped(cell: str) -> str:
    return f"'{cell}" if needs_escaping(cell) else cell


def unescaped(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA_START.match(cell[1:]) else cell


def write_csv(path: Path, header: Sequence[str], lines: Iterable[Cells]) -> None:
    """Writes a CSV for a spreadsheet. No text is longer than a cell takes."""
    end = _LONGEST_CELL - 1
    # Without the byte order mark, Excel reads the file in the system's old encoding.
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.writer(file, quoting=csv.QUOTE_ALL)
        for cells in chain([header], lines):
            writer.writerow(escaped(c[:end]) if isinstance(c, str) else c for c in cells)


def write_workbook(
    path: Path,
    widths: Mapping[str, int],
    lines: Sequence[Cells],
    choices: Mapping[str, Sequence[str]],
    picture: Callable[[int], bytes] | None = None,
    title: str = "verdicts",
) -> None:
    """Writes a workbook of one sheet, whose header is the keys of `widths`.

    A column in `choices` gets a menu. `picture` gives a line's PNG, for the second column.
    """
    from openpyxl import Workbook
    from openpyxl.styles import Font
    from openpyxl.utils import get_column_letter
    from openpyxl.worksheet.datavalidation import DataValidation

    book = Workbook(write_only=True)
    sheet = book.create_sheet(title)
    sheet.freeze_panes = "A2"
    for column, (name, width) in enumerate(widths.items(), start=1):
        letter = get_column_letter(column)
        sheet.column_dimensions[letter].width = width
        if name in choices:
            menu = DataValidation("list", f'"{",".join(choices[name])}"', allow_blank=True)
            menu.add(f"{letter}2:{letter}{len(lines) + 2}")
            sheet.data_validations.append(menu)
    make_cell = _cell_maker(sheet)
    header = [make_cell(name) for name in widths]
    for cell in header:
        cell.font = Font(bold=True)
    # In memory, because a zip file that meets a full disk fails again as it is closed.
    content = io.BytesIO()
    with _scratch_file_of(sheet):
        sheet.append(header)
        for line, cells in enumerate(progress("Writing", lines, unit="row"), start=1):
            if picture:
                sheet.row_dimensions[line + 1].height = _PICTURE_PIXELS * _POINTS_PER_PIXEL + 4
                sheet.add_image(_placed(picture(line - 1), line))
            sheet.append([make_cell(value) for value in cells])
        book.save(content)
    path.write_bytes(content.getvalue())


@contextmanager
def _scratch_file_of(sheet: Any) -> Iterator[None]:
    """openpyxl writes a sheet to the system's temporary folder first, which may be full."""
    try:
        yield
    except Exception as error:
        # Left open, the file would fail once more, with a traceback, as Python exits.
        with suppress(Exception):
            sheet.close()
        # lxml has an error of its own for a failed write.
        if isinstance(error, OSError) or type(error).__name__ == "SerialisationError":
            raise OSError(f"{tempfile.gettempdir()} has no room ({first_line(error)})") from error
        raise


def _cell_maker(sheet: Any) -> Callable[[str | int | float | date], Any]:
    from openpyxl.cell import WriteOnlyCell
    from openpyxl.styles import Alignment

    wrapped = Alignment(wrap_text=True, vertical="center")

    def make(value: str | int | float | date) -> Any:
        # A spreadsheet would round a long id.
        if isinstance(value, int) and abs(value) >= 10**_MOST_DIGITS:
            value = str(value)
        cell = WriteOnlyCell(sheet, None if isinstance(value, str) else value)
        cell.alignment = wrapped
        if isinstance(value, str):
            # The text format also keeps what is typed here from becoming a number or a date.
            cell.number_format = "@"
            if value:
                cell.value = _CHARACTER_CODE.sub("_x005F_", _NOT_IN_XML.sub("\ufffd", value))
                cell.data_type = "s"
        return cell

    return make


def _placed(png: bytes, line: int) -> object:
    """Tied to its cell at both corners, so that it follows a sort or a filter."""
    from openpyxl.drawing.image import Image
    from openpyxl.drawing.spreadsheet_drawing import AnchorMarker, TwoCellAnchor
    from openpyxl.utils.units import pixels_to_EMU

    image = Image(io.BytesIO(png))
    scale = _PICTURE_PIXELS / max(image.width, image.height)
    right, bottom = (pixels_to_EMU(side * scale) for side in (image.width, image.height))
    corners = AnchorMarker(1, 0, line, 0), AnchorMarker(1, right, line, bottom)
    image.anchor = TwoCellAnchor("twoCell", *corners)
    return image
