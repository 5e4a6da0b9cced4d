"""Tables of chats, completions or multiple-choice questions: knowing one, and reading its rows."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from string import ascii_uppercase
from typing import Any

from hard_bench.errors import HardBenchError
from hard_bench.kinds.chat_template import ASSISTANT, USER, call_texts, shared_start
from hard_bench.kinds.completions import TOOLS, answer_places
from hard_bench.progress import listed, progress
from hard_bench.sources.files.table import FileTable, cell_text, column_key
from hard_bench.sources.own.columns import LIKE_LABELS, Columns, Form, is_prose
from hard_bench.sources.own.findings import Findings
from hard_bench.sources.own.labels import plain
from hard_bench.sources.own.messages import (
    Messages,
    Unusable,
    as_chat,
    number_calls,
    parsed,
    read_history,
    read_messages,
    read_tools,
)
from hard_bench.sources.own.options import AnswerStyle, OwnOptions
from hard_bench.sources.own.splitting import Example, Examples, copy_key, draw_of, one_spelling

_MESSAGES = ("messages", "conversations", "conversation", "input.messages")
_PROMPTS = ("prompt", "question", "instruction", "question_stem", "question.stem")
_OTHER_PROMPTS = ("query", "problem", "input")
_REPLIES = ("output", "response", "completion", "answer", "solution", "instances", "answers")
_CHOICES = ("choices", "choices.text", "options", "question.choices")
_ANSWERS = ("answer", "answer_key", "label", "gold")
ANSWER_NAMES = {*_MESSAGES, "prompt", "completion", "choices", "answer", "instruction", "chosen"}
# Columns that a question often cannot be answered without, as in Alpaca, Dolly, SQuAD and RACE.
_CONTEXTS = ("instruction", "input", "context", "passage", "article")
_MEDIA = ("image", "images", "video", "videos", "audio", "audios")
# The further columns that each form reads, by their role.
_SHOWN = {"system": ("system", "system_prompt"), **{name: (name,) for name in _CONTEXTS + _MEDIA}}
_SHOWN_IN_CHATS = _SHOWN | {"history": ("history",), TOOLS: (TOOLS, "functions", "input.tools")}
_MESSAGE_KEYS = ("role", "from", "tool_calls", "reasoning_content")
_CHAT_FORMS = ("messages", "turns")
# For each style of answer, what it is called, and the answers that name these choices.
_STYLES: dict[AnswerStyle, tuple[str, Callable[[list[str], list[str]], Iterable[object]]]] = {
    "name": ("a choice's name", lambda texts, names: names[: len(texts)]),
    "text": ("a choice's text", lambda texts, names: texts),
    "letter": ("a letter", lambda texts, names: ascii_uppercase[: len(texts)]),
    "from-0": ("a position from 0", lambda texts, names: range(len(texts))),
    "from-1": ("a position from 1", lambda texts, names: range(1, len(texts) + 1)),
}
# A row's stored values, and its keys as `Example` has them.
_Read = tuple[tuple[Any, ...], tuple[bytes, ...]]


def find_answers(table: FileTable, options: OwnOptions) -> Columns | None:
    """The columns of the table's prompts and answers, or None if its rows are to be classified."""
    if options.completion:
        return _as_told(table, table.require(options.completion), options)
    if options.label or options.text or options.images:
        return None
    question, choices, answer = (table.find(*names) for names in (_PROMPTS, _CHOICES, _ANSWERS))
    has_choices = choices is not None and any(map(_choices, table.sample(choices)[:20]))
    if has_choices and question is not None and answer is not None:
        names = table.find("choices.label")
        return _columns(
            table, "choices", prompt=question, choices=choices, answer=answer, names=names
        )
    if table.find("label", "labels") is not None:
        return None
    messages = table.find(*_MESSAGES)
    messages = messages if _holds_messages(table, messages) else None
    prompt = table.find(*_PROMPTS, *_OTHER_PROMPTS)
    if preferred := _preferred(table, prompt if messages is None else messages):
        return preferred
    if None not in (table.find("prompt"), completion := table.find("completion")):
        pair = _pair(table, prompt, answer=completion)
        is_labelled = pair.form == "completion" and len(table.header) == 2
        return None if is_labelled and _has_classes(table, pair.label) else pair
    if messages is not None:
        return _columns(table, "messages", answer=messages)
    return None if prompt is None else _instructions(table, prompt)


def read_answers(
    read: Sequence[Columns], options: OwnOptions, findings: Findings
) -> tuple[list[Examples], list[str]]:
    """Each table's usable rows, and notes on which columns the model is shown."""
    found = [Examples.of(each.table, _examples(each, findings)) for each in read]
    columns, table = read[0], read[0].table
    names = {role: table.header[i] for role, i in zip(columns.roles, columns.inputs, strict=True)}
    prompt, answer = names.get("prompt", "what it shares with the rejected one"), names["answer"]
    notes = [f"The prompt is {prompt}, and the answer is {answer}."]
    if columns.form == "choices":
        style = options.answer_style or _answer_style([each for rows in found for each in rows])
        found = [Examples.of(each.table, _as_asked(each, style, findings)) for each in found]
        choices, key = names["choices"], _STYLES[style][0]
        notes = [f"The question is {prompt}, its choices are {choices}, and {answer} is {key}."]
    elif columns.form == "messages" and "prompt" not in names:
        notes = [f"The chats are in {answer}, and the assistant's turns are the answers."]
    if shown := [name for role, name in names.items() if role in _SHOWN_IN_CHATS.keys() - _MEDIA]:
        notes.append(f"The model is also shown: {listed(shown, 12)}.")
    unseen = [
        name
        for i, name in enumerate(table.header)
        if i not in columns.inputs and "rejected" not in column_key(name) and table.sample(i)
        if is_prose(table, i) or column_key(name) in _CONTEXTS
    ]
    if unseen:
        fix = "Put what answers depend on in the prompt."
        notes.append(f"The model is not shown: {listed(unseen, 12)}. {fix}")
    return found, notes


def _columns(table: FileTable, form: Form, **given: int | None) -> Columns:
    """The given columns by their roles, with the further ones that this form reads."""
    roles = {role: column for role, column in given.items() if column is not None}
    has_text_prompt = "prompt" in roles and not _holds_messages(table, roles["prompt"])
    for role, names in (_SHOWN_IN_CHATS if form in _CHAT_FORMS else _SHOWN).items():
        if (column := table.find(*names)) is None or column in roles.values():
            continue
        if role in ("history", TOOLS) and not _mostly(table, column, parsed, if_empty=True):
            continue
        if has_text_prompt or role not in _CONTEXTS:
            roles[role] = column
    return Columns(table, form, tuple(roles.values()), roles["answer"], tuple(roles))


def _as_told(table: FileTable, completion: int, options: OwnOptions) -> Columns:
    prompts = table.require_each(options.text or ())
    prompt = prompts[0] if prompts else table.find(*_PROMPTS)
    if prompt is None and _holds_messages(table, completion):
        return _columns(table, "messages", answer=completion)
    if len(prompts) > 1 or prompt is None or prompt == completion:
        raise HardBenchError(
            f"--completion needs one other column, of prompts. {table.column_list} "
            "Choose it with --text."
        )
    return _pair(table, prompt, answer=completion)


def _pair(table: FileTable, prompt: int | None, **answer: int | None) -> Columns:
    is_chat = _holds_messages(table, prompt) or _holds_messages(table, answer["answer"])
    return _columns(table, "turns" if is_chat else "completion", prompt=prompt, **answer)


def _preferred(table: FileTable, prompt: int | None) -> Columns | None:
    """The columns of preference data, whose answer is the chosen one."""
    # A file's reader makes a column of each key of a single message.
    inner = {key: table.find(f"chosen.{key}") for key in _MESSAGE_KEYS}
    if (text := table.find("chosen.content", "chosen.value")) is not None:
        return _columns(table, "turns", prompt=prompt, answer=text, **inner)
    chosen, rejected = table.find("chosen", "preferred_output"), table.find("rejected")
    if chosen is None or not (is_prose(table, chosen) or rejected is not None):
        return None
    pair = _pair(table, prompt, answer=chosen)
    if pair.form == "turns" or (prompt is not None and prompt == table.find("prompt")):
        return pair
    if prompt is not None:
        return _columns(table, "turns", prompt=prompt, answer=chosen)
    return None if rejected is None else _pair(table, None, answer=chosen, rejected=rejected)


def _instructions(table: FileTable, prompt: int) -> Columns | None:
    """The columns of Alpaca, Dolly and the like, unless the answers are a classifier's labels."""
    if (answer := table.find(*_REPLIES, "answers.text")) is None:
        return None
    if (pair := _pair(table, prompt, answer=answer)).form == "turns":
        return pair
    has_label = any(column_key(name) in LIKE_LABELS for name in table.header)
    is_labelled = _has_classes(table, answer) or (has_label and not is_prose(table, answer))
    if is_labelled and prompt != table.find("instruction"):
        return None
    return _columns(table, "messages", prompt=prompt, answer=answer)


def _has_classes(table: FileTable, completion: int) -> bool:
    """Whether the completions are a few short labels, as in files for fine-tuning a classifier."""
    cells = table.sample(completion)
    different = {cell.casefold() for cell in cells}
    return 2 <= len(different) <= len(cells) / 2 and max(map(len, different)) <= 100


def _holds_messages(table: FileTable, column: int | None) -> bool:
    return column is not None and _mostly(table, column, as_chat, if_empty=False)


def _mostly(table: FileTable, column: int, read: Callable[[str], Any], if_empty: bool) -> bool:
    """Whether `read` finds something in most of a column's filled cells."""
    cells = table.sample(column)[:200]
    return 2 * sum(read(cell) is not None for cell in cells) > len(cells) if cells else if_empty


def _examples(columns: Columns, findings: Findings) -> Iterator[Example]:
    table, roles = columns.table, dict(zip(columns.roles, columns.inputs, strict=True))
    read = {"choices": _question, "completion": _completion}.get(columns.form, _chat)
    media = [column for role, column in roles.items() if role in _MEDIA]
    for row, cells in enumerate(progress(f"Reading {table.path.name}", table.rows, unit="row")):
        try:
            files = (table.images[i][row] if i in table.images else cells[i] for i in media)
            if any(each and each != "[]" for each in files):
                raise Unusable("not_text")
            values, keys = read(columns, {role: cells[i] for role, i in roles.items()})
        except Unusable as why:
            findings.add(why.args[0], table.where(row))
            continue
        # Rows that share a prompt stay on one side, or the test would have seen its question.
        yield Example(table, row, values, "", keys, draw=keys[1])


def _question(columns: Columns, cells: dict[str, str]) -> _Read:
    question, answer = _prompt(columns, cells).strip(), one_spelling(cells["answer"]).strip()
    if not (question and answer and cells["choices"].strip()):
        raise Unusable("unanswered")
    if (choices := _choices(cells["choices"])) is None:
        raise Unusable("no_choices")
    names = (_choices(cells["names"]) or choices)[0] if "names" in cells else choices[1]
    asked = [question, *sorted(choices[0])]
    return (question, choices[0], answer, names), (copy_key(asked), draw_of(asked))


def _completion(columns: Columns, cells: dict[str, str]) -> _Read:
    prompt, answer = _prompt(columns, cells), one_spelling(cells["answer"])
    if "rejected" in cells:
        prompt = shared_start(answer, one_spelling(cells["rejected"])).rpartition(" ")[0]
        answer = answer.removeprefix(prompt)
    if not (prompt.strip() and answer.strip()):
        raise Unusable("unanswered")
    if not (prompt[-1].isspace() or answer[0].isspace()):
        # TRL joins its own columns as they are. Others were not written to be joined.
        if columns.names["answer"] not in ("completion", "chosen"):
            prompt += "\n"
        elif not columns.table.typed:  # Nobody types a space before a spreadsheet's cell.
            answer = f" {answer}"
    return (prompt, answer), (copy_key([prompt, answer]), draw_of([prompt]))


def _prompt(columns: Columns, cells: dict[str, str]) -> str:
    """A prompt with its context, which follows an instruction and precedes a question."""
    is_instruction = columns.names.get("prompt") == "instruction"
    roles = ["prompt", *_CONTEXTS] if is_instruction else [*_CONTEXTS, "prompt"]
    if columns.form not in _CHAT_FORMS:
        roles.insert(0, "system")
    return one_spelling("\n\n".join(cells[role] for role in roles if cells.get(role, "").strip()))


def _chat(columns: Columns, cells: dict[str, str]) -> _Read:
    is_split = columns.form == "turns"
    if not (cells["answer"].strip() or cells.get("tool_calls")):
        raise Unusable("unanswered")
    asked, answer = _turns(columns, cells) if is_split else ([], _whole_chat(columns, cells))
    asked = [*read_history(cells.get("history", "").strip()), *asked]
    if cells.get("system", "").strip() and [*asked, *answer][0]["role"] != "system":
        asked = [*read_messages(cells["system"], "system"), *asked]
    messages = [*asked, *answer]
    roles = [each["role"] for each in messages]
    start = len(asked) if is_split else 0
    if not answer_places(messages, start) or USER not in roles[: start or None]:
        raise Unusable("no_reply")
    number_calls(messages)
    texts = [each["content"] + "".join(call_texts(each)) for each in messages]
    turns, end = list(zip(roles, texts, strict=True)), roles.index(USER) + 1
    if any(role in (USER, ASSISTANT) and not text.strip() for role, text in turns[end - 1 :]):
        raise Unusable("unanswered")
    prompts = [text for role, text in turns if role != ASSISTANT]
    replies = [text for role, text in turns if role == ASSISTANT]
    draw, greetings = draw_of(prompts), roles[:end].count(ASSISTANT)
    opening = draw if end - greetings == len(prompts) else draw_of(prompts[: end - greetings])
    exchange = draw_of([opening.hex(), *replies[:greetings], texts[end]])
    tools = [read_tools(cells[TOOLS].strip())] if TOOLS in cells else []
    chats = (asked, answer) if is_split else (messages,)
    return (*chats, *tools), (copy_key(prompts + replies), draw, opening, exchange)


def _turns(columns: Columns, cells: dict[str, str]) -> tuple[Messages, Messages]:
    """The messages of a row's prompt, and those of its answer."""
    answer: Any = cells["answer"]
    if message := {key: cells[key] for key in _MESSAGE_KEYS if key in cells}:
        parts = parsed(answer) or ()
        has_parts = any(isinstance(each, dict) and "type" in each for each in parts)
        answer = message | {"content": parts if has_parts else answer}
    answer = read_messages(answer, ASSISTANT)
    if answer[0]["role"] != ASSISTANT:
        # In preference data, `chosen` is often the whole chat again.
        return answer[:-1], answer[-1:]
    return read_messages(_prompt(columns, cells), USER), answer


def _whole_chat(columns: Columns, cells: dict[str, str]) -> Messages:
    answer = cells["answer"]
    if "prompt" not in cells:
        return read_messages(answer)
    if columns.names["answer"].startswith("answers") and (found := parsed(answer)) is not None:
        # SQuAD lists several wordings of one answer.
        wordings = found.get("text") if isinstance(found, dict) else found
        answer = wordings[0] if isinstance(wordings, list) and wordings else ""
    if columns.names["answer"] != "instances":
        return read_history([[_prompt(columns, cells), answer]])
    if not (found := parsed(answer)) or not all(isinstance(each, dict) for each in found):
        raise Unusable("unanswered")
    pairs = (
        (cells | {"input": cell_text(each.get("input"))}, each.get("output")) for each in found
    )
    return read_history([[_prompt(columns, asked), output] for asked, output in pairs])


def _choices(cell: str) -> tuple[list[str], list[str]] | None:
    """The choices' texts, and their names if the cell has any, in either of ARC's layouts."""
    found = parsed(cell)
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
