"""From a grid of cells to a table: finding its header, and passing over what is not data."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from statistics import median

from hard_bench.errors import HardBenchError
from hard_bench.progress import counted, listed
from hard_bench.sources.files.table import FileTable, column_key, tidy_header

_SAMPLE_ROWS = 2000
Cells = Sequence[str]
HEADER_WITHIN = 30
OTHER_LAYOUT = (
    "If a line's columns are parted in another way, tell `regenerate` how, as in --separator @ or "
    "--line-format '__label__{label} {text}'."
)


def table_from_grid(
    grid: Iterable[tuple[int, Cells]], path: Path, expect: frozenset[str], unit: str = "line"
) -> FileTable:
    """Makes a table of numbered rows of cells, without titles, blank rows or repeated headers.

    `expect` holds keys of likely column names.
    """
    filled: list[tuple[int, Cells]] = []
    blank: list[int] = []
    for line, cells in grid:
        if any(cell.strip() for cell in cells):
            filled.append((line, cells))
            if len(filled) <= HEADER_WITHIN:
                tidy_header(cells[: _extent(cells)], path)  # Refuses a wide sheet before its end.
        else:
            blank.append(line)
    if not filled:
        raise HardBenchError(f"{path} is empty. Give a table with a header and rows.")
    start, has_header = _find_start([cells for _, cells in filled[:_SAMPLE_ROWS]], expect)
    first_line, first = filled[start]
    names = first if has_header else [""] * len(first)
    body = filled[start + has_header :]
    kept = list(_without_repeats(first, body, f"{path}, {unit}")) if has_header else body

    # In a sheet a cell is where it is. In text, a cell too many means that the others have moved.
    if unit == "line" and (wide := _moved(names, kept)):
        raise HardBenchError(
            f"{path} has {counted(_extent(first), 'column')} on line {first_line}, but more on "
            f'line {listed(wide)}. Put " around each cell that holds the separator, and write a " '
            f'inside it as "". {OTHER_LAYOUT if _extent(first) == 1 else ""}'.strip()
        )
    width = max([_extent(names), *(_extent(cells) for _, cells in kept)])
    notes = {
        f"passed over {counted(start, unit)} above the table": start,
        "found no header, so the columns are column_1, column_2 and so on": not has_header,
        f"passed over {counted(len(body) - len(kept), 'repeat')} of the header": body != kept,
    }
    return FileTable(
        path,
        tidy_header(_fit(names, width), path),
        [_fit(cells, width) for _, cells in kept],
        [line for line, _ in kept],
        unit,
        blank_rows=sum(first_line < line < filled[-1][0] for line in blank),
        notes=tuple(note for note, applies in notes.items() if applies),
    )


def _without_repeats(
    header: Cells, body: Sequence[tuple[int, Cells]], place: str
) -> Iterator[tuple[int, Cells]]:
    """The rows without the further headers that tables keep when they are joined end to end."""
    names = _folded(header)
    openings = {*names, ""}
    for line, cells in body:
        own = _folded(cells) if cells[0].strip().casefold() in openings else ()
        if own == names:
            continue
        if sorted(own) == sorted(names) and sum(map(bool, names)) > 1:
            raise HardBenchError(
                f"{place} {line}, repeats the header in another order. "
                "Give the rows below it the same order of columns as those above."
            )
        yield line, cells


def _moved(names: Cells, rows: Sequence[tuple[int, Cells]]) -> list[int]:
    """The lines with a cell too many. If the last is empty, only an odd label shows it."""
    lengths = Counter(len(cells) for _, cells in rows)
    usual = max(_extent(names), max(lengths, key=lengths.__getitem__, default=0))
    moved = {line for line, cells in rows if len(cells) > len(names) < _extent(cells)}
    longer = [(line, cells) for line, cells in rows if len(cells) > usual]
    for i in range(usual if longer else 0):
        values = [cells[i].strip().casefold() for _, cells in rows if i < len(cells) <= usual]
        known = {*values, ""}
        if 0 < len(known) - 1 <= sum(map(bool, values)) / 3:
            moved |= {line for line, cells in longer if cells[i].strip().casefold() not in known}
    return sorted(moved)


def _extent(cells: Cells) -> int:
    """The number of cells up to the last one that holds something."""
    extent = len(cells)
    while extent and not cells[extent - 1].strip():
        extent -= 1
    return extent


def _fit(cells: Cells, width: int) -> tuple[str, ...]:
    return (*cells[:width], *[""] * (width - len(cells)))


def _folded(cells: Cells) -> tuple[str, ...]:
    """A row for comparing: without case, spaces around cells, or empty cells at the end."""
    return tuple(cell.strip().casefold() for cell in cells[: _extent(cells)])


def _find_start(rows: Sequence[Cells], expect: frozenset[str]) -> tuple[int, bool]:
    """The table's first row among `rows`, none of which is blank, and whether it is a header.

    A header's names do not come again further down their columns, and a row's label does.
    """
    margin = min(next(i for i, cell in enumerate(row) if cell.strip()) for row in rows)
    rows = [row[margin:] for row in rows]
    top = rows[:HEADER_WITHIN]
    known = [[i for i, cell in enumerate(row) if column_key(cell) in expect] for row in top]
    sizes = [sum(bool(cell.strip()) for cell in row) for row in rows]
    usual = sorted(sizes)[len(sizes) // 2]
    full = [i for i in range(len(top)) if sizes[i] > usual / 2]
    # A title may be a column's name, and a header may come twice.
    distinct = {_folded(row): row for row, n in zip(rows, sizes, strict=True) if n > usual / 2}
    uses = Counter(pair for row in distinct.values() for pair in enumerate(row))
    repeated = [
        {i for i, cell in enumerate(row) if cell.strip() and uses[i, cell] > 1} for row in top
    ]
    data = next((i for i in full if repeated[i]), len(top))
    for i in range(len(top)):
        if len(set(known[i]) - repeated[i]) > 1 or (i <= data and len(known[i]) > 1):
            return i, True
    if data < len(top) and set(known[data]) - repeated[data] and data == full[0]:
        return data, True
    if _is_numbering(top[0]) and _is_names(top[0], rows[1:]):
        return 0, True

    def likeness(i: int) -> tuple[bool, ...]:
        opening = top[i][0].strip()
        remark = opening.startswith("# ") or opening.endswith(":")
        # A row of group names has gaps. So has a header over pandas' index, but only the first.
        whole = data == len(top) or sizes[i] + (not opening) >= usual
        return bool(known[i]), not remark, whole

    # Where the first column is an index, a header of two columns has one name.
    above = [i for i in range(data) if i in full or (known[i] and not top[i][0].strip())]
    if not above:
        return data % len(top), False
    best, last = max(above, key=likeness), above[-1]
    # Under group names or an export's details, the header is the last row that is unlike the rest.
    is_odd = data < len(top) and all(repeated[i] for i in full if i > data)
    is_words = not any(cell.strip()[:1].isdigit() for cell in top[last])
    is_lower = is_odd and is_words and likeness(last) >= likeness(best) and not known[best]
    return last if is_lower and _is_names(top[last], rows[data:]) else best, True


def _is_numbering(row: Cells) -> bool:
    """Whether the row is 0, 1, 2 and so on, as pandas names columns that have no names."""
    names = [cell for cell in row if cell]
    return len(names) > 1 and names == [str(i) for i in range(len(names))]


def _is_names(row: Cells, below: Sequence[Cells]) -> bool:
    """Whether the row has a word or two above a column of far longer texts."""
    for i, cell in enumerate(row):
        texts = sorted((each[i] for each in below if i < len(each) and each[i].strip()), key=len)
        if not cell.strip() or len(texts) < 5:
            continue
        is_short = len(cell.split()) <= 3 and len(cell) < len(texts[len(texts) // 100])
        if is_short and median(len(text.split()) for text in texts) > 4:
            return True
    return False
