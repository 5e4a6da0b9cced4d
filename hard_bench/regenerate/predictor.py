"""Training predictors and scoring a source with them. An interrupted call goes on where it was."""

from collections.abc import Iterable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import cache, partial
from itertools import chain, combinations
from pathlib import Path
from typing import Final, cast

import numpy as np
import pyarrow as pa
from accelerate import Accelerator
from numpy.typing import NDArray

from hard_bench.catalog import FEWEST_EPOCHS, Task
from hard_bench.catalog.task import OWN
from hard_bench.errors import HardBenchError, warn
from hard_bench.kinds import Examples, kind_of
from hard_bench.kinds.answers import AnswerExamples
from hard_bench.kinds.text_classes import TextExamples
from hard_bench.kinds.tokens import cuts_note, refusal_notes
from hard_bench.models.adapters import LORA_RANK, add_lora, predictor_saver
from hard_bench.models.classifier import Classifier
from hard_bench.models.loading import load_classifier
from hard_bench.models.names import locate
from hard_bench.models.weights import WeightOptions
from hard_bench.progress import say
from hard_bench.records.files import discard, read_arrays, remove_drafts, replacing, write_arrays
from hard_bench.records.origin import SeedAgreement, short_hash
from hard_bench.records.scores import IFD, Scores
from hard_bench.regenerate.score_rows import BatchScorer, Scoring, score_rows
from hard_bench.regenerate.settings import PredictorSettings
from hard_bench.scoring import LossScorer, Scorer
from hard_bench.scoring.difficulty import FROM_LOGITS, Dynamics
from hard_bench.selection.per_label import (
    Ints,
    among_like_lengths,
    hardest_per_label,
    overlap,
    require_numbers,
)
from hard_bench.sources import Source
from hard_bench.sources.row_origins import row_origins
from hard_bench.training.loop import Job, fit
from hard_bench.training.memory import activation_room, token_budget
from hard_bench.training.processes import from_first, launcher_shards, require_shared

Columns = dict[str, NDArray[np.float64]]
# What a back end may work on at once, and what is asked again if it fails.
_TOKENS_PER_SERVED_BATCH = 16384
_UNSCORED = "They get no score and no split."
_MULTILINGUAL_MODEL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"


def saved_predictor(folder: Path, seed: int) -> Path:
    return folder / f"seed-{seed}" / "predictor"


@dataclass
class Predictors:
    """Trains one predictor for each seed, and scores with it.

    They share the encoded rows, and only one is in memory at a time. Unfinished work and the
    trained predictors stay in `folder`, which the caller has named after the data and the settings,
    and has locked. All processes must make the same calls.
    """

    source: Source
    settings: PredictorSettings
    folder: Path
    accelerator: Accelerator
    # Known once a predictor is loaded. `rows` are those that get a score.
    examples: Examples | None = None
    rows: Ints = field(init=False)
    caveats: tuple[str, ...] = ()
    # The model in memory. It has a key, its seed and folder, unless training will change it.
    _model: Classifier | None = None
    _model_key: tuple[int, Path | None] | None = None
    _scorer: Scorer | None = None

    def scores(self) -> Scores:
        """Every score for every training row."""
        source, settings = self.source, self.settings
        self._prepare_folder()
        origin, tables = settings.origin(source), map(self._columns, settings.seeds)
        columns = next(tables)
        rows, examples = self.rows, self.examples
        covered = self._what_the_norm_covers() if "gradnorm" in columns else []
        found: dict[str, object] = {}
        _warn_if_unlearned(source.task, source.labels, columns["loss"])
        if settings.recipe.epochs:
            found["trained_identity"] = self._loaded().checkpoint.identity
        if len(settings.seeds) > 1:
            lengths = None
            if isinstance(examples, AnswerExamples) and origin.ranking == "like-length":
                lengths = examples.answer_tokens[rows]
            columns, found["seed_agreement"] = average_ranks(
                chain([columns], tables), source.labels[rows], origin.k, lengths
            )
        caveats = (*origin.caveats, *self.caveats, *covered)
        origin = origin.model_copy(update={"caveats": caveats, **found})
        if not isinstance(examples, AnswerExamples):
            return Scores.of(origin, source.labels, columns)
        whole = {name: self._for_all_rows(values) for name, values in columns.items()}
        scores = Scores.of(origin, source.labels, whole)
        return scores.with_lengths(examples.prompt_tokens, examples.answer_tokens)

    def with_ifd(self, scores: Scores, trained: Path | None) -> Scores:
        """Adds each answer's perplexity after its prompt, over its perplexity alone.

        Both are the first predictor's, which lies in `trained` if it was trained here.
        """
        self._prepare_folder()
        classifier = self.load(self.settings.seeds[0], trained)
        examples = self._encoded(classifier)
        assert isinstance(examples, AnswerExamples)

        def losses(rows: Examples, name: str, title: str) -> NDArray[np.float64]:
            scoring, stem = self.scoring(rows, only_losses=True), self.folder / IFD / name
            return self._scored(scoring, rows, stem, title)["loss"]

        if len(self.settings.seeds) > 1:  # Then the stored losses are ranks.
            prompted = losses(examples, "prompted", "Scoring the answers")
        else:
            prompted = scores.values("loss")[self.rows]
        alone = losses(examples.alone(), "alone", "Scoring the answers alone")
        require_numbers(alone, self.rows)
        ifd = pa.array(self._for_all_rows(np.exp(prompted - alone)))
        return replace(scores, table=scores.table.append_column(IFD, ifd))

    def load(self, seed: int, saved: Path | None = None) -> Classifier:
        """The model that a predictor starts from, or else the trained one in `saved`.

        The last one is used again if it is the same, and was not loaded to be trained. If not, it
        is let go first.
        """
        if self._model_key == (seed, saved):
            return self._loaded()
        self.close()
        self._model = _load(self.settings, seed, saved, self.accelerator)
        if saved or not self.settings.recipe.epochs:
            self._model_key = seed, saved
        return self._model

    def close(self) -> None:
        """Lets go of the model."""
        self._model = self._model_key = self._scorer = None

    def add_adapters(self, seed: int) -> None:
        """Readies the model for --lora. A quantised one was loaded with its adapters."""
        if self.settings.options.lora and not self._loaded().is_quantized:
            add_lora(self._loaded(), LORA_RANK, seed)

    def scoring(self, examples: Examples, only_losses: bool = False) -> Scoring:
        """Scores batches of these examples with the model that was loaded last."""
        settings, model = self.settings, self._loaded()
        built_in = FROM_LOGITS if kind_of(settings.task).has_accuracy else {}
        from_logits = {} if only_losses else {**built_in, **settings.functions}
        if settings.options.backend:
            return Scoring(cast(BatchScorer, model.scorer), from_logits, _TOKENS_PER_SERVED_BATCH)
        scorer = self._scorer_for(only_losses)
        lean = "gradnorm" in scorer.names and not kind_of(settings.task).has_classes
        tokens = token_budget(model, examples, self.accelerator.device, lean)
        return Scoring(scorer, from_logits, tokens)

    def _scorer_for(self, only_losses: bool = False) -> Scorer | LossScorer:
        options, model, precision = self.settings.options, self._loaded(), self.settings.precision
        if only_losses or options.loss_only:
            return LossScorer(model, precision)
        lean = not kind_of(self.settings.task).has_classes
        room = activation_room(model, self.accelerator.device, lean)
        # It is kept, because its first batch is checked at some cost.
        self._scorer = self._scorer or Scorer(model, options.exclude or (), precision, room)
        return self._scorer

    def _loaded(self) -> Classifier:
        assert self._model is not None
        return self._model

    def _what_the_norm_covers(self) -> list[str]:
        if self._loaded().is_quantized:
            return ["The gradient norm covers only the LoRA adapters, as the rest is quantised."]
        if self.settings.options.lora:
            return ["The gradient norm covers the whole model, with its LoRA adapters merged in."]
        return []

    def _prepare_folder(self) -> None:
        if self.accelerator.is_main_process:
            remove_drafts(self.folder)
        require_shared(self.folder, self.accelerator)

    def _for_all_rows(self, values: NDArray[np.float64]) -> np.ma.MaskedArray:
        whole = np.ma.array(np.zeros(len(self.source.train)), mask=True)
        whole[self.rows] = values
        return whole

    def _columns(self, seed: int) -> Columns:
        """One predictor's scores, for each of `rows`."""
        settings, saved = self.settings, saved_predictor(self.folder, seed)
        if len(settings.seeds) > 1:
            place = f"{settings.seeds.index(seed) + 1} of {len(settings.seeds)}"
            say(f"{settings.task.name}: predictor {place}, with seed {seed}.")
        if settings.recipe.epochs:
            over_epochs = self._train(seed, saved)
            # Every process scores with the very weights that are kept, batch norm's statistics too.
            classifier = self.load(seed, saved)
        else:
            over_epochs, classifier = {}, self.load(seed)
            _require_trained(classifier, settings)

        examples = self._encoded(classifier)
        columns = self._scored(self.scoring(examples), examples, saved.with_name("shards"))
        columns |= {name: values[self.rows] for name, values in over_epochs.items()}
        for name, values in columns.items():
            if name in settings.functions and np.isnan(values).any():
                raise HardBenchError(
                    f"The score {name} is NaN for row {self.rows[np.isnan(values).argmax()]}, so "
                    "the rows cannot be ranked. Mend the function and run the command "
                    "again: the predictor is kept."
                )
            require_numbers(values, self.rows)
        return columns

    def _scored(
        self, scoring: Scoring, examples: Examples, stem: Path, title: str | None = None
    ) -> Columns:
        """Scores `rows`, in shards that are named by `stem` and by all that decides them."""
        options, accelerator = self.settings.options, self.accelerator
        identity = self._loaded().checkpoint.identity
        key = [identity, options.exclude or [], self.settings.precision, scoring.names]
        shards = stem.with_name(f"{stem.name}-{from_first(short_hash(key))}")
        has_functions = not self.settings.functions.keys().isdisjoint(scoring.names)
        if has_functions and not options.reuse and accelerator.is_main_process:
            discard(shards)
        found = score_rows(scoring, examples, self.source, shards, accelerator, self.rows, title)
        return {name: values[self.rows] for name, values in found.items()}

    def _train(self, seed: int, saved: Path) -> Columns:
        """Trains and saves a predictor, unless that is done. Gives its scores over the epochs."""
        settings, accelerator, task = self.settings, self.accelerator, self.settings.task
        checkpoint, kept = saved.with_name("checkpoint.safetensors"), saved.with_name("epochs.npz")
        trained = accelerator.is_main_process and saved.is_dir()
        if (over_epochs := from_first(read_arrays(kept) if trained else None)) is not None:
            say(f"{task.name}: the predictor is already trained.")
            return over_epochs

        classifier = self.load(seed)
        # Made now, so that a mistake in the settings is not found after hours of training.
        self._scorer_for()
        self.add_adapters(seed)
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
        save = predictor_saver(classifier)
        if accelerator.is_main_process:
            # First, so that a new predictor is never found beside an earlier one's.
            write_arrays(kept, over_epochs)
            with replacing(saved) as draft:
                save(draft)
            checkpoint.unlink(missing_ok=True)
        accelerator.wait_for_everyone()
        return over_epochs

    def _encoded(self, classifier: Classifier) -> Examples:
        """The training rows, encoded once. A cut answer would mislead, so it gets no score."""
        if self.examples is not None:
            return self.examples
        source, name = self.source, self.source.task.name
        self.examples = examples = classifier.encode_train(source.train, source.train_pixels)
        if isinstance(examples, AnswerExamples):
            self.rows, self.caveats = examples.whole, self._tell_of_unscored(examples)
            return examples
        self.rows = np.arange(len(source.train))
        if isinstance(examples, TextExamples):
            _require_readable(source.task, self.settings.checkpoint.name, examples.unknown_share)
        if note := cuts_note(examples, "training row"):
            say(f"{name}: {note}")
            self.caveats = (note,)
        return examples

    def _tell_of_unscored(self, examples: AnswerExamples) -> tuple[str, ...]:
        """Says which rows get no score, where they are and why. Gives that as caveats."""
        name, origins = self.source.task.name, cache(partial(row_origins, self.source))

        def place(row: int) -> str:
            return origins().place(row) or f"row {row}"

        fixes = dict.fromkeys(refusal_notes(examples, place), "Mend them, or change --predictor.")
        if note := cuts_note(examples, "training row"):
            first = place(int(examples.cut_off.argmax()))
            also = ", or raise --max-length" if self.settings.options.max_length else ""
            fixes[note] = f"The first is {first}. Choose a predictor that reads more{also}."
        if not len(examples.whole):
            causes = " ".join(chain.from_iterable(fixes.items()))
            raise HardBenchError(f"No row of {name} can be scored. {causes}")
        for note in examples.notes:
            say(f"{name}: {note}")
        for note, fix in fixes.items():
            warn(f"{name}: {note} {_UNSCORED} {fix}")
        return (*examples.notes, *(f"{note} {_UNSCORED}" for note in fixes))


def _load(
    settings: PredictorSettings, seed: int, saved: Path | None, accelerator: Accelerator
) -> Classifier:
    task, options, model = settings.task, settings.options, settings.checkpoint
    if options.backend:
        from hard_bench.regenerate.served import ServedModel

        return ServedModel(options.backend, model, task, options.max_length)
    precision, pretrained = settings.precision, options.pretrained
    shard = (options.shard or launcher_shards()) and accelerator.num_processes > 1
    weights = WeightOptions(precision, options.quantization, shard, norms=not options.loss_only)
    if saved:
        model, pretrained = locate(str(saved), task), True
    elif settings.recipe.epochs:
        training: Final = "lora" if options.lora else "full"
        weights = replace(weights, precision=settings.recipe.precision, training=training)
    # One process downloads the model for its machine, but a model is split by all at once.
    with nullcontext() if shard else accelerator.local_main_process_first():
        classifier = load_classifier(model, task, seed, pretrained, options.max_length, weights)
    classifier.to(accelerator.device)
    if classifier.is_quantized and weights.training == "lora":
        add_lora(classifier, LORA_RANK, seed)
    return classifier


def _require_trained(classifier: Classifier, settings: PredictorSettings) -> None:
    """Checks that a predictor which is not trained here was trained before."""
    model = settings.checkpoint.name
    classifier.require_own_labels(settings.task)
    if classifier.has_untrained_weights:
        warn(
            f"{model} has untrained weights, so with --epochs 0 its scores mean little. "
            f"Train it for an epoch, or give a model that was trained on {settings.task.name}."
        )
    elif len(settings.seeds) > 1:
        raise HardBenchError(
            f"Without training, every seed gives the same {model}, so there is nothing to "
            "average. Give --predictors 1, or --epochs 1."
        )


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
    tables: Iterable[Mapping[str, NDArray]], labels: Ints, k: int, lengths: Ints | None = None
) -> tuple[Columns, SeedAgreement]:
    """Each score's mean rank in (0, 1], over two or more tables. It holds one at a time.

    With `lengths`, the splits that are compared rank each row among those of like length.
    """
    from scipy.stats import rankdata

    # Ranks are whole or halves, so their sums are exact, and so are ties.
    totals: Columns = {}
    splits: dict[str, list[Ints]] = {}
    for table in tables:
        for name, values in table.items():
            totals[name] = totals.get(name, 0) + rankdata(values)
            ranked = values if lengths is None else among_like_lengths(values, lengths)
            splits.setdefault(name, []).append(hardest_per_label(ranked, labels, k))
    shared = {
        name: float(np.mean([overlap(*pair) for pair in combinations(chosen, 2)]))
        for name, chosen in splits.items()
    }
    means = {name: total / (len(splits[name]) * len(labels)) for name, total in totals.items()}
    return means, SeedAgreement(k=k, overlap=shared)
