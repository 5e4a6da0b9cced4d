"""Fingerprints of rows: their labels and decoded content, never a file's bytes.

These values are stored in records and in the catalog, so their definition cannot change. The
digests of a user's images are kept beside them, so that later commands decode none.
"""

import hashlib
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import PIL
from datasets import Dataset
from numpy.typing import NDArray

from hard_bench.catalog import Task
from hard_bench.errors import HardBenchError
from hard_bench.kinds import groups_of, kind_of
from hard_bench.kinds.images import PixelKeeper
from hard_bench.progress import progress
from hard_bench.records.files import write_bytes
from hard_bench.sources.own.store import split_file

Digests = NDArray[np.void]
_SEAL_BYTES = 32


def row_digests(
    task: Task, rows: Dataset, *, by_label_name: bool = False, keeper: PixelKeeper | None = None
) -> Digests:
    """A 16-byte hash of each row's label and content. Equal rows have equal digests."""
    return _digest_columns(task, rows, [by_label_name], keeper)[:, 0]


def _digest_columns(
    task: Task, rows: Dataset, by_label_name: Sequence[bool], keeper: PixelKeeper | None = None
) -> Digests:
    """A column of `row_digests` for each value of `by_label_name`, from one decoding."""
    names = [b"%d:%b;" % (len(name), name) for name in map(str.encode, _plain_names(task))]
    contents = progress(
        f"Reading {task.name}",
        kind_of(task).contents(task, rows, keeper),
        total=len(rows),
        unit="row",
    )
    digests = bytearray()
    for label, parts in zip(groups_of(task, rows).tolist(), contents, strict=True):
        framed = b"".join(b"%d:%b" % (len(part), part) for part in parts)
        for by_name in by_label_name:
            mark = names[label] if by_name and names else b"%d;" % label
            digests += hashlib.sha256(mark + framed).digest()[:16]
    return np.frombuffer(bytes(digests), dtype="V16").reshape(-1, len(by_label_name))


def fingerprint(digests: Digests, rows: NDArray[np.int64] | None = None) -> str:
    """A hash of a whole split, or of rows chosen from one together with their positions in it."""
    positions = b"" if rows is None else rows.astype("<i8").tobytes()
    return hashlib.sha256(positions + digests.tobytes()).hexdigest()[:32]


def label_fingerprint(labels: NDArray[np.int64]) -> str:
    """A hash of the labels in their order."""
    return hashlib.sha256(labels.astype("<i8").tobytes()).hexdigest()[:32]


def _plain_names(task: Task) -> list[str]:
    """The label names without case or spaces, for hashing.

    Tidying a label's case or spaces makes no new label, unless only those tell two apart.
    """
    plain = ["".join(name.casefold().split()) for name in task.labels]
    uses = Counter(plain)
    return [name if uses[key] > 1 else key for name, key in zip(task.labels, plain, strict=True)]


def split_digests(task: Task, split: str, rows: Dataset, keeper: PixelKeeper | None) -> Digests:
    """`row_digests` of a split that was just read, and so checked against its hash."""
    if not _is_cached(task):
        return row_digests(task, rows, keeper=keeper)
    pairs = kept = _read(task, split)
    if pairs is None or keeper:
        pairs = _digest_columns(task, rows, (False, True), keeper)
    if kept is None:
        path, content = _path(task, split), pairs.tobytes()
        # A read-only workspace works without it.
        with suppress(HardBenchError):
            write_bytes(path, content + _seal(task, split, content))
    return pairs[:, 0].copy()


def keys_by_label_name(task: Task, rows: Dataset, digests: Digests) -> Digests:
    """`row_digests(task, rows, by_label_name=True)`, for rows of any splits with these digests."""
    splits = (task.train, *task.tests.values()) if _is_cached(task) else ()
    kept = (_read(task, split.name) for split in splits)
    keys = {digest: key for pairs in kept if pairs is not None for digest, key in pairs.tolist()}
    if keys and all(digest in keys for digest in digests.tolist()):
        return np.frombuffer(b"".join(map(keys.__getitem__, digests.tolist())), dtype="V16")
    return row_digests(task, rows, by_label_name=True)


def _is_cached(task: Task) -> bool:
    return bool(task.stored_in and kind_of(task).image_columns(task))


def _path(task: Task, split: str) -> Path:
    return split_file(task, split)[0].with_suffix(".digests")


def _read(task: Task, split: str) -> Digests | None:
    """Each row's digest and its key, unless the file is missing, damaged or out of date."""
    try:
        stored = _path(task, split).read_bytes()
    except OSError:
        return None
    content = stored[:-_SEAL_BYTES]
    is_whole = stored[-_SEAL_BYTES:] == _seal(task, split, content)
    return np.frombuffer(content, dtype="V16").reshape(-1, 2) if is_whole else None


def _seal(task: Task, split: str, content: bytes) -> bytes:
    # Another release of Pillow may decode a JPEG to other pixels.
    basis = f"{task.revision} {split_file(task, split)[1]} {PIL.__version__}"
    return hashlib.sha256(basis.encode() + content).digest()
