"""Rotary embeddings that depend on a text's length: LongRoPE and dynamic RoPE.

Transformers goes by the longest text of the batch, and for dynamic RoPE by earlier batches too.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, nn


def outgrows_rotations(model: nn.Module, lengths: Tensor) -> bool:
    """Whether a sequence is so long that it is rotated in another way than a short one."""
    switch = _switch_length(model)
    return switch < math.inf and int(lengths.max()) > switch


def _switch_length(model: Any) -> float:
    """The number of tokens from which the model's rotations may change. Most have no such one."""
    config = model.config.get_text_config()
    given = getattr(config, "rope_parameters", None) or {}
    # A model with several kinds of layer has settings for each.
    kinds = [each for each in (given, *given.values()) if isinstance(each, dict)]
    lengths = [
        each.get("original_max_position_embeddings") or config.max_position_embeddings
        for each in kinds
        if each.get("rope_type") in ("longrope", "dynamic")
    ]
    return min(lengths, default=math.inf)


@contextmanager
def own_rotations(model: nn.Module, lengths: Tensor, width: int) -> Iterator[None]:
    """Rotates each sequence of a batch as if it were alone, and had `lengths` (B,) tokens.

    The batch is `width` tokens wide, with its padding on the right.
    """
    with ExitStack() as undo:
        for module in model.modules() if _switch_length(model) < math.inf else ():
            if type(module).__name__.endswith("RotaryEmbedding"):
                apart = partial(_rotated_apart, module.forward, lengths, width)
                undo.enter_context(patch.object(module, "forward", apart))
        yield


def _rotated_apart(
    forward: Callable[..., Any],
    lengths: Tensor,
    width: int,
    states: Tensor,
    position_ids: Tensor,
    *args: Any,
    **options: Any,
) -> tuple[Tensor, ...]:
    """The cosines and sines (B, T, D), from one call of the module's `forward` for each row."""
    found = []
    # The scorer knows a model by its calls, which must not depend on the rows.
    with torch._C.DisableTorchFunction():
        lengths = lengths + position_ids.shape[1] - width  # Prompt tuning adds tokens.
        # A lone first position makes dynamic RoPE forget the longest text that it has seen.
        forget = partial(forward, states, position_ids.new_zeros(1, 1), *args, **options)
        forget()
        for row, last in zip(position_ids.expand(len(lengths), -1), lengths - 1, strict=True):
            own = torch.cat([row.clamp(max=last), last[None]])[None]
            found.append([each[:, :-1] for each in forward(states, own, *args, **options)])
            forget()
        return tuple(map(torch.cat, zip(*found, strict=True)))
