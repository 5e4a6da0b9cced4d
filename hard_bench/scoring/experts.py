"""Transformers' mixtures of experts, whose weights are stacked as (experts, m, n).

Each layer of experts becomes one call, so that the routing inside it hides no example.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import wrap_torch_function

from hard_bench.scoring import kernels
from hard_bench.scoring.linear import Outer
from hard_bench.scoring.terms import Rules, Site, Use

_UNSUPPORTED = ("_is_expert_parallel", "has_post_expert_norm", "forward")


def fused_forward(layer: nn.Module) -> Callable[..., Tensor] | None:
    """A `forward` that calls `mixture`, if the layer is one of stacked experts."""
    settings = vars(layer)
    is_stacked = {"has_gate", "has_bias", "is_transposed"} <= settings.keys()
    is_supported = is_stacked and not any(map(settings.get, _UNSUPPORTED))
    return partial(_forward, layer) if is_supported else None


def _forward(layer: Any, states: Tensor, *args: Any, **options: Any) -> Tensor:
    if options or len(args) != 2:
        return type(layer).forward(layer, states, *args, **options)
    names = ["gate_up_proj" if layer.has_gate else "up_proj", "down_proj"]
    weights = [getattr(layer, name) for name in names]
    biases = [getattr(layer, f"{name}_bias") if layer.has_bias else None for name in names]
    return mixture(layer, states, args[0], args[1], weights, biases)


@wrap_torch_function(lambda *args, **_: args[1:2])
def mixture(layer: Any, states: Tensor, chosen: Tensor, shares: Tensor, *operands: Any) -> Tensor:
    """States (N, D) through their `chosen` (N, k) experts, whose results are added by `shares`."""
    return type(layer).forward(layer, states, chosen, shares)


@dataclass(frozen=True)
class Routed:
    """The term of stacked weights: each expert's is that of a linear layer over its own tokens."""

    left: Tensor  # (N·k, m), sorted by expert, and within that by example
    right: Tensor  # (N·k, n)
    counts: Tensor  # (experts, B), on the CPU
    shape: torch.Size  # Of one expert's parameter

    def dense(self, rows: slice) -> Tensor:
        stacked = torch.stack([term.dense(rows) for term in self._by_expert()], 1)
        return stacked.reshape(*stacked.shape[:2], *self.shape)

    def squares(self) -> Tensor:
        return torch.stack([term.squares() for term in self._by_expert()]).sum(0)

    def _by_expert(self) -> Iterator[Outer]:
        sizes = self.counts.sum(1).tolist()
        parts = zip(self.counts, self.left.split(sizes), self.right.split(sizes), strict=True)
        for counts, *sides in parts:
            # Each example is padded with zeros to the most tokens that any sent to this expert.
            is_token = torch.arange(max(int(counts.max()), 1)) < counts[:, None]
            places = is_token.nonzero(as_tuple=True)
            left, right = (x.new_zeros(*is_token.shape, x.shape[1]) for x in sides)
            left[places], right[places] = sides
            yield Outer(left, right)


def experts(
    site: Site,
    layer: Any,
    states: Tensor,
    chosen: Tensor,
    shares: Tensor,
    weights: list[Tensor],
    biases: list[Tensor | None],
) -> Tensor | None:
    """The rule for `mixture`."""
    if site.axis != 0 or states.ndim != 2 or not site.holds_batch(states.shape):
        return None
    sorted_experts, order = chosen.flatten().sort(stable=True)
    tokens = order // chosen.shape[1]
    pairs = sorted_experts * site.examples + tokens // (len(states) // site.examples)
    counts = pairs.cpu().bincount(minlength=len(weights[0]) * site.examples).view(-1, site.examples)

    def project(input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        def of_weight(gradient: Tensor) -> Routed:
            left, right = (input, gradient) if layer.is_transposed else (gradient, input)
            return Routed(left, right, counts, weight.shape[1:])

        def of_bias(gradient: Tensor) -> Routed:
            return Routed(gradient, torch.ones_like(gradient[:, :1]), counts, gradient.shape[1:])

        matrices = site.cut(weight).mT if layer.is_transposed else site.cut(weight)
        offsets = [None] * len(weight) if bias is None else site.cut(bias)
        outputs = map(kernels.linear, input.split(counts.sum(1).tolist()), matrices, offsets)
        uses: list[Use] = [(weight, of_weight), (bias, of_bias)]
        return site.tap(torch.cat(list(outputs)), uses, [input])

    inner = project(states.index_select(0, tokens), weights[0], biases[0])
    inner = layer._apply_gate(inner) if layer.has_gate else layer.act_fn(inner)
    outputs = project(inner, weights[1], biases[1]).index_select(0, order.argsort())
    return (outputs.unflatten(0, chosen.shape) * shares[..., None]).sum(1).to(states.dtype)


RULES: Rules = {mixture: experts}
