"""Parquet files and other Arrow tables, with the label names and images that `datasets` stores."""

import json
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import islice
from operator import itemgetter
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from hard_bench.errors import explained
from hard_bench.progress import progress
from hard_bench.records.spool import mapped
from hard_bench.records.tables import ROWS_AT_ONCE
from hard_bench.sources.files.table import FileTable, as_text, require_size, spooled, tidy_header

# Parquet; a stream, as `datasets` saves it; and a Feather file.
ARROW_STARTS = _PARQUET, _STREAM, _FEATHER = b"PAR1", b"\xff\xff\xff\xff", b"ARROW1\0\0"
_IMAGE_STARTS = (b"\x89PNG", b"\xff\xd8\xff", b"GIF8", b"II*\x00", b"MM\x00*")


def read_arrow(path: Path, start: bytes, most_rows: int | None) -> FileTable:
    """Reads a Parquet or Arrow file that begins with `start`, unless it unpacks past the limit."""
    is_parquet = start.startswith(_PARQUET)
    fault = f"{path} cannot be read as {'Parquet' if is_parquet else 'Arrow'}"
    with explained(fault), pa.OSFile(str(path)) as file:
        if is_parquet:
            parquet = pq.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
            groups = map(parquet.metadata.row_group, range(parquet.num_row_groups))
            require_size(sum(group.total_byte_size for group in groups), f"Unpacked, {path}")
            schema, batches = parquet.schema_arrow, parquet.iter_batches(ROWS_AT_ONCE)
        else:
            # A Feather file is a stream between a mark and an index.
            file.seek(0 if start.startswith(_STREAM) else len(_FEATHER))
            batches = pa.ipc.open_stream(file)
            schema = batches.schema
        return table_from_arrow(schema, batches, path, path.parent, most_rows)


def table_from_arrow(
    schema: pa.Schema,
    batches: Iterable[pa.RecordBatch],
    path: Path,
    image_root: Path,
    most_rows: int | None,
) -> FileTable:
    """Turns Arrow's cells into strings, keeping their types, class names and images.

    An image that is stored as a path is looked for from `image_root`.
    """
    header = tidy_header(schema.names, path)
    rows = progress(f"Reading {path.name}", islice(_values(batches, path), most_rows), unit="row")
    typed, numbers = spooled(enumerate(rows, 1), f"{path.name}, row")
    images = {
        column: mapped(partial(_image, root=image_root), cells)
        for column, kind in enumerate(schema.types)
        if _holds_images(kind, cells := mapped(itemgetter(column), typed))
    }

    def cells_of(values: tuple[Any, ...]) -> tuple[str, ...]:
        return as_text(_parts(v)["path"] if i in images else v for i, v in enumerate(values))

    return FileTable(
        path,
        header,
        mapped(cells_of, typed),
        numbers,
        "row",
        class_names=_class_names(schema),
        images=dict(images),
        typed=typed,
        types=dict(enumerate(schema.types)),
        spool=typed,
    )


def python_values(column: pa.Array | pa.ChunkedArray) -> list[Any]:
    """A column's values. `datasets` stores objects whose keys differ as JSON, which is decoded."""
    values = column.to_pylist()
    return [_decoded(each, column.type) for each in values] if has_json(column.type) else values


def has_json(kind: pa.DataType) -> bool:
    inner = (kind.field(i).type for i in range(kind.num_fields))
    return isinstance(kind, pa.JsonType) or any(map(has_json, inner))


def _decoded(value: Any, kind: pa.DataType) -> Any:
    if isinstance(value, list):
        return [_decoded(each, kind.field(0).type) for each in value]
    if isinstance(value, dict):
        return {key: _decoded(each, kind[key].type) for key, each in value.items()}
    return json.loads(value) if value and isinstance(kind, pa.JsonType) else value


def _values(batches: Iterable[pa.RecordBatch], path: Path) -> Iterator[tuple[Any, ...]]:
    size = 0
    for batch in batches:
        require_size(size := size + batch.nbytes, f"Unpacked, {path}")
        batch.validate(full=True)
        for start in range(0, len(batch), ROWS_AT_ONCE):
            yield from zip(
                *map(python_values, batch.slice(start, ROWS_AT_ONCE).columns), strict=True
            )


def is_image_type(kind: pa.DataType) -> bool:
    """Whether it is the type in which `datasets` stores images, as bytes or as paths."""
    return pa.types.is_struct(kind) and {field.name for field in kind} == {"bytes", "path"}


def _holds_images(kind: pa.DataType, cells: Iterable[Any]) -> bool:
    if not (is_image_type(kind) or "binary" in str(kind)):
        return False
    first = next((cell for cell in cells if cell is not None), None)
    if isinstance(first, bytes):
        return first.startswith(_IMAGE_STARTS) or first[8:12] == b"WEBP"
    return first is not None and is_image_type(kind)


def _parts(cell: Any) -> dict[str, Any]:
    return cell if isinstance(cell, dict) else {"bytes": cell, "path": None}


def _image(cell: Any, root: Path) -> bytes | Path | None:
    parts = _parts(cell)
    return parts["bytes"] or (root / parts["path"] if parts["path"] else None)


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
