"""Layer, RMS, batch, group and instance norm: output = normalised input · weight + bias.

The normalised input is made again in the backward pass, which costs less than keeping it.
Norms that are written out by hand, as Llama's and T5's are, end in a product: see `broadcast`.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from hard_bench.scoring.batch import at_least_float32
from hard_bench.scoring.terms import GradientTerm, Rules, Site, Use


def layer_norm(
    site: Site,
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor | None:
    """The rule for input (..., *normalized_shape). Weight and bias have that shape."""
    if not site.holds_batch(input.shape[: -len(normalized_shape)]):
        return None
    return _scaled(
        site, input, weight, bias, lambda w, b: site.function(input, normalized_shape, w, b, eps)
    )


def rms_norm(
    site: Site,
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    eps: float | None = None,
) -> Tensor | None:
    """The rule for input (..., *normalized_shape). The weight has that shape."""
    if not site.holds_batch(input.shape[: -len(normalized_shape)]):
        return None
    return _scaled(
        site, input, weight, None, lambda w, _: site.function(input, normalized_shape, w, eps)
    )


def batch_norm(
    site: Site,
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    **options: Any,
) -> Tensor | None:
    """Batch and instance norm: input (B, C, ...), weight and bias (C,)."""
    # A batch's statistics tie its examples together, and running ones must not be updated twice.
    updates = options.get("use_input_stats") and running_mean is not None
    if options.get("training") or updates:
        return None

    def normalise(weight: Tensor | None, bias: Tensor | None) -> Tensor:
        return site.function(input, running_mean, running_var, weight, bias, **options)

    return _scaled(site, input, weight, bias, normalise, channels_first=True)


def group_norm(
    site: Site,
    input: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor | None:
    """The rule for input (B, C, ...), with weight and bias (C,)."""

    def normalise(weight: Tensor | None, bias: Tensor | None) -> Tensor:
        return site.function(input, num_groups, weight, bias, eps)

    return _scaled(site, input, weight, bias, normalise, channels_first=True)


def _scaled(
    site: Site,
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    normalise: Callable[[Tensor | None, Tensor | None], Tensor],
    channels_first: bool = False,
) -> Tensor | None:
    if channels_first and (site.axis != 0 or not site.holds_batch(input.shape)):
        return None
    uses: list[Use] = []
    if weight is not None:

        def of_weight(gradient: Tensor) -> GradientTerm:
            products = at_least_float32(normalise(None, None)).mul_(gradient)
            return site.summed(products, weight.shape, channels_first)

        uses.append((weight, of_weight))
    if bias is not None:
        uses.append((bias, lambda gradient: site.summed(gradient, bias.shape, channels_first)))
    return site.tap(normalise(site.cut(weight), site.cut(bias)), uses, [input])


RULES: Rules = {
    functional.layer_norm: layer_norm,
    functional.rms_norm: rms_norm,
    torch.rms_norm: rms_norm,
    functional.batch_norm: batch_norm,
    functional.instance_norm: batch_norm,
    functional.group_norm: group_norm,
}
