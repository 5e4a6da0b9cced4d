"""The rows that an export starts from, and what is left of them once verdicts are applied."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, compress, count
from pathlib import Path
from typing import Any, Self, TypeAlias

import numpy as np
import pyarrow as pa
from datasets import ClassLabel, Dataset
from numpy.typing import NDArray

from hard_bench.catalog.task import OWN
from hard_bench.errors import warn
from hard_bench.kinds import kind_of
from hard_bench.labels.suspects import whole_dataset
from hard_bench.labels.verdicts import DROPPING, Ruling, ruling, stored_verdicts
from hard_bench.progress import progress
from hard_bench.records.own_source import PLACES, TEST_COPY, OriginalHeader, OriginalRows
from hard_bench.records.tables import as_table, memory_mapped, parts_of
from hard_bench.records.workspace import Workspace
from hard_bench.sources import Source
from hard_bench.sources.files.arrow import python_values
from hard_bench.sources.files.json_rows import as_object, parse_json, table_of_objects, with_value
from hard_bench.sources.files.table import cell_text
from hard_bench.sources.own.original_rows import numbers_or_text, typed_pieces
from hard_bench.sources.row_origins import dataset_rows, stored_original

Column: TypeAlias = pa.Array | pa.ChunkedArray
_KEPT_AS = {"correct": "confirmed", "tied": "tied", None: "unreviewed"}


@dataclass
class CleaningCounts:
    """What cleaning did, in rows."""

    corrected: int = 0
    # Dropped: judged wrong with no right label, judged ambiguous, unusable, or also a test row.
    wrong: int = 0
    ambiguous: int = 0
    left_out: int = 0
    test_copies: int = 0
    # Kept with their label.
    confirmed: int = 0
    tied: int = 0
    unreviewed: int = 0
    # Of the corrected and the rejected rows, those on which no person gave a verdict.
    decided_by_models: int = 0
    # Labels such as `Billing ` that now have their label's usual spelling.
    respelled: int = 0


@dataclass(frozen=True, eq=False)
class ExportRows:
    """Every row of a dataset in its own order, tied to the task that was made from it."""

    source: Source
    # The source with its training and test rows in one split, which dataset rows count through.
    whole: Source
    original: OriginalRows
    # For each original row, its dataset row, or -1 if it was left out.
    dataset_rows: NDArray[np.int64]
    # By dataset row.
    outcomes: dict[int, Ruling]

    @classmethod
    def of(cls, workspace: Workspace, source: Source) -> Self:
        task, whole = source.task, whole_dataset(source)
        original = stored_original(task)
        if original is None and task.family == OWN and not task.limit:
            again = workspace.command("regenerate", "PATH", "--name", task.name)
            warn(
                f"{task.name}'s original rows are not in the workspace. So the export lacks the "
                "rows that were left out, each row's place, and the columns' own names, and has "
                "the training rows first. To get them, import the data again, adding the flags "
                f"that you first gave: {again}"
            )
        elif original and original.header.format_version == 1 and ".json" in task.source:
            warn(
                f"An earlier release imported {task.name}, so its nested objects come back as "
                "columns such as a.b, and absent keys as null. To get the rows as they came, "
                "repeat the `regenerate` command that read the file."
            )
        original = original or _stored_rows(source)
        given = stored_verdicts(workspace, whole)
        labels = whole.labels
        outcomes = {row: ruling(each, labels[row], task.labels) for row, each in given.items()}
        return cls(source, whole, original, dataset_rows(source, original.places), outcomes)

    def in_own_order(self, values: Column) -> Column:
        """Values by dataset row, as a column beside the original rows. Missing ones are null."""
        rows = self.dataset_rows
        return values.take(pa.array(rows, mask=(rows < 0) | (rows >= len(values))))

    def objects(self, wanted: NDArray[np.bool_], labels: pa.Array | None) -> Iterator[Any]:
        """The wanted rows of a JSON file, as they came or with these labels."""
        header, stored = self.original.header, self.original.cells[self.original.header.label]
        name = header.columns[header.label]
        parts = parts_of(pa.table([self.original.objects], ["text"]))
        texts = chain.from_iterable(part["text"].to_pylist() for part in parts)
        shown = progress("Reading the rows", texts, total=len(wanted), unit="row")
        for position, text in compress(enumerate(shown), wanted):
            row = parse_json(text)
            # A label inside a list of annotations has no one place, so it becomes a column.
            if labels is not None and (
                name in header.inner or labels[position] != stored[position]
            ):
                row = with_value(as_object(row), name, python_values(labels.slice(position, 1))[0])
            yield row

    def table(self, wanted: NDArray[np.bool_], labels: pa.Array | None, flat: bool) -> pa.Table:
        """As `objects`, for any file. If it is `flat`, nested JSON becomes columns such as a.b."""
        header = self.original.header
        if self.original.objects is None:
            names = distinct(header.columns)
            cells = zip(names, self.original.cells, strict=True)
            columns = {name: column for name, column in cells if name not in header.inner}
            return only(columns | ({} if labels is None else {names[header.label]: labels}), wanted)
        own = table_of_objects(
            ((0, row, "") for row in self.objects(wanted, labels)), Path(), "", flat
        )
        every, names = range(len(own.header)), distinct(own.header)
        pieces = (
            pa.table([*cells.values()], names) for _, cells in typed_pieces(own, every, every)
        )
        return memory_mapped(pieces) if own.rows else pa.table({})


def only(columns: Mapping[str, Column], wanted: NDArray[np.bool_]) -> pa.Table:
    """The wanted rows of these columns, picked a few at a time so that they take no memory."""
    table = pa.table(columns)
    if wanted.all() or not columns:
        return table
    parts = parts_of(table.add_column(0, "", pa.array(wanted)))
    return memory_mapped(part.filter(part[0]).remove_column(0) for part in parts)


def distinct(names: Sequence[str]) -> list[str]:
    """A second column of one name gets `.1`, as in pandas."""
    found: list[str] = []
    for name in names:
        numbered = (f"{name}.{number}" for number in count(1))
        free = (each for each in numbered if each not in (*names, *found))
        found.append(next(free) if name in found else name)
    return found


def clean(
    rows: ExportRows, among: NDArray[np.bool_], keeps_test_copies: bool
) -> tuple[NDArray[np.bool_], pa.Array | None, CleaningCounts]:
    """Applies the verdicts to the original rows in `among`. Gives the rows that stay, and labels.

    Nobody can review a row that the import left out as a copy of a test row. An answer has no
    label to correct, so a wrong one is dropped.
    """
    has_classes = kind_of(rows.source.task).has_classes
    reasons = rows.original.places["left_out"].to_pylist()
    kept, counts, corrections = np.zeros_like(among), Counter[str](), {}
    for position in np.flatnonzero(among):
        outcome = rows.outcomes.get(rows.dataset_rows[position])
        if reasons[position] not in (None, TEST_COPY):
            counts["left_out"] += 1
        elif reasons[position] and not keeps_test_copies:
            counts["test_copies"] += 1
        elif outcome and outcome.decision in DROPPING:
            counts["decided_by_models"] += outcome.decided_by == "model"
            if has_classes and outcome.right_label:
                kept[position], corrections[position] = True, outcome.right_label
            counts["corrected" if kept[position] else outcome.decision] += 1
        else:
            counts[_KEPT_AS[outcome.decision if outcome else None]] += 1
            kept[position] = True
    labels, counts["respelled"] = _labels(rows, kept, corrections) if has_classes else (None, 0)
    return kept, labels, CleaningCounts(**counts)


def _labels(
    rows: ExportRows, kept: NDArray[np.bool_], corrections: dict[Any, str]
) -> tuple[pa.Array, int]:
    """The label column, corrected and in its usual spellings, and how many were only respelled."""
    header, names = rows.original.header, rows.source.task.labels
    column = rows.original.cells[header.label]
    cells, cell_type, respelled = column.to_pylist(), column.type, 0
    name_of, usual = _spellings(rows, cells)
    if header.label in header.class_names or len(usual) < len(names):
        usual, cell_type = {name: name for name in names}, pa.string()
    for position in np.flatnonzero(kept):
        before = repr(cells[position])
        if name := corrections.get(position) or name_of.get(before):
            cells[position] = usual[name]
            respelled += position not in corrections and repr(usual[name]) != before
    if cell_type != column.type:
        cells = list(map(cell_text, cells))
    return pa.array(cells, cell_type), respelled


def _spellings(rows: ExportRows, cells: list[Any]) -> tuple[dict[str, str], dict[str, Any]]:
    """The label that each cell's `repr` stands for, and each label's most common cell.

    So a correction is `1` where the labels are numbers, and `["spam"]` where they are lists.
    """
    names, labels = rows.source.task.labels, rows.whole.labels[rows.dataset_rows]
    used = np.flatnonzero(rows.dataset_rows >= 0).tolist()
    position_of = {repr(cells[position]): position for position in used}
    name_of = {spelling: names[labels[position]] for spelling, position in position_of.items()}
    usual: dict[str, Any] = {}
    for spelling, _ in Counter(repr(cells[position]) for position in used).most_common():
        usual.setdefault(name_of[spelling], cells[position_of[spelling]])
    return name_of, usual


def _stored_rows(source: Source) -> OriginalRows:
    """A source's splits, one after another, for a task that has no record of its original rows."""
    task, splits = source.task, source.splits
    table = pa.concat_tables(map(_with_class_names, splits.values()), promote_options="permissive")
    if task.label_column != "label" and kind_of(task).has_classes:
        table = table.drop_columns("label")
    names, features = table.column_names, source.train.features
    cells = [
        pa.chunked_array([numbers_or_text(table[name].to_pylist())])
        if task.family == OWN and name not in (*task.inputs, "label")
        else table[name]
        for name in names
    ]
    header = OriginalHeader(
        columns=tuple(names),
        label=names.index(task.label_column),
        class_names={
            i: tuple(features[name].names)
            for i, name in enumerate(names)
            if isinstance(features.get(name), ClassLabel)
        },
    )
    known = {
        "split": [name for name, rows in splits.items() for _ in range(len(rows))],
        "row": np.concatenate([np.arange(len(rows)) for rows in splits.values()]),
    }
    places = [known.get(field.name, pa.nulls(len(table), field.type)) for field in PLACES]
    return OriginalRows(header, pa.table(places, schema=PLACES), cells)


def _with_class_names(rows: Dataset) -> pa.Table:
    table = as_table(rows).replace_schema_metadata(None)
    for position, name in enumerate(table.column_names):
        if isinstance(feature := rows.features[name], ClassLabel):
            ids = table[name].to_numpy()
            names = pa.array(feature.names).take(pa.array(ids, mask=ids < 0))
            table = table.set_column(position, name, names)
    return table
