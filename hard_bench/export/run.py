"""From a task in the workspace to an exported file."""

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, count
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from hard_bench.catalog import Task
from hard_bench.errors import HardBenchError, warn
from hard_bench.export.formats import SUFFIXES, holds_bytes, holds_images, require_room, write_table
from hard_bench.export.rows import CleaningCounts, Column, ExportRows, clean
from hard_bench.kinds import kind_of, require_classes
from hard_bench.labels.suspects import dataset_suspects
from hard_bench.progress import say
from hard_bench.records.own_source import Dialect
from hard_bench.records.scores import ANSWER_TOKENS, PROMPT_TOKENS, Scores
from hard_bench.records.splits import TaskRecord
from hard_bench.records.workspace import Workspace
from hard_bench.sources.own.store import latest_revision
from hard_bench.splits.editions import open_recorded
from hard_bench.splits.load import ensure_built
from hard_bench.splits.tasks import find_task


@dataclass(frozen=True)
class ExportOptions:
    """Each field is a flag of `hard-bench export`."""

    clean: bool = False
    split: str | None = None
    suspects: bool = True
    replace: bool = False


@dataclass(frozen=True)
class Exported:
    task: str
    file: str
    rows: int
    columns: list[str]
    cleaning: CleaningCounts | None


def export_task(workspace: Workspace, name: str, path: Path, options: ExportOptions) -> Exported:
    """Writes a task's rows to `path`, in their own order and with their own columns."""
    _require_target(path, options.replace)
    workspace.require_ours()
    task = find_task(workspace, name)
    if options.clean:
        require_classes(task, "--clean")
    split = _chosen_split(task, options)
    record = ensure_built(workspace, task.name)
    source = open_recorded(workspace, task, record)
    _warn_of_newer_import(workspace, task)
    rows = ExportRows.of(workspace, source)
    wanted = _rows_of_split(rows, split)
    require_room(path, int(wanted.sum()))

    header = rows.original.header
    names = _distinct(header.columns)
    columns = dict(zip(names, rows.original.cells, strict=True))
    if path.suffix.lower() == ".parquet":
        columns |= _images(rows, names)
    counts = None
    if options.clean:
        _require_inputs(rows, path)
        # Only a training set that is written apart from the test rows can give them away.
        wanted, columns[names[header.label]], counts = clean(rows, wanted, split is None)
    else:
        columns |= _annotations(workspace, record, rows, options.suspects)
    table = pa.table(columns).filter(wanted)
    class_names = {names[position]: each for position, each in header.class_names.items()}
    dialect = _own_dialect(rows, path) if options.clean else None
    written = write_table(path, table, class_names, dialect, options.replace)
    return Exported(task.name, str(path), len(table), written, counts)


def _require_target(path: Path, replace: bool) -> None:
    if path.suffix.lower() not in SUFFIXES:
        raise HardBenchError(
            f"Cannot export to {path}. Give a name that ends in one of: {', '.join(SUFFIXES)}."
        )
    if os.path.isdir(path):  # noqa: PTH112 (it never raises)
        raise HardBenchError(f"{path} is a folder. Choose another name.")
    if os.path.lexists(path) and not replace:
        raise HardBenchError(f"{path} exists. Choose another name, or add --replace.")


def _own_dialect(rows: ExportRows, path: Path) -> Dialect:
    """How the user saved their file. Its tabs go into a .csv only if it was one."""
    dialect, file = rows.original.header.dialect, rows.original.places["file"][0].as_py()
    if dialect.separator == "\t" and path.suffix.lower() == ".csv" and ".csv" not in file.lower():
        return dialect.model_copy(update={"separator": ",", "quoting": "minimal"})
    return dialect


def _warn_of_newer_import(workspace: Workspace, task: Task) -> None:
    if latest_revision(workspace, task.name) not in (None, task.revision):
        warn(
            f"{task.name} was imported again, but its `regenerate` has not finished, so the export "
            f"has the earlier data. To finish, run: {workspace.command('regenerate', task.name)}"
        )


def _chosen_split(task: Task, options: ExportOptions) -> str | None:
    if options.split not in (None, "train", *task.tests):
        raise HardBenchError(
            f"{task.name} has no split {options.split}. "
            f"--split takes one of: {', '.join(['train', *task.tests])}."
        )
    if options.clean and options.split is None and _has_test_set(task):
        # In one file with no column to tell them apart, the test rows would be trained on.
        say(
            f"{task.name} came with its own test set, so only its training set is cleaned. "
            f"For the other, add: --split {task.test_splits[0]}"
        )
        return "train"
    return options.split


def _rows_of_split(rows: ExportRows, split: str | None) -> NDArray[np.bool_]:
    """A row that was left out goes with its file, which is `train` unless it is a test set's."""
    places = rows.original.places
    if split is None:
        return np.ones(len(places), dtype=bool)
    splits, files = places["split"].to_pylist(), places["file"].to_pylist()
    lines, used = places["line"].fill_null(0).to_numpy(), np.flatnonzero(rows.dataset_rows >= 0)
    has_test_file = _has_test_set(rows.source.task)
    for position in np.flatnonzero(rows.dataset_rows < 0):
        after = np.searchsorted(used, position)
        # Of the nearest rows on either side, the one from the same file or folder. Between two
        # sheets of a workbook, the lines start again.
        shared = {
            each: (
                len(os.path.commonprefix([files[each], files[position]])),  # noqa: RUF071
                (lines[each] < lines[position]) == (each < position),
            )
            for each in used[max(after - 1, 0) : after + 1]
        }
        splits[position] = splits[max(shared, key=shared.__getitem__)] if has_test_file else "train"
    return np.array(splits) == split


def _has_test_set(task: Task) -> bool:
    """Whether the data came with one, so that none of its rows was held out."""
    return any(test.name != "held-out" for test in task.tests.values())


def _distinct(names: Sequence[str]) -> list[str]:
    """A second column of one name gets `.1`, as in pandas."""
    found: list[str] = []
    for name in names:
        numbered = (f"{name}.{number}" for number in count(1))
        free = (each for each in numbered if each not in (*names, *found))
        found.append(next(free) if name in found else name)
    return found


def _has_images(rows: ExportRows) -> bool:
    """Whether the original rows hold the task's images themselves, and not their files' names."""
    return any(
        holds_bytes(column)
        or (holds_images(column) and pc.struct_field(column, "bytes").null_count < len(column))
        for column in rows.original.cells
    )


def _images(rows: ExportRows, names: Sequence[str]) -> dict[str, Column]:
    """The workspace's copies of the images that a user's rows only name."""
    task, columns = rows.source.task, {}
    if task.redistributable and not _has_images(rows):
        for name in kind_of(task).image_columns(task):
            prefix = _free_prefix(names) if name in names else ""
            columns[prefix + name] = rows.in_own_order(rows.whole.train.data.column(name))
    return columns


def _require_inputs(rows: ExportRows, path: Path) -> None:
    """Labels without their images, or the images' paths, are nothing to train on."""
    task = rows.source.task
    is_lost = kind_of(task).image_columns(task) and _has_images(rows)
    if is_lost and path.suffix.lower() != ".parquet":
        raise HardBenchError(
            f"{task.name}'s images are part of its rows, and only Parquet can hold them. "
            f"Export to {path.with_suffix('.parquet')}."
        )


def _annotations(
    workspace: Workspace, record: TaskRecord, rows: ExportRows, with_suspects: bool
) -> dict[str, Column]:
    """Each row's place, scores and verdict, under names that none of the user's columns has."""
    scores = Scores.read(workspace.path_of(record.scores_file))
    by_row = {"selected_by": _selected_by(record, len(rows.whole.train))}
    judged: dict[str, pa.Array] = {}
    if kind_of(record.task).has_classes:
        by_row = {"label": pa.array(record.task.labels).take(rows.whole.labels), **by_row}
        judged = _judged(workspace, rows, with_suspects)
    if scores.has_lengths:
        by_row |= {name: scores.table[name] for name in (PROMPT_TOKENS, ANSWER_TOKENS)}

    places = rows.original.places
    added = {name: places[name] for name in ("file", "line", "split", "row", "left_out")}
    for name in scores.names:
        # A score of the user's own may have any name.
        is_taken = name in (*added, *by_row, *judged)
        by_row[f"{name}_score" if is_taken else name] = scores.table[name]
    added |= {name: rows.in_own_order(values) for name, values in (by_row | judged).items()}
    prefix = _free_prefix(rows.original.header.columns)
    return {prefix + name: values for name, values in added.items()}


def _judged(workspace: Workspace, rows: ExportRows, with_suspects: bool) -> dict[str, pa.Array]:
    """What the judges and the reviewers make of each row's label."""
    judged: dict[str, pa.Array] = {}
    if with_suspects:
        try:
            with workspace.for_suspects(rows.source.task.name) as writable:
                suspects = dataset_suspects(writable, rows.source)
        except HardBenchError as error:
            raise HardBenchError(
                f"{error}\nTo export without judges, add --no-suspects."
            ) from error
        judged = {
            "guess": pa.array(rows.source.task.labels).take(suspects.guess),
            "guess_probability": pa.array(suspects.guess_probability),
            "suspicion": pa.array(suspects.suspicion),
            "suspect": pa.array(suspects.flagged),
        }
    outcomes = [rows.outcomes.get(row) for row in range(len(rows.whole.train))]
    fields = {"verdict": "decision", "right_label": "right_label", "decided_by": "decided_by"}
    for name, field in fields.items():
        judged[name] = pa.array([each and getattr(each, field) for each in outcomes], pa.string())
    return judged


def _free_prefix(columns: Sequence[str]) -> str:
    """`hb_`, or `hb2_` and so on for data that has been exported before."""
    prefixes = chain(["hb_"], (f"hb{number}_" for number in count(2)))
    return next(p for p in prefixes if not any(name.lower().startswith(p) for name in columns))


def _selected_by(record: TaskRecord, size: int) -> pa.Array:
    selections = defaultdict(list)
    for name, split in record.train_splits.items():
        for row in split.rows:
            selections[row].append(name)
    return pa.array([" ".join(selections.get(row, ())) or None for row in range(size)], pa.string())
