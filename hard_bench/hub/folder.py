"""The workspace as `load_dataset` sees it: Parquet files, a card and a cache, kept in step."""

import hashlib
import io
import json
import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import datasets
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import yaml
from datasets import Dataset, Features, Value
from numpy.typing import NDArray

from hard_bench.catalog import Task
from hard_bench.errors import HardBenchError, HardBenchWarning, first_line
from hard_bench.hub.card import config_entries, render_card
from hard_bench.records.files import remove, sha256_of, write_bytes, write_text
from hard_bench.records.splits import StoredFile, TaskRecord
from hard_bench.records.tables import as_table, without_progress_bars
from hard_bench.records.verdicts import Verdict
from hard_bench.records.versioned import DamagedError
from hard_bench.records.workspace import FOLDER_NAME, Workspace

# The Hub's viewer and `streaming=True` read a row group at a time.
_ROWS_PER_GROUP = 1000
# The viewer refuses a row group over 286 MiB, which 1,000 photos can exceed.
_BYTES_PER_GROUP = 100 << 20
_VERDICTS = pa.schema(
    {
        "row": pa.int64(),
        **dict.fromkeys(("content", "reviewer", "kind", "verdict", "label"), pa.string()),
        "time": pa.timestamp("us", "UTC"),
        "format_version": pa.int64(),
    }
)


def split_table(task: Task, split: Dataset, rows: NDArray[np.int64]) -> pa.Table:
    """Those rows of a source's split, with `row` added. Ids alone, where its terms ask for that."""
    split = split.remove_columns(list(task.private_columns))
    if not task.redistributable:
        split = split.select_columns(["label"])
    schema = Features({**split.features, "row": Value("int64")}).arrow_schema
    chosen = as_table(split)
    if not np.array_equal(rows, np.arange(len(split))):
        # Alone, `take` would first join the chunks, and so copy every image.
        distinct, places = np.unique(rows, return_inverse=True)
        chosen = chosen.filter(np.isin(np.arange(len(split)), distinct)).take(places)
    columns = chosen.combine_chunks().columns
    return pa.table([*columns, pa.array(rows)], schema=schema)


def verdicts_table(by_row: Mapping[int, Sequence[Verdict]]) -> pa.Table:
    """Each verdict under the row that it now applies to."""
    entries = [{**each.model_dump(), "row": row} for row, given in by_row.items() for each in given]
    return pa.Table.from_pylist(entries, _VERDICTS)


def store_table(workspace: Workspace, task: str, stem: str, table: pa.Table) -> StoredFile:
    """Writes a table as one of the task's Parquet files."""
    return store(workspace, task, stem, to_parquet(table))


def to_parquet(table: pa.Table) -> bytes:
    rows, buffer = _ROWS_PER_GROUP, io.BytesIO()
    while rows > 1 and any(
        table.slice(start, rows).nbytes > _BYTES_PER_GROUP for start in range(0, len(table), rows)
    ):
        rows //= 2
    pq.write_table(table, buffer, compression="zstd", row_group_size=rows)
    return buffer.getvalue()


def name_file(task: str, stem: str, content: bytes) -> StoredFile:
    """`datasets` keys its cache on file names, not content, so each name carries a hash."""
    sha256 = hashlib.sha256(content).hexdigest()
    return StoredFile(path=f"data/{task}/{stem}-{sha256[:12]}.parquet", sha256=sha256)


def store(workspace: Workspace, task: str, stem: str, content: bytes) -> StoredFile:
    """Writes a file into the task's data folder."""
    file = name_file(task, stem, content)
    if not is_intact(workspace.path_of(file), file):
        write_bytes(workspace.path_of(file), content)
    return file


def is_intact(path: Path, file: StoredFile) -> bool:
    return path.is_file() and sha256_of(path) == file.sha256


def require_intact(path: Path, file: StoredFile, fix: str) -> None:
    try:
        if sha256_of(path) != file.sha256:
            raise HardBenchError(f"{path} has changed since it was built. {fix}")
    except OSError as error:
        raise HardBenchError(f"Cannot read {path}: {error.strerror}. {fix}") from error


def activate(workspace: Workspace, record: TaskRecord) -> None:
    """Makes a task's new files the ones that load. The caller holds the workspace's lock.

    The old files go last, so a crash at any point leaves a card whose files all exist.
    """
    name, records = record.task.name, []
    for each in sorted({name, *workspace.task_names()}):
        try:
            records.append(record if each == name else workspace.record(each))
        except DamagedError as error:
            warnings.warn(f"Left off the card: {error}", HardBenchWarning, stacklevel=1)
    card = render_card(list(filter(None, records)), suffix=_signature(workspace))
    record.write(workspace.record_path(name))
    write_text(workspace.card_path, card)
    wanted = {workspace.path_of(file) for file in record.files()}
    for path in workspace.data_dir(name).glob("*.parquet*"):
        if path not in wanted:
            remove(path)


def how_to_load(workspace: Workspace, config: str) -> str:
    """Says where a config was built, and gives the call that loads it."""
    is_here = workspace.root == Path.cwd() / FOLDER_NAME
    path = json.dumps(FOLDER_NAME if is_here else str(workspace.root), ensure_ascii=False)
    call = f'load_dataset({path}, "{config}")'
    if set(str(workspace.root)) & set("[*?"):  # `datasets` would read the path as a pattern.
        call = f'hard_bench.load("{config}", home={path})'
    where = " from this folder" if is_here else ""
    return f"The splits are in {workspace.root}. To load one{where}: {call}"


def unlisted_configs(workspace: Workspace, record: TaskRecord) -> list[str]:
    """The task's configs for which `load_dataset` would open other files than the record's."""
    try:
        front_matter = workspace.card_path.read_text("utf-8", "replace").split("---\n")[1]
        listed = list(yaml.safe_load(front_matter)["configs"])
    except (OSError, yaml.YAMLError, LookupError, TypeError):
        listed = []
    return [entry["config_name"] for entry in config_entries(record) if entry not in listed]


def reload_cached(workspace: Workspace, names: Iterable[str]) -> None:
    """Refreshes the cache of `datasets` for each named config that was last loaded from here.

    Run in another folder, `load_dataset` falls back to a config's newest cache entry, which would
    otherwise hold the old rows. If that entry is another workspace's, it stays the newest. After
    any change to the card, each config takes a new entry, which stays on disk.
    """
    cache = Path(datasets.config.HF_DATASETS_CACHE) / workspace.root.name
    try:
        for name in names:
            if _is_newest_entry_ours(workspace, cache / name):
                with workspace.lock(), without_progress_bars():
                    datasets.load_dataset(
                        str(workspace.root), name, download_mode="force_redownload"
                    )
    except Exception as error:  # The splits are built, whatever `datasets` makes of them.
        warnings.warn(
            f"The cache of `datasets` was not refreshed ({first_line(error)}), so load_dataset may "
            f"give the old rows from another folder. To prevent that, delete {cache}",
            HardBenchWarning,
            stacklevel=1,
        )


def _signature(workspace: Workspace) -> str:
    """Tells workspaces apart in the cache of `datasets`, which knows only their folders' names."""
    return f" (workspace {hashlib.sha256(os.fsencode(workspace.root.resolve())).hexdigest()[:8]})"


def _is_newest_entry_ours(workspace: Workspace, entries: Path) -> bool:
    infos = list(entries.glob("*/*/dataset_info.json"))
    if not infos:
        return False
    newest = max(infos, key=lambda info: info.parent.stat().st_mtime)
    # An older card gave no description, so such an entry may be ours.
    description = json.loads(newest.read_bytes()).get("description")
    return not description or description.endswith(_signature(workspace))
