"""The memory that training a model takes, apart from whatever else the process holds."""

from collections.abc import Callable

import numpy as np
import torch
from torch import nn

from hard_bench.training.memory import bytes_kept
from hard_bench.training.precision import autocast
from hard_bench.training.step import Job


def watch_memory(model: nn.Module, job: Job, device: torch.device) -> Callable[[], int | None]:
    """Call this before training, and what it returns afterwards, for the peak in bytes."""
    if device.type in ("cuda", "xpu"):
        module = torch.get_device_module(device.type)
        module.reset_peak_memory_stats()
        return module.max_memory_allocated
    # The system's figure would include the data, and whatever earlier runs left behind.
    countable = device.type in ("cpu", "mps") and job.recipe.epochs
    return lambda: _tensor_bytes(model, job, device) if countable else None


def _tensor_bytes(model: nn.Module, job: Job, device: torch.device) -> int:
    """The weights, gradients and optimizer state, and the activations of the longest batch."""
    weights = [*model.parameters(), *model.buffers()]
    trained = sum(weight.nbytes for weight in weights if weight.requires_grad)
    # The gradient, and SGD's momentum or Adam's two moments.
    copies = 2 if job.recipe.optimizer == "sgd" else 3

    def activations(rows: int) -> int:
        batch = job.inputs.batch(np.full(rows, job.inputs.lengths.argmax()))
        with autocast(job.recipe.precision, device):
            return bytes_kept(model, batch, device)

    # The difference leaves out what autograd keeps once for a whole batch, such as cast weights.
    per_row = activations(2) - activations(1)
    batch_rows = min(job.recipe.batch_size, len(job.labels))
    return sum(weight.nbytes for weight in weights) + copies * trained + per_row * batch_rows
