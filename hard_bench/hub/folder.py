"""The workspace as `load_dataset` sees it: Parquet files, a card and a cache, kept in step.

The front matter of the dataset card is what makes a folder loadable.
"""

import hashlib
import io
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache, partial
from importlib.resources import files
from itertools import chain
from pathlib import Path
from typing import Any

import datasets
import jinja2
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import yaml
from datasets import Dataset, Features, Value
from numpy.typing import NDArray

from hard_bench.catalog import TABLES, Task
from hard_bench.errors import HardBenchError, first_line, warn
from hard_bench.kinds import kind_of
from hard_bench.records.files import (
    draft_path,
    is_intact,
    reading,
    remove,
    replacing,
    sha256_of,
    write_text,
    writing,
)
from hard_bench.records.judgements import describe_judge
from hard_bench.records.scores import describe_precision
from hard_bench.records.splits import StoredFile, TaskRecord
from hard_bench.records.tables import read_parquet, release_pages, without_progress_bars
from hard_bench.records.verdicts import Verdict
from hard_bench.records.versioned import DamagedError
from hard_bench.records.workspace import FOLDER_NAME, Workspace
from hard_bench.selection.per_label import chance_overlap, overlap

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
_MOST_LABELS_LISTED = 10


def split_pieces(task: Task, split: Dataset, rows: NDArray[np.int64]) -> Iterator[pa.Table]:
    """Those rows of a source's split, with `row` added. Ids alone, where its terms ask for that.

    They come in one or more pieces, so that a large split is never in memory.
    """
    split = split.remove_columns(list(task.private_columns))
    if not task.redistributable:
        split = split.select_columns(["label"])
    schema = Features({**split.features, "row": Value("int64")}).arrow_schema
    tables = split.with_format("arrow")
    for start in range(0, max(len(rows), 1), _ROWS_PER_GROUP):
        ids = rows[start : start + _ROWS_PER_GROUP]
        yield pa.table([*tables[ids.tolist()].columns, pa.array(ids)], schema=schema)
        release_pages()


def split_table(task: Task, split: Dataset, rows: NDArray[np.int64]) -> pa.Table:
    return pa.concat_tables(split_pieces(task, split, rows))


def verdicts_table(by_row: Mapping[int, Sequence[Verdict]]) -> pa.Table:
    """Each verdict under the row that it now applies to."""
    entries = [{**each.model_dump(), "row": row} for row, given in by_row.items() for each in given]
    return pa.Table.from_pylist(entries, _VERDICTS)


def store(workspace: Workspace, task: str, stem: str, write: Callable[[Path], Any]) -> StoredFile:
    """Adds a file to the task's data folder. `write` puts its content at the path that it gets."""
    unnamed = draft_path(place := workspace.data_dir(task) / f"{stem}.parquet")
    try:
        with writing(place):
            write(unnamed)
        file = name_file(task, stem, sha256_of(unnamed))
        if not is_intact(workspace.path_of(file), file.sha256):
            with replacing(workspace.path_of(file)) as draft:
                unnamed.rename(draft)
    finally:
        with suppress(OSError):
            unnamed.unlink()
    return file


def store_table(
    workspace: Workspace, task: str, stem: str, pieces: Iterable[pa.Table]
) -> StoredFile:
    """Writes a table, which comes in one or more pieces, as one of the task's Parquet files."""
    return store(workspace, task, stem, partial(write_parquet, pieces))


def write_parquet(pieces: Iterable[pa.Table], target: Path | io.BytesIO) -> None:
    first = next(rest := iter(pieces))
    with pq.ParquetWriter(target, first.schema, compression="zstd") as writer:
        for piece in chain([first], rest):
            for group in _row_groups(piece):
                writer.write_table(group.combine_chunks())


def _row_groups(table: pa.Table) -> list[pa.Table]:
    rows = _ROWS_PER_GROUP
    while True:
        groups = [table.slice(start, rows) for start in range(0, len(table), rows)]
        if rows == 1 or all(group.nbytes <= _BYTES_PER_GROUP for group in groups):
            return groups
        rows //= 2


def name_file(task: str, stem: str, sha256: str) -> StoredFile:
    """`datasets` keys its cache on file names, not content, so each name carries a hash."""
    return StoredFile(path=f"data/{task}/{stem}-{sha256[:12]}.parquet", sha256=sha256)


def require_intact(path: Path, file: StoredFile, fix: str) -> None:
    with reading(path, fix):
        if sha256_of(path) != file.sha256:
            raise HardBenchError(f"{path} has changed since it was built. {fix}")


def read_intact(path: Path, file: StoredFile, fix: str) -> Dataset:
    require_intact(path, file, fix)
    return read_parquet([path])


def activate(workspace: Workspace, record: TaskRecord) -> None:
    """Makes a task's new files the ones that load. The caller holds the workspace's lock.

    The old files go last, so a crash at any point leaves a card whose files all exist.
    """
    name, records = record.task.name, []
    for each in sorted({name, *workspace.task_names()}):
        try:
            records.append(record if each == name else workspace.record(each))
        except DamagedError as error:
            warn(f"Left off the card: {error}")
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
        warn(
            f"The cache of `datasets` was not refreshed ({first_line(error)}), so load_dataset may "
            f"give the old rows from another folder. To prevent that, delete {cache}"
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


def configs(record: TaskRecord, *, public: bool = False) -> dict[str, dict[str, StoredFile]]:
    """A task's configs, each with the file of each split. The authors' scores are never public."""
    name = record.task.name
    tests = {split: test.file for split, test in record.tests.items()}
    splits = record.train_splits.items()
    found = {f"{name}_{by}": {"train": split.file, **tests} for by, split in splits}
    if not (public and record.edition == "paper"):
        found[f"{name}_scores"] = {"train": record.scores_file}
    if record.verdicts_file:
        found[f"{name}_verdicts"] = {"train": record.verdicts_file}
    return found


def describe_config(record: TaskRecord, config: str) -> str:
    """What a loaded config's `info.description` says: its edition, its k and its fingerprint."""
    ending, origin = config.removeprefix(f"{record.task.name}_"), f"{record.edition} edition"
    if ending in TABLES:
        mark = record.scores_fingerprint if ending == "scores" else record.verdicts_fingerprint
        return f"{config}, {origin}, fingerprint {mark}"
    if record.rounds and ending in record.rounds.splits:
        origin = f"version {record.rounds.version}"
    split = record.train_splits[ending]
    return f"{config}, {origin}, k={split.k}, fingerprint {split.fingerprint}"


def render_card(records: Sequence[TaskRecord], repo: str | None = None, suffix: str = "") -> str:
    """The card of a workspace, or of its published form at `repo`.

    `suffix` ends each config's description.
    """
    is_public = repo is not None
    front_matter = {
        "pretty_name": "Hard-Bench",
        "license": "other",
        "task_categories": sorted({kind_of(r.task).hub_category for r in records}),
        "tags": ["hard-bench", "low-resource", "arxiv:2303.03840"],
        "configs": [entry for r in records for entry in config_entries(r, is_public)],
        "dataset_info": [
            {"config_name": name, "description": describe_config(record, name) + suffix}
            for record in records
            for name in configs(record, public=is_public)
        ],
    }
    body = _card_template().render(
        tasks=[_describe(record) for record in records], repo=repo, path=repo or FOLDER_NAME
    )
    return f"---\n{yaml.safe_dump(front_matter, sort_keys=False)}---\n\n{body}"


@cache
def _card_template() -> jinja2.Template:
    """Compiled once, since a review writes the card again as verdicts come in."""
    environment = jinja2.Environment(
        trim_blocks=True, lstrip_blocks=True, keep_trailing_newline=True
    )
    environment.filters.update(text=_as_text, per_label=_per_label, judge=describe_judge)
    environment.filters.update(count="{:,}".format, share="{:.1%}".format)
    return environment.from_string((files("hard_bench.hub") / "card.md.jinja").read_text("utf-8"))


def config_entries(record: TaskRecord, public: bool = False) -> list[dict[str, Any]]:
    """A task's configs, as the front matter lists them."""
    return [
        {
            "config_name": name,
            "data_files": [{"split": key, "path": file.path} for key, file in splits.items()],
        }
        for name, splits in configs(record, public=public).items()
    ]


def _describe(record: TaskRecord) -> dict[str, Any]:
    loss, gradnorm = record.splits["loss"], record.splits.get("gradnorm")
    reviews = [split.review for split in record.splits.values() if split.review]
    return {
        "record": record,
        "kind": kind_of(record.task),
        "settings": _shown_settings(record.origin.settings),
        "precision": describe_precision(record.origin),
        "checked": any(each.kind == "person" for review in reviews for each in review.reviewers),
        "overlap": gradnorm and overlap(loss.rows, gradnorm.rows),
        "chance": chance_overlap(record.source_label_counts, record.k),
    }


def _shown_settings(settings: Mapping[str, object]) -> dict[str, object]:
    """The settings that have a value, but for those that `describe_precision` puts in words."""
    return {
        "training precision" if name == "precision" else name.replace("_", " "): value
        for name, value in settings.items()
        if value not in (None, []) and name not in ("scoring_precision", "weights")
    }


def _per_label(counts: Sequence[int], names: Sequence[str]) -> str:
    if not names:
        return "no shared labels"
    if len(names) <= _MOST_LABELS_LISTED:
        return ", ".join(f"{name} {count:,}" for name, count in zip(names, counts, strict=True))
    spread = f"{min(counts):,}" + (f" to {max(counts):,}" if max(counts) > min(counts) else "")
    return f"{spread} for each of {len(names):,} labels"


def _as_text(value: object) -> str:
    """Keeps a name or a label from being read as Markdown or HTML."""
    special = r"[\\`*\[\]<>|&#$~]|(?<![^\W_])_|_(?![^\W_])"
    return re.sub(special, r"\\\g<0>", " ".join(str(value).split()))
