"""One run of a PyTorch model: found in the workspace if it is finished, and trained if not."""

import time
import warnings
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from zlib import crc32

import numpy as np
import torch
from accelerate import Accelerator
from numpy.typing import NDArray
from pydantic import JsonValue

from hard_bench.catalog import Task
from hard_bench.errors import HardBenchError, HardBenchWarning
from hard_bench.experiments.evaluation_sets import EncodedTests, has_todays_variants, with_variants
from hard_bench.experiments.grid import finished_run, method_name
from hard_bench.experiments.peak_memory import watch_memory
from hard_bench.experiments.trials import Trial
from hard_bench.kinds import kind_of, require_accuracy, require_classes, targets_of, token_limit
from hard_bench.kinds.token_examples import AnswerExamples
from hard_bench.metrics import accuracy
from hard_bench.models import (
    Classifier,
    Examples,
    default_recipe,
    is_pretrained,
    load_classifier,
    model_label,
)
from hard_bench.models.adapters import LORA_RANK, add_lora, lora_rate
from hard_bench.models.names import require_pretrained
from hard_bench.progress import say
from hard_bench.records.files import remove, replacing
from hard_bench.records.recipe import Mix, Precision, Recipe
from hard_bench.records.runs import FINETUNE, LORA, Cost, Run, RunSpec
from hard_bench.records.workspace import Workspace
from hard_bench.training import processes
from hard_bench.training.loop import Job, Position, diverged, fit, predict
from hard_bench.training.processes import first_process_lock


@dataclass(frozen=True)
class TrainSettings:
    """The flags of `train` that say how a model is trained. None keeps the preset's setting."""

    epochs: int | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    max_length: int | None = None
    pretrained: bool | None = None
    precision: Precision | None = None
    mix: Mix | None = None
    test_every_epoch: bool = False
    save_model: bool = False
    perturb: bool = False
    lora_rank: int = LORA_RANK

    def recipe_for(
        self, model: str, task: Task, shots: int, device: torch.device, method: str = FINETUNE
    ) -> Recipe:
        usual = default_recipe(model, task, shots, self.pretrained)
        if method == LORA and usual.optimizer != "sgd":
            usual = usual.overridden(learning_rate=lora_rate(usual.learning_rate))
        return usual.overridden(
            epochs=self.epochs,
            batch_size=self.batch_size,
            learning_rate=self.learning_rate,
            mix=self.mix,
            precision=self.precision
            or processes.launcher_precision()
            or processes.fastest_precision(device),
        )


@dataclass
class ModelRuns:
    """Trains one model on trial after trial, either whole or through LoRA's adapters."""

    method: str
    model: str
    settings: TrainSettings
    workspace: Workspace
    accelerator: Accelerator
    _tests: EncodedTests = field(default_factory=EncodedTests)
    # The last run without training, by all that decides its result.
    _untrained: dict[Hashable, Run] = field(default_factory=dict)

    @cached_property
    def label(self) -> str:
        return model_label(self.model)

    @property
    def name(self) -> str:
        return method_name(self.method, self.label)

    def check(self, task: Task) -> None:
        """Finds what would otherwise end a grid halfway, such as a misspelt model."""
        if self.settings.mix and not kind_of(task).can_be_mixed:
            raise HardBenchError(
                f"--mix blends images, and {task.name} has {kind_of(task).plural}. Leave it out."
            )
        if self.settings.perturb:
            require_classes(task, "--perturb")
        if self.settings.test_every_epoch:
            require_accuracy(task, "--protocol paper")
        if self.method == LORA:
            require_pretrained(self.model, task, self.settings.pretrained, LORA)
        head = self._load(task, seed=0).head
        if self.settings.epochs == 0 and not all(
            map(torch.equal, head, self._load(task, seed=1).head)
        ):
            warnings.warn(
                f"{self.label} has no trained head for {task.name}'s labels, so with --epochs 0 it "
                "only guesses. To test a language model or CLIP, use --method zero-shot.",
                HardBenchWarning,
                stacklevel=1,
            )

    def _load(self, task: Task, seed: int) -> Classifier:
        chosen = self.settings
        with self.accelerator.local_main_process_first():
            classifier = load_classifier(
                self.model, task, seed, chosen.pretrained, chosen.max_length
            )
        if self.method == LORA:
            add_lora(classifier, chosen.lora_rank, seed)
        return classifier

    def run(self, trial: Trial) -> tuple[Run, bool]:
        """The run, and whether it had been finished before."""
        task, device = trial.source.task, self.accelerator.device
        recipe = self.settings.recipe_for(self.model, task, trial.shots, device, self.method)
        spec = trial.spec(self.method, self.label, self._described(task, recipe))
        with first_process_lock(self.workspace, spec.name, self.accelerator):
            stored = finished_run(self.workspace, spec)
            lacking = processes.from_first(stored and self._lacking(stored, task))
            if stored and not lacking:
                return stored, True
            if stored:
                say(f"{self.name} on {trial.name} is trained again, for {lacking}.")
            classifier, chosen = self._load(task, trial.seed), self._keeping(stored)
            work = self._train if recipe.epochs else self._test_as_it_is
            run = work(classifier, trial, recipe, spec, chosen)
            if self.accelerator.is_main_process:
                self._store(run, classifier)
                remove(self.workspace.unfinished_dir(spec.name))
            return run, False

    def _described(self, task: Task, recipe: Recipe) -> dict[str, JsonValue]:
        described = recipe.model_dump()
        described["pretrained"] = is_pretrained(self.model, self.settings.pretrained)
        if limit := token_limit(task, self.settings.max_length):
            described["max_length"] = limit
        if self.method == LORA:
            described["lora_rank"] = self.settings.lora_rank
        return described

    def _lacking(self, run: Run, task: Task) -> str | None:
        """What a stored run lacks of the extras that were asked for. They are no part of a spec."""
        if self.settings.test_every_epoch and not _was_tested(run):
            return "its accuracy after each epoch"
        if self.settings.save_model and not self._model_dir(run.record.spec).is_dir():
            return "its weights"
        if self.settings.perturb and not has_todays_variants(run.record, task):
            return "its predictions on perturbed rows"
        return None

    def _keeping(self, stored: Run | None) -> TrainSettings:
        """The settings, and whatever the run that they replace had measured besides."""
        if stored is None:
            return self.settings
        return replace(
            self.settings,
            test_every_epoch=self.settings.test_every_epoch or _was_tested(stored),
            perturb=self.settings.perturb or bool(stored.record.variants),
        )

    def _model_dir(self, spec: RunSpec) -> Path:
        return self.workspace.model_dir(spec.name)

    def _test_as_it_is(
        self,
        classifier: Classifier,
        trial: Trial,
        recipe: Recipe,
        spec: RunSpec,
        chosen: TrainSettings,
    ) -> Run:
        """Tests the same weights only once, however many splits and seeds the grid has."""
        weights = tuple(crc32(each.detach().numpy().tobytes()) for each in classifier.parameters())
        key = weights, str(spec.tests or spec.split_fingerprint), chosen
        if key not in self._untrained:
            self._untrained = {key: self._train(classifier, trial, recipe, spec, chosen)}
        return self._untrained[key].repeated_as(spec)

    def _train(
        self,
        classifier: Classifier,
        trial: Trial,
        recipe: Recipe,
        spec: RunSpec,
        chosen: TrainSettings,
    ) -> Run:
        task, accelerator = trial.source.task, self.accelerator
        test_every_epoch = chosen.test_every_epoch
        tests = self._tests.originals(classifier.encode, trial.tests, spec)
        probabilities: dict[str, NDArray[np.float32]] = {}
        test_seconds = 0.0

        def predicted(examples: Examples) -> NDArray[np.float32]:
            found = predict(classifier, examples, recipe.precision, accelerator)
            if not np.isfinite(found).all():
                raise diverged(job.name, recipe)
            return found

        def test() -> dict[str, float]:
            nonlocal test_seconds
            start = time.perf_counter()
            probabilities.update({name: predicted(examples) for name, examples in tests.items()})
            test_seconds = time.perf_counter() - start
            return {
                name: accuracy(targets_of(task, rows), probabilities[name].argmax(axis=1))
                for name, rows in trial.tests.items()
            }

        folder = self.workspace.unfinished_dir(spec.name)
        job = Job(
            classifier.encode(trial.train),
            trial.source.targets[trial.train_rows],
            len(kind_of(task).outputs(task)),
            recipe,
            trial.seed,
            name=f"{self.name} on {trial.name}",
            checkpoint=folder / f"{'tested' if test_every_epoch else 'plain'}.safetensors",
            after_epoch=test if test_every_epoch else None,
        )
        _warn_of_cuts(task, {"training": job.inputs, **tests})
        peak_memory = watch_memory(classifier, job, accelerator.device)
        position = fit(classifier, job) if recipe.epochs else Position()
        if not probabilities:
            test()

        details: dict[str, JsonValue] = {
            "hardware": processes.describe(accelerator),
            "parameters": sum(parameter.numel() for parameter in classifier.parameters()),
            "epoch_loss": list(position.epoch_losses),
            "own_memory": True,
        }
        if test_every_epoch:
            details["epoch_accuracy"] = {
                name: [result[name] for result in position.epoch_results] for name in tests
            }
        trained_rows = recipe.epochs * len(trial.train_rows)
        cost = Cost(
            seconds=position.seconds,
            rows_per_second=trained_rows / position.seconds if trained_rows else None,
            peak_memory_bytes=peak_memory(),
            test_rows_per_second=sum(map(len, probabilities.values())) / test_seconds,
        )
        run = trial.as_run(spec, probabilities, cost, details)
        if chosen.perturb:
            changes = self._tests.changes(classifier.encode, task, trial.tests, run)
            run = with_variants(run, task, changes, predicted)
        return run

    def _store(self, run: Run, classifier: Classifier) -> None:
        if self.settings.save_model:
            with replacing(self._model_dir(run.record.spec)) as draft:
                classifier.save(draft)
            say(f"Saved {self._model_dir(run.record.spec)}")
        with self.workspace.lock():
            run.write(self.workspace.runs_dir)


def _warn_of_cuts(task: Task, encoded: Mapping[str, object]) -> None:
    for name, examples in encoded.items():
        if isinstance(examples, AnswerExamples) and (cut := int(examples.cut_off.sum())):
            warnings.warn(
                f"{task.name}: {cut:,} of {len(examples.cut_off):,} {name} rows are over the limit "
                f"of {examples.limit:,} tokens, and lose their start. Raise --max-length.",
                HardBenchWarning,
                stacklevel=1,
            )


def _was_tested(run: Run) -> bool:
    return "epoch_accuracy" in run.record.details
