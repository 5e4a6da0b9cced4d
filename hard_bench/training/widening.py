"""bfloat16 on a CPU that has no instructions for it, where PyTorch's products are very slow.

Each product is made in float32 and then rounded, which is what such instructions compute.
"""

from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

# A matrix is widened so many numbers at a time, which stay in the cache.
_WIDENED_AT_ONCE = 2**21
_ATTENTION = "_scaled_dot_product_flash_attention_for_cpu"
_PRODUCTS = {
    *("mm", "addmm", "bmm", "baddbmm", "_grouped_mm", "convolution", "convolution_backward"),
    *(_ATTENTION, f"{_ATTENTION}_backward"),
}


@cache
def lacks_bfloat16(device: torch.device) -> bool:
    """Whether it is a CPU that multiplies faster in float32."""
    has_onednn = torch.backends.mkldnn.is_available()
    return device.type == "cpu" and not (
        has_onednn and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    )


def widened_products(precision: str, device: torch.device) -> AbstractContextManager[object]:
    """Speeds up the forward and backward passes inside it, if they need that."""
    return _Widening() if precision == "bfloat16" and lacks_bfloat16(device) else nullcontext()


class _Widening(TorchDispatchMode):
    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = func.__name__.removesuffix(".default"), kwargs or {}
        if name not in _PRODUCTS or types or args[0].dtype != torch.bfloat16:
            return func(*args, **kwargs)
        if name == "mm":
            return _in_strips(*args)
        args, kwargs = tree_map_only(Tensor, _widened, (args, kwargs))
        result = func(*args, **kwargs)
        if name == _ATTENTION:  # Its second result is float32 for any input.
            return result[0].bfloat16(), result[1]
        return tree_map_only(Tensor, Tensor.bfloat16, result)


def _widened(values: Tensor) -> Tensor:
    return values.float() if values.dtype == torch.bfloat16 else values


def _in_strips(left: Tensor, right: Tensor) -> Tensor:
    """left·right, with no float32 copy of a whole weight or of its gradient."""
    result, wide = left.new_empty(len(left), right.shape[1]), left.float()
    width = max(_WIDENED_AT_ONCE // max(1, *left.shape), 256)
    for strip, columns in zip(result.split(width, 1), right.split(width, 1), strict=True):
        strip.copy_(wide @ columns.float())
    return result
