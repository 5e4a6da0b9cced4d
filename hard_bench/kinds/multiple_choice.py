"""Questions that each have their own choices, as lm-evaluation-harness asks them.

A row has a list of contexts and a list of continuations, and the position of the right choice.
One of the lists has an entry for each choice. The other has a single entry, which all choices
share: the question in ARC, and the end of the sentence in WinoGrande.
"""

from collections.abc import Sequence
from itertools import product
from statistics import fmean
from typing import TYPE_CHECKING, Any

import numpy as np
from datasets import Dataset
from numpy.typing import NDArray

from hard_bench.catalog import TaskInfo
from hard_bench.kinds.answers import AnswerKind
from hard_bench.kinds.base import Cells
from hard_bench.records.tables import labels_of

if TYPE_CHECKING:
    from hard_bench.kinds.token_examples import AnswerExamples

COLUMNS = ("contexts", "continuations", "right_choice")
Choices = tuple[str, ...]


class MultipleChoice(AnswerKind):
    name, plural, title = "multiple-choice", "multiple-choice questions", "Multiple choice"
    hub_category = "multiple-choice"

    def targets(self, task: TaskInfo, rows: Dataset) -> NDArray[np.int64]:
        return labels_of(rows, task.label_column)

    def outputs(self, task: TaskInfo) -> tuple[str, ...]:
        return task.labels or tuple(f"choice {n + 1}" for n in range(task.most_choices or 0))

    def parts(self, task: TaskInfo, cells: Cells) -> list[str]:
        pairs = _pairs(task, cells)
        return [*(text for pair in pairs for text in pair), str(cells[task.label_column])]

    def texts(self, task: TaskInfo, cells: Cells) -> dict[str, str]:
        pairs, right = _pairs(task, cells), cells[task.label_column]
        context, continuation = pairs[right]
        side = int(len(cells[task.inputs[0]]) == 1)
        others = [pair[side].strip() for place, pair in enumerate(pairs) if place != right]
        return {"prompt": context, "answer": continuation, "wrong": f"Not: {' / '.join(others)}"}

    def encode(self, task: TaskInfo, rows: Dataset, tokenizer: Any, limit: int) -> "AnswerExamples":
        from hard_bench.kinds.token_examples import choice_row, collect

        encoded = (
            choice_row(_tokens(_pairs(task, cells), tokenizer), cells[task.label_column], limit)
            for cells in self.cells(task, rows)
        )
        return collect(encoded, len(rows), limit, task.most_choices)


def choice_facts(train: Sequence[Choices], test: Sequence[Choices]) -> dict[str, Any]:
    """The fields of a task whose questions have these choices. It has labels if all share them."""
    first, *others = {*train, *test}
    return {
        "modality": MultipleChoice.name,
        "labels": () if others or len(set(first)) < len(first) else first,
        "most_choices": max(map(len, [first, *others])),
        "choice_chance": fmean(1 / len(choices) for choices in test),
    }


def _pairs(task: TaskInfo, cells: Cells) -> list[tuple[str, str]]:
    contexts, continuations = (cells[name] for name in task.inputs)
    return list(product(contexts, continuations))


def _tokens(pairs: Sequence[tuple[str, str]], tokenizer: Any) -> list[tuple[list[int], list[int]]]:
    """Each pair's tokens, parted where the harness parts them, so that the likelihoods agree."""
    from hard_bench.kinds.token_examples import start_token

    start = start_token(tokenizer)
    opening, found = tokenizer.decode(start), []
    contexts: dict[str, list[int]] = {}

    def encode(text: str, specials: bool = True) -> list[int]:
        specials = specials and not text.startswith(opening)
        return tokenizer.encode(text, add_special_tokens=specials, verbose=False)

    for context, continuation in pairs:
        # Spaces at the end of a context belong to the first token after it.
        bare = context.rstrip()
        if bare not in contexts:
            contexts[bare] = encode(bare) if bare else []
        before = contexts[bare]
        after = encode(context + continuation, specials=bool(bare))[len(before) :]
        if not before:
            before, after = [start], after[after[:1] == [start] :]
        # A short choice can vanish into the context's last token.
        found.append((before, after or encode(continuation, specials=False) or [start]))
    return found
