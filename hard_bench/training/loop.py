"""Training and testing, on any number of processes.

The batches do not depend on how many there are. All randomness is a function of the seed and the
step, so a run that resumes from its checkpoint equals an unbroken one.
"""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Protocol

import numpy as np
import torch
from accelerate import Accelerator
from accelerate.utils import broadcast, gather_object
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from hard_bench.errors import DivergedError, HardBenchError
from hard_bench.kinds import Examples
from hard_bench.progress import progress, say
from hard_bench.records.recipe import Precision, Recipe
from hard_bench.training.batches import (
    Ints,
    ahead,
    all_sent,
    cost_of_a_pass,
    feed,
    pinned,
    sent,
    sorted_batches,
    split_by_length,
)
from hard_bench.training.checkpoint import Position, Timer, load_checkpoint, save_checkpoint
from hard_bench.training.memory import Halving, is_out_of_memory, recomputing_if_needed
from hard_bench.training.precision import autocast, running_in, widened_products
from hard_bench.training.processes import from_first, new_accelerator, share_batch_norm
from hard_bench.training.sharding import catch_up, is_split

CHECKPOINT_SECONDS = 120.0
# Reading a loss makes the CPU wait for a GPU, so there several are read at once.
_STEPS_PER_READING = {"cpu": 1}
_STEPS_PER_GPU_READING = 32
_HALVING_EPOCHS = (20, 40)
_SGD_MOMENTUM = 0.9
# The rows of one pass through the model, and their inputs.
_Pass = tuple[Ints, dict[str, Tensor]]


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


def fit(model: nn.Module, job: Job) -> Position:
    """Trains `model` in place."""
    try:
        accelerator = new_accelerator()
        is_replicated = accelerator.use_distributed and not is_split(model)
        if is_replicated and may_skip_parameters(model, job, accelerator.device):
            accelerator = new_accelerator(find_unused_parameters=True)
        rows = math.ceil(min(job.recipe.batch_size, len(job.labels)) / accelerator.num_processes)
        with recomputing_if_needed(model.to(accelerator.device), job.inputs, rows):
            return _fit(model, job, accelerator)
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise
        # Smaller passes would change dropout and batch norm, and so the model, with the machine.
        size, fixes = job.recipe.batch_size, ["a lower --max-length"]
        if size > 1:
            fixes += [f"a --batch-size below {size}", "more processes"]
        if all(parameter.requires_grad for parameter in model.parameters()):
            fixes.append("LoRA")
        if job.recipe.precision == "float32":
            fixes.append("--precision bfloat16")
        raise HardBenchError(
            f"{job.name}: out of memory. Use {', '.join(fixes)}, or a smaller model."
        ) from error


def _fit(model: nn.Module, job: Job, accelerator: Accelerator) -> Position:
    recipe, device = job.recipe, accelerator.device
    steps_per_epoch = math.ceil(len(job.labels) / recipe.batch_size)
    steps = recipe.epochs * steps_per_epoch
    share_batch_norm(model, accelerator)
    plain_optimizer = _optimizer(model.to(device), recipe)
    position, watched = Position(), job.watcher.state if job.watcher else {}
    if job.checkpoint and from_first(job.checkpoint.is_file()):
        position = load_checkpoint(job.checkpoint, model, plain_optimizer, watched)
        say(f"{job.name}: resuming at step {position.step:,} of {steps:,}.")
    # The usual wrapper would exchange gradients while other processes still wait for weights.
    split, optimizer = is_split(model), accelerator.prepare(plain_optimizer)
    parallel = model if split else accelerator.prepare(model)
    pass_cost = cost_of_a_pass(model, device)

    def load(rows: Ints) -> tuple[int, list[_Pass]]:
        """A batch's size, and this process's slice of it. One with no rows must still take part."""
        mine = rows[accelerator.process_index :: accelerator.num_processes]
        parts = split_by_length(mine if len(mine) else rows[:1], job.inputs.lengths, pass_cost)
        return len(rows), [(part, pinned(job.inputs.batch(part), device)) for part in parts]

    batches = ahead(load, _batches(job, position.step, steps_per_epoch), job.inputs, device)
    # Each step's loss on this process, and its number of rows on all of them.
    unread: list[tuple[Tensor, int]] = []
    most_unread = _STEPS_PER_READING.get(device.type, _STEPS_PER_GPU_READING)
    timer, began = Timer(CHECKPOINT_SECONDS), time.monotonic()
    parallel.train()

    with (
        torch.random.fork_rng([] if device.type == "cpu" else [device], device_type=device.type),
        progress(job.name, total=steps, initial=position.step, unit="step") as bar,
    ):
        for step, (size, passes) in enumerate(batches, position.step):
            seed_step(job.seed, step, accelerator)
            for group in optimizer.param_groups:
                group["lr"] = learning_rate(recipe, step, steps_per_epoch)
            unread.append((_backward(parallel, job, size, passes, accelerator), size))
            if split:
                _average_gradients(model, accelerator)
            optimizer.step()
            optimizer.zero_grad()
            bar.update()
            ends_epoch = (step + 1) % steps_per_epoch == 0
            if len(unread) < most_unread and not ends_epoch:
                continue

            losses = accelerator.reduce(torch.stack([loss for loss, _ in unread]), "mean")
            for loss, (_, rows) in zip(losses.tolist(), unread, strict=True):
                position.loss_sum += loss * rows
            if not math.isfinite(position.loss_sum):
                raise diverged(job.name, recipe)
            position.step, unread = step + 1, []
            position.seconds += time.monotonic() - began

            saving = job.checkpoint and from_first(timer.is_due())
            if job.watcher and (saving or ends_epoch):
                job.watcher.settle(partial(accelerator.reduce, reduction="sum"))
            if ends_epoch:
                position.epoch_losses += (position.loss_sum / len(job.labels),)
                position.loss_sum = 0.0
                if job.after_epoch:
                    position.epoch_results += (job.after_epoch(),)
                    parallel.train()
            if job.checkpoint and saving:
                if accelerator.is_main_process:
                    save_checkpoint(job.checkpoint, model, plain_optimizer, position, watched)
                timer.restart()
            began = time.monotonic()

    model.eval()
    return position


def _backward(
    model: nn.Module, job: Job, size: int, passes: list[_Pass], accelerator: Accelerator
) -> Tensor:
    """Leaves the gradient of the mean loss over a batch of `size` rows on every process.

    That loss is the mean of what the processes get back.
    """
    device = accelerator.device
    # Gradients are averaged over the processes, and a row that only stands in must not count.
    weight = accelerator.num_processes / size if accelerator.process_index < size else 0.0
    total = torch.zeros((), device=device)
    for number, (rows, inputs) in enumerate(passes, 1):
        inputs = all_sent(inputs, device)
        targets = labels = sent(torch.from_numpy(job.labels[rows]), device)
        if job.recipe.mix:
            inputs["pixel_values"], targets = _mix(inputs["pixel_values"], labels, job)
        syncing = nullcontext() if number == len(passes) else accelerator.no_sync(model)
        with syncing, widened_products(job.recipe.precision, device):
            with autocast(job.recipe.precision, device):
                logits = model(**inputs).float()
            if job.watcher and weight:
                job.watcher.see(sent(torch.from_numpy(rows), device), logits.detach(), labels)
            loss = cross_entropy(logits, targets, reduction="sum") * weight
            accelerator.backward(loss)
        total += loss.detach()
    return total


def _average_gradients(model: nn.Module, accelerator: Accelerator) -> None:
    """Averages the gradients of a split model's adapters, once all processes have theirs."""
    catch_up()
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    own = [torch.zeros_like(each) if each.grad is None else each.grad for each in trained]
    means = accelerator.reduce(nn.utils.parameters_to_vector(own), "mean")
    for parameter, mean in zip(trained, means.split([x.numel() for x in trained]), strict=True):
        parameter.grad = mean.view_as(parameter)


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
    with running_in(None, model, device):
        logits = model.to(device).eval()(**all_sent(job.inputs.batch(row), device))
    # The graph is only walked: cuDNN's recurrent layers have no backward pass in eval mode.
    reached: set[object] = set()
    frontier = {logits.grad_fn}
    while frontier := frontier - reached - {None}:
        reached |= frontier
        frontier = {parent for node in frontier if node for parent, _ in node.next_functions}
    used = {getattr(node, "variable", None) for node in reached}
    return any(each.requires_grad and each not in used for each in model.parameters())


def seed_step(seed: int, step: int, accelerator: Accelerator) -> None:
    """Seeds this process's dropout and mixing for one step."""
    value = np.random.SeedSequence([seed, step, accelerator.process_index]).generate_state(1).item()
    # `torch.manual_seed` visits every kind of device, which takes a tenth of a small model's step.
    torch.default_generator.manual_seed(value)
    if accelerator.device.type != "cpu":
        torch.get_device_module(accelerator.device).manual_seed(value)


def _mix(pixels: Tensor, labels: Tensor, job: Job) -> tuple[Tensor, Tensor]:
    from torchvision.transforms import v2

    kind = v2.MixUp if job.recipe.mix == "mixup" else v2.CutMix
    return kind(num_classes=job.classes)(pixels, labels)


def _optimizer(model: nn.Module, recipe: Recipe) -> torch.optim.Optimizer:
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


def diverged(name: str, recipe: Recipe) -> DivergedError:
    """The error for a model that gives NaN."""
    return DivergedError(
        f"{name}: training has diverged, and the model gives NaN. "
        f"Try a --learning-rate below {recipe.learning_rate:g}."
    )


def epoch_order(size: int, seed: int, epoch: int) -> Ints:
    """The shuffled rows of one epoch."""
    return np.random.default_rng([seed, epoch]).permutation(size)


def _batches(job: Job, first_step: int, steps_per_epoch: int) -> Iterator[Ints]:
    size = job.recipe.batch_size
    for epoch in range(first_step // steps_per_epoch, job.recipe.epochs):
        order = epoch_order(len(job.labels), job.seed, epoch)
        for index in range(max(first_step - epoch * steps_per_epoch, 0), steps_per_epoch):
            yield order[index * size : (index + 1) * size]


@torch.no_grad()
def predict(
    model: nn.Module,
    inputs: Examples,
    precision: Precision,
    accelerator: Accelerator,
    tokens: int | None = None,
) -> NDArray[np.float32]:
    """Probabilities of shape (rows, classes), on every process. `tokens` limits a batch."""
    device = accelerator.device
    model.to(device).eval()
    # Each process has updated batch norm's statistics with its own share of the last batch.
    broadcast([buffer for buffer in model.buffers() if buffer.is_floating_point()])
    batches = sorted_batches(np.arange(len(inputs.lengths)), inputs.lengths, device, tokens)
    mine = batches[accelerator.process_index :: accelerator.num_processes]

    def work(rows: Ints, tensors: dict[str, Tensor]) -> tuple[Ints, Tensor]:
        with running_in(precision, model, device):
            logits = model(**all_sent(tensors, device))
        return rows, logits.float().softmax(dim=1)

    halving, fed = Halving(), progress("Testing", feed(inputs, mine, device), total=len(mine))
    results = [result for rows, tensors in fed for result in halving(work, rows, tensors)]
    parts = [(rows, values.cpu().numpy()) for rows, values in results]
    all_rows, probabilities = (
        np.concatenate(side) for side in zip(*gather_object(parts), strict=True)
    )
    return probabilities[np.argsort(all_rows)]
