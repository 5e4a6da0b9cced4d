"""A second copy of a task's log of verdicts, from which a lost log comes back.

The copy lies beside the task's Parquet files, and is never published. The `<task>_verdicts` config
serves too, for a workspace that has no copy yet.
"""

import warnings
from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from hard_bench.errors import HardBenchWarning
from hard_bench.progress import counted
from hard_bench.records.files import write_text
from hard_bench.records.origin import short_hash
from hard_bench.records.verdicts import Verdict, append_verdicts, read_verdicts
from hard_bench.records.versioned import DamagedError
from hard_bench.records.workspace import Workspace


def add_verdicts(workspace: Workspace, task: str, verdicts: Sequence[Verdict]) -> None:
    """Adds verdicts to the log and to its copy. Hold the lock named `verdicts-<task>`."""
    log, copy = workspace.verdicts_path(task), _copy_path(workspace, task)
    if _size(log) != _size(copy) or not _size(log):
        save_lost_verdicts(workspace, task)
    append_verdicts(log, verdicts)
    append_verdicts(copy, verdicts)


def save_lost_verdicts(workspace: Workspace, task: str) -> None:
    """Saves what only the copies have, and then brings the log's copy up to date.

    Call it before the splits are replaced. A missing or empty log is restored. A log that only
    lacks some verdicts may have been edited on purpose, so those are set aside in a file beside it.
    """
    log, copy = workspace.verdicts_path(task), _copy_path(workspace, task)
    with workspace.lock(f"verdicts-{task}"):
        logged = read_verdicts(log)
        lost = _without(_copied(workspace, task), logged)
        count = counted(len(lost), "verdict")
        if lost and logged:
            aside = log.with_name(f"{task}.removed-{short_hash(_lines(lost))[:8]}.jsonl")
            if not aside.is_file():
                write_text(aside, _lines(lost))
                _warn(
                    f"{log} has lost {count}, now kept in {aside.name} beside it. If that was not "
                    "meant, put that file's lines back at the start of the log."
                )
        elif lost:
            write_text(log, _lines(lost))
            _warn(
                f"{log} was missing or empty, so its {count} came back from a copy. To start "
                f"afresh, delete both the log and {copy.with_name('verdicts-*')}."
            )
        if kept := logged or lost:
            write_text(copy, _lines(kept))


def read_verdicts_or_copy(workspace: Workspace, task: str) -> list[Verdict]:
    """The log, or if that is missing or empty, its copy. Nothing is written."""
    log = workspace.verdicts_path(task)
    if verdicts := read_verdicts(log):
        return verdicts
    if copied := _copied(workspace, task):
        _warn(
            f"{log} is missing or empty, so a copy of its {counted(len(copied), 'verdict')} is "
            f"used. To restore the log from it, run: {workspace.command('build', task)}"
        )
    return copied


def _copy_path(workspace: Workspace, task: str) -> Path:
    return workspace.data_dir(task) / "verdicts-log.jsonl"


def _copied(workspace: Workspace, task: str) -> list[Verdict]:
    """The log's copy, and after it any verdicts that only the config has."""
    try:
        copied = read_verdicts(_copy_path(workspace, task))
    except DamagedError:
        if not _size(workspace.verdicts_path(task)):
            raise
        copied = []
    in_config: list[Verdict] = []
    # Found by name, since the split record that lists the file may be lost too.
    for path in workspace.data_dir(task).glob("verdicts-????????????.parquet"):
        try:
            with pq.ParquetFile(path) as file:
                in_config += [Verdict(**fields) for fields in file.read().to_pylist()]
        except (OSError, ValueError, pa.ArrowException):
            continue  # A damaged file has nothing to save, and `verify` names it.
    # The config has a verdict once for each row that it applies to.
    distinct = {_key(each): each for each in _without(in_config, copied)}
    return copied + sorted(distinct.values(), key=lambda each: each.time)


def _without(verdicts: Sequence[Verdict], others: Sequence[Verdict]) -> list[Verdict]:
    known = set(map(_key, others))
    return [each for each in verdicts if _key(each) not in known]


def _key(verdict: Verdict) -> tuple[object, ...]:
    """It has no row or label, which the config gives as the data has them now."""
    return verdict.content, verdict.reviewer, verdict.kind, verdict.verdict, verdict.time


def _lines(verdicts: Sequence[Verdict]) -> str:
    return "".join(each.model_dump_json() + "\n" for each in verdicts)


def _size(path: Path) -> int:
    return path.stat().st_size if path.is_file() else 0


def _warn(message: str) -> None:
    warnings.warn(message, HardBenchWarning, stacklevel=1)
