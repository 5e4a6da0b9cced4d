"""What one run trains and tests on."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime

import numpy as np
from datasets import Dataset
from numpy.typing import NDArray
from pydantic import JsonValue

from hard_bench.catalog.task import HARNESS, OWN
from hard_bench.errors import HardBenchError
from hard_bench.experiments.dev_set import DevSet
from hard_bench.kinds import kind_of, targets_of
from hard_bench.records.origin import ScoresOrigin, library_versions, short_hash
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
from hard_bench.selection import Evidence, Ranking, Selection, select_rows
from hard_bench.selection.per_label import Ints
from hard_bench.sources import Source
from hard_bench.sources.fingerprint import fingerprint


@dataclass(frozen=True, eq=False)
class Trial:
    """The rows that one run trains on and is tested on."""

    source: Source
    origin: ScoresOrigin
    selection: Selection
    shots: int
    seed: int
    train_rows: Ints
    # Rows of the training set that stand in for the test set, if any.
    held_out: Ints | None = None
    on: EvaluatedOn = "test"
    # For a user's method that asks for them.
    dev_rows: Ints | None = None

    @property
    def name(self) -> str:
        size = "" if self.selection.is_whole_set else f", {self.shots} shots"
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
    def held_out_key(self) -> bytes | None:
        return None if self.held_out is None else self.held_out.tobytes()

    @property
    def data_key(self) -> str | None:
        """A hash of what a user's task can change, though a run's own rows stay the same."""
        task = self.source.task
        if task.family not in (OWN, HARNESS):
            return None
        shape = task.model_dump(include={"labels", "inputs", "image"})
        return short_hash([shape, self.source.fingerprint])

    def with_dev_rows(self, dev: DevSet) -> "Trial":
        """This trial with the dev rows that overlap nothing that it is trained or tested on.

        A run on the dev set is then tested on one half of it, so that the other half is left.
        """
        held_out = dev.half if self.on == DEV else self.held_out
        used = self.train_rows if held_out is None else np.concatenate([self.train_rows, held_out])
        if not len(rows := dev.unseen(used)):
            raise HardBenchError(
                f"`fit` asks for `dev`, but {self.name} uses every row of the dev set. "
                "Leave that split out, or use fewer shots."
            )
        return replace(self, held_out=held_out, dev_rows=rows)

    def ids(self, test: Dataset) -> Ints:
        """The ids of the rows of one of `tests`."""
        return np.arange(len(test)) if self.held_out is None else self.held_out

    def spec(self, method: str, model: str, settings: dict[str, JsonValue]) -> RunSpec:
        rows, tests = self.train_rows, {}
        if self.held_out is None:
            tests = {name: fingerprint(each) for name, each in self.source.test_digests.items()}
        elif self.on == DEV:
            tests = {DEV: self.source.fingerprint_of(self.held_out)}
        else:
            rows = np.concatenate([rows, self.held_out])
        return RunSpec(
            method=method,
            model=model,
            task=self.source.task.name,
            edition=self.origin.edition,
            selection=self.selection.name_in_runs,
            selection_role="train" if tests else "test",
            k=self.shots,
            split_fingerprint=self.source.fingerprint_of(rows),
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
        revision: str | None = None,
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
            details={"predictor": self.origin.predictor, "data": self.data_key, **details},
            revision=revision,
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
    dev: DevSet | None = None,
) -> Trial:
    """Selects one run's rows. Each seed draws its own random ones, and seed 0 `<task>_random`'s.

    A run on a `dev` set passes over the rows that overlap it, and takes the next in rank.
    """
    task, labels = source.task.name, scores.labels
    if selection.is_whole_set:
        shots = int(np.bincount(labels).max())
    held_out: Ints | None
    if dev:
        held_out, barred = dev.rows, dev.barred
        depth = shots + int(np.bincount(labels[barred], minlength=1).max())
        ranked = select_rows(selection, scores, depth, evidence, seed).rows
        rows, _ = Ranking(ranked, labels).walk(shots, barred)
    else:
        selected = select_rows(selection, scores, shots, evidence, seed)
        rows, held_out = selected.rows, selected.held_out
    if held_out is not None and not len(held_out):
        wanted = "a dev set" if dev else selection
        raise HardBenchError(f"{task} has too few rows per label for {wanted}.")
    if not len(rows):
        raise HardBenchError(f"{task}_{selection} has no row left. Leave it out.")
    on: EvaluatedOn = "dev" if dev else "test"
    return Trial(source, scores.origin, selection, shots, seed, rows, held_out, on)
