"""Prompts with their completions, and chats, in the layouts that TRL uses.

A row has `messages`, or a `prompt` and a `completion`, which are both texts or both lists of
messages. Its answer is the completion, or else the assistant's turns.
"""

from collections.abc import Iterator, Mapping, Sequence
from datetime import date
from difflib import SequenceMatcher
from typing import Any

import numpy as np
from datasets import Dataset
from numpy.typing import NDArray

from hard_bench.catalog import TaskInfo
from hard_bench.catalog.task import OWN
from hard_bench.causal_lm.token_rows import IGNORED, TokenRow
from hard_bench.errors import HardBenchError, first_line
from hard_bench.kinds.answers import AnswerKind, Encoded, start_token
from hard_bench.kinds.base import Cells, Ints

ASSISTANT = "assistant"
Messages = Sequence[Mapping[str, str]]
# Some templates write today's date into every chat. With a fixed day, scores can be repeated.
# Transformers passes only plain data to a template, so the function is replaced by a macro.
_FILLED = "".join(f".replace('%{c}', '{date(2025, 10, 15):%{c}}')" for c in "aAbBdFHIjmMpSTyY")
_FIXED_DAY = "{% macro strftime_now(f) %}{{ f.replace('%-', '%')" + _FILLED + " }}{% endmacro %}\n"
# Token ids, and for each whether it belongs to the answer.
_Marked = tuple[list[int], NDArray[np.bool_]]


class Completions(AnswerKind):
    name, plural, title = "completion", "completions", "Completions"
    hub_category = "text-generation"
    has_accuracy = False

    def columns(self, task: TaskInfo) -> tuple[str, ...]:
        return task.inputs

    def targets(self, task: TaskInfo, rows: Dataset) -> Ints:
        return np.zeros(len(rows), dtype=np.int64)

    def outputs(self, task: TaskInfo) -> tuple[str, ...]:
        return ("answer", "other")

    def parts(self, task: TaskInfo, rows: Dataset) -> Iterator[Sequence[str]]:
        for cells in self.cells(task, rows):
            yield [part for name in task.inputs for part in _parts(cells[name])]

    def texts(self, task: TaskInfo, cells: Cells) -> dict[str, str]:
        values = [cells[name] for name in task.inputs]
        if isinstance(values[0], str):
            return dict(zip(("prompt", "answer"), values, strict=True))
        messages, answers = _chat(values)
        # The question just before the answer says more than a system prompt that every row has.
        asked, answer = (messages[answers[-1] + step]["content"] for step in (-1, 0))
        return {"prompt": asked, "answer": answer}

    def encode_row(self, task: TaskInfo, cells: Cells, tokenizer: Any, limit: int) -> Encoded:
        values = [cells[name] for name in task.inputs]
        if isinstance(values[0], str):
            # TRL teaches a model to stop. The harness's demonstrations have no such token.
            ids, answer = _plain_tokens(values[0], values[1], tokenizer, stop=task.family == OWN)
        else:
            ids, answer = _chat_tokens(*_chat(values), tokenizer, task)
        if not answer.any():
            raise HardBenchError(
                "The model's tokenizer or chat template leaves nothing of a row's answer. "
                "Choose another model."
            )
        if answer[0]:
            ids, answer = [start_token(tokenizer), *ids], np.append(False, answer)
        # What follows the last answer has no effect on its loss.
        end, scored = int(np.flatnonzero(answer)[-1]) + 1, int(answer.sum())
        kept = slice(max(end - limit, 0), end)
        labels = np.where(answer, ids, IGNORED)[kept]
        return Encoded(TokenRow.completion(ids[kept], labels), end - scored, scored, end > limit)


# The fields of any task of this kind.
COMPLETION_FACTS: dict[str, Any] = {"modality": Completions.name, "labels": (), "metric": "loss"}


def _parts(cell: str | Messages) -> list[str]:
    """A cell's number of messages, and then its texts."""
    if isinstance(cell, str):
        return ["0", cell]
    return [str(len(cell)), *(message[key] for message in cell for key in ("role", "content"))]


def _chat(values: Sequence[Messages]) -> tuple[Messages, list[int]]:
    """A row's messages, and the positions of those that are its answer."""
    messages = [message for each in values for message in each]
    # An assistant's greeting, or its turn in a prompt, answers nothing.
    asked = next(i for i, message in enumerate(messages) if message["role"] == "user")
    first = max(asked, len(messages) - len(values[-1]))
    return messages, [i for i in range(first, len(messages)) if messages[i]["role"] == ASSISTANT]


def _plain_tokens(prompt: str, completion: str, tokenizer: Any, stop: bool) -> _Marked:
    text = prompt + completion
    ids, answer = _marked(text, [(len(prompt), len(text))], tokenizer, specials=True)
    if not stop or tokenizer.eos_token_id is None:
        return ids, answer
    if ids[-1:] == [tokenizer.eos_token_id]:
        ids, answer = ids[:-1], answer[:-1]
    return [*ids, tokenizer.eos_token_id], np.append(answer, True)


def _chat_tokens(messages: Messages, answers: list[int], tokenizer: Any, task: TaskInfo) -> _Marked:
    """The chat in the model's own template, with each answer and the token that ends its turn.

    Few templates mark the assistant's turns, and some write a turn differently once another
    follows it. So a turn is found as the part of the text that changes when its content does.
    """
    text, spans = _rendered(messages, tokenizer, task), []
    added = [token for token in tokenizer.get_added_vocab() if token.strip()]
    for place in answers:
        changed = [*messages[:place], {"role": ASSISTANT, "content": "\0"}, *messages[place + 1 :]]
        other = _rendered(changed, tokenizer, task)
        start = _shared_start(text, other)
        end = len(text) - _shared_start(text[start:][::-1], other[start:][::-1])
        rest = text[end:]
        ends = [token for token in added if rest.lstrip().startswith(token)]
        closing = len(rest) - len(rest.lstrip()) + max(map(len, ends)) if ends else 0
        spans.append((start, end + closing))
    ids, answer = _marked(text, spans, tokenizer, specials=False)
    if not getattr(tokenizer, "sanitize_control_tokens", False):
        return ids, answer
    # Such a model reads a control token inside a message as plain text. Transformers gives those
    # tokens without offsets, so each takes its mark from the tokens that it replaces.
    safe = _rendered(messages, tokenizer, task, tokenize=True)
    if safe == ids:
        return ids, answer
    marks = np.zeros(len(safe), dtype=bool)
    for change, start, end, first, last in SequenceMatcher(None, ids, safe, False).get_opcodes():
        old = answer[start : max(end, start + 1)]
        marks[first:last] = old if change == "equal" else old.any()
    return safe, marks


def _shared_start(first: str, second: str) -> int:
    differing = (at for at, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(differing, min(len(first), len(second)))


def _rendered(messages: Messages, tokenizer: Any, task: TaskInfo, tokenize: bool = False) -> Any:
    if not tokenizer.chat_template:
        raise HardBenchError(
            f"{task.name} has chats, and {tokenizer.name_or_path} has no chat template. "
            f"Choose a chat model, such as {Completions.example_model}."
        )
    try:
        template = _FIXED_DAY + tokenizer.get_chat_template()
        return tokenizer.apply_chat_template(
            list(messages), chat_template=template, tokenize=tokenize, return_dict=False
        )
    except Exception as error:  # A template raises whatever its author chose.
        roles = ", ".join(message["role"] for message in messages[:6])
        raise HardBenchError(
            f"The chat template of {tokenizer.name_or_path} refuses a chat of {task.name} that "
            f"starts {roles} ({first_line(error)}). Change such chats, or choose another model."
        ) from error


def _marked(text: str, spans: Sequence[tuple[int, int]], tokenizer: Any, specials: bool) -> _Marked:
    """The text's tokens. One that has any character within a span belongs to the answer."""
    if not getattr(tokenizer, "is_fast", False):
        raise HardBenchError(
            f"The tokenizer of {tokenizer.name_or_path} cannot say which tokens are the answer's. "
            f"Choose a model with a fast tokenizer, such as {Completions.example_model}."
        )
    encoded = tokenizer(
        text, add_special_tokens=specials, return_offsets_mapping=True, verbose=False
    )
    starts, ends = np.array(encoded["offset_mapping"], dtype=np.int64).reshape(-1, 2).T
    answer = np.any([(ends > start) & (starts < end) for start, end in spans], axis=0)
    return encoded["input_ids"], answer
