"""Keeping every row of a user's tables at import, so that an export can give all of them back."""

import json
import math
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from hard_bench.progress import progress
from hard_bench.records.own_source import OBJECTS, PLACES, TEST_COPY, OriginalHeader
from hard_bench.records.spool import Lazy, mapped
from hard_bench.records.tables import ROWS_AT_ONCE
from hard_bench.sources.files import FileTable
from hard_bench.sources.files.arrow import has_json
from hard_bench.sources.files.table import as_text, cell_text, column_key
from hard_bench.sources.own.columns import Columns
from hard_bench.sources.own.labels import UNLABELLED, declared_names, plain
from hard_bench.sources.own.shards import joined
from hard_bench.sources.own.splitting import Examples

# A spreadsheet keeps 15 digits.
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,14}")
_EXACT_AS_FLOAT = 2**53
_TEXT = pa.large_string()


def original_rows(
    read: Sequence[Columns], found: Sequence[Examples], splits: Mapping[str, Examples]
) -> Iterator[pa.Table]:
    """In pieces, the rows of the training table and then those of the test table, if any."""
    ours, train = read[0], _as_the_user_sees_it(read[0].table)
    parts = [train]
    for theirs in read[1:]:
        test = _as_the_user_sees_it(theirs.table)
        # A list of images and class folders may test each other, under other names.
        names = {theirs.inputs[0]: ours.inputs[0], theirs.label: ours.label}
        own = (train.header[names[i]] if i in names else n for i, n in enumerate(test.header))
        parts.append(_with_objects(replace(test, header=tuple(own))))
    whole = joined(parts) if read[1:] else train
    owned = [set(map(column_key, part.header)) for part in parts] if read[1:] else []
    absent = [[i for i, n in enumerate(whole.header) if column_key(n) not in own] for own in owned]
    header = OriginalHeader(
        columns=whole.header,
        label=ours.label,
        class_names=train.class_names,
        dialect=train.dialect,
        inner=train.inner,
        absent=dict(zip(splits, map(tuple, absent), strict=False)),
    )
    columns = stored = range(len(whole.header))
    if whole.objects:
        stored = range(0) if ours.label in ours.inputs else range(ours.label, ours.label + 1)
    places = _places(read, found, splits)
    for rows, cells in typed_pieces(whole, stored, ours.inputs):
        piece = dict(zip(PLACES.names, zip(*places[rows], strict=True), strict=True))
        table = pa.table(piece, schema=PLACES.with_metadata(header.as_header()))
        for column in columns:
            table = table.append_column(str(column), cells.get(column, pa.nulls(len(table))))
        if whole.objects:
            table = table.append_column(OBJECTS, pa.array(list(whole.objects[rows]), _TEXT))
        yield table


def typed_pieces(
    table: FileTable, columns: Sequence[int], texts: Collection[int]
) -> Iterator[tuple[slice, dict[int, pa.Array]]]:
    """Some of the table's rows at a time, with their cells in these columns.

    A column has the type that its values had, if all agree on one. Otherwise it is text, or numbers
    if it is none of `texts` and nothing is lost. A first pass over the rows decides that.
    """
    pieces = [slice(at, at + ROWS_AT_ONCE) for at in range(0, len(table.rows), ROWS_AT_ONCE)]

    def values(rows: slice) -> Iterator[tuple[int, list[Any]]]:
        found = list((table.typed or table.rows)[rows]) if columns else []
        return ((column, [row[column] for row in found]) for column in columns)

    own, written, nested, long = defaultdict(set), defaultdict(set), set(), set()
    for rows in progress("Finding the columns' types", pieces, unit="piece"):
        for column, cells in values(rows):
            own[column].add(_own_type(cells, table.types.get(column)) if table.typed else None)
            if any(type(cell) is int and abs(cell) > _EXACT_AS_FLOAT for cell in cells):
                long.add(column)
            if any(isinstance(cell, list | dict) for cell in cells):
                nested.add(column)
            elif column in texts or column in table.class_names:
                written[column].add(_TEXT)
            elif any(shown := list(map(cell_text, cells))):
                written[column].add(numbers_or_text(shown).type)

    def array(column: int, cells: list[Any]) -> pa.Array:
        if (kind := _common(own[column], column not in long)) is not None:
            return pa.array(cells, kind)
        if column in nested:
            # As a struct, each object would get the keys of all the others.
            stored = [cell if cell is None else json.dumps(cell, default=str) for cell in cells]
            return pa.array(stored, pa.string()).cast(pa.json_())
        shown = list(map(cell_text, cells))
        if written[column] not in ({pa.int64()}, {pa.float64()}):
            return pa.array(shown, _TEXT)
        return pa.array([json.loads(c) if c else None for c in shown], *written[column])

    for rows in progress(f"Keeping the rows of {table.path.name}", pieces, unit="piece"):
        yield rows, {column: array(column, cells) for column, cells in values(rows)}


def numbers_or_text(cells: Sequence[str]) -> pa.Array:
    """A column of text, as numbers if every cell that is filled would be written back the same."""
    filled = [cell for cell in cells if cell]
    if filled and all(map(_INTEGER.fullmatch, filled)):
        return pa.array([int(cell) if cell else None for cell in cells], pa.int64())
    with suppress(ValueError):
        if filled and all(repr(float(c)) == c and math.isfinite(float(c)) for c in filled):
            return pa.array([float(cell) if cell else None for cell in cells], pa.float64())
    return pa.array(cells, _TEXT)


def _as_the_user_sees_it(table: FileTable) -> FileTable:
    """The table with class names in place of ids. Class folders become paths and labels."""
    names = {column: declared_names(table, column) for column in table.class_names}
    by_id = {column: {str(i): n for i, n in enumerate(own)} for column, own in names.items()}

    def named(row: int) -> tuple[Any, ...]:
        own = table.typed[row] if table.typed else ()
        # An inner column has no value of its own.
        cells = [*own, *(table.rows[row][len(own) :] if len(own) < len(table.header) else ())]
        for column, known in by_id.items():
            cells[column] = known.get(cell_text(cells[column]), "")
        return (cells[2], cells[1]) if table.unit == "image" else tuple(cells)

    values = Lazy(len(table.rows), named)
    if table.unit == "image":
        return replace(table, header=("file", "label"), rows=values, class_names=names, images={})
    types = {column: kind for column, kind in table.types.items() if column not in names}
    rows = mapped(as_text, values)
    typed = values if table.typed else ()
    return replace(table, rows=rows, typed=typed, types=types, class_names=names)


def _with_objects(table: FileTable) -> FileTable:
    """A test table of another format must not cost the training rows their JSON."""

    def as_json(cells: Sequence[Any]) -> str:
        return json.dumps(dict(zip(table.header, cells, strict=True)), default=cell_text)

    return replace(table, objects=table.objects or mapped(as_json, table.typed or table.rows))


def _own_type(values: list[Any], stated: pa.DataType | None) -> pa.DataType | None:
    """The type that holds the values as they are, if there is one."""
    if stated is not None and pa.types.is_dictionary(stated):
        # Shards together may have more categories than the index of one can count.
        stated = pa.dictionary(pa.int32(), stated.value_type)
    if stated is not None and _is_exportable(stated) and not has_json(stated):
        return stated
    # Among dates Arrow would make a date of 5, and among lists a list of a text's letters.
    kinds = set(map(type, values)) - {type(None)}
    if len(kinds) > 1 and kinds != {int, float}:
        return None
    try:
        found = pa.array(values)
    except (ValueError, TypeError, OverflowError, pa.ArrowException):
        return None
    is_kept = not pa.types.is_nested(found.type) or found.to_pylist() == values
    return found.type if is_kept and _is_exportable(found.type) else None


def _common(kinds: set[pa.DataType | None], fits_floats: bool) -> pa.DataType | None:
    """The type that holds all pieces of a column, given each piece's own."""
    for empty in (pa.null(), pa.list_(pa.null())):
        if kinds - {empty} and (empty == pa.null() or all(type(k) is pa.ListType for k in kinds)):
            kinds = kinds - {empty}
    if fits_floats and kinds == {pa.int64(), pa.float64()}:
        return pa.float64()
    return next(iter(kinds)) if len(kinds) == 1 else None


@cache
def _is_exportable(kind: pa.DataType) -> bool:
    """Arrow cannot pick rows of the string views that Polars writes, and Parquet has no unions."""
    try:
        cell = pa.array([None], kind).take([0])
        pq.write_table(pa.table([cell], ["cell"]), pa.BufferOutputStream())
    except pa.ArrowException:
        return False
    return True


def _places(
    read: Sequence[Columns], found: Sequence[Examples], splits: Mapping[str, Examples]
) -> Sequence[tuple[Any, ...]]:
    """The values in `PLACES` of all the tables' rows."""
    size, names = len(read[0].table.rows), list(splits)
    # Each row's split, as a position in `names`, and its row there.
    fates = np.full((sum(len(each.table.rows) for each in read), 2), -2, dtype=np.int32)
    # The only usable rows that are in no split are copies of test rows.
    fates[found[0].facts["row"]] = -1
    for split, examples in enumerate(splits.values()):
        rows = examples.facts["row"] + (0 if examples.table is read[0].table else size)
        fates[rows, 0], fates[rows, 1] = split, np.arange(len(rows))

    def place(number: int) -> tuple[Any, ...]:
        columns, row = (read[0], number) if number < size else (read[1], number - size)
        table, (split, position) = columns.table, fates[number].tolist()
        line = (None, None) if table.unit == "image" else (table.unit, table.lines[row])
        if split >= 0:
            return table.file_of(row), *line, names[split], position, None
        why = TEST_COPY if split == -1 else _why_left_out(table.rows[row], columns)
        return table.file_of(row), *line, None, None, why

    return Lazy(len(fates), place)


def _why_left_out(cells: Sequence[str], columns: Columns) -> str:
    if columns.label in columns.inputs:
        return "no usable prompt and answer"
    if columns.form == "image":
        return "no label" if plain(cells[columns.label]) in UNLABELLED else "no readable image"
    return "no label" if any(cells[i].strip() for i in columns.inputs) else "no text"
