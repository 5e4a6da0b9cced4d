"""Layer, RMS, batch, group and instance norm: output = normalised input · weight + bias.

The normalised input is made again in the backward pass, which costs less than keeping it.
Norms that are written out by hand, as Llama's and T5's are, end in a product: see `broadcast`.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from hard_bench.scoring.batch import at_least_float32
from hard_bench.scoring.terms import GradientTerm, Rules, Site


def over_last_axes(
    site: Site,
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    eps: float | None = None,
    **options: Any,
) -> Tensor | None:
    """Layer and RMS norm: input (..., *normalized_shape). Weight and bias have that shape."""
    if not site.holds_batch(input.shape[: -len(normalized_shape)]):
        return None
    return _scaled(site, input, [normalized_shape], {**options, "weight": weight, "eps": eps})


def over_channels(site: Site, input: Tensor, *args: Any, **options: Any) -> Tensor | None:
    """Batch, instance and group norm: input (B, C, ...), weight and bias (C,)."""
    # A batch's statistics tie its examples together, and running ones must not be updated twice.
    updates = options.get("use_input_stats") and options.get("running_mean") is not None
    if options.get("training") or updates or site.axis != 0 or not site.holds_batch(input.shape):
        return None
    return _scaled(site, input, args, options, channels_first=True)


def _scaled(
    site: Site,
    input: Tensor,
    args: Sequence[Any],
    options: Mapping[str, Any],
    channels_first: bool = False,
) -> Tensor:
    """`functional` passes the weight and the bias on by name, however it was given them."""
    affine = {name: options[name] for name in ("weight", "bias") if name in options}
    normalise = partial(site.function, input, *args, **options)

    def of_weight(gradient: Tensor) -> GradientTerm:
        products = at_least_float32(normalise(**dict.fromkeys(affine))).mul_(gradient)
        return site.summed(products, affine["weight"].shape, channels_first)

    uses = [(affine.get("weight"), of_weight), site.broadcast(affine.get("bias"), channels_first)]
    output = normalise(**{name: site.cut(each) for name, each in affine.items()})
    return site.tap(output, uses, [input])


RULES: Rules = {
    functional.layer_norm: over_last_axes,
    functional.rms_norm: over_last_axes,
    torch.rms_norm: over_last_axes,
    functional.batch_norm: over_channels,
    functional.instance_norm: over_channels,
    functional.group_norm: over_channels,
}
