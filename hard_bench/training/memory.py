"""Fitting batches into memory: by an estimate beforehand, and by halving if that was wrong."""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar
from unittest.mock import patch

import numpy as np
import psutil
import torch
from torch import Tensor, nn
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils.checkpoint import checkpoint

from hard_bench.cores import local_processes
from hard_bench.errors import HardBenchError, first_line
from hard_bench.progress import counted, say_from_any_process
from hard_bench.training.batches import Ints, all_sent, tokens_per_batch
from hard_bench.training.precision import running_in
from hard_bench.training.sharding import blocks_of, catch_up, held_bytes

if TYPE_CHECKING:
    from hard_bench.kinds import Examples

T = TypeVar("T")
# The rest is for the backward pass's own tensors, and for other programs.
_SHARE_FOR_ACTIVATIONS = 0.4
# A model so light that a usual batch keeps less than this spends much of its time in Python.
_LEAST_BYTES_PER_BATCH = 24 * 2**20
_MOST_TOKENS_OF_A_LIGHT_MODEL = 16384
# A CPU gains no speed from a batch that keeps more, unless the weights are many times that.
_MOST_BYTES_PER_CPU_BATCH = 3 * 2**29
_MOST_BYTES_PER_LEAN_BATCH = 160 * 2**20
# PyTorch and Transformers, once imported.
_LIBRARY_BYTES = 2**30
# Memory grows with the tokens, so a short row tells what a long one needs.
_MEASURED_TOKENS = 64
_MOST_BYTES_WHILE_MEASURING = 2**28
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")
# Only the allocator for a GPU's tensors has an error type of its own.
_LACKS_OF_MEMORY = (
    *("allocate memory", "out of memory", "not enough memory", "bad_alloc"),
    # cuBLAS and cuDNN allocate for themselves.
    *("_STATUS_ALLOC_FAILED", "_ALLOCATION_FAILED"),
    # What cuDNN says when there is no room for the workspace of any algorithm.
    *("unable to find an engine", "Unable to find a valid cuDNN algorithm"),
)


def is_out_of_memory(error: BaseException) -> bool:
    """Whether an error means that an allocation failed."""
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or (
        isinstance(error, RuntimeError) and any(text in str(error) for text in _LACKS_OF_MEMORY)
    )


def memory_at_hand(device: torch.device) -> int:
    """The bytes that this process may fill: those that it holds, and its share of the free."""
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0] + torch.cuda.memory_reserved(device)
    if device.type == "mps":
        return torch.mps.recommended_max_memory()
    machine, own = psutil.virtual_memory(), psutil.Process().memory_info()
    limit = machine.total
    with suppress(OSError, ValueError):
        limit = min(limit, int(_CONTAINER_LIMIT.read_text()))
    # Pages that are mapped from a file, as weights may be, count as available already.
    held = own.rss - getattr(own, "shared", 0)
    share = min(held + machine.available // local_processes(), limit // local_processes())
    return max(share - _LIBRARY_BYTES, 0)


def activation_room(model: nn.Module, device: torch.device, lean: bool = False) -> int:
    """The bytes that one batch may keep for its backward pass.

    With `lean`, a CPU holds little more than the weights, and takes longer over long rows.
    """
    weights = held_bytes(model)
    room = max(memory_at_hand(device) - weights, 0) * _SHARE_FOR_ACTIVATIONS
    if device.type == "cpu":
        most = _MOST_BYTES_PER_LEAN_BATCH if lean else _MOST_BYTES_PER_CPU_BATCH
        room = min(room, max(most, weights / 8))
    return int(room)


def token_budget(
    model: nn.Module, inputs: "Examples", device: torch.device, lean: bool = False
) -> int:
    """Tokens in a batch that is run forward and backward: the fastest number, or what fits."""
    per_token = _bytes_per_token(model, inputs, device)
    catch_up()
    if not per_token:  # A frozen model keeps nothing, which does not make it a light one.
        return tokens_per_batch(device)
    light = min(_LEAST_BYTES_PER_BATCH / per_token, _MOST_TOKENS_OF_A_LIGHT_MODEL)
    fastest = max(tokens_per_batch(device), light)
    room = activation_room(model, device, lean)
    if device.type == "cpu":
        room = min(room, _MOST_BYTES_PER_CPU_BATCH // 2)
    return max(int(min(fastest, room / per_token)), 1)


@contextmanager
def recomputing_if_needed(model: nn.Module, inputs: "Examples", rows: int) -> Iterator[None]:
    """Has training recompute a Transformers model's blocks, if so many rows might not fit.

    That costs another forward pass, and gives the same model.
    """
    device, weights = next(model.parameters()).device, held_bytes(model)
    # Each trained weight also has a gradient, and Adam's two moments.
    state = 3 * sum(each.nbytes for each in model.parameters() if each.requires_grad)
    room = (memory_at_hand(device) - weights - state) * _SHARE_FOR_ACTIVATIONS
    room /= rows * inputs.lengths.max()
    # No token keeps as much as the weights take, so a small job needs no measuring.
    blocks = blocks_of(model) if room < weights else []
    is_needed = blocks and room < _bytes_per_token(model.eval(), inputs, device)
    catch_up()
    with ExitStack() as undo:
        for block in blocks if is_needed else ():
            # A second pass would move batch norm's statistics again.
            if not any(hasattr(layer, "running_mean") for layer in block.modules()):
                again = partial(checkpoint, block.forward, use_reentrant=False)
                undo.enter_context(patch.object(block, "forward", again))
        yield


def _bytes_per_token(model: nn.Module, inputs: "Examples", device: torch.device) -> float:
    row = np.abs(inputs.lengths - _MEASURED_TOKENS).argmin(axis=0, keepdims=True)
    (kept,) = Halving()(lambda _, one: bytes_kept(model, one, device), row, inputs.batch(row))
    return kept / inputs.lengths[row].item()


class Halving:
    """Does work on a batch in as many parts as memory needs. It remembers what was too large."""

    def __init__(self) -> None:
        self._most_values = math.inf

    def __call__(
        self, work: Callable[[Ints, dict[str, Tensor]], T], rows: Ints, inputs: dict[str, Tensor]
    ) -> list[T]:
        """What `work(rows, inputs)` gives for each part, in order."""
        values, middle = max(value.numel() for value in inputs.values()), len(rows) // 2
        if values <= self._most_values or not middle:
            try:
                return [work(rows, inputs)]
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error):
                    raise
                if not middle:
                    raise HardBenchError(
                        f"Even one example does not fit in memory ({first_line(error)}). "
                        "Free some, or use a smaller model. In a command, a lower --max-length "
                        "and --precision bfloat16 need less, and so does regenerate's --loss-only."
                    ) from error
            # Outside the handler, whose traceback holds on to the failed attempt's tensors.
            size = counted(len(rows), "row")
            say_from_any_process(f"Out of memory at {size}: going on with half as many.")
            # Later batches are of nearly this size, and would fail too.
            self._most_values = 0.75 * values
        results = []
        for half in (slice(middle), slice(middle, None)):
            part = {k: v[half] if v.ndim and len(v) == len(rows) else v for k, v in inputs.items()}
            results += self(work, rows[half], part)
        return results


def bytes_kept(model: nn.Module, inputs: dict[str, Tensor], device: torch.device) -> int:
    """What autograd would keep for the backward pass, the weights aside. It need not fit."""
    seen = {StorageWeakRef(parameter.untyped_storage()) for parameter in model.parameters()}
    total = 0

    def note(tensor: Tensor) -> Tensor | None:
        nonlocal total
        storage = tensor.untyped_storage()
        # A split weight has another storage while it is in use.
        is_weight = isinstance(tensor, nn.Parameter) or isinstance(tensor._base, nn.Parameter)
        if not is_weight and StorageWeakRef(storage) not in seen:
            seen.add(StorageWeakRef(storage))
            total += storage.nbytes()
        # A small model may cache a part of this graph, and go back through it when it is scored.
        return tensor.detach() if total < _MOST_BYTES_WHILE_MEASURING else None

    counting = torch.autograd.graph.saved_tensors_hooks(note, lambda _: _)
    with torch.enable_grad(), running_in(None, model, device), counting:
        model(**all_sent(inputs, device))
    return total
