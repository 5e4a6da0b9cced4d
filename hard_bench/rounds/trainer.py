"""Training the rounds' models. One that was finished before an interruption is not redone."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from accelerate import Accelerator
from numpy.typing import NDArray

from hard_bench.models import Classifier, Examples, load_classifier
from hard_bench.progress import say
from hard_bench.records.files import read_arrays, remove, replacing, write_arrays
from hard_bench.records.origin import short_hash
from hard_bench.records.rounds import RoundsRecord, WrittenRow
from hard_bench.records.tables import as_dataset, as_table, labels_of
from hard_bench.selection.per_label import Ints
from hard_bench.sources import Source
from hard_bench.splits.rounds import with_written
from hard_bench.training.loop import Job, diverged, fit, predict
from hard_bench.training.processes import from_first


@dataclass(frozen=True, eq=False)
class TrainingJob:
    """What one model trains on, and what is wanted of it."""

    name: str
    rows: Ints
    written: tuple[WrittenRow, ...]
    seed: int
    sees_every_row: bool = False
    is_kept: bool = False


@dataclass(frozen=True, eq=False)
class TrainingResult:
    """What one trained model predicts."""

    # Probabilities for all test sets, one after the other.
    test: NDArray[np.float32]
    # For each row of the training set. Empty unless the job `sees_every_row`.
    label_probability: NDArray[np.float32]
    wrong: NDArray[np.bool_]
    # Where the weights wait, if the job `is_kept`.
    weights: Path


@dataclass
class Trainer:
    """Trains and tests the models of one version of the rounds."""

    model: str
    source: Source
    rounds: RoundsRecord
    folder: Path
    accelerator: Accelerator
    _tests: list[Examples] = field(default_factory=list)
    _train: Examples | None = None

    def train(self, job: TrainingJob) -> TrainingResult:
        shared = self.rounds.model_dump(include={"basis", "settings"})
        written = [row.model_dump() for row in job.written]
        folder = self.folder / short_hash([shared, job.rows.tolist(), written, job.seed])
        kept, weights = folder / "predictions.npz", folder / "model"
        first = self.accelerator.is_main_process
        whole = first and (weights.is_dir() or not job.is_kept)
        if (arrays := from_first(read_arrays(kept) if whole else None)) is not None:
            say(f"{job.name} was finished before.")
            return TrainingResult(**arrays, weights=weights)
        classifier = self._fitted(job, folder / "checkpoint.safetensors")
        arrays = self._predictions(classifier, job)
        if first:
            if job.is_kept:
                with replacing(weights) as draft:
                    classifier.save(draft)
            write_arrays(kept, arrays)
            remove(folder / "checkpoint.safetensors")
        return TrainingResult(**arrays, weights=weights)

    def untrained(self, seed: int) -> Classifier:
        settings = self.rounds.settings
        length = settings.max_length
        with self.accelerator.local_main_process_first():
            return load_classifier(self.model, self.source.task, seed, settings.pretrained, length)

    def _fitted(self, job: TrainingJob, checkpoint: Path) -> Classifier:
        task, classifier = self.source.task, self.untrained(job.seed)
        rows = self.source.train.select(job.rows, keep_in_memory=True)
        if job.written:
            rows = as_dataset(with_written(as_table(rows), task, job.written), rows.features)
        training = Job(
            classifier.encode(rows),
            labels_of(rows),
            len(task.labels),
            self.rounds.settings.recipe,
            job.seed,
            name=job.name,
            checkpoint=checkpoint,
        )
        fit(classifier, training)
        return classifier

    def _predictions(self, classifier: Classifier, job: TrainingJob) -> dict[str, NDArray]:
        recipe, source = self.rounds.settings.recipe, self.source

        def predicted(examples: Examples) -> NDArray[np.float32]:
            found = predict(classifier, examples, recipe.precision, self.accelerator)
            if not np.isfinite(found).all():
                raise diverged(job.name, recipe)
            return found

        self._tests = self._tests or [classifier.encode(rows) for rows in source.tests.values()]
        test = np.concatenate([predicted(examples) for examples in self._tests])
        labels, every = source.labels[:0], test[:0]
        if job.sees_every_row:
            self._train = self._train or classifier.encode_train(source)
            labels, every = source.labels, predicted(self._train)
        return {
            "test": test,
            "label_probability": every[np.arange(len(labels)), labels],
            "wrong": every.argmax(axis=1) != labels,
        }
