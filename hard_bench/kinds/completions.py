"""Prompts with their completions, and chats, in the layouts that TRL uses.

A row has `messages`, or a `prompt` and a `completion`, which are both texts or both lists of
messages. Chats may also have `tools`, as a JSON text. A row's answer is the completion, or else the
assistant's turns. A message has a `role` and a `content`, and perhaps `reasoning_content`,
`tool_calls`, a `tool_call_id`, a `name`, and a `weight` of 0.
"""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from difflib import SequenceMatcher
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np
from datasets import Dataset, Json, List, Value
from numpy.typing import NDArray

from hard_bench.catalog import TaskInfo
from hard_bench.catalog.task import OWN
from hard_bench.causal_lm.token_rows import IGNORED, TokenRow
from hard_bench.errors import HardBenchError
from hard_bench.kinds.answers import AnswerExamples, AnswerKind, Encoded, start_token
from hard_bench.kinds.base import Cells, Ints
from hard_bench.kinds.chat_template import (
    ASSISTANT,
    PLAIN_TEMPLATE,
    REASONING,
    USER,
    ChatTemplate,
    Message,
    Passage,
    Refused,
    call_texts,
    json_text,
)
from hard_bench.progress import named

TOOLS = "tools"
_ROWS_AT_ONCE = 128
# Token ids, and for each whether it belongs to an answer.
_Marked = tuple[Ints, NDArray[np.bool_]]


class Turn(NamedTuple):
    """A message as a reader is shown it. Its calls are JSON texts."""

    role: str
    text: str
    scored: bool
    reasoning: str = ""
    calls: tuple[str, ...] = ()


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
        turns = conversation(task, cells)
        last = max(place for place, turn in enumerate(turns) if turn.scored)
        # The question just before the answer says more than a system prompt that every row has.
        asked, answer = turns[last - 1], turns[last]
        return {"prompt": asked.text, "answer": answer.text or "\n".join(answer.calls)}

    def encode(self, task: TaskInfo, rows: Dataset, tokenizer: Any, limit: int) -> AnswerExamples:
        if not getattr(tokenizer, "is_fast", False):
            raise HardBenchError(
                f"The tokenizer of {tokenizer.name_or_path} cannot say which tokens are the "
                f"answer's. Choose a model with a fast tokenizer, such as {self.example_model}."
            )
        is_chat = not isinstance(rows.features[task.inputs[0]], Value)
        encoder = _Encoder(task, tokenizer, limit, is_chat)
        examples = AnswerExamples.of(encoder.rows(self.cells(task, rows)), len(rows), limit, None)
        return replace(examples, notes=encoder.notes(), empty_prompts=encoder.empty_prompts())


# The fields of any task of this kind.
COMPLETION_FACTS: dict[str, Any] = {"modality": Completions.name, "labels": (), "metric": "loss"}


def conversation(task: TaskInfo, cells: Cells) -> list[Turn]:
    """A row's messages, after its tools. Two plain texts have the roles prompt and answer.

    `verify` finds near-copies again from these, so for a stored row they can never change.
    """
    if isinstance(prompt := cells[task.inputs[0]], str):
        return [Turn("prompt", prompt, False), Turn("answer", cells[task.inputs[1]], True)]
    messages, answers, tools = _chat(task, cells)
    turns = [Turn(TOOLS, "\n".join(map(json_text, tools)), False)] if tools else []
    for place, each in enumerate(messages):
        reasoning, calls = each.get(REASONING, ""), call_texts(each)
        turns.append(Turn(each["role"], each["content"], place in answers, reasoning, calls))
    return turns


def chat_feature(plain: bool) -> Any:
    """The type of a column of chats. Only JSON holds any call's arguments as TRL needs them."""
    return List({"role": Value("string"), "content": Value("string")} if plain else Json())


def answer_places(messages: Sequence[Message], first: int = 0) -> list[int]:
    """The positions of a chat's answers, from `first` on. A greeting answers nothing."""
    roles = [message["role"] for message in messages]
    places = range(max(roles.index(USER), first), len(roles)) if USER in roles else ()
    return [i for i in places if roles[i] == ASSISTANT and messages[i].get("weight") != 0]


def _messages(cell: Sequence[Message | str]) -> list[Message]:
    return [json.loads(each) if isinstance(each, str) else each for each in cell]


def _parts(cell: str | Sequence[Message | str]) -> list[str]:
    """A cell's number of messages, and then its texts."""
    if isinstance(cell, str):
        return ["0", cell]
    parts = [str(len(cell))]
    for message in _messages(cell):
        parts += [message["role"], message["content"]]
        if others := {k: v for k, v in message.items() if k not in ("role", "content")}:
            parts.append(json_text(others))
    return parts


def _chat(task: TaskInfo, cells: Cells) -> tuple[list[Message], list[int], list[Any]]:
    """A row's messages, the positions of those that are its answer, and its tools."""
    chats = [_messages(cells[name]) for name in task.inputs if name != TOOLS]
    messages = list(chain.from_iterable(chats))
    tools = json.loads(cells[TOOLS]) if TOOLS in task.inputs else []
    return messages, answer_places(messages, len(messages) - len(chats[-1])), tools


class _Encoder:
    """Turns one table's rows into tokens, a batch at a time."""

    def __init__(self, task: TaskInfo, tokenizer: Any, limit: int, is_chat: bool) -> None:
        self._task, self._tokenizer, self._limit, self._is_chat = task, tokenizer, limit, is_chat
        # TRL teaches a model to stop. The harness's demonstrations have no such token.
        self._stop = tokenizer.eos_token_id if task.family == OWN and not is_chat else None
        if is_chat:
            self._plain = ChatTemplate(tokenizer, PLAIN_TEMPLATE)
            self._template = ChatTemplate(tokenizer) if tokenizer.chat_template else self._plain

    def rows(self, cells: Iterator[Cells]) -> Iterator[Encoded]:
        while batch := [self._passages(each) for each in islice(cells, _ROWS_AT_ONCE)]:
            texts = [passage.text for passages, _ in batch for passage in passages]
            encodings = iter(self._tokenise(texts).encodings)
            for passages, fault in batch:
                yield self._row([self._marked(each, next(encodings)) for each in passages], fault)

    def notes(self) -> tuple[str, ...]:
        if self._is_chat and self._template is self._plain:
            return ("The model has no chat template, so each turn follows its role as plain text.",)
        if self._is_chat and (parts := sorted(self._template.as_text)):
            lacking = named(parts, "or")
            return (f"The chat template knows no {lacking}, so these are written as plain text.",)
        return ()

    def empty_prompts(self) -> list[list[int]]:
        texts = self._template.empty_prompts() if self._is_chat else ("", "")
        found = self._tokenizer(list(texts), add_special_tokens=False)["input_ids"]
        return [ids or [start_token(self._tokenizer)] for ids in found]

    def _tokenise(self, texts: list[str]) -> Any:
        options = {"return_attention_mask": False, "return_token_type_ids": False, "verbose": False}
        # A template writes the start token itself.
        return self._tokenizer(texts, add_special_tokens=not self._is_chat, **options)

    def _passages(self, cells: Cells) -> tuple[list[Passage], str | None]:
        """A row's texts, and the cause if the model's template cannot show it."""
        if not self._is_chat:
            prompt, answer = (cells[name] for name in self._task.inputs)
            return [Passage(prompt + answer, [(len(prompt), len(prompt + answer))])], None
        chat = _chat(self._task, cells)
        try:
            return self._template.passages(*chat), None
        except Refused as refusal:
            # It gets no score, but a run that trains or tests on it must have tokens for it.
            return self._plain.passages(*chat), refusal.args[0]

    def _marked(self, passage: Passage, encoding: Any) -> _Marked:
        """A passage's tokens. One that has any character within a span belongs to an answer."""
        ids = np.array(encoding.ids, np.int64)
        offsets = np.fromiter(chain.from_iterable(encoding.offsets), np.int64, 2 * len(ids))
        starts, ends = np.array(passage.spans).T
        marks = starts.searchsorted(offsets[1::2]) > ends.searchsorted(offsets[::2], "right")
        if passage.sanitised:
            return _realigned(ids.tolist(), marks, passage.sanitised)
        if ids[:2].tolist() == 2 * [self._tokenizer.bos_token_id]:
            ids, marks = ids[1:], marks[1:]
        if self._stop is None:
            return ids, marks
        if ids[-1:].tolist() == [self._stop]:
            ids, marks = ids[:-1], marks[:-1]
        return np.append(ids, self._stop), np.append(marks, True)

    def _row(self, marked: list[_Marked], fault: str | None) -> Encoded:
        sequences, sizes, scored, longest = [], [], 0, 0
        for ids, marks in marked:
            if not marks.any():
                start, fault = start_token(self._tokenizer), "an answer comes to no tokens"
                ids, marks = np.append(ids, start), np.append(marks, True)
            if marks[0]:
                ids, marks = np.append(start_token(self._tokenizer), ids), np.append(False, marks)
            # What follows the last answer has no effect on its loss.
            end = int(np.flatnonzero(marks)[-1]) + 1
            scored, longest = scored + int(marks.sum()), max(longest, end)
            kept = slice(max(end - self._limit, 0), end)
            sequences.append((ids[kept], np.where(marks, ids, IGNORED)[kept]))
            edges = np.flatnonzero(np.diff(marks[kept][1:], prepend=False, append=False))
            sizes += (edges[1::2] - edges[::2]).tolist()
        tokens, prompt = TokenRow.completions(sequences), end - int(marks.sum())
        return Encoded(tokens, prompt, scored, longest > self._limit, sizes, fault)


def _realigned(ids: list[int], marks: NDArray[np.bool_], safe: list[int]) -> _Marked:
    """Sanitised tokens come without offsets, so each takes its mark from those that it replaces."""
    found = np.zeros(len(safe), dtype=bool)
    for change, start, end, first, last in SequenceMatcher(None, ids, safe, False).get_opcodes():
        old = marks[start : max(end, start + 1)]
        found[first:last] = old if change == "equal" else old.any()
    return np.array(safe), found
