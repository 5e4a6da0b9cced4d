"""What the fast scorer and its reference share: their input, precision, loss and result."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import Any, Self, get_args

import torch
from torch import Tensor, nn
from torch.nn import functional

from hard_bench.errors import HardBenchError
from hard_bench.records.recipe import Precision
from hard_bench.scoring.quantised import require_whole_gradients
from hard_bench.training.batches import sent
from hard_bench.training.precision import is_gpu_with_bfloat16

# Apple's GPUs.
_WITHOUT_FLOAT64 = {"mps"}


@dataclass(frozen=True)
class BatchScores:
    """Loss (B,), gradient norm (B,) and logits (B, C): detached, on the model's device.

    A `LossScorer` gives no gradient norm.
    """

    loss: Tensor
    gradnorm: Tensor | None
    logits: Tensor


@dataclass(frozen=True)
class Batch:
    """B examples. An input of length 1, such as positions of shape (1, T), serves them all."""

    inputs: Mapping[str, Tensor]
    labels: Tensor
    # The lowest and highest label, if they could be read without waiting for a GPU.
    extremes: tuple[int, ...] = ()
    # The bytes of activations that a pass may keep. Blocks beyond that are run again.
    room: float = math.inf

    @classmethod
    def checked(
        cls,
        inputs: Mapping[str, Tensor],
        labels: Tensor,
        device: torch.device,
        room: float = math.inf,
    ) -> Self:
        if labels.ndim != 1 or not len(labels) or labels.is_floating_point():
            raise HardBenchError(
                f"Labels must be one integer per example, but have shape {tuple(labels.shape)} "
                f"and type {labels.dtype}. Pass the class numbers of at least one example."
            )
        for name, value in inputs.items():
            if value.ndim and len(value) not in (1, len(labels)):
                raise HardBenchError(
                    f"The input {name} has {len(value)} rows, but there are {len(labels)} labels. "
                    "Put the examples along the first axis of every input."
                )
        extremes = (int(labels.min()), int(labels.max())) if labels.is_cpu else ()
        inputs = {name: sent(value.detach(), device) for name, value in inputs.items()}
        return cls(inputs, sent(labels, device).to(torch.long, copy=True), extremes, room)

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, rows: list[int]) -> Self:
        inputs = {
            name: value[rows] if value.ndim and len(value) == len(self) else value
            for name, value in self.inputs.items()
        }
        return replace(self, inputs=inputs, labels=self.labels[rows])

    def copied_inputs(self) -> dict[str, Tensor]:
        """A copy of the inputs for one run of a model, which may change them in place.

        Autograd can save the copies even if the originals were made under `inference_mode`.
        """
        return {name: value.clone() for name, value in self.inputs.items()}


def scored_parameters(model: nn.Module, exclude: Sequence[str]) -> dict[str, nn.Parameter]:
    """The trainable parameters, each once. A tied one is excluded by any of its names."""
    patterns = [exclude] if isinstance(exclude, str) else exclude
    named = list(model.named_parameters(remove_duplicate=False))
    excluded: set[int] = set()
    for pattern in patterns:
        matches = {id(parameter) for name, parameter in named if pattern in name}
        if not matches:
            examples = ", ".join(name for name, _ in named[:3])
            raise HardBenchError(
                f"No parameter's name contains {pattern!r}, so it excludes nothing. "
                f"Give part of a name; this model's first are: {examples}."
            )
        excluded |= matches
    kept = {n: p for n, p in model.named_parameters() if p.requires_grad and id(p) not in excluded}
    with evaluating(model):
        require_whole_gradients(model, kept, patterns)
    if not kept:
        raise HardBenchError(
            "No trainable parameter is left to take a gradient norm over. "
            + ("Exclude fewer parameters." if excluded else "Unfreeze the model.")
        )
    return kept


def device_of(parameters: Mapping[str, Tensor]) -> torch.device:
    return next(iter(parameters.values())).device


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Eval mode, autograd and exact float32. Afterwards each submodule has its own mode back."""
    modes = [(module, module.training) for module in model.modules()]
    device = next(model.parameters(), torch.empty(0)).device
    cudnn, has_cudnn = torch.backends.cudnn, torch.backends.cudnn.enabled
    try:
        model.eval()
        # cuDNN's recurrent layers have no backward pass in eval mode.
        cudnn.enabled = has_cudnn and not any(isinstance(each, nn.RNNBase) for each, _ in modes)
        with torch.inference_mode(False), torch.enable_grad(), exact_float32(device):
            yield
    finally:
        cudnn.enabled = has_cudnn
        # Parents come first, so a child that differed from its parent has the last word.
        for module, training in modes:
            if module.training != training:
                module.train(training)


def widest_dtype(device: torch.device) -> torch.dtype:
    """float64, or float32 on a device that has no float64."""
    return torch.float32 if device.type in _WITHOUT_FLOAT64 else torch.float64


def widest(values: Tensor) -> Tensor:
    return values.to(widest_dtype(values.device))


def at_least_float32(values: Tensor) -> Tensor:
    return values if values.dtype in (torch.float32, torch.float64) else values.float()


def require_logits(logits: Tensor, batch: Batch) -> None:
    if not isinstance(logits, Tensor) or logits.ndim != 2 or len(logits) != len(batch):
        found = tuple(logits.shape) if isinstance(logits, Tensor) else type(logits).__name__
        raise HardBenchError(
            f"The model must return logits of shape ({len(batch)}, classes), but gave {found}. "
            "Use a model with a classification head, or wrap it to return only the logits."
        )
    classes = logits.shape[1]
    # For labels that came on a GPU, gather's own assertion stops the run.
    if wrong := [label for label in batch.extremes if not 0 <= label < classes]:
        raise HardBenchError(
            f"The label {wrong[0]} is not one of the model's {classes} classes. "
            f"Number the labels from 0 to {classes - 1}."
        )


def losses(logits: Tensor, labels: Tensor) -> Tensor:
    """Cross-entropy (B,), from the odds against the label: an easy example's 1 - p would round."""
    logits, labels = widest(logits), labels[:, None]
    others = logits.scatter(1, labels, torch.finfo(logits.dtype).min).logsumexp(1)
    return functional.softplus(others - logits.gather(1, labels)[:, 0], threshold=40)


def as_scores(logits: Tensor, labels: Tensor, squares: Tensor | None = None) -> BatchScores:
    """A batch's result, from its logits and its squared gradient norms."""
    logits = at_least_float32(logits.detach())
    gradnorm = None if squares is None else squares.sqrt().to(logits.dtype)
    return BatchScores(losses(logits, labels).to(logits.dtype), gradnorm, logits)


def require_precision(precision: str, device: torch.device) -> str:
    if precision not in (known := get_args(Precision)):
        raise HardBenchError(f"There is no precision {precision!r}. Choose {' or '.join(known)}.")
    if precision == "bfloat16" and device.type == "cuda" and not is_gpu_with_bfloat16(device):
        raise HardBenchError("This GPU has no instructions for bfloat16. Choose float32.")
    return precision


def without_autocast(device: torch.device) -> AbstractContextManager[object]:
    if torch.amp.is_autocast_available(device.type):
        return torch.autocast(device.type, enabled=False)
    return nullcontext()


@contextmanager
def exact_float32(device: torch.device) -> Iterator[None]:
    """Keeps PyTorch from rounding float32 products, and then restores the caller's settings.

    cuDNN's convolutions keep only ten bits (TF32) by default, and many programs ask for the same
    in matrix products. PyTorch has an older and a newer setting for each, and reading the older one
    raises if they disagree, so both are set.
    """
    backends: Any = torch.backends
    cudnn, onednn, on_cuda = backends.cudnn, backends.mkldnn, device.type == "cuda"
    operations = [backends.cuda.matmul, onednn.matmul, onednn.conv, onednn.rnn]
    operations += [cudnn.conv, cudnn.rnn] if on_cuda else []
    with ExitStack() as undo:
        if any(each.fp32_precision not in ("none", "ieee") for each in operations):
            for each in operations:
                undo.callback(_restore, each, each.fp32_precision)
            undo.callback(torch.set_float32_matmul_precision, _older_matmul_setting())
            torch.set_float32_matmul_precision("highest")
            if on_cuda:
                undo.callback(setattr, cudnn, "allow_tf32", cudnn.conv.fp32_precision == "tf32")
                cudnn.allow_tf32 = False
            for each in operations:
                each.fp32_precision = "ieee"
        yield


def _older_matmul_setting() -> str:
    try:
        return torch.get_float32_matmul_precision()
    except RuntimeError:  # The caller has used the newer one, and left this at its default.
        return "highest"


def _restore(operation: Any, precision: str) -> None:
    # With "none" it follows `torch.backends.fp32_precision` again, if that is where it came from.
    operation.fp32_precision = "none"
    if operation.fp32_precision != precision:
        operation.fp32_precision = precision
