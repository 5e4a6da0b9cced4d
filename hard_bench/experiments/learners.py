"""The methods of `train`: fine-tuning, LoRA, a linear probe, zero-shot and the majority class."""

from abc import abstractmethod
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from accelerate import Accelerator
from datasets import Dataset
from numpy.typing import NDArray
from pydantic import JsonValue
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from hard_bench.catalog import Task
from hard_bench.errors import HardBenchError, warn
from hard_bench.experiments.runner import EpochTest, Extras, Fitted, Learner
from hard_bench.experiments.trials import Trial
from hard_bench.kinds import (
    Examples,
    kind_of,
    require_accuracy,
    require_classes,
    targets_of,
    tell_of_cuts,
    token_limit,
)
from hard_bench.models.adapters import LORA_RANK, add_lora
from hard_bench.models.classifier import Classifier
from hard_bench.models.loading import load_classifier
from hard_bench.models.names import Checkpoint, is_pretrained, require_pretrained
from hard_bench.models.presets import default_recipe
from hard_bench.records.recipe import Recipe, RecipeOptions
from hard_bench.records.runs import (
    FINETUNE,
    LORA,
    MAJORITY,
    PROBE,
    ZERO_SHOT,
    Cost,
    MethodKind,
    RunSpec,
)
from hard_bench.training import processes
from hard_bench.training.loop import Job, Position, diverged, fit, predict
from hard_bench.training.memory import bytes_kept
from hard_bench.training.precision import autocast


@dataclass(frozen=True)
class TrainSettings(Extras, RecipeOptions):
    """The flags that say how a model is trained. None keeps the preset's setting."""

    max_length: int | None = None
    pretrained: bool | None = None
    lora_rank: int | None = None

    def recipe_for(
        self, model: str, task: Task, shots: int, device: torch.device, lora: bool = False
    ) -> Recipe:
        precision = processes.launcher_precision() or processes.fastest_precision(device)
        usual = default_recipe(model, task, shots, self.pretrained).overridden(precision=precision)
        return self.applied_to(usual, lora)


class ModelLearner(Learner):
    """A method that starts from a model."""

    kind: MethodKind
    # It is raised when the method comes to give other results.
    version = 1

    def __init__(
        self, model: Checkpoint, task: Task, settings: TrainSettings, accelerator: Accelerator
    ) -> None:
        self.model, self.task, self.settings, self.accelerator = model, task, settings, accelerator
        self.label = model.label
        self.name = self.label if self.kind == FINETUNE else f"{self.label} ({self.kind.flag})"
        # Where the label proves the weights, runs keep the names that earlier releases gave them.
        self.identity = None if model.is_same(self.label, None) else model.identity

    @abstractmethod
    def check(self) -> None:
        """Finds what would otherwise end a grid halfway."""

    def described(self, trial: Trial) -> dict[str, JsonValue]:
        """The settings that its runs record."""
        limit = token_limit(self.task, self.settings.max_length)
        return {"max_length": limit} if limit else {}

    def spec(self, trial: Trial) -> RunSpec:
        spec = trial.spec(self.kind.name, self.label, self.described(trial))
        update = {"method_version": self.version, "model_identity": self.identity}
        return spec.model_copy(update=update)


class FineTuning(ModelLearner):
    """Trains every weight of a network."""

    kind = FINETUNE
    # The network that was loaded last. Only one is in memory.
    _classifier: Classifier | None = None

    def check(self) -> None:
        task = self.task
        if self.settings.mix and not kind_of(task).can_be_mixed:
            raise HardBenchError(
                f"--mix blends images, and {task.name} has {kind_of(task).plural}. Leave it out."
            )
        if self.settings.perturb:
            require_classes(task, "--perturb")
        if self.settings.test_every_epoch:
            require_accuracy(task, "--protocol paper")
        self.load(0)
        if self._classifier and self.settings.epochs == 0:
            self._classifier.require_own_labels(task)
        if self.settings.epochs == 0 and self._has_random_weights:
            warn(
                f"{self.label} has no trained head for {task.name}'s labels, so with --epochs 0 it "
                "only guesses. To test a language model or CLIP, use --method zero-shot."
            )
        self._classifier = None

    def load(self, seed: int) -> Classifier:
        chosen, self._classifier = self.settings, None
        with self.accelerator.local_main_process_first():
            self._classifier = load_classifier(
                self.model, self.task, seed, chosen.pretrained, chosen.max_length
            )
        return self._classifier

    @cached_property
    def _has_random_weights(self) -> bool:
        return (self._classifier or FineTuning.load(self, 0)).has_untrained_weights

    def recipe(self, trial: Trial) -> Recipe:
        device, lora = self.accelerator.device, self.kind.has_adapters
        return self.settings.recipe_for(self.model.name, self.task, trial.shots, device, lora)

    def described(self, trial: Trial) -> dict[str, JsonValue]:
        pretrained = is_pretrained(self.model.name, self.settings.pretrained)
        recipe = self.recipe(trial).model_dump()
        return {**recipe, "pretrained": pretrained, **super().described(trial)}

    def work(self, trial: Trial) -> Hashable | None:
        return "as it is" if self.settings.epochs == 0 and not self._has_random_weights else None

    def encode(self, rows: Dataset) -> Examples:
        return (self._classifier or self.load(0)).encode(rows)

    def encode_test(self, trial: Trial, test: str) -> Examples:
        classifier, rows = self._classifier or self.load(0), trial.tests[test]
        is_whole_set = rows is trial.source.train
        pixels = trial.source.train_pixels if is_whole_set else None
        examples = classifier.encode_train(rows, pixels)
        tell_of_cuts(self.task, examples, "training row" if is_whole_set else "test row")
        return examples

    def fit(self, trial: Trial, checkpoint: Path | None, test: EpochTest | None) -> Fitted:
        task, accelerator, rows = self.task, self.accelerator, trial.train
        classifier, recipe = self.load(trial.seed), self.recipe(trial)
        inputs = classifier.encode(rows)
        tell_of_cuts(task, inputs, "training row")

        def predicted(examples: Examples) -> NDArray[np.float32]:
            found = predict(classifier, examples, recipe.precision, accelerator)
            if not np.isfinite(found).all():
                raise diverged(job.name, recipe)
            return found

        job = Job(
            inputs,
            targets_of(task, rows),
            len(kind_of(task).outputs(task)),
            recipe,
            trial.seed,
            name=f"{self.name} on {trial.name}",
            checkpoint=checkpoint,
            after_epoch=(lambda: test(predicted)) if test else None,
        )
        peak_memory = _watch_memory(classifier, job, accelerator.device)
        position = fit(classifier, job) if recipe.epochs else Position()

        def cost(test_rows_per_second: float) -> Cost:
            trained_rows = recipe.epochs * len(rows)
            return Cost(
                seconds=position.seconds,
                rows_per_second=trained_rows / position.seconds if trained_rows else None,
                peak_memory_bytes=peak_memory(),
                test_rows_per_second=test_rows_per_second,
            )

        details: dict[str, JsonValue] = {
            "hardware": processes.describe(accelerator),
            "parameters": sum(parameter.numel() for parameter in classifier.parameters()),
            "epoch_loss": list(position.epoch_losses),
            "own_memory": True,
        }
        if test:
            details["epoch_accuracy"] = {
                name: [result[name] for result in position.epoch_results] for name in trial.tests
            }
        return Fitted(predicted, cost, details, classifier.save)


class Lora(FineTuning):
    """Trains a network's head, and adapters on its other layers."""

    kind = LORA

    def check(self) -> None:
        require_pretrained(self.model.name, self.task, self.settings.pretrained, LORA.name)
        super().check()

    def load(self, seed: int) -> Classifier:
        classifier = super().load(seed)
        add_lora(classifier, self.settings.lora_rank or LORA_RANK, seed)
        return classifier

    def described(self, trial: Trial) -> dict[str, JsonValue]:
        return {**super().described(trial), "lora_rank": self.settings.lora_rank or LORA_RANK}


class Untrained(FineTuning):
    """A language model as it is, which shows whether training on any rows helps it."""

    kind = ZERO_SHOT

    def recipe(self, trial: Trial) -> Recipe:
        return super().recipe(trial).overridden(epochs=0)

    def described(self, trial: Trial) -> dict[str, JsonValue]:
        return {"precision": self.recipe(trial).precision, **ModelLearner.described(self, trial)}

    def work(self, trial: Trial) -> Hashable | None:
        return "as it is"


class _OnFrozenModel(ModelLearner):
    """A method whose model only encodes rows."""

    @abstractmethod
    def load(self) -> Callable[[Dataset], Any]:
        """The model, as a function of rows."""

    def check(self) -> None:
        require_classes(self.task, f"--method {self.kind.flag}")
        require_pretrained(self.model.name, self.task, self.settings.pretrained, self.kind.name)
        with self.accelerator.local_main_process_first():
            self.load()

    @cached_property
    def _encoder(self) -> Callable[[Dataset], Any]:
        return self.load()

    def encode(self, rows: Dataset) -> Any:
        return self._encoder(rows)


class ZeroShot(_OnFrozenModel):
    """Asks a language model or CLIP, with no training. All the work is in the encoding."""

    kind, version = ZERO_SHOT, 2

    def load(self) -> Callable[[Dataset], Any]:
        from hard_bench.experiments.zero_shot import load_zero_shot

        return load_zero_shot(self.model, self.task, self.settings.max_length, self.accelerator)

    def described(self, trial: Trial) -> dict[str, JsonValue]:
        # As in the harness, no task has a limit of its own.
        return super().described(trial) if self.settings.max_length else {}

    def fit(self, trial: Trial, checkpoint: Path | None, test: EpochTest | None) -> Fitted:
        return Fitted(lambda probabilities: probabilities)


class Probe(_OnFrozenModel):
    """Logistic regression on a frozen network's standardised features."""

    kind, version = PROBE, 2

    def load(self) -> Callable[[Dataset], Any]:
        from hard_bench.labels.pretrained_features import Extractor

        return Extractor(self.model, self.task, self.settings.max_length)

    def work(self, trial: Trial) -> Hashable | None:
        return None if trial.selection.rule.is_drawn else trial.train_rows.tobytes()

    def fit(self, trial: Trial, checkpoint: Path | None, test: EpochTest | None) -> Fitted:
        labels = trial.source.labels[trial.train_rows]
        # A filter can leave a split without some labels, or with only one.
        last = LogisticRegression(max_iter=2000) if len(set(labels)) > 1 else DummyClassifier()
        probe = make_pipeline(StandardScaler(), last).fit(self.encode(trial.train), labels)

        def predicted(rows: NDArray[np.float32]) -> NDArray[np.float32]:
            probabilities = np.zeros((len(rows), len(self.task.labels)), dtype=np.float32)
            probabilities[:, probe.classes_] = probe.predict_proba(rows)
            return probabilities

        return Fitted(predicted)


class Majority(Learner):
    """Predicts each label's share of the whole training set, since a split has no majority."""

    kind, name = MAJORITY, MAJORITY.name

    def __init__(self, task: Task) -> None:
        self.task = task

    def check(self) -> None:
        require_classes(self.task, f"--method {MAJORITY.flag}")

    def spec(self, trial: Trial) -> RunSpec:
        return trial.spec(self.name, self.name, {})

    def fit(self, trial: Trial, checkpoint: Path | None, test: EpochTest | None) -> Fitted:
        counts = np.array(trial.source.label_counts())
        return Fitted(lambda rows: np.tile(counts / counts.sum(), (len(rows), 1)))


MODEL_LEARNERS: dict[MethodKind, type[ModelLearner]] = {
    learner.kind: learner for learner in (FineTuning, Lora, Probe, ZeroShot)
}


def _watch_memory(model: Classifier, job: Job, device: torch.device) -> Callable[[], int | None]:
    """Call this before training, and what it returns afterwards, for the peak in bytes."""
    if device.type in ("cuda", "xpu"):
        module = torch.get_device_module(device.type)
        module.reset_peak_memory_stats()
        return module.max_memory_allocated
    # The system's figure would include the data, and whatever earlier runs left behind.
    countable = device.type in ("cpu", "mps") and job.recipe.epochs
    return lambda: _tensor_bytes(model, job, device) if countable else None


def _tensor_bytes(model: Classifier, job: Job, device: torch.device) -> int:
    """The weights, gradients and optimizer state, and the activations of the longest batch."""
    weights = [*model.parameters(), *model.buffers()]
    trained = sum(weight.nbytes for weight in weights if weight.requires_grad)
    # The gradient, and SGD's momentum or Adam's two moments.
    copies = 2 if job.recipe.optimizer == "sgd" else 3

    def activations(rows: int) -> int:
        batch = job.inputs.batch(np.full(rows, job.inputs.lengths.argmax()))
        with autocast(job.recipe.precision, device):
            return bytes_kept(model, batch, device)

    # The difference leaves out what autograd keeps once for a whole batch, such as cast weights.
    per_row = activations(2) - activations(1)
    batch_rows = min(job.recipe.batch_size, len(job.labels))
    return sum(weight.nbytes for weight in weights) + copies * trained + per_row * batch_rows
