"""Refusing a gradient norm that quantised weights would leave partial or wrong."""

from collections.abc import Collection, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from hard_bench.errors import HardBenchError

_LIBRARIES = ("bitsandbytes", "torchao", "optimum")
_LOSS_ONLY = "score by the loss alone (--loss-only, or loss_only=True)"


def require_whole_gradients(
    model: nn.Module, scored: Mapping[str, Tensor], exclude: Collection[str]
) -> None:
    """Refuses quantised layers, unless they are meant to be left out and pass gradients on."""
    layers = {name: layer for name, layer in model.named_modules() if _is_quantised(layer)}
    has_adapter = any(hasattr(module, "peft_config") for module in model.modules())
    wanted = set(scored.values())
    for name, layer in layers.items():
        is_left_out = has_adapter or any(part in f"{name}.weight" for part in exclude)
        if not is_left_out or getattr(layer, "weight", None) in wanted:
            raise HardBenchError(
                f"The weights of {name} are quantised, and have no gradient. Take the norm over "
                f"a LoRA adapter, load the model unquantised, or {_LOSS_ONLY}."
            )
    kinds = {(type(x), type(getattr(x, "weight", None))): name for name, x in layers.items()}
    for name in kinds.values():
        if not _passes_gradients(layers[name]):
            raise HardBenchError(
                f"No true gradient passes through the quantised layer {name}. Quantise only the "
                f"weights, with bitsandbytes or torchao, or {_LOSS_ONLY}."
            )


def _is_quantised(layer: nn.Module) -> bool:
    # GPTQ and AWQ have a `qweight`. The others give their weights a type of their own.
    return hasattr(layer, "qweight") or any(
        weight.dtype.itemsize == 1 or type(weight).__module__.startswith(_LIBRARIES)
        for weight in layer.parameters(recurse=False)
    )


def _passes_gradients(layer: Any) -> bool:
    """Whether a linear layer's backward pass is its transpose: ⟨Wx, Wx⟩ must be ⟨x, WᵀWx⟩."""
    width = getattr(layer, "in_features", None)
    if not isinstance(width, int):
        return True
    weight = layer.scales if hasattr(layer, "qweight") else layer.weight
    dtype = weight.dtype if weight.dtype.itemsize > 1 else torch.float32
    x = torch.arange(4 * width, device=weight.device).view(4, width).sin().to(dtype)
    try:
        y = layer(x.requires_grad_()) - layer(torch.zeros_like(x))
        (back,) = torch.autograd.grad(y, x, y.detach())
    except RuntimeError:
        return False
    # A layer that rounds its input passes a gradient only to the largest number, which scales it.
    is_spread = back.count_nonzero() > back.numel() / 2
    both = (y.float() ** 2).sum(), (back.float() * x).sum()
    return bool(is_spread and torch.isclose(*both, rtol=0.1))
