"""Starting under `accelerate launch`, or without it."""

import os
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from datetime import timedelta
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import psutil
import torch
from accelerate import Accelerator, DistributedDataParallelKwargs, InitProcessGroupKwargs
from accelerate.utils import broadcast_object_list, gather_object, parse_flag_from_env
from torch import nn

from hard_bench.catalog import Task
from hard_bench.cores import share_of_cores
from hard_bench.errors import HardBenchError, warn
from hard_bench.progress import counted, say
from hard_bench.records.files import PARTIAL_SUFFIX, remove, write_bytes
from hard_bench.records.recipe import Precision
from hard_bench.records.workspace import Workspace
from hard_bench.training.precision import is_gpu_with_bfloat16

T = TypeVar("T")
# One process may wait days for another to download or score. If one dies, the launcher ends all.
_PATIENCE = timedelta(days=7)
# How long a network drive may take to show one machine's new file to another.
_SHARING_SECONDS = 60
# Under these a process holds only part of the weights, and would save and score with that part.
_SHARDING = {"FSDP": "FSDP", "DEEPSPEED": "DeepSpeed", "MEGATRON_LM": "Megatron-LM"}
_LAUNCHER_SHARDS = "HARD_BENCH_LAUNCHER_SHARDS"


def new_accelerator(find_unused_parameters: bool = False) -> Accelerator:
    """An `Accelerator` with Hard-Bench's settings.

    All of them share one process group, but each holds on to whatever it has prepared.
    """
    return Accelerator(
        cpu=not torch.accelerator.is_available() or _are_several_on_a_mac(),
        # A recipe sets the precision, so that it is recorded and applies to testing too.
        mixed_precision="no",
        kwargs_handlers=[
            InitProcessGroupKwargs(backend=None, timeout=_PATIENCE),
            DistributedDataParallelKwargs(find_unused_parameters=find_unused_parameters),
        ],
    )


def start(can_shard: bool = False) -> Accelerator:
    """Joins the other processes, checks that they agree on their number, and sets the threads.

    A command that `can_shard` a model accepts accelerate's FSDP settings, as `launcher_shards`.
    """
    if can_shard and parse_flag_from_env("ACCELERATE_USE_FSDP"):
        # Otherwise accelerate and Transformers would split the model too, each in its own way.
        os.environ[_LAUNCHER_SHARDS] = os.environ.pop("ACCELERATE_USE_FSDP")
    for flag, name in _SHARDING.items():
        if parse_flag_from_env(f"ACCELERATE_USE_{flag}"):
            raise HardBenchError(
                f"accelerate is set to use {name}, but each process needs the whole model. "
                "Launch with a --config_file of plain MULTI_GPU, such as Hard-Bench's "
                "examples/launch/multi_gpu.yaml, and your --num_processes."
            )
    accelerator = new_accelerator()
    started = int(os.environ.get("WORLD_SIZE", "1"))
    if started != accelerator.num_processes:
        raise HardBenchError(
            f"{started} processes were started, but this one believes that it is one of "
            f"{accelerator.num_processes}, so they would overwrite each other's work. "
            "Start them with: accelerate launch --multi_gpu --num_processes N"
        )
    if _are_several_on_a_mac():
        warn("Processes cannot share Apple's GPU, so they use the CPU. For the GPU, start one.")
    if accelerator.device.type == "cpu" and not _are_threads_chosen():
        torch.set_num_threads(share_of_cores())
    return accelerator


def launcher_shards() -> bool:
    """Whether `accelerate launch --use_fsdp` or its config file asks for FSDP."""
    return parse_flag_from_env("ACCELERATE_USE_FSDP") or parse_flag_from_env(_LAUNCHER_SHARDS)


@cache
def cpu_group() -> Any:
    """A group of all processes for small messages, which do not wait for a GPU's queued work."""
    return torch.distributed.new_group(backend="gloo", timeout=_PATIENCE)


def from_first(value: T) -> T:
    """The first process's value, on every process. It makes the others wait for that one."""
    return broadcast_object_list([value])[0]


@contextmanager
def first_process_lock(workspace: Workspace, name: str, accelerator: Accelerator) -> Iterator[None]:
    """Locks `name` in the workspace. The first process holds the lock for all of them."""
    lock: AbstractContextManager = (
        workspace.lock(name) if accelerator.is_main_process else nullcontext()
    )
    with lock:
        accelerator.wait_for_everyone()
        yield
        accelerator.wait_for_everyone()


def reached_by_all(tasks: Sequence[Task]) -> list[Task]:
    """Those of this process's tasks that every other has too, so that all do the same work."""
    reached = gather_object([[task.name for task in tasks]])
    common = set(reached[0]).intersection(*reached)
    for name in sorted(set().union(*reached) - common):
        lacking = next(rank for rank, names in enumerate(reached) if name not in names)
        say(f"Left out {name}: process {lacking} cannot reach its data.")
    if not common:
        raise HardBenchError(
            "No task's data is within reach of every process. Give all machines the same data, "
            "and one shared folder as --home."
        )
    return [task for task in tasks if task.name in common]


def share_batch_norm(model: nn.Module, accelerator: Accelerator) -> None:
    """Makes batch norm use the rows of all GPUs.

    Otherwise eight GPUs would each normalise over four rows of a batch of 32.
    """
    if accelerator.device.type == "cuda" and accelerator.num_processes > 1:
        # PyTorch's own conversion would drop the activation that timm's batch norm ends with.
        from timm.layers import convert_sync_batchnorm

        convert_sync_batchnorm(model)


def require_shared(folder: Path, accelerator: Accelerator) -> None:
    """Checks that the `folder` of each process is the first one's."""
    if accelerator.num_processes == 1:
        return
    sign = folder / f".{from_first(uuid.uuid4().hex)}{PARTIAL_SUFFIX}"
    if accelerator.is_main_process:
        write_bytes(sign, b"")
    accelerator.wait_for_everyone()
    deadline = time.monotonic() + _SHARING_SECONDS
    while not sign.is_file() and time.monotonic() < deadline:
        time.sleep(1)
    sees = gather_object([sign.is_file()])
    if accelerator.is_main_process:
        remove(sign)
    if not all(sees):
        raise HardBenchError(
            f"Process {sees.index(False)} does not see the first one's work in {folder.parent}. "
            "Give all machines the same data, model and flags, and one shared folder as --home."
        )


def launcher_precision() -> Precision | None:
    """What `accelerate launch --mixed_precision` or its config file asks for."""
    asked = os.environ.get("ACCELERATE_MIXED_PRECISION", "no")
    if asked not in ("no", "bf16"):
        warn(f"accelerate asks for {asked}, which is ignored. For mixed precision, use bf16.")
    return "bfloat16" if asked == "bf16" else None


def fastest_precision(device: torch.device) -> Precision:
    """bfloat16 on a GPU that has instructions for it, and otherwise float32."""
    return "bfloat16" if is_gpu_with_bfloat16(device) else "float32"


def describe(accelerator: Accelerator) -> str:
    """The hardware in words, such as "2 CUDA processes"."""
    count, device = accelerator.num_processes, accelerator.device.type
    processes = counted(count, f"{device.upper()} process", f"{device.upper()} processes")
    threads = counted(torch.get_num_threads(), "thread")
    return f"{processes} with {threads}" if device == "cpu" else processes


def _are_several_on_a_mac() -> bool:
    """Whether several processes were started beside Apple's GPU, which PyTorch cannot share."""
    return int(os.environ.get("WORLD_SIZE", "1")) > 1 and torch.backends.mps.is_available()


def _are_threads_chosen() -> bool:
    """Whether the user has set the number of threads."""
    threads = os.environ.get("OMP_NUM_THREADS")
    # Where they have not, `accelerate launch` sets it to 1, and does not report that it did.
    if threads == "1" and "ACCELERATE_DYNAMO_BACKEND" in os.environ:
        with suppress(psutil.Error):
            return "OMP_NUM_THREADS" in psutil.Process(os.getppid()).environ()
    return bool(threads)
