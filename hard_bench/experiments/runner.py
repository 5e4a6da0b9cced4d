"""The one way to a run: it is reused if the workspace holds the same, and fitted if not."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from accelerate import Accelerator
from datasets import Dataset
from numpy.typing import NDArray
from pydantic import JsonValue

from hard_bench.catalog import Task
from hard_bench.experiments.trials import Trial
from hard_bench.kinds import kind_of, targets_of
from hard_bench.metrics import accuracy
from hard_bench.perturbations import for_task, perturb
from hard_bench.progress import progress, say
from hard_bench.records.files import remove, replacing
from hard_bench.records.origin import library_versions
from hard_bench.records.runs import Cost, Predictions, Run, RunSpec, Variant, stored_run
from hard_bench.records.tables import as_dataset, as_table, row_values
from hard_bench.records.versioned import DamagedError
from hard_bench.records.workspace import Workspace
from hard_bench.training.processes import first_process_lock, from_first

# From encoded test rows to their class probabilities.
Predict = Callable[[Any], NDArray]
# From a model in training to its accuracy on each test set.
EpochTest = Callable[[Predict], dict[str, float]]
# The positions of some perturbed rows in their test set, and those rows encoded.
_Changed = tuple[NDArray[np.int64], Any]

# These build the networks and their inputs, so another release may give another result.
_DECIDING_LIBRARIES = ("torch", "torchvision", "transformers", "timm")
# Perturbed rows are made in batches, since large images would not all fit in memory.
_ROWS_AT_ONCE, _BYTES_AT_ONCE = 8192, 1 << 28
# A perturbation of more bytes than this is made again for each run.
_MOST_KEPT_BYTES = 1 << 27


@dataclass(frozen=True)
class Extras:
    """What a run measures or keeps on request. None of it changes the result."""

    test_every_epoch: bool = False
    save_model: bool = False
    perturb: bool = False


@dataclass(frozen=True)
class Fitted:
    """What a learner made of one trial's training rows."""

    predict: Predict
    # From the test rows per second to the run's cost. With None, the runner times the fit alone:
    # memory would be the whole process's, and the work of testing is shared among runs.
    cost: Callable[[float], Cost] | None = None
    details: dict[str, JsonValue] = field(default_factory=dict)
    save: Callable[[Path], None] | None = None


class Learner(ABC):
    """A way to learn from one task's rows, such as fine-tuning one model."""

    # What messages call it.
    name: str
    # For a user's method, which of its runs count together.
    revision: str | None = None

    @abstractmethod
    def spec(self, trial: Trial) -> RunSpec:
        """All that decides its result on this trial."""

    @abstractmethod
    def fit(self, trial: Trial, checkpoint: Path | None, test: EpochTest | None) -> Fitted:
        """Learns from the training rows. Only a learner with epochs needs the last two."""

    def encode(self, rows: Dataset) -> Any:
        """The work on test rows that no split affects. It is done once for all runs."""
        return rows

    def tests(self, trial: Trial) -> dict[str, Dataset]:
        return trial.tests

    def encode_test(self, trial: Trial, test: str) -> Any:
        return self.encode(self.tests(trial)[test])

    def work(self, trial: Trial) -> Hashable | None:
        """A key that trials share if it learns the same from them, whatever their seeds."""
        return None

    def seeded(self, seed: int) -> AbstractContextManager:
        """The context in which it is fitted and tested."""
        return nullcontext()


@dataclass
class Runner:
    """Fits one learner on trial after trial of one task, and stores the runs."""

    learner: Learner
    # With none, no run is stored.
    workspace: Workspace | None
    extras: Extras = field(default_factory=Extras)
    accelerator: Accelerator | None = None
    reuse: bool = True
    # By test set, as written and perturbed.
    _encoded: dict[Hashable, Any] = field(default_factory=dict)
    _by_work: dict[Hashable, Run] = field(default_factory=dict)

    def run(self, trial: Trial) -> tuple[Run, bool]:
        """The run, and whether it had been finished before."""
        spec, workspace, accelerator = self.learner.spec(trial), self.workspace, self.accelerator
        if workspace is None:
            return self._fit(trial, spec, self.extras, None)[0], False
        is_first = accelerator is None or accelerator.is_main_process
        folder, weights = workspace.unfinished_dir(spec.name), workspace.model_dir(spec.name)
        lock = first_process_lock(workspace, spec.name, accelerator) if accelerator else None
        with lock or nullcontext():
            found = self._look_up(workspace, trial, spec) if is_first else (None, self.extras)
            stored, extras = from_first(found) if accelerator else found
            if stored:
                return stored, True
            # The state of training has each epoch's accuracy, if that is wanted.
            state = f"{'tested' if extras.test_every_epoch else 'plain'}{trial.data_key or ''}"
            run, save = self._fit(trial, spec, extras, folder / f"{state}.safetensors")
            if is_first:
                if extras.save_model and save:
                    with replacing(weights) as draft:
                        save(draft)
                with workspace.lock():
                    run.write(workspace.runs_dir)
                remove(folder)
        return run, False

    def _look_up(
        self, workspace: Workspace, trial: Trial, spec: RunSpec
    ) -> tuple[Run | None, Extras]:
        """The stored run if it serves, and the extras of a run that is to replace it."""
        asked, name = self.extras, f"{self.learner.name} on {trial.name}"
        try:
            stored = stored_run(workspace.runs_dir, spec) if self.reuse else None
        except DamagedError as error:
            say(f"{name} is run again, because it is damaged: {error.cause}.")
            return None, asked
        if stored is None or stored.record.revision != self.learner.revision:
            return None, asked
        record, versions = stored.record, library_versions()
        was_tested = "epoch_accuracy" in record.details
        has_weights = workspace.model_dir(spec.name).is_dir()
        variants = {key: each.version for key, each in record.variants.items()}
        todays = {key: each.version for key, each in for_task(trial.source.task).items()}
        faults = {
            "because the task's data may have changed": record.details.get("data")
            != trial.data_key,
            "for its accuracy after each epoch": asked.test_every_epoch and not was_tested,
            "for its weights": asked.save_model and not has_weights,
            "for its predictions on perturbed rows": asked.perturb and variants != todays,
        }
        for library in _DECIDING_LIBRARIES:
            # What follows a plus names the hardware that the library was built for.
            then, now = (v.get(library, "").partition("+")[0] for v in (record.versions, versions))
            faults[f"because it was made with {library} {then}"] = then != now
        reason = next((reason for reason, holds in faults.items() if holds), None)
        if reason is None:
            return stored, asked
        say(f"{name} is trained again, {reason}.")
        return None, Extras(
            test_every_epoch=asked.test_every_epoch or was_tested,
            save_model=asked.save_model or has_weights,
            perturb=asked.perturb or bool(variants),
        )

    def _fit(
        self, trial: Trial, spec: RunSpec, extras: Extras, checkpoint: Path | None
    ) -> tuple[Run, Callable[[Path], None] | None]:
        """The run, and a way to save its model."""
        learner, task = self.learner, trial.source.task
        work = None if extras.save_model else learner.work(trial)
        key = work, extras, str(spec.tests or spec.split_fingerprint)
        if key in self._by_work:
            return self._by_work[key].repeated_as(spec), None
        tests = {name: self._test_set(trial, name) for name in trial.tests}

        def accuracies(predict: Predict) -> dict[str, float]:
            return {
                name: accuracy(targets_of(task, rows), predict(tests[name]).argmax(axis=1))
                for name, rows in trial.tests.items()
            }

        with learner.seeded(trial.seed):
            began = time.perf_counter()
            fitted = learner.fit(trial, checkpoint, accuracies if extras.test_every_epoch else None)
            ended = time.perf_counter()
            probabilities = {name: fitted.predict(rows) for name, rows in tests.items()}
            if fitted.cost:
                tested = sum(map(len, probabilities.values()))
                cost = fitted.cost(tested / (time.perf_counter() - ended))
            else:
                speed = len(trial.train_rows) / (ended - began) if spec.learns else None
                cost = Cost(seconds=ended - began, rows_per_second=speed)
            run = trial.as_run(spec, probabilities, cost, fitted.details, learner.revision)
            if extras.perturb:
                run = self._with_variants(run, trial, fitted.predict)
        if work is not None:
            self._by_work[key] = run
        return run, fitted.save

    def _test_set(self, trial: Trial, test: str) -> Any:
        if (key := (test, trial.held_out_key)) not in self._encoded:
            self._encoded[key] = self.learner.encode_test(trial, test)
        return self._encoded[key]

    def _with_variants(self, run: Run, trial: Trial, predict: Predict) -> Run:
        """The run with its predictions on the perturbed rows added."""
        predictions, perturbations = dict(run.predictions), for_task(trial.source.task)
        for (test, _), original in run.predictions.items():
            for variant in perturbations:
                answers = [(at, predict(rows)) for at, rows in self._changed(trial, test, variant)]
                if answers:
                    at, probabilities = map(np.concatenate, zip(*answers, strict=True))
                    part = Predictions(original.rows[at], original.labels[at], probabilities)
                    predictions[test, variant] = part
        variants = {
            name: Variant.counted(name, each.kind, each.version, predictions)
            for name, each in perturbations.items()
        }
        record = run.record.model_copy(update={"variants": variants})
        return replace(run, record=record, predictions=predictions)

    def _changed(self, trial: Trial, test: str, variant: str) -> Iterator[_Changed]:
        """The rows of one test set that a perturbation changes, in batches."""
        if (key := (test, trial.held_out_key, variant)) in self._encoded:
            yield from self._encoded[key]
            return
        task, rows = trial.source.task, self.learner.tests(trial)[test]
        kept: list[_Changed] = []
        total = 0
        for cells, size in _perturbed_cells(task, rows, trial.ids(rows).tolist(), variant):
            batch = np.array(list(cells)), self.learner.encode(_with_inputs(task, rows, cells))
            total += size
            kept = [*kept, batch] if total <= _MOST_KEPT_BYTES else []
            yield batch
        if total <= _MOST_KEPT_BYTES:
            self._encoded[key] = kept


def _perturbed_cells(
    task: Task, rows: Dataset, ids: list[int], variant: str
) -> Iterator[tuple[dict[int, list[Any]], int]]:
    """Batches of changed inputs by their position, each with its size in bytes or characters."""
    kind, size = kind_of(task), 0
    batch: dict[int, list[Any]] = {}
    stored = row_values(rows, task.inputs)
    shown = progress(f"Perturbing ({variant})", stored, total=len(rows), unit="row")
    for position, (row, cells) in enumerate(zip(ids, shown, strict=True)):
        if changed := perturb(variant, [kind.decode(cell, row) for cell in cells], row):
            batch[position] = list(map(kind.undecode, changed))
            size += sum(map(len, batch[position]))
        if len(batch) == _ROWS_AT_ONCE or size >= _BYTES_AT_ONCE:
            yield batch, size
            batch, size = {}, 0
    if batch:
        yield batch, size


def _with_inputs(task: Task, rows: Dataset, inputs: dict[int, list[Any]]) -> Dataset:
    """The rows at these positions, with these inputs in place of their own."""
    others = as_table(rows.remove_columns(list(task.inputs))).take(list(inputs))
    columns = {name: others[name] for name in others.column_names}
    for name, cells in zip(task.inputs, zip(*inputs.values(), strict=True), strict=True):
        columns[name] = rows.features.encode_column(cells, name)
    return as_dataset(pa.table(columns, schema=rows.features.arrow_schema), rows.features)
