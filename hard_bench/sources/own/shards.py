"""A dataset in several files: which files belong together, their splits, and their joined rows."""

import glob
import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any, Self

import pyarrow as pa

from hard_bench.errors import HardBenchError
from hard_bench.progress import counted, progress
from hard_bench.sources.files import FileTable, column_key
from hard_bench.sources.files.table import listed, require_size
from hard_bench.sources.files.text import unpacked_name

TRAIN_NAMES = ("train", "training")
# In the order of preference.
TEST_NAMES = ("test", "testing", "validation", "valid", "val", "dev")
# In a folder, a `.txt` is more often a licence or a note than a table.
TABLE_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".parquet", ".arrow", ".xlsx")
_METADATA = ("dataset_info.json", "dataset_infos.json", "state.json")
_SHARD_WORDS = ("part", "shard", "chunk")
# As `datasets` and Spark number their shards, and then any number at the end of a name.
_NUMBERINGS = (
    re.compile(r"(?P<stem>.*?)(?P<number>\d+)-of-(?P<total>\d+).*"),
    re.compile(r"(?P<stem>part)-(?P<number>\d+).*"),
    re.compile(r"(?P<stem>.*?)(?P<number>\d+)"),
)


@dataclass(frozen=True)
class _Shard:
    """A file's name in parts: `train-00001-of-00003.parquet` is number 1 of 3 with stem `train`."""

    path: Path
    stem: str
    suffix: str
    number: str = ""
    total: int = 0

    @classmethod
    def of(cls, path: Path) -> Self:
        name = unpacked_name(path)
        for numbering in _NUMBERINGS:
            if found := numbering.fullmatch(name.stem):
                stem, total = found["stem"].rstrip("-_. "), found.groupdict().get("total", 0)
                return cls(path, stem, name.suffix, found["number"], int(total))
        return cls(path, name.stem, name.suffix)

    @property
    def series(self) -> Path:
        """A pattern for the files whose names differ from this one's only by their number."""
        return self.path.with_name(f"{self.stem}*{self.suffix}") if self.number else self.path

    @property
    def is_surely_a_shard(self) -> bool:
        """Unlike `task1.csv` or `sales_2024.csv`, which may be datasets of their own."""
        is_first = self.number.startswith("000") or (self.number, self.suffix) == ("0", ".parquet")
        return bool(self.number and (self.total or is_first or self.stem.endswith(_SHARD_WORDS)))

    def split(self, root: Path) -> str | None:
        """The split that the file's stem or one of its folders below `root` is named after."""
        stem = self.stem.lower()
        names = [*(part.lower() for part in self.path.parent.relative_to(root).parts), stem]
        if self.total and stem.split("_")[0] in TEST_NAMES:
            return stem  # Such as `validation_matched`.
        found = next((name for name in names if name in (*TRAIN_NAMES, *TEST_NAMES)), None)
        return "train" if found in TRAIN_NAMES else found


def matching_files(pattern: str) -> list[Path]:
    """The files that a quoted pattern such as `shards/*.parquet` stands for."""
    names = glob.glob(os.path.expanduser(pattern), recursive=True)  # noqa: PTH111, PTH207
    return sorted(path for path in map(Path, names) if path.is_file())


def table_files(folder: Path) -> list[Path]:
    """The tables in a folder and below it, without hidden files and metadata."""
    found = []
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if name[0] not in "._"]
        shown = (Path(parent, name) for name in names if name[0] not in "._~")
        tables = (path for path in shown if unpacked_name(path).suffix.lower() in TABLE_SUFFIXES)
        found += [path for path in tables if path.name not in _METADATA]
    return sorted(found)


def group_shards(files: Sequence[Path]) -> list[list[Path]]:
    """Groups the files that are shards of one dataset. Any other file is a group of its own."""
    shards = [_Shard.of(path) for path in files]
    sharded = {shard.series for shard in shards if shard.is_surely_a_shard}
    groups: dict[Path, list[Path]] = defaultdict(list)
    for shard in shards:
        key = shard.series if shard.series in sharded else shard.path
        if shard.series in sharded and shard.split(shard.path.parent):
            key = shard.path.parent  # A dataset's splits lie side by side.
        groups[key].append(shard.path)
    return list(groups.values())


def differ_by_number(files: Sequence[Path]) -> bool:
    """Whether two of the files have the same name but for a number."""
    return len({_Shard.of(path).series for path in files}) < len(files)


def name_of(files: Sequence[Path]) -> str:
    """What several files are called together: their stem if it says anything, or their folder."""
    stems = {_Shard.of(path).stem for path in files}
    generic = {"", "data", *_SHARD_WORDS, *TRAIN_NAMES, *TEST_NAMES}
    return stems.pop() if len(stems) == 1 and not stems & generic else _root(files).resolve().name


def splits_of_files(files: Sequence[Path]) -> dict[str, list[Path]]:
    """The files that a user listed, by split. Those that name no test split are for training."""
    root = _root(files)
    splits: dict[str, list[Path]] = defaultdict(list)
    for shards in _by_series(files):
        splits[shards[0].split(root) or "train"] += [shard.path for shard in shards]
    return dict(splits)


def splits_of_folder(folder: Path, files: Sequence[Path]) -> dict[str, list[Path]]:
    """A folder's tables by split. A series that is not the only one of a split keeps its name."""
    series = _by_series(files)
    uses = Counter(shards[0].split(folder) for shards in series)
    splits = {}
    for shards in series:
        name = shards[0].split(folder)
        if name is None or uses[name] > 1:
            shown = shards[0].series if len(shards) > 1 else shards[0].path
            name = shown.relative_to(folder).as_posix()
        splits[name] = [shard.path for shard in shards]
    return splits


def read_shards(files: Sequence[Path], read: Callable[[Path], FileTable]) -> FileTable:
    """Reads files of the same columns as one table, whose rows know their own file and line."""
    first, root = _Shard.of(files[0]), _root(files)
    if len(files) == 1:
        return read(files[0]).noting(*_missing(files))
    path = first.series if len(_by_series(files)) == 1 else root / f"*{first.suffix}"
    sizes = [file.stat().st_size for file in files]
    require_size(sum(sizes), str(path))
    tables: list[FileTable] = []
    unpacked = 0
    # Spark writes a file of no bytes for a partition with no rows.
    filled = [file for file, size in zip(files, sizes, strict=True) if size] or files
    for file in progress(f"Reading {path.name}", filled, unit="file"):
        table = read(file)
        tables.append(_in_order_of(tables[0], table) if tables else table)
        require_size(unpacked := unpacked + _size(table), f"Unpacked, {path}")
    joined = f"read {counted(len(files), 'file')} as one table"
    return _joined(tables, path, root).noting(joined, *_missing(files))


def _root(files: Sequence[Path]) -> Path:
    """The innermost folder that holds all the files."""
    return Path(os.path.commonpath([path.parent for path in files]))


def _by_series(files: Sequence[Path]) -> list[list[_Shard]]:
    series = defaultdict(list)
    for shard in map(_Shard.of, files):
        series[shard.series].append(shard)
    return [sorted(each, key=lambda shard: int(shard.number or 0)) for each in series.values()]


def _missing(files: Sequence[Path]) -> list[str]:
    return [
        f"was given only {len(shards):,} of the {shards[0].total:,} shards that its name counts"
        for shards in _by_series(files)
        if len(shards) < shards[0].total
    ]


def _size(table: FileTable) -> int:
    images = (each for column in table.images.values() for each in column if type(each) is bytes)
    return sum(map(len, chain(chain.from_iterable(table.rows), images)))


def _in_order_of(first: FileTable, table: FileTable) -> FileTable:
    """The table with its columns in the order of the first file's."""
    ours, theirs = ([column_key(name) for name in each.header] for each in (first, table))
    if sorted(ours) != sorted(theirs) or first.unit != table.unit:
        raise HardBenchError(
            f"{table.path} has other columns or another format than {first.path}: "
            f"{listed(table.header, 40)}, against {listed(first.header, 40)}. "
            "Save them alike, or give one at a time."
        )
    if ours != theirs:
        order = [table.require(name) for name in first.header]

        def moved(columns: dict[int, Any]) -> dict[int, Any]:
            return {new: columns[old] for new, old in enumerate(order) if old in columns}

        table = replace(
            table,
            rows=[tuple(row[i] for i in order) for row in table.rows],
            class_names=moved(table.class_names),
            images=moved(table.images),
            typed=moved(table.typed),
        )
    if table.class_names != first.class_names:
        raise HardBenchError(
            f"{table.path} states other class names than {first.path}, so an id may mean another "
            "label. Save them with the same names, or give one at a time."
        )
    return table


def _joined(tables: Sequence[FileTable], path: Path, root: Path) -> FileTable:
    names = [table.path.relative_to(root).as_posix() for table in tables]
    notes = defaultdict(list)
    for name, table in zip(names, tables, strict=True):
        for note in table.notes:
            notes[note].append(name)
    typed = {i: _joined_values([t.typed.get(i) for t in tables]) for i in tables[0].typed}
    return replace(
        tables[0],
        path=path,
        rows=[row for table in tables for row in table.rows],
        lines=[line for table in tables for line in table.lines],
        files=[name for name, table in zip(names, tables, strict=True) for _ in table.rows],
        blank_rows=sum(table.blank_rows for table in tables),
        notes=tuple(f"in {listed(files, 3)}, {note}" for note, files in notes.items()),
        images={
            i: [image for t in tables for image in t.images.get(i, [None] * len(t.rows))]
            for i in {i for table in tables for i in table.images}
        },
        typed={i: values for i, values in typed.items() if values is not None},
    )


def _joined_values(parts: Sequence[Any]) -> Any:
    """One column's typed values from every file, or None if their types differ."""
    if all(isinstance(part, list) for part in parts):
        return list(chain.from_iterable(parts))
    if all(isinstance(part, pa.ChunkedArray) and part.type == parts[0].type for part in parts):
        return pa.chunked_array([chunk for part in parts for chunk in part.chunks], parts[0].type)
    return None
