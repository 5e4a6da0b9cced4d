"""The abilities, and a diagnostic set's JSON, as an export writes it and as a person may."""

import json
import re
import unicodedata
from collections.abc import Collection, Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any, Self

from pydantic import model_validator

from hard_bench.catalog.task import Frozen
from hard_bench.errors import HardBenchError
from hard_bench.progress import say
from hard_bench.records.origin import short_hash
from hard_bench.records.versioned import Record

ABILITIES = {
    "analogical": "Analogical reasoning",
    "commonsense": "Commonsense and causal reasoning",
    "deductive": "Deductive reasoning",
    "inductive": "Inductive reasoning",
    "quantitative": "Quantitative reasoning",
    "spatial": "Spatial reasoning",
    "temporal": "Temporal reasoning",
    "recall": "Contextual recall",
    "knowledge": "Long-term knowledge",
    "semantic": "Semantic relationships",
}
HELD_OUT_EVERY = 5


def require_ability(name: str, known: Collection[str]) -> None:
    if name not in known:
        raise HardBenchError(f"There is no ability {name!r}. Choose from: {', '.join(known)}.")


class Item(Frozen):
    """One multiple-choice question. `answer` is the position of the right choice, from 0."""

    question: str
    choices: tuple[str, ...]
    answer: int

    @model_validator(mode="after")
    def _answer_is_a_choice(self) -> Self:
        if not 0 <= self.answer < len(self.choices):
            raise ValueError(f"answer {self.answer} is not one of {len(self.choices)} choices")
        return self


class DiagnosticSet(Record):
    """The questions for one ability.

    `items` find an ability's weights and `held_out` checks them. A prefix is a fair sample.
    """

    ability: str
    title: str
    origin: str
    seed: int | None = None
    generator_version: int | None = None
    items: tuple[Item, ...]
    held_out: tuple[Item, ...]


MOST_CHOICES = 100
_SET_FIELDS = (*DiagnosticSet.model_fields, "fingerprint")
_OWN = "Supplied by the user."
_EDITED = "Edited by the user after export."
_EXAMPLE = '{"question": "What is 2 + 2?", "choices": ["3", "4"], "answer": "4"}'
# It becomes a file's name, and an entry of the comma-separated --abilities.
_LONGEST_NAME = 40
_NOT_IN_NAME = re.compile(r"[^\w .-]+")


def set_to_json(found: DiagnosticSet) -> dict[str, Any]:
    """A diagnostic set as the JSON that an export writes.

    Answers are written as text, so they stay right when someone reorders the choices.
    """
    fields = found.model_dump(exclude={"items", "held_out"}, exclude_none=True)
    parts = {
        name: [
            {"question": one.question, "choices": [*one.choices], "answer": one.choices[one.answer]}
            for one in part
        ]
        for name, part in (("items", found.items), ("held_out", found.held_out))
    }
    return fields | {"fingerprint": _fingerprint(fields | parts)} | parts


def is_as_exported(value: Any) -> bool:
    """Whether a file still has what an export wrote.

    Another layout, encoding or order of fields is no edit. Anything else is.
    """
    return (
        isinstance(value, dict)
        and "fingerprint" in value
        and value["fingerprint"] == _fingerprint(value)
    )


def set_from_json(value: Any, path: Path) -> DiagnosticSet:
    fields = _set_fields(value, path)
    ability = _ability(fields, path)
    title = _text(fields.get("title", ABILITIES.get(ability, ability)), f'{path}: "title"')
    origin = _text(fields["origin"], f'{path}: "origin"') if "origin" in fields else ""
    items, held_out = _parts(fields, path)
    made: dict[str, Any] = {}
    if is_as_exported(value):
        made = {key: fields.get(key) for key in ("seed", "generator_version")}
    elif not origin.startswith((_OWN, _EDITED)):
        origin = f"{_EDITED if 'fingerprint' in fields else _OWN} {origin}".strip()
    return DiagnosticSet(
        ability=ability, title=title, origin=origin, items=items, held_out=held_out, **made
    )


def _fingerprint(fields: dict[str, Any]) -> str:
    rest = {key: value for key, value in fields.items() if key != "fingerprint"}
    return short_hash(json.dumps(rest, sort_keys=True, default=str))


def _known(fields: dict[str, Any], names: Sequence[str], where: str) -> dict[str, Any]:
    """`Held-out` and `heldOut` are `held_out`. A field that is null or "" is not there."""
    spelled = {name.replace("_", ""): name for name in names}
    known: dict[str, Any] = {}
    for key, value in fields.items():
        name = spelled.get(re.sub(r"[\W_]", "", key).lower())
        if name in known:
            raise HardBenchError(f'{where} has "{name}" twice, spelled two ways. Keep one.')
        if name and value not in (None, ""):
            known[name] = value
    return known


def _set_fields(value: Any, path: Path) -> dict[str, Any]:
    """A list is the items alone, and so is JSON Lines of one line."""
    if not isinstance(value, dict):
        return {"items": value}
    fields = _known(value, _SET_FIELDS, str(path))
    if "items" not in fields and _known(value, ["question"], str(path)):
        return {"items": [value]}
    _require_version(fields.get("format_version", 1), path)
    for key, other in value.items():
        first = other[0] if other and isinstance(other, list) else None
        asks = isinstance(first, dict) and _known(first, ["question"], str(path))
        if asks and not _known({key: other}, ("items", "held_out"), str(path)):
            raise HardBenchError(
                f"{path} has questions under {_quoted(key)}, where they would not be used. "
                'Put them under "items" or "held_out".'
            )
    return fields


def _require_version(version: Any, path: Path) -> None:
    newest = DiagnosticSet.model_fields["format_version"].default
    if not re.fullmatch(r"[1-9]\d{0,8}(\.0)?", str(version)):
        raise HardBenchError(f'{path}: "format_version" is {_quoted(version)}. Write {newest}.')
    DiagnosticSet.require_readable(int(float(version)), path)


def _ability(fields: dict[str, Any], path: Path) -> str:
    stated = _text(fields["ability"], f'{path}: "ability"') if "ability" in fields else ""
    given = unicodedata.normalize("NFC", stated or path.stem)
    name = _NOT_IN_NAME.sub("-", given)[:_LONGEST_NAME].strip(" .-")
    if not name or (stated and name != given):
        raise HardBenchError(
            f'{path}: {_quoted(given)} cannot name an ability. Set "ability" to at most '
            f'{_LONGEST_NAME} letters, digits, spaces and hyphens, and put the rest in "title".'
        )
    return name


def _parts(fields: dict[str, Any], path: Path) -> tuple[tuple[Item, ...], tuple[Item, ...]]:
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


def _item(value: Any, where: str) -> Item:
    if not isinstance(value, dict):
        raise HardBenchError(f"{where}, is not an object. Write it like {_EXAMPLE}.")
    fields = _known(value, list(Item.model_fields), f"{where},")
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
