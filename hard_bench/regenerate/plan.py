"""What `regenerate` says before it starts: its steps, what they replace, and how long they take."""

import math
import time
from collections.abc import Callable, Sequence

import numpy as np
from accelerate import Accelerator
from accelerate.utils import gather_object

from hard_bench.kinds import Examples, kind_of
from hard_bench.models.classifier import Classifier
from hard_bench.progress import counted, say
from hard_bench.records.recipe import Recipe
from hard_bench.records.workspace import Workspace
from hard_bench.regenerate.local_edition import LocalEdition
from hard_bench.regenerate.predictor import Predictors, saved_predictor
from hard_bench.regenerate.score_rows import Scoring
from hard_bench.regenerate.settings import PredictorSettings
from hard_bench.sources import Source
from hard_bench.splits.store import active_record
from hard_bench.training import processes
from hard_bench.training.batches import Ints
from hard_bench.training.loop import Job, fit

_UNITS = (("day", 86400), ("hour", 3600), ("minute", 60))
# Work is counted as parameters times tokens: 1e11 is one batch of 64 short texts for BERT.
# A run with less than this is over about as soon as its timing would be.
LEAST_WORK_TO_TIME = 3e11
_TIMED_WORK = {"cpu": 1e11}
_TIMED_WORK_ON_A_GPU = 1e13
_MOST_TIMED_STEPS = 16
_MOST_TIMED_SHARE = 0.05
_SAMPLED_ROWS = 256


def announce(
    workspace: Workspace,
    jobs: Sequence[PredictorSettings],
    work_on: Callable[[str], tuple[LocalEdition, Predictors]],
    accelerator: Accelerator,
) -> None:
    """Prints the plan for all tasks, before the first one's work. All processes must call it."""
    say(f"Plan: {processes.describe(accelerator)}, into {workspace.root}")
    for settings in jobs:
        say(f"  {settings.task.name}: {', '.join(_steps(settings))}")
    seconds = []
    for settings in jobs:
        edition, predictors = work_on(settings.task.name)
        seconds.append(_announce_cost(edition, predictors))
        if len(jobs) > 1:
            predictors.close()
    if sum(map(bool, seconds)) > 1:
        say(f"In all, expect about {in_words(sum(seconds))}.")
    if any(seconds):
        say("It is safe to stop with Ctrl-C: a task's splits change only when its work is done.")


def in_words(seconds: float) -> str:
    """A time in the largest unit of which it has at least two."""
    unit, size = next((each for each in _UNITS if seconds >= 2 * each[1]), ("second", 1))
    return counted(max(round(seconds / size), 1), unit)


def _steps(settings: PredictorSettings) -> list[str]:
    task, recipe, options = settings.task, settings.recipe, settings.options
    model, adapters = settings.checkpoint.name, " through LoRA" if options.lora else ""
    training = (
        f"train {model}{adapters} for {counted(recipe.epochs, 'epoch')} "
        f"(batch {recipe.batch_size}, rate {recipe.learning_rate:g})"
        if recipe.epochs
        else f"take {model} as it is"
    )
    if options.backend:
        training = f"ask {model} through {options.backend.name}"
    ways = {
        " by their loss alone": options.loss_only,
        " in bfloat16": settings.precision == "bfloat16",
        f" with {options.quantization} weights": options.quantization,
    }
    steps = [training, f"score {counted(task.train.rows, 'row')}{''.join(filter(ways.get, ways))}"]
    if len(settings.seeds) > 1:
        steps.append(f"average the ranks of {len(settings.seeds)} such predictors")
    k = options.splits.k
    steps.append(f"keep {k}" if isinstance(k, str) else f"keep {k} {task.k_unit}")
    if options.splits.extra_splits:
        steps.append(f"also by {' and '.join(options.splits.extra_splits)}")
    return steps


def _announce_cost(edition: LocalEdition, predictors: Predictors) -> float:
    """Prints what one task's work replaces and takes. Returns its seconds, or 0 if not timed."""
    name, settings, folder = edition.task.name, edition.settings, edition.work_folder
    active = active_record(edition.workspace, edition.task, quietly=True)
    if active and active.edition == "paper":
        say(
            f"{name}: this replaces the active paper edition. "
            f"To go back: {edition.workspace.command('build', name, '--edition', 'paper')}"
        )
    is_first = predictors.accelerator.is_main_process
    if processes.from_first(is_first and bool(edition.finished_scores())):
        return 0
    if edition.path.is_file():
        lost = "scores and predictor" if settings.recipe.epochs else "scores"
        say(f"{name}: this replaces its local {lost}. The scores move to {edition.previous_path}")
    # What is left then shows its own time at once, and needs no untrained model.
    if processes.from_first(all(saved_predictor(folder, s).is_dir() for s in settings.seeds)):
        return 0
    training, scoring = expected_seconds(predictors)
    if scoring:
        parts = f" ({in_words(training)} to train, {in_words(scoring)} to score)"
        say(
            f"{name}: from a few timed steps, expect about {in_words(training + scoring)}"
            f"{parts if training else ''}"
            f"{', less what an earlier run has saved' if folder.is_dir() else ''}."
        )
    return training + scoring


def expected_seconds(predictors: Predictors) -> tuple[float, float]:
    """The seconds to train and to score with all of a task's predictors, or 0 for a short run.

    It times the first on a sample of the rows. All processes must call it, and get the same answer.
    """
    source, settings, accelerator = predictors.source, predictors.settings, predictors.accelerator
    recipe, seed = settings.recipe, settings.seeds[0]
    # The timed rows go through the model four times, which must stay a small part of a short run.
    most_rows = int(len(source.train) * _MOST_TIMED_SHARE)
    if recipe.epochs:
        most_rows = max(most_rows, recipe.batch_size, 2)
    elif most_rows < 2 or settings.options.backend:
        return 0, 0
    classifier = predictors.load(seed)
    sample, labels = _sample(classifier, source, _SAMPLED_ROWS)
    parameters = sum(parameter.numel() for parameter in classifier.parameters())
    tokens = float(sample.lengths.mean()) * len(source.train) * len(settings.seeds)
    if parameters * tokens * (recipe.epochs + 1) < LEAST_WORK_TO_TIME:
        return 0, 0

    device, count = accelerator.device, accelerator.num_processes
    work = _TIMED_WORK.get(device.type, _TIMED_WORK_ON_A_GPU)
    # Batch norm, and the scorer's fast path, need two rows.
    rows = max(int(work / parameters / sample.lengths.mean()), 2)
    rows = min(rows, most_rows)
    # Scoring comes first, so that a mistake in its settings is found at once.
    scoring = _scoring_seconds(predictors.scoring(sample), sample, labels, rows)
    predictors.add_adapters(seed)
    training = recipe.epochs and _training_seconds(classifier, source, recipe, rows * count)
    mine = training * tokens * recipe.epochs, scoring * tokens / count
    return max(gather_object([mine]), key=sum)


def _sample(classifier: Classifier, source: Source, size: int) -> tuple[Examples, Ints]:
    """Random training rows, encoded, and their labels. A small training set's rows repeat."""
    chosen = np.resize(np.random.default_rng(0).permutation(len(source.train)), size)
    rows = source.train.select(chosen, keep_in_memory=True)
    pixels = None if source.train_pixels is None else source.train_pixels[chosen]
    return classifier.encode_train(rows, pixels), source.targets[chosen]


def _training_seconds(classifier: Classifier, source: Source, recipe: Recipe, rows: int) -> float:
    """Seconds for each token, in the second of two epochs over at most `rows` rows."""
    batch_size = min(recipe.batch_size, rows)
    steps = min(rows // batch_size, _MOST_TIMED_STEPS)
    examples, labels = _sample(classifier, source, steps * batch_size)
    job = Job(
        examples,
        labels,
        len(kind_of(source.task).outputs(source.task)),
        recipe.overridden(epochs=2, batch_size=batch_size),
        seed=0,
        name=f"Timing {source.task.name}'s predictor",
        # An epoch ends by reading its loss, so a GPU has finished its work by then.
        after_epoch=lambda: {"ended": time.perf_counter()},
    )
    first, second = (result["ended"] for result in fit(classifier, job).epoch_results)
    return (second - first) / int(examples.lengths.sum())


def _scoring_seconds(scoring: Scoring, sample: Examples, labels: Ints, rows: int) -> float:
    """Seconds for each token, in a batch of at most `rows` rows of the mean length."""
    lengths = sample.lengths
    typical = lengths[np.abs(lengths - lengths.mean()).argmin()]
    size = min(rows, math.ceil(scoring.tokens_per_batch / typical))
    batch = np.resize(np.flatnonzero(lengths == typical), size)
    # The first batch is also checked, and warms the device up.
    for _ in range(2):
        began = time.perf_counter()
        scoring(labels[batch], sample.batch(batch)).cpu()
    return (time.perf_counter() - began) / int(size * typical)
