"""One more round: pick it, train on it, and store it. Every process of a launch takes part."""

import math
import warnings
from datetime import UTC, datetime

import numpy as np

from hard_bench.catalog import Task
from hard_bench.errors import HardBenchError, HardBenchWarning
from hard_bench.labels.verdicts import rejected
from hard_bench.models import model_label
from hard_bench.progress import counted, say
from hard_bench.records.files import discard, move, replacing
from hard_bench.records.judgements import Suspects
from hard_bench.records.origin import library_versions
from hard_bench.records.rounds import Choice, Round, RoundsRecord
from hard_bench.records.verdicts_copy import read_verdicts_or_copy
from hard_bench.records.workspace import Workspace
from hard_bench.rounds.jobs import RoundJobs, plan_jobs
from hard_bench.rounds.measure import Trained, answers_of, measures, predictions_of
from hard_bench.rounds.pick import pick
from hard_bench.rounds.predictions import RoundPredictions, label_probabilities
from hard_bench.rounds.trainer import Trainer, TrainingJob, TrainingResult
from hard_bench.rounds.written import validated_examples
from hard_bench.selection.per_label import warn_of_short_labels
from hard_bench.sources import Source
from hard_bench.splits.rounds import named
from hard_bench.splits.store import refresh_rounds
from hard_bench.training import processes


def add_round(
    workspace: Workspace, trainer: Trainer, rounds: RoundsRecord, suspects: Suspects
) -> RoundsRecord | None:
    """The rounds with one more, which is stored. None if no rows are left for it."""
    source, first = trainer.source, trainer.accelerator.is_main_process
    # A review may be going on, and all processes must train on the same rows.
    choice = processes.from_first(_choose(workspace, source, rounds) if first else None)
    if choice is None:
        return None
    if first:
        _announce(source.task, rounds, choice)
    jobs, answers = plan_jobs(source, rounds, choice), answers_of(source)

    def train(job: TrainingJob) -> TrainingResult:
        result = trainer.train(job)
        say(f"{job.name}: {(result.test.argmax(axis=1) == answers).mean():.1%}")
        return result

    trained = Trained([*map(train, jobs.hard)], [*map(train, jobs.random)])
    if first:
        rounds = _stored(workspace, trainer, rounds, choice, jobs, trained, suspects)
        refresh_rounds(workspace, source)
        discard(trainer.folder)
    return processes.from_first(rounds)


def rounds_left(workspace: Workspace, source: Source, rounds: RoundsRecord) -> int:
    """How many more rounds the rows can fill. If none, it warns."""
    choice = _choose(workspace, source, rounds)
    return 0 if choice is None else max(math.ceil(max(choice.available) / rounds.settings.k), 1)


def _choose(workspace: Workspace, source: Source, rounds: RoundsRecord) -> Choice | None:
    task, number, k = source.task, len(rounds.rounds), rounds.settings.k
    dropped = np.flatnonzero(rejected(source, read_verdicts_or_copy(workspace, task.name)))
    probabilities = label_probabilities(workspace, rounds)
    choice = pick(source, rounds.settings, rounds.rounds, probabilities, dropped.tolist())
    if not number and len(choice.rows) == sum(choice.available):
        raise HardBenchError(
            f"With {k:,} rows per label, the random start would take all that {task.name} has, and "
            "leave none for a round. Choose a smaller --k."
        )
    taken = rounds.written_ids
    validated = validated_examples(workspace, source) if number else []
    written = tuple(each for each in validated if each.id not in taken)
    if not (choice.rows or written):
        message = (
            f"{task.name} has no rows left for round {number}, so it ends with round {number - 1}. "
            f"For more rounds, start over with fewer than {k:,} rows in each: --restart --k N"
        )
        warnings.warn(message, HardBenchWarning, stacklevel=1)
        return None
    return choice.model_copy(update={"written": written})


def _announce(task: Task, rounds: RoundsRecord, choice: Choice) -> None:
    name = f"{task.name}, round {len(rounds.rounds)}"
    warn_of_short_labels(choice.available, task.labels, rounds.settings.k, name)
    more = f", and {counted(len(choice.written), 'written example')}" if choice.written else ""
    say(f"{name}: {len(choice.rows):,} of the {counted(sum(choice.available), 'row')} left{more}.")


def _stored(
    workspace: Workspace,
    trainer: Trainer,
    rounds: RoundsRecord,
    choice: Choice,
    jobs: RoundJobs,
    trained: Trained,
    suspects: Suspects,
) -> RoundsRecord:
    """Stores a trained round, and returns the rounds with it.

    The record is written last, so a round exists whole or not at all.
    """
    number, weights = len(rounds.rounds), trained.hard[0].weights
    before = RoundPredictions.read(workspace, rounds, number - 1) if number else None
    predictions = predictions_of(trained, jobs.random, before)
    made = Round(
        **vars(choice),
        **measures(trainer.source, rounds, choice, trained, predictions, suspects),
        model=named(rounds.settings.model, model_label(str(weights))),
        predictions_sha256=predictions.write(rounds.predictions_path(workspace, number)),
        date=datetime.now(UTC),
        hardware=processes.describe(trainer.accelerator),
        versions=library_versions(),
    )
    with replacing(rounds.model_dir(workspace, number)) as draft:
        move(weights, draft)
    rounds = rounds.model_copy(update={"rounds": (*rounds.rounds, made)})
    with workspace.lock():
        rounds.write(rounds.path(workspace))
    return rounds
