"""What is known about a task before any of its data is read."""

import re
from pathlib import Path
from typing import Annotated, Literal, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field, PositiveInt, model_validator

# The family of tasks that are made from a user's own data.
OWN = "own"
# The family of those that are made from a task of lm-evaluation-harness.
HARNESS = "lm_eval"
# Names become file names and config names.
Name = Annotated[str, Field(pattern=r"^[a-z0-9][a-z0-9_-]*$")]
T = TypeVar("T")
# A field that is not written while it is None, so a record without it keeps its bytes and hashes.
OmittedIfNone = Annotated[T, Field(exclude_if=lambda value: value is None)]


class Frozen(BaseModel):
    # A later release may add a field that an earlier one can do without.
    model_config = ConfigDict(frozen=True, extra="ignore")


class SourceSplit(Frozen):
    """One split of a source, with whatever can tell that a copy of it is whole and in order."""

    name: str
    rows: PositiveInt
    fingerprint: str | None = None
    label_fingerprint: str | None = None


class PaperFile(Frozen):
    """A score file in the authors' repository."""

    name: str
    blob_id: Annotated[str, Field(pattern=r"^[0-9a-f]{40}$")]


class PaperScores(Frozen):
    """Where the authors' scores for a task are, and what is known to be wrong with them."""

    folder: str
    predictor: str
    loss: PaperFile
    gradnorm: PaperFile
    order_assumed: bool = False
    caveats: tuple[str, ...] = ()


class ImageFormat(Frozen):
    """How images are prepared for a model.

    Scale the shorter side to `resize`, crop the central `size` square, then normalise.
    """

    size: PositiveInt
    resize: PositiveInt
    mean: tuple[float, float, float]
    std: tuple[float, float, float]

    @property
    def is_small(self) -> bool:
        """Whether it calls for the CIFAR form of a network, and not the ImageNet one."""
        return self.size <= 64


class PredictorDefaults(Frozen):
    """How `regenerate` trains a task's predictor unless it is told otherwise."""

    model: str = "bert-base-uncased"
    learning_rate: float = 2e-5
    batch_size: PositiveInt = 64
    epochs: PositiveInt = 1
    # For any model but `model`, where its rate would be too high for them.
    rate_of_others: float | None = None

    def rate_for(self, model: str) -> float:
        return (model != self.model and self.rate_of_others) or self.learning_rate


class HarnessTask(Frozen):
    """How lm-evaluation-harness finds the task that a source was made from."""

    name: str
    # The absolute path of `--include-path`, if one was given.
    include_path: str | None = None
    # In place of the task's own `dataset_name`.
    subset: str | None = None


class TaskInfo(Frozen):
    """The part of a task that split records store, and whose fields therefore cannot change."""

    name: Name
    title: str
    family: str
    # The name of its task kind.
    modality: Name
    inputs: Annotated[tuple[str, ...], Field(min_length=1, max_length=3)]
    label_column: str = "label"
    # None are listed if rows have answers of their own. Then k counts all rows together.
    labels: tuple[str, ...]
    # Of multiple choice: the most that a question has, and the test set's chance of a guess.
    most_choices: OmittedIfNone[PositiveInt | None] = None
    choice_chance: OmittedIfNone[float | None] = None
    k: PositiveInt
    metric: Literal["accuracy", "f1", "matthews_correlation", "loss"] = "accuracy"
    source: str
    revision: str | None = None
    train: SourceSplit
    # Empty for data that was imported with --no-test.
    tests: dict[Name, SourceSplit]
    licence: str
    citation: str
    redistributable: bool = True
    image: ImageFormat | None = None

    @property
    def test_splits(self) -> tuple[str, ...]:
        return tuple(self.tests)

    @property
    def chance(self) -> float:
        """The accuracy of guessing."""
        return self.choice_chance or 1 / len(self.labels)

    @property
    def k_unit(self) -> str:
        """What k counts, for messages."""
        return "per label" if self.labels else "in all"

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if len(self.labels) < 2 and (self.labels or self.modality in ("text", "image")):
            raise ValueError("a task needs two labels")
        if len(set(self.labels)) != len(self.labels):
            raise ValueError("label names must differ")
        if (self.image is not None) != (self.modality == "image"):
            raise ValueError("image tasks, and only those, need an image format")
        return self


class Task(TaskInfo):
    """A task, with the settings that no record stores."""

    predictor: PredictorDefaults = PredictorDefaults()
    # In place of the presets' own, for image networks that start untrained.
    epochs_from_scratch: PositiveInt | None = None
    paper: PaperScores | None = None
    # Its labels are about grammar, so perturbations that change grammar do not apply.
    judges_grammar: bool = False
    # Columns of a user's data that stay in the source: no split file holds them.
    private_columns: tuple[str, ...] = ()
    # The `--limit` that made it a trial, on some rows of a larger dataset.
    limit: OmittedIfNone[int | None] = None
    # It may hold a path on this machine, so only the source record has it, which is not published.
    harness: OmittedIfNone[HarnessTask | None] = None
    # Where this machine keeps a user's data. No record holds it.
    stored_in: Annotated[Path | None, Field(exclude=True)] = None


def label_key(name: object) -> str:
    """A label's name for matching: without case, spaces, `_` and any `-` but a minus sign."""
    return re.sub(r"[\s_]|(?!^-\d)-", "", str(name)).casefold()
