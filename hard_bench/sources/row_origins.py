"""Where a dataset's rows came from: their place in the user's files, and their own ids.

A dataset row counts through the training rows, and then through each test set's.
"""

import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from datasets import Dataset
from numpy.typing import NDArray

from hard_bench.catalog import Task
from hard_bench.errors import warn
from hard_bench.kinds import kind_of
from hard_bench.records.own_source import ORIGINAL_ROWS, OriginalRows
from hard_bench.records.versioned import DamagedError
from hard_bench.sources.source import Source

_ID_NAME = re.compile(r"(.*_)?(id|idx|uid|uuid|guid)")
_ID_VALUE = r"^[\w#-]{1,40}$"


@dataclass(frozen=True)
class RowOrigins:
    """What a person needs to find a dataset row in their own data."""

    id_column: str | None
    # By dataset row.
    ids: pa.ChunkedArray | None
    places: pa.Table | None

    def place(self, row: int) -> str | None:
        """Such as `reviews.csv, line 17` or `roses/12.jpg`. None if the import kept no places."""
        if self.places is None:
            return None
        file, unit, line = (self.places[name][row].as_py() for name in ("file", "unit", "line"))
        return f"{file}, {unit} {line}" if line else file

    def own_id(self, row: int) -> str | None:
        return None if self.ids is None else self.ids[row].as_py() or None


def row_origins(source: Source) -> RowOrigins:
    """The places and ids of a source's dataset rows, as far as they are known."""
    places = None
    if original := stored_original(source.task, with_cells=False):
        rows = dataset_rows(source, original.places)
        places = original.places.take(np.argsort(rows)[np.count_nonzero(rows < 0) :])
    name = _id_column(source)
    if name is None:
        return RowOrigins(None, None, places)
    parts = [_as_text(rows, name) for rows in source.splits.values()]
    return RowOrigins(name, pa.chunked_array([c for p in parts for c in p.chunks]), places)


def dataset_rows(source: Source, places: pa.Table) -> NDArray[np.int64]:
    """The dataset row of each original row, or -1 for one that was left out."""
    rows, start = places["row"].fill_null(-1).to_numpy().copy(), 0
    for name, split in source.splits.items():
        rows[pc.equal(places["split"], name).fill_null(False).to_numpy()] += start
        start += len(split)
    return rows


def stored_original(task: Task, with_cells: bool = True) -> OriginalRows | None:
    """The rows as they were imported. A built-in task has none, nor has an older import."""
    if task.stored_in is None or not (task.stored_in / ORIGINAL_ROWS).is_file():
        return None
    try:
        return OriginalRows.read(task.stored_in / ORIGINAL_ROWS, with_cells)
    except DamagedError as error:
        warn(str(error))
        return None


def _id_column(source: Source) -> str | None:
    """A column with a different value in each row: one named like an id, or else the first."""
    task, rows = source.task, source.train
    ours = {*task.inputs, task.label_column, "label"}
    if kind_of(task).image_columns(task):
        ours.add("file")
    others = [
        field.name
        for field in rows.data.schema
        if field.name not in ours and (pa.types.is_integer(field.type) or field.type == pa.string())
    ]
    for name in [*filter(_ID_NAME.fullmatch, others), *others[:1]]:
        values = _as_text(rows, name)
        looks_like_ids = pc.all(pc.match_substring_regex(values, _ID_VALUE)).as_py()
        # A few repeats are common in real exports.
        differ = pc.count_distinct(values).as_py() >= 0.9 * len(rows)
        if differ and (_ID_NAME.fullmatch(name) or looks_like_ids):
            return name
    return None


def _as_text(rows: Dataset, name: str) -> pa.ChunkedArray:
    if name not in rows.column_names:
        return pa.chunked_array([pa.nulls(len(rows), pa.string())])
    return rows.data.column(name).cast(pa.string())
