"""Rows as the features of a frozen pretrained network, and a cache of them."""

import hashlib
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import torch
from datasets import Dataset
from numpy.typing import NDArray
from sklearn.preprocessing import normalize
from torch import Tensor

from hard_bench.catalog import Task
from hard_bench.errors import HardBenchError, warn
from hard_bench.kinds import Examples, kind_of, token_limit
from hard_bench.kinds.image_examples import transformed_images
from hard_bench.models.loading import opened
from hard_bench.models.names import Checkpoint
from hard_bench.progress import counted, progress, say
from hard_bench.records.files import read_arrays, remove, write_arrays
from hard_bench.records.origin import short_hash
from hard_bench.selection.per_label import Ints
from hard_bench.sources import Source
from hard_bench.training.batches import all_sent, sorted_batches

Features = NDArray[np.float32]
_Encode = Callable[[Dataset], Examples]

# Enlarging an image further costs much and adds little.
_MOST_ENLARGEMENT = 3
_SAVED_AT_ONCE = 1024


class Extractor:
    """A Transformers or timm network, as a function from rows to features.

    It runs in float32 everywhere, so that its figures do not depend on the processor.

    Args:
        crosses: Whether a classifier reads a pair's texts at once, as it learned to, and not apart.
        is_deep: Whether to give the features of an early and a middle layer before the last one's.
    """

    def __init__(
        self,
        checkpoint: Checkpoint,
        task: Task,
        max_length: int | None = None,
        crosses: bool = False,
        is_deep: bool = False,
    ) -> None:
        self._is_deep = is_deep
        self._name, self._task, self._is_timm = checkpoint.name, task, checkpoint.library == "timm"
        if checkpoint.library == "convnet":
            raise HardBenchError(
                f"Features come from a timm or Transformers model, and {checkpoint.name} is "
                "neither. Try timm/resnet18.a1_in1k."
            )
        with opened(checkpoint, task) as files:
            self._encoders = self._load(files, max_length, crosses)
        accelerator = torch.accelerator.current_accelerator(check_available=True)
        self._device = accelerator or torch.device("cpu")
        self._network.to(self._device).eval()

    def __call__(self, rows: Dataset) -> Features:
        return np.concatenate([depths[-1] for depths in self.in_parts(rows)])

    def in_parts(self, rows: Dataset) -> Iterator[list[Features]]:
        """Each depth's features, for one part of the rows after another."""
        cut_off = 0
        with progress(f"Encoding with {self._name}", total=len(rows), unit="row") as bar:
            for start in range(0, len(rows), _SAVED_AT_ONCE):
                part = rows.select(range(start, min(start + _SAVED_AT_ONCE, len(rows))))
                sides = [encode(part) for encode in self._encoders]
                cut_off += np.any([getattr(side, "cut_off", False) for side in sides], 0).sum()
                found = [self._features(side) for side in sides]
                yield found[0] if len(found) == 1 else list(map(_compared, *found))
                bar.update(len(part))
        if cut_off:
            say(f"{self._task.name}: {self._name} reads only part of {counted(cut_off, 'row')}.")

    def _load(self, files: Checkpoint, max_length: int | None, crosses: bool) -> list[_Encode]:
        """Gives an encoder for each input. `classes` is the size of the checkpoint's own head."""
        task, kind = self._task, kind_of(self._task)
        if self._is_timm:
            from hard_bench.models import from_timm

            network = from_timm.create(files, num_classes=0).to(memory_format=torch.channels_last)
        else:
            from transformers import AutoModel

            from hard_bench.models.from_transformers import load_network

            network = load_network(AutoModel, files, whole=False)
        if (getattr(network, "main_input_name", None) == "input_ids") == bool(task.image):
            raise HardBenchError(
                f"{files.name} cannot read {task.name}'s {kind.plural}. Choose another model."
            )
        if self._is_timm:
            self._network, self.classes = network, network.pretrained_cfg.get("num_classes", 0)
            transform = _transform(network, task)
            return [partial(transformed_images, column=task.inputs[0], transform=transform)]
        config = network.config
        is_classifier = any("Classif" in each for each in config.architectures or ())
        self.classes = config.num_labels if is_classifier else 0
        apart = [task.model_copy(update={"inputs": (column,)}) for column in task.inputs]
        sides = [task] if crosses and is_classifier else apart
        encoders = [kind.encoder(side, files, config, max_length) for side in sides]
        encoders[0].adapt(network)
        self._network = network.get_encoder() if config.is_encoder_decoder else network
        return [encoder.encode for encoder in encoders]

    @torch.inference_mode()
    def _features(self, examples: Examples) -> list[Features]:
        lengths, done = examples.lengths, []
        batches = sorted_batches(np.arange(len(lengths)), lengths, self._device)
        for batch in batches:
            inputs = all_sent(examples.batch(batch), self._device)
            states, mask = self._states(inputs), inputs.get("attention_mask")
            done.append([_pooled(each, mask).cpu() for each in states])
        order = np.argsort(np.concatenate(batches))
        return [torch.cat(depth).numpy()[order] for depth in zip(*done, strict=True)]

    def _states(self, inputs: dict[str, Tensor]) -> list[Tensor]:
        network, layers = self._network, []
        if not self._is_timm:
            output = network(**inputs, output_hidden_states=self._is_deep)
            last, layers = output[0], output.get("hidden_states", ())
        else:
            pixels = inputs["pixel_values"].to(memory_format=torch.channels_last)
            if self._is_deep and hasattr(network, "forward_intermediates"):
                last, layers = network.forward_intermediates(pixels)
                last = network.forward_head(last)
            else:
                last = network(pixels)
        # An image network's first stage knows only colours, and a text's embeddings know words.
        early = len(layers) // 4 if self._task.image else 0
        depths = sorted({early, (early + len(layers)) // 2} - {len(layers) - 1}) if layers else []
        return [*(layers[depth] for depth in depths), last]


class CachedFeatures:
    """Called with training rows, it gives each depth's features, and keeps them in `cache`.

    They are filed by the rows' content, so they outlive a crash, and edits to other rows. The
    network is loaded only if some row is new.
    """

    def __init__(
        self, source: Source, checkpoint: Checkpoint, cache: Path, is_deep: bool = False
    ) -> None:
        self._source, self._checkpoint, self._is_deep = source, checkpoint, is_deep
        task = source.task
        # A task's image size decides how far its images are enlarged.
        size = task.image.size if task.image else token_limit(task, None)
        reading = [size, *task.inputs[1:], *(["deep"] if is_deep else [])]
        self._folder = cache / short_hash([checkpoint.identity, *reading])
        # Copies of a row share a slot, and the first of them stands for all.
        self._digests, self._firsts, self._slots = np.unique(
            source.train_digests.view("S16"), return_index=True, return_inverse=True
        )
        self._known = np.zeros(len(self._digests), dtype=bool)
        self._values: list[Features] = []
        for path in sorted(self._folder.glob("[!.]*.npz")):
            if part := read_arrays(path):
                self._keep(part.pop("digests"), [part[name] for name in sorted(part)])
            else:
                remove(path)

    def __call__(self, rows: Ints) -> list[Features]:
        slots = self._slots[rows]
        if len(missing := np.unique(self._firsts[slots[~self._known[slots]]])):
            new = self._source.train.select(missing, keep_in_memory=True)
            for depths in self._extractor.in_parts(new):
                done, missing = np.split(missing, [len(depths[0])])
                self._save(done, depths)
        return [values[slots] for values in self._values]

    @cached_property
    def _extractor(self) -> Extractor:
        task = self._source.task
        extractor = Extractor(self._checkpoint, task, crosses=True, is_deep=self._is_deep)
        if extractor.classes == len(task.labels):
            warn(
                f"The judge {self._checkpoint.name} was trained to classify {extractor.classes:,} "
                f"labels, as many as {task.name} has. If it learned from {task.name}'s rows, it "
                "has seen the labels that it judges, and will vouch for wrong ones. Then give "
                "--judge another model, or a file of out-of-fold probabilities."
            )
        return extractor

    def _save(self, rows: Ints, depths: list[Features]) -> None:
        if not all(np.isfinite(values).all() for values in depths):
            name = self._checkpoint.name
            raise HardBenchError(f"{name} gives features that are NaN. Use another --judge.")
        digests = self._digests[self._slots[rows]]
        path = self._folder / f"{hashlib.sha256(digests.tobytes()).hexdigest()[:16]}.npz"
        write_arrays(path, {"digests": digests} | {f"depth{n}": v for n, v in enumerate(depths)})
        self._keep(digests, depths)

    def _keep(self, digests: NDArray[np.bytes_], depths: list[Features]) -> None:
        # Pages that are never written take no memory.
        self._values = self._values or [
            np.empty((len(self._known), each.shape[1]), dtype=np.float32) for each in depths
        ]
        slots = np.searchsorted(self._digests, digests).clip(max=len(self._known) - 1)
        is_ours = self._digests[slots] == digests
        for kept, values in zip(self._values, depths, strict=True):
            kept[slots[is_ours]] = values[is_ours]
        self._known[slots[is_ours]] = True


def _transform(network: torch.nn.Module, task: Task) -> Callable:
    from timm.data import create_transform, resolve_model_data_config

    config = resolve_model_data_config(network)
    assert task.image
    side = _MOST_ENLARGEMENT * task.image.size
    is_fixed = getattr(network, "pretrained_cfg", {}).get("fixed_input_size")
    if side < config["input_size"][-1] and not is_fixed:
        config |= {"input_size": (3, side, side), "crop_pct": 1.0}
    return create_transform(**config)


def _pooled(states: Tensor, mask: Tensor | None) -> Tensor:
    """The mean of a layer over a row's tokens or patches."""
    if states.ndim == 2:
        return states
    if mask is not None:
        return (states * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)
    # A convolutional network has its channels before its positions.
    return states.mean((2, 3) if states.ndim == 4 else 1)


def _compared(first: Features, second: Features) -> Features:
    """A linear model cannot compare two texts by itself, so it is given how they differ."""
    first, second = normalize(first), normalize(second)
    return np.hstack([first, second, abs(first - second), first * second * first.shape[1] ** 0.5])
