"""peft's LoRA layers, each as one call that adds the adapter's part in place.

As peft writes it, a layer makes six tensors of its full width in a forward and a backward pass,
which costs far more than the adapter's products. The reference runs peft's own code.
"""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import wrap_torch_function

from hard_bench.causal_lm.vocabulary import autocast_dtype
from hard_bench.scoring import kernels
from hard_bench.scoring.linear import Outer
from hard_bench.scoring.terms import Rules, Site, Use


def fused_forward(layer: Any) -> Callable[..., Tensor] | None:
    """A `forward` that calls `adapted_linear`, if the layer is plain LoRA and no other variant."""
    # Whoever has such a layer has imported the library.
    if type(layer) is not getattr(sys.modules.get("peft.tuners.lora.layer"), "Linear", None):
        return None
    names = [name for name in layer.active_adapters if name in layer.lora_A]
    if len(names) != 1 or layer.merged or layer.disable_adapters or layer.lora_variant:
        return None
    base, down, up = parts = layer.base_layer, layer.lora_A[names[0]], layer.lora_B[names[0]]
    if (
        not (type(base).__name__ == "Conv1D" or type(base) is nn.Linear)
        or any("forward" in vars(each) for each in (layer, *parts))
        or any(each._forward_hooks or each._forward_pre_hooks for each in parts)
        or any(each.requires_grad or type(each) is not nn.Parameter for each in base.parameters())
        or not base.weight.dtype == down.weight.dtype == up.weight.dtype
        or up.bias is not None
    ):
        return None
    return partial(_forward, layer, down.weight, up.weight, layer.scaling[names[0]])


def _forward(
    layer: Any, down: Tensor, up: Tensor, scale: float, x: Tensor, *args: Any, **options: Any
) -> Tensor:
    if args or options or autocast_dtype(x.device):
        return type(layer).forward(layer, x, *args, **options)
    return adapted_linear(layer, x, down, up, scale)


@wrap_torch_function(lambda *args, **_: args[1:2])
def adapted_linear(layer: Any, input: Tensor, down: Tensor, up: Tensor, scale: float) -> Tensor:
    """A frozen linear layer, plus a scaled product through `down` (r, n) and `up` (m, r)."""
    return type(layer).forward(layer, input)


class _Adapted(torch.autograd.Function):
    """`low` is input·downᵀ, made outside so that its gradient can be watched."""

    @staticmethod
    def forward(ctx: Any, input: Tensor, low: Tensor, *constants: Any) -> Tensor:
        weight, bias, down, up = constants
        ctx.save_for_backward(weight, down, up)
        rows = kernels.linear(input.detach().flatten(0, -2), weight, bias)
        return rows.addmm_(low.flatten(0, -2), up.T).unflatten(0, input.shape[:-1]).detach()

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        weight, down, up = ctx.saved_tensors
        rows, shape = gradients[0].flatten(0, -2), gradients[0].shape[:-1]
        of_low, of_input = rows @ up, None
        if ctx.needs_input_grad[0]:
            of_input = kernels.input_gradient(rows, weight).addmm_(of_low, down).unflatten(0, shape)
        return of_input, of_low.unflatten(0, shape), None, None, None, None


def lora(
    site: Site, layer: Any, input: Tensor, down: Tensor, up: Tensor, scale: float
) -> Tensor | None:
    """The rule for `adapted_linear`."""
    if site.is_common(input) or not site.holds_batch(input.shape[:-1]):
        return None
    base = layer.base_layer
    weight = base.weight if type(base) is nn.Linear else base.weight.T
    plain_low = functional.linear(input.detach(), site.cut(down))
    of_down: Use = (down, lambda gradient: Outer(site.tokens(gradient), site.tokens(input)))
    of_up: Use = (up, lambda gradient: Outer(site.tokens(gradient), site.tokens(plain_low) * scale))
    low = site.tap(plain_low, [of_down], [input])
    output = _Adapted.apply(input, low, weight, base.bias, site.cut(down), site.cut(up) * scale)
    return site.tap(output, [of_up], [])


RULES: Rules = {adapted_linear: lora}
