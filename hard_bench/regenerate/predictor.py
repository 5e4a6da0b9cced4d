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
from hard_bench.kinds import Examples, kind_of
from hard_bench.kinds.answers import AnswerExamples
from hard_bench.kinds.tokens import cuts_note
from hard_bench.models.adapters import LORA_RANK, add_lora
from hard_bench.models.classifier import Classifier
from hard_bench.models.loading import load_classifier
from hard_bench.models.names import locate
from hard_bench.progress import say
from hard_bench.records.files import (
    discard,
    read_arrays,
    remove,
    remove_drafts,
    replacing,
    write_arrays,
)
from hard_bench.records.origin import SeedAgreement, short_hash
from hard_bench.records.scores import Scores
from hard_bench.regenerate.own_data import require_readable, warn_if_unlearned
from hard_bench.regenerate.score_rows import Scoring, score_rows
from hard_bench.regenerate.settings import PredictorSettings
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


def load_predictor(
    settings: PredictorSettings, seed: int, accelerator: Accelerator, saved: Path | None = None
) -> Classifier:
    """Loads the model that the predictor starts from, or else the trained one in `saved`."""
    model, pretrained = settings.checkpoint, settings.options.pretrained
    with accelerator.local_main_process_first():
        if saved:
            model, pretrained = locate(str(saved), settings.task), True
        return load_classifier(model, settings.task, seed, pretrained, settings.options.max_length)


def scorer_of(classifier: Classifier, settings: PredictorSettings) -> Scorer:
    options = settings.options
    return Scorer(classifier, options.exclude or (), options.scoring_precision or "float32")


def compute_scores(
    source: Source, settings: PredictorSettings, folder: Path, accelerator: Accelerator
) -> Scores:
    """Trains the predictors and scores every training row with them.

    Unfinished work and the trained predictors stay in `folder`, which the caller has locked and
    named after the data and the settings.
    """
    if accelerator.is_main_process:
        remove_drafts(folder)
    require_shared(folder, accelerator)
    origin, predictors = settings.origin(source), _Predictors(source, settings, folder, accelerator)
    tables = map(predictors.scores, settings.seeds)
    columns = next(tables)
    labels, examples = source.labels[predictors.rows], predictors.examples
    warn_if_unlearned(source.task, Scores.of(origin, labels, columns))
    if len(settings.seeds) > 1:
        columns, agreement = average_ranks(chain([columns], tables), labels, origin.k)
        origin = origin.model_copy(update={"seed_agreement": agreement})
    origin = origin.model_copy(update={"caveats": (*origin.caveats, *predictors.caveats)})
    if not isinstance(examples, AnswerExamples):
        return Scores.of(origin, labels, columns)
    place = (np.cumsum(~examples.cut_off) - 1).clip(min=0)
    whole = {name: np.ma.array(own[place], mask=examples.cut_off) for name, own in columns.items()}
    scores = Scores.of(origin, source.labels, whole)
    return scores.with_lengths(examples.prompt_tokens, examples.answer_tokens)


class _Predictors:
    """Trains one predictor for each seed, and scores with it. They share the encoded rows."""

    def __init__(
        self, source: Source, settings: PredictorSettings, folder: Path, accelerator: Accelerator
    ) -> None:
        self._source, self._settings, self._folder = source, settings, folder
        self._accelerator, self._task, self._recipe = accelerator, source.task, settings.recipe
        self._has_logit_scores = kind_of(source.task).has_accuracy
        # Known once a predictor is loaded. `rows` are those that get a score.
        self.examples: Examples | None = None
        self.rows = np.arange(len(source.train))
        self.caveats: list[str] = []

    def scores(self, seed: int) -> Columns:
        """Each score, for each of `rows`."""
        settings, accelerator = self._settings, self._accelerator
        saved = saved_predictor(self._folder, seed)
        if len(settings.seeds) > 1:
            place = f"{settings.seeds.index(seed) + 1} of {len(settings.seeds)}"
            say(f"{self._task.name}: predictor {place}, with seed {seed}.")
        if self._recipe.epochs:
            over_epochs = self._train(seed, saved)
            # Every process scores with the very weights that are kept, batch norm's statistics too.
            classifier = load_predictor(settings, seed, accelerator, saved)
        else:
            over_epochs, classifier = {}, self._as_it_is(seed)

        examples, device, options = self._encoded(classifier), accelerator.device, settings.options
        from_logits = FROM_LOGITS if self._has_logit_scores else {}
        scoring = Scoring(
            scorer_of(classifier.to(device), settings),
            {**from_logits, **settings.functions},
            token_budget(classifier, examples, device),
        )
        is_exact = options.scoring_precision != "bfloat16"
        key = [classifier.checkpoint.identity, options.exclude or [], is_exact, scoring.names]
        shards = saved.with_name(f"shards-{from_first(short_hash(key))}")
        if settings.functions and not options.reuse and accelerator.is_main_process:
            discard(shards)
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

        classifier = load_predictor(self._settings, seed, accelerator)
        # Made now, so that a mistake in `exclude` is not found after hours of training.
        scorer_of(classifier.to(accelerator.device), self._settings)
        if self._settings.options.lora:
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

    def _encoded(self, classifier: Classifier) -> Examples:
        if self.examples is None:
            self.examples = classifier.encode_train(self._source.train, self._source.train_pixels)
            require_readable(self._task, self._settings.checkpoint.name, self.examples)
            if note := cuts_note(self.examples, "training row"):
                self._count_cuts(self.examples, note)
        return self.examples

    def _count_cuts(self, examples: Examples, note: str) -> None:
        """A text is scored by its start. A cut chat or question would mislead, and is left out."""
        name, fix = self._task.name, "Choose a predictor that reads more"
        fix += ", or raise --max-length." if self._settings.options.max_length else "."
        if isinstance(examples, AnswerExamples):
            self.rows = np.flatnonzero(~examples.cut_off)
            if not len(self.rows):
                raise HardBenchError(
                    f"Every row of {name} is over the limit of {examples.limit:,} tokens. {fix}"
                )
            note += " They get no score and no split."
            warnings.warn(f"{name}: {note} {fix}", HardBenchWarning, stacklevel=1)
        else:
            say(f"{name}: {note}")
        self.caveats.append(note)

    def _require_numbers(self, columns: Columns) -> None:
        for name, values in columns.items():
            if name in self._settings.functions and np.isnan(values).any():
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
        settings, model = self._settings, self._settings.checkpoint.name
        # Only its sums are kept, so that a large model is never in memory twice.
        other = _weight_sums(load_predictor(settings, seed + 1, self._accelerator))
        classifier = load_predictor(settings, seed, self._accelerator)
        if not np.array_equal(_weight_sums(classifier), other, equal_nan=True):
            warnings.warn(
                f"{model} has untrained weights, so with --epochs 0 its scores mean little. "
                f"Train it for an epoch, or give a model that was trained on {self._task.name}.",
                HardBenchWarning,
                stacklevel=1,
            )
        elif len(settings.seeds) > 1:
            raise HardBenchError(
                f"With --epochs 0, every seed gives the same {model}, so there is nothing to "
                "average. Give --predictors 1, or train for an epoch."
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
