"""What the rest of the package may ask of a task's kind."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
import pyarrow as pa
from datasets import ClassLabel, Dataset
from numpy.typing import NDArray
from PIL.Image import Image

from hard_bench.catalog import TaskInfo
from hard_bench.kinds.images import PixelKeeper
from hard_bench.records.tables import label_feature, labels_of, row_values
from hard_bench.same_text import text_key

if TYPE_CHECKING:
    from torch import Tensor

# One row's stored values, by column.
Cells = Mapping[str, Any]
Ints = NDArray[np.int64]


class Examples(Protocol):
    """Encoded rows, from which a model's inputs are made a batch at a time."""

    @property
    def lengths(self) -> Ints:
        """Each row's size in tokens. An image counts as its 8×8 patches."""

    @property
    def decodes(self) -> bool:
        """Whether a batch is slow to make, and so worth making ahead of its turn."""

    def batch(self, rows: Ints) -> dict[str, "Tensor"]: ...


class Files(Protocol):
    """A checkpoint's path, and the options with which `from_pretrained` finds it."""

    @property
    def path(self) -> str: ...

    @property
    def where(self) -> dict[str, Any]: ...


@dataclass(frozen=True)
class Encoder:
    """Turns rows into the inputs of one Transformers checkpoint."""

    # The tokenizer or image processor, which is saved with the model.
    preprocessor: Any
    encode: Callable[[Dataset], Examples]
    # Adapts a newly loaded network to the preprocessor.
    adapt: Callable[[Any], None] = lambda network: None


class TaskKind(ABC):
    """How one kind of row is validated, fingerprinted, encoded for a model and shown."""

    # What a task record stores as its `modality`.
    name: str
    # For messages and headings, such as "texts" and "Text".
    plural: str
    title: str
    hub_category: str
    # The types that an input column may have.
    arrow_types: tuple[pa.DataType, ...]
    # A preset to name in advice.
    example_model: str
    # The libraries that have models for it, and the table of its classes in Transformers.
    libraries: tuple[str, ...]
    transformers_classes: str
    # The features that a linear model can judge its labels by, with no pretrained network.
    plain_features: str
    # Whether a language model can be shown its rows, and people can type new ones.
    can_be_prompted: bool = False
    can_be_written: bool = False
    # Whether mixup and cutmix can blend two rows.
    can_be_mixed: bool = False
    # Whether a model for it is a classifier, with one output for each of the task's labels.
    has_classes: bool = True
    # Whether a model's answer to a row is right or wrong. If not, it is tested by its loss.
    has_accuracy: bool = True

    def columns(self, task: TaskInfo) -> tuple[str, ...]:
        """The columns that every row must fill."""
        return (*task.inputs, task.label_column)

    def targets(self, task: TaskInfo, rows: Dataset) -> Ints:
        return labels_of(rows)

    def outputs(self, task: TaskInfo) -> tuple[str, ...]:
        """A name for each column of a model's logits."""
        return task.labels

    def fault(self, task: TaskInfo, rows: Dataset) -> str | None:
        """What keeps these rows from being the task's, as the end of a sentence about them."""
        for name in self.columns(task):
            if name not in rows.column_names:
                return f"has no column {name!r}, only {', '.join(rows.column_names)}"
            if rows.data.column(name).null_count:
                return f"has empty cells in {name!r}"
        if not self.has_classes:
            return None
        schema = rows.features.arrow_schema
        if odd := [name for name in task.inputs if schema.field(name).type not in self.arrow_types]:
            return f"has no {self.name} in {odd[0]!r}"
        feature = rows.features[task.label_column]
        if isinstance(feature, ClassLabel) and tuple(feature.names) != task.labels:
            return "has other label names, or has them in another order"
        labels = rows.data.column(task.label_column).to_numpy()
        if labels.dtype.kind not in "iu" or labels.min() < 0 or labels.max() >= len(task.labels):
            return f"has labels that are not ids from 0 to {len(task.labels) - 1}"
        return None

    def standard_features(self, task: TaskInfo, rows: Dataset) -> dict[str, Any]:
        """The features that a source's columns are given, whatever tool saved them."""
        labels = (task.label_column, "label") if self.has_classes else ()
        return {name: label_feature(task) for name in labels}

    def parts(self, task: TaskInfo, rows: Dataset) -> Iterator[Sequence[str]]:
        """All that each row says, as texts. Fingerprints cover these, so they can never change."""
        return row_values(rows, task.inputs)

    def contents(
        self, task: TaskInfo, rows: Dataset, keeper: PixelKeeper | None = None
    ) -> Iterator[Iterable[bytes]]:
        """Each row's inputs as the bytes that its fingerprint covers. These can never change."""
        return ([part.encode() for part in parts] for parts in self.parts(task, rows))

    def duplicate_keys(self, task: TaskInfo, rows: Dataset) -> Iterator[bytes]:
        """A hash for each row, which rows with the same input share whatever their labels."""
        # A pair's two texts may swap, but not a prompt and its answer.
        return (text_key(parts, in_any_order=self.has_classes) for parts in self.parts(task, rows))

    def pixel_keeper(self, task: TaskInfo) -> PixelKeeper | None:
        """A place for what `contents` decodes, if a model can use that as it is."""
        return None

    def decode(self, cell: Any, row: int) -> Any:
        """A stored input as a perturbation takes it."""
        return cell

    def undecode(self, value: Any) -> Any:
        """The reverse of `decode`, as a text or as an image file's bytes."""
        return value

    @abstractmethod
    def encoder(self, task: TaskInfo, files: Files, config: Any, max_length: int | None) -> Encoder:
        """Loads a checkpoint's preprocessor."""

    def text_columns(self, task: TaskInfo) -> Sequence[str]:
        """The columns to show as text."""
        return ()

    def image_columns(self, task: TaskInfo) -> Sequence[str]:
        """The columns to show as pictures."""
        return ()

    def texts(self, task: TaskInfo, cells: Cells) -> dict[str, str]:
        return {name: cells[name] for name in self.text_columns(task)}

    def images(self, task: TaskInfo, cells: Cells, row: int) -> list[Image]:
        return [self.decode(cells[name], row) for name in self.image_columns(task)]
