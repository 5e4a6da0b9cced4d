"""Training predictors and scoring a source with them. An interrupted call goes on where it was."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import chain, combinations
from pathlib import Path

import numpy as np
from accelerate import Accelerator
from numpy.typing import NDArray

from hard_bench.catalog import FEWEST_EPOCHS, Task
from hard_bench.catalog.task import OWN
from hard_bench.errors import HardBenchError, warn
from hard_bench.kinds import Examples, kind_of
from hard_bench.kinds.answers import AnswerExamples
from hard_bench.kinds.text_classes import TextExamples
from hard_bench.kinds.tokens import cuts_note
from hard_bench.models.adapters import LORA_RANK, add_lora
from hard_bench.models.classifier import Classifier
from hard_bench.models.loading import load_classifier
from hard_bench.models.names import locate
from hard_bench.progress import say
from hard_bench.records.files import discard, read_arrays, remove_drafts, replacing, write_arrays
from hard_bench.records.origin import SeedAgreement, short_hash
from hard_bench.records.scores import Scores
from hard_bench.regenerate.score_rows import Scoring, score_rows
from hard_bench.regenerate.settings import PredictorSettings, ScoreOptions
from hard_bench.scoring import Scorer
from hard_bench.scoring.difficulty import FROM_LOGITS, Dynamics
from hard_bench.selection.per_label import Ints, hardest_per_label, overlap, require_numbers
from hard_bench.sources import Source
from hard_bench.training.loop import Job, fit
from hard_bench.training.memory import token_budget
from hard_bench.training.processes import from_first, require_shared

Columns = dict[str, NDArray[np.float64]]
_MULTILINGUAL_MODEL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"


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


def _scorer(classifier: Classifier, options: ScoreOptions) -> Scorer:
    return Scorer(classifier, options.exclude or (), options.scoring_precision or "float32")


def scoring_of(classifier: Classifier, examples: Examples, settings: PredictorSettings) -> Scoring:
    from_logits = FROM_LOGITS if kind_of(settings.task).has_accuracy else {}
    scorer, device = _scorer(classifier, settings.options), next(classifier.parameters()).device
    tokens = token_budget(classifier, examples, device)
    return Scoring(scorer, {**from_logits, **settings.functions}, tokens)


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
    columns, agreement = next(tables), None
    rows, examples = predictors.rows, predictors.examples
    _warn_if_unlearned(source.task, source.labels, columns["loss"])
    if len(settings.seeds) > 1:
        columns, agreement = average_ranks(chain([columns], tables), source.labels[rows], origin.k)
    caveats = (*origin.caveats, *predictors.caveats)
    origin = origin.model_copy(update={"caveats": caveats, "seed_agreement": agreement})
    if not isinstance(examples, AnswerExamples):
        return Scores.of(origin, source.labels, columns)
    whole = {name: np.ma.array(np.zeros(len(source.train)), mask=True) for name in columns}
    for name, values in columns.items():
        whole[name][rows] = values
    scores = Scores.of(origin, source.labels, whole)
    return scores.with_lengths(examples.prompt_tokens, examples.answer_tokens)


@dataclass
class _Predictors:
    """Trains one predictor for each seed, and scores with it. They share the encoded rows."""

    source: Source
    settings: PredictorSettings
    folder: Path
    accelerator: Accelerator
    # Known once a predictor is loaded. `rows` are those that get a score.
    examples: Examples | None = None
    rows: Ints = field(init=False)
    caveats: tuple[str, ...] = ()

    def scores(self, seed: int) -> Columns:
        """Each score, for each of `rows`."""
        settings, accelerator, options = self.settings, self.accelerator, self.settings.options
        saved = saved_predictor(self.folder, seed)
        if len(settings.seeds) > 1:
            place = f"{settings.seeds.index(seed) + 1} of {len(settings.seeds)}"
            say(f"{settings.task.name}: predictor {place}, with seed {seed}.")
        if settings.recipe.epochs:
            over_epochs = self._train(seed, saved)
            # Every process scores with the very weights that are kept, batch norm's statistics too.
            classifier = load_predictor(settings, seed, accelerator, saved)
        else:
            over_epochs, classifier = {}, _as_it_is(settings, seed, accelerator)

        examples = self._encoded(classifier)
        scoring = scoring_of(classifier.to(accelerator.device), examples, settings)
        is_exact = options.scoring_precision != "bfloat16"
        key = [classifier.checkpoint.identity, options.exclude or [], is_exact, scoring.names]
        shards = saved.with_name(f"shards-{from_first(short_hash(key))}")
        if settings.functions and not options.reuse and accelerator.is_main_process:
            discard(shards)
        found = score_rows(scoring, examples, self.source, shards, accelerator, self.rows)
        columns = {name: values[self.rows] for name, values in (found | over_epochs).items()}
        for name, values in columns.items():
            if name in settings.functions and np.isnan(values).any():
                raise HardBenchError(
                    f"The score {name} is NaN for row {self.rows[np.isnan(values).argmax()]}, so "
                    "the rows cannot be ranked. Mend the function and run the command "
                    "again: the predictor is kept."
                )
            require_numbers(values, self.rows)
        return columns

    def _train(self, seed: int, saved: Path) -> Columns:
        """Trains and saves a predictor, unless that is done. Gives its scores over the epochs."""
        settings, accelerator, task = self.settings, self.accelerator, self.settings.task
        checkpoint, kept = saved.with_name("checkpoint.safetensors"), saved.with_name("epochs.npz")
        trained = accelerator.is_main_process and saved.is_dir()
        if (over_epochs := from_first(read_arrays(kept) if trained else None)) is not None:
            say(f"{task.name}: the predictor is already trained.")
            return over_epochs

        classifier = load_predictor(settings, seed, accelerator)
        # Made now, so that a mistake in the settings is not found after hours of training.
        _scorer(classifier.to(accelerator.device), settings.options)
        if settings.options.lora:
            add_lora(classifier, LORA_RANK, seed)
        watching = kind_of(task).has_accuracy and settings.recipe.epochs >= FEWEST_EPOCHS
        dynamics = Dynamics(len(self.source.train), accelerator.device) if watching else None
        job = Job(
            self._encoded(classifier),
            self.source.targets,
            len(kind_of(task).outputs(task)),
            settings.recipe,
            seed,
            name=f"Training {task.name}'s predictor",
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
            checkpoint.unlink(missing_ok=True)
        accelerator.wait_for_everyone()
        return over_epochs

    def _encoded(self, classifier: Classifier) -> Examples:
        """The training rows, encoded once. A cut answer would mislead, so it gets no score."""
        if self.examples is not None:
            return self.examples
        source, name = self.source, self.source.task.name
        self.examples = examples = classifier.encode_train(source.train, source.train_pixels)
        self.rows = np.arange(len(source.train))
        if isinstance(examples, TextExamples):
            _require_readable(source.task, self.settings.checkpoint.name, examples.unknown_share)
        if not (note := cuts_note(examples, "training row")):
            return examples
        if isinstance(examples, AnswerExamples):
            self.rows, fix = np.flatnonzero(~examples.cut_off), "Choose a predictor that reads more"
            fix += ", or raise --max-length." if self.settings.options.max_length else "."
            if not len(self.rows):
                raise HardBenchError(
                    f"Every row of {name} is over the limit of {examples.limit:,} tokens. {fix}"
                )
            note += " They get no score and no split."
            warn(f"{name}: {note} {fix}")
        else:
            say(f"{name}: {note}")
        self.caveats = (note,)
        return examples


def _as_it_is(settings: PredictorSettings, seed: int, accelerator: Accelerator) -> Classifier:
    """Loads a predictor that is not trained here, and checks that it was trained before."""
    model = settings.checkpoint.name
    # Only its sums are kept, so that a large model is never in memory twice.
    other = load_predictor(settings, seed + 1, accelerator).checksum()
    classifier = load_predictor(settings, seed, accelerator)
    classifier.require_own_labels(settings.task)
    if classifier.checksum() != other:
        warn(
            f"{model} has untrained weights, so with --epochs 0 its scores mean little. "
            f"Train it for an epoch, or give a model that was trained on {settings.task.name}."
        )
    elif len(settings.seeds) > 1:
        raise HardBenchError(
            f"With --epochs 0, every seed gives the same {model}, so there is nothing to "
            "average. Give --predictors 1, or train for an epoch."
        )
    return classifier


def _require_readable(task: Task, model: str, unknown_share: float) -> None:
    """Warns of a predictor that knows few of a user's words. The default one is refused."""
    if task.family != OWN or unknown_share <= 0.2:
        return
    message = (
        f"{model} cannot read {task.name}: {unknown_share:.0%} of the tokens are unknown to it. "
        f"For texts that are not in English, use: --predictor {_MULTILINGUAL_MODEL}"
    )
    if model == task.predictor.model and unknown_share > 0.5:
        raise HardBenchError(message)
    warn(message)


def _warn_if_unlearned(task: Task, labels: Ints, losses: NDArray[np.float64]) -> None:
    """Warns if the predictor of a user's task does little better than guessing.

    The paper's settings are known to work on its tasks. On a user's data, none are.
    """
    if task.family != OWN or not kind_of(task).has_classes:
        return
    shares = np.unique(labels, return_counts=True)[1] / len(labels)
    loss, guessing = losses.mean(), -(shares * np.log(shares)).sum()
    if loss > 0.9 * guessing:
        warn(
            f"The predictor learned little of {task.name}: its mean loss is {loss:.2f}, and "
            f"guessing gives {guessing:.2f}. So the splits may be no harder than random ones. "
            "Raise --epochs or --learning-rate, or choose another --predictor."
        )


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
