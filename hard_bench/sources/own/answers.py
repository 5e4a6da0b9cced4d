"""Tables of chats, completions or multiple-choice questions: knowing one, and reading its rows."""

import ast
import json
import re
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from string import ascii_uppercase
from typing import Any

from hard_bench.errors import HardBenchError, warn
from hard_bench.kinds.chat_template import ASSISTANT
from hard_bench.progress import listed, progress
from hard_bench.sources.files.table import FileTable, cell_text
from hard_bench.sources.own.columns import Columns
from hard_bench.sources.own.findings import Findings
from hard_bench.sources.own.labels import plain
from hard_bench.sources.own.options import AnswerStyle, OwnOptions
from hard_bench.sources.own.splitting import TEST_SHARE, Example, copy_key, draw_of, one_spelling

_MESSAGES = ("messages", "conversations", "conversation")
_PROMPTS = ("prompt", "question", "instruction", "question_stem", "question.stem")
_CHOICES = ("choices", "choices.text", "options", "question.choices")
_ANSWERS = ("answer", "answer_key", "label", "gold")
ANSWER_NAMES = {*_MESSAGES, "prompt", "completion", "choices", "answer"}
# Columns that a question often cannot be answered without, as in Alpaca, SQuAD and RACE.
_CONTEXTS = ("input", "context", "passage", "article", "system", "system_prompt")
# ShareGPT's, Gemini's and OpenAI's names.
_ROLES = {"human": "user", "gpt": ASSISTANT, "model": ASSISTANT, "developer": "system"}
# A quoted text or a closing brace, and the space before a next item. Or NumPy's `array(…)`.
_NUMPY = re.compile(
    r"""('(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|\})(\s+(?=['"{]))?|array\(|,\s*dtype=object\)"""
)
# For each style of answer, what it is called, and the answers that name these choices.
_STYLES: dict[AnswerStyle, tuple[str, Callable[[list[str], list[str]], Iterable[object]]]] = {
    "name": ("a choice's name", lambda texts, names: names[: len(texts)]),
    "text": ("a choice's text", lambda texts, names: texts),
    "letter": ("a letter", lambda texts, names: ascii_uppercase[: len(texts)]),
    "from-0": ("a position from 0", lambda texts, names: range(len(texts))),
    "from-1": ("a position from 1", lambda texts, names: range(1, len(texts) + 1)),
}

Messages = list[dict[str, str]]


class _Unusable(Exception):
    """A row that is left out. Its argument is the kind of finding."""


def find_answers(table: FileTable, options: OwnOptions) -> Columns | None:
    """The columns of the table's prompts and answers, or None if its rows are to be classified."""
    if options.completion:
        return _as_told(table, table.require(options.completion), options)
    if options.label or options.text or options.images:
        return None
    question, choices, answer = (table.find(*names) for names in (_PROMPTS, _CHOICES, _ANSWERS))
    has_choices = choices is not None and any(map(_choices, table.sample(choices)[:20]))
    if has_choices and not (question is None or choices is None or answer is None):
        return Columns(table, "choices", (question, choices, answer), answer)
    if table.find("label", "labels") is not None:
        return None
    prompt, completion = table.find("prompt"), table.find("completion")
    if prompt is not None and completion is not None:
        pair = _pair(table, prompt, completion)
        return None if pair.form == "completion" and _has_classes(table, completion) else pair
    messages = table.find(*_MESSAGES)
    if messages is not None and _holds_messages(table, messages):
        return Columns(table, "messages", (messages,), messages)
    return None


def read_answers(
    read: Sequence[Columns], options: OwnOptions, findings: Findings
) -> tuple[list[list[Example]], list[str]]:
    """Each table's usable rows, and a note on what is scored."""
    found = [list(_examples(each, findings)) for each in read]
    table, columns = read[0].table, read[0]
    names = [table.header[column] for column in columns.inputs]
    for column in map(table.find, _CONTEXTS):
        if column is not None and column not in columns.inputs and table.sample(column):
            warn(
                f"The model is not shown the column {table.header[column]}. If the answers depend "
                f"on it, put its text into {names[0]}."
            )
    if columns.form == "choices":
        style = options.answer_style or _answer_style([each for rows in found for each in rows])
        note = "The question is {}, its choices are {}, and {} is {}."
        asked = [list(_as_asked(examples, style, findings)) for examples in found]
        return asked, [note.format(*names, _STYLES[style][0])]
    if columns.form != "completion":
        total = sum(map(len, found))
        found = [_tied_by_opening(chats, TEST_SHARE * total) for chats in found]
    if columns.form == "messages":
        return found, [f"The chats are in {names[0]}, and the assistant's turns are the answers."]
    return found, ["The prompt is {}, and the answer is {}.".format(*names)]


def _has_classes(table: FileTable, completion: int) -> bool:
    """Whether the completions are a few short labels, as in files for fine-tuning a classifier."""
    cells = table.sample(completion)
    different = {cell.casefold() for cell in cells}
    is_few = 2 <= len(different) <= len(cells) / 2 and max(map(len, different)) <= 100
    return is_few and len(table.header) == 2


def _as_told(table: FileTable, completion: int, options: OwnOptions) -> Columns:
    prompts = table.require_each(options.text or ())
    prompt = prompts[0] if prompts else table.find(*_PROMPTS)
    if prompt is None and _holds_messages(table, completion):
        return Columns(table, "messages", (completion,), completion)
    if len(prompts) > 1 or prompt is None or prompt == completion:
        raise HardBenchError(
            f"--completion needs one other column, of prompts. {table.column_list} "
            "Choose it with --text."
        )
    return _pair(table, prompt, completion)


def _pair(table: FileTable, prompt: int, completion: int) -> Columns:
    is_chat = _holds_messages(table, prompt) or _holds_messages(table, completion)
    return Columns(table, "turns" if is_chat else "completion", (prompt, completion), completion)


def _examples(columns: Columns, findings: Findings) -> Iterator[Example]:
    table = columns.table
    for row in progress(f"Reading {table.path.name}", range(len(table.rows)), unit="row"):
        try:
            values, asked, answered = _read_row(columns, row)
        except _Unusable as why:
            findings.add(why.args[0], table.where(row))
            continue
        # Rows that share a prompt stay on one side, or the test would have seen its question.
        draw = draw_of(asked)
        yield Example(table, row, values, "", (copy_key(asked + answered), draw), draw)


def _read_row(columns: Columns, row: int) -> tuple[tuple[Any, ...], list[str], list[str]]:
    """A row's values, and its texts as those that ask and those that answer."""
    table = columns.table
    cells = [one_spelling(table.rows[row][column]) for column in columns.inputs]
    if not all(cell.strip() for cell in cells):
        raise _Unusable("unanswered")
    if columns.form == "choices":
        question, answer = cells[0].strip(), cells[2].strip()
        if (choices := _choices(cells[1])) is None:
            raise _Unusable("no_choices")
        texts, names = choices
        if (named := table.find("choices.label")) is not None:
            names = (_choices(table.rows[row][named]) or choices)[0]
        return (question, texts, answer, names), [question, *sorted(texts)], []
    if columns.form == "completion":
        prompt, completion = cells
        if not (prompt[-1].isspace() or completion[0].isspace()):
            # TRL joins its two columns as they are. Other columns were not written to be joined.
            if columns.label != table.find("completion"):
                prompt += "\n"
            elif not table.typed:  # Nobody types a space before a spreadsheet's cell.
                completion = f" {completion}"
        return (prompt, completion), [prompt], [completion]
    chat = _turns(*cells) if columns.form == "turns" else (_answered(_messages(cells[0])),)
    messages = [message for each in chat for message in each]
    asked = [each["content"] for each in messages if each["role"] != ASSISTANT]
    return chat, asked, [each["content"] for each in messages if each["role"] == ASSISTANT]


def _holds_messages(table: FileTable, column: int) -> bool:
    cells = table.sample(column)[:200]
    return 2 * sum(_is_chat(_parsed(cell)) for cell in cells) > len(cells)


def _is_chat(value: Any) -> bool:
    return (
        isinstance(value, list)
        and bool(value)
        and all(isinstance(each, dict) and (each.get("role") or each.get("from")) for each in value)
    )


def _parsed(cell: str) -> Any:
    """The list or object in a cell, as JSON or as Python prints it into a CSV. Or else None."""
    for parse in (json.loads, _literal) if cell.lstrip().startswith(("[", "{")) else ():
        with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            return parse(cell.strip())
    return None


def _literal(text: str) -> Any:
    """`datasets` writes a list as NumPy prints it: `['a' 'b']`, which Python reads as one text."""
    with warnings.catch_warnings(action="ignore"):
        return ast.literal_eval(_NUMPY.sub(lambda m: (m[1] or "") + ("," if m[2] else ""), text))


def _messages(cell: str, role: str | None = None) -> Messages:
    """A cell's messages. With a `role`, plain text is one message of that role."""
    found = _parsed(cell)
    if not _is_chat(found):
        if role is None:
            raise _Unusable("no_messages")
        return [{"role": role, "content": cell}]
    messages = []
    for each in found:
        who = cell_text(each.get("role") or each["from"]).strip().casefold()
        content = each.get("content") or each.get("value")
        parts = content if isinstance(content, list) else [{"text": content or ""}]
        has_calls = each.get("tool_calls") or each.get("function_call")
        if has_calls or not all(isinstance(p, dict) and p.get("text") is not None for p in parts):
            raise _Unusable("not_text")
        text = "".join(one_spelling(part["text"]) for part in parts)
        messages.append({"role": _ROLES.get(who, who), "content": text})
    return messages


def _answered(messages: Messages) -> Messages:
    """The messages, if the assistant answers a user, and neither is silent."""
    roles = [message["role"] for message in messages]
    after = messages[roles.index("user") :] if "user" in roles else []
    if all(message["role"] != ASSISTANT for message in after):
        raise _Unusable("no_reply")
    if not all(each["content"].strip() for each in after if each["role"] in ("user", ASSISTANT)):
        raise _Unusable("unanswered")
    return messages


def _turns(prompt: str, completion: str) -> tuple[Messages, Messages]:
    asked, answer = _messages(prompt, "user"), _messages(completion, ASSISTANT)
    if answer[0]["role"] != ASSISTANT:
        # In preference data, `chosen` is often the whole chat again.
        asked, answer = answer[:-1], answer[-1:]
    _answered([*asked, *answer])
    if answer[0]["role"] != ASSISTANT or all(each["role"] != "user" for each in asked):
        raise _Unusable("no_reply")
    return asked, answer


def _tied_by_opening(chats: Sequence[Example], most: float) -> list[Example]:
    """Keeps chats that start alike on one side, since one often goes on from another.

    An opening that over `most` chats share is a greeting, and ties none.
    """
    openings, exchanges = [], []
    for chat in chats:
        messages = [message for each in chat.inputs for message in each]
        end = [each["role"] for each in messages].index("user") + 1
        openings.append(draw_of([m["content"] for m in messages[:end] if m["role"] != ASSISTANT]))
        exchanges.append(draw_of([m["content"] for m in messages[: end + 1]]))
    uses = Counter(openings)
    return [
        replace(chat, draw=opening, keys=(*chat.keys, exchange)) if uses[opening] <= most else chat
        for chat, opening, exchange in zip(chats, openings, exchanges, strict=True)
    ]


def _choices(cell: str) -> tuple[list[str], list[str]] | None:
    """The choices' texts, and their names if the cell has any, in either of ARC's layouts."""
    found = _parsed(cell)
    if isinstance(found, list) and all(isinstance(each, dict) for each in found):
        found = {key: [each.get(key) for each in found] for key in ("text", "label")}
    texts, names = (
        (found.get("text"), found.get("label")) if isinstance(found, dict) else (found, [])
    )
    texts = [one_spelling(text).strip() for text in texts] if isinstance(texts, list) else []
    names = list(map(cell_text, names)) if isinstance(names, list) else []
    return (texts, names) if len(texts) > 1 and all(texts) else None


def _answer_style(questions: Sequence[Example]) -> AnswerStyle:
    """What the answers are. All rows decide, because one row's 2 can be a position or a text."""
    rights = {style: [_right_choice(each, style) for each in questions] for style in _STYLES}
    fits = {style: len(found) - found.count(None) for style, found in rights.items()}
    best = max(fits, key=fits.__getitem__)
    for style in _STYLES:
        # A few faulty rows must not rule a style out. But a 0, or a last position, tells the base.
        share = 1 if {style, best} == {"from-0", "from-1"} else 0.9
        for question, one, other in zip(questions, rights[best], rights[style], strict=True):
            if fits[style] >= share * fits[best] and None not in (one, other) and one != other:
                _, texts, answer, _ = question.inputs
                raise HardBenchError(
                    f"The answers can be read in two ways. In {question.place}, {listed([answer])} "
                    f"means the choice {texts[one]!r} if it is {_STYLES[best][0]}, and "
                    f"{texts[other]!r} if it is {_STYLES[style][0]}. "
                    f"Add --answer-style {best} or --answer-style {style}."
                )
    return best


def _right_choice(question: Example, style: AnswerStyle) -> int | None:
    """The position of the choice that a question's answer names, if it names one."""
    _, texts, answer, names = question.inputs
    keys = list(map(str, _STYLES[style][1](texts, names)))
    if answer not in keys:
        # pandas writes 1 as 1.0 in a column that has an empty cell.
        keys = list(map(plain, keys))
        answer = answer.upper() if style == "letter" else plain(answer)
    return keys.index(answer) if answer in keys else None


def _as_asked(
    examples: Sequence[Example], style: AnswerStyle, findings: Findings
) -> Iterator[Example]:
    """Questions in the words that the harness uses for ARC."""
    for example in examples:
        question, choices = example.inputs[:2]
        if (right := _right_choice(example, style)) is None:
            findings.add("no_choices", example.place)
            continue
        asked = [f"Question: {question}\nAnswer:"], [f" {choice}" for choice in choices]
        yield replace(example, inputs=(question, choices, *asked, right))
