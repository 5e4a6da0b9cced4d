"""Every dialect of chat, such as OpenAI's, ShareGPT's and Alpaca's, as one form of messages."""

import ast
import json
import re
import warnings
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from hard_bench.kinds.chat_template import ASSISTANT, REASONING, USER
from hard_bench.sources.files.table import cell_text
from hard_bench.sources.own.splitting import one_spelling

# ShareGPT's, Gemini's and OpenAI's names.
_ROLES = {
    **dict.fromkeys(("gpt", "model", "function_call"), ASSISTANT),
    **dict.fromkeys(("observation", "function", "function_response"), "tool"),
    "human": USER,
    "developer": "system",
}
_CONTENTS = ("content", "value", "parts")
_THOUGHTS = (REASONING, "reasoning", "thinking")
# Where a picture or a recording belongs. Within a sentence, it is more likely to be about markup.
_MEDIA_MARKS = ("<image>", "<video>", "<audio>")
# A quoted text or a closing brace, and the space before a next item. Or NumPy's `array(…)`.
_NUMPY = re.compile(
    r"""('(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|\})(\s+(?=['"{]))?|array\(|,\s*dtype=object\)"""
)

Messages = list[dict[str, Any]]


class Unusable(Exception):
    """A row that is left out. Its argument is the kind of finding."""


def parsed(cell: Any) -> Any:
    """The list or object in a cell, as JSON or as Python prints it into a CSV. Or else None."""
    if not isinstance(cell, str):
        return cell
    for parse in (json.loads, _literal) if cell.lstrip().startswith(("[", "{")) else ():
        with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            return parse(cell.strip())
    return None


def as_chat(cell: Any) -> list[Any] | None:
    """The messages in a cell, still in their dialect, or None if it holds something else."""
    found = parsed(cell)
    chat = found if isinstance(found, list) else [found]
    if not all(isinstance(each, dict) and _first(each, "role", "from") for each in chat):
        return None
    # An answer may be JSON with such a key too, as in {"from": "Oslo", "to": "Rome"}.
    is_said = any({*_CONTENTS, "tool_calls"} & set(each) for each in chat)
    return chat if is_said and (chat is found or _role(found) == ASSISTANT) else None


def read_messages(cell: Any, role: str | None = None) -> Messages:
    """A cell's messages. With a `role`, plain text is one message of that role."""
    if chat := as_chat(cell):
        return list(map(_message, chat))
    if role is None:
        raise Unusable("no_messages")
    return [_message({"role": role, "content": cell})]


def read_history(cell: Any) -> Messages:
    """Earlier turns, as messages or as Alpaca's pairs of a question and its answer."""
    found = parsed(cell or [])
    if isinstance(found, list) and all(isinstance(e, list) and len(e) == 2 for e in found):
        turns = (zip((USER, ASSISTANT), pair, strict=True) for pair in found)
        return [_message({"role": role, "content": text}) for pair in turns for role, text in pair]
    return read_messages(found)


def read_tools(cell: str) -> str:
    """The tools' definitions as a JSON text, in OpenAI's form."""
    tools = _objects(cell or [])
    wrapped = [{"type": "function", "function": each} if "name" in each else each for each in tools]
    return one_spelling(wrapped)


def number_calls(messages: Messages) -> None:
    """Numbers the calls that have no id, and their results. Some templates need nine characters."""
    waiting: list[str] = []
    count = 0
    for message in messages:
        for call in message.get("tool_calls", ()):
            count += 1
            call["id"] = call["id"] or f"call{count:05}"
        if message["role"] == ASSISTANT:
            waiting = [call["id"] for call in message.get("tool_calls", ())]
        elif message["role"] == "tool" and waiting:
            message.setdefault("tool_call_id", waiting.pop(0))


def _message(given: dict[str, Any]) -> dict[str, Any]:
    role, content = _role(given), _first(given, *_CONTENTS)
    parts: dict[str, list[Any]] = {"text": [], "reasoning": [], "tool_call": []}
    for kind, value in _parts(content, role):
        parts[kind].append(value)
    text = "".join(map(one_spelling, parts["text"]))
    has_mark = text.lstrip().startswith(_MEDIA_MARKS) or text.rstrip().endswith(_MEDIA_MARKS)
    if (role == USER and has_mark) or _first(given, "images", "audio"):
        raise Unusable("not_text")
    message: dict[str, Any] = {"role": role, "content": text}
    if role == "tool":
        message |= {
            key: cell_text(given[key]) for key in ("name", "tool_call_id") if given.get(key)
        }
    if role != ASSISTANT:
        return message
    calls = [*parts["tool_call"], _first(given, "tool_calls", "function_call") or []]
    if _first(given, "role", "from") == "function_call":
        thought, mark, call = text.rpartition("</think>")
        message["content"], calls = thought + mark, [*calls, call or []]
    if thought := "".join(map(one_spelling, [_first(given, *_THOUGHTS), *parts["reasoning"]])):
        message[REASONING] = thought
    if found := [_call(each) for some in calls for each in _objects(some)]:
        message["tool_calls"] = found
    if _first(given, "weight", "loss_weight") in (0, "0"):
        message["weight"] = 0
    return message


def _role(given: dict[str, Any]) -> str:
    who = cell_text(_first(given, "role", "from")).strip().casefold()
    return _ROLES.get(who, who)


def _parts(content: Any, role: str) -> Iterator[tuple[str, Any]]:
    """A message's parts, each as text, reasoning or a tool_call."""
    listed = content if isinstance(content, list) else [content]
    if role == "tool" and not all(isinstance(each, dict) and "type" in each for each in listed):
        listed = [cell_text(content)]  # A result may be any JSON.
    for part in listed:
        if not isinstance(content, list) or not isinstance(part, dict):
            yield "text", part
            continue
        kind, value = part.get("type") or "text", _first(part, "text", "value", *_THOUGHTS)
        if kind in _THOUGHTS:
            yield "reasoning", value
        elif kind in ("tool_call", "tool_use") and role == ASSISTANT:
            yield "tool_call", value or part
        elif str(kind).endswith("text") and {"text", "value"} & set(part):
            yield "text", value
        else:
            raise Unusable("not_text")


def _call(given: dict[str, Any]) -> dict[str, Any]:
    function = given.get("function") or given
    if not isinstance(function, dict) or not function.get("name"):
        raise Unusable("bad_tools")
    arguments = parsed(_first(function, "arguments", "parameters", "input") or {})
    if not isinstance(arguments, dict):
        raise Unusable("bad_tools")
    # Through text, which mends the half characters that JSON can spell.
    own = json.loads(one_spelling({"name": cell_text(function["name"]), "arguments": arguments}))
    return {"id": cell_text(given.get("id")), "type": "function", "function": own}


def _objects(cell: Any) -> list[dict[str, Any]]:
    """The tools or the calls in a value, which has one or a list of them, perhaps as JSON texts."""
    found = parsed(cell)
    objects = list(map(parsed, found)) if isinstance(found, list) else [found]
    if not all(isinstance(each, dict) for each in objects):
        raise Unusable("bad_tools")
    return objects


def _first(given: dict[str, Any], *keys: str) -> Any:
    return next((given[key] for key in keys if given.get(key) not in (None, "", [])), None)


def _literal(text: str) -> Any:
    """`datasets` writes a list as NumPy prints it: `['a' 'b']`, which Python reads as one text."""
    with warnings.catch_warnings(action="ignore"):
        return ast.literal_eval(_NUMPY.sub(lambda m: (m[1] or "") + ("," if m[2] else ""), text))
