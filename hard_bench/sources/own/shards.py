"""A dataset in several files: which files belong together, their splits, and their joined rows."""

import os
import re
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, chain
from pathlib import Path
from typing import Any, Self

from hard_bench.errors import HardBenchError, explained
from hard_bench.grouping import grouped
from hard_bench.progress import counted, listed, progress
from hard_bench.records.spool import Lazy, Spool
from hard_bench.sources.files.table import FileTable, column_key, require_size
from hard_bench.sources.files.text import open_unpacked, unpacked_name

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


def splits_of_files(files: Sequence[Path], folder: Path | None = None) -> dict[str, list[Path]]:
    """Files by split. Of those that a user listed, any that name no test split are for training.

    Of those found in a `folder`, a series that is not the only one of a split keeps its own name.
    """
    root = folder or _root(files)
    series = [(shards[0].split(root), shards) for shards in _by_series(files)]
    uses = Counter(name for name, _ in series)
    splits: dict[str, list[Path]] = defaultdict(list)
    for name, shards in series:
        if folder and (name is None or uses[name] > 1):
            shown = shards[0].series if len(shards) > 1 else shards[0].path
            name = shown.relative_to(folder).as_posix()
        splits[name or "train"] += [shard.path for shard in shards]
    return dict(splits)


def read_shards(
    files: Sequence[Path], read: Callable[[Path], FileTable], most_rows: int | None
) -> FileTable:
    """Reads files of the same columns as one table, whose rows know their own file and line."""
    series, root = _by_series(files), _root(files)
    notes = [
        f"was given only {len(shards):,} of the {shards[0].total:,} shards that its name counts"
        for shards in series
        if len(shards) < shards[0].total
    ]
    if len(files) == 1:
        return read(files[0]).noting(*notes)
    path = series[0][0].series if len(series) == 1 else root / f"*{series[0][0].suffix}"
    require_size(sum(file.stat().st_size for file in files), str(path))
    tables: list[FileTable] = []
    unpacked, rows, noted, host = 0, 0, defaultdict(list), Spool[Any]()
    filled = [file for file in files if not _is_empty(file)] or files
    is_one_series = len(series) == 1 and any(shard.is_surely_a_shard for shard in series[0])
    for file in progress(f"Reading {path.name}", filled, unit="file"):
        table, name = read(file), file.relative_to(root).as_posix()
        broken = [name + each.removeprefix(file.name) for each in table.broken]
        tables.append(replace(table, files=_repeated(name, len(table.rows)), broken=broken))
        _require_alike(tables[0], table, is_one_series)
        if table.spool is not None:
            table.spool.move_to(host)
            require_size(unpacked := unpacked + table.spool.nbytes, f"Unpacked, {path}")
        for note in table.notes:
            noted[note].append(name)
        if most_rows and (rows := rows + len(table.rows)) >= most_rows:
            break
    notes += [f"in {listed(names, 3)}, {note}" for note, names in noted.items()]
    whole = replace(joined(tables), path=path, notes=tuple(notes))
    return whole.noting(f"read {counted(len(tables), 'file')} as one table")


def joined(tables: Sequence[FileTable]) -> FileTable:
    """One table after another. Columns match by name, and a table may lack some."""
    positions = list(map(_positions, tables))
    keys = list(dict.fromkeys(chain(*positions)))
    # For each table, where it has each of the columns, or -1.
    places = [[own.get(key, -1) for key in keys] for own in positions]
    starts = list(accumulate((len(table.rows) for table in tables), initial=0))

    def chained(value: Callable[[FileTable, list[int], int], Any]) -> Lazy[Any]:
        def item(row: int) -> Any:
            part = bisect_right(starts, row) - 1
            return value(tables[part], places[part], row - starts[part])

        return Lazy(starts[-1], item)

    def cells(name: str, missing: Any, table: FileTable, own: list[int], row: int) -> Any:
        found = getattr(table, name)[row]
        return tuple(found[i] if i >= 0 else missing for i in own)

    def image(column: int, table: FileTable, own: list[int], row: int) -> Any:
        return table.images[own[column]][row] if own[column] in table.images else None

    header, images, types = [], {}, {}
    for column in range(len(keys)):
        parts = [
            (t, own[column]) for t, own in zip(tables, places, strict=True) if own[column] >= 0
        ]
        header.append(parts[0][0].header[parts[0][1]])
        if any(i in table.images for table, i in parts):
            images[column] = chained(partial(image, column))
        if len(kinds := {table.types.get(i) for table, i in parts if table.rows}) == 1:
            types[column] = kinds.pop()
    filled = [table for table in tables if table.rows]
    is_typed, is_json = all(t.typed for t in filled), all(t.objects for t in filled)
    return replace(
        tables[0],
        header=tuple(header),
        rows=chained(partial(cells, "rows", "")),
        typed=chained(partial(cells, "typed", None)) if is_typed else (),
        objects=chained(lambda table, _, row: table.objects[row]) if is_json else (),
        lines=chained(lambda table, _, row: table.lines[row]),
        files=chained(lambda table, _, row: table.file_of(row)),
        blank_rows=sum(table.blank_rows for table in tables),
        broken=[each for table in tables for each in table.broken],
        images=dict(images),
        types=types,
    )


def _is_empty(file: Path) -> bool:
    """Spark writes such a file, perhaps compressed, for a partition with no rows."""
    with open_unpacked(file) as content, explained(f"{file} cannot be unpacked"):
        return not content.read(1)


def _repeated(name: str, times: int) -> Sequence[str]:
    return Lazy(times, lambda _: name)


def _root(files: Sequence[Path]) -> Path:
    """The innermost folder that holds all the files."""
    return Path(os.path.commonpath([path.parent for path in files]))


def _by_series(files: Sequence[Path]) -> list[list[_Shard]]:
    series = grouped(map(_Shard.of, files), lambda shard: shard.series)
    return [sorted(each, key=lambda shard: int(shard.number or 0)) for each in series.values()]


def _positions(table: FileTable) -> dict[tuple[str, int], int]:
    """Each column's position, by its name and its rank among namesakes such as `A` and `a`."""
    namesakes = defaultdict(list)
    for name, i in sorted((name, i) for i, name in enumerate(table.header)):
        namesakes[column_key(name)].append(i)
    keys = map(column_key, table.header)
    return {(key, namesakes[key].index(i)): i for i, key in enumerate(keys)}


def _require_alike(first: FileTable, table: FileTable, is_one_series: bool) -> None:
    ours, theirs = (
        {key: each.class_names.get(i) for key, i in _positions(each).items()}
        for each in (first, table)
    )
    # JSON has no header, so one shard lacks the keys that none of its rows happens to have.
    if is_one_series and first.objects and table.objects and ours.keys() & theirs.keys():
        ours = theirs
    if ours.keys() != theirs.keys() or first.unit != table.unit:
        raise HardBenchError(
            f"{table.path} has other columns or another format than {first.path}: "
            f"{listed(table.header, 40)}, against {listed(first.header, 40)}. "
            "Save them alike, or give one at a time."
        )
    if ours != theirs:
        raise HardBenchError(
            f"{table.path} states other class names than {first.path}, so an id may mean another "
            "label. Save them with the same names, or give one at a time."
        )
