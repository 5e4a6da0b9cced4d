"""One training step: its gradient, its optimizer and its learning rate.

Every process knows the whole batch, and takes its slice.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np
import torch
from accelerate import Accelerator
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from hard_bench.errors import HardBenchError
from hard_bench.kinds import Examples
from hard_bench.records.recipe import Recipe
from hard_bench.training.batches import Ints, all_sent, pinned, sent, split_by_length
from hard_bench.training.memory import is_out_of_memory
from hard_bench.training.precision import autocast

_HALVING_EPOCHS = (20, 40)
_SGD_MOMENTUM = 0.9


class Watcher(Protocol):
    """Is shown every row's logits as it is trained on, and has no effect on the training."""

    @property
    def state(self) -> dict[str, Tensor]:
        """What a checkpoint saves, and restores in place."""

    def see(self, rows: Tensor, logits: Tensor, labels: Tensor) -> None:
        """Notes one pass's logits. It is called with this process's rows alone."""

    def settle(self, add_up: Callable[[Tensor], Tensor]) -> None:
        """Merges what the processes saw, after each epoch and before each checkpoint.

        All processes call it at once, and `add_up` sums a tensor over them. Afterwards all must
        have the same `state`.
        """


@dataclass(frozen=True)
class Job:
    """The data, recipe and seed of one training run."""

    inputs: Examples
    labels: Ints
    classes: int
    recipe: Recipe
    seed: int
    name: str = "Training"
    # The caller gives different data or settings a different path.
    checkpoint: Path | None = None
    # Called after each epoch. What it returns is kept, also across a resume.
    after_epoch: Callable[[], dict[str, float]] | None = None
    watcher: Watcher | None = None


@dataclass(frozen=True)
class BatchSlice:
    """This process's part of a batch of `batch_size` rows, as passes through the model."""

    batch_size: int
    weight: float
    passes: list[tuple[Ints, dict[str, Tensor]]]


def load_slice(rows: Ints, job: Job, pass_cost: float, accelerator: Accelerator) -> BatchSlice:
    """This process's part of the batch `rows`, ready for the model."""
    processes = accelerator.num_processes
    mine = rows[accelerator.process_index :: processes]
    # Gradients are averaged over the processes. One with no rows must still take part.
    weight = processes / len(rows) if len(mine) else 0.0
    parts = split_by_length(mine if len(mine) else rows[:1], job.inputs.lengths, pass_cost)
    passes = [(part, pinned(job.inputs.batch(part), accelerator.device)) for part in parts]
    return BatchSlice(len(rows), weight, passes)


def accumulate_gradient(
    model: nn.Module, job: Job, batch_slice: BatchSlice, accelerator: Accelerator
) -> Tensor:
    """Leaves the gradient of the batch's mean loss on every process.

    That loss is the mean of what the processes get back.
    """
    total = torch.zeros((), device=accelerator.device)
    for number, (rows, inputs) in enumerate(batch_slice.passes, 1):
        with nullcontext() if number == len(batch_slice.passes) else accelerator.no_sync(model):
            loss = _loss(model, job, rows, inputs, batch_slice.weight, accelerator.device)
            accelerator.backward(loss)
        total += loss.detach()
    return total


def may_skip_parameters(model: nn.Module, job: Job, device: torch.device) -> bool:
    """Whether a step may leave a trainable parameter without a gradient.

    Several processes must then search each step's graph for it, or they would wait for that
    gradient. Otherwise the search only costs time, and PyTorch warns of it.
    """
    # Which layers or experts a step uses is then left to chance, or to its rows.
    for name, module in model.named_modules():
        if getattr(module, "layerdrop", 0) or name.endswith("experts"):
            return True
    row = job.inputs.lengths.argmin(axis=0, keepdims=True)
    logits = model.to(device).eval()(**all_sent(job.inputs.batch(row), device))
    # The graph is only walked: cuDNN's recurrent layers have no backward pass in eval mode.
    reached: set[object] = set()
    frontier = {logits.grad_fn}
    while frontier := frontier - reached - {None}:
        reached |= frontier
        frontier = {parent for node in frontier if node for parent, _ in node.next_functions}
    used = {getattr(node, "variable", None) for node in reached}
    return any(each.requires_grad and each not in used for each in model.parameters())


@contextmanager
def naming_a_lack_of_memory(job: Job) -> Iterator[None]:
    """Turns a failed allocation into an error that names the fix."""
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise
        # Smaller passes would change dropout and batch norm, and so the model, with the machine.
        raise HardBenchError(
            f"{job.name}: out of memory. Use a --batch-size below {job.recipe.batch_size}, "
            "a lower --max-length, more processes, or a smaller model."
        ) from error


def seed_step(seed: int, step: int, accelerator: Accelerator) -> None:
    """Seeds this process's dropout and mixing for one step."""
    value = np.random.SeedSequence([seed, step, accelerator.process_index]).generate_state(1).item()
    # `torch.manual_seed` visits every kind of device, which takes a tenth of a small model's step.
    torch.default_generator.manual_seed(value)
    if accelerator.device.type != "cpu":
        torch.get_device_module(accelerator.device).manual_seed(value)


def _loss(
    model: nn.Module,
    job: Job,
    rows: Ints,
    inputs: dict[str, Tensor],
    weight: float,
    device: torch.device,
) -> Tensor:
    inputs = all_sent(inputs, device)
    targets = labels = sent(torch.from_numpy(job.labels[rows]), device)
    if job.recipe.mix:
        inputs["pixel_values"], targets = _mix(inputs["pixel_values"], labels, job)
    with autocast(job.recipe.precision, device):
        logits = model(**inputs)
    if job.watcher and weight:
        job.watcher.see(sent(torch.from_numpy(rows), device), logits.detach().float(), labels)
    return cross_entropy(logits.float(), targets, reduction="sum") * weight


def _mix(pixels: Tensor, labels: Tensor, job: Job) -> tuple[Tensor, Tensor]:
    from torchvision.transforms import v2

    kind = v2.MixUp if job.recipe.mix == "mixup" else v2.CutMix
    return kind(num_classes=job.classes)(pixels, labels)


def make_optimizer(model: nn.Module, recipe: Recipe) -> torch.optim.Optimizer:
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    rate, decay = recipe.learning_rate, recipe.weight_decay
    if recipe.optimizer == "sgd":
        return torch.optim.SGD(parameters, rate, momentum=_SGD_MOMENTUM, weight_decay=decay)
    kind = torch.optim.AdamW if recipe.optimizer == "adamw" else torch.optim.Adam
    return kind(parameters, rate, weight_decay=decay, fused=True)


def learning_rate(recipe: Recipe, step: int, steps_per_epoch: int) -> float:
    steps = recipe.epochs * steps_per_epoch
    match recipe.schedule:
        case "constant":
            factor = 1.0
        case "linear":
            factor = 1 - step / steps
        case "halving":
            factor = 0.5 ** sum(step >= epoch * steps_per_epoch for epoch in _HALVING_EPOCHS)
        case "one_cycle":
            factor = _one_cycle(step, steps)
    return recipe.learning_rate * factor


def _one_cycle(step: int, steps: int) -> float:
    """The rates of PyTorch's OneCycleLR, which itself cannot be asked for a given step."""
    peak = max(0.3 * steps - 1, 0)
    if step < peak:
        return _cosine(1 / 25, 1, step / peak)
    return _cosine(1, 1 / 25e4, (step - peak) / max(steps - 1 - peak, 1))


def _cosine(start: float, end: float, share: float) -> float:
    return end + (start - end) * (1 + math.cos(math.pi * share)) / 2
