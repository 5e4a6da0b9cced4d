"""Rows that are over the length limit. They get no score, because what is left would mislead."""

import warnings
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from hard_bench.catalog import Task
from hard_bench.errors import HardBenchError, HardBenchWarning
from hard_bench.kinds.token_examples import AnswerExamples
from hard_bench.progress import counted
from hard_bench.records.origin import ScoresOrigin
from hard_bench.records.scores import Scores
from hard_bench.selection.per_label import Ints
from hard_bench.sources import Source

_FIX = "Raise --max-length, if the model reads that many tokens."


def rows_that_fit(task: Task, examples: AnswerExamples) -> Ints:
    """The rows to score. It warns of the others before the work starts."""
    if examples.cut_off.all():
        raise HardBenchError(
            f"Every row of {task.name} is over the limit of {examples.limit:,} tokens. {_FIX}"
        )
    if examples.cut_off.any():
        warnings.warn(f"{task.name}: {_caveat(examples)} {_FIX}", HardBenchWarning, stacklevel=1)
    return np.flatnonzero(~examples.cut_off)


def with_long_rows(
    origin: ScoresOrigin,
    source: Source,
    columns: Mapping[str, NDArray[np.float64]],
    examples: AnswerExamples,
) -> Scores:
    """All rows' scores and lengths, from the scores of those that fit."""
    place = (np.cumsum(~examples.cut_off) - 1).clip(min=0)
    whole = {name: np.ma.array(own[place], mask=examples.cut_off) for name, own in columns.items()}
    if examples.cut_off.any():
        origin = origin.model_copy(update={"caveats": (*origin.caveats, _caveat(examples))})
    scores = Scores.of(origin, source.labels, whole)
    return scores.with_lengths(examples.prompt_tokens, examples.answer_tokens)


def _caveat(examples: AnswerExamples) -> str:
    return (
        f"The limit of {examples.limit:,} tokens cuts off {int(examples.cut_off.sum()):,} of "
        f"{counted(len(examples.cut_off), 'training row')}, which get no score and no split."
    )
