"""The models of one round: on the rounds so far, and on as many random rows, for each seed."""

from dataclasses import dataclass

import numpy as np

from hard_bench.records.rounds import Choice, RoundsRecord
from hard_bench.rounds.pick import derived_seed, eligible, random_like, remaining
from hard_bench.rounds.trainer import TrainingJob
from hard_bench.sources import Source
from hard_bench.splits.rounds import round_labels, source_rows


@dataclass(frozen=True)
class RoundJobs:
    # The first is the round's own model, which helps to pick the later rounds.
    hard: list[TrainingJob]
    random: list[TrainingJob]


def plan_jobs(source: Source, rounds: RoundsRecord, choice: Choice) -> RoundJobs:
    """The models to train for the round `choice`, and their random controls.

    A control shares the random start, so that a lucky start moves no gap. In round 0 it cannot.
    There the controls get rows from outside the start, and become the judges.
    """
    settings, number = rounds.settings, len(rounds.rounds)
    start, *later = so_far = [*rounds.rounds, choice]
    written = tuple(row for each in so_far for row in each.written)
    shared = source_rows(start) if later else source_rows()
    wanted = np.concatenate([round_labels(source, each) for each in later or [start]])
    others = remaining(eligible(source, choice.rejected), [start])
    hard, random = [], []
    for index in range(settings.seeds):
        name = f"{source.task.name}, round {number}, seed {index + 1} of {settings.seeds}"
        hard.append(
            TrainingJob(
                f"{name}, {'the rounds so far' if later else 'the start'}",
                source_rows(*so_far),
                written,
                derived_seed(settings, "hard", number, index),
                sees_every_row=index == 0,
                is_kept=index == 0,
            )
        )
        draw = derived_seed(settings, "control" if later else "judge", index)
        random.append(
            TrainingJob(
                f"{name}, {'random rows' if later else 'a judge'}",
                np.concatenate([shared, random_like(wanted, source.labels, others, draw)]),
                (),
                derived_seed(settings, "random", number, index),
                sees_every_row=not later,
            )
        )
    return RoundJobs(hard, random)
