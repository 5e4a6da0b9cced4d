"""Grouping rows by length, so that little work is padding, and having the next batch ready."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import TYPE_CHECKING, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

# `hard_bench.score` does without the `datasets` library, which the kinds import.
if TYPE_CHECKING:
    from hard_bench.kinds import Examples

Ints = NDArray[np.int64]
# Tokens in one pass without weight gradients. A CPU is fastest when they fit its cache.
_TOKENS_PER_BATCH = {"cpu": 2048}
_TOKENS_PER_GPU_BATCH = 65536
A = TypeVar("A")
B = TypeVar("B")
_AHEAD = 2
# CUDA queues a copy, and keeps its source until then. Apple's GPUs do not keep it.
_QUEUE_COPIES = {"cuda"}


def tokens_per_batch(device: torch.device) -> int:
    """The usual size of a batch on this device, for testing and scoring."""
    return _TOKENS_PER_BATCH.get(device.type, _TOKENS_PER_GPU_BATCH)


def sorted_batches(
    rows: Ints, lengths: Ints, device: torch.device, tokens: int | None = None
) -> list[Ints]:
    """The rows in batches of about equal cost. The longest go first, to fail early if at all."""
    budget = tokens or tokens_per_batch(device)
    ordered = rows[np.argsort(-lengths[rows], kind="stable")]
    batches, start = [], 0
    while start < len(ordered):
        size = max(budget // int(lengths[ordered[start]]), 1)
        batches.append(ordered[start : start + size])
        start += size
    return batches


def split_by_length(rows: Ints, lengths: Ints, pass_cost: float) -> list[Ints]:
    """The cheapest passes that cover a batch. Each costs its padded tokens plus `pass_cost`."""
    ordered = rows[np.argsort(lengths[rows], kind="stable")]
    sizes = lengths[ordered]
    if sizes[0] == sizes[-1]:
        return [rows]
    # cost[end] is the least that the first `end` rows cost; start[end] begins their last pass.
    cost, start = np.zeros(len(rows) + 1), np.zeros(len(rows) + 1, dtype=np.int64)
    for end in range(1, len(rows) + 1):
        options = cost[:end] + (end - np.arange(end)) * sizes[end - 1] + pass_cost
        start[end], cost[end] = options.argmin(), options.min()
    passes, end = [], len(rows)
    while end:
        passes.append(ordered[start[end] : end])
        end = int(start[end])
    return passes


def cost_of_a_pass(model: torch.nn.Module, device: torch.device) -> float:
    """What one more pass costs, in tokens: reading the weights, and Python's time per layer."""
    if device.type != "cpu":
        return 2048
    return 32 + 2e9 / sum(parameter.numel() for parameter in model.parameters())


def feed(
    inputs: "Examples", batches: Iterable[Ints], device: torch.device
) -> Iterator[tuple[Ints, dict[str, Tensor]]]:
    """Each batch's rows and tensors. These are on the CPU still, and pinned if that helps."""
    return ahead(lambda rows: (rows, pinned(inputs.batch(rows), device)), batches, inputs, device)


def ahead(
    load: Callable[[A], B], items: Iterable[A], inputs: "Examples", device: torch.device
) -> Iterator[B]:
    """`map(load, items)`, in a thread and a little ahead. `load` must draw no random numbers."""
    if device.type == "cpu" and not inputs.decodes:
        # Copying a batch out of memory takes less than handing it over would.
        yield from map(load, items)
        return
    waiting: deque[Future[B]] = deque()
    # Pinning needs a GPU's context, and a new thread would make one on the first GPU.
    elsewhere = device.type == "cuda" and device.index
    choose_gpu = partial(torch.cuda.set_device, device) if elsewhere else None
    with ThreadPoolExecutor(1, initializer=choose_gpu) as pool:
        for item in items:
            waiting.append(pool.submit(load, item))
            if len(waiting) > _AHEAD:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()


def pinned(tensors: dict[str, Tensor], device: torch.device) -> dict[str, Tensor]:
    """The tensors in page-locked memory, if the device can copy from there without waiting."""
    if device.type != "cuda":
        return tensors
    return {name: value.pin_memory() for name, value in tensors.items()}


def sent(tensor: Tensor, device: torch.device) -> Tensor:
    """The tensor on the device, without waiting for the copy where that is safe."""
    return tensor.to(device, non_blocking=device.type in _QUEUE_COPIES)


def all_sent(tensors: Mapping[str, Tensor], device: torch.device) -> dict[str, Tensor]:
    return {name: sent(value, device) for name, value in tensors.items()}
