"""A user's data in the workspace. Each import has a folder that is named by its content."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pyarrow as pa
from datasets import Dataset

from hard_bench.catalog import Task
from hard_bench.errors import HardBenchError, UnavailableError
from hard_bench.records.files import (
    draft_path,
    is_intact,
    move,
    remove,
    replacing,
    sha256_of,
    writing,
)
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
from hard_bench.records.tables import as_dataset, mapping, read_parquet, write_pieces
from hard_bench.records.versioned import DamagedError
from hard_bench.records.workspace import Workspace


@dataclass(frozen=True)
class Imported:
    """Data as a task, with its rows and what the import found, before it is stored."""

    task: Task
    # Gives the table of `train` or `test` in parts, so that it need not fit in memory.
    parts: Callable[[str], Iterable[pa.Table]]
    label_counts: list[int]
    rows_read: int
    notes: tuple[str, ...]
    findings: tuple[Finding, ...]
    # Gives the parts of `OriginalRows`. A task of the harness has its rows as they are.
    original: Callable[[], Iterable[pa.Table]] | None

    @property
    def splits(self) -> tuple[str, ...]:
        return ("train", *self.task.tests)

    @property
    def tables(self) -> dict[str, pa.Table]:
        return {split: pa.concat_tables(self.parts(split)) for split in self.splits}


def store(workspace: Workspace, imported: Imported) -> SourceRecord:
    """Writes an import as the task's latest. The one that its splits came from stays."""
    task, root = imported.task, workspace.source_dir(imported.task.name)
    with workspace.lock():
        # The folder's name follows from the files, so they are written beside it.
        drafts = draft_path(root / "import")
        try:
            for split in imported.splits:
                # As Arrow, which is mapped into memory where Parquet has to be read whole.
                with replacing(drafts / f"{split}.arrow") as draft, draft.open("wb") as file:
                    write_pieces(imported.parts(split), partial(pa.ipc.new_file, file))
            sha256 = {f"{s}.arrow": sha256_of(drafts / f"{s}.arrow") for s in imported.splits}
            revision = short_hash([task.model_dump(mode="json"), sha256])
            folder = root / revision
            for name in sha256:
                # Windows cannot replace a file that another process of the launch has mapped.
                if not is_intact(folder / name, sha256[name]):
                    with writing(folder / name):
                        move(drafts / name, folder / name)
        finally:
            remove(drafts)
        if imported.original:
            OriginalRows.write(folder / ORIGINAL_ROWS, imported.original())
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
    with path.open("rb") as file:
        return as_dataset(pa.ipc.open_file(mapping(file)).read_all())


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


def _serials(workspace: Workspace, name: str) -> dict[str, int]:
    serials = {}
    for folder in import_folders(workspace.source_dir(name)):
        try:
            serials[folder.name] = SourceRecord.read(folder / SOURCE_RECORD).serial
        except DamagedError:  # It must not stand in the way of the import that replaces it.
            serials[folder.name] = 0
    return serials
