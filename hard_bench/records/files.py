"""Atomic writes, content hashes, and the files of unfinished work."""

import glob
import hashlib
import os
import platform
import re
import shutil
import time
import uuid
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hard_bench.errors import HardBenchError, first_line

PARTIAL_SUFFIX = ".partial"
_WRITER = re.compile(r"\.([0-9a-f]{6})-([0-9]{1,9})-[0-9a-f]{8}\.partial$")
# A draft whose writer cannot be asked for, as on another machine, is given up after this long.
_ABANDONED_SECONDS = 24 * 3600


@contextmanager
def reading(path: Path, fix: str = "") -> Iterator[None]:
    """Explains a failure of the block to read `path`."""
    try:
        yield
    except OSError as error:
        raise HardBenchError(f"Cannot read {path}: {error.strerror}. {fix}".rstrip()) from error


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Makes the folder of `path`, and explains a failure of the block to write there."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield
    except Exception as error:
        # safetensors and tokenizers pass a full disk on as a text, in Rust's words.
        if not (isinstance(error, OSError) or "(os error " in str(error)):
            raise
        raise HardBenchError(
            f"Cannot write {path}: {getattr(error, 'strerror', None) or first_line(error)}. "
            "Check the folder's permissions and free space, then run the command again."
        ) from error


@contextmanager
def temporary_space() -> Iterator[None]:
    """Explains a failure of the block to write to a temporary file."""
    try:
        yield
    except OSError as error:
        # The block may also read, and Arrow reports a damaged file as an OSError with no number.
        if error.errno is None:
            raise
        raise HardBenchError(
            f"Cannot keep the data in a temporary file ({error.strerror}). "
            "Set TMPDIR to a folder with free space for twice the unpacked data."
        ) from error


@contextmanager
def replacing(target: Path, overwrite: bool = True) -> Iterator[Path]:
    """Yields a free path beside `target`. The file or folder made there becomes `target`.

    If the block fails, `target` stays as it was. So it does without `overwrite`, if it exists by
    the time that the new file is ready.
    """
    draft = draft_path(target)
    try:
        with writing(target):
            remove_abandoned(target.parent, f".{glob.escape(target.name)}.*")
            yield draft
            _flush(draft)
            if not overwrite:
                # A link takes the name in one step, and only if it is free. Some disks have none.
                with suppress(OSError):
                    target.hardlink_to(draft)
                if os.path.lexists(target) and not target.samefile(draft):
                    raise HardBenchError(
                        f"{target} was written by another command meanwhile. Choose another name."
                    )
            move(draft, target)
    finally:
        with suppress(OSError):
            remove(draft)


def draft_path(target: Path) -> Path:
    """A free, hidden path beside `target`, whose name says which process is using it."""
    writer = f"{_machine()}-{os.getpid()}-{uuid.uuid4().hex[:8]}"
    return target.with_name(f".{target.name}.{writer}{PARTIAL_SUFFIX}")


def remove_abandoned(folder: Path, pattern: str = "**/.*") -> None:
    """Deletes the drafts that killed processes left, and none that is still being written."""
    with suppress(OSError):
        for path in list(folder.glob(pattern + PARTIAL_SUFFIX)):
            with suppress(OSError):  # Another process may be removing it too.
                if _is_abandoned(path):
                    remove(path)


def write_bytes(path: Path, data: bytes) -> None:
    with replacing(path) as draft:
        draft.write_bytes(data)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode("utf-8"))


def move(source: Path, target: Path) -> None:
    """Renames a file or folder over whatever is at `target`."""
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.is_dir() and target.exists():
        # A rename cannot replace a folder that holds files.
        retired = draft_path(target)
        target.replace(retired)
        source.replace(target)
        remove(retired)
    else:
        source.replace(target)


def remove(path: Path) -> None:
    """Deletes a file or a folder, if it is there."""
    if path.is_dir():
        shutil.rmtree(path)
    elif path.exists():
        path.unlink()


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def is_intact(path: Path, sha256: str | None) -> bool:
    return path.is_file() and sha256_of(path) == sha256


def git_blob_id(data: bytes) -> str:
    """The hash that git, and so the Hub, gives a file with this content."""
    return hashlib.sha1(b"blob %d\0" % len(data) + data, usedforsecurity=False).hexdigest()


def _is_abandoned(draft: Path) -> bool:
    import psutil

    writer, status = _WRITER.search(draft.name), draft.lstat()
    if writer and writer[1] == _machine() and not psutil.pid_exists(int(writer[2])):
        return True
    return time.time() - max(status.st_mtime, status.st_ctime) > _ABANDONED_SECONDS


@cache
def _machine() -> str:
    """The same for processes that can see each other. Containers may share a host's name."""
    namespace = Path("/proc/self/ns/pid")
    identity = f"{platform.node()} {namespace.stat().st_ino if os.path.exists(namespace) else ''}"  # noqa: PTH110
    return hashlib.sha256(identity.encode()).hexdigest()[:6]


def _flush(path: Path) -> None:
    # Without this, a power cut can leave the new name on an empty file.
    for file in path.rglob("*") if path.is_dir() else [path]:
        if file.is_file():
            with file.open("rb+") as handle:
                os.fsync(handle.fileno())


def write_arrays(path: Path, arrays: Mapping[str, Any]) -> None:
    with replacing(path) as draft, draft.open("wb") as file:
        np.savez(file, **arrays)


def read_arrays(path: Path) -> dict[str, NDArray] | None:
    """Reads what `write_arrays` stored. None if the file is absent, or fails its checksums."""
    try:
        with zipfile.ZipFile(path) as archive:
            if archive.testzip():
                return None
        with np.load(path) as file:
            return dict(file)
    except (OSError, ValueError, EOFError, RuntimeError, zipfile.BadZipFile):
        return None


def remove_drafts(folder: Path, pattern: str = "**/.*") -> None:
    """Deletes every half-written file in a folder whose lock the caller holds, whoever left it."""
    for path in list(folder.glob(pattern + PARTIAL_SUFFIX)):
        remove(path)


def discard(folder: Path) -> None:
    """Removes a folder so that a crash leaves all of it under its name, or none."""
    if folder.exists():
        doomed = draft_path(folder)
        folder.replace(doomed)
        remove(doomed)
