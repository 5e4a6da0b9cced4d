"""Running a Transformers model's blocks again in the backward pass, so that long rows fit.

Blocks keep their activations until the room is full, and the later ones keep only their input.
PyTorch's checkpointing would not do: the rules hold activations too, which it knows nothing of.
"""

import sys
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, nn
from torch.autograd.graph import saved_tensors_hooks

from hard_bench.training.sharding import blocks_of

# Is called as a block begins. Its result gives the context in which that block runs again.
Bookmark = Callable[[], Callable[[], AbstractContextManager[object]]]


class Activations:
    """What one forward pass keeps for its backward pass, of which blocks get `room` bytes."""

    def __init__(self, room: float) -> None:
        self.room = room
        self.running: _Block | None = None
        self.last_rerun: Callable[[], _Block | None] = lambda: None

    @contextmanager
    def of(self, model: nn.Module, bookmark: Bookmark = lambda: nullcontext) -> Iterator[None]:
        """For the forward pass. This object must then live through the backward pass."""
        # Whoever has such a model has imported the library, and nobody else should wait for it.
        layers = blocks_of(model) if "transformers.modeling_layers" in sys.modules else []
        with ExitStack() as undo:
            for layer in layers:
                run = partial(self._run, layer, layer.forward, bookmark)
                undo.enter_context(patch.object(layer, "forward", run))
            yield

    def keep(self, value: Any, tensors: Sequence[Tensor]) -> Callable[[], Any]:
        """A function that gives back `value`, which holds `tensors`, or else its remade twin."""
        return self.running.keep(value, tensors).get if self.running else lambda: value

    def _run(
        self, layer: nn.Module, forward: Any, bookmark: Bookmark, *args: Any, **options: Any
    ) -> Any:
        block = _Block(self, partial(forward, *args, **options), bookmark())
        output = block.run()
        with torch._C.DisableTorchFunction():
            weights = {_address(each) for each in layer.parameters()}
        size = sum(size for address, size in block.sizes.items() if address not in weights)
        # A second run would add its keys and values to a cache again.
        has_cache = any(hasattr(each, "get_seq_length") for each in (*args, *options.values()))
        if size <= self.room or has_cache:
            self.room -= size
        else:
            block.drop()
        return output


@dataclass
class _Slot:
    """One thing that a block keeps. Autograd's graph owns it, and so frees it as usual."""

    block: "_Block"
    value: Any = None

    def get(self) -> Any:
        if self.value is None:
            self.block.run_again()
        return self.value


class _Block:
    """One call of a block. Each run keeps the same things, in the same order."""

    def __init__(self, owner: Activations, call: Callable[[], Any], context: Any) -> None:
        # Weakly, since Python cannot collect a cycle that goes through autograd's graph.
        self._owner, self._call, self._context = weakref.proxy(owner), call, context
        self._slots: weakref.WeakValueDictionary[int, _Slot] = weakref.WeakValueDictionary()
        self._casts = [kind for kind in ("cpu", "cuda", "mps") if torch.is_autocast_enabled(kind)]
        self._types = [torch.get_autocast_dtype(kind) for kind in self._casts]
        self.sizes: dict[int, int] = {}

    def run(self) -> Any:
        self._owner.running, self._places = self, count()
        try:
            with saved_tensors_hooks(self._pack, _Slot.get):
                return self._call()
        finally:
            self._owner.running = None

    def run_again(self) -> None:
        # A graph that is retained would otherwise fill up again.
        if finished := self._owner.last_rerun():
            finished.drop()
        self._owner.last_rerun = weakref.ref(self)
        with ExitStack() as contexts:
            contexts.enter_context(torch.enable_grad())
            for kind, dtype in zip(self._casts, self._types, strict=True):
                contexts.enter_context(torch.autocast(kind, dtype, cache_enabled=False))
            contexts.enter_context(self._context())
            self.run()

    def keep(self, value: Any, tensors: Sequence[Tensor]) -> _Slot:
        slot = self._slots.setdefault(next(self._places), _Slot(self))
        slot.value = value
        with torch._C.DisableTorchFunction():
            for tensor in filter(_address, tensors):
                self.sizes[_address(tensor)] = tensor.untyped_storage().nbytes()
        return slot

    def drop(self) -> None:
        for slot in list(self._slots.values()):
            slot.value = None

    def _pack(self, tensor: Tensor) -> _Slot:
        with torch._C.DisableTorchFunction():
            return self.keep(tensor.detach(), [tensor])


def _address(tensor: Tensor) -> int:
    """Where its numbers are, or 0 for a quantised weight, which only wraps other tensors."""
    return tensor.untyped_storage().data_ptr() if type(tensor) in (Tensor, nn.Parameter) else 0
