"""Keeping every row of a user's tables at import, so that an export can give all of them back."""

import math
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from hard_bench.records.own_source import PLACES, TEST_COPY, OriginalHeader, OriginalRows
from hard_bench.sources.files import FileTable
from hard_bench.sources.own.columns import Columns
from hard_bench.sources.own.labels import UNLABELLED, declared_names, plain
from hard_bench.sources.own.shards import joined
from hard_bench.sources.own.splitting import Example

# A spreadsheet keeps 15 digits.
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,14}")


def original_rows(
    read: Sequence[Columns], found: Sequence[list[Example]], splits: Mapping[str, list[Example]]
) -> OriginalRows:
    """The rows of the training table, and then those of the test table if there is one."""
    ours, train = read[0], _as_the_user_sees_it(read[0].table)
    parts = [train]
    for theirs in read[1:]:
        test = _as_the_user_sees_it(theirs.table)
        # A list of images and class folders may test each other, under other names.
        names = {theirs.inputs[0]: ours.inputs[0], theirs.label: ours.label}
        own = (train.header[names[i]] if i in names else n for i, n in enumerate(test.header))
        parts.append(replace(test, header=tuple(own)))
    whole = joined(parts) if read[1:] else train
    header = OriginalHeader(
        columns=whole.header,
        label=ours.label,
        class_names=train.class_names,
        dialect=train.dialect,
    )
    cells = [_column(whole, i, is_input=i in ours.inputs) for i in range(len(whole.header))]
    return OriginalRows(header, _places(read, found, splits), cells)


def numbers_or_text(cells: Sequence[str]) -> pa.Array:
    """A column of text, as numbers if every cell that is filled would be written back the same."""
    filled = [cell for cell in cells if cell]
    if filled and all(map(_INTEGER.fullmatch, filled)):
        return pa.array([int(cell) if cell else None for cell in cells], pa.int64())
    with suppress(ValueError):
        if filled and all(repr(float(c)) == c and math.isfinite(float(c)) for c in filled):
            return pa.array([float(cell) if cell else None for cell in cells], pa.float64())
    return pa.array(cells, pa.large_string())


def _as_the_user_sees_it(table: FileTable) -> FileTable:
    """The table with class names in place of ids. Class folders become paths and labels."""
    if not table.class_names:
        return table
    names = {column: declared_names(table, column) for column in table.class_names}
    cells = [table.values(column) for column in range(len(table.header))]
    for column, own in names.items():
        by_id = {str(i): name for i, name in enumerate(own)}
        cells[column] = [by_id.get(cell, "") for cell in cells[column]]
    if table.unit == "image":
        table, cells = replace(table, header=("file", "label")), [cells[2], cells[1]]
    typed = {column: values for column, values in table.typed.items() if column not in names}
    return replace(table, rows=list(zip(*cells, strict=True)), class_names=names, typed=typed)


def _column(table: FileTable, column: int, is_input: bool) -> pa.ChunkedArray:
    """With the type that its files gave it, if they agree on one, and otherwise as text."""
    if column in table.typed and (typed := _typed(table.typed[column])) is not None:
        return typed
    if is_input or column in table.class_names:
        return pa.chunked_array([table.values(column)], pa.large_string())
    return pa.chunked_array([numbers_or_text(table.values(column))])


def _typed(values: Any) -> pa.ChunkedArray | None:
    if isinstance(values, pa.ChunkedArray):
        if _is_exportable(values):
            return values
        values = values.to_pylist()
    # Among dates Arrow would make a date of 5, and among lists a list of a text's letters.
    kinds = set(map(type, values)) - {type(None)}
    if len(kinds) > 1 and kinds != {int, float}:
        return None
    try:
        found = pa.chunked_array([pa.array(values)])
    except (ValueError, TypeError, OverflowError, pa.ArrowException):
        return None
    # Arrow gives each of a list's objects the keys of all the others. A chat's have the same.
    inner = found.type.value_type if pa.types.is_list(found.type) else found.type
    is_chat = pa.types.is_struct(inner) and {"role", "from"} & {field.name for field in inner}
    is_kept = not pa.types.is_nested(inner) or (is_chat and found.to_pylist() == values)
    return found if is_kept and _is_exportable(found) else None


def _is_exportable(column: pa.ChunkedArray) -> bool:
    """Arrow cannot pick rows of the string views that Polars writes, and Parquet has no unions."""
    first = column[:1]
    try:
        pq.write_table(pa.table([first.take([0] * len(first))], ["cell"]), pa.BufferOutputStream())
    except pa.ArrowException:
        return False
    return True


def _places(
    read: Sequence[Columns], found: Sequence[list[Example]], splits: Mapping[str, list[Example]]
) -> pa.Table:
    # The only usable rows that are in no split are copies of test rows.
    fates: dict[object, tuple[object, ...]] = {
        (each.table, each.row): (None, None, TEST_COPY) for each in found[0]
    }
    for split, examples in splits.items():
        fates |= {(each.table, each.row): (split, row, None) for row, each in enumerate(examples)}
    places = []
    for columns in read:
        table = columns.table
        for row, cells in enumerate(table.rows):
            fate = fates.get((table, row)) or (None, None, _why_left_out(cells, columns))
            line = (None, None) if table.unit == "image" else (table.unit, table.lines[row])
            places.append((table.file_of(row), *line, *fate))
    return pa.table([list(column) for column in zip(*places, strict=True)], schema=PLACES)


def _why_left_out(cells: Sequence[str], columns: Columns) -> str:
    if columns.label in columns.inputs:
        return "no usable prompt and answer"
    if columns.form == "image":
        return "no label" if plain(cells[columns.label]) in UNLABELLED else "no readable image"
    return "no label" if any(cells[i].strip() for i in columns.inputs) else "no text"
