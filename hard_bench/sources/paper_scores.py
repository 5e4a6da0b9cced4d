"""The score files that the paper's authors published.

Their repository has no licence, so the files are downloaded and never shipped or published.
"""

import gzip
from pathlib import Path

import numpy as np

from hard_bench.catalog import PaperFile, Task
from hard_bench.errors import HardBenchError, explained
from hard_bench.records.files import git_blob_id, write_bytes
from hard_bench.records.workspace import cache_dir
from hard_bench.sources.locations import download, downloading, mirror, not_in_mirror

REPOSITORY = "Qian2333/Hard-Bench"
COMMIT = "bd187038f2eced1f7da32118d65ac9dca2cf3005"
BASE_URL = f"https://raw.githubusercontent.com/{REPOSITORY}/{COMMIT}"


def read_paper_scores(task: Task) -> dict[str, np.ma.MaskedArray]:
    """Each score for each training row, masked where the authors give none."""
    assert task.paper is not None
    folder, rows = task.paper.folder, task.train.rows
    loss = parse(_fetch(folder, task.paper.loss), rows, task.paper.loss.name)
    squared = parse(_fetch(folder, task.paper.gradnorm), rows, task.paper.gradnorm.name)
    # They stored the squared norm. The root ranks the same, and matches the local edition's unit.
    return {"loss": loss, "gradnorm": np.ma.masked_array(np.sqrt(squared.data), squared.mask)}


def parse(content: bytes, size: int, name: str) -> np.ma.MaskedArray:
    """Reads `row score` lines in any order. Where a row repeats, its first line counts."""
    fields = content.split()
    rows = np.array([int(field) for field in fields[0::2]])
    values = np.array([float(field) for field in fields[1::2]])
    if rows.max() >= size:
        raise HardBenchError(
            f"{name} scores row {rows.max():,}, but the source has only {size:,} rows. "
            "It was made on other data; use the whole source."
        )
    scored, first_lines = np.unique(rows, return_index=True)
    column = np.ma.masked_array(np.zeros(size), mask=True)
    column[scored] = values[first_lines]
    return column


def _fetch(folder: str, file: PaperFile) -> bytes:
    if root := mirror():
        return _from_mirror(root / "paper_scores", file)
    cached = cache_dir() / "paper_scores" / file.name
    if cached.is_file() and git_blob_id(content := cached.read_bytes()) == file.blob_id:
        return content
    with downloading(file.name):
        content = download(f"{BASE_URL}/{folder}/{file.name}", file.name)
        if git_blob_id(content) != file.blob_id:
            raise OSError(f"what arrived is not git blob {file.blob_id}")
    write_bytes(cached, content)
    return content


def _from_mirror(folder: Path, file: PaperFile) -> bytes:
    path = folder / (file.name if (folder / file.name).is_file() else f"{file.name}.gz")
    if not path.is_file():
        raise not_in_mirror(f"paper_scores/{file.name}")
    fix = f"Replace it with the one in {REPOSITORY} at commit {COMMIT[:7]}."
    with explained(f"{path} cannot be read", fix):
        content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    # Git on Windows changes line endings when it checks a file out.
    for version in (content, content.replace(b"\r\n", b"\n")):
        if git_blob_id(version) == file.blob_id:
            return version
    raise HardBenchError(f"{path} is not the file that the authors published. {fix}")
