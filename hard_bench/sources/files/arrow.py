"""Parquet files and other Arrow tables, with the label names and images that `datasets` stores."""

import json
from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from hard_bench.errors import explained
from hard_bench.sources.files.table import FileTable, cell_text, require_size, tidy_header

# Parquet; a stream, as `datasets` saves it; and a Feather file.
ARROW_STARTS = _PARQUET, _STREAM, _FEATHER = b"PAR1", b"\xff\xff\xff\xff", b"ARROW1\0\0"
_IMAGE_STARTS = (b"\x89PNG", b"\xff\xd8\xff", b"GIF8", b"II*\x00", b"MM\x00*")


def read_arrow(path: Path, start: bytes) -> FileTable:
    """Reads a Parquet or Arrow file that begins with `start`, unless it unpacks past the limit."""
    is_parquet = start.startswith(_PARQUET)
    with explained(f"{path} cannot be read as {'Parquet' if is_parquet else 'Arrow'}"):
        table = _read_parquet(path) if is_parquet else _read_stream(path, start)
        return table_from_arrow(table, path, path.parent)


def _read_parquet(path: Path) -> pa.Table:
    with pq.ParquetFile(path) as file:
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        require_size(sum(group.total_byte_size for group in groups), f"Unpacked, {path}")
        return file.read()


def _read_stream(path: Path, start: bytes) -> pa.Table:
    with pa.OSFile(str(path)) as file:
        # A Feather file is a stream between a mark and an index.
        file.seek(0 if start.startswith(_STREAM) else len(_FEATHER))
        reader, batches, size = pa.ipc.open_stream(file), [], 0
        for batch in reader:
            require_size(size := size + batch.get_total_buffer_size(), f"Unpacked, {path}")
            batch.validate(full=True)
            batches.append(batch)
    return pa.Table.from_batches(batches, reader.schema)


def table_from_arrow(table: pa.Table, path: Path, image_root: Path) -> FileTable:
    """Turns an Arrow table's cells into strings, keeping its class names and images.

    An image that is stored as a path is looked for from `image_root`.
    """
    header = tidy_header(table.column_names, path)
    columns: list[list[str]] = []
    images: dict[int, Sequence[bytes | Path | None]] = {}
    for index, column in enumerate(table.columns):
        values = column.to_pylist()
        if _holds_images(values):
            cells = [each if isinstance(each, dict) else {"bytes": each} for each in values]
            values = [cell.get("path") for cell in cells]
            images[index] = [
                cell["bytes"] or (image_root / file if file else None)
                for cell, file in zip(cells, values, strict=True)
            ]
        columns.append([cell_text(value) for value in values])
    return FileTable(
        path,
        header,
        list(zip(*columns, strict=True)),
        range(1, len(table) + 1),
        "row",
        class_names=_class_names(table.schema),
        images=images,
        typed=dict(enumerate(table.columns)),
    )


def _holds_images(values: Sequence[object]) -> bool:
    first = next((value for value in values if value is not None), None)
    if isinstance(first, dict):
        return set(first) == {"bytes", "path"}
    return isinstance(first, bytes) and (first.startswith(_IMAGE_STARTS) or first[8:12] == b"WEBP")


def _class_names(schema: pa.Schema) -> dict[int, tuple[str, ...]]:
    try:
        features = json.loads((schema.metadata or {})[b"huggingface"])["info"]["features"]
        return {
            column: tuple(map(str, feature["names"]))
            for column, feature in enumerate(map(features.get, schema.names))
            if isinstance(feature, dict) and feature.get("_type") == "ClassLabel"
        }
    except (KeyError, TypeError, ValueError, AttributeError):
        return {}
