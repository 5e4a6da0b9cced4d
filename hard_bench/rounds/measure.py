"""From a round's trained models to what its record says of it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hard_bench.records.judgements import Suspects
from hard_bench.records.rounds import Choice, NoiseFinder, RoundsRecord, Sides, as_marks
from hard_bench.records.tables import labels_of
from hard_bench.rounds.pick import derived_seed, eligible, random_like, remaining
from hard_bench.rounds.predictions import RoundPredictions
from hard_bench.rounds.trainer import TrainingJob, TrainingResult
from hard_bench.selection import Mask
from hard_bench.selection.per_label import Ints
from hard_bench.sources import Source
from hard_bench.splits.rounds import source_rows


@dataclass(frozen=True)
class Trained:
    """A round's models, one for each seed on each side."""

    hard: list[TrainingResult]
    random: list[TrainingResult]


def answers_of(source: Source) -> Ints:
    """The labels of all test sets, one after the other."""
    return np.concatenate([labels_of(rows) for rows in source.tests.values()])


def predictions_of(
    trained: Trained, controls: Sequence[TrainingJob], before: RoundPredictions | None
) -> RoundPredictions:
    own, test = trained.hard[0].label_probability, np.stack([each.test for each in trained.hard])
    if before:
        return RoundPredictions(own, before.test_sum + test, before.judge_wrong, before.judge_saw)
    saw = np.stack([np.isin(np.arange(len(own)), job.rows) for job in controls])
    return RoundPredictions(own, test, np.stack([each.wrong for each in trained.random]), saw)


def measures(
    source: Source,
    rounds: RoundsRecord,
    choice: Choice,
    trained: Trained,
    predictions: RoundPredictions,
    suspects: Suspects,
) -> dict[str, Any]:
    """The fields of a `Round` that hold what was measured."""
    labels, answers, rows = source.labels, answers_of(source), source_rows(choice)
    allowed = eligible(source, choice.rejected)
    draw = derived_seed(rounds.settings, "beside", len(rounds.rounds))
    beside = random_like(labels[rows], labels, np.flatnonzero(allowed), draw)
    left = remaining(allowed, [*rounds.rounds, choice])

    def correct(models: Sequence[TrainingResult]) -> tuple[str, ...]:
        return as_marks(each.test.argmax(axis=1) == answers for each in models)

    return {
        "remaining_accuracy": _mean_over_labels(~trained.hard[0].wrong[left], labels[left]),
        "tested": Sides(hard=correct(trained.hard), random=correct(trained.random)),
        "ensemble": as_marks(predictions.test_sum.argmax(axis=2) == answers),
        "fooled": _sides(judged(predictions, rows), judged(predictions, beside)),
        "suspected": _sides(suspects.flagged[None, rows], suspects.flagged[None, beside]),
        "noise_finder": NoiseFinder(
            method=suspects.method, base_rate=suspects.flagged.mean(), caveat=suspects.caveat
        ),
    }


def judged(predictions: RoundPredictions, rows: Ints) -> Mask:
    """Whether each judge is wrong, shape (judges, rows).

    For a row that a judge trained on, the next judge that did not stands in. A row that all of
    them trained on is left out.
    """
    own_wrong, own_saw = predictions.judge_wrong[:, rows], predictions.judge_saw[:, rows]
    wrong, saw = own_wrong, own_saw
    for step in range(1, len(wrong)):
        wrong = np.where(saw, np.roll(own_wrong, -step, axis=0), wrong)
        saw = saw & np.roll(own_saw, -step, axis=0)
    return wrong[:, ~saw[0]]


def _sides(hard: Mask, random: Mask) -> Sides | None:
    if not (hard.size and random.size):
        return None
    return Sides(hard=as_marks(hard), random=as_marks(random))


def _mean_over_labels(right: NDArray[np.bool_], labels: Ints) -> float | None:
    totals = np.bincount(labels)
    if not totals.any():
        return None
    return float((np.bincount(labels, right)[totals > 0] / totals[totals > 0]).mean())
