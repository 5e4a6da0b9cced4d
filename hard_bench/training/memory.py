"""Fitting batches into memory: by an estimate beforehand, and by halving if that was wrong."""

import math
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import psutil
import torch
from torch import Tensor, nn

from hard_bench.cores import local_processes
from hard_bench.errors import HardBenchError, first_line
from hard_bench.progress import counted, say_from_any_process
from hard_bench.training.batches import Ints, all_sent, tokens_per_batch

if TYPE_CHECKING:
    from hard_bench.kinds import Examples

T = TypeVar("T")
# The rest is for the backward pass's own tensors, and for other programs.
_SHARE_FOR_ACTIVATIONS = 0.4
# A model so light that a usual batch keeps less than this spends much of its time in Python.
_LEAST_BYTES_PER_BATCH = 24 * 2**20
_MOST_TOKENS_OF_A_LIGHT_MODEL = 16384
# A CPU gains no speed from a batch that keeps more, once it has enough tokens to share the weights.
_MOST_BYTES_PER_CPU_BATCH = 3 * 2**29
_FEWEST_TOKENS_OF_A_HEAVY_MODEL = 512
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


def token_budget(model: nn.Module, inputs: "Examples", device: torch.device) -> int:
    """Tokens in a batch that is run forward and backward: the fastest number, or what fits.

    It goes by all the memory and not by what is free, so that a machine's batches do not vary.
    """
    row = inputs.lengths.argmax(axis=0, keepdims=True)
    (kept,) = Halving()(lambda _, one: bytes_kept(model, one, device), row, inputs.batch(row))
    weights = sum(parameter.nbytes for parameter in model.parameters())
    room = (_memory(device) - weights) * _SHARE_FOR_ACTIVATIONS
    longest, usual = int(inputs.lengths.max()), tokens_per_batch(device)
    per_token = max(kept, 1) / longest
    if device.type == "cpu":
        heavy = max(int(_MOST_BYTES_PER_CPU_BATCH / per_token), _FEWEST_TOKENS_OF_A_HEAVY_MODEL)
        usual = min(usual, heavy)
    light = min(_LEAST_BYTES_PER_BATCH / per_token, _MOST_TOKENS_OF_A_LIGHT_MODEL)
    # The scorer takes a slower path for a lone row.
    return max(int(min(max(usual, light, 2 * longest), room / per_token)), 1)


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
                        "Free some, or use a smaller model or a lower --max-length."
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
    """What autograd keeps for the backward pass, the weights aside."""
    kept: dict[int, torch.UntypedStorage] = {}

    def note(tensor: Tensor) -> Tensor:
        kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()
        # A model may cache a part of this graph, and go back through it when it is scored.
        return tensor.detach()

    with torch.enable_grad(), torch.autograd.graph.saved_tensors_hooks(note, lambda _: _):
        model(**all_sent(inputs, device))
    weights = {parameter.untyped_storage().data_ptr() for parameter in model.parameters()}
    return sum(storage.nbytes() for address, storage in kept.items() if address not in weights)


def _memory(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    if device.type == "mps":
        return torch.mps.recommended_max_memory()
    total = psutil.virtual_memory().total
    with suppress(OSError, ValueError):
        total = min(total, int(_CONTAINER_LIMIT.read_text()))
    return total // local_processes()
