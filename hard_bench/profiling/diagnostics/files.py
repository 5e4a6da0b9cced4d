"""Diagnostic sets as JSON files: ours written out, and a user's read in."""

import json
import re
import unicodedata
from collections.abc import Iterable
from decimal import Decimal
from pathlib import Path
from typing import Any

from hard_bench.catalog.task import label_key
from hard_bench.errors import HardBenchError
from hard_bench.profiling.diagnostics.sets import ABILITIES, HELD_OUT_EVERY, DiagnosticSet, Item
from hard_bench.progress import say
from hard_bench.records.files import reading, write_text
from hard_bench.records.origin import short_hash

MOST_BYTES = 20_000_000
MOST_CHOICES = 100
# `Held-out` and `heldOut` are `held_out`.
_FIELDS = {label_key(name): name for name in (*DiagnosticSet.model_fields, *Item.model_fields)}
_OWN = "Supplied by the user."
_EDITED = "Edited by the user after export."
_EXAMPLE = '{"question": "What is 2 + 2?", "choices": ["3", "4"], "answer": "4"}'
# An ability's name becomes a file's, and an entry of the comma-separated --abilities.
_LONGEST_NAME = 40
_NOT_IN_NAME = re.compile(r"[^\w .-]+")
_SUFFIXES = (".json", ".jsonl")
_BLANK = re.compile(r"\s*")
# As a set is copied out of a chat.
_FENCED = re.compile(r"\s*```\w*(\r?\n.*\n)```\s*", re.DOTALL)


def export_sets(sets: Iterable[DiagnosticSet], folder: Path) -> list[Path]:
    """Writes `<ability>.json` for each set, or nothing if a user's work would be lost."""
    if folder.exists() and not folder.is_dir():
        raise HardBenchError(f"{folder} is a file. Name a folder to export to.")
    exports = [(folder / f"{each.ability}.json", _as_json(each)) for each in sets]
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
        found = _as_set(_load(file), file)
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


def _as_json(found: DiagnosticSet) -> dict[str, Any]:
    fields = found.model_dump(mode="json", exclude_none=True)
    parts = {name: fields.pop(name) for name in ("items", "held_out")}
    # As text, an answer stays right when someone reorders the choices.
    for item in (*parts["items"], *parts["held_out"]):
        item["answer"] = item["choices"][item["answer"]]
    return fields | {"fingerprint": _fingerprint(fields | parts)} | parts


def _fingerprint(fields: dict[str, Any]) -> str:
    """It changes with any edit, but not with the layout, the encoding or the order of fields."""
    rest = {key: value for key, value in fields.items() if key != "fingerprint"}
    return short_hash(json.dumps(rest, sort_keys=True, default=str))


def _is_replaceable(path: Path, new: dict[str, Any]) -> bool:
    """Only what the generators can make again, or what is about to be written anyway."""
    try:
        old = _load(path)
    except HardBenchError:
        return False
    is_generated = "generator_version" in old and old.get("fingerprint") == _fingerprint(old)
    return is_generated or old == new


def _one_item_a_line(fields: dict[str, Any]) -> str:
    def shown(value: Any) -> str:
        if value and isinstance(value, list):
            return "[\n" + ",\n".join(f"    {shown(item)}" for item in value) + "\n  ]"
        return json.dumps(value, ensure_ascii=False)

    return "{\n" + ",\n".join(f'  "{key}": {shown(one)}' for key, one in fields.items()) + "\n}\n"


def _load(path: Path) -> dict[str, Any]:
    """The fields of a file's set. A list, or JSON Lines, is its items alone."""
    text, values = _decoded(path), []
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
    value = values[0] if len(values) == 1 else values
    if not isinstance(value, dict):
        return {"items": value}
    return {"items": [value]} if "question" in value and "items" not in value else value


def _decoded(path: Path) -> str:
    # Imported on use: `sources` loads `datasets`, which a first export does without.
    from hard_bench.sources.files.text import decode_text

    with reading(path, "Check the path."), path.open("rb") as file:
        data = file.read(MOST_BYTES + 1)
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
    """An object with our spelling of its fields, and without those that are null or "".

    Left alone, the decoder would keep the last of two answers, or of two lists of items.
    """
    fields: dict[str, Any] = {}
    for key, value in pairs:
        if (name := _FIELDS.get(label_key(key), key)) in fields:
            place = f" in the item {_quoted(fields['question'])}" if "question" in fields else ""
            raise KeyError(f"{_quoted(name)} twice{place}")
        if value not in (None, ""):
            fields[name] = value
    return fields


def _as_set(fields: dict[str, Any], path: Path) -> DiagnosticSet:
    if not isinstance(version := fields.get("format_version", 1), int):
        raise HardBenchError(f'{path}: "format_version" is {_quoted(version)}. Write 1.')
    DiagnosticSet.require_readable(version, path)
    names = [name for name in ("ability", "title", "origin") if name in fields]
    texts = {name: _text(fields[name], f'{path}: "{name}"') for name in names}
    given = unicodedata.normalize("NFC", texts.get("ability", path.stem))
    ability = _NOT_IN_NAME.sub("-", given)[:_LONGEST_NAME].strip(" .-")
    if not ability or ("ability" in texts and ability != given):
        raise HardBenchError(
            f'{path}: {_quoted(given)} cannot name an ability. Set "ability" to at most '
            f'{_LONGEST_NAME} letters, digits, spaces and hyphens, and put the rest in "title".'
        )
    title, origin = texts.get("title", ABILITIES.get(ability, ability)), texts.get("origin", "")
    made: dict[str, Any] = {}
    if fields.get("fingerprint") == _fingerprint(fields):
        made = {key: fields.get(key) for key in ("seed", "generator_version")}
    elif not origin.startswith((_OWN, _EDITED)):
        origin = f"{_EDITED if 'fingerprint' in fields else _OWN} {origin}".strip()
    items, held_out = _parts(fields, path)
    return DiagnosticSet(
        ability=ability, title=title, origin=origin, items=items, held_out=held_out, **made
    )


def _parts(fields: dict[str, Any], path: Path) -> tuple[tuple[Item, ...], tuple[Item, ...]]:
    for key, value in fields.items():
        first = value[0] if value and isinstance(value, list) else None
        if key not in ("items", "held_out") and isinstance(first, dict) and "question" in first:
            raise HardBenchError(
                f"{path} has questions under {_quoted(key)}, where they would not be used. "
                'Put them under "items" or "held_out".'
            )
    if not fields.get("items"):
        raise HardBenchError(f'{path} has no items. Under "items", list some like {_EXAMPLE}.')
    seen: dict[tuple[str, frozenset[str]], str] = {}

    def part(name: str, noun: str) -> tuple[Item, ...]:
        if not isinstance(values := fields.get(name, []), list):
            raise HardBenchError(f'{path}: "{name}" is not a list. Write [{_EXAMPLE}, ...].')
        items = []
        for number, value in enumerate(values, start=1):
            place = f"{noun} {number}"
            items.append(item := _item(value, f"{path}, {place}"))
            first = seen.setdefault((item.question, frozenset(item.choices)), place)
            if first != place:
                raise HardBenchError(
                    f"{path}, {place}, repeats {first}: {_quoted(item.question)}. Remove one."
                )
        return tuple(items)

    items, held_out = part("items", "item"), part("held_out", "held-out item")
    if "held_out" not in fields and (held_out := items[HELD_OUT_EVERY - 1 :: HELD_OUT_EVERY]):
        say(f'{path} has no "held_out": holding out {len(held_out):,} of its {len(items):,} items')
        items = tuple(item for at, item in enumerate(items, start=1) if at % HELD_OUT_EVERY)
    return items, held_out


def _item(fields: Any, where: str) -> Item:
    if not isinstance(fields, dict):
        raise HardBenchError(f"{where}, is not an object. Write it like {_EXAMPLE}.")
    if "question" in fields:
        where += f" ({_quoted(fields['question'])})"
    if missing := [name for name in Item.model_fields if name not in fields]:
        raise HardBenchError(f'{where}, has no "{missing[0]}". Write it like {_EXAMPLE}.')
    question, given = _text(fields["question"], f'{where}: "question"'), fields["choices"]
    if not isinstance(given, list) or not 2 <= len(given) <= MOST_CHOICES:
        raise HardBenchError(
            f'{where}: "choices" must list from 2 to {MOST_CHOICES} texts, as in ["yes", "no"].'
        )
    choices = tuple(_text(one, f"{where}: choice {at}") for at, one in enumerate(given, start=1))
    if len(set(choices)) < len(choices):
        twice = max(choices, key=choices.count)
        raise HardBenchError(f"{where}, has the choice {_quoted(twice)} twice. Remove one.")
    answer = _position(fields["answer"], given, choices, where)
    return Item(question=question, choices=choices, answer=answer)


def _position(answer: Any, given: list[Any], choices: tuple[str, ...], where: str) -> int:
    """Text is the right choice itself, and a number is its position."""
    if not _is_number(answer):
        if (text := _text(answer, f'{where}: "answer"')) in choices:
            return choices.index(text)
        fault = f"is none of {_quoted(choices)}"
    elif answer not in range(len(choices)):
        fault = f"is no position among {len(choices)} choices"
    elif answer in filter(_is_number, given) and given[int(answer)] != answer:
        fault = "may be a choice or a position"
    else:
        return int(answer)
    raise HardBenchError(
        f"{where}: the answer {_quoted(answer)} {fault}. Write the right "
        f"choice in quotes, or its position, from 0 to {len(choices) - 1}, without them."
    )


def _is_number(value: Any) -> bool:
    return isinstance(value, int | Decimal) and not isinstance(value, bool)


def _text(value: Any, what: str) -> str:
    """A bare number, true or false stands for its text. Space at the ends would change tokens."""
    if isinstance(value, int | Decimal):
        return str(value).lower()
    if not isinstance(value, str) or not value.strip():
        raise HardBenchError(f"{what} is {_quoted(value)}. Write some text, in quotes.")
    if re.search("[\ud800-\udfff]", value):
        raise HardBenchError(f"{what} has half of a character, as a \\ud... escape. Remove it.")
    return value.strip()


def _quoted(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False, default=float).encode(errors="replace").decode()
    return text if len(text) <= 64 else f"{text[:60]}..."
