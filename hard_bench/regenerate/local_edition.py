"""Making a finished run a task's local edition. After a crash, every step can be done again."""

import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from hard_bench.catalog import LOGIT_SCORES, Task
from hard_bench.errors import HardBenchError, HardBenchWarning
from hard_bench.kinds import kind_of
from hard_bench.records.files import discard, move, remove_drafts, write_bytes
from hard_bench.records.origin import ScoresOrigin
from hard_bench.records.scores import Scores, ScoresHeader
from hard_bench.records.splits import TaskRecord
from hard_bench.records.versioned import DamagedError
from hard_bench.records.workspace import PREVIOUS, Workspace
from hard_bench.regenerate.own_data import drop_old_sources
from hard_bench.regenerate.predictor import saved_predictor
from hard_bench.regenerate.predictor_settings import covers, training_key
from hard_bench.sources import Source
from hard_bench.splits.plan import SplitOptions
from hard_bench.splits.store import active_record, splits_lock, write_splits

_TIED_SHARE_WORTH_A_WARNING = 0.1


def work_folder(workspace: Workspace, task: Task, origin: ScoresOrigin) -> Path:
    """Where the unfinished work for these scores lies."""
    return workspace.unfinished_dir(f"{task.name}-{training_key(origin, task)}")


def finished_scores(
    workspace: Workspace, task: Task, origin: ScoresOrigin, folder: Path
) -> Scores | None:
    """The local scores, if an earlier run did this very work, and its predictor is still there."""
    stored = _local_scores(workspace, task, lambda header: covers(header.origin, origin))
    expected = LOGIT_SCORES if kind_of(task).has_accuracy else ()
    if not (stored and set(expected) <= set(stored.names)):
        return None
    # A fingerprint has the labels' ids, but a predictor goes by their names and their number.
    active = active_record(workspace, task, quietly=True)
    if active and (active.task.labels, active.task.image) != (task.labels, task.image):
        return None
    kept = workspace.predictor_dir(task.name).is_dir() or _waiting_predictor(folder, stored)
    if origin.settings["epochs"] and not kept:
        return None
    return stored


def mark_finished(folder: Path, scores: Scores, seeds: range) -> None:
    """Marks the work that gave `scores`. `install` leaves the rest, which is unfinished."""
    mark = _mark(scores)
    for seed in seeds:
        write_bytes(saved_predictor(folder, seed).with_name(mark), b"")


def install(
    workspace: Workspace,
    source: Source,
    scores: Scores,
    folder: Path,
    options: SplitOptions,
) -> TaskRecord:
    """Stores the scores, the splits and the first predictor, then removes the work behind them."""
    task = source.task
    # A later `build --edition local` returns to this k.
    scores = replace(scores, origin=scores.origin.model_copy(update={"k": options.k or task.k}))
    with splits_lock(workspace, source, scores, options):
        _remove_drafts(workspace, task)
        _keep_previous(workspace, scores, task)
        record = write_splits(workspace, source, scores, options)
        drop_old_sources(workspace, task)
        if predictor := _waiting_predictor(folder, scores):
            _move_predictor(predictor, workspace.predictor_dir(task.name))
    _discard_work(folder, scores)
    for name in filter(record.splits.__contains__, scores.names):
        _warn_of_ties(scores, name, record)
    return record


def _mark(scores: Scores) -> str:
    return f"gave-{scores.fingerprint}"


def _waiting_predictor(folder: Path, scores: Scores) -> Path | None:
    predictor = saved_predictor(folder, scores.origin.seed)
    gave_them = predictor.is_dir() and predictor.with_name(_mark(scores)).is_file()
    return predictor if gave_them else None


def _discard_work(folder: Path, scores: Scores) -> None:
    remove_drafts(folder)
    for mark in list(folder.glob(f"*/{_mark(scores)}")):
        discard(mark.parent)
    with suppress(OSError):  # It stays if it holds other work.
        folder.rmdir()


def _local_scores(
    workspace: Workspace, task: Task, wanted: Callable[[ScoresHeader], bool]
) -> Scores | None:
    """The stored local scores, if they are `wanted`.

    The header decides, so that a million rows are read only where they are of use.
    """
    path = workspace.scores_path(task.name, "local")
    try:
        return Scores.read(path) if (header := ScoresHeader.peek(path)) and wanted(header) else None
    except DamagedError:
        return None


def _keep_previous(workspace: Workspace, scores: Scores, task: Task) -> None:
    """Keeps a copy of the local scores that are about to be replaced.

    They may have taken hours, and a bare `regenerate.py` is an easy thing to run.
    """
    if _local_scores(workspace, task, lambda header: header.fingerprint != scores.fingerprint):
        content = workspace.scores_path(task.name, "local").read_bytes()
        write_bytes(workspace.scores_path(task.name, PREVIOUS), content)


def _move_predictor(predictor: Path, target: Path) -> None:
    try:
        move(predictor, target)
    except OSError as error:
        raise HardBenchError(
            f"Cannot write {target}: {error.strerror}. Mend that, and run the command again: "
            "the splits are stored, and the predictor is kept."
        ) from error


def _remove_drafts(workspace: Workspace, task: Task) -> None:
    targets = (
        workspace.card_path,
        workspace.record_path(task.name),
        workspace.predictor_dir(task.name),
        *(workspace.scores_path(task.name, name) for name in ("local", PREVIOUS)),
    )
    for target in targets:
        remove_drafts(target.parent, f".{target.name}.*")


def _warn_of_ties(scores: Scores, name: str, record: TaskRecord) -> None:
    rows, values, labels = np.array(record.splits[name].rows), scores.values(name), scores.labels
    best_left_out = np.full(len(record.source_label_counts), -np.inf)
    np.fmax.at(best_left_out, np.delete(labels, rows), np.delete(values, rows))
    tied = int((values[rows] == best_left_out[labels[rows]]).sum())
    if tied > _TIED_SHARE_WORTH_A_WARNING * len(rows):
        advice = " More --epochs tell more rows apart." if name == "forgetting" else ""
        warnings.warn(
            f"{record.task.name}_{name}: {tied:,} of its {len(rows):,} rows tie with rows that "
            f"are left out, and were chosen for coming first in the data.{advice}",
            HardBenchWarning,
            stacklevel=1,
        )
