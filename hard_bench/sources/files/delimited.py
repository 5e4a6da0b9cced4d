"""CSV and its kin, and lines in a layout that the user states, such as `{text}@{label}`.

A valid CSV file is read as Python's `csv` reads it. Another reading is tried only for a file that
is not valid, and where two readings fit and differ, the user chooses.
"""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, dropwhile, islice, pairwise, zip_longest
from pathlib import Path
from typing import Any

from hard_bench.errors import HardBenchError
from hard_bench.progress import listed
from hard_bench.records.spool import Spool
from hard_bench.sources.files.header import HEADER_WITHIN, OTHER_LAYOUT, table_from_grid
from hard_bench.sources.files.table import (
    MOST_BYTES_AT_ONCE,
    MOST_CELL_CHARACTERS,
    FileTable,
    column_key,
    spooled,
)
from hard_bench.sources.files.text import LINE, Text

# A row's first line, and its cells.
Record = tuple[int, list[str]]
# Reads a text's lines from the first. Each way of quoting that is tried reads them again.
Lines = Callable[[], Iterator[str]]
_SEPARATORS = {"\t": "tab", ";": "';'", ",": ",", "|": "'|'"}
_SAMPLE_RECORDS = 200
# No decoded text holds this.
_STAND_IN = "\ud800"
# Excel writes this line, and obeys it.
_STATED = re.compile(r'"?sep=(.)"? *(?=[\r\n])', re.IGNORECASE)


def read_delimited(
    text: Text, expect: frozenset[str], separator: str | None, quoting: str | None
) -> FileTable:
    """Reads CSV text with the given separator, or finds one. `expect` holds likely column keys."""
    separator = "\t" if separator in ("\\t", "tab") else separator
    if separator is not None and (len(separator) != 1 or separator in '"\r\n'):
        raise HardBenchError(
            "--separator is one character other than a quote. For any other layout, describe a "
            "line, as in --line-format '{text} ::: {label}'."
        )
    if stated := _STATED.match(text.start):
        separator = separator or stated[1]

    def lines() -> Iterator[str]:
        found, most_rows = text.lines(), text.most_rows
        if stated:
            yield next(found)[stated.end() :]
        yield from chain.from_iterable(islice(_runs(found), most_rows)) if most_rows else found

    # The limit belongs to the whole process, and `spooled` has one that names the line.
    limit = csv.field_size_limit(MOST_BYTES_AT_ONCE)
    try:
        separator = separator or _find_separator(lines, text.path, expect)
        records, quotes = _read(lines, text.path, separator, quoting)
    finally:
        csv.field_size_limit(limit)
    first = LINE.match(text.start)
    line_end = first[1][-2:] if first and first[1] else "\n"
    found = {"separator": separator, "quoting": quotes, "line_end": line_end}
    table = table_from_grid(records, text.path, expect)
    return replace(table, dialect=text.dialect.model_copy(update=found))


def _find_separator(lines: Lines, path: Path, expect: frozenset[str]) -> str:
    """The separator that gives the most rows of one width, and then the most expected names."""

    def fit(separator: str) -> tuple[bool, float, int]:
        sample = _sample(lines, separator)
        widths = Counter(len(cells) for _, cells in sample if len(cells) > 1)
        even = max(widths.values(), default=0)
        # Rows that lack their last cells still speak for a separator, if less.
        share = (even + widths.total()) / max(2 * len(sample), 1)
        return even == len(sample), share, _expected_names(sample, expect)

    top = "".join(islice(lines(), 10 * _SAMPLE_RECORDS))
    fits = {each: fit(each) for each in _SEPARATORS if each in top}
    best = [each for each in fits if fits[each] == max(fits.values())] or [","]
    # Texts have a comma in each line often enough, but hardly ever a tab.
    is_tsv = best[0] == "\t" and ".csv" not in path.name.lower()
    if len(best) > 1 and fits[best[0]][1] > 0.9 and not is_tsv:
        flags = " or ".join(f"--separator {_SEPARATORS[each]}" for each in best)
        raise HardBenchError(
            f"{path} splits into columns at {' and at '.join(map(repr, best))} alike. "
            f"Give `regenerate` {flags}, or add a header to the file."
        )
    # A few texts with a comma, under no known header, make no table.
    sample = _sample(lines, best[0])
    widths = _widths(sample)
    rows, usual = widths.total(), max(widths.values(), default=0)
    if (widths[1] > max(rows / 5, 2) or usual < rows / 2) and not _expected_names(sample, expect):
        line, cells = sample[len(sample) // 2]
        raise HardBenchError(
            f"{path} does not split into the same columns on each line. Line {line} is: "
            f"{listed([best[0].join(cells)])}. If some rows just lack their last cells, give "
            f"`regenerate` --separator {_SEPARATORS[best[0]]}. {OTHER_LAYOUT}"
        )
    return best[0]


def _read(
    lines: Lines, path: Path, separator: str, quoting: str | None
) -> tuple[Sequence[Record], str]:
    """The records, and which cells have quotes around them, as `Dialect.quoting` has it."""
    if quoting == "none" or not any('"' in line for line in lines()):
        quotes = "none" if quoting == "none" else "minimal"
        return _parse(lines, separator, quoting=csv.QUOTE_NONE), quotes
    try:
        strict = _parse(lines, separator, strict=True)
    except csv.Error as error:
        return _read_invalid(lines, path, separator, quoting, line=error.args[0])
    cell, is_even = _quoted_cell(separator), _is_even(strict)
    outside = (cell.sub("", "".join(run)).strip(f"{separator}\r\n") for run in _runs(lines()))
    # Whether a row has a quote among what lies outside its quoted cells, if anything does.
    found = {'"' in rest for rest in outside if rest}
    quotes, has_stray = "minimal" if found else "all", True in found
    if not has_stray and is_even:
        return strict, quotes
    # In `id, "text", label` a space is part of each separator, as the first row shows.
    first = next((cells for _, cells in strict if len(cells) > 1), [])
    is_spaced = not is_even or all(cell.startswith(" ") for cell in first[1:])
    if has_stray and is_spaced and (spaced := _parse_spaced(lines, separator)):
        return spaced, "minimal"
    plain = _parse(lines, separator, quoting=csv.QUOTE_NONE)
    pairs = zip_longest(strict, plain)
    if not (line := next(((one or other)[0] for one, other in pairs if one != other), None)):
        return strict, "none"
    if not quoting and _is_even(plain):
        raise HardBenchError(
            f'{path} can be read in two ways from line {line} on. If a " at the start of a cell '
            "encloses it, give `regenerate` --quoting csv. If it is part of the text, give "
            "--quoting none. A spreadsheet's CSV leaves no such doubt."
        )
    return strict, quotes


def _read_invalid(
    lines: Lines, path: Path, separator: str, quoting: str | None, line: int
) -> tuple[Sequence[Record], str]:
    """Reads a file that `csv` refuses at `line`, if one other way of quoting fits all of it."""

    def doubled() -> Iterator[str]:
        # Spark and MySQL write a quote inside a cell as \".
        for each in lines():
            yield re.sub(r'\\[\\"]', lambda found: found[0].replace('\\"', '""'), each)

    if records := _parse_spaced(lines, separator) or _parse_spaced(doubled, separator):
        return records, "minimal"
    plain = _parse(lines, separator, quoting=csv.QUOTE_NONE)
    enclosed = Counter(c[0] == c[-1] == '"' for _, cells in plain for c in cells if '"' in c)
    if not quoting and _is_even(plain) and enclosed[True] < enclosed[False]:
        return plain, "none"
    raise HardBenchError(
        f'{path}, line {line}, has a cell that starts with a " and does not end with one. Put " '
        'around the cell, and write a " inside it as "". If the file never encloses a cell in '
        "quotes, give `regenerate` --quoting none."
    )


def _parse_spaced(lines: Lines, separator: str) -> Sequence[Record]:
    """The records without the spaces around quoted cells. Empty, if a quote is left over."""
    cell = _quoted_cell(separator, spaces=" *")

    def tight() -> Iterator[str]:
        for run in _runs(lines()):
            yield from (line[0] for line in LINE.finditer(cell.sub(r"\1", "".join(run))))

    has_stray = any('"' in cell.sub("", "".join(run)) for run in _runs(lines()))
    return [] if has_stray else _parse(tight, separator)


def _runs(lines: Iterable[str]) -> Iterator[list[str]]:
    """Lines in groups whose quotes pair up. In a valid file, each group is a row."""
    run, quotes, size = [], 0, 0
    for line in lines:
        run.append(line)
        quotes, size = quotes + line.count('"'), size + len(line)
        if quotes % 2 == 0 or size > 2 * MOST_CELL_CHARACTERS:
            yield run
            run, quotes, size = [], 0, 0
    yield run


def _quoted_cell(separator: str, spaces: str = "") -> re.Pattern[str]:
    other = rf"[^{re.escape(separator)}\r\n\ufeff]"
    return re.compile(rf'(?<!{other}){spaces}("(?:[^"]++|"")*+"){spaces}(?!{other})')


def _parse(lines: Lines, separator: str, **options: Any) -> Sequence[Record]:
    """All the records. Many writers leave a text's lone CR unquoted, where it must end no row."""
    records = Spool(_records(lines(), separator, **options))
    if _is_even(records) or not {line[-1] for line in lines()} >= {"\r", "\n"}:
        return records
    joined = Spool(
        (number, [cell.replace(_STAND_IN, "\r") for cell in cells])
        for number, cells in _records(_joined_at_returns(lines()), separator, **options)
    )
    return joined if _is_even(joined) else records


def _joined_at_returns(lines: Iterable[str]) -> Iterator[str]:
    start = ""
    for line in lines:
        if line.endswith("\r"):
            start += line[:-1] + _STAND_IN
        else:
            yield start + line
            start = ""
    yield start


def _records(lines: Iterable[str], separator: str, **options: Any) -> Iterator[Record]:
    """What `csv` reads with these options. Its error holds the line where the bad record starts."""
    start = 1
    # Files that were joined end to end keep their byte order marks.
    plain = (line.lstrip("\ufeff") if n == start else line for n, line in enumerate(lines, 1))
    reader = csv.reader(plain, delimiter=separator, **options)
    try:
        for cells in reader:
            yield start, cells
            start = reader.line_num + 1
    except csv.Error as error:
        raise csv.Error(start) from error


def _widths(records: Sequence[Record]) -> Counter[int]:
    """How many of the rows below any title have each number of cells."""
    widths = (len(cells) for _, cells in records if any(map(str.strip, cells)))
    return Counter(dropwhile(lambda width: width == 1, widths))


def _is_even(records: Sequence[Record]) -> bool:
    return len(_widths(records)) <= 1


def _sample(lines: Lines, separator: str) -> list[Record]:
    records = _records(lines(), separator, skipinitialspace=True)
    return list(islice((each for each in records if "".join(each[1]).strip()), _SAMPLE_RECORDS))


def _expected_names(sample: Sequence[Record], expect: frozenset[str]) -> int:
    top = (cells for _, cells in sample[:HEADER_WITHIN] if len(cells) > 1)
    return max((sum(column_key(cell) in expect for cell in cells) for cells in top), default=0)


def read_lines(text: Text, line_format: str) -> FileTable:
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
    layout, path = _line_pattern(literals, free), text.path
    lines = _joined_at_returns(text.lines()) if "\n" in text.start else text.lines()

    def fitted() -> Iterator[Any]:
        for number, whole in enumerate(islice(lines, text.most_rows), 1):
            line = whole.replace(_STAND_IN, "\r").rstrip("\r\n").lstrip("\ufeff")
            if not line.strip():
                continue
            if not (found := layout.fullmatch(line)):
                raise HardBenchError(
                    f"{path}, line {number}, does not fit the --line-format {line_format}: "
                    f"{listed([line])}. Correct the line or the format."
                )
            cells = found.groups()
            if names[0] == "label" and literals[0] and cells[1].startswith(literals[0]):
                raise HardBenchError(
                    f"{path}, line {number}, has several labels. A task has one for each row. "
                    "Keep one."
                )
            if any(column_key(a) != column_key(b) for a, b in zip(cells, names, strict=True)):
                yield number, cells

    rows, numbers = spooled(fitted(), f"{path.name}, line")
    if not rows:
        raise HardBenchError(f"{path} has no rows. Give a file with one example on each line.")
    blank = numbers[-1] - numbers[0] + 1 - len(rows)
    return FileTable(path, tuple(names), rows, numbers, blank_rows=blank, spool=rows)


def _line_pattern(literals: Sequence[str], free: int) -> re.Pattern[str]:
    """Cuts cells off both ends of a line, and leaves the rest to the cell at position `free`."""
    start, *ends = map(re.escape, literals)
    before = "".join(f"(?>(.*?){end})" for end in ends[:free])
    after = "".join(f"((?:(?!{last}).)*){end}" for last, end in pairwise(ends[free:]))
    # Spaces at an end of the line are kept only as part of that cell.
    left = " *+" if start or before else ""
    right = "(?<! ) *" if ends[-1] or after else ""
    return re.compile(f"{left}{start}{before}(.*){ends[free]}{after}{right}", re.DOTALL)
