"""Checks of the scorer's results: in each precision, and after a lack of memory."""

import resource
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np
import psutil
import torch
from timing import peak_bytes
from torch import Tensor, nn

from gpu_checks.bench import CONFIGS, Bench
from gpu_checks.figures import Figures, Results, attempt, exact_norms, norm_errors
from hard_bench.scoring import Scorer
from hard_bench.training.memory import Halving


def exactness(bench: Bench) -> Results:
    """A padded batch against plain autograd in float64, in a program that has asked for TF32."""
    torch.set_float32_matmul_precision("high")
    try:
        for name in bench.size.exact_models:
            model, inputs, labels = bench.batch(name, 6)
            exact = exact_norms(model, inputs, labels)
            for precision in bench.precisions:
                work = partial(_scorer_errors, model, inputs, labels, exact, precision)
                yield f"{name} in {precision}", attempt(work)
            # Only Transformers' models are loaded in bfloat16.
            if name in CONFIGS and "bfloat16" in bench.precisions:
                work = partial(_scorer_errors, model.bfloat16(), inputs, labels, exact, "bfloat16")
                yield f"{name} with bfloat16 weights", attempt(work)
    finally:
        torch.set_float32_matmul_precision("highest")


def _scorer_errors(
    model: nn.Module, inputs: dict[str, Tensor], labels: Tensor, exact: Tensor, precision: str
) -> Figures:
    scorer = Scorer(model, precision=precision)
    # The first call has the checks, and the second is as all later ones.
    norms = torch.cat([scorer(inputs, labels).gradnorm for _ in range(2)])
    return norm_errors(norms, exact.repeat(2), precision)


def memory(bench: Bench) -> Results:
    """A batch is given half the memory that it needs. Its scores must not change."""
    name, rows = bench.size.heavy_batch
    model, inputs, labels = bench.batch(name, rows)
    scorer = Scorer(model)

    def work(part: np.ndarray, tensors: dict[str, Tensor]) -> Tensor:
        return scorer(tensors, labels[part]).gradnorm

    # The rows repeat, and a few at a time leave no spare memory with the allocator.
    plenty = work(np.arange(64), {key: x[:64] for key, x in inputs.items()}).repeat(rows // 64)
    # If a CPU's limit strikes while oneDNN compiles a kernel, it can compile none afterwards.
    with torch.backends.mkldnn.flags(enabled=False, allow_tf32=None):
        needed = peak_bytes(partial(work, np.arange(rows), inputs), bench.device)
        with _only_more_bytes(needed // 2, bench.device):
            parts = Halving()(work, np.arange(rows), inputs)
    figures = norm_errors(torch.cat(parts), plenty, "float32")
    figures |= {"needed_bytes": needed, "parts": len(parts)}
    yield f"{rows} rows for {name}", figures | {"passed": figures["passed"] and len(parts) > 1}


@contextmanager
def _only_more_bytes(room: int, device: torch.device) -> Iterator[None]:
    """Has the allocator refuse more than that. Other programs keep their memory."""
    if device.type == "cuda":
        torch.cuda.empty_cache()
        total = torch.cuda.get_device_properties(device).total_memory
        limit = torch.cuda.set_per_process_memory_fraction
        lowered, usual = min((torch.cuda.memory_reserved() + room) / total, 1.0), 1.0
    else:
        limit = partial(resource.setrlimit, resource.RLIMIT_AS)
        usual = resource.getrlimit(resource.RLIMIT_AS)
        lowered = (psutil.Process().memory_info().vms + room, usual[1])
    limit(lowered)
    try:
        yield
    finally:
        limit(usual)
