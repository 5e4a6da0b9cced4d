"""The rows of GLUE, CIFAR and the digits."""

from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from datasets import Dataset, Features, Image
from filelock import FileLock
from huggingface_hub import hf_hub_download

from hard_bench.catalog import Task
from hard_bench.kinds.images import encode
from hard_bench.progress import progress
from hard_bench.records.files import replacing, write_bytes
from hard_bench.records.tables import as_table, label_feature, read_parquet
from hard_bench.records.workspace import cache_dir
from hard_bench.sources.locations import download, downloading, mirror, mirror_files

_BRIGHTEST = 16


def read_glue(task: Task, split: str) -> Dataset:
    """One split of a GLUE task, from the mirror or else from the Hub at a pinned commit."""
    if root := mirror():
        return read_parquet(mirror_files(root, f"glue/{task.name}", split))
    name = f"{task.name}/{split}-00000-of-00001.parquet"
    with downloading(f"{task.name} from {task.source}"):
        path = hf_hub_download(task.source, name, revision=task.revision, repo_type="dataset")
    return read_parquet([Path(path)])


def read_cifar(task: Task, split: str) -> Dataset:
    """One split of CIFAR, from the mirror or else downloaded once and read by torchvision.

    The authors' scores index torchvision's row order. The Hub's order may differ.
    """
    if root := mirror():
        return read_parquet(mirror_files(root, task.name, split))
    cached = cache_dir() / task.name / f"{split}.parquet"
    with FileLock(cached.parent / "download.lock"):
        if not cached.is_file():
            _download_cifar(task, split, cached)
    return read_parquet([cached])


def _download_cifar(task: Task, split: str, target: Path) -> None:
    import torchvision.datasets
    from torchvision.datasets.utils import check_integrity

    archive = getattr(torchvision.datasets, task.source.rpartition(".")[2])
    what = f"{task.name} from {archive.url}"
    # torchvision's own download would trust only the system's certificates.
    packed = target.parent / archive.filename
    is_unpacked = (target.parent / archive.base_folder).is_dir()
    if not (is_unpacked or check_integrity(packed, archive.tgz_md5)):
        write_bytes(packed, download(archive.url, what))
    with downloading(what):
        data = archive(target.parent, train=split == task.train.name, download=True)
    images = [encode(pixels) for pixels in progress(f"Storing {task.name}", data.data)]
    rows = Dataset.from_dict(
        {task.inputs[0]: images, task.label_column: data.targets},
        Features({task.inputs[0]: Image(), task.label_column: label_feature(task)}),
    )
    with replacing(target) as draft:
        pq.write_table(as_table(rows), draft)


def read_digits(task: Task, split: str) -> Dataset:
    """One split of scikit-learn's 8×8 digits, which need no download.

    The rows come grouped by writer, so the test set is a fixed random draw from each label.
    """
    from sklearn.datasets import load_digits

    digits = load_digits()
    shuffled = np.random.PCG64(0).random_raw(len(digits.target)).argsort()
    per_label = task.tests["test"].rows // len(task.labels)
    held_out = np.zeros(len(shuffled), dtype=bool)
    for label in range(len(task.labels)):
        held_out[shuffled[digits.target[shuffled] == label][:per_label]] = True
    part = ~held_out if split == task.train.name else held_out
    pixels = (digits.images[part].astype(np.int64) * 255 // _BRIGHTEST).astype(np.uint8)
    return Dataset.from_dict(
        {"image": [encode(image) for image in pixels], "label": digits.target[part]},
        Features({"image": Image(), "label": label_feature(task)}),
    )
