"""Writing an export's table as CSV, TSV, JSON, JSON Lines, Parquet or a workbook."""

import json
import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from hard_bench import spreadsheets
from hard_bench.errors import HardBenchError, warn
from hard_bench.progress import counted, listed, progress, say
from hard_bench.records.files import replacing
from hard_bench.records.own_source import Dialect
from hard_bench.records.tables import ROWS_AT_ONCE, parts_of
from hard_bench.sources.files.arrow import is_image_type, python_values
from hard_bench.sources.files.json_rows import as_object
from hard_bench.sources.files.table import cell_text

JSON_SUFFIXES = (".json", ".jsonl")
SUFFIXES = (".csv", ".tsv", *JSON_SUFFIXES, ".parquet", ".xlsx")
_ROWS_IN_A_GROUP = 1000
# Without the byte order mark, Excel reads a file in the system's old encoding.
_FOR_SPREADSHEETS = Dialect(quoting="all", has_bom=True)


@dataclass(frozen=True)
class Target:
    """The file to write, whose ending names its format."""

    path: Path
    replace: bool

    def __post_init__(self) -> None:
        if self.suffix not in SUFFIXES:
            raise HardBenchError(
                f"Cannot export to {self.path}. Give a name that ends in one of: "
                f"{', '.join(SUFFIXES)}."
            )
        if os.path.isdir(self.path):  # noqa: PTH112 (it never raises)
            raise HardBenchError(f"{self.path} is a folder. Choose another name.")
        if os.path.lexists(self.path) and not self.replace:
            raise HardBenchError(f"{self.path} exists. Choose another name, or add --replace.")

    @property
    def suffix(self) -> str:
        return self.path.suffix.lower()

    def require_room(self, rows: int) -> None:
        if self.suffix == ".xlsx" and rows >= spreadsheets.MOST_ROWS:
            raise HardBenchError(
                f"A workbook takes {spreadsheets.MOST_ROWS - 1:,} rows, and there are {rows:,}. "
                "Export to .csv, .jsonl or .parquet."
            )


def holds_bytes(column: pa.ChunkedArray) -> bool:
    return column.type in (pa.binary(), pa.large_binary())


def write_table(
    target: Target,
    table: pa.Table,
    class_names: Mapping[str, Sequence[str]],
    dialect: Dialect | None,
) -> list[str]:
    """Writes the table, and returns the columns that the file has.

    `class_names` has the columns that Parquet stores as class ids. A CSV in a `dialect` has every
    text as it is, and any other is safe to open in a spreadsheet.
    """
    suffix = target.suffix
    if suffix != ".parquet":
        table = _without_bytes(table)
    if suffix in JSON_SUFFIXES:
        return write_json(target, json_rows(table))
    with replacing(target.path, target.replace) as draft:
        if suffix == ".parquet":
            pq.write_table(_for_datasets(table, class_names), draft, _ROWS_IN_A_GROUP)
        elif suffix == ".xlsx":
            widths = {name: _width(name, table[name]) for name in table.column_names}
            spreadsheets.write_workbook(draft, widths, list(_lines(table)), {}, title="rows")
        else:
            _write_delimited(draft, table, dialect, is_tsv=suffix == ".tsv")
    if suffix != ".parquet":
        _warn_of_odd_cells(table, suffix, is_exact=dialect is not None)
    return table.column_names


def write_json(target: Target, rows: Iterable[Any]) -> list[str]:
    """Writes a row on each line, and returns their keys. In a `.json` file they make a list."""
    start, between, end = ("[\n", ",\n", "\n]\n") if target.suffix == ".json" else ("", "\n", "\n")
    keys: dict[str, None] = {}
    # The escape of half an emoji, which UTF-8 cannot hold, is JSON's own.
    with (
        replacing(target.path, target.replace) as draft,
        draft.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        file.write(start)
        for number, row in enumerate(rows):
            keys |= dict.fromkeys(as_object(row))
            file.write(between if number else "")
            file.write(json.dumps(row, ensure_ascii=False, default=cell_text))
        file.write(end)
    return list(keys)


def json_rows(table: pa.Table) -> Iterator[dict[str, Any]]:
    names = table.column_names
    return (dict(zip(names, map(_without_nan, row), strict=True)) for row in _values(table))


def _write_delimited(path: Path, table: pa.Table, own: Dialect | None, is_tsv: bool) -> None:
    dialect = own or _FOR_SPREADSHEETS
    separator = "\t" if is_tsv else dialect.separator
    # Python 3.11's `csv.writer` leaves a text's CR unquoted where lines end in LF.
    special = {separator, "\r", "\n"} if dialect.quoting == "none" else {separator, *'\r\n"'}

    def written(cell: object) -> str:
        text = spreadsheets.escaped(cell) if not own and isinstance(cell, str) else str(cell)
        is_quoted = dialect.quoting == "all" or any(each in text for each in special)
        return '"' + text.replace('"', '""') + '"' if is_quoted else text

    try:
        with path.open("w", encoding=dialect.encoding, newline="") as file:
            file.write("\ufeff" if dialect.has_bom else "")
            for cells in chain([table.column_names], _lines(table)):
                file.write(separator.join(map(written, cells)) + dialect.line_end)
    except UnicodeEncodeError as error:
        raise HardBenchError(
            f"Your file's encoding, {dialect.encoding}, has no {error.object[error.start]!r}. "
            "Export to .jsonl, .parquet or .xlsx."
        ) from error


def _for_datasets(table: pa.Table, class_names: Mapping[str, Sequence[str]]) -> pa.Table:
    """With the metadata by which `datasets` knows class names and images."""
    features: dict[str, dict[str, Any]] = {}
    for position, name in enumerate(table.column_names):
        if name in class_names:
            cells = table[name].cast(pa.string())
            names = list(
                dict.fromkeys([*class_names[name], *filter(None, cells.unique().to_pylist())])
            )
            ids = pc.index_in(cells, pa.array(names)).fill_null(-1).cast(pa.int64())
            table = table.set_column(position, name, ids)
            features[name] = {"names": names, "_type": "ClassLabel"}
        elif is_image_type(table[name].type):
            features[name] = {"_type": "Image"}
    return table.replace_schema_metadata(
        {"huggingface": json.dumps({"info": {"features": features}})}
    )


def _without_bytes(table: pa.Table) -> pa.Table:
    """Images become their paths. A column of bytes that have no paths is dropped."""
    columns, dropped = {}, []
    for name in table.column_names:
        column = table[name]
        paths = pc.struct_field(column, "path") if is_image_type(column.type) else None
        if paths is not None and paths.null_count < len(paths):
            columns[name] = paths
        elif paths is not None or holds_bytes(column):
            dropped.append(name)
        else:
            columns[name] = column
    if dropped:
        say(f"Only a .parquet file can hold the bytes in {listed(dropped)}, so they are left out.")
    return pa.table(columns)


def _values(table: pa.Table) -> Iterator[tuple[Any, ...]]:
    for part in progress("Writing", parts_of(table), total=len(table) // ROWS_AT_ONCE):
        yield from zip(*map(python_values, part.columns), strict=True)


def _lines(table: pa.Table) -> Iterator[spreadsheets.Cells]:
    return (list(map(_cell, values)) for values in _values(table))


def _cell(value: Any) -> Any:
    """Numbers and dates keep their type, and whatever else is no text becomes one."""
    is_number = type(value) in (int, bool) or (type(value) is float and math.isfinite(value))
    is_date = isinstance(value, date) and getattr(value, "tzinfo", None) is None
    return value if type(value) is str or is_number or is_date else cell_text(value)


def _without_nan(value: Any) -> Any:
    """JSON has no NaN or infinity."""
    if isinstance(value, list):
        return list(map(_without_nan, value))
    if isinstance(value, dict):
        return {key: _without_nan(each) for key, each in value.items()}
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _width(name: str, column: pa.ChunkedArray) -> int:
    return min(max(len(str(cell)) for cell in (name, *column[:20].to_pylist())) + 2, 80)


def _warn_of_odd_cells(table: pa.Table, suffix: str, is_exact: bool) -> None:
    """Says how many texts a spreadsheet's rules have changed, or would misread."""
    is_odd: Callable[[str], bool] = spreadsheets.needs_escaping
    fate, safe = "got a leading ', so that a spreadsheet takes none for a formula", ".xlsx"
    if suffix == ".xlsx":
        is_odd, safe = spreadsheets.is_too_much_for_a_cell, ".jsonl or .parquet"
        fate = "lost control characters, or all after the 32,767 characters that a workbook takes"
    elif is_exact:
        is_odd, fate = spreadsheets.looks_like_a_formula, "would run as a formula in a spreadsheet"
    texts = [f.name for f in table.schema if f.type in (pa.string(), pa.large_string())]
    cells = chain.from_iterable(_values(table.select(texts)))
    if odd := sum(map(is_odd, filter(None, cells))):
        warn(f"{counted(odd, 'cell')} {fate}. To avoid that, export to {safe}.")
