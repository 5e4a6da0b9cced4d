"""From a SOURCE and `--test` to tables, and to what a card may say of where they came from."""

import glob
import os
import re
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import datasets
from huggingface_hub import HfApi
from huggingface_hub.errors import RepositoryNotFoundError

from hard_bench.errors import HardBenchError, UnavailableError, explained
from hard_bench.progress import listed
from hard_bench.records.tables import as_table
from hard_bench.sources.files import read_table
from hard_bench.sources.files.arrow import table_from_arrow
from hard_bench.sources.files.table import FileTable, cell_text, require_size
from hard_bench.sources.files.text import COMPRESSED_SUFFIXES, unpacked_name
from hard_bench.sources.locations import mirror
from hard_bench.sources.own import shards
from hard_bench.sources.own.answers import ANSWER_NAMES, find_answers
from hard_bench.sources.own.columns import KNOWN_NAMES, find_columns, with_inner_columns
from hard_bench.sources.own.findings import Findings
from hard_bench.sources.own.image_files import has_class_folders, read_image_folders, with_images_in
from hard_bench.sources.own.labels import UNLABELLED, plain
from hard_bench.sources.own.options import OwnOptions

# A path, a pattern or a Hub id; or several files that are one dataset.
DataSource = str | tuple[Path, ...]
# By name. A split is read only if it is used.
_Splits = Mapping[str, Callable[[], FileTable]]
_HUB_ID = re.compile(r"[A-Za-z0-9][\w.-]*/[\w][\w.-]*", re.ASCII)
_HUB_FIX = "Check the path, try again, or download its data and give the file."
_SAVED = ("state.json", "dataset_info.json")
_FILE_SUFFIXES = (*shards.TABLE_SUFFIXES, *COMPRESSED_SUFFIXES, ".txt", ".xls")


@dataclass(frozen=True)
class Origin:
    """The tables of a user's data, and the title, description and licence for its card."""

    # The training table, and then the test table if there is one.
    tables: list[FileTable]
    test_name: str
    # Published, so never a path on this machine.
    title: str
    description: str
    licence: str | None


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
    if local_path(source) or "*" not in source:
        return []
    names = glob.glob(os.path.expanduser(source), recursive=True)  # noqa: PTH111, PTH207
    return sorted(path for path in map(Path, names) if path.is_file())


def is_hub_id(source: str) -> bool:
    return bool(_HUB_ID.fullmatch(source)) and not source.lower().endswith(_FILE_SUFFIXES)


def short_name(source: DataSource, options: OwnOptions) -> str:
    """What the data is called, without its folder or its extension."""
    if (files := listed_files(source)) or not isinstance(source, str):
        return cell_text(shards.name_of(files))
    if path := local_path(source):
        return cell_text(path.resolve().name if path.is_dir() else unpacked_name(path).stem)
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
    description, licence = cell_text(path.name) if path and path.is_file() else title, None
    try:
        if path or files:
            splits = _local_splits(source, options, findings, options.test is None)
        else:
            splits, commit, licence = _hub_splits(shown, options)
            title = f"{shown} ({options.subset})" if options.subset else shown
            description = f"{title} at commit {commit[:12]}" if commit else title
        if files and options.test and options.test not in splits and len(splits) > 1:
            raise HardBenchError(
                f"The files have a test split of their own, beside --test {options.test}. Leave "
                "that out. Or if it is a pattern, put it in quotes, as in --test 'test-*.parquet'."
            )
        tables, test_name = _train_and_test(shown, splits, options, findings)
    except OSError as error:
        message = f"Cannot read {error.filename}: {error.strerror}. Check its permissions."
        raise HardBenchError(message) from error
    return Origin(tables, test_name, title, description, licence)


def _train_and_test(
    name: str, splits: _Splits, options: OwnOptions, findings: Findings
) -> tuple[list[FileTable], str]:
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
    test, test_name = None, options.test if options.test in others else "test"
    if options.test in others:
        test = splits[test_name]()
        others.remove(test_name)
    elif options.test is not None:
        hint = f" Or name a split of {name}: {listed(others, 20)}." if others else ""
        test = _read_test(options.test, train, options, findings, hint)
    elif not options.no_test:
        for split in [s for start in shards.TEST_NAMES for s in others if s.split("_")[0] == start]:
            others.remove(split)
            table = _with_inner(splits[split](), options)
            label = (find_answers(train, options) or find_columns(train, options)).label
            column = table.find(train.header[label])
            cells = () if column is None else (row[column] for row in table.rows)
            if any(plain(cell.strip("[]")) not in UNLABELLED for cell in cells):
                test, test_name = table, split
                break
            train = train.noting(f"passed over the {split} split, which has no labels")
    if others:
        train = train.noting(f"left unread what is beside it: {listed(others)}")
    return ([train, _as_told(test, options)], test_name) if test else ([train], "held-out")


def _read_test(
    source: str, train: FileTable, options: OwnOptions, findings: Findings, hint: str
) -> FileTable:
    if not (local_path(source) or listed_files(source)):
        if options.sheet and train.path.is_file():
            sheet = _read_file(train.path, replace(options, sheet=source))
            return replace(sheet, unit=f"sheet {source}, row")
        raise HardBenchError(f"There is no file or folder {source}. Check --test.{hint}")
    splits = _local_splits(source, replace(options, sheet=None), findings, with_test=False)
    if len(splits) > 1:
        raise HardBenchError(
            f"{source} holds several splits: {listed(list(splits), 20)}. Give --test the file, the "
            "folder or the quoted pattern of one."
        )
    return next(iter(splits.values()))()


def _local_splits(
    source: DataSource, options: OwnOptions, findings: Findings, with_test: bool
) -> _Splits:
    """The splits of files, of a saved dataset, or of a folder of tables or images."""
    read, path = partial(_read_file, options=options), Path(str(source)).expanduser()
    if files := listed_files(source):
        by_split = shards.splits_of_files(files)
    elif not path.is_dir():
        return {"train": partial(read, path)}
    elif (path / "dataset_dict.json").is_file() or all((path / n).is_file() for n in _SAVED):
        return _saved_splits(path, options)
    elif (files := shards.table_files(path)) and (options.images or not has_class_folders(path)):
        by_split = shards.splits_of_files(files, path)
    else:
        return read_image_folders(path, with_test, options, findings)
    read_all = partial(shards.read_shards, read=read, most_rows=options.most_rows)
    return {name: partial(read_all, each) for name, each in by_split.items()}


def _read_file(path: Path, options: OwnOptions) -> FileTable:
    expect = {*KNOWN_NAMES, *ANSWER_NAMES, *options.column_names}
    layout = options.encoding, options.separator, options.line_format, options.quoting
    return read_table(path, options.sheet, expect, *layout, options.most_rows, skips_broken=True)


def _as_told(table: FileTable, options: OwnOptions) -> FileTable:
    """The table with the inner columns and the images that the options point to."""
    if not table.rows:
        raise HardBenchError(f"{table.path} has a header but no rows. Add the examples.")
    table = _with_inner(table, options)
    if options.images is None or table.unit == "image":
        return table
    return with_images_in(table, Path(options.images).expanduser(), options)


def _with_inner(table: FileTable, options: OwnOptions) -> FileTable:
    wider = with_inner_columns(table, options.column_names)
    return replace(wider, inner=(*table.inner, *wider.header[len(table.header) :]))


def _saved_splits(folder: Path, options: OwnOptions) -> _Splits:
    with explained(f"{folder} cannot be read as a saved dataset", "Save it again."):
        saved = datasets.load_from_disk(str(folder.resolve()))
    splits = {"train": saved} if isinstance(saved, datasets.Dataset) else saved
    read = partial(_table_of, image_root=folder, most_rows=options.most_rows)
    return {name: partial(read, rows, folder / name) for name, rows in splits.items()}


def _hub_splits(repo: str, options: OwnOptions) -> tuple[_Splits, str | None, str | None]:
    """A Hub dataset's splits, commit and licence. A copy in the mirror has only the first."""
    commit = licence = None
    root, subset = mirror(), options.subset
    copy = root / "hub" / repo if root and (root / "hub" / repo).is_dir() else None
    fault = f"There is no file or folder {repo}, and it cannot be read from {copy or 'the Hub'}"
    with explained(fault, _HUB_FIX, UnavailableError):
        if copy:
            # The usual cache goes by a folder's name and card, and would miss a change of rows.
            with tempfile.TemporaryDirectory() as cache:
                found = _prepared(str(copy), subset, cache_dir=cache).as_dataset(in_memory=True)
        else:
            try:
                info = HfApi().dataset_info(repo)
            except RepositoryNotFoundError as error:
                raise UnavailableError(
                    f"There is no file or folder {repo}, and the Hub shows no dataset of that name."
                    " Check it. For a private or gated one, get access and run `hf auth login`."
                ) from error
            commit, licence = info.sha, info.card_data.get("license") if info.card_data else None
            found = _prepared(repo, subset, revision=commit).as_dataset()
    read = partial(_table_of, image_root=Path(), most_rows=options.most_rows)
    splits = {str(n): partial(read, rows, Path(repo, n)) for n, rows in found.items()}
    return splits, commit, ", ".join(licence) if isinstance(licence, list) else licence


def _prepared(repo: str, subset: str | None, **options: Any) -> datasets.DatasetBuilder:
    try:
        builder = datasets.load_dataset_builder(repo, subset, **options)
    except ValueError as error:
        subsets = datasets.get_dataset_config_names(repo, revision=options.get("revision"))
        if subset in subsets or (subset is None and len(subsets) < 2):
            raise
        fault = f"has no subset {subset}" if subset else "has several subsets"
        raise HardBenchError(
            f"{repo} {fault}. Choose one of {listed(subsets, 40)}, for example: "
            f"--subset {subsets[0]}"
        ) from error
    if builder.name == "csv":
        # Or pandas would take the words NA, None and null for empty cells.
        options |= {"keep_default_na": False, "na_values": [""]}
        builder = datasets.load_dataset_builder(repo, subset, **options)
    if stated := (builder.info.splits or {}).get("train"):
        require_size(stated.num_bytes, f"{repo}'s train split")
    builder.download_and_prepare()
    return builder


def _table_of(
    rows: datasets.Dataset, path: Path, image_root: Path, most_rows: int | None
) -> FileTable:
    """One split as a table. `path` names it in messages."""
    require_size(rows.data.nbytes, str(path))
    batches = as_table(rows).to_batches()
    return table_from_arrow(rows.features.arrow_schema, batches, path, image_root, most_rows)
