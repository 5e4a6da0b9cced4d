"""Keeping every row of a user's tables at import, so that an export can give all of them back."""

import math
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import pyarrow as pa
import pyarrow.parquet as pq

from hard_bench.records.own_source import PLACES, OriginalHeader, OriginalRows
from hard_bench.sources.files import FileTable, column_key
from hard_bench.sources.own.columns import Columns
from hard_bench.sources.own.examples import Example
from hard_bench.sources.own.labels import UNLABELLED, declared_names

# A spreadsheet keeps 15 digits.
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,14}")
# One table's part of a column: the table, and the column's position in it if it has the column.
_Part = tuple[FileTable, int | None]


def original_rows(
    tables: Sequence[tuple[FileTable, Columns]], splits: Mapping[str, Sequence[Example]]
) -> OriginalRows:
    """The rows of the training table, and then those of the test table if there is one."""
    own = [_as_the_user_sees_it(*each) for each in tables]
    names, parts = _joined_columns(own)
    first, chosen = own[0]
    header = OriginalHeader(
        columns=tuple(names),
        label=chosen.label,
        class_names={i: declared_names(first, i) for i in first.class_names},
    )
    cells = [_column(each, is_input=i in chosen.inputs) for i, each in enumerate(parts)]
    return OriginalRows(header, _places(tables, splits), cells)


def numbers_or_text(cells: Sequence[str]) -> pa.Array:
    """A column of text, as numbers if every cell that is filled would be written back the same."""
    filled = [cell for cell in cells if cell]
    if filled and all(map(_INTEGER.fullmatch, filled)):
        return pa.array([int(cell) if cell else None for cell in cells], pa.int64())
    with suppress(ValueError):
        if filled and all(repr(float(c)) == c and math.isfinite(float(c)) for c in filled):
            return pa.array([float(cell) if cell else None for cell in cells], pa.float64())
    return pa.array(cells, pa.large_string())


def _as_the_user_sees_it(table: FileTable, columns: Columns) -> tuple[FileTable, Columns]:
    """Class folders become a table of each image's path and label."""
    if table.unit != "image":
        return table, columns
    file = table.require("file")
    rows: list[tuple[str, ...]] = [(cells[file], cells[columns.label]) for cells in table.rows]
    names = {1: table.class_names[columns.label]}
    return (
        FileTable(table.path, ("file", "label"), rows, table.lines, class_names=names),
        replace(columns, inputs=(0,), label=1),
    )


def _joined_columns(
    tables: Sequence[tuple[FileTable, Columns]],
) -> tuple[list[str], list[list[_Part]]]:
    """The training table's columns, and then those that only the test table has."""
    (train, ours), *others = tables
    names = list(train.header)
    parts: list[list[_Part]] = [[(train, i)] for i in range(len(names))]
    for test, theirs in others:
        matched = dict(zip((*ours.inputs, ours.label), (*theirs.inputs, theirs.label), strict=True))
        free = [i for i in range(len(test.header)) if i not in matched.values()]
        for position, name in enumerate(train.header):
            alike = [i for i in free if column_key(test.header[i]) == column_key(name)]
            if position not in matched and alike:
                matched[position] = alike[0]
                free.remove(alike[0])
            parts[position].append((test, matched.get(position)))
        names += [test.header[i] for i in free]
        parts += [[(train, None), (test, i)] for i in free]
    return names, parts


def _column(parts: Sequence[_Part], is_input: bool) -> pa.ChunkedArray:
    """With the type that its files gave it, if they agree on one, and otherwise as text."""
    present = [(table, i) for table, i in parts if i is not None]
    typed = {id(table): _typed(table, i) for table, i in present}
    types = {None if each is None else each.type for each in typed.values()}
    if None not in types and len(types) == 1:
        kind = types.pop()
        whole = [
            typed.get(id(t), pa.chunked_array([pa.nulls(len(t.rows), kind)])) for t, _ in parts
        ]
        return pa.chunked_array([chunk for each in whole if each for chunk in each.chunks], kind)
    texts = [cell for table, i in parts for cell in _texts(table, i)]
    has_names = any(i in table.class_names for table, i in present)
    is_text = is_input or has_names or not all(map(_may_be_numbers, types))
    return pa.chunked_array(
        [pa.array(texts, pa.large_string()) if is_text else numbers_or_text(texts)]
    )


def _may_be_numbers(kind: pa.DataType | None) -> bool:
    return kind in (None, pa.null()) or pa.types.is_integer(kind) or pa.types.is_floating(kind)


def _typed(table: FileTable, column: int) -> pa.ChunkedArray | None:
    values = table.typed.get(column)
    if values is None or column in table.class_names:
        return None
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


def _texts(table: FileTable, column: int | None) -> list[str]:
    if column is None:
        return [""] * len(table.rows)
    if column not in table.class_names:
        return table.values(column)
    by_id = {str(i): name for i, name in enumerate(declared_names(table, column))}
    return [by_id.get(cell, "") for cell in table.values(column)]


def _places(
    tables: Sequence[tuple[FileTable, Columns]], splits: Mapping[str, Sequence[Example]]
) -> pa.Table:
    used = {
        (id(example.table), example.row): (split, row, None)
        for split, examples in splits.items()
        for row, example in enumerate(examples)
    }
    places = [
        (
            *_place(table, row),
            *(used.get((id(table), row)) or (None, None, _why_left_out(table.rows[row], columns))),
        )
        for table, columns in tables
        for row in range(len(table.rows))
    ]
    return pa.table([list(column) for column in zip(*places, strict=True)], schema=PLACES)


def _place(table: FileTable, row: int) -> tuple[str, str | None, int | None]:
    if table.unit == "image":
        return table.rows[row][table.header.index("file")], None, None
    return table.file_of(row), table.unit, table.lines[row]


def _why_left_out(cells: Sequence[str], columns: Columns) -> str:
    if columns.label in columns.inputs:
        return "no usable prompt and answer"
    if columns.is_image:
        return "no label" if cells[columns.label].strip() in UNLABELLED else "no readable image"
    return "no label" if any(cells[i].strip() for i in columns.inputs) else "no text"
