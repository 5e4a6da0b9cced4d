"""Training predictors and scoring a source with them. An interrupted call goes on where it was."""

import warnings
from collections.abc import Iterable, Mapping
from itertools import chain, combinations
from pathlib import Path

import numpy as np
from accelerate import Accelerator
from numpy.typing import NDArray

from hard_bench.catalog import FEWEST_EPOCHS
from hard_bench.errors import HardBenchError, HardBenchWarning
from hard_bench.kinds import kind_of
from hard_bench.kinds.token_examples import AnswerExamples
from hard_bench.models import Classifier, Examples, load_classifier, model_label
from hard_bench.models.adapters import LORA_RANK, add_lora
from hard_bench.progress import say
from hard_bench.records.files import read_arrays, remove, remove_drafts, replacing, write_arrays
from hard_bench.records.origin import ScoresOrigin, SeedAgreement, short_hash
from hard_bench.records.scores import Scores
from hard_bench.regenerate.long_rows import rows_that_fit, with_long_rows
from hard_bench.regenerate.own_data import require_readable, warn_if_unlearned
from hard_bench.regenerate.predictor_settings import PredictorSettings
from hard_bench.regenerate.score_rows import Scoring, score_rows
from hard_bench.scoring import Scorer
from hard_bench.scoring.difficulty import FROM_LOGITS, Dynamics
from hard_bench.selection.per_label import Ints, hardest_per_label, overlap, require_numbers
from hard_bench.sources import Source
from hard_bench.training.loop import Job, fit
from hard_bench.training.memory import token_budget
from hard_bench.training.processes import from_first, require_shared

Columns = dict[str, NDArray[np.float64]]


def saved_predictor(folder: Path, seed: int) -> Path:
    return folder / f"seed-{seed}" / "predictor"


def compute_scores(
    source: Source,
    settings: PredictorSettings,
    origin: ScoresOrigin,
    folder: Path,
    k: int,
    accelerator: Accelerator,
) -> Scores:
    """Trains the predictors and scores every training row with them.

    Unfinished work and the trained predictors stay in `folder`, which the caller has locked and
    named after the data and the settings. Several predictors' overlap is measured at `k`.
    """
    if accelerator.is_main_process:
        remove_drafts(folder)
    require_shared(folder, accelerator)
    predictors = _Predictors(source, settings, folder, accelerator)
    tables = map(predictors.scores, settings.seeds)
    columns = next(tables)
    labels = source.labels[predictors.rows]
    warn_if_unlearned(source.task, Scores.of(origin, labels, columns))
    if settings.predictors > 1:
        columns, agreement = average_ranks(chain([columns], tables), labels, k)
        origin = origin.model_copy(update={"seed_agreement": agreement})
    if isinstance(predictors.examples, AnswerExamples):
        return with_long_rows(origin, source, columns, predictors.examples)
    return Scores.of(origin, labels, columns)


class _Predictors:
    """Trains one predictor for each seed, and scores with it. They share the encoded rows."""

    def __init__(
        self, source: Source, settings: PredictorSettings, folder: Path, accelerator: Accelerator
    ) -> None:
        self._source, self._settings, self._folder = source, settings, folder
        self._accelerator, self._task = accelerator, source.task
        self._recipe = settings.recipe_for(source.task)
        self._has_logit_scores = kind_of(source.task).has_accuracy
        # Known once a predictor is loaded. `rows` are those that are short enough to score.
        self.examples: Examples | None = None
        self.rows = np.arange(len(source.train))

    def scores(self, seed: int) -> Columns:
        """Each score, for each of `rows`."""
        settings, accelerator = self._settings, self._accelerator
        saved = saved_predictor(self._folder, seed)
        if settings.predictors > 1:
            place = f"{seed - settings.seed + 1} of {settings.predictors}"
            say(f"{self._task.name}: predictor {place}, with seed {seed}.")
        if self._recipe.epochs:
            over_epochs = self._train(seed, saved)
            # Every process scores with the very weights that are kept, batch norm's statistics too.
            classifier = self._load(str(saved), seed, True)
            weights = from_first(model_label(str(saved)) if accelerator.is_main_process else None)
        else:
            over_epochs, weights, classifier = {}, None, self._as_it_is(seed)

        examples, device = self._encoded(classifier), accelerator.device
        from_logits = FROM_LOGITS if self._has_logit_scores else {}
        scoring = Scoring(
            self._scorer(classifier.to(device)),
            {**from_logits, **{function.name: function for function in settings.functions}},
            token_budget(classifier, examples, device),
        )
        functions = [function.label for function in settings.functions]
        key = [weights, settings.exclude, settings.scoring_precision, scoring.names, functions]
        shards = saved.with_name(f"shards-{short_hash(key)}")
        found = score_rows(scoring, examples, self._source, shards, accelerator, self.rows)
        columns = {name: values[self.rows] for name, values in (found | over_epochs).items()}
        self._require_numbers(columns)
        return columns

    def _train(self, seed: int, saved: Path) -> Columns:
        """Trains and saves a predictor, unless that is done. Gives its scores over the epochs."""
        accelerator, source, name = self._accelerator, self._source, self._task.name
        checkpoint, kept = saved.with_name("checkpoint.safetensors"), saved.with_name("epochs.npz")
        trained = accelerator.is_main_process and saved.is_dir()
        if (over_epochs := from_first(read_arrays(kept) if trained else None)) is not None:
            say(f"{name}: the predictor is already trained.")
            return over_epochs

        classifier = self._untrained(seed)
        # Made now, so that a mistake in `exclude` is not found after hours of training.
        self._scorer(classifier.to(accelerator.device))
        if self._settings.lora:
            add_lora(classifier, LORA_RANK, seed)
        watching = self._has_logit_scores and self._recipe.epochs >= FEWEST_EPOCHS
        dynamics = Dynamics(len(source.train), accelerator.device) if watching else None
        job = Job(
            self._encoded(classifier),
            source.targets,
            len(kind_of(self._task).outputs(self._task)),
            self._recipe,
            seed,
            name=f"Training {name}'s predictor",
            checkpoint=checkpoint,
            watcher=dynamics,
        )
        fit(classifier, job)
        over_epochs = dynamics.scores() if dynamics else {}
        if accelerator.is_main_process:
            # First, so that a new predictor is never found beside an earlier one's.
            write_arrays(kept, over_epochs)
            with replacing(saved) as draft:
                classifier.save(draft)
            remove(checkpoint)
        accelerator.wait_for_everyone()
        return over_epochs

    def _untrained(self, seed: int) -> Classifier:
        return self._load(self._settings.model_for(self._task), seed, self._settings.pretrained)

    def _load(self, name: str, seed: int, pretrained: bool | None) -> Classifier:
        with self._accelerator.local_main_process_first():
            return load_classifier(name, self._task, seed, pretrained, self._settings.max_length)

    def _scorer(self, classifier: Classifier) -> Scorer:
        return Scorer(classifier, self._settings.exclude, self._settings.scoring_precision)

    def _encoded(self, classifier: Classifier) -> Examples:
        if self.examples is None:
            self.examples = classifier.encode_train(self._source)
            require_readable(self._task, self._settings.model_for(self._task), self.examples)
            if isinstance(self.examples, AnswerExamples):
                self.rows = rows_that_fit(self._task, self.examples)
        return self.examples

    def _require_numbers(self, columns: Columns) -> None:
        own = {function.name for function in self._settings.functions}
        for name, values in columns.items():
            if name in own and np.isnan(values).any():
                raise HardBenchError(
                    f"The score {name} is NaN for row {self.rows[np.isnan(values).argmax()]}, so "
                    "the rows cannot be ranked. Mend the function and run the command "
                    "again: the predictor is kept."
                )
            require_numbers(values, self.rows)

    def _as_it_is(self, seed: int) -> Classifier:
        """Loads a predictor that is not trained here, and checks that it was trained before.

        Whatever the library, a weight that changes with the seed came from no checkpoint.
        """
        # Only its sums are kept, so that a large model is never in memory twice.
        other = _weight_sums(self._untrained(seed + 1))
        classifier = self._untrained(seed)
        if not np.array_equal(_weight_sums(classifier), other, equal_nan=True):
            warnings.warn(
                f"{self._settings.model_for(self._task)} has untrained weights, so with --epochs 0 "
                "its scores mean little. Train it for an epoch, or give a model that was trained "
                f"on {self._task.name}.",
                HardBenchWarning,
                stacklevel=1,
            )
        elif self._settings.predictors > 1:
            raise HardBenchError(
                f"With --epochs 0, every seed gives the same {self._settings.model_for(self._task)}"
                ", so there is nothing to average. Leave out --predictors, or train for an epoch."
            )
        return classifier


def _weight_sums(classifier: Classifier) -> list[float]:
    return [parameter.detach().sum().item() for parameter in classifier.parameters()]


def average_ranks(
    tables: Iterable[Mapping[str, NDArray]], labels: Ints, k: int
) -> tuple[Columns, SeedAgreement]:
    """Each score's mean rank in (0, 1], over two or more tables. It holds one at a time."""
    from scipy.stats import rankdata

    # Ranks are whole or halves, so their sums are exact, and so are ties.
    totals: Columns = {}
    splits: dict[str, list[Ints]] = {}
    for table in tables:
        for name, values in table.items():
            totals[name] = totals.get(name, 0) + rankdata(values)
            splits.setdefault(name, []).append(hardest_per_label(values, labels, k))
    shared = {
        name: float(np.mean([overlap(*pair) for pair in combinations(chosen, 2)]))
        for name, chosen in splits.items()
    }
    means = {name: total / (len(splits[name]) * len(labels)) for name, total in totals.items()}
    return means, SeedAgreement(k=k, overlap=shared)
