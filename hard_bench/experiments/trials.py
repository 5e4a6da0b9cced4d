"""What one run trains and tests on, and each task's dev set."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime

import numpy as np
from datasets import Dataset
from numpy.typing import NDArray
from pydantic import JsonValue

from hard_bench.errors import HardBenchError
from hard_bench.kinds import kind_of, targets_of
from hard_bench.records.origin import library_versions
from hard_bench.records.runs import (
    DEV,
    ORIGINAL,
    Cost,
    EvaluatedOn,
    Predictions,
    Run,
    RunRecord,
    RunSpec,
)
from hard_bench.records.scores import Scores
from hard_bench.selection import FULL, Evidence, Mask, Ranking, Selection, select_rows
from hard_bench.selection.per_label import Ints, random_scores, top_share_per_label
from hard_bench.sources import Source
from hard_bench.sources.fingerprint import fingerprint

# Changing any of these moves every dev set. No random split is drawn with so large a seed.
_DEV_SHARE, _MOST_DEV_ROWS, _DEV_SEED = 0.1, 2000, 2**40


@dataclass(frozen=True, eq=False)
class Trial:
    """The rows that one run trains on and is tested on."""

    source: Source
    scores: Scores
    selection: Selection
    shots: int
    seed: int
    train_rows: Ints
    # Rows of the training set that stand in for the test set, if any.
    held_out: Ints | None = None
    on: EvaluatedOn = "test"

    @property
    def name(self) -> str:
        size = "" if self.selection.by == FULL else f", {self.shots} shots"
        return f"{self.source.task.name}_{self.selection}{size}, seed {self.seed}"

    @property
    def train(self) -> Dataset:
        return self.source.train.select(self.train_rows, keep_in_memory=True)

    @property
    def tests(self) -> dict[str, Dataset]:
        if self.held_out is None:
            return self.source.tests
        rows = self.source.train.select(self.held_out, keep_in_memory=True)
        return {DEV if self.on == DEV else "train": rows}

    @property
    def unseen_dev_rows(self) -> Ints:
        """The dev set, less any rows that this run trains on or that are its test set."""
        used = self.train_rows
        if self.held_out is not None and self.on != DEV:
            used = np.concatenate([used, self.held_out])
        dev = dev_rows(self.scores.labels)
        return dev[~_with_copies(self.source, used)[dev]]

    def ids(self, test: Dataset) -> Ints:
        """The ids of the rows of one of `tests`."""
        return np.arange(len(test)) if self.held_out is None else self.held_out

    def spec(self, method: str, model: str, settings: dict[str, JsonValue]) -> RunSpec:
        rows, digests, tests = self.train_rows, self.source.train_digests, {}
        if self.held_out is None:
            tests = {name: fingerprint(each) for name, each in self.source.test_digests.items()}
        elif self.on == DEV:
            tests = {DEV: fingerprint(digests[self.held_out], self.held_out)}
        else:
            rows = np.concatenate([rows, self.held_out])
        return RunSpec(
            method=method,
            model=model,
            task=self.source.task.name,
            edition=self.scores.origin.edition,
            selection=self.selection.name_in_runs,
            selection_role="train" if tests else "test",
            k=self.shots,
            split_fingerprint=fingerprint(digests[rows], rows),
            tests=tests,
            seed=self.seed,
            settings=settings,
            on=self.on,
        )

    def as_run(
        self,
        spec: RunSpec,
        probabilities: Mapping[str, NDArray],
        cost: Cost,
        details: dict[str, JsonValue],
    ) -> Run:
        task = self.source.task
        record = RunRecord(
            spec=spec,
            labels=kind_of(task).outputs(task),
            choice_chance=task.choice_chance,
            metric=task.metric,
            date=datetime.now(UTC),
            versions=library_versions(),
            cost=cost,
            details={"predictor": self.scores.origin.predictor, **details},
        )
        predictions = {
            (name, ORIGINAL): Predictions(
                self.ids(rows), targets_of(task, rows), probabilities[name]
            )
            for name, rows in self.tests.items()
        }
        return Run(record, predictions)


def make_trial(
    source: Source,
    scores: Scores,
    selection: Selection,
    shots: int,
    seed: int,
    evidence: Evidence | None = None,
    on: EvaluatedOn = "test",
) -> Trial:
    """Selects one run's rows. Each seed draws its own random ones, and seed 0 `<task>_random`'s.

    A run on the dev set passes over the dev rows and their copies, and takes the next in rank.
    """
    task, labels = source.task.name, scores.labels
    if selection.by == FULL:
        shots = int(np.bincount(labels).max())
    held_out: Ints | None
    if on == DEV:
        held_out = dev_rows(labels)
        barred = _with_copies(source, held_out)
        depth = shots + int(np.bincount(labels[barred], minlength=1).max())
        ranked = select_rows(selection, scores, depth, evidence, seed).rows
        rows, _ = Ranking(ranked, labels).walk(shots, barred)
    else:
        selected = select_rows(selection, scores, shots, evidence, seed)
        rows, held_out = selected.rows, selected.held_out
    if held_out is not None and not len(held_out):
        wanted = "a dev set" if on == DEV else selection
        raise HardBenchError(f"{task} has too few rows per label for {wanted}.")
    if not len(rows):
        raise HardBenchError(f"{task}_{selection} has no row left. Leave it out.")
    return Trial(source, scores, selection, shots, seed, rows, held_out, on)


def dev_rows(labels: Ints) -> Ints:
    """The ids of a training set's dev rows. No score, edition or seed has a say in them."""
    share = min(_DEV_SHARE, _MOST_DEV_ROWS / len(labels))
    return top_share_per_label(random_scores(len(labels), _DEV_SEED), labels, share)


def _with_copies(source: Source, rows: Ints) -> Mask:
    """Marks these training rows, and any other with the same input and label as one of them."""
    return np.isin(source.train_digests, source.train_digests[rows])
