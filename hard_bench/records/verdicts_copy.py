"""Saving verdicts that a task's log has lost, from the copy that its splits keep.

The copy is the `<task>_verdicts` config. It has the verdicts that stood on training rows when the
splits were last made, and the next build replaces it.
"""

import warnings

import pyarrow as pa
import pyarrow.parquet as pq

from hard_bench.errors import HardBenchWarning
from hard_bench.progress import counted
from hard_bench.records.files import write_text
from hard_bench.records.origin import short_hash
from hard_bench.records.verdicts import Verdict, read_verdicts
from hard_bench.records.workspace import Workspace

_GAPS = "That has none on test rows, and none since the splits were made."


def save_lost_verdicts(workspace: Workspace, task: str) -> None:
    """Call it before the copy is replaced, and before a log is begun.

    A missing or empty log is restored. A log that only lacks some verdicts may have been edited on
    purpose, so those are set aside in a file beside it.
    """
    log = workspace.verdicts_path(task)
    if not _lost(workspace, task):
        return
    with workspace.lock(f"verdicts-{task}"):
        if not (lost := _lost(workspace, task)):
            return
        lines = "".join(each.model_dump_json() + "\n" for each in lost)
        count = counted(len(lost), "verdict")
        if read_verdicts(log):
            aside = log.with_name(f"{task}.removed-{short_hash(lines)[:8]}.jsonl")
            if not aside.is_file():
                write_text(aside, lines)
                _warn(
                    f"{log} has lost {count}, now kept in {aside.name} beside it. If that was not "
                    "meant, put that file's lines back at the start of the log."
                )
        else:
            write_text(log, lines)
            _warn(
                f"{log} was missing or empty, so {count} came back from the splits' copy. {_GAPS} "
                "To start afresh, delete both the log and "
                f"{workspace.data_dir(task) / 'verdicts-*.parquet'}."
            )


def read_verdicts_or_copy(workspace: Workspace, task: str) -> list[Verdict]:
    """The log, or if that is missing or empty, the splits' copy. Nothing is written."""
    log = workspace.verdicts_path(task)
    if verdicts := read_verdicts(log):
        return verdicts
    if copied := _copied(workspace, task):
        _warn(
            f"{log} is missing or empty, so the splits' copy of {counted(len(copied), 'verdict')} "
            f"is used. {_GAPS} To restore the log from it, run: hard-bench build {task}"
        )
    return copied


def _lost(workspace: Workspace, task: str) -> list[Verdict]:
    copied = _copied(workspace, task)
    logged = set(map(_key, read_verdicts(workspace.verdicts_path(task)))) if copied else set()
    return [each for each in copied if _key(each) not in logged]


def _copied(workspace: Workspace, task: str) -> list[Verdict]:
    # Found by name, since the split record that lists the copy may be lost too.
    found: dict[Verdict, Verdict] = {}
    for path in workspace.data_dir(task).glob("verdicts-????????????.parquet"):
        try:
            with pq.ParquetFile(path) as file:
                verdicts = [Verdict(**fields) for fields in file.read().to_pylist()]
        except (OSError, ValueError, pa.ArrowException):
            continue  # A damaged copy has nothing to save, and `verify` names it.
        found |= {_key(each): each for each in verdicts}
    return sorted(found.values(), key=lambda each: each.time)


def _key(verdict: Verdict) -> Verdict:
    """The copy has a verdict once for each row that it applies to."""
    return verdict.model_copy(update={"row": 0})


def _warn(message: str) -> None:
    warnings.warn(message, HardBenchWarning, stacklevel=1)
