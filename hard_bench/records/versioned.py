"""The base of every stored format: a versioned JSON object.

It is a file of its own, the header of a Parquet file, or a line of a log. A log is only ever added
to, and a writer that is killed or out of space leaves it readable.
"""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self, TypeVar

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import ValidationError

from hard_bench.catalog.task import Frozen
from hard_bench.errors import HardBenchError, first_line
from hard_bench.records.files import reading, write_bytes, writing

_HEADER_KEY = b"hard_bench"
_REMAKE = "Restore it, or delete it and run the command that made it."
_MEND_LINE = "Correct or remove that line, and keep the file: no command can make it again."


class DamagedError(HardBenchError):
    """A stored file that is not as it was written."""

    def __init__(self, path: Path, cause: str, fix: str = _REMAKE) -> None:
        super().__init__(f"{path} is damaged: {cause}. {fix}")
        self.cause = cause


class Record(Frozen):
    """A stored JSON object with a format version.

    A subclass's default `format_version` is the newest that this release reads.
    """

    format_version: int = 1

    @classmethod
    def parse(cls, text: str | bytes, path: Path, fix: str = _REMAKE) -> Self:
        """Validates a record's JSON. `path` and `fix` are only for the error message."""
        try:
            fields = json.loads(text)
        except (ValueError, RecursionError) as error:
            raise DamagedError(path, f"it is not JSON ({first_line(error)})", fix) from error
        version = fields.get("format_version") if isinstance(fields, dict) else None
        if not isinstance(version, int):
            raise DamagedError(path, "it has no format_version", fix)
        cls.require_readable(version, path)
        try:
            return cls.model_validate(fields)
        except ValidationError as error:
            fault = error.errors()[0]
            field = ".".join(map(str, fault["loc"]))
            raise DamagedError(path, f"{field or 'its content'}: {fault['msg']}", fix) from error

    @classmethod
    def require_readable(cls, version: int, path: Path) -> None:
        newest = cls.model_fields["format_version"].default
        if version > newest:
            raise HardBenchError(
                f"{path} has format version {version}, and this Hard-Bench reads up to {newest}. "
                "Upgrade Hard-Bench to open it."
            )

    @classmethod
    def read(cls, path: Path, fix: str = _REMAKE) -> Self:
        with reading(path):
            return cls.parse(path.read_bytes(), path, fix)

    def write(self, path: Path) -> None:
        write_bytes(path, as_lines([self]))

    @classmethod
    def header_of(cls, file: pq.ParquetFile, path: Path) -> Self:
        """Reads the record that `as_header` put in a Parquet file."""
        return cls.parse((file.schema_arrow.metadata or {}).get(_HEADER_KEY, b"{}"), path)

    def as_header(self) -> dict[bytes, str]:
        """The record as the metadata of a Parquet file."""
        return {_HEADER_KEY: self.model_dump_json()}


@contextmanager
def opened_parquet(path: Path, fix: str = _REMAKE) -> Iterator[pq.ParquetFile]:
    """Opens a stored table. Whatever the block cannot read from it counts as damage."""
    try:
        with pq.ParquetFile(path, page_checksum_verification=True) as file:
            yield file
    except (OSError, ValueError, KeyError, pa.ArrowException) as error:
        raise DamagedError(path, f"it cannot be read ({first_line(error)})", fix) from error


R = TypeVar("R", bound=Record)


def read_records(path: Path, kind: type[R], parsed: dict[bytes, R] | None = None) -> list[R]:
    """Reads a log. A missing file is an empty log, and an unfinished last line is skipped.

    To read a growing log repeatedly, pass the same `parsed`, so that each line is parsed once.
    """
    content = b""
    with reading(path), suppress(FileNotFoundError):
        content = path.read_bytes()
    records, parsed = [], {} if parsed is None else parsed
    for number, line in enumerate(content[: _whole_length(content)].splitlines(), start=1):
        if line.strip():
            if line not in parsed:
                parsed[line] = kind.parse(line, Path(f"{path}, line {number},"), _MEND_LINE)
            records.append(parsed[line])
    return records


def as_lines(records: Sequence[Record]) -> bytes:
    return b"".join(record.model_dump_json().encode() + b"\n" for record in records)


def append_records(path: Path, records: Sequence[Record]) -> None:
    """Adds records to a log, and flushes them to disk. The caller keeps other writers out."""
    added = as_lines(records)
    with writing(path), path.open("a+b") as file:
        file.seek(max(file.tell() - 1, 0))
        if file.read() not in (b"", b"\n"):
            file.seek(0)
            content = file.read()
            whole = _whole_length(content)
            file.truncate(whole)
            if whole == len(content):
                added = b"\n" + added
        file.write(added)
        file.flush()
        os.fsync(file.fileno())


def _whole_length(content: bytes) -> int:
    """The length of a log without its unfinished last line.

    An editor may drop the last line break, so a last line counts if it is whole JSON.
    """
    start = max(content.rfind(b"\n"), content.rfind(b"\r")) + 1
    try:
        json.loads(content[start:])
    except (ValueError, RecursionError):
        return start
    return len(content)
