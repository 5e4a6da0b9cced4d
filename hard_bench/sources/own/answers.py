"""Tables of chats, completions or multiple-choice questions: knowing one, and reading its rows."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from string import ascii_uppercase
from typing import Any

from hard_bench.errors import HardBenchError
from hard_bench.kinds.chat_template import ASSISTANT, USER, json_text, shared_start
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
_REPLIES = ("output", "response", "completion", "answer", "solution", "instances")
_CHOICES = ("choices", "choices.text", "options", "question.choices")
_ANSWERS = ("answer", "answer_key", "label", "gold")
ANSWER_NAMES = {*_MESSAGES, "prompt", "completion", "choices", "answer", "instruction", "chosen"}
# Columns that a question often cannot be answered without, as in Alpaca, Dolly, SQuAD and RACE.
_CONTEXTS = ("input", "context", "passage", "article")
_MEDIA = ("image", "images", "video", "videos", "audio", "audios")
# The further columns that each form reads, by their role.
_SHOWN = {"system": ("system", "system_prompt"), **{name: (name,) for name in _CONTEXTS + _MEDIA}}
_SHOWN_IN_CHATS = _SHOWN | {"history": ("history",), TOOLS: (TOOLS, "functions", "input.tools")}
# For each style of answer, what it is called, and the answers that name these choices.
_STYLES: dict[AnswerStyle, tuple[str, Callable[[list[str], list[str]], Iterable[object]]]] = {
    "name": ("a choice's name", lambda texts, names: names[: len(texts)]),
    "text": ("a choice's text", lambda texts, names: texts),
    "letter": ("a letter", lambda texts, names: ascii_uppercase[: len(texts)]),
    "from-0": ("a position from 0", lambda texts, names: range(len(texts))),
    "from-1": ("a position from 1", lambda texts, names: range(1, len(texts) + 1)),
}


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
    """Each table's usable rows, and notes on what is scored."""
    found = [Examples.of(each.table, _examples(each, findings)) for each in read]
    columns, notes = read[0], answer_notes(read[0])
    if columns.form == "choices":
        style = options.answer_style or _answer_style([each for rows in found for each in rows])
        note = "The question is {}, its choices are {}, and {} is {}."
        names = [columns.table.header[column] for column in columns.inputs[:3]]
        asked = [Examples.of(each.table, _as_asked(each, style, findings)) for each in found]
        return asked, [note.format(*names, _STYLES[style][0]), *notes]
    return found, notes


def answer_notes(columns: Columns) -> list[str]:
    """Sentences on which columns the model is shown, and on those with texts that it is not."""
    table, notes = columns.table, []
    names = {role: table.header[i] for role, i in zip(columns.roles, columns.inputs, strict=True)}
    answer = table.header[columns.label]
    if columns.form == "messages" and "prompt" not in names:
        notes.append(f"The chats are in {answer}, and the assistant's turns are the answers.")
    elif columns.form != "choices":
        prompt = names.get("prompt", "what it shares with the rejected one")
        notes.append(f"The prompt is {prompt}, and the answer is {answer}.")
    if shown := [name for role, name in names.items() if role in _SHOWN_IN_CHATS.keys() - _MEDIA]:
        notes.append(f"The model is also shown: {listed(shown, 12)}.")
    unread = (i for i, name in enumerate(table.header) if "rejected" not in column_key(name))
    others = [i for i in unread if i not in columns.inputs and table.sample(i)]
    hidden = [i for i in others if is_prose(table, i) or column_key(table.header[i]) in _CONTEXTS]
    if hidden:
        unseen = listed([table.header[i] for i in hidden], 12)
        notes.append(f"The model is not shown: {unseen}. Put what answers depend on in the prompt.")
    return notes


def read_answer(columns: Columns, row: int) -> Example:
    """One row as it is stored. It raises `Unusable` if the row is left out."""
    table = columns.table
    own = table.rows[row]
    cells = {role: own[i] for role, i in zip(columns.roles, columns.inputs, strict=True)}
    for role, column in zip(columns.roles, columns.inputs, strict=True):
        is_filled = table.images[column][row] if column in table.images else own[column].strip()
        if role in _MEDIA and is_filled not in (None, "", "[]"):
            raise Unusable("not_text")
    if columns.form in ("messages", "turns"):
        return _chat_example(columns, row, cells)
    prompt, answer = _prompt(columns, cells), one_spelling(cells["answer"])
    if "rejected" in cells:
        start = shared_start(answer, one_spelling(cells["rejected"])).rpartition(" ")[0]
        prompt, answer = start, answer[len(start) :]
    if not (prompt.strip() and answer.strip() and cells.get("choices", "?").strip()):
        raise Unusable("unanswered")
    if system := one_spelling(cells.get("system")).strip():
        prompt = f"{system}\n\n{prompt}"
    values: tuple[Any, ...]
    if columns.form == "choices":
        if (choices := _choices(cells["choices"])) is None:
            raise Unusable("no_choices")
        names = (_choices(cells["names"]) or choices)[0] if "names" in cells else choices[1]
        values = prompt.strip(), choices[0], answer.strip(), names
        asked, answered = [prompt.strip(), *sorted(choices[0])], []
    else:
        if not (prompt[-1].isspace() or answer[0].isspace()):
            # TRL joins its own columns as they are. Others were not written to be joined.
            if column_key(table.header[columns.label]) not in ("completion", "chosen"):
                prompt += "\n"
            elif not table.typed:  # Nobody types a space before a spreadsheet's cell.
                answer = f" {answer}"
        values, asked, answered = (prompt, answer), [prompt], [answer]
    # Rows that share a prompt stay on one side, or the test would have seen its question.
    draw = draw_of(asked)
    return Example(table, row, values, "", (copy_key(asked + answered), draw), draw)


def _columns(table: FileTable, form: Form, **given: int | None) -> Columns:
    """The given columns by their roles, with the further ones that this form reads."""
    roles = {role: column for role, column in given.items() if column is not None}
    is_chat = form in ("messages", "turns")
    has_text_prompt = "prompt" in roles and not _holds_messages(table, roles["prompt"])
    for role, names in (_SHOWN_IN_CHATS if is_chat else _SHOWN).items():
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
    keys = ("role", "from", "tool_calls", "reasoning_content")
    inner = {f"answer.{key}": table.find(f"chosen.{key}") for key in keys}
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
    if (answer := table.find(*_REPLIES)) is None:
        return None
    if _holds_messages(table, prompt) or _holds_messages(table, answer):
        return _pair(table, prompt, answer=answer)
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
    table = columns.table
    for row in progress(f"Reading {table.path.name}", range(len(table.rows)), unit="row"):
        try:
            yield read_answer(columns, row)
        except Unusable as why:
            findings.add(why.args[0], table.where(row))


def _prompt(columns: Columns, cells: dict[str, str]) -> str:
    """A prompt with its context, which follows an instruction and precedes a question."""
    prompt = one_spelling(cells.get("prompt"))
    contexts = [one_spelling(cells[name]) for name in _CONTEXTS if cells.get(name, "").strip()]
    if not contexts:
        return prompt
    is_instruction = column_key(columns.table.header[columns.inputs[0]]) == "instruction"
    parts = [prompt, *contexts] if is_instruction else [*contexts, prompt]
    return "\n\n".join(filter(str.strip, parts))


def _chat_example(columns: Columns, row: int, cells: dict[str, str]) -> Example:
    asked, answer = _asked_and_answer(columns, cells)
    asked = [*read_history(cells.get("history", "").strip()), *asked]
    if cells.get("system", "").strip() and [*asked, *answer][0]["role"] != "system":
        asked = [*read_messages(cells["system"], "system"), *asked]
    messages, is_split = [*asked, *answer], columns.form == "turns"
    roles = [each["role"] for each in messages]
    answers = answer_places(messages, len(asked) if is_split else 0)
    if not answers or (is_split and USER not in roles[: len(asked)]):
        raise Unusable("no_reply")
    number_calls(messages)
    texts, first = list(map(_said, messages)), roles.index(USER) + 1
    spoken = zip(roles[first - 1 :], texts[first - 1 :], strict=True)
    if not all(text.strip() for role, text in spoken if role in (USER, ASSISTANT)):
        raise Unusable("unanswered")

    def said(by_assistant: bool, end: int | None = None) -> list[str]:
        turns = zip(roles, texts[:end], strict=False)
        return [text for role, text in turns if (role == ASSISTANT) == by_assistant]

    prompts, openings = said(False), said(False, first)
    draw = draw_of(prompts)
    opening = draw if openings == prompts else draw_of(openings)
    exchange = draw_of([opening.hex(), *said(True, first), texts[first]])
    keys = copy_key(prompts + said(True)), draw, opening, exchange
    values: list[Any] = [asked, answer] if is_split else [messages]
    if TOOLS in cells:
        values.append(read_tools(cells[TOOLS].strip()))
    return Example(columns.table, row, tuple(values), "", keys, draw)


def _asked_and_answer(columns: Columns, cells: dict[str, str]) -> tuple[Messages, Messages]:
    """The messages of a row's prompt, and those of its answer."""
    inner = {role[7:]: cell for role, cell in cells.items() if role.startswith("answer.")}
    if not cells["answer"].strip() and not inner.get("tool_calls"):
        raise Unusable("unanswered")
    if columns.form == "turns":
        text, parts = cells["answer"], parsed(cells["answer"]) if inner else None
        has_parts = isinstance(parts, list) and any("type" in p for p in parts if type(p) is dict)
        content = parts if has_parts else text
        answer = read_messages(inner | {"content": content} if inner else text, ASSISTANT)
        if answer[0]["role"] != ASSISTANT:
            # In preference data, `chosen` is often the whole chat again.
            return answer[:-1], answer[-1:]
        return read_messages(_prompt(columns, cells), USER), answer
    if "prompt" not in cells:
        return [], read_messages(cells["answer"])
    pairs = [[_prompt(columns, cells), cells["answer"]]]
    if column_key(columns.table.header[columns.label]) == "instances":
        instances = parsed(cells["answer"])
        if not (instances and all(isinstance(each, dict) for each in instances)):
            raise Unusable("unanswered")
        inputs = [cells | {"input": cell_text(each.get("input"))} for each in instances]
        outputs = [each.get("output") for each in instances]
        pairs = [[_prompt(columns, i), o] for i, o in zip(inputs, outputs, strict=True)]
    return [], read_history(pairs)


def _said(message: dict[str, Any]) -> str:
    """What a message says, to tell copies by."""
    calls = [json_text(call["function"]) for call in message.get("tool_calls", ())]
    return "".join([message["content"], *calls])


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
