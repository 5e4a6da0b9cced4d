"""How to score: what a user asks for, what a task keeps of its last run, and what scores record.

None of it needs PyTorch, which takes seconds to import, so a mistake is told at once.
"""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import JsonValue

from hard_bench.catalog import EPOCH_SCORES, FEWEST_EPOCHS, LOGIT_SCORES, SCORES, Task
from hard_bench.errors import HardBenchError
from hard_bench.kinds import kind_of, require_accuracy, token_limit
from hard_bench.models.names import (
    Checkpoint,
    is_pretrained,
    locate,
    require_model,
    require_pretrained,
)
from hard_bench.progress import say
from hard_bench.records.origin import ScoresOrigin, library_versions, short_hash
from hard_bench.records.recipe import Precision, Quantization, Recipe, RecipeOptions
from hard_bench.records.scores import PredictorFolder, ScoresHeader
from hard_bench.records.versioned import DamagedError
from hard_bench.records.workspace import Workspace
from hard_bench.regenerate.backend import Backend
from hard_bench.regenerate.own_data import tasks_to_regenerate
from hard_bench.regenerate.trial import trial_of
from hard_bench.selection import require_score_name
from hard_bench.sources import Source
from hard_bench.sources.own.options import OwnOptions
from hard_bench.splits.plan import SplitOptions, has_completions
from hard_bench.splits.tasks import find_task, within_reach

_BUILT_IN = (*SCORES, *LOGIT_SCORES, *EPOCH_SCORES)
_OF_THE_RECIPE = {"epochs", "batch_size", "learning_rate", "precision"}
_ASK_FOR_TRAINING = {"learning_rate", "pretrained"}
# Settings that leave each seed's predictor as it is.
_OF_SCORING = ("exclude", "functions", "scoring_precision", "predictors", "loss_only", "weights")
# An origin's fields that select rows or tell of the outcome, and the one that is hashed apart.
_NOT_OF_THE_WORK = ("k", "ranking", "caveats", "seed_agreement", "trained_identity", "settings")


@dataclass(frozen=True)
class ScoreOptions:
    """What a user says about scoring and selecting.

    What is None stays as it was for the task's local scores. If there are none, or `predictor` is
    given, it is the task's default, which is the paper's.
    """

    predictor: str | None = None
    pretrained: bool | None = None
    epochs: int | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    # Of training. By default it follows the launcher.
    precision: Precision | None = None
    scoring_precision: Precision | None = None
    lora: bool | None = None
    max_length: int | None = None
    exclude: Sequence[str] | None = None
    seed: int | None = None
    predictors: int | None = None
    loss_only: bool | None = None
    quantize: Quantization | Literal["none"] | None = None
    # It changes no score, so it is not kept, and a run may be resumed with or without it.
    shard: bool = False
    # Where the predictor runs, if not in this process. It is never kept for the next run.
    backend: Backend | None = None
    # Scores of the user's own, as file.py:name or module:name.
    functions: Sequence[str] = ()
    # Whether the user vouches that those functions are as they were in an earlier run.
    reuse: bool = False
    splits: SplitOptions = SplitOptions()

    @property
    def quantization(self) -> Quantization | None:
        return None if self.quantize == "none" else self.quantize

    def model_for(self, task: Task) -> str:
        return self.predictor or task.predictor.model

    def recipe_for(self, task: Task) -> Recipe:
        usual, rate = task.predictor, task.predictor.rate_for(self.model_for(task))
        # A classifier's head is new, but a language model can score an answer as it is.
        is_ready = not kind_of(task).has_classes and self.pretrained is not False
        epochs = 0 if is_ready and not (self.lora or self.learning_rate) else usual.epochs
        recipe = Recipe(epochs=epochs, batch_size=usual.batch_size, learning_rate=rate)
        chosen = RecipeOptions(self.epochs, self.batch_size, self.learning_rate, self.precision)
        return chosen.applied_to(recipe, bool(self.lora))


@dataclass(frozen=True)
class PredictorSettings:
    """All that decides one task's scores, beside its rows."""

    task: Task
    checkpoint: Checkpoint
    recipe: Recipe
    options: ScoreOptions
    # The user's scores, loaded, by name.
    functions: Mapping[str, Callable[..., Any]] = field(default_factory=dict)

    @classmethod
    def of(cls, task: Task, options: ScoreOptions) -> Self:
        """Settles which weights the predictor's name stands for, once for the whole run."""
        from hard_bench.training.processes import launcher_precision

        checkpoint = locate(options.model_for(task), task, options.pretrained)
        precision = options.precision or launcher_precision()
        recipe = options.recipe_for(task).overridden(precision=precision)
        return cls(task, checkpoint, recipe, options)

    @property
    def precision(self) -> Precision:
        """That of scoring. The recipe has that of training."""
        return self.options.scoring_precision or "float32"

    @property
    def seeds(self) -> range:
        first = self.options.seed or 0
        return range(first, first + (self.options.predictors or 1))

    def origin(self, source: Source) -> ScoresOrigin:
        """What the scores will record of how they were made."""
        from hard_bench.models.adapters import LORA_RANK

        options, count = self.options, len(self.seeds)
        recipe = self.recipe.model_dump(include={"epochs"} if options.backend else _OF_THE_RECIPE)
        is_halved = self.precision == "bfloat16" and self.checkpoint.library == "transformers"
        where_used: dict[str, JsonValue] = {
            "scoring_precision": None if options.backend else self.precision,
            "weights": options.quantization or ("bfloat16" if is_halved else None),
            "quantize": options.quantization,
            "lora_rank": options.lora and LORA_RANK,
            "loss_only": options.loss_only,
            "functions": list(self.functions),
        }
        described: dict[str, JsonValue] = {
            "pretrained": is_pretrained(self.checkpoint.name, options.pretrained),
            **recipe,
            "max_length": token_limit(self.task, options.max_length),
            "exclude": list(options.exclude or ()),
            **{name: value for name, value in where_used.items() if value},
        }
        caveats, ranking = [], options.splits.ranking or "like-length"
        if limit := self.task.limit:
            described["limit"] = limit
            caveats.append(f"This is a trial on at most {limit:,} rows, not the whole dataset.")
        if options.backend:
            described |= options.backend.described()
            caveats.append(f"The back end {options.backend.name} chose the weights and precision.")
        if count > 1:
            described["predictors"] = count
            caveats.append(f"Each score is a row's mean rank over {count} predictors, from 0 to 1.")
        return ScoresOrigin(
            edition="local",
            predictor=self.checkpoint.label,
            predictor_identity=self.checkpoint.identity,
            source_rows=len(source.train),
            source_fingerprint=source.fingerprint,
            order="order verified",
            k=options.splits.k_for(source, self.task.k),
            seed=self.seeds[0],
            caveats=tuple(caveats),
            settings=described,
            versions=library_versions(),
            ranking=ranking if has_completions(self.task) else None,
        )


def work_key(origin: ScoresOrigin, *without: str) -> str:
    """A hash of all that decides the scores, so that other work is never resumed into.

    `without` names fields and settings that are to make no difference.
    """
    # Earlier releases did not record float32.
    settings = {"scoring_precision": "float32", **origin.settings}
    settings = {name: value for name, value in settings.items() if name not in without}
    return short_hash([origin.model_dump(exclude={*_NOT_OF_THE_WORK, *without}), settings])


def training_key(origin: ScoresOrigin, task: Task) -> str:
    """A hash of all that decides a predictor, so that other scoring can use that one."""
    shape = task.model_dump(include={"labels", "image"})
    return short_hash([work_key(origin, *_OF_SCORING), shape])


def score_name(text: str) -> str:
    """The name in a config of what `--score` was given. An underscore is what parts that name."""
    return text.rpartition(":")[2].replace("_", "").lower()


def score_file(text: str) -> Path | None:
    """The file of a score that is given as file.py:name."""
    place = text.rpartition(":")[0]
    return Path(place).expanduser().absolute() if place.endswith(".py") else None


def extra_scores(asked: Sequence[str]) -> list[str]:
    """The names of the configs that `--score` adds to the standard ones."""
    names: list[str] = []
    for text in asked:
        name, path = score_name(text), score_file(text)
        if ":" in text:
            if path and not path.is_file():
                raise HardBenchError(f"There is no file {path}. Check the path in --score {text}.")
            require_score_name(name)
            if name in (*_BUILT_IN, *names):
                raise HardBenchError(f"There is already a score {name}. Rename the one in {text}.")
        elif name not in _BUILT_IN:
            raise HardBenchError(
                f"There is no score {text!r}. Choose from {', '.join(_BUILT_IN)}, "
                "or give a function of yours as file.py:name or module:name."
            )
        if name not in (*SCORES, *names):
            names.append(name)
    return names


@dataclass(frozen=True)
class Request:
    """The tasks to regenerate, and each one's options by its name."""

    tasks: list[Task]
    options: dict[str, ScoreOptions]
    # The SOURCE arguments, with each path and Hub id replaced by its task's name.
    names: list[str]


def checked_request(
    workspace: Workspace, sources: Sequence[str], reading: OwnOptions, scoring: ScoreOptions
) -> Request:
    """Finds or imports the tasks, and refuses options that do not suit one of them."""
    tasks, names = tasks_to_regenerate(workspace, sources, reading)
    if reading.limit:
        tasks = within_reach([task for task in tasks if sources or not task.limit], names)
    chosen, options = [], {}
    for task in tasks:
        try:
            own = _with_stored(workspace, task, scoring, reading.replace)
        except _LostPredictorError as error:
            if sources and len(tasks) == 1:
                raise
            say(f"Left as it is: {error}")
            continue
        if reading.limit and reading.limit != task.limit:
            # It is scored as the whole task would be.
            own = replace(own, max_length=token_limit(task, own.max_length))
            task = trial_of(workspace, task, reading.limit)
            own = replace(own, splits=replace(own.splits, k=scoring.splits.k or task.k))
        _require_suitable(task, own)
        chosen.append(task)
        options[task.name] = own
    return Request(chosen, options, names)


class _LostPredictorError(HardBenchError):
    """The local scores came from a folder that cannot be found, or from a back end."""


def _with_stored(
    workspace: Workspace, task: Task, given: ScoreOptions, is_other_data: bool
) -> ScoreOptions:
    """The given options, and for the others what the user had chosen before."""
    header = ScoresHeader.peek(workspace.scores_path(task.name, "local"))
    if is_other_data or not header:
        return replace(given, splits=replace(given.splits, k=given.splits.k or task.k))
    # A default is no choice. That of a user's task follows its data, which may have changed.
    scored, k = task, header.origin.k
    with suppress(DamagedError):
        if active := workspace.record(task.name):
            scored = find_task(workspace, task.name)
            k = active.k if active.edition == "local" else k
    splits = replace(given.splits, k=given.splits.k or (task.k if k == scored.k else k))
    chosen = {name: value for name, value in vars(given).items() if value is not None}
    stored = given if given.predictor else _stored_options(workspace, scored, header.origin)
    return replace(replace(stored, **chosen), splits=splits)


def _stored_options(workspace: Workspace, task: Task, origin: ScoresOrigin) -> ScoreOptions:
    """The options that give scores of this origin, without those that are the task's defaults."""
    had: dict[str, Any] = dict(origin.settings)
    model = _stored_predictor(workspace, task, origin)
    options = ScoreOptions(
        predictor=None if model == task.predictor.model else model,
        scoring_precision=had.get("scoring_precision"),
        lora="lora_rank" in had,
        exclude=had.get("exclude"),
        seed=origin.seed,
        predictors=had.get("predictors"),
        loss_only=had.get("loss_only"),
        quantize=had.get("quantize"),
    )
    usual = options.recipe_for(task).model_dump(include=_OF_THE_RECIPE)
    usual["pretrained"] = is_pretrained(model, None)
    # Scores with no identity are from a release that gave every task one of these limits.
    former_limit = 256 if kind_of(task).has_classes else 2048
    usual["max_length"] = token_limit(task, None) if origin.predictor_identity else former_limit
    chosen = {name: had[name] for name in had.keys() & usual if had[name] != usual[name]}
    if not kind_of(task).has_classes:
        # Whether a language model is trained follows from its other options, which may change.
        # That release trained it unasked.
        unasked = (0, None) if origin.predictor_identity else (0, None, task.predictor.epochs)
        is_plain = had.get("epochs") in unasked and not chosen.keys() & _ASK_FOR_TRAINING
        chosen["epochs"] = None if is_plain else had.get("epochs")
    return replace(options, **chosen)


def _stored_predictor(workspace: Workspace, task: Task, origin: ScoresOrigin) -> str:
    """What `--predictor` was. The label of a folder holds its name and a hash, but no path."""
    label, build = origin.predictor, workspace.command("build", task.name)
    if backend := origin.settings.get("backend"):
        raise _LostPredictorError(
            f"{task.name} was scored through {backend}, whose arguments are not stored, as they "
            f"may hold a key. Give --predictor, --backend {backend} and --model-args as before. "
            f"To select from the stored scores, run: {build}"
        )
    if not re.fullmatch("[^/]+@[0-9a-f]{8}", label):
        return label
    path = workspace.predictor_folder_path(task.name)
    folder = PredictorFolder.read(path) if path.is_file() else None
    if folder and folder.label == label and folder.path.is_dir():
        # Training from the kept predictor replaces it, so the weights that it began with are gone.
        is_kept = folder.path.resolve() == workspace.predictor_dir(task.name).resolve()
        if not (is_kept and origin.settings.get("epochs")):
            return str(folder.path)
    raise _LostPredictorError(
        f"{task.name} was scored with a folder {label.rpartition('@')[0]}, which is gone, was "
        "replaced, or was never noted. To score it again, give --predictor and its settings. To "
        f"select from the stored scores, run: {build}"
    )


def _require_suitable(task: Task, options: ScoreOptions) -> None:
    model, epochs = options.model_for(task), options.recipe_for(task).epochs
    require_model(model, task)
    options.splits.require_suitable(task)
    if options.backend:
        _require_servable(task, options)
    for name in options.splits.extra_splits or ():
        require_accuracy(task, f"--score {name}")
        if name in EPOCH_SCORES and epochs < FEWEST_EPOCHS:
            raise HardBenchError(
                f"The score {name} follows each row over several epochs, but {task.name}'s "
                f"predictor would train for {epochs}. Add --epochs {FEWEST_EPOCHS}, or more."
            )
    if options.lora:
        if not epochs:
            raise HardBenchError(
                "--lora is a way to train, and --epochs 0 trains nothing. "
                "Give --no-lora, or --epochs 1."
            )
        require_pretrained(model, task, options.pretrained, "lora", "--lora")


def _require_servable(task: Task, options: ScoreOptions) -> None:
    if kind_of(task).has_classes:
        raise HardBenchError(
            f"--backend scores a language model's answers, and {task.name} has "
            f"{kind_of(task).plural} with class labels. Leave it out."
        )
    local = {
        "--epochs": options.epochs,
        "--lora": options.lora,
        "--learning-rate": options.learning_rate,
        "--no-pretrained": options.pretrained is False,
        "--no-loss-only": not options.loss_only,
        "--precision": options.precision,
        "--exclude": options.exclude,
        "--quantize": options.quantization,
        "--shard": options.shard,
    }
    if given := [flag for flag, value in local.items() if value]:
        raise HardBenchError(f"A back end gives only its model's losses. Leave out {given[0]}.")
    if int(os.environ.get("WORLD_SIZE", "1")) > 1:
        raise HardBenchError(
            "--backend needs only one process, so start it without a launcher. To send several "
            "requests at once, add num_concurrent=8 to --model-args."
        )
