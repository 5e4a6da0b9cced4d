"""Questions that each have their own choices, as lm-evaluation-harness asks them.

A row has a list of contexts and a list of continuations, and the position of the right choice.
One of the lists has an entry for each choice. The other has a single entry, which all choices
share: the question in ARC, and the end of the sentence in WinoGrande.
"""

from collections.abc import Iterator, Sequence
from itertools import chain, product
from statistics import fmean
from typing import Any

from datasets import Dataset

from hard_bench.catalog import TaskInfo
from hard_bench.causal_lm.token_rows import TokenRow
from hard_bench.kinds.answers import AnswerExamples, AnswerKind, Encoded, start_token
from hard_bench.kinds.base import Cells, Ints
from hard_bench.records.tables import labels_of

COLUMNS = ("contexts", "continuations", "right_choice")
Choices = tuple[str, ...]


class MultipleChoice(AnswerKind):
    name, plural, title = "multiple-choice", "multiple-choice questions", "Multiple choice"
    hub_category = "multiple-choice"

    def targets(self, task: TaskInfo, rows: Dataset) -> Ints:
        return labels_of(rows, task.label_column)

    def outputs(self, task: TaskInfo) -> tuple[str, ...]:
        return task.labels or tuple(f"choice {n + 1}" for n in range(task.most_choices or 0))

    def parts(self, task: TaskInfo, rows: Dataset) -> Iterator[Sequence[str]]:
        for cells in self.cells(task, rows):
            yield [*chain.from_iterable(_pairs(task, cells)), str(cells[task.label_column])]

    def texts(self, task: TaskInfo, cells: Cells) -> dict[str, str]:
        pairs, right = _pairs(task, cells), cells[task.label_column]
        context, continuation = pairs[right]
        side = int(len(cells[task.inputs[0]]) == 1)
        others = [pair[side].strip() for place, pair in enumerate(pairs) if place != right]
        return {"prompt": context, "answer": continuation, "wrong": f"Not: {' / '.join(others)}"}

    def encode(self, task: TaskInfo, rows: Dataset, tokenizer: Any, limit: int) -> AnswerExamples:
        def encode_row(cells: Cells) -> Encoded:
            pairs = _tokens(_pairs(task, cells), tokenizer)
            kept = [(before, after[: limit - 1]) for before, after in pairs]
            kept = [(before[len(after) - limit :], after) for before, after in kept]
            before, after = pairs[cells[task.label_column]]
            return Encoded(TokenRow.multiple_choice(kept), len(before), len(after), kept != pairs)

        encoded = map(encode_row, self.cells(task, rows))
        return AnswerExamples.of(encoded, len(rows), limit, task.most_choices)


def choice_facts(train: Sequence[Choices], test: Sequence[Choices]) -> dict[str, Any]:
    """The fields of a task whose questions have these choices. It has labels if all share them."""
    first, *others = {*train, *test}
    return {
        "modality": MultipleChoice.name,
        "labels": () if others or len(set(first)) < len(first) else first,
        "most_choices": max(map(len, [first, *others])),
        "choice_chance": fmean(1 / len(choices) for choices in test or train),
    }


def _pairs(task: TaskInfo, cells: Cells) -> list[tuple[str, str]]:
    contexts, continuations = (cells[name] for name in task.inputs)
    return list(product(contexts, continuations))


def _tokens(pairs: Sequence[tuple[str, str]], tokenizer: Any) -> list[tuple[list[int], list[int]]]:
    """Each pair's tokens, parted where the harness parts them, so that the likelihoods agree."""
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
