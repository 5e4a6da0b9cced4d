"""Training and testing, on any number of processes.

The batches do not depend on how many there are. All randomness is a function of the seed and the
step, so a run that resumes from its checkpoint equals an unbroken one.
"""

import math
import time
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path

import numpy as np
import torch
from accelerate import Accelerator
from accelerate.utils import broadcast, gather_object
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor, nn

from hard_bench.errors import DivergedError, first_line
from hard_bench.kinds import Examples
from hard_bench.progress import progress, say
from hard_bench.records.files import replacing
from hard_bench.records.recipe import Precision, Recipe
from hard_bench.records.versioned import DamagedError, Record
from hard_bench.training.batches import Ints, ahead, all_sent, cost_of_a_pass, feed, sorted_batches
from hard_bench.training.memory import Halving
from hard_bench.training.precision import autocast
from hard_bench.training.processes import from_first, new_accelerator, share_batch_norm
from hard_bench.training.step import (
    Job,
    accumulate_gradient,
    learning_rate,
    load_slice,
    make_optimizer,
    may_skip_parameters,
    naming_a_lack_of_memory,
    seed_step,
)

CHECKPOINT_SECONDS = 120.0
# Reading a loss makes the CPU wait for a GPU, so there several are read at once.
_STEPS_PER_READING = {"cpu": 1}
_STEPS_PER_GPU_READING = 32


class Position(Record):
    """How far training has come."""

    step: int = 0
    seconds: float = 0.0
    epoch_losses: tuple[float, ...] = ()
    epoch_results: tuple[dict[str, float], ...] = ()
    # Since the epoch began.
    loss_sum: float = 0.0


def save_checkpoint(
    path: Path,
    model: nn.Module,
    optimizer: torch.optim.Optimizer,
    position: Position,
    watched: Mapping[str, torch.Tensor],
) -> None:
    """Writes the weights, the optimizer's state and the position, atomically."""
    tensors = {f"model/{name}": value for name, value in _tensors(model).items()}
    tensors |= {f"watched/{name}": value for name, value in watched.items()}
    for name, parameter in model.named_parameters():
        state = optimizer.state.get(parameter, {})
        tensors |= {f"optimizer/{name}/{key}": value for key, value in state.items()}
    with replacing(path) as draft:
        plain = {name: value.detach().contiguous() for name, value in tensors.items()}
        try:
            save_file(plain, draft, {"position": position.model_dump_json()})
        except SafetensorError as error:
            raise OSError(first_line(error)) from error


@torch.no_grad()
def load_checkpoint(
    path: Path,
    model: nn.Module,
    optimizer: torch.optim.Optimizer,
    watched: Mapping[str, torch.Tensor],
) -> Position:
    """Restores what `save_checkpoint` wrote, in place, and returns the position."""
    own = _tensors(model)
    try:
        with safe_open(path, "pt") as file:
            for key in file.keys():  # noqa: SIM118 (it is no mapping)
                owner, name, *field = key.split("/")
                value, target = file.get_tensor(key), (watched if owner == "watched" else own)[name]
                if owner != "optimizer":
                    target.copy_(value)
                elif field == ["step"]:
                    optimizer.state[target]["step"] = value.to(target.device, copy=True)
                else:
                    # A fused optimizer needs its state in the parameter's own memory layout.
                    optimizer.state[target][field[0]] = torch.empty_like(target).copy_(value)
            return Position.parse(file.metadata()["position"], path)
    except (SafetensorError, KeyError) as error:
        raise DamagedError(path, f"it cannot be read ({first_line(error)})") from error


def _tensors(model: nn.Module) -> dict[str, torch.Tensor]:
    """The parameters and buffers by name. Tied weights appear once here, unlike in `state_dict`."""
    return {**dict(model.named_parameters()), **dict(model.named_buffers())}


class Timer:
    """Tells when it is time to save again."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self.restart()

    def restart(self) -> None:
        self._started = time.monotonic()

    def is_due(self) -> bool:
        return time.monotonic() - self._started > self._seconds


def fit(model: nn.Module, job: Job) -> Position:
    """Trains `model` in place."""
    with naming_a_lack_of_memory(job):
        accelerator = new_accelerator()
        if accelerator.use_distributed and may_skip_parameters(model, job, accelerator.device):
            accelerator = new_accelerator(find_unused_parameters=True)
        return _fit(model, job, accelerator)


def _fit(model: nn.Module, job: Job, accelerator: Accelerator) -> Position:
    recipe, device = job.recipe, accelerator.device
    steps_per_epoch = math.ceil(len(job.labels) / recipe.batch_size)
    steps = recipe.epochs * steps_per_epoch
    share_batch_norm(model, accelerator)
    plain_optimizer = make_optimizer(model.to(device), recipe)
    position, watched = Position(), job.watcher.state if job.watcher else {}
    if job.checkpoint and from_first(job.checkpoint.is_file()):
        position = load_checkpoint(job.checkpoint, model, plain_optimizer, watched)
        say(f"{job.name}: resuming at step {position.step:,} of {steps:,}.")
    parallel, optimizer = accelerator.prepare(model, plain_optimizer)
    pass_cost = cost_of_a_pass(model, device)
    load = partial(load_slice, job=job, pass_cost=pass_cost, accelerator=accelerator)
    slices = ahead(load, _batches(job, position.step, steps_per_epoch), job.inputs, device)
    unread: list[tuple[Tensor, int]] = []
    most_unread = _STEPS_PER_READING.get(device.type, _STEPS_PER_GPU_READING)
    timer, began = Timer(CHECKPOINT_SECONDS), time.monotonic()
    parallel.train()

    with (
        torch.random.fork_rng([] if device.type == "cpu" else [device], device_type=device.type),
        progress(job.name, total=steps, initial=position.step, unit="step") as bar,
    ):
        for step, batch_slice in enumerate(slices, position.step):
            seed_step(job.seed, step, accelerator)
            for group in optimizer.param_groups:
                group["lr"] = learning_rate(recipe, step, steps_per_epoch)
            loss = accumulate_gradient(parallel, job, batch_slice, accelerator)
            optimizer.step()
            optimizer.zero_grad()
            bar.update()
            unread.append((loss, batch_slice.batch_size))
            ends_epoch = (step + 1) % steps_per_epoch == 0
            if len(unread) < most_unread and not ends_epoch:
                continue

            position, unread = _advance(position, job, unread, began, accelerator), []
            saving = job.checkpoint and from_first(timer.is_due())
            if job.watcher and (saving or ends_epoch):
                job.watcher.settle(partial(accelerator.reduce, reduction="sum"))
            if ends_epoch:
                position = _close_epoch(position, job)
                parallel.train()
            if job.checkpoint and saving:
                if accelerator.is_main_process:
                    save_checkpoint(job.checkpoint, model, plain_optimizer, position, watched)
                timer.restart()
            began = time.monotonic()

    model.eval()
    return position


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


def _advance(
    position: Position,
    job: Job,
    steps: list[tuple[Tensor, int]],
    began: float,
    accelerator: Accelerator,
) -> Position:
    """The position after these steps.

    `steps` has each step's loss on this process, and its number of rows on all of them.
    """
    losses = accelerator.reduce(torch.stack([loss for loss, _ in steps]), "mean").tolist()
    loss_sum = position.loss_sum
    for loss, (_, rows) in zip(losses, steps, strict=True):
        loss_sum += loss * rows
    if not math.isfinite(loss_sum):
        raise diverged(job.name, job.recipe)
    update = {
        "step": position.step + len(steps),
        "seconds": position.seconds + time.monotonic() - began,
        "loss_sum": loss_sum,
    }
    return position.model_copy(update=update)


def _close_epoch(position: Position, job: Job) -> Position:
    results = [job.after_epoch()] if job.after_epoch else []
    update = {
        "epoch_losses": (*position.epoch_losses, position.loss_sum / len(job.labels)),
        "epoch_results": (*position.epoch_results, *results),
        "loss_sum": 0.0,
    }
    return position.model_copy(update=update)


@torch.no_grad()
def predict(
    model: nn.Module, inputs: Examples, precision: Precision, accelerator: Accelerator
) -> NDArray[np.float32]:
    """Probabilities of shape (rows, classes), on every process."""
    device = accelerator.device
    model.to(device).eval()
    # Each process has updated batch norm's statistics with its own share of the last batch.
    broadcast([buffer for buffer in model.buffers() if buffer.is_floating_point()])
    batches = sorted_batches(np.arange(len(inputs.lengths)), inputs.lengths, device)
    mine = batches[accelerator.process_index :: accelerator.num_processes]

    def work(rows: Ints, tensors: dict[str, Tensor]) -> tuple[Ints, Tensor]:
        with autocast(precision, device):
            logits = model(**all_sent(tensors, device))
        return rows, logits.float().softmax(dim=1)

    halving, fed = Halving(), progress("Testing", feed(inputs, mine, device), total=len(mine))
    results = [result for rows, tensors in fed for result in halving(work, rows, tensors)]
    parts = [(rows, values.cpu().numpy()) for rows, values in results]
    all_rows, probabilities = (
        np.concatenate(side) for side in zip(*gather_object(parts), strict=True)
    )
    return probabilities[np.argsort(all_rows)]
