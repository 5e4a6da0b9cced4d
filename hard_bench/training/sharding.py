"""Splitting a model's blocks over the processes with FSDP2, so that each holds 1/N and one block.

FSDP2 stores and gathers the matrices, but from holders beside the model. Wrapped around the model,
it would need all processes to make the very same passes, which uneven rows, a fallback and a halved
batch all break. Here each process names the block that it needs next, all gather every block that
was named, and one that has no work left helps in `catch_up`.

The model keeps ordinary parameters. A matrix that is not gathered is a placeholder full of NaN.
Embeddings, the head, vectors and adapters are whole on every process.
"""

import gc
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, distributed, nn
from torch.nn.modules import module as modules

from hard_bench.errors import HardBenchError, first_line
from hard_bench.training.processes import cpu_group

_NO_BLOCK = -1


class _Matrix:
    """One weight of a block, of which this process stores some rows."""

    def __init__(self, parameter: nn.Parameter, mesh: Any) -> None:
        self.parameter, self._mesh = parameter, mesh
        vars(parameter)["split_matrix"] = self
        self.split()

    def split(self) -> None:
        """Keeps this process's part of the parameter's present value, and drops the rest."""
        from torch.distributed.fsdp import fully_shard

        holder: Any = nn.Module()
        holder.weight = nn.Parameter(self.parameter.data.contiguous(), requires_grad=False)
        fully_shard(holder, mesh=self._mesh)
        self._holder = holder
        self.stored: Tensor = holder.weight.to_local()
        self._placeholder = self.stored.new_full((), torch.nan).expand(self.parameter.shape)
        self.parameter.data = self._placeholder

    def gather(self) -> None:
        # FSDP2 refills one storage each time, so the views that autograd has saved stay valid.
        self._holder.unshard()
        self.parameter.data = self._holder.weight.data

    def drop(self) -> None:
        self.parameter.data = self._placeholder
        self._holder.reshard()


class _Exchange:
    """Hands each process the block that its pass, forward or backward, has come to."""

    # That of the model which was split last. A process works with one large model at a time.
    current: "_Exchange | None" = None

    def __init__(self, blocks: list[nn.Module], device: torch.device) -> None:
        self._blocks = [_matrices(block.parameters()) for block in blocks]
        self._largest = max(sum(each.parameter.nbytes for each in block) for block in self._blocks)
        self._device, self._group = device, cpu_group()
        self._held = _NO_BLOCK
        self._failure: HardBenchError | None = None
        for number, block in enumerate(blocks):
            block.register_forward_pre_hook(partial(self.fetch, number))
            block.register_forward_hook(partial(self._fetch_on_return, number))

    def _fetch_on_return(self, number: int, _block: nn.Module, _inputs: Any, output: Any) -> None:
        states = output if isinstance(output, Tensor) else output[0]
        with torch._C.DisableTorchFunction():
            if states.requires_grad:
                states.register_hook(partial(self.fetch, number))

    def fetch(self, number: int, *_: Any) -> None:
        """Swaps the block that is held for this one. With no block, it helps until all are idle."""
        if self._failure:
            raise self._failure
        if number == self._held != _NO_BLOCK:
            return
        # The scorer follows the model's calls, and these depend on the other processes.
        with torch._C.DisableTorchFunction():
            for matrix in self._blocks[self._held] if self._held != _NO_BLOCK else ():
                matrix.drop()
            self._held = _NO_BLOCK
            # Memory that runs out here only halves a batch. Once others wait, it is too late.
            torch.empty(2 * self._largest, dtype=torch.uint8, device=self._device)
            try:
                while self._gather_all_named(number) and number == _NO_BLOCK:
                    pass
            except (RuntimeError, MemoryError) as error:
                self._failure = HardBenchError(
                    f"The processes could not exchange weights ({first_line(error)}). If another "
                    "has stopped, its error says why. Run the command again to resume."
                )
                raise self._failure from error
            self._held = number

    def _gather_all_named(self, mine: int) -> bool:
        """One round, which all processes join. Tells whether any of them needed a block."""
        wishes = [torch.tensor([0]) for _ in range(distributed.get_world_size())]
        distributed.all_gather(wishes, torch.tensor([mine]), self._group)
        named = sorted({int(wish) for wish in wishes} - {_NO_BLOCK})
        kept = self._blocks[mine] if mine != _NO_BLOCK else []
        # Blocks may share a matrix, which must be gathered only once.
        for matrix in dict.fromkeys(each for number in named for each in self._blocks[number]):
            matrix.gather()
            if matrix not in kept:
                matrix.drop()
        return bool(named)


def load_split(load: Callable[[], nn.Module], device: torch.device) -> Any:
    """Loads a Transformers model, and splits each matrix of its blocks as soon as it is read.

    All processes must call it at once.
    """
    from torch.distributed.device_mesh import init_device_mesh

    _Exchange.current = None
    gc.collect()  # The last model's memory is needed now, and FSDP2 ties it into cycles.
    mesh = init_device_mesh(device.type, (distributed.get_world_size(),))
    in_blocks: set[nn.Module] = set()

    def note(_parent: nn.Module, _name: str, child: nn.Module) -> None:
        if _is_block(child):
            in_blocks.update(each for each in child.modules() if not isinstance(each, nn.Embedding))

    def split(layer: nn.Module, _name: str, weight: nn.Parameter) -> None:
        is_read = getattr(weight, "_is_hf_initialized", False) and not weight.is_meta
        if layer in in_blocks and is_read and weight.ndim > 1 and not _matrices([weight]):
            _Matrix(weight, mesh)

    with (
        # Transformers' threads would read the whole checkpoint ahead.
        patch.dict(os.environ, HF_DEACTIVATE_ASYNC_LOAD="1"),
        modules.register_module_module_registration_hook(note),
        modules.register_module_parameter_registration_hook(split),
    ):
        network = load()
    blocks = blocks_of(network)
    if not any(_matrices(block.parameters()) for block in blocks):
        raise HardBenchError(
            f"A {type(network).__name__} has no blocks that can be split. Leave out --shard."
        )
    _Exchange.current = _Exchange(blocks, device)
    return network


def blocks_of(model: nn.Module) -> list[nn.Module]:
    """The layers that a Transformers model repeats."""
    if _is_block(model):
        return [model]
    return [block for child in model.children() for block in blocks_of(child)]


def _is_block(module: nn.Module) -> bool:
    # By name, as Transformers takes seconds to import.
    return any(each.__name__ == "GradientCheckpointingLayer" for each in type(module).__mro__)


def catch_up() -> None:
    """Helps the other processes with their passes through a split model, until all are here.

    It must come between any such pass and the next thing that the processes do together.
    """
    if _Exchange.current:
        _Exchange.current.fetch(_NO_BLOCK)


def is_split(model: nn.Module) -> bool:
    return bool(_matrices(model.parameters()))


def held_bytes(model: nn.Module) -> int:
    """The bytes of the model's weights that this process stores."""
    total = sum(parameter.nbytes for parameter in model.parameters())
    elsewhere = (x.parameter.nbytes - x.stored.nbytes for x in _matrices(model.parameters()))
    return total - sum(elsewhere)


@contextmanager
def changing(layer: nn.Module) -> Iterator[None]:
    """Lets all processes make the same change to a layer's weights, which may be split."""
    matrices = _matrices(layer.parameters())
    for matrix in matrices:
        matrix.gather()
    yield
    for matrix in matrices:
        matrix.split()


def join_on_first_process(model: nn.Module) -> None:
    """Makes a split model whole on the first process's CPU, to be saved. All must call it."""
    is_first = is_split(model) and distributed.get_rank() == 0
    for matrix in _matrices(model.parameters()):
        matrix.gather()
        whole = matrix.parameter.data.to("cpu", copy=True) if is_first else None
        matrix.drop()
        if whole is not None:
            matrix.parameter.data = whole
    if is_first:
        model.cpu()


def _matrices(parameters: Iterable[nn.Parameter]) -> list[_Matrix]:
    return [vars(each)["split_matrix"] for each in parameters if "split_matrix" in vars(each)]
