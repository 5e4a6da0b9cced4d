"""CSV and its kin."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import chain, islice, pairwise
from pathlib import Path

from hard_bench.errors import HardBenchError
from hard_bench.sources.files.header import HEADER_WITHIN, table_from_grid
from hard_bench.sources.files.table import MOST_BYTES, FileTable, column_key, listed, require_width

Record = tuple[int, list[str]]
_SEPARATORS = "\t;,|"
_SAMPLE_RECORDS = 200
_QUOTED = r' *"((?:[^"]++|"")*+)" *'
_ESCAPED = re.compile(r'\\[\\"]')
# Excel writes this line, and obeys it.
_STATED = re.compile(r'"?sep=(.)"?\s*', re.IGNORECASE)


def read_delimited(text: str, path: Path, expect: frozenset[str], given: str | None) -> FileTable:
    """Reads CSV text with the given separator, or finds one. `expect` holds likely column keys."""
    given = "\t" if given in ("\\t", "tab") else given
    if given is not None and (len(given) != 1 or given in '"\r\n'):
        raise HardBenchError(
            "--separator is one character other than a quote. For any other layout, describe a "
            "line, as in --line-format '{text} ::: {label}'."
        )
    # `splitlines` would also break at characters that a text may hold.
    lines = [f"{line}\n" for line in text.removesuffix("\n").split("\n")]
    stated = _STATED.fullmatch(lines[0])
    if stated:
        lines[0] = "\n"
    # The limit belongs to the whole process, and `FileTable` has one that names the line.
    limit = csv.field_size_limit(MOST_BYTES)
    try:
        separator = given or (stated[1] if stated else _find_separator(lines))
        for _, cells in islice(_records(lines[:_SAMPLE_RECORDS], separator, []), 5):
            require_width(sum(map(bool, cells)), str(path))
        records, stray = _read(lines, separator)
        if stray and '\\"' in text:
            # Spark and MySQL write a quote inside a cell as \".
            again = _read([_ESCAPED.sub(_doubled, line) for line in lines], separator)
            records, stray = (records, stray) if again[1] else again
    finally:
        csv.field_size_limit(limit)
    fault = _layout_error(records, lines, path, expect, separator if given or stated else None)
    try:
        table = replace(table_from_grid(records, path, expect), layout_error=fault)
    except HardBenchError as error:
        if fault:
            raise HardBenchError(fault) from error
        raise
    if stray:
        return table.noting(f'took a " that pairs with no other as text, on line {listed(stray)}')
    return table


def _layout_error(
    records: Sequence[Record],
    lines: Sequence[str],
    path: Path,
    expect: frozenset[str],
    stated: str | None,
) -> str | None:
    """What to tell the user if there is no known header, and the lines do not split alike."""
    filled = list(islice((each for each in records if "".join(each[1]).strip()), _SAMPLE_RECORDS))
    top = (cells for _, cells in filled[:HEADER_WITHIN] if len(cells) > 1)
    if not filled or any(column_key(cell) in expect for cells in top for cell in cells):
        return None
    widths = Counter(len(cells) for _, cells in filled)
    if widths[1] <= len(filled) / 5 and max(widths.values()) > len(filled) / 2:
        return None
    tried = repr(stated) if stated else "commas, semicolons, tabs or |"
    number = filled[len(filled) // 2][0]
    return (
        f"{path} does not split into the same columns on each line at {tried}. Line {number} is: "
        f"{listed([lines[number - 1]])}. Save it as CSV, or tell `regenerate` its separator, as in "
        "--separator @, or its layout, as in --line-format '__label__{label} {text}'."
    )


def _doubled(escaped: re.Match[str]) -> str:
    return escaped[0].replace('\\"', '""')


def _find_separator(lines: Sequence[str]) -> str:
    """The separator that gives the most rows of one width."""

    def evenness(separator: str) -> tuple[float, int]:
        stray: list[int] = []
        records = islice(_records(lines[: 20 * _SAMPLE_RECORDS], separator, stray), _SAMPLE_RECORDS)
        widths = [len(cells) for _, cells in records if "".join(cells).strip()]
        width, rows = max(Counter(w for w in widths if w > 1).items(), key=_by_rows, default=(0, 0))
        # Rows that lack their last cells still speak for a separator, if less.
        split = sum(w > 1 for w in widths)
        return (rows + split - len(stray) / 2) / max(len(widths), 1), width

    present = [each for each in _SEPARATORS if any(each in line for line in lines[:100])]
    return max(present, key=evenness, default=",")


def _by_rows(width_and_rows: tuple[int, int]) -> tuple[int, int]:
    return width_and_rows[::-1]


def _read(lines: Sequence[str], separator: str) -> tuple[list[Record], list[int]]:
    """The records, and the lines that have a stray quote. Two that met by chance are parted."""
    stray: list[int] = []
    parsed = list(_records(lines, separator, stray))
    starts = chain((start for start, _ in parsed), [len(lines) + 1])
    blocks = {a: lines[a - 1 : b - 1] for a, b in pairwise(starts) if b > a + 1}
    merged = _merged_rows(blocks, parsed, separator) if blocks else set()
    records: list[Record] = []
    for start, cells in parsed:
        if start in merged:
            rows = (_split_line(line[:-1], separator)[0] for line in blocks[start])
            records += enumerate(rows, start)
        else:
            records.append((start, cells))
    return records, sorted([*stray, *merged])


def _merged_rows(
    blocks: Mapping[int, Sequence[str]], parsed: Sequence[Record], separator: str
) -> set[int]:
    """Which records of several lines are really several rows."""
    widths = Counter(len(cells) for _, cells in parsed if len(cells) > 1)
    width = max(widths, key=widths.__getitem__, default=0)

    @cache
    def labels(column: int) -> set[str]:
        values = {cells[column].strip() for _, cells in parsed if len(cells) == width} - {""}
        return values if len(values) <= len(parsed) / 2 else set()

    def are_rows(block: Sequence[str]) -> bool:
        rows = [line.split(separator) for line in block if line.strip()]
        whole = [[cell.strip() for cell in cells] for cells in rows if len(cells) == width]
        if len(whole) < 2:
            return False
        # Prose has a comma in each line often enough, but a tab only as an indent.
        is_telling = separator == "\t" or len(rows) > len(parsed)
        if is_telling and sum(map(all, whole)) == len(rows):
            return True
        labelled = (sum(cells[i] in labels(i) for cells in whole) for i in range(width))
        return any(count > len(rows) / 2 for count in labelled)

    found = {start for start, block in blocks.items() if are_rows(block)}
    # A program that quotes most such cells properly has quoted them all.
    return found if 2 * len(found) >= len(blocks) else set()


def _records(lines: Sequence[str], separator: str, stray: list[int]) -> Iterator[Record]:
    """Each record with its line. Lines whose quotes do not pair up are added to `stray`."""
    if separator == "\t" and _quotes_are_text(lines):
        yield from ((n, line[:-1].split("\t")) for n, line in enumerate(lines, 1))
        return
    start = 0
    while start < len(lines):
        offset, rest = start, map(lines.__getitem__, range(start, len(lines)))
        reader = csv.reader(rest, delimiter=separator, strict=True, skipinitialspace=True)
        try:
            for cells in reader:
                yield start + 1, cells
                start = offset + reader.line_num
        except csv.Error:
            cells, paired = _split_line(lines[start][:-1], separator)
            start += 1
            if not paired:
                stray.append(start)
            yield start, cells


def _quotes_are_text(lines: Sequence[str]) -> bool:
    """Whether this TSV was written with no quoting at all, so that `"Yes"` means just that."""
    filled = [line[:-1] for line in lines if "\t" in line]
    if len({line.count("\t") for line in filled}) > 1 or any(
        '"' in line and "\t" not in line for line in lines
    ):
        return False
    # A quoted cell that spans lines leaves an odd quote in each, so only even ones are evidence.
    cells = [cell for line in filled if '"' in line for cell in line.split("\t") if '"' in cell]
    quoted = sum(bool(re.fullmatch(_QUOTED, cell)) for cell in cells)
    return sum(cell.count('"') % 2 == 0 for cell in cells) > 2 * quoted


def _split_line(line: str, separator: str) -> tuple[list[str], bool]:
    """One line as one row, and whether every quote that opens a cell also closes it."""
    mark = re.escape(separator)
    found = list(re.finditer(f"(?:{_QUOTED}|([^{mark}]*)){mark}", line + separator))
    cells = [each[2] if each[1] is None else each[1].replace('""', '"') for each in found]
    return cells, not any((each[2] or "").lstrip().startswith('"') for each in found)


def read_lines(text: str, path: Path, line_format: str) -> FileTable:
    """Reads each line by `line_format`, whose names in braces become the columns.

    Only the text may hold the characters that lie between the columns.
    """
    parts = re.split(r"\{(\w+)\}", line_format.replace("\\t", "\t"))
    literals, names = parts[::2], parts[1::2]
    if len(names) < 2 or len(set(names)) < len(names) or not all(literals[1:-1]):
        raise HardBenchError(
            "--line-format needs two or more different names in braces, with something between "
            "them, as in '__label__{label} {text}'."
        )
    free = names.index("text") if "text" in names else int(names[0] == "label")
    rows, numbers = [], []
    for number, line in enumerate(text.split("\n"), 1):
        if not line.strip():
            continue
        cells = _cells(line.strip(" "), literals, free)
        if cells is None:
            raise HardBenchError(
                f"{path}, line {number}, does not fit the --line-format {line_format}: "
                f"{listed([line])}. Correct the line or the format."
            )
        if names[0] == "label" and literals[0] and cells[1].startswith(literals[0]):
            raise HardBenchError(
                f"{path}, line {number}, has several labels. A task has one for each row. Keep one."
            )
        if list(map(column_key, cells)) != list(map(column_key, names)):
            rows.append(cells)
            numbers.append(number)
    if not rows:
        raise HardBenchError(f"{path} has no rows. Give a file with one example on each line.")
    blank = numbers[-1] - numbers[0] + 1 - len(rows)
    return FileTable(path, tuple(names), rows, numbers, blank_rows=blank)


def _cells(line: str, literals: Sequence[str], free: int) -> tuple[str, ...] | None:
    """Cuts cells off both ends of a line, and leaves the rest to the cell at position `free`."""
    if not (line.startswith(literals[0]) and line.endswith(literals[-1])):
        return None
    rest = line.removeprefix(literals[0]).removesuffix(literals[-1])
    before, after = [], []
    for literal in literals[1 : free + 1]:
        cell, found, rest = rest.partition(literal)
        if not found:
            return None
        before.append(cell)
    for literal in reversed(literals[free + 1 : -1]):
        rest, found, cell = rest.rpartition(literal)
        if not found:
            return None
        after.append(cell)
    return (*before, rest, *reversed(after))
