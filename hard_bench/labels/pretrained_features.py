"""Rows as the features of a frozen pretrained network, and a cache of them."""

import hashlib
import warnings
import zipfile
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from datasets import Dataset
from numpy.typing import NDArray
from sklearn.preprocessing import normalize
from torch import Tensor, nn

from hard_bench.catalog import Task
from hard_bench.errors import HardBenchError, HardBenchWarning, UnavailableError, first_line
from hard_bench.kinds import Examples, kind_of
from hard_bench.kinds.image_examples import transformed_images
from hard_bench.progress import progress
from hard_bench.records.files import remove, replacing
from hard_bench.selection.per_label import Ints
from hard_bench.sources import Source

Features = NDArray[np.float32]
# Is told how many more rows are done.
_Advance = Callable[[int], Any]
_Encode = Callable[[Dataset, _Advance], Features]

# Enlarging an image further costs much and adds little.
_MOST_ENLARGEMENT = 3
_BATCH = 32
_MOST_PADDING = 1.25
_SAVED_AT_ONCE = 1024


def load_extractor(
    name: str, task: Task, max_length: int | None = None
) -> Callable[[Dataset], Features]:
    """Loads a Transformers or timm network, or a folder, as a function from rows to features."""
    encode, _ = _load(name, task, max_length)

    def extract(rows: Dataset) -> Features:
        with progress(f"Encoding with {name}", total=len(rows), unit="row") as bar:
            return encode(rows, bar.update)

    return extract


class CachedFeatures:
    """Called with rows of the training set, it gives their features, and keeps them in `folder`.

    They are filed by the rows' content, so they outlive a crash, and edits to other rows. The
    network is loaded only if some row is new.
    """

    def __init__(self, source: Source, name: str, folder: Path) -> None:
        self._source, self._name, self._folder = source, name, folder
        # Copies of a row share a slot, and the first of them stands for all.
        self._digests, self._firsts, self._slots = np.unique(
            source.train_digests.view("S16"), return_index=True, return_inverse=True
        )
        self._known = np.zeros(len(self._digests), dtype=bool)
        self._values: Features | None = None
        for path in sorted(folder.glob("[!.]*.npz")):
            try:
                with path.open("rb") as file, np.load(file) as part:
                    self._keep(part["digests"], part["values"])
            except (OSError, ValueError, EOFError, LookupError, zipfile.BadZipFile):
                remove(path)

    def __call__(self, rows: Ints) -> Features:
        slots = self._slots[rows]
        if len(missing := np.unique(self._firsts[slots[~self._known[slots]]])):
            encode, train = self._encode, self._source.train
            with progress(f"Encoding with {self._name}", total=len(missing), unit="row") as bar:
                for part in np.split(missing, range(_SAVED_AT_ONCE, len(missing), _SAVED_AT_ONCE)):
                    self._save(part, encode(train.select(part, keep_in_memory=True), bar.update))
        assert self._values is not None
        return self._values[slots]

    @cached_property
    def _encode(self) -> _Encode:
        task = self._source.task
        try:
            encode, classes = _load(self._name, task, None)
        except UnavailableError as error:
            plain = kind_of(task).plain_features
            raise UnavailableError(f"{error} --judge {plain} needs no model.") from error.__cause__
        if classes == len(task.labels):
            warnings.warn(
                f"The judge {self._name} was trained to classify {classes:,} labels, as many as "
                f"{task.name} has. If it learned from {task.name}'s rows, it has seen the labels "
                "that it judges, and will vouch for wrong ones. Then give --judge another model, "
                "or a file of out-of-fold probabilities.",
                HardBenchWarning,
                stacklevel=1,
            )
        return encode

    def _save(self, rows: Ints, values: Features) -> None:
        if not np.isfinite(values).all():
            raise HardBenchError(f"{self._name} gives features that are NaN. Use another --judge.")
        digests = self._digests[self._slots[rows]]
        path = self._folder / f"{hashlib.sha256(digests.tobytes()).hexdigest()[:16]}.npz"
        with replacing(path) as draft, draft.open("wb") as file:
            np.savez(file, digests=digests, values=values)
        self._keep(digests, values)

    def _keep(self, digests: NDArray[np.bytes_], values: Features) -> None:
        if self._values is None:
            # Pages that are never written take no memory.
            self._values = np.empty((len(self._known), values.shape[1]), dtype=np.float32)
        slots = np.searchsorted(self._digests, digests).clip(max=len(self._known) - 1)
        is_ours = self._digests[slots] == digests
        self._values[slots[is_ours]], self._known[slots[is_ours]] = values[is_ours], True


def _load(name: str, task: Task, max_length: int | None) -> tuple[_Encode, int]:
    """The encoder, and the number of classes of the checkpoint's own head, or 0 if it has none."""
    folder = Path(name).expanduser()
    try:
        if "timm" in kind_of(task).libraries:
            from hard_bench.models import from_timm

            if from_timm.owns(folder) if folder.is_dir() else from_timm.knows(name):
                return _timm_encoder(name, task)
        return _transformers_encoder(str(folder) if folder.is_dir() else name, task, max_length)
    except HardBenchError:
        raise
    except Exception as error:  # Three libraries and a download, each with errors of its own.
        raise UnavailableError(
            f"Cannot load the model {name} ({first_line(error)}). Check the name and the network, "
            "or give a folder that holds the model."
        ) from error


def _timm_encoder(name: str, task: Task) -> tuple[_Encode, int]:
    network, device = _load_timm(name), _device()
    dtype = torch.bfloat16 if device.type == "cpu" and _has_fast_bfloat16() else torch.float32
    network.to(device, dtype).to(memory_format=torch.channels_last).eval()
    transform = _transform(network, task)

    @torch.inference_mode()
    def encode(rows: Dataset, advance: _Advance) -> Features:
        examples, done = transformed_images(rows, task.inputs[0], transform), []
        for batch in np.split(np.arange(len(rows)), range(_BATCH, len(rows), _BATCH)):
            images = examples.pixel_values(batch).to(device, dtype)
            done.append(network(images.to(memory_format=torch.channels_last)).float().cpu())
            advance(len(batch))
        return torch.cat(done).numpy()

    return encode, getattr(network, "pretrained_cfg", {}).get("num_classes", 0)


def _load_timm(name: str) -> nn.Module:
    import timm

    folder = Path(name).expanduser()
    if folder.is_dir():
        return timm.create_model(f"local-dir:{folder}", pretrained=True, num_classes=0)
    return timm.create_model(name.removeprefix("timm/"), pretrained=True, num_classes=0)


def _transform(network: nn.Module, task: Task) -> Callable:
    from timm.data import create_transform, resolve_model_data_config

    config = resolve_model_data_config(network)
    assert task.image
    side = _MOST_ENLARGEMENT * task.image.size
    is_fixed = getattr(network, "pretrained_cfg", {}).get("fixed_input_size")
    if side < config["input_size"][-1] and not is_fixed:
        config |= {"input_size": (3, side, side), "crop_pct": 1.0}
    return create_transform(**config)


def _transformers_encoder(name: str, task: Task, max_length: int | None) -> tuple[_Encode, int]:
    """The mean of the last layer over a row's tokens or patches. A pair's texts go in apart."""
    from transformers import AutoModel

    from hard_bench.models.from_transformers import quietly, where_to_look

    kind, where, device = kind_of(task), where_to_look(name), _device()
    with quietly():
        network = AutoModel.from_pretrained(name, dtype=torch.float32, **where)
        if (network.main_input_name == "input_ids") != bool(kind.text_columns(task)):
            raise HardBenchError(
                f"{name} cannot read {task.name}'s {kind.plural}. Choose another model."
            )
        sides = [task.model_copy(update={"inputs": (column,)}) for column in task.inputs]
        encoders = [kind.encoder(side, name, network.config, max_length, where) for side in sides]
        encoders[0].adapt(network)
    is_classifier = any("Classif" in each for each in network.config.architectures or ())
    classes = network.config.num_labels if is_classifier else 0
    network = network.get_encoder() if network.config.is_encoder_decoder else network
    network.to(device).eval()

    @torch.inference_mode()
    def encode(rows: Dataset, advance: _Advance) -> Features:
        found = []
        for encoder in encoders:
            examples, done, order = encoder.encode(rows), [], []
            for batch in _batches_of_like_length(examples):
                inputs = {key: value.to(device) for key, value in examples.batch(batch).items()}
                done.append(_pooled(network(**inputs)[0], inputs.get("attention_mask")).cpu())
                order.append(batch)
                advance(len(batch) if encoder is encoders[-1] else 0)
            found.append(torch.cat(done).numpy()[np.argsort(np.concatenate(order))])
        return found[0] if len(found) == 1 else _compared(*found)

    return encode, classes


def _batches_of_like_length(examples: Examples) -> Iterator[Ints]:
    order = np.argsort(examples.lengths, kind="stable")
    while len(order):
        lengths = examples.lengths[order[:_BATCH]]
        size = int((lengths <= _MOST_PADDING * lengths[0] + 1).sum())
        yield order[:size]
        order = order[size:]


def _pooled(states: Tensor, mask: Tensor | None) -> Tensor:
    if mask is not None:
        return (states * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)
    # A convolutional network has its channels before its positions.
    return states.mean((2, 3) if states.ndim == 4 else 1)


def _compared(first: Features, second: Features) -> Features:
    """A linear model cannot compare two texts by itself, so it is given how they differ."""
    first, second = normalize(first), normalize(second)
    return np.hstack([first, second, abs(first - second), first * second * first.shape[1] ** 0.5])


def _device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def _has_fast_bfloat16() -> bool:
    # Without these instructions it is slower than float32. torch has no public test for them.
    return bool(getattr(torch.cpu, "_is_avx512_bf16_supported", bool)())
