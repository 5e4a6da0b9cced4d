"""From a task in the workspace to an exported file."""

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, count
from operator import or_
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from hard_bench.catalog import Task
from hard_bench.errors import HardBenchError, warn
from hard_bench.export.formats import (
    JSON_SUFFIXES,
    Target,
    holds_bytes,
    json_rows,
    write_json,
    write_table,
)
from hard_bench.export.rows import CleaningCounts, Column, ExportRows, clean, distinct, only
from hard_bench.kinds import kind_of
from hard_bench.labels.suspects import dataset_suspects
from hard_bench.progress import say
from hard_bench.records.own_source import Dialect
from hard_bench.records.scores import ANSWER_TOKENS, IFD, PROMPT_TOKENS, Scores
from hard_bench.records.splits import TaskRecord
from hard_bench.records.workspace import Workspace
from hard_bench.selection import parse_config
from hard_bench.sources.files.arrow import is_image_type
from hard_bench.sources.files.json_rows import as_object
from hard_bench.sources.own.store import imported_names, latest_revision
from hard_bench.splits.editions import open_recorded
from hard_bench.splits.load import ensure_built, ensure_current
from hard_bench.splits.tasks import find_task, is_built_in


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
    """Writes rows to `path`, in their own order and with their own columns.

    A task gives all its rows, with what was found about each. A config gives its training rows
    alone, with nothing added.
    """
    target = Target(path, options.replace)
    workspace.require_ours()
    task, selection = _task_and_selection(workspace, name)
    split = _chosen_split(task, options, selection)
    record = (ensure_current if selection else ensure_built)(workspace, task.name)
    chosen = _selected_rows(workspace, record, selection) if selection else ()
    source = open_recorded(workspace, task, record)
    _warn_of_newer_import(workspace, task)
    rows = ExportRows.of(workspace, source)
    is_selected = selection and split == "train"
    wanted = np.isin(rows.dataset_rows, chosen) if is_selected else _rows_of_split(rows, split)
    target.require_room(int(wanted.sum()))

    header, is_parquet = rows.original.header, target.suffix == ".parquet"
    names = distinct(header.columns)
    added = _images(rows, names) if is_parquet else {}
    labels = counts = dialect = None
    if options.clean or selection:
        _require_inputs(rows, path)
        dialect = _own_dialect(rows, path)
    else:
        added |= _annotations(workspace, record, rows, options.suspects)
    if options.clean:
        # Only a training set that is written apart from the test rows can give them away.
        wanted, labels, counts = clean(rows, wanted, split is None)
    extra = only(added, wanted)
    if rows.original.objects is not None and target.suffix in JSON_SUFFIXES:
        objects = rows.objects(wanted, labels)
        if added:
            objects = map(or_, map(as_object, objects), json_rows(extra))
        written = write_json(target, objects)
    else:
        table = rows.table(wanted, labels, flat=not is_parquet)
        if split and rows.original.objects is None:
            table = table.drop_columns([names[i] for i in header.absent.get(split, ())])
        table = pa.table(table.columns + extra.columns, table.column_names + extra.column_names)
        class_names = {names[position]: each for position, each in header.class_names.items()}
        written = write_table(target, table, class_names, dialect)
    return Exported(task.name, str(path), int(wanted.sum()), written, counts)


def _task_and_selection(workspace: Workspace, name: str) -> tuple[Task, str | None]:
    """The task that a name stands for, and if it is a config, its ending, such as `loss`."""
    held = (*workspace.task_names(), *imported_names(workspace))
    if "_" in name.strip("_") and not (name in held or is_built_in(name)):
        task, selection = parse_config(name)
        if task in held or is_built_in(task):
            return find_task(workspace, task), str(selection)
    return find_task(workspace, name), None


def _selected_rows(workspace: Workspace, record: TaskRecord, selection: str) -> Sequence[int]:
    name, split = record.task.name, record.train_splits.get(selection)
    if split is None:
        held = ", ".join([name, *(f"{name}_{each}" for each in record.train_splits)])
        make = workspace.command("regenerate", name, "--learnable")
        fix = f" Or make that split with: {make}" if selection == "learnable" else ""
        raise HardBenchError(f"There is no split {name}_{selection}. Export one of: {held}.{fix}")
    if sum(split.label_counts) > len(split.rows):
        raise HardBenchError(
            f"{name}_{selection} has examples that were written for its round, and are no rows of "
            "the dataset. Load it with `hard_bench.load`, and save its train split."
        )
    return split.rows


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


def _chosen_split(task: Task, options: ExportOptions, selection: str | None) -> str | None:
    if options.split not in (None, "train", *task.tests):
        raise HardBenchError(
            f"{task.name} has no split {options.split}. "
            f"--split takes one of: {', '.join(['train', *task.tests])}."
        )
    if selection:
        return options.split or "train"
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
    is_wanted = pc.equal(places["split"], split).fill_null(False).to_numpy().copy()
    if not _has_test_set(rows.source.task):
        return is_wanted | ((rows.dataset_rows < 0) & (split == "train"))
    files, lines = places["file"], places["line"].fill_null(0).to_numpy()
    used = np.flatnonzero(rows.dataset_rows >= 0)
    for position in np.flatnonzero(rows.dataset_rows < 0):
        after = np.searchsorted(used, position)
        # Of the nearest rows on either side, the one from the same file or folder. Between two
        # sheets of a workbook, the lines start again.
        shared = {
            each: (
                len(os.path.commonprefix([str(files[each]), str(files[position])])),  # noqa: RUF071
                (lines[each] < lines[position]) == (each < position),
            )
            for each in used[max(after - 1, 0) : after + 1]
        }
        is_wanted[position] = is_wanted[max(shared, key=shared.__getitem__)]
    return is_wanted


def _has_test_set(task: Task) -> bool:
    """Whether the data came with one, so that none of its rows was held out."""
    return any(test.name != "held-out" for test in task.tests.values())


def _has_images(rows: ExportRows) -> bool:
    """Whether the original rows hold the task's images themselves, and not their files' names."""
    return any(
        holds_bytes(column)
        or (
            is_image_type(column.type) and pc.struct_field(column, "bytes").null_count < len(column)
        )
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
    if scores.has_ifd:
        judged["suspect"] = pa.array(scores.suspects, mask=np.isnan(scores.values(IFD)))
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
