"""From a grid of cells to a table: finding its header, and passing over what is not data."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, islice
from pathlib import Path
from statistics import median

from hard_bench.errors import HardBenchError
from hard_bench.progress import counted, listed
from hard_bench.records.spool import mapped
from hard_bench.sources.files.table import FileTable, column_key, spooled, tidy_header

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
    filled = _filled(grid, path)
    top = list(islice(filled, _SAMPLE_ROWS))
    if not top:
        raise HardBenchError(f"{path} is empty. Give a table with a header and rows.")
    start, has_header = _find_start([cells for _, cells, _ in top], expect)
    first_line, first, _ = top[start]
    names = first if has_header else [""] * len(first)
    passed: Counter[str] = Counter()
    # How many rows have each number of cells, and of those each extent.
    shapes: Counter[tuple[int, int]] = Counter()

    def body() -> Iterator[tuple[int, Cells]]:
        folded = _folded(first)
        for line, cells, blanks in chain(top[start + has_header :], filled):
            passed["blank"] += 0 if cells is first else blanks
            if has_header and _is_repeat(cells, folded, f"{path}, {unit} {line}"):
                passed["repeats"] += 1
            else:
                shapes[len(cells), _extent(cells)] += 1
                yield line, cells

    kept, lines = spooled(body(), f"{path.name}, {unit}")
    # In a sheet a cell is where it is. In text, a cell too many means that the others have moved.
    if unit == "line" and (wide := [lines[row] for row in _moved(names, kept, shapes)]):
        raise HardBenchError(
            f"{path} has {counted(_extent(first), 'column')} on line {first_line}, but more on "
            f'line {listed(wide)}. Put " around each cell that holds the separator, and write a " '
            f'inside it as "". {OTHER_LAYOUT if _extent(first) == 1 else ""}'.strip()
        )
    width = max([_extent(names), *(extent for _, extent in shapes)])
    notes = {
        f"passed over {counted(start, unit)} above the table": start,
        "found no header, so the columns are column_1, column_2 and so on": not has_header,
        f"passed over {counted(passed['repeats'], 'repeat')} of the header": passed["repeats"],
    }
    return FileTable(
        path,
        tidy_header(_fit(names, width), path),
        mapped(partial(_fit, width=width), kept),
        lines,
        unit,
        blank_rows=passed["blank"],
        notes=tuple(note for note, applies in notes.items() if applies),
        spool=kept,
    )


def _filled(grid: Iterable[tuple[int, Cells]], path: Path) -> Iterator[tuple[int, Cells, int]]:
    """The rows that hold something, each with the number of blank rows just above it."""
    blanks = count = 0
    for line, cells in grid:
        if not any(map(str.strip, cells)):
            blanks += 1
            continue
        if (count := count + 1) <= HEADER_WITHIN:
            tidy_header(cells[: _extent(cells)], path)  # Refuses a wide sheet before its end.
        yield line, cells, blanks
        blanks = 0


def _is_repeat(cells: Cells, names: tuple[str, ...], place: str) -> bool:
    """Whether a row is one of the headers that tables keep when they are joined end to end."""
    own = _folded(cells) if cells[0].strip().casefold() in (*names, "") else ()
    if own != names and sorted(own) == sorted(names) and sum(map(bool, names)) > 1:
        raise HardBenchError(
            f"{place}, repeats the header in another order. "
            "Give the rows below it the same order of columns as those above."
        )
    return own == names


def _moved(names: Cells, rows: Sequence[Cells], shapes: Counter[tuple[int, int]]) -> list[int]:
    """The rows with a cell too many. If the last is empty, only an odd label shows it."""
    lengths: Counter[int] = Counter()
    for (length, _), count in shapes.items():
        lengths[length] += count
    usual = max(_extent(names), max(lengths, key=lengths.__getitem__, default=0))
    if all(length <= usual and extent <= len(names) for length, extent in shapes):
        return []
    moved = {row for row, cells in enumerate(rows) if len(names) < _extent(cells)}
    longer = [row for row, cells in enumerate(rows) if len(cells) > usual]

    def key(cell: str) -> int:
        return hash(cell.strip().casefold())

    for i in range(usual if longer else 0):
        uses = Counter(key(cells[i]) for cells in rows if i < len(cells) <= usual)
        del uses[key("")]
        if 0 < len(uses) <= uses.total() / 3:
            moved |= {row for row in longer if rows[row][i].strip() and not uses[key(rows[row][i])]}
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
