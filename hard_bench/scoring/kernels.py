"""Quicker ways to the same numbers, for float32 on a CPU. Elsewhere PyTorch's own are used."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

# With AVX-512 oneDNN can be twice as fast as PyTorch's default. With AVX2 it is a tenth slower.
_PREFERS_ONEDNN = (
    torch.backends.mkldnn.is_available()
    and torch.backends.cpu.get_cpu_capability() == "AVX512"
    and hasattr(torch.ops.mkldnn, "_linear_pointwise")
)
# Below this many products, setting up a call costs more than it saves.
_LEAST_WORK = 2**22
# Images go through a memory-bound step this many numbers at a time, to stay in the cache.
_CACHED_NUMBERS = 2**18


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`functional.linear`: input (..., n), weight (m, n), bias (m,)."""
    constants = [weight] if bias is None else [weight, bias]
    if (
        input.ndim >= weight.ndim == 2
        and input.numel() * len(weight) >= _LEAST_WORK
        and _are_plain(input, *constants)
        and not (torch.is_grad_enabled() and any(each.requires_grad for each in constants))
        and _is_dense(weight)
        and (bias is None or (bias.is_contiguous() and bias.shape == weight.shape[:1]))
    ):
        return _FrozenLinear.apply(input, weight, bias)
    return functional.linear(input, weight, bias)


def addmm(*args: Any, **options: Any) -> Tensor:
    """`torch.addmm`, which is how GPT-2 writes a linear layer."""
    if options or len(args) != 3 or [x.ndim for x in args] != [1, 2, 2]:
        return torch.addmm(*args, **options)
    return linear(args[1], args[2].T, args[0])


class _FrozenLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(weight)
        return _product(input, weight, bias).detach()

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        (weight,), rows = ctx.saved_tensors, gradients[0].flatten(0, -2)
        return input_gradient(rows, weight).unflatten(0, gradients[0].shape[:-1]), None, None


def input_gradient(rows: Tensor, weight: Tensor) -> Tensor:
    """A linear layer's backward pass: rows (N, m) of its output's gradient, times weight (m, n)."""
    if not (_are_plain(rows, weight) and _is_dense(weight)):
        return rows @ weight
    # No gradient reaches padding, nor, in the last block, any token that has no logits.
    # Where most rows do get one, their first few columns show it.
    is_live = rows[:, :16].any(1)
    if int(is_live.sum()) > 0.9 * len(rows):
        return _product(rows, weight.T, None)
    (live,) = (rows.amax(1).ne(0) | rows.amin(1).ne(0)).nonzero(as_tuple=True)
    if len(live) > 0.9 * len(rows):
        return _product(rows, weight.T, None)
    result = rows.new_zeros(len(rows), weight.shape[1])
    if len(live):
        result.index_copy_(0, live, _product(rows.index_select(0, live), weight.T, None))
    return result


def products(left: Tensor, right: Tensor) -> Tensor:
    """Each example's left·rightᵀ: (B, m, T) and (B, n, T) -> (B, m, n)."""
    work = left.shape[1] * right.shape[1] * left.shape[2]
    is_worth_calls = _uses_onednn() and 2 * work >= _LEAST_WORK
    if not (is_worth_calls and _are_plain(left, right) and _is_dense(right[0])):
        return left @ right.mT
    found = [_product(first, second, None) for first, second in zip(left, right, strict=True)]
    return found[0][None] if len(found) == 1 else torch.stack(found)


def _product(input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    if not _uses_onednn():
        return functional.linear(input, weight, bias)
    return torch.ops.mkldnn._linear_pointwise(input.contiguous(), weight, bias, "none", [], "")


def convolution(function: Any, input: Tensor, weight: Tensor, *rest: Any) -> Tensor:
    """`function(input, weight, ...)`. oneDNN pads a few output channels to a whole vector, which
    would set the peak of memory, so a narrow first layer goes a few examples at a time.
    """
    step = max(1, _CACHED_NUMBERS // input[0].numel())
    if len(weight) > 8 or len(input) <= step or input.requires_grad or not _are_plain(input):
        return function(input, weight, *rest)
    return torch.cat([function(part, weight, *rest) for part in input.split(step)])


def max_pool2d(input: Tensor, *args: Any, **options: Any) -> Tensor:
    """`functional.max_pool2d`, whose kernel is vectorised only for channels-last images."""
    if input.ndim != 4 or not input.numel() or not input.is_contiguous() or not _are_plain(input):
        return functional.max_pool2d(input, *args, **options)
    # Each plane is pooled alone, so a few channels can borrow other examples' to fill a vector.
    examples, channels, height, width = input.shape
    together = max(channels, math.gcd(examples * channels, 32))
    planes = input.detach().view(-1, together, height, width)
    found = []
    for part in planes.split(max(1, _CACHED_NUMBERS // planes[0].numel())):
        part = part.contiguous(memory_format=torch.channels_last)
        found.append(functional.max_pool2d_with_indices(part, *args, **options)[1])
    winners = found[0].new_empty(len(planes), *found[0].shape[1:])
    torch.cat(found, out=winners)
    maxima = input.flatten(2).gather(2, winners.view(examples, channels, -1))
    return maxima.view(examples, channels, *winners.shape[2:])


def _uses_onednn() -> bool:
    return _PREFERS_ONEDNN and bool(torch.backends.mkldnn.enabled)


def _is_dense(matrix: Tensor) -> bool:
    return matrix.is_contiguous() or matrix.T.is_contiguous()


def _are_plain(*tensors: Tensor) -> bool:
    return not torch.is_autocast_enabled("cpu") and all(
        type(x) in (Tensor, nn.Parameter)
        and (x.is_cpu and x.dtype == torch.float32)
        and (x.layout == torch.strided and not x.is_nested)
        for x in tensors
    )
