"""The user's own copy of ImageNet: class folders, or the gated Hub dataset unpacked into some.

Training rows are sorted by class and file name, test rows by file name, `row` is the position in
that order, and the images stay on disk.
"""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from datasets import Dataset, Features, Image
from filelock import FileLock
from huggingface_hub import HfApi, RepoFile, constants, hf_hub_download

from hard_bench.catalog import Task
from hard_bench.errors import HardBenchError, UnavailableError, explained
from hard_bench.kinds.image_classes import image_name
from hard_bench.progress import progress, say
from hard_bench.records.files import remove
from hard_bench.records.tables import as_dataset, label_feature, numbered
from hard_bench.sources.locations import downloading, mirror, named_folder

# Not in the catalog, whose revision goes into records: most copies do not come from the Hub.
HUB_REVISION = "49e2ee26f3810fb5a7536bbf732a7b07389a47b5"

_VARIABLE = "HARD_BENCH_IMAGENET"
_FOLDERS_FIX = f"set {_VARIABLE} to a folder that holds train/ and val/ with a folder per class"
_HUB_FIX = f"Accept its terms on the Hub and run `hf auth login`, or {_FOLDERS_FIX}."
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
    return numbered(as_dataset(table, Features(features)), np.arange(len(table)))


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
    root, what = _unpacked_dir(task), f"{task.name} from {task.source}"
    scratch = root / ".download"
    pinned: dict[str, Any] = {"repo_type": "dataset", "revision": HUB_REVISION}
    with downloading(what, _HUB_FIX):
        files = HfApi().list_repo_tree(task.source, "data", **pinned)
        shards = [f for f in files if isinstance(f, RepoFile) and f"/{split}-" in f.path]
        if not shards:
            raise OSError(f"it lists no {split} files")
    with explained(f"Cannot unpack {task.name} into {root}", _SPACE_FIX), FileLock(root / ".lock"):
        _done_marker(task, split).parent.mkdir(exist_ok=True)
        left = [shard for shard in shards if not _done_marker(task, shard.path).is_file()]
        if left:
            _require_space(root, left)
            say(f"Unpacking {task.name}'s {split} split into {root}")
        for shard in progress(f"Unpacking {task.name}", left, unit="shard"):
            # A shard that the user has in the Hub's cache is copied from there.
            with downloading(what, _HUB_FIX):
                file = hf_hub_download(task.source, shard.path, local_dir=scratch, **pinned)
            _unpack(task, file, root / _FOLDER_NAMES[split][0])
            _done_marker(task, shard.path).touch()
            remove(scratch)
        _done_marker(task, split).touch()


def _require_space(root: Path, shards: list[RepoFile]) -> None:
    sizes = [shard.size for shard in shards]
    needed, free = sum(sizes) + max(sizes), shutil.disk_usage(root).free
    if needed > free:
        raise HardBenchError(
            f"The images need {needed / 1e9:,.1f} GB in {root}, and {free / 1e9:,.1f} GB are "
            f"free. {_SPACE_FIX}"
        )


def _unpack(task: Task, shard: str, folder: Path) -> None:
    for name in task.labels:
        (folder / name).mkdir(parents=True, exist_ok=True)
    for row in _rows(shard):
        image, label = row[task.inputs[0]], task.labels[row["label"]]
        folder.joinpath(label, f"{image_name(image['path'])}.JPEG").write_bytes(image["bytes"])


def _rows(shard: str) -> Iterator[dict[str, Any]]:
    with (
        explained(f"{shard} cannot be read as Parquet", "Delete it, and run the command again."),
        pq.ParquetFile(shard, buffer_size=_READ_BYTES, pre_buffer=False) as file,
    ):
        for batch in file.iter_batches(_IMAGES_AT_ONCE):
            yield from batch.to_pylist()
