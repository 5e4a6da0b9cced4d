"""Which axis of each intermediate result holds the examples.

A shape cannot tell: a length may equal B by chance. So the model runs on B examples and on B + 1,
and the axis that grows in step is the batch's.
"""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from enum import Enum, auto
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from hard_bench.scoring import experts, lora
from hard_bench.scoring.batch import Batch
from hard_bench.scoring.recompute import Activations


class NoAxis(Enum):
    """Why a result has no batch axis."""

    COMMON = auto()  # The shape does not depend on the batch.
    IRREGULAR = auto()  # It does, in some other way.


# A step stands for a call and all the calls before it, so each branch of a model has its own.
Step = int
Axes = dict[Step, int | NoAxis]

# After one of these, a model can arrange its examples by their values: anew in each batch.
_ARRANGING = {
    *("sort", "argsort", "msort", "topk", "unique", "randperm", "multinomial"),
    *("nonzero", "nonzero_static", "argwhere", "masked_select", "bincount"),
    *("tolist", "numpy", "__array__"),
}


@contextmanager
def fused(model: nn.Module) -> Iterator[None]:
    """Turns the layers that have a rule as a whole into one call each."""
    with ExitStack() as undo:
        for layer in model.modules():
            if forward := lora.fused_forward(layer) or experts.fused_forward(layer):
                undo.enter_context(patch.object(layer, "forward", forward))
        yield


def next_step(step: Step, function: Callable[..., Any], args: Sequence[Any]) -> Step:
    """The step that this call leads to from `step`.

    An axis of length one, or a list of one tensor, hides how it is interleaved with the examples.
    So it begins a path of its own, which vouches for no longer one.
    """
    first = args[0] if args else None
    if isinstance(first, Tensor):
        rank, ones = first.ndim, 0 if first.is_nested else first.shape.count(1)
    else:
        rank, ones = -1, isinstance(first, list | tuple) and len(first) == 1
    return hash((step, getattr(function, "__name__", ""), rank, ones))


def voids_survey(
    function: Callable[..., Any],
    args: Sequence[Any],
    options: Mapping[str, Any],
    examples: int,
    axis: int | NoAxis | None,
) -> bool:
    """Whether, from this call on, another batch tells nothing about where the examples are."""
    name = getattr(function, "__name__", "")
    if name == "topk" and isinstance(axis, int):
        # A router picks experts for each token, and leaves the tokens where they are.
        return axis == (args[2] if len(args) > 2 else options.get("dim", -1)) % args[0].ndim
    if name == "repeat_interleave":
        return isinstance(options["repeats"] if "repeats" in options else args[:2][-1], Tensor)
    if name == "__getitem__":
        # Dropping the padding by a mask looks regular for as long as the rows are equally long.
        masks = [index for index in tensors_in(args[1]) if index.dtype == torch.bool]
        return not all(_keeps_as_many_of_each(mask, examples) for mask in masks)
    return name in _ARRANGING or (name == "where" and len(args) == 1)


def _keeps_as_many_of_each(mask: Tensor, examples: int) -> bool:
    if mask.numel() % examples:
        return False
    counts = mask.reshape(examples, mask.numel() // examples).sum(1)
    return bool((counts == counts[0]).all())


def tensors_in(values: Any) -> list[Tensor]:
    if isinstance(values, Tensor):
        return [values]
    if isinstance(values, list | tuple):
        return [tensor for value in values for tensor in tensors_in(value)]
    return []


class _Shapes(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.step: Step = 0
        self.shapes: dict[Step, list[Sequence[int]]] = {}

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if is_closed_attention(func, args, kwargs):
            with self:
                return opened_attention(*args, **kwargs)
        self.step = next_step(self.step, func, args)
        result = func(*args, **kwargs)
        self.shapes[self.step] = [() if x.is_nested else x.shape for x in tensors_in(result)]
        return result


def _shapes(model: nn.Module, batch: Batch) -> dict[Step, list[Sequence[int]]]:
    inputs = batch.copied_inputs()
    with fused(model), Activations(batch.room).of(model), _Shapes() as recorder:
        model(**inputs)
    return recorder.shapes


def survey(model: nn.Module, batch: Batch) -> Axes:
    """The batch axis at each step that the model takes on this batch."""
    # The whole batch, since a part of it may take another branch (one with no padding, say).
    larger = batch.take([*range(len(batch)), 0])
    after, before = _shapes(model, larger), _shapes(model, batch)
    if after.keys() != before.keys():  # The first run may have filled a cache.
        after = _shapes(model, larger)
    return {step: _axis(shapes, after.get(step), len(batch)) for step, shapes in before.items()}


def _axis(
    before: list[Sequence[int]], after: list[Sequence[int]] | None, examples: int
) -> int | NoAxis:
    if before == after:
        return NoAxis.COMMON
    # Several results of one shape, as `topk` has, count as one.
    if not after or len(before) != len(after) or len({*before}) != 1 or len({*after}) != 1:
        return NoAxis.IRREGULAR
    if len(before[0]) != len(after[0]):
        return NoAxis.IRREGULAR
    sizes = enumerate(zip(before[0], after[0], strict=True))
    (axis, old, new), *others = [(axis, old, new) for axis, (old, new) in sizes if old != new]
    return axis if not others and old * (examples + 1) == new * examples else NoAxis.IRREGULAR


_FORWARD = functional.multi_head_attention_forward
_SIGNATURE = inspect.signature(_FORWARD)
_SEPARATE = ("q_proj_weight", "k_proj_weight", "v_proj_weight")
_WEIGHTS = (*_SEPARATE, "out_proj_weight")
_PROJECTIONS = (*_WEIGHTS, "in_proj_weight", "in_proj_bias", "out_proj_bias")


def is_closed_attention(function: Any, args: Sequence[Any], options: Mapping[str, Any]) -> bool:
    """Whether this call is multi-head attention with trainable projections hidden inside it."""
    if function is not _FORWARD:
        return False
    given = _SIGNATURE.bind(*args, **options).arguments
    return any(getattr(given.get(name), "requires_grad", False) for name in _PROJECTIONS)


def opened_attention(*args: Any, **options: Any) -> tuple[Tensor, Tensor | None]:
    """Multi-head attention, with its projections as separate linear calls.

    PyTorch's function does the rest, with identity matrices in their place, so that masks and every
    other option mean what they always do.
    """
    given = _SIGNATURE.bind(*args, **options).arguments
    inputs = [given["query"], given["key"], given["value"]]
    packed, bias = given["in_proj_weight"], given["in_proj_bias"]
    if packed is not None and inputs[0] is inputs[1] is inputs[2]:
        query, key, value = functional.linear(inputs[0], packed, bias).chunk(3, -1)
    else:
        weights = [given[name] for name in _SEPARATE] if packed is None else packed.chunk(3)
        biases = [None] * 3 if bias is None else bias.chunk(3)
        query, key, value = map(functional.linear, inputs, weights, biases)
    identity = torch.eye(query.shape[-1], dtype=query.dtype, device=query.device)
    bare = dict.fromkeys(_PROJECTIONS) | dict.fromkeys(_WEIGHTS, identity)
    projected = {"query": query, "key": key, "value": value, "use_separate_proj_weight": True}
    mixed, attention = _FORWARD(**{**given, **bare, **projected})
    return functional.linear(mixed, given["out_proj_weight"], given["out_proj_bias"]), attention
