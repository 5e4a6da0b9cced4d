"""Diagnostic sets as JSON files: ours written out, and a user's read in."""

import json
import re
from collections.abc import Iterable
from decimal import Decimal
from pathlib import Path
from typing import Any

from hard_bench.errors import HardBenchError
from hard_bench.profiling.diagnostics.sets import (
    DiagnosticSet,
    is_as_exported,
    set_from_json,
    set_to_json,
)
from hard_bench.progress import say
from hard_bench.records.files import write_text

MOST_BYTES = 20_000_000
_SUFFIXES = (".json", ".jsonl")
_BLANK = re.compile(r"\s*")
# As a set is copied out of a chat.
_FENCED = re.compile(r"\s*```\w*(\r?\n.*\n)```\s*", re.DOTALL)


def export_sets(sets: Iterable[DiagnosticSet], folder: Path) -> list[Path]:
    """Writes `<ability>.json` for each set, or nothing if a user's work would be lost."""
    if folder.exists() and not folder.is_dir():
        raise HardBenchError(f"{folder} is a file. Name a folder to export to.")
    exports = [(folder / f"{each.ability}.json", set_to_json(each)) for each in sets]
    if len({path.name.casefold() for path, _ in exports}) < len(exports):
        raise HardBenchError("Two sets would share a file. Give each an ability of its own.")
    for path, fields in exports:
        if path.exists() and not _is_replaceable(path, fields):
            raise HardBenchError(
                f"{path} was edited, or is a file of your own, so nothing was written. "
                "Export to another folder, or move that file."
            )
    for path, fields in exports:
        write_text(path, _one_item_a_line(fields))
    return [path for path, _ in exports]


def read_sets(*paths: Path) -> list[DiagnosticSet]:
    """The sets in these files, and in these folders' JSON files."""
    sets: dict[str, tuple[Path, DiagnosticSet]] = {}
    for file in (file for path in paths for file in _json_files(path.expanduser())):
        found = set_from_json(_load(file), file)
        if found.ability in sets:
            raise HardBenchError(
                f"{sets[found.ability][0]} and {file} are both for {found.ability}. "
                'Change the "ability" of one, or leave it out.'
            )
        sets[found.ability] = file, found
    return [found for _, found in sets.values()]


def _json_files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    # macOS leaves a hidden `._name.json` beside each file that it copies.
    files = [each for each in path.glob("[!.]*") if each.suffix.lower() in _SUFFIXES]
    if not files:
        raise HardBenchError(f"{path} has no .json or .jsonl file. Name a set, or its folder.")
    return sorted(files)


def _is_replaceable(path: Path, new: dict[str, Any]) -> bool:
    """Only what the generators can make again, or what is about to be written anyway."""
    try:
        old = _load(path)
    except HardBenchError:
        return False
    return old == new or (is_as_exported(old) and "generator_version" in old)


def _one_item_a_line(fields: dict[str, Any]) -> str:
    def shown(value: Any) -> str:
        if value and isinstance(value, list):
            return "[\n" + ",\n".join(f"    {shown(item)}" for item in value) + "\n  ]"
        return json.dumps(value, ensure_ascii=False)

    return "{\n" + ",\n".join(f'  "{key}": {shown(one)}' for key, one in fields.items()) + "\n}\n"


def _load(path: Path) -> Any:
    """The file's one JSON value. JSON Lines give a list."""
    text, values = _text(path), []
    decoder = json.JSONDecoder(strict=False, parse_float=Decimal, object_pairs_hook=_object)
    position = 0
    try:
        while (position := _BLANK.match(text, position).end()) < len(text):  # type: ignore[union-attr]
            value, position = decoder.raw_decode(text, position)
            values.append(value)
    except json.JSONDecodeError as error:
        raise HardBenchError(
            f"{path}, line {error.lineno}, column {error.colno}, is not valid JSON "
            f"({error.msg.removesuffix(' at')}). Correct that place. JSON has straight double "
            "quotes, no comments, and no comma after the last entry."
        ) from error
    except KeyError as error:
        raise HardBenchError(f"{path} has {error.args[0]}. Keep one.") from error
    except (ValueError, ArithmeticError, RecursionError) as error:
        raise HardBenchError(
            f"{path} has a number too long, or lists too deeply nested, for a set. Remove that."
        ) from error
    return values[0] if len(values) == 1 else values


def _text(path: Path) -> str:
    # Imported on use: `sources` loads `datasets`, which a first export does without.
    from hard_bench.sources.files.text import decode_text

    try:
        with path.open("rb") as file:
            data = file.read(MOST_BYTES + 1)
    except OSError as error:
        raise HardBenchError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    if len(data) > MOST_BYTES:
        raise HardBenchError(
            f"{path} holds more than the limit of {MOST_BYTES / 1e6:g} MB for a diagnostic set. "
            "Keep a few thousand of its items."
        )
    try:
        text, _, notes = decode_text(data, path)
    except HardBenchError as error:
        raise HardBenchError(
            f"{path} is not text, or mixes encodings. Save it as JSON, in UTF-8."
        ) from error
    for note in notes:
        say(f"{path}: {note}")
    return fenced[1] if (fenced := _FENCED.fullmatch(text)) else text


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Left alone, the decoder would keep the last of two answers, or of two lists of items."""
    fields: dict[str, Any] = {}
    for key, value in pairs:
        if key in fields:
            question = dict(pairs).get("question")
            place = f" in the item {question[:60]!r}" if isinstance(question, str) else ""
            raise KeyError(f"the field {key[:60]!r} twice{place}")
        fields[key] = value
    return fields
