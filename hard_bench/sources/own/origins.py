"""From a SOURCE and `--test` to tables, and to what a card may say of where they came from."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from hard_bench.catalog.task import OWN, SourceSplit
from hard_bench.errors import HardBenchError
from hard_bench.sources.files import FileTable, read_table
from hard_bench.sources.files.table import cell_text, listed
from hard_bench.sources.files.text import COMPRESSED_SUFFIXES, unpacked_name
from hard_bench.sources.own import shards
from hard_bench.sources.own.answer_layouts import find_layout
from hard_bench.sources.own.columns import expected_names, find_columns, given_names
from hard_bench.sources.own.findings import Findings
from hard_bench.sources.own.hub_datasets import open_hub_dataset, saved_splits, table_of
from hard_bench.sources.own.image_folders import has_class_folders, read_image_folders
from hard_bench.sources.own.image_names import with_images
from hard_bench.sources.own.labels import written_labels
from hard_bench.sources.own.nested import with_inner_columns
from hard_bench.sources.own.options import OwnOptions

# A path, a pattern or a Hub id; or several files that are one dataset.
DataSource = str | tuple[Path, ...]
# By name. A split is read only if it is used.
_Splits = Mapping[str, Callable[[], FileTable]]
_HUB_ID = re.compile(r"[A-Za-z0-9][\w.-]*/[\w][\w.-]*", re.ASCII)
_UNSTATED = "None stated."
_FILE_SUFFIXES = (*shards.TABLE_SUFFIXES, *COMPRESSED_SUFFIXES, ".txt", ".xls")


@dataclass(frozen=True)
class Origin:
    """The tables of a user's data, and the title, description and licence for its card."""

    train: FileTable
    test: FileTable | None
    test_name: str = "test"
    # Published, so never a path on this machine.
    title: str = ""
    description: str = ""
    licence: str | None = None

    @property
    def tables(self) -> list[FileTable]:
        return [each for each in (self.train, self.test) if each]

    @property
    def rows_read(self) -> int:
        return sum(len(each.rows) + each.blank_rows for each in self.tables)

    @property
    def notes(self) -> list[str]:
        return [f"{each.path.name}: {note}." for each in self.tables for note in each.notes]

    def task_facts(self, train_rows: int, test_rows: int) -> dict[str, Any]:
        """The fields of a task that is made from this data, whatever its kind."""
        test_name = self.test_name if self.test else "held-out"
        return {
            "title": self.title,
            "family": OWN,
            "source": self.description,
            "train": SourceSplit(name="train", rows=train_rows),
            "tests": {"test": SourceSplit(name=test_name, rows=test_rows)},
            "licence": self.licence or _UNSTATED,
            "citation": _UNSTATED,
        }


def local_path(source: str) -> Path | None:
    """The file or folder that a SOURCE names, if it exists."""
    try:
        path = Path(source).expanduser()
        return path if source and path.exists() else None
    except (OSError, RuntimeError):
        return None


def listed_files(source: DataSource) -> Sequence[Path]:
    """The files of a SOURCE that is several files or a pattern. Any other has none."""
    if not isinstance(source, str):
        # Absolute and relative paths have no folder in common.
        return [path.absolute() for path in source] if any(p.anchor for p in source) else source
    return [] if local_path(source) or "*" not in source else shards.matching_files(source)


def is_hub_id(source: str) -> bool:
    return bool(_HUB_ID.fullmatch(source)) and not source.lower().endswith(_FILE_SUFFIXES)


def short_name(source: DataSource, options: OwnOptions) -> str:
    """What the data is called, without its folder or its extension."""
    if (files := listed_files(source)) or not isinstance(source, str):
        return cell_text(shards.name_of(files))
    if path := local_path(source):
        is_folder = path.is_dir()
        return cell_text(path.resolve().name if is_folder else unpacked_name(path).stem)
    return " ".join(filter(None, [source.rpartition("/")[2], options.subset]))


def read_origin(source: DataSource, options: OwnOptions, findings: Findings) -> Origin:
    """Reads the training table of a SOURCE, and its test table if it has one."""
    files, title = listed_files(source), short_name(source, options)
    path = None if files else local_path(str(source))
    shown = title if files else str(source)
    if options.subset and (path or files):
        raise HardBenchError(f"{shown} is not a Hub dataset. Leave out --subset.")
    if options.sheet and not (files or (path and path.is_file())):
        raise HardBenchError(f"{shown} is not an Excel workbook. Leave out --sheet.")
    if files:
        origin = _from_files(title, files, options, findings)
    elif path is None:
        return _from_hub(shown, options, findings)
    elif path.is_dir():
        origin = _from_folder(path, options, findings)
    else:
        origin = _from_file(path, options, findings)
    description = cell_text(path.name) if path and path.is_file() else title
    return replace(origin, title=title, description=description)


def _from_file(path: Path, options: OwnOptions, findings: Findings) -> Origin:
    train = _as_told(_read_file(path, options, options.sheet), options)
    if options.test is None:
        return Origin(train, None)
    if options.sheet and not (local_path(options.test) or listed_files(options.test)):
        test = replace(_read_file(path, options, options.test), unit=f"sheet {options.test}, row")
        return Origin(train, _as_told(test, options))
    return Origin(train, _read_test(options.test, options, findings))


def _from_files(
    name: str, files: Sequence[Path], options: OwnOptions, findings: Findings
) -> Origin:
    by_split = shards.splits_of_files(files)
    if options.test and options.test not in by_split and len(by_split) > 1:
        raise HardBenchError(
            f"The files have a test split of their own, beside --test {options.test}. Leave out "
            "--test. Or if it is a pattern, put it in quotes, as in --test 'test-*.parquet'."
        )
    return _from_splits(name, _readers(by_split, options, options.sheet), options, findings)


def _from_folder(folder: Path, options: OwnOptions, findings: Findings) -> Origin:
    if splits := _folder_splits(folder, options):
        return _from_splits(str(folder), splits, options, findings)
    train, test = read_image_folders(folder, findings, options.test is None, options.keep_minus_one)
    if options.test is not None:
        test = _read_test(options.test, options, findings)
    return Origin(train, test)


def _from_hub(repo: str, options: OwnOptions, findings: Findings) -> Origin:
    data = open_hub_dataset(repo, options.subset)
    splits = {
        name: partial(table_of, rows, Path(repo, name), Path())
        for name, rows in data.splits.items()
    }
    title = f"{repo} ({options.subset})" if options.subset else repo
    return replace(
        _from_splits(repo, splits, options, findings),
        title=title,
        description=f"{title} at commit {data.commit[:12]}" if data.commit else title,
        licence=data.licence,
    )


def _from_splits(name: str, splits: _Splits, options: OwnOptions, findings: Findings) -> Origin:
    """Takes the training split, and for testing the one that is named or else the likeliest."""
    if "train" not in splits and len(splits) > 1:
        raise HardBenchError(
            f"{name} has no train split, only: {listed(list(splits), 20)}. Give the one to train "
            "on as a file, which `Dataset.to_parquet` can save. Several files with one --name are "
            "read as one dataset."
        )
    trained = "train" if "train" in splits else next(iter(splits))
    train = _as_told(splits[trained](), options)
    others = sorted(set(splits) - {trained})
    test, test_name = None, "test"
    if options.test in others:
        test, test_name = _as_told(splits[options.test](), options), options.test
        others.remove(test_name)
    elif options.test is not None:
        hint = f" Or name a split of {name}: {listed(others, 20)}." if others else ""
        test = _read_test(options.test, options, findings, hint)
    else:
        layout = find_layout(train, options)
        label = train.header[layout.columns[-1] if layout else find_columns(train, options).label]
        likely = [s for start in shards.TEST_NAMES for s in others if s.split("_")[0] == start]
        for split in likely:
            others.remove(split)
            table = with_inner_columns(splits[split](), given_names(options))
            column = table.find(label)
            if column is not None and (
                set(table.sample(column)) - {"-1"} if layout else any(written_labels(table, column))
            ):
                test, test_name = _as_told(table, options), split
                break
            train = train.noting(f"passed over the {split} split, which has no labels")
    if others:
        train = train.noting(f"left unread what is beside it: {listed(others)}")
    return Origin(train, test, test_name)


def _read_test(source: str, options: OwnOptions, findings: Findings, hint: str = "") -> FileTable:
    path = local_path(source)
    if path and path.is_file():
        return _as_told(_read_file(path, options), options)
    if path:
        splits = _folder_splits(path, options)
        if not splits:
            return read_image_folders(path, findings, False, options.keep_minus_one)[0]
    elif files := listed_files(source):
        splits = _readers(shards.splits_of_files(files), options)
    else:
        raise HardBenchError(f"There is no file or folder {source}. Check --test.{hint}")
    if len(splits) > 1:
        raise HardBenchError(
            f"{source} holds several splits: {listed(list(splits), 20)}. Give --test the file, the "
            "folder or the quoted pattern of one."
        )
    (read,) = splits.values()
    return _as_told(read(), options)


def _folder_splits(folder: Path, options: OwnOptions) -> _Splits:
    """The splits of a saved dataset or a folder of tables. Class folders of images have none."""
    if saved := saved_splits(folder):
        return {
            name: partial(table_of, rows, folder / name, folder) for name, rows in saved.items()
        }
    files = shards.table_files(folder)
    if not files or (options.images is None and has_class_folders(folder)):
        return {}
    return _readers(shards.splits_of_folder(folder, files), options)


def _readers(
    files: Mapping[str, Sequence[Path]], options: OwnOptions, sheet: str | None = None
) -> _Splits:
    read = partial(_read_file, options=options, sheet=sheet)
    return {name: partial(shards.read_shards, each, read) for name, each in files.items()}


def _read_file(path: Path, options: OwnOptions, sheet: str | None = None) -> FileTable:
    expect = expected_names(options)
    return read_table(path, sheet, expect, options.encoding, options.separator, options.line_format)


def _as_told(table: FileTable, options: OwnOptions) -> FileTable:
    """The table with the inner columns and the images that the options point to."""
    table = with_inner_columns(table, given_names(options))
    if options.images is None or not table.rows:
        return table
    return with_images(table, Path(options.images).expanduser(), options)
