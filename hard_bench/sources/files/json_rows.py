"""JSON and JSON Lines, in the layouts that programs and pandas write."""

import json
import re
from array import array
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import chain, islice
from pathlib import Path
from typing import Any

from hard_bench.errors import HardBenchError
from hard_bench.grouping import grouped
from hard_bench.progress import listed
from hard_bench.records.spool import Spool, mapped
from hard_bench.sources.files import table as limits
from hard_bench.sources.files.header import table_from_grid
from hard_bench.sources.files.table import FileTable, as_text, cell_text, column_key, tidy_header
from hard_bench.sources.files.text import UNDECODED, Text, unpacked_name

MOST_JSON_DEPTH = 100
_LINE_SUFFIXES = (".jsonl", ".ndjson")
_OPENING = re.compile(r'\s*(\{\s*"[^"\n]*"\s*:|\[\s*\{)')
_BETWEEN = re.compile(r"[\s,\ufeff]*")
# Its items are read one by one, for their lines. A list on each line is a row, and stays whole.
_ARRAY_OF_OBJECTS = re.compile(r"\s*\[(?=\s*\{)")
_LIST_PER_LINE = re.compile(r"\s*\[.*\][ \t\r]*\n\s*\[")
# After a broken object that is spread over lines, the next starts at the margin.
_NEXT_LINE, _NEXT_AT_MARGIN = re.compile(r"\n"), re.compile(r"\n(?=[^\s}\]])")
# Python refuses to turn a very long run of digits into a number, and no cell needs one.
_DECODER = json.JSONDecoder(strict=False, parse_int=lambda s: int(s) if len(s) < 4000 else s)
_TOO_DEEP = f"is nested deeper than the limit of {MOST_JSON_DEPTH} levels"
_SAMPLE_ITEMS = 1000
# More characters than any token that the end of a piece could cut, other than a string.
_MARGIN = 32
# A value's line, the value, and its text as the file has it.
_Item = tuple[int, Any, str]
parse_json = _DECODER.decode


def is_json(text: str, path: Path) -> bool:
    return path.suffix.lower() in (".json", *_LINE_SUFFIXES) or bool(_OPENING.match(text))


def read_json(text: Text, expect: frozenset[str], skips_broken: bool) -> FileTable:
    """Reads JSON text as a table. A nested object's values become columns such as `a.b`."""
    path, unit = text.path, "line"
    broken: list[str] = []
    items: Iterator[_Item] = _values(text, broken)
    top = list(islice(items, _SAMPLE_ITEMS))
    if len(top) == 1 and not _ARRAY_OF_OBJECTS.match(text.start):
        if _is_too_deep(top[0][1]):
            raise _refusal(path, f"line {top[0][0]} {_TOO_DEEP}")
        if (unwrapped := _unwrap(top[0][1], path, expect)) is not None:
            top, unit = [(n, each, "") for n, each in enumerate(unwrapped, 1)], "item"
            skips_broken = False  # What is broken beside it may hold any number of rows.
    items = islice(chain(top, items), text.most_rows)
    if len(top) > 1 and top[0][0] == top[-1][0]:
        # `json.dump` writes all rows on one line, whose number would find none of them.
        items, unit = ((n, value, own) for n, (_, value, own) in enumerate(items, 1)), "item"
    are_lists = bool(top) and all(isinstance(value, list) for _, value, _ in top)
    inner = [each for _, value, _ in top for each in value] if are_lists else []
    if not all(isinstance(each, dict) for each in inner):
        grid = ((n, as_text(row)) for n, row, _ in _usable(items, list, unit, broken))
        table = table_from_grid(grid, path, expect, "item")
    else:
        # Where each item is a list of objects, it is one chat, or else a batch of rows.
        are_chats = any(map(_is_message, inner))
        if are_lists and not are_chats:
            batches = _usable(items, list, unit, broken)
            items = ((n, each, "") for n, batch, _ in batches for each in batch)
        rows = _usable(items, list if are_chats else dict, unit, broken)
        table = table_of_objects(rows, path, unit)
    if len(broken) > (len(table.rows) if skips_broken else 0):
        raise _refusal(path, broken[0])
    if not table.rows:
        raise HardBenchError(f"{path} is empty. Give a list of objects, one for each row.")
    return replace(table, broken=[f"{path.name}, {each}" for each in broken])


def table_of_objects(items: Iterable[_Item], path: Path, unit: str, flat: bool = True) -> FileTable:
    """The objects as rows. Unless it is `flat`, a nested object is one cell."""
    lines, keys, together = array("q"), dict[str, None](), set[str]()

    def cells_of(value: Any) -> dict[str, Any]:
        return dict(_flatten(as_object(value))) if flat else as_object(value)

    def texts() -> Iterator[str]:
        for line, value, text in items:
            cells = cells_of(value)
            keys.update(dict.fromkeys(cells))
            together.update(_namesakes(tuple(cells)))
            if len(keys) > limits.MOST_COLUMNS:
                tidy_header(list(keys), path)  # Refuses them before they fill the memory.
            lines.append(line)
            yield text or json.dumps(value)

    objects = Spool(texts())
    # `Label` in some rows and `label` in the others are one column.
    columns: list[Sequence[str]] = []
    for key, alike in grouped(keys, column_key).items():
        columns += [[each] for each in alike] if key in together else [alike]

    def values_of(text: str) -> tuple[Any, ...]:
        cells = cells_of(parse_json(text))
        return tuple(next((cells[key] for key in own if key in cells), None) for own in columns)

    header, typed = tidy_header([own[0] for own in columns], path), mapped(values_of, objects)
    rows = mapped(as_text, typed)
    return FileTable(path, header, rows, lines, unit, typed=typed, objects=objects, spool=objects)


def as_object(row: Any) -> dict[str, Any]:
    """A row with names for its values. A bare list is a chat."""
    return {"messages": row} if isinstance(row, list) else row


def with_value(row: dict[str, Any], column: str, value: Any) -> dict[str, Any]:
    """The row with another value in a column, which may be one such as `a.b`."""
    wanted = column_key(column)
    for key in sorted(row, key=lambda key: key != column):
        if column_key(key) == wanted:
            return row | {key: value}
        if isinstance(row[key], dict) and wanted.startswith(start := f"{column_key(key)}."):
            return row | {key: with_value(row[key], column.split(".", start.count("."))[-1], value)}
    return row | {column: value}


def _values(text: Text, broken: list[str]) -> Iterator[_Item]:
    """The values that follow one another in the text, or in its array.

    One that cannot be read is added to `broken`. In an array nothing says where the next starts,
    so there the file is refused.
    """
    pieces, path = text.pieces(), text.path
    window = next(pieces, "")
    array = None if _LIST_PER_LINE.match(text.start) else _ARRAY_OF_OBJECTS.match(text.start)
    position, counted_to, line, read = array.end() if array else 0, 0, 1, 0
    resume = _NEXT_AT_MARGIN

    def read_on() -> bool:
        """Drops what was read, and at least doubles the rest. False at the end of the file."""
        nonlocal window, position, counted_to, line
        rest = len(window) - position
        fix = "Save its rows as JSON Lines, or as one list of objects."
        limits.require_size(rest, f"One JSON value of {path}", at_once=True, fix=fix)
        if more := "".join(islice(pieces, 1 + (rest >> 20))):
            line += window.count("\n", counted_to, position)
            window, position, counted_to = window[position:] + more, 0, 0
        return bool(more)

    while True:
        position = _BETWEEN.match(window, position).end()  # type: ignore[union-attr]
        if len(window) - position < _MARGIN and read_on():
            continue
        if position == len(window):
            break
        if array and window[position] == "]":
            array = _ARRAY_OF_OBJECTS.match(window, position + 1)
            position = array.end() if array else position + 1
            continue
        line, counted_to = line + window.count("\n", counted_to, position), position
        try:
            value, end = _DECODER.raw_decode(window, position)
        except RecursionError:
            fault = _TOO_DEEP
        except json.JSONDecodeError as error:
            is_cut = error.msg.startswith("Unterminated") or error.pos > len(window) - _MARGIN
            if is_cut and read_on():
                continue
            at = line + window.count("\n", position, error.pos)
            fault = f"is not valid JSON ({error.msg.removesuffix(' at')}: line {at})"
        else:
            own, position, read = window[position:end], end, read + 1
            resume = _NEXT_AT_MARGIN if "\n" in own else _NEXT_LINE
            if UNDECODED in own:
                at = line + own.count("\n", 0, own.index(UNDECODED))
                broken.append(f"line {at} has bytes that are not {text.dialect.encoding}")
            else:
                yield line, value, own
            continue
        broken.append(f"line {line} {fault}")
        if array or len(broken) > read + _SAMPLE_ITEMS:
            raise _refusal(path, broken[-1 if array else 0])
        while not (found := resume.search(window, position)) and read_on():
            pass
        position = found.end() if found else len(window)
    if array:
        raise HardBenchError(f"{path} ends before its list does. Replace it with a whole copy.")


def _usable(items: Iterable[_Item], kind: type, unit: str, broken: list[str]) -> Iterator[_Item]:
    """The items that are rows of this kind, and within the limits."""
    for number, value, text in items:
        # Counting brackets is far quicker than walking a row.
        may_be_deep = not text or text.count("{") + text.count("[") > MOST_JSON_DEPTH
        if may_be_deep and _is_too_deep(value):
            broken.append(f"{unit} {number} {_TOO_DEEP}")
        elif not isinstance(value, kind):
            like = 'an object such as {"text": "...", "label": "..."}' if kind is dict else "a list"
            broken.append(f"{unit} {number} is not {like}")
        elif not 0 < len(text) <= limits.MOST_CELL_CHARACTERS and _has_long_cell(value):
            broken.append(f"{unit} {number} {limits.TOO_LONG}")
        else:
            yield number, value, text


def _refusal(path: Path, fault: str) -> HardBenchError:
    return HardBenchError(f"In {path}, {fault}. Correct that place.")


def _has_long_cell(row: Any) -> bool:
    cells = as_text(dict(_flatten(as_object(row))).values())
    return max(map(len, cells), default=0) > limits.MOST_CELL_CHARACTERS


def _is_message(value: dict[str, Any]) -> bool:
    return {"role", "content"} <= set(value) or {"from", "value"} <= set(value)


def _is_too_deep(value: Any, depth: int = 1) -> bool:
    if not isinstance(value, dict | list):
        return False
    inner = value.values() if isinstance(value, dict) else value
    return depth > MOST_JSON_DEPTH or any(_is_too_deep(each, depth + 1) for each in inner)


def _unwrap(value: Any, path: Path, expect: frozenset[str]) -> list[Any] | None:
    """The rows of a file that is one value, or None if that value is itself a row."""
    if not isinstance(value, dict):
        return value if isinstance(value, list) else None
    # A row may have a list of objects too, such as spans. Its own columns give it away.
    own = {column_key(key) for key, cell in value.items() if not isinstance(cell, dict | list)}
    if len(own & expect) >= (1 if unpacked_name(path).suffix.lower() in _LINE_SUFFIXES else 2):
        return None
    if isinstance(value.get("columns"), list) and isinstance(value.get("data"), list):
        return [value["columns"], *value["data"]]
    lists = [k for k, v in value.items() if isinstance(v, list) and v and isinstance(v[0], dict)]
    if any(_is_message(value[key][0]) for key in lists):
        return None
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
        return None
    import pandas as pd

    frame = pd.DataFrame(value, dtype=object)
    return frame.where(frame.notna(), None).to_dict("records")


def _flatten(row: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in row.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            yield cell_text(prefix + key), value


@lru_cache(maxsize=256)
def _namesakes(keys: tuple[str, ...]) -> list[str]:
    """The column keys that one row has in several spellings."""
    return [key for key, alike in grouped(keys, column_key).items() if len(alike) > 1]
