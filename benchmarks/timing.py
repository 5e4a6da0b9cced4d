"""The time and the peak memory of PyTorch's work, on a CPU or a GPU."""

import os
import time
from collections.abc import Callable
from itertools import accumulate

import torch
from torch.profiler import ProfilerActivity, profile

os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # The profiler would announce each start.


def default_device() -> str:
    return "cuda" if torch.cuda.is_available() else "cpu"


def clock(device: torch.device) -> float:
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    # CPU time is steadier on a busy machine, but with several threads it counts their waiting.
    return time.process_time() if _is_one_thread(device) else time.perf_counter()


def setting(device: torch.device) -> str:
    where = torch.cuda.get_device_name(device) if device.type == "cuda" else "CPU"
    kind = "CPU" if _is_one_thread(device) else "wall"
    return f"PyTorch {torch.__version__}, {where}, {torch.get_num_threads()} thread(s), {kind} time"


def _is_one_thread(device: torch.device) -> bool:
    return device.type == "cpu" and torch.get_num_threads() == 1


def seconds(work: Callable[[], object], device: torch.device) -> float:
    start = clock(device)
    work()
    return clock(device) - start


def peak_bytes(work: Callable[[], object], device: torch.device) -> int:
    """The most that PyTorch's allocator holds at once during `work`, beyond what it held before."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
        work()
        return torch.cuda.max_memory_allocated(device) - before
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as recorded:
        work()
    events = [e for e in recorded.profiler.kineto_results.events() if e.name() == "[memory]"]
    return max(accumulate(e.nbytes() for e in sorted(events, key=lambda e: e.start_ns())))
