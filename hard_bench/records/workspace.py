"""The workspace: a folder that is also a Hub dataset repository."""

import os
import shlex
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from filelock import FileLock, Timeout

from hard_bench.errors import HardBenchError
from hard_bench.records.files import PARTIAL_SUFFIX, remove_abandoned, write_bytes, write_text
from hard_bench.records.splits import StoredFile, TaskRecord
from hard_bench.records.versioned import DamagedError, Record

FOLDER_NAME = "hard-bench"
MARKER = "hard-bench-workspace.json"
# Names the local scores that were replaced last, which are kept only as a way back.
PREVIOUS = "previous"
# What a file manager or a command that is just starting leaves in an otherwise empty folder.
_LITTER = (".DS_Store", "Thumbs.db", "desktop.ini", "lost+found")
_LOCKS = ".locks"
_MARKER_TEXT = '{"format_version": 1}'
_GIT_ATTRIBUTES = (
    "# Records hold hashes of these files, so git must not change their line ends.\n* -text\n"
)


class Marker(Record):
    """Says that Hard-Bench made this folder, and which layout it has."""


def cache_dir() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "hard-bench"


@dataclass(frozen=True)
class Workspace:
    """The folder that holds every record, and where each kind of record lies in it."""

    root: Path
    # The `home` or HARD_BENCH_HOME that named it, as the user wrote it.
    given: str | Path | None = field(default=None, compare=False, repr=False)

    @classmethod
    def for_command(cls, home: str | Path | None = None) -> Self:
        """The workspace of a command.

        It is `home`, else HARD_BENCH_HOME, else this folder if it is one, else `./hard-bench`.
        """
        if chosen := home or os.environ.get("HARD_BENCH_HOME"):
            return cls(Path(chosen).expanduser().absolute(), chosen)
        here = cls(Path.cwd())
        return here if here.exists() else cls(Path.cwd() / FOLDER_NAME)

    @classmethod
    def for_library(cls, home: str | Path | None = None) -> Self:
        """The workspace of a library call, which makes no folder unasked.

        It looks in the folders above too, as a notebook needs, and ends at the user's cache.
        """
        if home or os.environ.get("HARD_BENCH_HOME"):
            return cls.for_command(home)
        folders = (Path.cwd(), *Path.cwd().parents)
        nearby = (cls(root) for folder in folders for root in (folder, folder / FOLDER_NAME))
        return next(filter(cls.exists, nearby), cls(cache_dir() / "workspace"))

    @classmethod
    def for_runs(cls, home: str | Path | None = None) -> Self:
        """The workspace in which `compare` keeps its runs.

        It is a command's if that exists, and otherwise the one where the harness found its splits.
        """
        workspace = cls.for_command(home)
        if not workspace.exists() and (found := cls.for_library(home)).exists():
            return found
        return workspace

    @classmethod
    def holding(cls, path: Path) -> Self:
        """The workspace in which a stored file lies, or else a command's."""
        return next(filter(cls.exists, map(cls, path.parents)), None) or cls.for_command()

    def command(self, *words: object) -> str:
        """A `hard-bench` command to paste into a shell. It names this workspace if it has to."""
        home = self.given if self.for_command(self.given) == self else self.root
        return shlex.join(["hard-bench", *map(str, [*words, *(["--home", home] if home else [])])])

    @property
    def card_path(self) -> Path:
        return self.root / "README.md"

    @property
    def runs_dir(self) -> Path:
        return self.root / "runs"

    def path_of(self, file: StoredFile) -> Path:
        return self.root / file.path

    def record_path(self, task: str) -> Path:
        return self.root / "splits" / f"{task}.json"

    def scores_path(self, task: str, name: str) -> Path:
        """Where a task's scores lie. `name` is an edition, or a predictor that is only tried."""
        return self.root / "scores" / task / f"{name}.parquet"

    def predictor_folder_path(self, task: str) -> Path:
        return self.root / "scores" / task / "predictor-folder.json"

    def verdicts_path(self, task: str) -> Path:
        return self.root / "verdicts" / f"{task}.jsonl"

    def written_dir(self, task: str) -> Path:
        return self.root / "written" / task

    def suspects_path(self, task: str) -> Path:
        return self.root / "suspects" / f"{task}.parquet"

    def held_out_suspects_path(self, task: str) -> Path:
        return self.root / "suspects" / f"{task}.held-out.parquet"

    def judgements_path(self, task: str) -> Path:
        return self.root / "judgements" / f"{task}.parquet"

    def features_dir(self, task: str) -> Path:
        """Where the judges' features are kept. Deleting it costs only time."""
        return self.root / "features" / task

    def rounds_dir(self, task: str) -> Path:
        return self.root / "rounds" / task

    def source_dir(self, task: str) -> Path:
        """Where a user's own data is kept, as it was read."""
        return self.root / "sources" / task

    def data_dir(self, task: str) -> Path:
        return self.root / "data" / task

    def predictor_dir(self, task: str) -> Path:
        return self.root / "predictors" / task

    def model_dir(self, run: str) -> Path:
        return self.root / "models" / run

    def unfinished_dir(self, key: str) -> Path:
        return self.root / "unfinished" / key

    def exists(self) -> bool:
        marker = self.root / MARKER
        if not os.path.isfile(marker):  # noqa: PTH113 (a closed folder is no error)
            return self._has_lost_its_marker()
        Marker.read(marker, f"Nothing else is harmed. Replace its content with: {_MARKER_TEXT}")
        return True

    def is_writable(self) -> bool:
        """Whether a command can store things here. A workspace yet to be made counts as such."""
        folders = filter(os.path.isdir, (self.root, self.root / _LOCKS))
        return all(os.access(folder, os.W_OK) for folder in folders)

    @contextmanager
    def for_suspects(self, task: str) -> Iterator[Self]:
        """This workspace, or if it is read-only, a temporary one with the task's suspects."""
        if self.is_writable():
            yield self
            return
        with tempfile.TemporaryDirectory() as folder:
            scratch = type(self)(Path(folder))
            needed = self.suspects_path(task), self.held_out_suspects_path(task)
            with scratch.lock():
                for path in filter(Path.is_file, needed):
                    write_bytes(scratch.root / path.relative_to(self.root), path.read_bytes())
            yield scratch

    def record(self, task: str) -> TaskRecord | None:
        """A task's split record, or None if it has no splits here."""
        path = self.record_path(task)
        if not (self.exists() and path.is_file()):
            return None
        record = TaskRecord.read(path)
        if record.task.name != task:
            raise DamagedError(path, f"it is a copy of {record.task.name}'s record")
        return record

    def task_names(self) -> list[str]:
        paths = (self.root / "splits").glob("[!.]*.json") if self.exists() else []
        return sorted(path.stem for path in paths)

    def records(self) -> list[TaskRecord]:
        return [record for name in self.task_names() if (record := self.record(name))]

    def require_ours(self) -> None:
        """Refuses a folder that holds somebody else's files."""
        foreign = self.root.is_file() or (
            self.root.is_dir()
            and any(
                path.name not in _LITTER and not path.name.endswith(PARTIAL_SUFFIX)
                for path in self.root.iterdir()
            )
        )
        if foreign and not self.exists():
            raise HardBenchError(
                f"{self.root} exists and is not a Hard-Bench workspace, so it is left alone. "
                "Run from another folder, or choose a new one with --home or HARD_BENCH_HOME. "
                f"If it is one that has lost its {MARKER}, make that file again, "
                f"with this content: {_MARKER_TEXT}"
            )

    @contextmanager
    def lock(self, name: str = "workspace") -> Iterator[None]:
        """Makes the workspace if need be, and keeps other writers out for the block."""
        self.require_ours()
        if not (self.exists() and (self.root / MARKER).is_file()):
            Marker().write(self.root / MARKER)
        path = self.root / _LOCKS / f"{name}.lock"
        lock = FileLock(path, is_singleton=True)
        try:
            try:
                lock.acquire(timeout=2)
            except Timeout:
                print(f"Waiting for another command that holds {path}", file=sys.stderr)
                lock.acquire()
        except OSError as error:
            raise HardBenchError(
                f"Cannot write in {self.root}: {error.strerror}. Choose another with --home."
            ) from error
        try:
            if name == "workspace" and lock.lock_counter == 1:
                remove_abandoned(self.root)
                if not (self.root / ".gitattributes").exists():
                    write_text(self.root / ".gitattributes", _GIT_ATTRIBUTES)
            yield
        finally:
            lock.release()

    def _has_lost_its_marker(self) -> bool:
        """Whether Hard-Bench has worked here: the folder has its locks, and a split record."""
        if os.path.isdir(self.root / _LOCKS):  # noqa: PTH112
            for path in (self.root / "splits").glob("[!.]*.json"):
                with suppress(HardBenchError):
                    return bool(TaskRecord.read(path))
        return False
