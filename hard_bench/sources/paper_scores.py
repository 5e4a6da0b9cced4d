"""The score files that the paper's authors published.

Their repository has no licence, so the files are downloaded and never shipped or published.
"""

import gzip
import zlib
from pathlib import Path

import numpy as np

from hard_bench.catalog import SCORES, PaperFile, Task
from hard_bench.errors import HardBenchError
from hard_bench.records.files import git_blob_id, write_bytes
from hard_bench.records.workspace import cache_dir
from hard_bench.sources.locations import download, mirror, not_downloaded, not_in_mirror

REPOSITORY = "Qian2333/Hard-Bench"
COMMIT = "bd187038f2eced1f7da32118d65ac9dca2cf3005"
BASE_URL = f"https://raw.githubusercontent.com/{REPOSITORY}/{COMMIT}"


def read_paper_scores(task: Task) -> dict[str, np.ma.MaskedArray]:
    """Each score for each training row, masked where the authors give none."""
    assert task.paper is not None
    files: dict[str, PaperFile] = {score: getattr(task.paper, score) for score in SCORES}
    columns = {
        score: parse(_fetch(task.paper.folder, file), task.train.rows, file.name)
        for score, file in files.items()
    }
    # They stored the squared norm. The root ranks the same, and matches the local edition's unit.
    columns["gradnorm"] = np.ma.masked_array(
        np.sqrt(columns["gradnorm"].data), columns["gradnorm"].mask
    )
    return columns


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
    content = download(f"{BASE_URL}/{folder}/{file.name}", file.name)
    if git_blob_id(content) != file.blob_id:
        raise not_downloaded(file.name, f"what arrived is not git blob {file.blob_id}")
    write_bytes(cached, content)
    return content


def _from_mirror(folder: Path, file: PaperFile) -> bytes:
    candidates = (folder / file.name, folder / f"{file.name}.gz")
    path = next((path for path in candidates if path.is_file()), None)
    if path is None:
        raise not_in_mirror(f"paper_scores/{file.name}")
    try:
        content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    except (OSError, EOFError, zlib.error):
        content = b""
    # Git on Windows changes line endings when it checks a file out.
    for version in (content, content.replace(b"\r\n", b"\n")):
        if git_blob_id(version) == file.blob_id:
            return version
    raise HardBenchError(
        f"{path} is not the file that the authors published (git blob {file.blob_id}). "
        f"Replace it with the one in {REPOSITORY} at commit {COMMIT[:7]}."
    )
