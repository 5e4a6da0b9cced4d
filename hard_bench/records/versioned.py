"""The base of every stored format: a versioned JSON object, alone in a file or a line of a log.

A log is only ever added to, and a writer that is killed or out of space leaves it readable.
"""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Self, TypeVar

from pydantic import ValidationError

from hard_bench.catalog.task import Frozen
from hard_bench.errors import HardBenchError, first_line
from hard_bench.records.files import write_text


class DamagedError(HardBenchError):
    """A stored file that is not as it was written."""

    def __init__(
        self,
        path: Path,
        cause: str,
        fix: str = "Restore it, or delete it and run the command that made it.",
    ) -> None:
        super().__init__(f"{path} is damaged: {cause}. {fix}")
        self.cause = cause


class Record(Frozen):
    """A stored JSON object with a format version.

    A subclass's default `format_version` is the newest that this release reads.
    """

    format_version: int = 1

    @classmethod
    def parse(cls, text: str | bytes, path: Path) -> Self:
        """Validates a record's JSON. `path` is only for the error message."""
        try:
            fields = json.loads(text)
        except (ValueError, RecursionError) as error:
            raise DamagedError(path, f"it is not JSON ({first_line(error)})") from error
        version = fields.get("format_version") if isinstance(fields, dict) else None
        if not isinstance(version, int):
            raise DamagedError(path, "it has no format_version")
        cls.require_readable(version, path)
        try:
            return cls.model_validate(fields)
        except ValidationError as error:
            fault = error.errors()[0]
            field = ".".join(map(str, fault["loc"]))
            raise DamagedError(path, f"{field or 'its content'}: {fault['msg']}") from error

    @classmethod
    def require_readable(cls, version: int, path: Path) -> None:
        newest = cls.model_fields["format_version"].default
        if version > newest:
            raise HardBenchError(
                f"{path} has format version {version}, and this Hard-Bench reads up to {newest}. "
                "Upgrade Hard-Bench to open it."
            )

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            return cls.parse(path.read_bytes(), path)
        except OSError as error:
            raise HardBenchError(f"Cannot read {path}: {error.strerror}.") from error

    def write(self, path: Path) -> None:
        write_text(path, self.model_dump_json() + "\n")


R = TypeVar("R", bound=Record)


def read_records(path: Path, kind: type[R], parsed: dict[bytes, R] | None = None) -> list[R]:
    """Reads a log. A missing file is an empty log, and an unfinished last line is skipped.

    To read a growing log repeatedly, pass the same `parsed`, so that each line is parsed once.
    """
    try:
        content = path.read_bytes()
    except FileNotFoundError:
        return []
    except OSError as error:
        raise HardBenchError(f"Cannot read {path}: {error.strerror}.") from error
    records = []
    for number, line in enumerate(content[: _whole_length(content)].splitlines(), start=1):
        if parsed and line in parsed:
            records.append(parsed[line])
        elif line.strip():
            records.append(_parse(kind, line, Path(f"{path}, line {number},")))
            if parsed is not None:
                parsed[line] = records[-1]
    return records


def append_records(path: Path, records: Sequence[Record]) -> None:
    """Adds records to a log, and flushes them to disk. The caller keeps other writers out."""
    added = b"".join(record.model_dump_json().encode() + b"\n" for record in records)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("a+b") as file:
            file.seek(max(file.tell() - 1, 0))
            if file.read() not in (b"", b"\n"):
                file.seek(0)
                content = file.read()
                whole = _whole_length(content)
                file.truncate(whole)
                added = b"\n" * (whole == len(content)) + added
            file.write(added)
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        raise HardBenchError(
            f"Cannot write {path}: {error.strerror or error}. "
            "Check the folder's permissions and free space, then try again."
        ) from error


def _parse(kind: type[R], line: bytes, place: Path) -> R:
    try:
        return kind.parse(line, place)
    except DamagedError as error:
        fix = "Correct or remove that line, and keep the file: no command can make it again."
        raise DamagedError(place, error.cause, fix) from error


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
