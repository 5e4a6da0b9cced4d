"""The type that a model multiplies in: training, testing and scoring all set it here.

On a CPU with no instructions for bfloat16, PyTorch's products are very slow. There each is made in
float32 and then rounded, which is what such instructions compute.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

# A matrix is widened so many numbers at a time, which stay in the cache.
_WIDENED_AT_ONCE = 2**21
_ATTENTION = "_scaled_dot_product_flash_attention_for_cpu"
_PRODUCTS = {
    *("mm", "addmm", "bmm", "baddbmm", "_grouped_mm", "convolution", "convolution_backward"),
    *(_ATTENTION, f"{_ATTENTION}_backward"),
}


@contextmanager
def autocast(precision: str, device: torch.device) -> Iterator[None]:
    """Runs a model's forward pass in "float32", or in mixed "bfloat16"."""
    is_mixed = precision == "bfloat16"
    mixing = torch.autocast(device.type, torch.bfloat16) if is_mixed else nullcontext()
    with mixing, without_cudnn_attention():
        yield


@contextmanager
def running_in(precision: str | None, model: nn.Module, device: torch.device) -> Iterator[None]:
    """`autocast` with quick products. With no `precision`, it follows the model's weights."""
    is_rounded = any(parameter.dtype == torch.bfloat16 for parameter in model.parameters())
    own = "bfloat16" if is_rounded else precision or "float32"
    with autocast(precision or own, device), widened_products(own, device):
        yield


@contextmanager
def without_cudnn_attention() -> Iterator[None]:
    """Leaves attention to PyTorch's other kernels.

    On recent GPUs it prefers cuDNN's in 16 bits. That one makes a plan for each new shape, which
    takes longer than many steps do, and nearly every batch of texts has a new shape.
    """
    backends = torch.backends.cuda
    was_enabled = backends.cudnn_sdp_enabled()
    # A caller who has turned off the plain kernel may have left no other.
    backends.enable_cudnn_sdp(was_enabled and not backends.math_sdp_enabled())
    try:
        yield
    finally:
        backends.enable_cudnn_sdp(was_enabled)


def is_gpu_with_bfloat16(device: torch.device) -> bool:
    """Whether it is a CUDA GPU with instructions for bfloat16. A T4 or V100 only emulates them."""
    return device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)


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
