"""What one model's profiles have computed. An entry is named by all that decides it."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from hard_bench.errors import HardBenchError
from hard_bench.profiling.weights import Positions
from hard_bench.records.files import replacing
from hard_bench.records.origin import short_hash
from hard_bench.records.profiles import Rows
from hard_bench.records.versioned import Record

# Raise it when importance or scoring changes. It is part of every name, so older entries lie idle.
_VERSION = 1


class _Scores(Record):
    rows: Rows


@dataclass(frozen=True)
class Cache:
    """Stored masks and scores of one model. A damaged entry counts as a missing one."""

    folder: Path

    def scores(self, key: object, compute: Callable[[], list[float]]) -> Rows:
        if (rows := self.stored_scores(key)) is None:
            record = _Scores(rows=tuple(compute()))
            record.write(self._path(key, ".json"))
            rows = record.rows
        return rows

    def stored_scores(self, key: object) -> Rows | None:
        try:
            return _Scores.read(self._path(key, ".json")).rows
        except HardBenchError:
            return None

    def mask(self, key: object, end: str, count: int) -> Positions | None:
        """The first `count` of a ranking, if that many were kept. `end` is `most` or `least`."""
        try:
            with safe_open(self._path(key, ".safetensors"), "np") as file:
                ranking = file.get_slice(end)
                return ranking[:count] if ranking.get_shape()[0] >= count else None
        except (OSError, SafetensorError):
            return None

    def store_masks(self, key: object, rankings: dict[str, Positions]) -> None:
        with replacing(self._path(key, ".safetensors")) as draft:
            try:
                save_file(rankings, draft, {"format_version": str(_VERSION)})
            except SafetensorError as error:
                raise OSError(str(error)) from error

    def _path(self, key: object, suffix: str) -> Path:
        return self.folder / f"{short_hash([_VERSION, key])}{suffix}"
