"""One shape for a model from any library."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from datasets import Dataset
from numpy.typing import NDArray
from torch import Tensor, nn

from hard_bench.catalog import ImageFormat, Task
from hard_bench.catalog.task import label_key
from hard_bench.errors import HardBenchError
from hard_bench.kinds import Examples
from hard_bench.kinds.image_examples import decoded_images
from hard_bench.models.names import Checkpoint
from hard_bench.models.weights import WeightOptions

# A label that only gives its place: 3, Transformers' LABEL_3, or one of ImageNet's WordNet ids.
_NUMBERED = re.compile(r"(label|n)?\d+")


@dataclass(frozen=True)
class ModelRequest:
    """What a library's loader is asked for."""

    checkpoint: Checkpoint
    task: Task
    pretrained: bool
    max_length: int | None
    weights: WeightOptions | None = None
    # LoRA adapters to put on the checkpoint.
    adapter: Checkpoint | None = None


class Classifier(nn.Module):
    """Any library's model. For a batch of `encode(rows)`, it gives logits in the task's order."""

    # What it was loaded from, with its identity. Training does not change this.
    checkpoint: Checkpoint
    # Whether some weight came from the seed, and from no checkpoint.
    has_untrained_weights = False

    def __init__(
        self,
        network: nn.Module,
        encode: Callable[[Dataset], Examples],
        save: Callable[[Path], None],
        logits: Callable[[nn.Module, dict[str, Tensor]], Tensor] | None = None,
        image_format: ImageFormat | None = None,
        head: Sequence[nn.Parameter] = (),
    ) -> None:
        super().__init__()
        self.network = network
        self.encode = encode
        # The weights that turn the backbone's features into logits.
        self.head = head
        # Merges the adapters that `add_lora` added, and saves them alone, if they can stand alone.
        self.before_saving: Callable[[], object] = lambda: None
        self.save_adapters: Callable[[Path], None] | None = None
        self.preprocessor: Any = None
        self._save = save
        self._image_format = image_format
        self._logits = logits or _from_pixels
        self._label_order: list[int] | None = None
        self._other_labels: Sequence[str] = ()

    @property
    def is_quantized(self) -> bool:
        return bool(getattr(self.network, "is_quantized", False))

    def match_labels(self, theirs: Sequence[str], task: Task) -> list[str]:
        """Fits the checkpoint's head to the task, and gives the task's label for each output.

        Labels are matched by name, or by place if either side only numbers them. A head for other
        labels starts afresh, since its order could be the reverse of the task's.
        """
        labels = list(task.labels)
        if len(theirs) != len(labels) or list(theirs) == labels:
            return labels
        plain, ours = ([label_key(name) for name in names] for names in (theirs, labels))
        if sorted(plain) == sorted(ours) and len(set(ours)) == len(ours):
            # Indexing by a list copies it to a GPU, and waits for that.
            self._label_order = None if plain == ours else [plain.index(name) for name in ours]
            return [labels[ours.index(name)] for name in plain]
        if not any(all(map(_NUMBERED.fullmatch, names)) for names in (plain, ours)):
            self._other_labels, head = theirs, set(self.head)
            self.has_untrained_weights = True
            for layer in self.network.modules():
                if not isinstance(layer, nn.Linear | nn.Conv2d):
                    continue
                if layer.weight in head and len(layer.weight) == len(labels):
                    layer.reset_parameters()
        return labels

    def require_own_labels(self, task: Task) -> None:
        """Refuses a checkpoint for other labels, where it would be used with no training."""
        if self._other_labels:
            raise HardBenchError(
                f"{self.checkpoint.name} has other labels ({', '.join(self._other_labels[:3])}) "
                f"than {task.name} ({', '.join(task.labels[:3])}), so it cannot be used as it is. "
                "Leave out --epochs 0, or give its labels the task's names in its config.json."
            )

    def encode_train(self, rows: Dataset, pixels: NDArray[np.uint8] | None) -> Examples:
        """Encodes a training set, from the `pixels` that its source kept if they serve."""
        form = self._image_format
        if form and pixels is not None and form.size == form.resize == pixels.shape[-1]:
            return decoded_images(pixels, form)
        return self.encode(rows)

    def save(self, folder: Path) -> None:
        self.before_saving()
        self._save(folder)

    def forward(self, **inputs: Tensor) -> Tensor:
        logits = self._logits(self.network, inputs)
        return logits if self._label_order is None else logits[:, self._label_order]


def _from_pixels(network: nn.Module, inputs: dict[str, Tensor]) -> Tensor:
    return network(inputs["pixel_values"])
