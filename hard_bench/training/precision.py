"""The type that a model multiplies in: training, testing and scoring all set it here."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import torch

from hard_bench.training.widening import widened_products


@contextmanager
def autocast(precision: str, device: torch.device) -> Iterator[None]:
    """Runs a model's forward pass in "float32", or in mixed "bfloat16"."""
    mixed = precision == "bfloat16"
    with (
        torch.autocast(device.type, torch.bfloat16) if mixed else nullcontext(),
        without_cudnn_attention(),
    ):
        yield


@contextmanager
def own_precision(model: torch.nn.Module, device: torch.device) -> Iterator[None]:
    """Runs a forward pass as the model's weights call for. Beside bfloat16, some may be float32."""
    is_rounded = any(parameter.dtype == torch.bfloat16 for parameter in model.parameters())
    precision = "bfloat16" if is_rounded else "float32"
    with autocast(precision, device), widened_products(precision, device):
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
