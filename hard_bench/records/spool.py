"""Sequences whose items lie in a temporary file, so that a user's data need not fit in memory."""

import os
import pickle
import shutil
import tempfile
import threading
import weakref
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import IO, Any, TypeVar

from hard_bench.records.files import temporary_space

T = TypeVar("T")
_SEEKING = threading.Lock()


class Lazy(Sequence[T]):
    """Items that are made from their positions when asked for. Only the last one is kept."""

    def __init__(self, size: int, make: Callable[[int], T]) -> None:
        self._positions, self._make = range(size), make
        self._last: tuple[int, T] | None = None

    def __len__(self) -> int:
        return len(self._positions)

    def __iter__(self) -> Iterator[T]:
        # As a generator it keeps this object, and so a spool's file, alive.
        yield from map(self._make, self._positions)

    def __getitem__(self, index: Any) -> Any:
        found = self._positions[index]
        if isinstance(found, range):
            return mapped(self.__getitem__, found)
        if (last := self._last) is None or last[0] != found:
            last = self._last = found, self._make(found)
        return last[1]


def mapped(change: Callable[[Any], T], items: Sequence[Any]) -> Lazy[T]:
    return Lazy(len(items), lambda position: change(items[position]))


class Spool(Lazy[T]):
    """A list that is filled once and then read. Each item takes 8 bytes of memory."""

    def __init__(self, items: Iterable[T] = ()) -> None:
        self._ends = ends = array("q", [0])
        with temporary_space():
            self._file = tempfile.TemporaryFile(buffering=1 << 16)  # noqa: SIM115
            self._close = weakref.finalize(self, _discard, self._file)
            for item in items:
                ends.append(ends[-1] + self._file.write(pickle.dumps(item)))
            self._file.flush()
        super().__init__(len(ends) - 1, partial(_load, self._file, 0, ends))
        self.nbytes = ends[-1]

    def move_to(self, host: "Spool[Any]") -> None:
        """Shares another spool's file. A process may hold fewer files than a dataset has shards."""
        self._file.seek(0)
        with temporary_space():
            start = host._file.seek(0, os.SEEK_END)
            shutil.copyfileobj(self._file, host._file)
            host._file.flush()
        self._close()
        self._host, self._make = host, partial(_load, host._file, start, self._ends)


def _load(file: IO[bytes], start: int, ends: Sequence[int], position: int) -> Any:
    with _SEEKING:
        file.seek(start + ends[position])
        return pickle.loads(file.read(ends[position + 1] - ends[position]))


def _discard(file: IO[bytes]) -> None:
    with suppress(OSError):  # On a full disk, what is left in its buffer cannot be written.
        file.close()
