"""Runs of a method that needs no training loop of ours: a user's own, or a simple baseline."""

import time
import warnings
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch
from accelerate import Accelerator
from datasets import Dataset
from numpy.typing import NDArray
from pydantic import JsonValue

from hard_bench.catalog import Task
from hard_bench.errors import HardBenchWarning
from hard_bench.experiments.evaluation_sets import EncodedTests, has_todays_variants, with_variants
from hard_bench.experiments.grid import finished_run, method_name
from hard_bench.experiments.trials import Trial
from hard_bench.progress import say
from hard_bench.records.runs import Cost, Run, RunSpec
from hard_bench.records.workspace import Workspace
from hard_bench.seeding import seeded_globally
from hard_bench.training import processes
from hard_bench.training.processes import first_process_lock

# From encoded test rows to their class probabilities.
Predict = Callable[[Any], NDArray]


@dataclass(frozen=True)
class Learner:
    """A method that is ready for one task."""

    fit: Callable[[Trial], Predict]
    # The work on test rows that no split affects. It is done once for all runs.
    encode: Callable[[Dataset], Any] = lambda rows: rows
    # The test rows as `encode` is to be given them.
    tests: Callable[[Trial], Mapping[str, Dataset]] = lambda trial: trial.tests


@dataclass
class FittedRuns:
    """Fits one method on trial after trial of one task."""

    method: str
    model: str
    settings: dict[str, JsonValue]
    load: Callable[[], Learner]
    # With none, no run is stored or reused.
    workspace: Workspace | None
    perturb: bool = False
    overwrite: bool = False
    # A hash of a user's code, to notice that stored runs came from other code.
    code: str | None = None
    accelerator: Accelerator | None = None
    # If not, a split that has the same rows under every seed is fitted only once.
    uses_seed: bool = True
    _fitted: dict[str, Run] = field(default_factory=dict)
    _tests: EncodedTests = field(default_factory=EncodedTests)
    _has_warned: bool = False

    @property
    def name(self) -> str:
        return method_name(self.method, self.model)

    @cached_property
    def learner(self) -> Learner:
        return self.load()

    def check(self, task: Task) -> None:
        """Finds what would otherwise end a grid halfway, such as a misspelt model."""
        with self.accelerator.local_main_process_first() if self.accelerator else nullcontext():
            self.load()

    def run(self, trial: Trial) -> tuple[Run, bool]:
        """The run, and whether it had been finished before."""
        spec = trial.spec(self.method, self.model, self.settings)
        if self.workspace is None:
            return self._fit(trial, spec), False
        with self._lock(self.workspace, spec):
            stored = None if self.overwrite else self._reusable(self.workspace, trial, spec)
            if stored := processes.from_first(stored) if self.accelerator else stored:
                return stored, True
            same = self._fitted.get(spec.split_fingerprint)
            run = same.repeated_as(spec) if same else self._fit(trial, spec)
            if not (self.uses_seed or trial.selection.rule.is_drawn):
                self._fitted[spec.split_fingerprint] = run
            if self.accelerator is None or self.accelerator.is_main_process:
                with self.workspace.lock():
                    run.write(self.workspace.runs_dir)
        return run, False

    def _lock(self, workspace: Workspace, spec: RunSpec) -> AbstractContextManager:
        if self.accelerator is None:
            return nullcontext()
        return first_process_lock(workspace, spec.name, self.accelerator)

    def _reusable(self, workspace: Workspace, trial: Trial, spec: RunSpec) -> Run | None:
        stored = finished_run(workspace, spec)
        if stored is None:
            return None
        if self.perturb and not has_todays_variants(stored.record, trial.source.task):
            say(f"{self.name} on {trial.name} is run again, for its predictions on perturbed rows.")
            return None
        earlier = stored.record.details.get("code")
        if earlier and self.code and earlier != self.code and not self._has_warned:
            self._has_warned = True
            warnings.warn(
                f"The code of {self.name}, or a value that it uses, has changed, but these are its "
                f"earlier results on {spec.task}. Pass overwrite=True to run it again, or put what "
                "differs in `params`.",
                HardBenchWarning,
                stacklevel=1,
            )
        return stored

    def _fit(self, trial: Trial, spec: RunSpec) -> Run:
        learner = self.learner
        tests = learner.tests(trial)
        with seeded_globally(trial.seed), torch.random.fork_rng():
            torch.manual_seed(trial.seed)
            began = time.perf_counter()
            predict = learner.fit(trial)
            seconds = time.perf_counter() - began
            encoded = self._tests.originals(learner.encode, tests, spec)
            probabilities = {name: predict(rows) for name, rows in encoded.items()}
            # Memory would be the whole process's, and the time of testing is shared among runs.
            speed = len(trial.train_rows) / seconds if spec.learns else None
            cost = Cost(seconds=seconds, rows_per_second=speed)
            run = trial.as_run(spec, probabilities, cost, {"code": self.code} if self.code else {})
            if self.perturb:
                task = trial.source.task
                changes = self._tests.changes(learner.encode, task, tests, run)
                run = with_variants(run, task, changes, predict)
        return run
