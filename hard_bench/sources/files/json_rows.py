"""JSON and JSON Lines, in the layouts that programs and pandas write."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from hard_bench.errors import HardBenchError
from hard_bench.grouping import grouped
from hard_bench.progress import listed
from hard_bench.sources.files.header import table_from_grid
from hard_bench.sources.files.table import FileTable, cell_text, column_key, tidy_header

MOST_JSON_DEPTH = 100
_SUFFIXES = (".json", ".jsonl", ".ndjson")
_OPENING = re.compile(r'\s*(\{\s*"[^"\n]*"\s*:|\[\s*\{)')
_BETWEEN = re.compile(r"[\s,\ufeff]*")
# Its items are read one by one, for their lines. A list on each line is a row, and stays whole.
_ARRAY_OF_OBJECTS = re.compile(r"\s*\[(?=\s*\{)")
_LIST_PER_LINE = re.compile(r"\s*\[.*\][ \t\r]*\n\s*\[")
# Python refuses to turn a very long run of digits into a number, and no cell needs one.
_DECODER = json.JSONDecoder(strict=False, parse_int=lambda s: int(s) if len(s) < 100 else s)


def is_json(text: str, path: Path) -> bool:
    return path.suffix.lower() in _SUFFIXES or bool(_OPENING.match(text))


def read_json(text: str, path: Path, expect: frozenset[str]) -> FileTable:
    """Reads JSON text as a table. A nested object's values become columns such as `a.b`."""
    items, unit = list(_values(text, path)), "line"
    if len(items) == 1 and not _ARRAY_OF_OBJECTS.match(text):
        items, unit = list(enumerate(_unwrap(items[0][1], path), 1)), "item"
    items = _without_lists_of_objects(items)
    if not items:
        raise HardBenchError(f"{path} is empty. Give a list of objects, one for each row.")
    if all(isinstance(item, list) for _, item in items):
        grid = ((n, [cell_text(cell) for cell in item]) for n, item in items)
        return table_from_grid(grid, path, expect, "item")
    if odd := [n for n, item in items if not isinstance(item, dict)]:
        raise HardBenchError(
            f'{path}, {unit} {odd[0]}, is not an object such as {{"text": "...", "label": "..."}}. '
            "Write one for each row."
        )
    rows = [dict(_flatten(item)) for _, item in items]
    groups = _keys_by_column(rows)
    header = tidy_header([keys[0] for keys in groups], path)
    typed = {
        column: [next((row[key] for key in keys if key in row), None) for row in rows]
        for column, keys in enumerate(groups)
    }
    cells = [tuple(map(cell_text, row)) for row in zip(*typed.values(), strict=True)]
    return FileTable(path, header, cells, [n for n, _ in items], unit, typed=typed)


def _values(text: str, path: Path) -> Iterator[tuple[int, Any]]:
    """The values that follow one another in the text, or in its one array, with their lines."""
    array = None if _LIST_PER_LINE.match(text) else _ARRAY_OF_OBJECTS.match(text)
    position, counted_to, line = array.end() if array else 0, 0, 1
    while (position := _BETWEEN.match(text, position).end()) < len(text):  # type: ignore[union-attr]
        if array and text[position] == "]":
            array = _ARRAY_OF_OBJECTS.match(text, position + 1)
            position = array.end() if array else position + 1
            continue
        line += text.count("\n", counted_to, position)
        counted_to = position
        try:
            value, position = _DECODER.raw_decode(text, position)
            _require_shallow(value)
        except RecursionError as error:
            raise HardBenchError(
                f"{path}, line {line}, is nested deeper than the limit of {MOST_JSON_DEPTH} "
                "levels. Write one flat object for each row."
            ) from error
        except json.JSONDecodeError as error:
            raise HardBenchError(
                f"{path} is not valid JSON from line {line} on ({error.msg}: line {error.lineno}, "
                f"column {error.colno}). Correct that place."
            ) from error
        yield line, value
    if array:
        raise HardBenchError(f"{path} ends before its list does. Replace it with a whole copy.")


def _require_shallow(value: Any, depth: int = 1) -> None:
    if isinstance(value, dict | list):
        if depth > MOST_JSON_DEPTH:
            raise RecursionError
        for inner in value.values() if isinstance(value, dict) else value:
            _require_shallow(inner, depth + 1)


def _unwrap(value: Any, path: Path) -> list[Any]:
    """The rows of a file that is one value."""
    if not isinstance(value, dict):
        return value if isinstance(value, list) else [value]
    if isinstance(value.get("columns"), list) and isinstance(value.get("data"), list):
        return [value["columns"], *value["data"]]
    lists = [k for k, v in value.items() if isinstance(v, list) and v and isinstance(v[0], dict)]
    if len(lists) > 1:
        raise HardBenchError(
            f"{path} holds several lists of rows: {listed(lists)}. Save each as a file of its own."
        )
    if lists:
        return value[lists[0]]
    parts = list(value.values())
    if parts and all(isinstance(part, dict) for part in parts):
        # Rows of columns, unless the inner keys are row numbers or outnumber the outer ones.
        if len(parts[0]) <= len(parts) and not all(map(str.isdigit, parts[0])):
            return parts
    elif not all(isinstance(part, list) and len(part) == len(parts[0]) for part in parts):
        return [value]
    import pandas as pd

    frame = pd.DataFrame(value, dtype=object)
    return frame.where(frame.notna(), None).to_dict("records")


def _without_lists_of_objects(items: list[tuple[int, Any]]) -> list[tuple[int, Any]]:
    """Where each item is a list of objects, it is one chat, or else a batch of rows."""
    if not all(isinstance(item, list) for _, item in items):
        return items
    inner = [(number, each) for number, item in items for each in item]
    if not all(isinstance(each, dict) for _, each in inner):
        return items
    if any({"role", "content"} <= set(each) or {"from", "value"} <= set(each) for _, each in inner):
        return [(number, {"messages": item}) for number, item in items]
    return inner


def _flatten(row: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in row.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            yield cell_text(prefix + key), value


def _keys_by_column(rows: list[dict[str, Any]]) -> list[list[str]]:
    """Each column's keys: `Label` in some rows and `label` in the others are one column."""
    alike = grouped(dict.fromkeys(key for row in rows for key in row), column_key)
    columns: list[list[str]] = []
    for group in alike.values():
        together = len(group) > 1 and any(sum(key in row for key in group) > 1 for row in rows)
        columns += [[key] for key in group] if together else [group]
    return columns
