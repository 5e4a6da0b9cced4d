"""Moving between Parquet, Arrow and `datasets`, without the `datasets` cache."""

import mmap
import tempfile
import uuid
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any

import datasets
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from datasets import ClassLabel, Dataset, DatasetInfo, Features, Value
from numpy.typing import NDArray

from hard_bench.catalog import TaskInfo
from hard_bench.errors import HardBenchError, explained
from hard_bench.records.files import temporary_space

ROWS_AT_ONCE = 256
_PIECE_BYTES = 1 << 24
_MAPS: weakref.WeakSet[mmap.mmap] = weakref.WeakSet()


def as_dataset(table: pa.Table, features: Features | None = None) -> Dataset:
    features = features or Features.from_arrow_schema(table.schema)
    table = table.replace_schema_metadata(None)
    # Left to itself, `datasets` would pickle and hash the whole table for a fingerprint.
    return Dataset(table, info=DatasetInfo(features=features), fingerprint=uuid.uuid4().hex[:16])


def as_table(rows: Dataset) -> pa.Table:
    return rows.with_format("arrow")[:]


def numbered(rows: Dataset, ids: NDArray[np.int64]) -> Dataset:
    """The rows with their ids in a column `row`, as `load` gives them."""
    table = as_table(rows).append_column("row", pa.array(ids, pa.int64()))
    return as_dataset(table, Features({**rows.features, "row": Value("int64")}))


def read_parquet(paths: Sequence[Path]) -> Dataset:
    """Reads Parquet files with the same columns as one dataset, in memory."""
    tables = []
    for path in paths:
        with explained(f"{path} cannot be read as Parquet"), pq.ParquetFile(path) as file:
            tables.append(file.read())
        if tables[-1].schema != tables[0].schema:
            raise HardBenchError(f"{path} has other columns than {paths[0]}. Remove one of them.")
    return as_dataset(pa.concat_tables(tables))


def write_pieces(tables: Iterable[pa.Table], writer_for: Callable[[pa.Schema], Any]) -> None:
    """Writes one or more small tables, joined into pieces of which one fits in memory."""
    first = next(rest := iter(tables))
    waiting, size = [first], first.nbytes
    with writer_for(first.schema) as writer:
        for table in rest:
            if size >= _PIECE_BYTES:
                writer.write_table(pa.concat_tables(waiting).combine_chunks())
                waiting, size = [], 0
            waiting.append(table)
            size += table.nbytes
        writer.write_table(pa.concat_tables(waiting).combine_chunks())


def memory_mapped(tables: Iterable[pa.Table]) -> pa.Table:
    """One or more tables as one that lies in a temporary file, and takes no memory."""
    with temporary_space(), tempfile.TemporaryFile() as file:
        write_pieces(tables, partial(pa.ipc.new_stream, file))
        file.flush()
        return pa.ipc.open_stream(mapping(file)).read_all()


def mapping(file: IO[bytes]) -> pa.Buffer:
    """A file's content, which is read only where it is used."""
    _MAPS.add(content := mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    return pa.py_buffer(content)


def release_pages() -> None:
    """Gives back the mapped pages that were read. A cluster's memory limit may count them."""
    for content in list(_MAPS) if hasattr(mmap, "MADV_DONTNEED") else ():
        content.madvise(mmap.MADV_DONTNEED)


def parts_of(table: pa.Table) -> Iterator[pa.Table]:
    """A table, a few rows at a time."""
    for start in range(0, len(table), ROWS_AT_ONCE):
        yield table.slice(start, ROWS_AT_ONCE)
        release_pages()


def column_values(rows: Dataset, name: str) -> Iterator[Any]:
    """A column's stored values, undecoded, a bounded number at a time."""
    for batch in rows.select_columns([name]).with_format("arrow").iter(batch_size=1024):
        yield from batch[name].to_pylist()
        release_pages()


def row_values(rows: Dataset, names: Sequence[str]) -> Iterator[tuple[Any, ...]]:
    """Each row's stored values in these columns."""
    return zip(*(column_values(rows, name) for name in names), strict=True)


def labels_of(rows: Dataset, column: str = "label") -> NDArray[np.int64]:
    return as_table(rows.select_columns([column]))[column].to_numpy()


def label_feature(task: TaskInfo) -> ClassLabel:
    return ClassLabel(names=list(task.labels))


@contextmanager
def without_progress_bars() -> Iterator[None]:
    """Hides the bars of `datasets` for the block."""
    were_shown = datasets.is_progress_bar_enabled()
    datasets.disable_progress_bars()
    try:
        yield
    finally:
        if were_shown:
            datasets.enable_progress_bars()
