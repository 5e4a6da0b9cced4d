"""From a command's flags to the settings that all rounds of one version share."""

import warnings
from dataclasses import dataclass, replace
from statistics import median_low

from accelerate import Accelerator

from hard_bench.catalog import Task
from hard_bench.errors import HardBenchError, HardBenchWarning
from hard_bench.experiments.model_runs import TrainSettings
from hard_bench.kinds import token_limit
from hard_bench.models import is_pretrained, model_label
from hard_bench.records.origin import ScoresOrigin
from hard_bench.records.recipe import Precision
from hard_bench.records.splits import RoundSettings, TaskRecord

_USUAL_SEEDS = 3
# Rounds that empty a label have nothing left to choose from, and equal their random control.
_ROUNDS_IN_A_LABEL = 10


@dataclass(frozen=True)
class RoundOptions:
    """The flags of `hard-bench rounds`.

    None stands for the setting of the rounds so far, or else for the default.
    """

    model: str | None = None
    k: int | None = None
    seed: int | None = None
    seeds: int | None = None
    epochs: int | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    max_length: int | None = None
    pretrained: bool | None = None
    precision: Precision | None = None


def new_settings(
    flags: RoundOptions, task: Task, record: TaskRecord, accelerator: Accelerator
) -> RoundSettings:
    """The settings of a new version of a task's rounds."""
    if flags.model is None:
        flags = _with_the_tasks_predictor(flags, task, record.origin)
    model = flags.model or task.predictor.model
    typical = median_low(count for count in record.source_label_counts if count)
    k = flags.k or min(record.k, max(typical // _ROUNDS_IN_A_LABEL, 1))
    chosen = TrainSettings(
        epochs=flags.epochs,
        batch_size=flags.batch_size,
        learning_rate=flags.learning_rate,
        pretrained=flags.pretrained,
        precision=flags.precision,
    )
    return RoundSettings(
        model=model_label(model),
        pretrained=is_pretrained(model, flags.pretrained),
        k=k,
        seed=flags.seed or 0,
        seeds=flags.seeds or _USUAL_SEEDS,
        max_length=token_limit(task, flags.max_length),
        recipe=chosen.recipe_for(model, task, k, accelerator.device),
    )


def _with_the_tasks_predictor(
    flags: RoundOptions, task: Task, origin: ScoresOrigin
) -> RoundOptions:
    """The flags, with the model that the active local scores' predictor was trained from."""
    if origin.edition != "local":
        return flags
    if "@" in origin.predictor:
        reason = f"came from a folder {origin.predictor.rpartition('@')[0]}, whose path is not kept"
    elif origin.settings.get("epochs") == 0:
        reason = f"({origin.predictor}) was trained elsewhere, perhaps on these very rows"
    else:
        was_pretrained = bool(origin.settings.get("pretrained", True))
        pretrained = was_pretrained if flags.pretrained is None else flags.pretrained
        return replace(flags, model=origin.predictor, pretrained=pretrained)
    warnings.warn(
        f"{task.name}'s predictor {reason}, so the rounds use {task.predictor.model}. "
        "For another model, add: --restart --model MODEL",
        HardBenchWarning,
        stacklevel=1,
    )
    return flags


def require_same_settings(flags: RoundOptions, settings: RoundSettings, task: str) -> None:
    had = settings.model_dump() | settings.recipe.model_dump()
    given = vars(flags) | {"model": flags.model and model_label(flags.model)}
    differing = [
        f"{name.replace('_', ' ')} {had[name]}, not {value}"
        for name, value in given.items()
        if value is not None and had[name] not in (None, value)
    ]
    if differing:
        raise HardBenchError(
            f"{task}'s rounds were made with {'; '.join(differing)}. A round never changes: leave "
            "such flags out to go on, or add --restart to begin a new version."
        )


def model_to_load(flags: RoundOptions, settings: RoundSettings, task: str) -> str:
    """The name or path of the model that further rounds start from.

    A record has a folder's name and hash, and never its path.
    """
    if flags.model is None and "@" in settings.model:
        raise HardBenchError(
            f"{task}'s rounds start from the model in a folder {settings.model.rpartition('@')[0]}."
            " To add rounds, give its path again with --model."
        )
    return flags.model or settings.model
