"""A user's data in the workspace. Each import has a folder that is named by its content."""

import hashlib
import io
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from datasets import Dataset

from hard_bench.catalog import Task
from hard_bench.errors import HardBenchError, UnavailableError
from hard_bench.records.files import is_intact, remove, replacing
from hard_bench.records.origin import short_hash
from hard_bench.records.own_source import (
    ORIGINAL_ROWS,
    SOURCE_RECORD,
    Finding,
    OriginalRows,
    SourceRecord,
    import_again,
    import_folders,
)
from hard_bench.records.tables import as_dataset, read_parquet
from hard_bench.records.versioned import DamagedError
from hard_bench.records.workspace import Workspace


@dataclass(frozen=True)
class Imported:
    """Data as a task, with its rows and what the import found, before it is stored."""

    task: Task
    # Gives the table of `train` or `test` in parts, so that images need not fit in memory.
    parts: Callable[[str], Iterable[pa.Table]]
    label_counts: list[int]
    rows_read: int
    notes: tuple[str, ...]
    findings: tuple[Finding, ...]
    # None for a task of the harness, whose tables have its rows as they are.
    original: OriginalRows | None

    @property
    def splits(self) -> tuple[str, ...]:
        return ("train", *self.task.tests)

    @property
    def tables(self) -> dict[str, pa.Table]:
        return {split: pa.concat_tables(self.parts(split)) for split in self.splits}


class _HashedFile(io.RawIOBase):
    """A file that keeps only the hash of what is written to it."""

    def __init__(self) -> None:
        self.sha256 = hashlib.sha256()

    def writable(self) -> bool:
        return True

    def write(self, content: Any) -> int:
        self.sha256.update(content)
        return len(content)


def store(workspace: Workspace, imported: Imported) -> SourceRecord:
    """Writes an import as the task's latest. The one that its splits came from stays."""
    task, sha256 = imported.task, {}
    files = {f"{split}.{'arrow' if task.image else 'parquet'}": split for split in imported.splits}
    for name, split in files.items():
        _write(imported, split, hashed := _HashedFile())
        sha256[name] = hashed.sha256.hexdigest()
    revision = short_hash([task.model_dump(mode="json"), sha256])
    folder = workspace.source_dir(task.name) / revision
    with workspace.lock():
        for name, split in files.items():
            # Windows cannot replace a file that another process of the launch has mapped.
            if not is_intact(folder / name, sha256[name]):
                with replacing(folder / name) as draft, draft.open("wb") as file:
                    _write(imported, split, file)
        if imported.original:
            imported.original.write(folder / ORIGINAL_ROWS)
        record = SourceRecord(
            task=task.model_copy(update={"revision": revision}),
            serial=max(_serials(workspace, task.name).values(), default=0) + 1,
            sha256=sha256,
            rows_read=imported.rows_read,
            notes=imported.notes,
            findings=imported.findings,
        )
        record.write(folder / SOURCE_RECORD)
    return record


def stored_task(workspace: Workspace, name: str, revision: str | None) -> Task | None:
    """The task as one of its imports defines it, or None if that import is not stored."""
    folder = workspace.source_dir(name) / str(revision)
    if folder not in import_folders(workspace.source_dir(name)):
        return None
    return SourceRecord.read(folder / SOURCE_RECORD).task.model_copy(update={"stored_in": folder})


def latest_revision(workspace: Workspace, name: str) -> str | None:
    serials = _serials(workspace, name)
    return max(serials, key=serials.__getitem__, default=None)


def imported_names(workspace: Workspace) -> list[str]:
    folders = workspace.source_dir("").glob("[!.]*") if workspace.exists() else []
    return sorted(folder.name for folder in folders if import_folders(folder))


def drop_other_imports(workspace: Workspace, task: Task) -> None:
    """Deletes a task's imports, but for this one and the latest, which may be about to be used."""
    kept = (task.revision, latest_revision(workspace, task.name))
    for path in workspace.source_dir(task.name).glob("*"):
        if path.name not in kept:
            remove(path)


def read_split(task: Task, split: str) -> Dataset:
    """The stored rows of one split of a user's task, checked against their hash."""
    path, sha256 = split_file(task, split)
    if not is_intact(path, sha256):
        raise HardBenchError(f"{path} is missing or has changed. {import_again(task.name, path)}")
    if path.suffix == ".parquet":
        return read_parquet([path])
    with pa.memory_map(str(path)) as mapped:
        return as_dataset(pa.ipc.open_file(mapped).read_all())


def split_file(task: Task, split: str) -> tuple[Path, str | None]:
    """The file of one split of a user's task, and the SHA-256 that it should have."""
    if task.stored_in is None or not (task.stored_in / SOURCE_RECORD).is_file():
        fix = import_again(task.name, task.stored_in or Path())
        raise UnavailableError(
            f"This workspace has no copy of {task.name}'s source, {task.source}. {fix}"
        )
    stem = "train" if split == task.train.name else "test"
    hashes = SourceRecord.read(task.stored_in / SOURCE_RECORD).sha256
    name = f"{stem}.arrow" if f"{stem}.arrow" in hashes else f"{stem}.parquet"
    return task.stored_in / name, hashes.get(name)


def _write(imported: Imported, split: str, file: io.IOBase) -> None:
    """Images are kept as Arrow, which is mapped into memory where Parquet has to be read whole."""
    parts = iter(imported.parts(split))
    if not imported.task.image:
        pq.write_table(pa.concat_tables(parts), file, compression="zstd")
        return
    first = next(parts)
    with pa.ipc.new_file(file, first.schema) as writer:
        for part in chain([first], parts):
            writer.write_table(part)


def _serials(workspace: Workspace, name: str) -> dict[str, int]:
    serials = {}
    for folder in import_folders(workspace.source_dir(name)):
        try:
            serials[folder.name] = SourceRecord.read(folder / SOURCE_RECORD).serial
        except DamagedError:  # It must not stand in the way of the import that replaces it.
            serials[folder.name] = 0
    return serials
