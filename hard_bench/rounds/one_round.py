"""One more round: pick it, train on it, measure it and store it, on every process of a launch."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial
from typing import Any

import numpy as np
from datasets import Dataset
from numpy.typing import NDArray
from pydantic import JsonValue

from hard_bench.catalog import round_name
from hard_bench.errors import HardBenchError, warn
from hard_bench.experiments.runner import Extras, Runner
from hard_bench.experiments.trials import Trial
from hard_bench.labels.verdicts import rejected_among, stored_verdicts
from hard_bench.metrics import mean_over_labels
from hard_bench.models.names import model_label
from hard_bench.progress import counted, say
from hard_bench.records.files import discard, move, replacing
from hard_bench.records.judgements import Suspects
from hard_bench.records.origin import ScoresOrigin, library_versions, short_hash
from hard_bench.records.rounds import (
    Choice,
    NoiseFinder,
    Round,
    RoundsRecord,
    Sides,
    WrittenRow,
    as_marks,
)
from hard_bench.records.runs import ORIGINAL, RunSpec
from hard_bench.records.tables import as_dataset, as_table, labels_of
from hard_bench.records.workspace import Workspace
from hard_bench.rounds.pick import (
    RoundPredictions,
    derived_seed,
    eligible,
    label_probabilities,
    pick,
    random_like,
    remaining,
)
from hard_bench.rounds.written import validated_examples
from hard_bench.selection import Mask, Selection
from hard_bench.selection.per_label import Ints, warn_of_short_labels
from hard_bench.sources import Source
from hard_bench.splits.rounds import named, round_labels, source_rows, with_written
from hard_bench.splits.store import refresh_rounds
from hard_bench.training import processes


@dataclass(frozen=True, eq=False, kw_only=True)
class RoundTrial(Trial):
    """The rows of one of a round's models, which may include written examples."""

    title: str
    written: tuple[WrittenRow, ...] = ()
    # Whether the model also predicts the whole training set, as a picker or a judge.
    sees_every_row: bool

    @property
    def name(self) -> str:
        return f"{self.source.task.name}, {self.title}"

    @property
    def train(self) -> Dataset:
        table = with_written(as_table(super().train), self.source.task, self.written)
        return as_dataset(table, self.source.train.features)

    @property
    def tests(self) -> dict[str, Dataset]:
        every_row = {"train": self.source.train} if self.sees_every_row else {}
        return self.source.tests | every_row

    def spec(self, method: str, model: str, settings: dict[str, JsonValue]) -> RunSpec:
        written = short_hash([row.model_dump() for row in self.written])
        return super().spec(method, model, {**settings, "written": written})


@dataclass(frozen=True, eq=False)
class _Trained:
    """What is needed of one trained model."""

    trial: RoundTrial
    # Probabilities for all test sets, one after the other, and which of those rows are right.
    test: NDArray[np.float32]
    correct: Mask
    # For each row of the training set. Empty unless the trial `sees_every_row`.
    label_probability: NDArray[np.float32]
    wrong: Mask


def add_round(
    workspace: Workspace,
    runner: Runner,
    source: Source,
    origin: ScoresOrigin,
    rounds: RoundsRecord,
    choice: Choice,
    suspects: Suspects,
) -> RoundsRecord:
    """The rounds with one more, of the chosen rows, which is stored.

    The runner's own workspace holds the round's runs until then, so that an interrupted round
    resumes.
    """
    assert runner.workspace and runner.accelerator
    task, number, first = source.task, len(rounds.rounds), runner.accelerator.is_main_process
    name = f"{task.name}, round {number}"
    warn_of_short_labels(choice.available, task.labels, rounds.settings.k, name)
    more = f", and {counted(len(choice.written), 'written example')}" if choice.written else ""
    say(f"{name}: {len(choice.rows):,} of the {counted(sum(choice.available), 'row')} left{more}.")
    (own, *others), controls = plan_trials(source, origin, rounds, choice)
    hard = [_train(replace(runner, extras=Extras(save_model=True)), own)]
    hard += [_train(runner, trial) for trial in others]
    random = [_train(runner, trial) for trial in controls]
    if first:
        weights = runner.workspace.model_dir(runner.learner.spec(own).name)
        before = RoundPredictions.read(workspace, rounds, number - 1) if number else None
        predictions = _predictions(hard, random, before)
        made = Round(
            **vars(choice),
            **_measures(source, rounds, choice, hard, random, predictions, suspects),
            model=named(rounds.settings.model, model_label(str(weights))),
            predictions_sha256=predictions.write(rounds.predictions_path(workspace, number)),
            date=datetime.now(UTC),
            hardware=processes.describe(runner.accelerator),
            versions=library_versions(),
        )
        with replacing(rounds.model_dir(workspace, number)) as draft:
            move(weights, draft)
        rounds = rounds.model_copy(update={"rounds": (*rounds.rounds, made)})
        # The record is written last, so a round exists whole or not at all.
        with workspace.lock():
            rounds.write(rounds.path(workspace))
        refresh_rounds(workspace, source)
        discard(runner.workspace.root)
    return processes.from_first(rounds)


def next_choice(workspace: Workspace, source: Source, rounds: RoundsRecord) -> Choice | None:
    """The next round's rows, with the examples written since. If there are none, it warns."""
    task, number, k = source.task, len(rounds.rounds), rounds.settings.k
    dropped = np.flatnonzero(rejected_among(len(source.train), stored_verdicts(workspace, source)))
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
        warn(
            f"{task.name} has no rows left for round {number}, so it ends with round {number - 1}. "
            f"For more rounds, start over with fewer than {k:,} rows in each: --restart --k N"
        )
        return None
    return choice.model_copy(update={"written": written})


def plan_trials(
    source: Source, origin: ScoresOrigin, rounds: RoundsRecord, choice: Choice
) -> tuple[list[RoundTrial], list[RoundTrial]]:
    """For each seed, the trial on the rounds up to `choice`, and its random control.

    The first trial's model is the round's own, which helps to pick the later rounds. A control
    shares the random start, so that a lucky start moves no gap. In round 0 it cannot. There the
    controls get rows from outside the start, and become the judges.
    """
    settings, number = rounds.settings, len(rounds.rounds)
    start, *later = so_far = [*rounds.rounds, choice]
    written = tuple(row for each in so_far for row in each.written)
    shared = source_rows(start) if later else source_rows()
    wanted = np.concatenate([round_labels(source, each) for each in later or [start]])
    others = remaining(eligible(source, choice.rejected), [start])
    trial = partial(RoundTrial, source, origin, Selection(round_name(number)), settings.k)
    hard, random = [], []
    for index in range(settings.seeds):
        title = f"round {number}, seed {index + 1} of {settings.seeds}"
        hard.append(
            trial(
                derived_seed(settings, "hard", number, index),
                source_rows(*so_far),
                title=f"{title}, {'the rounds so far' if later else 'the start'}",
                written=written,
                sees_every_row=index == 0,
            )
        )
        draw = derived_seed(settings, "control" if later else "judge", index)
        random.append(
            trial(
                derived_seed(settings, "random", number, index),
                np.concatenate([shared, random_like(wanted, source.labels, others, draw)]),
                title=f"{title}, {'random rows' if later else 'a judge'}",
                sees_every_row=not later,
            )
        )
    return hard, random


def _train(runner: Runner, trial: RoundTrial) -> _Trained:
    run, reused = runner.run(trial)
    parts = [run.predictions[name, ORIGINAL] for name in trial.source.tests]
    test = np.concatenate([part.probabilities for part in parts])
    correct = np.concatenate([part.correct for part in parts])
    say(f"{trial.name}: {correct.mean():.1%}{' (finished before)' if reused else ''}")
    if (train := run.predictions.get(("train", ORIGINAL))) is None:
        return _Trained(trial, test, correct, test[:0, 0], correct[:0])
    of_label = train.probabilities[train.rows, train.labels].astype(np.float32)
    return _Trained(trial, test, correct, of_label, ~train.correct)


def _predictions(
    hard: Sequence[_Trained], random: Sequence[_Trained], before: RoundPredictions | None
) -> RoundPredictions:
    own, test = hard[0].label_probability, np.stack([each.test for each in hard])
    if before:
        return RoundPredictions(own, before.test_sum + test, before.judge_wrong, before.judge_saw)
    saw = np.stack([np.isin(np.arange(len(own)), each.trial.train_rows) for each in random])
    return RoundPredictions(own, test, np.stack([each.wrong for each in random]), saw)


def _measures(
    source: Source,
    rounds: RoundsRecord,
    choice: Choice,
    hard: Sequence[_Trained],
    random: Sequence[_Trained],
    predictions: RoundPredictions,
    suspects: Suspects,
) -> dict[str, Any]:
    """The fields of a `Round` that hold what was measured."""
    labels, rows = source.labels, source_rows(choice)
    answers = np.concatenate([labels_of(test) for test in source.tests.values()])
    allowed = eligible(source, choice.rejected)
    draw = derived_seed(rounds.settings, "beside", len(rounds.rounds))
    beside = random_like(labels[rows], labels, np.flatnonzero(allowed), draw)
    left = remaining(allowed, [*rounds.rounds, choice])
    return {
        "remaining_accuracy": mean_over_labels(labels[left], ~hard[0].wrong[left]),
        "tested": _sides(*(np.stack([each.correct for each in side]) for side in (hard, random))),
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
