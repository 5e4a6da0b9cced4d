"""The logs of people's work, which no command can make again: verdicts, tries and checks.

Each has a second copy beside the task's Parquet files, which is never published.
"""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Generic, TypeVar

from hard_bench.errors import warn
from hard_bench.progress import counted
from hard_bench.records.files import write_bytes
from hard_bench.records.origin import short_hash
from hard_bench.records.verdicts import Verdict
from hard_bench.records.versioned import (
    DamagedError,
    append_records,
    as_lines,
    opened_parquet,
    read_records,
)
from hard_bench.records.workspace import Workspace
from hard_bench.records.written import Check, Try

# Takes the place of a task for the verdicts on answer keys. No task's name has a full stop.
KEYS_LOG = "harness.keys"
Entry = TypeVar("Entry", Verdict, Try, Check)
_PLURALS = {Verdict: "verdicts", Try: "tries", Check: "checks"}


class Log(Generic[Entry]):
    """One of a task's logs, with the copy from which it comes back if it is lost."""

    def __init__(self, workspace: Workspace, task: str, kind: type[Entry]) -> None:
        self._workspace, self._task = workspace, task
        self._kind: type[Entry] = kind
        self._name = _PLURALS[kind]
        self._copy = workspace.data_dir(task) / f"{self._name}-log.jsonl"
        self._parsed: dict[bytes, Entry] = {}
        if kind is Verdict:
            self.path, self._lock_name = workspace.verdicts_path(task), f"verdicts-{task}"
        else:
            # Tries and checks share a lock, because each is tested against the other.
            self.path = workspace.written_dir(task) / f"{self._name}.jsonl"
            self._lock_name = f"written-{task}"

    def read(self) -> list[Entry]:
        """The log, or if that is missing or empty, its copy. Nothing is written."""
        if logged := self._logged():
            return logged
        if copied := self._copied():
            reviewed = "RESULTS" if self._task == KEYS_LOG else f"{self._task}_loss"
            restore = self._workspace.command("review", reviewed, "--status")
            warn(
                f"{self.path} is missing or empty, so a copy of its {self._counted(copied)} is "
                f"used. To restore the log, run: {restore}"
            )
        return copied

    @contextmanager
    def adding(self) -> Iterator[list[Entry]]:
        """Yields a list for new entries, and saves them when the block ends. Other writers wait."""
        with self._lock():
            if _size(self.path) != _size(self._copy) or not _size(self.path):
                self.restore()
            added: list[Entry] = []
            yield added
            if added:
                append_records(self.path, added)
                append_records(self._copy, added)

    def restore(self) -> None:
        """Saves what only the copy has, and then brings the copy up to date.

        A missing or empty log is restored. A log that only lacks some entries may have been edited
        on purpose, so those are set aside in a file beside it.
        """
        with self._lock():
            logged = self._logged()
            lost = _without(self._copied(), logged)
            lines, count = as_lines(lost), self._counted(lost)
            aside = self.path.with_suffix(f".removed-{short_hash(lines.decode())[:8]}.jsonl")
            if lost and not logged:
                write_bytes(self.path, lines)
                warn(
                    f"{self.path} was missing or empty, so its {count} came back from a copy. To "
                    f"start afresh, delete both the log and {self._copy.parent / self._name}-*."
                )
            elif lost and not aside.is_file():
                write_bytes(aside, lines)
                warn(
                    f"{self.path} has lost {count}, now kept in {aside.name} beside it. If that "
                    "was not meant, put that file's lines back at the start of the log."
                )
            if logged or lost:
                write_bytes(self._copy, self.path.read_bytes())

    def _counted(self, entries: Sequence[Entry]) -> str:
        return counted(len(entries), self._kind.__name__.lower(), self._name)

    def _lock(self) -> AbstractContextManager[None]:
        return self._workspace.lock(self._lock_name)

    def _logged(self) -> list[Entry]:
        return read_records(self.path, self._kind, self._parsed)

    def _copied(self) -> list[Entry]:
        """The copy's entries, and then any that only the `<task>_verdicts` config has.

        Earlier releases made no other copy than that config.
        """
        try:
            copied = read_records(self._copy, self._kind, self._parsed)
        except DamagedError:
            if not _size(self.path):
                raise
            copied = []
        in_config: list[Entry] = []
        # Found by name, since the split record that lists the file may be lost too.
        for path in self._copy.parent.glob(f"{self._name}-????????????.parquet"):
            # A damaged file has nothing to save, and `verify` names it.
            with suppress(DamagedError), opened_parquet(path) as file:
                in_config += [self._kind(**fields) for fields in file.read().to_pylist()]
        # The config has a verdict once for each row that it applies to.
        distinct = {each.identity: each for each in _without(in_config, copied)}
        return copied + sorted(distinct.values(), key=lambda each: each.time)


def _without(entries: Sequence[Entry], others: Sequence[Entry]) -> list[Entry]:
    known = {each.identity for each in others}
    return [each for each in entries if each.identity not in known]


def _size(path: Path) -> int:
    return path.stat().st_size if path.is_file() else 0
