"""The user's own copy of ImageNet: class folders, or the gated Hub dataset unpacked into some.

Training rows are sorted by class and file name, test rows by file name, `row` is the position in
that order, and the images stay on disk.
"""

import os
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from datasets import Dataset, Features, Image, Value
from filelock import FileLock
from huggingface_hub import HfApi, RepoFile, constants, hf_hub_download, try_to_load_from_cache

from hard_bench.catalog import Task
from hard_bench.errors import HardBenchError, UnavailableError, first_line
from hard_bench.kinds.image_classes import image_name
from hard_bench.progress import progress, say
from hard_bench.records.files import remove
from hard_bench.records.tables import as_dataset, label_feature
from hard_bench.sources.locations import mirror, named_folder

# Not in the catalog, whose revision goes into records: most copies do not come from the Hub.
HUB_REVISION = "49e2ee26f3810fb5a7536bbf732a7b07389a47b5"

_VARIABLE = "HARD_BENCH_IMAGENET"
_FOLDERS_FIX = f"set {_VARIABLE} to a folder that holds train/ and val/ with a folder per class"
_SPACE_FIX = "Free some space, or set HF_ASSETS_CACHE to a folder on a larger disk."
_FOLDER_NAMES = {"train": ("train",), "validation": ("val", "validation")}
_EXTENSIONS = (".jpeg", ".jpg", ".png")
_IMAGES_AT_ONCE = 64
_READ_BYTES = 1 << 20


def would_download(task: Task) -> bool:
    """Whether reading the task would start its download from the Hub."""
    unpacked = _done_marker(task, task.train.name).is_file()
    return not (named_folder(_VARIABLE) or mirror() or unpacked)


def read_split(task: Task, split: str) -> Dataset:
    """One split in its fixed order, with `row` added."""
    if folder := named_folder(_VARIABLE):
        return _from_folders(task, folder, split)
    if root := mirror():
        return _from_folders(task, root / task.name, split)
    if not _done_marker(task, split).is_file():
        _unpack_from_hub(task, split)
    return _from_folders(task, _unpacked_dir(task), split)


def _from_folders(task: Task, root: Path, split: str) -> Dataset:
    folder = next((root / name for name in _FOLDER_NAMES[split] if (root / name).is_dir()), None)
    if folder is None:
        raise UnavailableError(
            f"There is no {root / _FOLDER_NAMES[split][0]}. To use your copy, {_FOLDERS_FIX}."
        )
    paths: list[str] = []
    labels: list[int] = []
    # Going by the catalog's classes ignores stray folders, and an absent one shifts no label.
    for label, name in enumerate(task.labels):
        if (folder / name).is_dir():
            with os.scandir(folder / name) as entries:
                found = [entry.path for entry in entries if _is_image(entry.name)]
            paths += sorted(found, key=image_name)
            labels += [label] * len(found)
    if not paths:
        raise HardBenchError(
            f"{folder} has no class folder with images, such as {task.labels[0]}/. "
            "Sort its images into one folder per WordNet id."
        )
    images = pa.StructArray.from_arrays(
        [pa.nulls(len(paths), pa.binary()), pa.array(paths)], ["bytes", "path"]
    )
    table = pa.table({task.inputs[0]: images, "label": labels})
    if split != task.train.name:
        table = table.take(sorted(range(len(paths)), key=lambda at: image_name(paths[at])))
    features = {task.inputs[0]: Image(mode="RGB"), "label": label_feature(task)}
    numbered = table.append_column("row", pa.array(np.arange(len(table), dtype=np.int64)))
    return as_dataset(numbered, Features({**features, "row": Value("int64")}))


def _is_image(name: str) -> bool:
    return not name.startswith(".") and name.lower().endswith(_EXTENSIONS)


def _unpacked_dir(task: Task) -> Path:
    # Under HF_HOME, which is what users point at their large disk.
    return Path(constants.HF_ASSETS_CACHE) / "hard-bench" / task.name / HUB_REVISION


def _done_marker(task: Task, part: str) -> Path:
    """The file that exists once a split, or one of its shards, is wholly unpacked."""
    return _unpacked_dir(task) / ".done" / Path(part).name


def _unpack_from_hub(task: Task, split: str) -> None:
    """Downloads, unpacks and deletes one shard at a time, and resumes after the last whole one.

    `load_dataset` would keep every image twice, as Parquet and as Arrow.
    """
    root, shards = _unpacked_dir(task), _list_shards(task, split)
    try:
        _done_marker(task, split).parent.mkdir(parents=True, exist_ok=True)
        with FileLock(root / ".lock"):
            left = [shard for shard in shards if not _done_marker(task, shard.path).is_file()]
            if left:
                _require_space(root, left)
                say(f"Unpacking {task.name}'s {split} split into {root}")
            for shard in progress(f"Unpacking {task.name}", left, unit="shard"):
                file = _download(task, shard.path, root / ".download")
                _unpack(task, file, root / _FOLDER_NAMES[split][0])
                _done_marker(task, shard.path).touch()
                remove(root / ".download")
            _done_marker(task, split).touch()
    except OSError as error:
        raise HardBenchError(
            f"Cannot unpack {task.name} into {root} ({first_line(error)}). {_SPACE_FIX}"
        ) from error


def _list_shards(task: Task, split: str) -> list[RepoFile]:
    try:
        files = list(
            HfApi().list_repo_tree(task.source, "data", repo_type="dataset", revision=HUB_REVISION)
        )
    except Exception as error:  # The client's errors share no base class.
        raise _not_downloaded(task, first_line(error)) from error
    shards = [f for f in files if isinstance(f, RepoFile) and f.path.startswith(f"data/{split}-")]
    if not shards:
        raise _not_downloaded(task, f"it lists no {split} files")
    return shards


def _require_space(root: Path, shards: list[RepoFile]) -> None:
    sizes = [shard.size for shard in shards]
    needed, free = sum(sizes) + max(sizes), shutil.disk_usage(root).free
    if needed > free:
        raise HardBenchError(
            f"The images need {needed / 1e9:,.1f} GB in {root}, and {free / 1e9:,.1f} GB are "
            f"free. {_SPACE_FIX}"
        )


def _download(task: Task, name: str, scratch: Path) -> Path:
    """The shard in the Hub's cache if the user has it there, and otherwise a copy in `scratch`."""
    cached = try_to_load_from_cache(task.source, name, revision=HUB_REVISION, repo_type="dataset")
    if isinstance(cached, str):
        return Path(cached)
    try:
        path = hf_hub_download(
            task.source, name, revision=HUB_REVISION, repo_type="dataset", local_dir=scratch
        )
    except Exception as error:  # The client's errors share no base class.
        raise _not_downloaded(task, first_line(error)) from error
    return Path(path)


def _unpack(task: Task, shard: Path, folder: Path) -> None:
    for name in task.labels:
        (folder / name).mkdir(parents=True, exist_ok=True)
    try:
        with pq.ParquetFile(shard, buffer_size=_READ_BYTES, pre_buffer=False) as file:
            for batch in file.iter_batches(_IMAGES_AT_ONCE):
                for row in batch.to_pylist():
                    image, label = row[task.inputs[0]], task.labels[row["label"]]
                    name = f"{image_name(image['path'])}.JPEG"
                    folder.joinpath(label, name).write_bytes(image["bytes"])
    except pa.ArrowException as error:
        raise HardBenchError(
            f"{shard} cannot be read as Parquet ({first_line(error)}). Delete it, and run the "
            "command again."
        ) from error


def _not_downloaded(task: Task, reason: str) -> UnavailableError:
    return UnavailableError(
        f"Cannot download {task.name} from {task.source} ({reason}). "
        f"Accept its terms on the Hub and run `hf auth login`, or {_FOLDERS_FIX}."
    )
