"""peft's LoRA layers, each as one call that adds the adapter's part in place.

As peft writes it, a layer makes six tensors of its full width in a forward and a backward pass,
which costs far more than the adapter's products. The reference runs peft's own code.
"""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import handle_torch_function, has_torch_function

from hard_bench.scoring import kernels
from hard_bench.scoring.linear import Outer
from hard_bench.scoring.terms import Rules, Site, Use


@contextmanager
def fused_adapters(model: nn.Module) -> Iterator[None]:
    """Has the model's plain LoRA layers call `adapted_linear`. Other variants run as they are."""
    # Whoever has such a layer has imported the library.
    library = sys.modules.get("peft.tuners.lora.layer")
    with ExitStack() as undo:
        for module in model.modules() if library else ():
            if library and type(module) is library.Linear and (name := _plain_adapter(module)):
                undo.enter_context(patch.object(module, "forward", partial(_forward, module, name)))
        yield


def _plain_adapter(layer: Any) -> str | None:
    """The name of the layer's adapter, if `adapted_linear` is all that the layer computes."""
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
    return names[0]


def _forward(layer: Any, name: str, x: Tensor, *args: Any, **options: Any) -> Tensor:
    kind = x.device.type
    is_cast = torch.amp.is_autocast_available(kind) and torch.is_autocast_enabled(kind)
    if args or options or is_cast:
        return type(layer).forward(layer, x, *args, **options)
    base, down, up = layer.base_layer, layer.lora_A[name], layer.lora_B[name]
    weight = base.weight if type(base) is nn.Linear else base.weight.T
    return adapted_linear(x, weight, base.bias, down.weight, up.weight, layer.scaling[name])


def adapted_linear(
    input: Tensor, weight: Tensor, bias: Tensor | None, down: Tensor, up: Tensor, scale: float
) -> Tensor:
    """A frozen linear layer, plus a scaled product through `down` (r, n) and `up` (m, r)."""
    if has_torch_function((input,)):
        operands = input, weight, bias, down, up, scale
        return handle_torch_function(adapted_linear, (input,), *operands)
    low = functional.linear(input, down) * scale
    return kernels.linear(input, weight, bias) + functional.linear(low, up)


class _Adapted(torch.autograd.Function):
    """`low` is input·downᵀ, made outside so that its gradient can be watched."""

    @staticmethod
    def forward(
        ctx: Any,
        input: Tensor,
        low: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        down: Tensor,
        up: Tensor,
    ) -> Tensor:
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
    site: Site,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    down: Tensor,
    up: Tensor,
    scale: float,
) -> Tensor | None:
    """The rule for `adapted_linear`."""
    if site.is_common(input) or not site.holds_batch(input.shape[:-1]):
        return None
    plain_low = functional.linear(input.detach(), site.cut(down))
    of_down: Use = (down, lambda gradient: Outer(site.tokens(gradient), site.tokens(input)))
    of_up: Use = (up, lambda gradient: Outer(site.tokens(gradient), site.tokens(plain_low) * scale))
    low = site.tap(plain_low, [of_down], [input])
    output = _Adapted.apply(input, low, weight, bias, site.cut(down), site.cut(up) * scale)
    return site.tap(output, [of_up], [])


RULES: Rules = {adapted_linear: lora}
