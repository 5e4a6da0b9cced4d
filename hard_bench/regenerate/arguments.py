"""Checking what `regenerate` is asked for. PyTorch takes seconds to import, and is not needed."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from hard_bench.catalog import EPOCH_SCORES, FEWEST_EPOCHS, LOGIT_SCORES, SCORES, Task
from hard_bench.errors import HardBenchError
from hard_bench.kinds import require_accuracy
from hard_bench.models.names import require_model, require_pretrained
from hard_bench.records.workspace import Workspace
from hard_bench.regenerate.own_data import OwnOptions, tasks_to_regenerate
from hard_bench.regenerate.predictor_settings import PredictorSettings
from hard_bench.selection import require_score_name
from hard_bench.splits.plan import SplitOptions

# The tasks, and the SOURCE arguments with each path and Hub id replaced by its task's name.
CheckedTasks = tuple[list[Task], list[str]]
_BUILT_IN = (*SCORES, *LOGIT_SCORES, *EPOCH_SCORES)


@dataclass(frozen=True)
class NamedFunction:
    """A score given as file.py:attribute or module:attribute, and not yet loaded."""

    place: str
    attribute: str

    @property
    def path(self) -> Path | None:
        return Path(self.place).expanduser().absolute() if self.place.endswith(".py") else None

    @property
    def name(self) -> str:
        # An underscore is what parts a config's name.
        return self.attribute.replace("_", "").lower()


def named_scores(asked: Sequence[str]) -> tuple[list[str], list[NamedFunction]]:
    """The names of the extra configs, and the functions that some of them stand for."""
    names: list[str] = []
    functions: list[NamedFunction] = []
    for text in dict.fromkeys(asked):
        if ":" in text:
            functions.append(_named_function(text))
            if (name := functions[-1].name) in (*_BUILT_IN, *names):
                raise HardBenchError(f"There is already a score {name}. Rename the one in {text}.")
        elif (name := text.lower()) not in _BUILT_IN:
            raise HardBenchError(
                f"There is no score {text!r}. Choose from {', '.join(_BUILT_IN)}, "
                "or give a function of yours as file.py:name or module:name."
            )
        if name not in (*SCORES, *names):
            names.append(name)
    return names, functions


def checked_tasks(
    workspace: Workspace,
    sources: Sequence[str],
    settings: PredictorSettings,
    options: SplitOptions,
    own: OwnOptions | None,
) -> CheckedTasks:
    """Finds or imports the tasks, and refuses settings that do not suit one of them."""
    tasks, names = tasks_to_regenerate(workspace, sources, own)
    for task in tasks:
        require_model(settings.model_for(task), task)
        options.require_suitable(task)
        _require_scores(task, settings, options.extra_splits or ())
        if settings.lora:
            _require_lora(task, settings)
    return tasks, names


def _named_function(text: str) -> NamedFunction:
    place, _, attribute = text.rpartition(":")
    named = NamedFunction(place, attribute)
    if named.path and not named.path.is_file():
        raise HardBenchError(f"There is no file {named.path}. Check the path in --score {text}.")
    require_score_name(named.name)
    return named


def _require_lora(task: Task, settings: PredictorSettings) -> None:
    if not settings.epochs_for(task):
        raise HardBenchError("--lora is a way to train, and --epochs 0 trains nothing. Drop one.")
    require_pretrained(settings.model_for(task), task, settings.pretrained, "lora", "--lora")


def _require_scores(task: Task, settings: PredictorSettings, extra_scores: Sequence[str]) -> None:
    epochs = settings.epochs_for(task)
    for name in extra_scores:
        if name not in SCORES:
            require_accuracy(task, f"--score {name}")
        if name in EPOCH_SCORES and epochs < FEWEST_EPOCHS:
            raise HardBenchError(
                f"The score {name} follows each row over several epochs, but {task.name}'s "
                f"predictor would train for {epochs}. Add --epochs {FEWEST_EPOCHS}, or more."
            )
