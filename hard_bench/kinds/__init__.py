"""Task kinds: all that differs between texts, images, multiple choice and completions.

To add a kind, write a module with a `TaskKind`, and give it a line in `KINDS`.
"""

import numpy as np
from datasets import Dataset
from numpy.typing import NDArray

from hard_bench.catalog import TaskInfo
from hard_bench.errors import HardBenchError
from hard_bench.kinds.base import Examples, TaskKind
from hard_bench.kinds.completions import Completions
from hard_bench.kinds.image_classes import ImageClasses
from hard_bench.kinds.multiple_choice import MultipleChoice
from hard_bench.kinds.text_classes import TextClasses
from hard_bench.kinds.tokens import tell_of_cuts, token_limit

__all__ = ["Examples", "TaskKind", "tell_of_cuts", "token_limit"]

KINDS: dict[str, TaskKind] = {
    "text": TextClasses(),
    "image": ImageClasses(),
    "multiple-choice": MultipleChoice(),
    "completion": Completions(),
}


def kind_of(task: TaskInfo) -> TaskKind:
    """The kind of a task's rows."""
    if task.modality not in KINDS:
        raise HardBenchError(
            f"This Hard-Bench cannot read {task.name}'s kind of rows ({task.modality}). "
            "Upgrade Hard-Bench."
        )
    return KINDS[task.modality]


def groups_of(task: TaskInfo, rows: Dataset) -> NDArray[np.int64]:
    """The label that each row counts towards in a split's k. Without labels, all have 0."""
    return targets_of(task, rows) if task.labels else np.zeros(len(rows), dtype=np.int64)


def targets_of(task: TaskInfo, rows: Dataset) -> NDArray[np.int64]:
    """For each row, which of a model's outputs is right."""
    return kind_of(task).targets(task, rows)


def require_accuracy(task: TaskInfo, feature: str) -> None:
    """Refuses a feature that counts right answers, for a task that has only a loss."""
    if not (kind := kind_of(task)).has_accuracy:
        raise HardBenchError(
            f"{feature} needs labels or choices, and {task.name} has {kind.plural}. Leave it out."
        )


def require_classes(task: TaskInfo, feature: str) -> None:
    """Refuses a feature that needs a classifier, for a task whose rows have their own answers."""
    if not (kind := kind_of(task)).has_classes:
        raise HardBenchError(
            f"{feature} needs texts or images with class labels, and {task.name} has {kind.plural}."
        )
