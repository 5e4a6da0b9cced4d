"""Bare values that are broadcast over the batch: a class token, positions, a scale, a bias.

Each example is given its own copy, as a view, so that autograd keeps their gradients apart.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from hard_bench.scoring.terms import Rules, Site


def elementwise(site: Site, *operands: Any, **options: Any) -> Tensor | None:
    """Arithmetic on operands that broadcast to one shape."""
    if any(isinstance(option, Tensor) for option in options.values()):
        return None
    shape = torch.broadcast_shapes(*(x.shape for x in operands if isinstance(x, Tensor)))
    # A tensor with no axes does not widen the result's type as its copies would.
    dtypes = {x.dtype for x in operands if isinstance(x, Tensor) and x.is_floating_point()}
    common = [x for x in operands if site.is_common(x)]
    if not all(_spreads(site, x, shape) and (x.ndim or len(dtypes) == 1) for x in common):
        return None
    copies = [_copies(site, x, shape) if site.is_common(x) else x for x in operands]
    return site.function(*copies, **options)


def expand(site: Site, value: Tensor, *sizes: Any, **options: Any) -> Tensor | None:
    """`expand`, and a `repeat` that does no more than `expand` would."""
    output = site.function(site.cut(value), *sizes, **options)
    pairs = zip(reversed(value.shape), reversed(output.shape), strict=False)
    if not _spreads(site, value, output.shape) or any(old not in (1, new) for old, new in pairs):
        return None
    return site.tap(output, [site.broadcast(value)], [])


def attention(
    site: Site,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    *rest: Any,
    **options: Any,
) -> Tensor | None:
    """A learned bias on attention scores (B, heads, T, S), as in T5 and Swin."""
    scores = (*query.shape[:-1], key.shape[-2])
    if attn_mask is None or not site.is_common(attn_mask) or not _spreads(site, attn_mask, scores):
        return None
    return site.function(query, key, value, _copies(site, attn_mask, scores), *rest, **options)


def _spreads(site: Site, value: Tensor, shape: Sequence[int]) -> bool:
    """Whether every example in a result of `shape` sees the whole of `value`."""
    axis = site.axis - (len(shape) - value.ndim)
    return site.holds_batch(shape) and (axis < 0 or value.shape[axis] == 1)


def _copies(site: Site, value: Tensor, shape: Sequence[int]) -> Tensor:
    sizes = [1] * (len(shape) - value.ndim) + list(value.shape)
    sizes[site.axis] = shape[site.axis]
    copies = value.detach().expand(sizes)
    return site.tap(copies, [site.broadcast(value)], [])


_ARITHMETIC = [
    getattr(owner, form.format(name))
    for name in ("add", "sub", "mul", "div", "truediv", "pow", "addcmul", "lerp", "where")
    for owner in (torch, Tensor)
    for form in ("{}", "{}_", "__{}__", "__r{}__", "__i{}__")
    if hasattr(owner, form.format(name))
]
_EXPANSIONS = [Tensor.expand, Tensor.expand_as, Tensor.repeat, Tensor.broadcast_to]

RULES: Rules = {
    **dict.fromkeys(_ARITHMETIC, elementwise),
    **dict.fromkeys([*_EXPANSIONS, torch.broadcast_to], expand),
    functional.scaled_dot_product_attention: attention,
}
