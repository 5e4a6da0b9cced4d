"""One shape for a model from any library."""

import re
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from datasets import Dataset
from torch import Tensor, nn

from hard_bench.catalog import ImageFormat, Task
from hard_bench.catalog.task import label_key
from hard_bench.errors import HardBenchWarning, first_line
from hard_bench.kinds import Examples
from hard_bench.kinds.image_examples import decoded_images
from hard_bench.models.names import Checkpoint
from hard_bench.sources import Source


@dataclass(frozen=True)
class ModelRequest:
    """What a library's loader is asked for."""

    checkpoint: Checkpoint
    task: Task
    pretrained: bool
    max_length: int | None


class Classifier(nn.Module):
    """Any library's model. For a batch of `encode(rows)`, it gives logits in the task's order."""

    # What it was loaded from, with its identity. Training does not change this.
    checkpoint: Checkpoint

    def __init__(
        self,
        network: nn.Module,
        encode: Callable[[Dataset], Examples],
        save: Callable[[Path], None],
        logits: Callable[[nn.Module, dict[str, Tensor]], Tensor] | None = None,
        label_order: Sequence[int] | None = None,
        image_format: ImageFormat | None = None,
        head: Sequence[nn.Parameter] = (),
    ) -> None:
        super().__init__()
        self.network = network
        self.encode = encode
        # The weights that turn the backbone's features into logits.
        self.head = head
        self.before_saving: Callable[[], object] = lambda: None
        self._save = save
        self._image_format = image_format
        self._logits = logits or _from_pixels
        # Indexing by a list copies it to a GPU, and waits for that.
        in_order = label_order is None or list(label_order) == sorted(label_order)
        self._label_order = None if in_order else label_order

    def encode_train(self, source: Source) -> Examples:
        """Encodes the training set, from the pixels that the source kept if they serve."""
        form = self._image_format
        if form and form == source.task.image and source.train_pixels is not None:
            return decoded_images(source.train_pixels, form)
        return self.encode(source.train)

    def save(self, folder: Path) -> None:
        self.before_saving()
        try:
            self._save(folder)
        except Exception as error:
            # safetensors and tokenizers pass a full disk on as a text, in Rust's words.
            if "(os error " not in str(error):
                raise
            raise OSError(first_line(error)) from error

    def forward(self, **inputs: Tensor) -> Tensor:
        logits = self._logits(self.network, inputs)
        return logits if self._label_order is None else logits[:, list(self._label_order)]


def label_order(theirs: Sequence[str], task: Task, checkpoint: str) -> list[int] | None:
    """For each of the task's labels, its id in the checkpoint. None if the names do not match."""
    if list(theirs) == list(task.labels):
        return list(range(len(theirs)))
    plain, ours = [label_key(name) for name in theirs], [label_key(name) for name in task.labels]
    if sorted(plain) == sorted(ours) and len(set(ours)) == len(ours):
        return [plain.index(name) for name in ours]
    named = not all(re.fullmatch(r"label\d+", name) for name in plain)
    if named and len(theirs) == len(ours):
        warnings.warn(
            f"{checkpoint} has other label names ({', '.join(theirs[:3])}) than {task.name} "
            f"({', '.join(task.labels[:3])}), so its labels are taken in id order.",
            HardBenchWarning,
            stacklevel=2,
        )
    return None


def _from_pixels(network: nn.Module, inputs: dict[str, Tensor]) -> Tensor:
    return network(inputs["pixel_values"])
