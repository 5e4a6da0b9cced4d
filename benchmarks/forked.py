"""Runs `regenerate.py` as `accelerate launch` does, but from a fork that has done the imports.

Each process gets the launcher's environment, and when one fails the others are ended. Each notes
its events: training steps, scored batches, and the renames and removals of files. Work is saved by
count and not by the clock, so that a run's events are always the same.
"""

import multiprocessing
import os
import signal
import socket
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any

SAVED_EVERY = 4
_DEFAULT_TIMEOUT_SECONDS = 1
# Imported once for all forks.
PRELOADED = ["hard_bench.cli", "hard_bench.regenerate.run", "sklearn.datasets", "torch._dynamo"]
multiprocessing.set_forkserver_preload(PRELOADED)


@dataclass(frozen=True)
class Trouble:
    """Just before that event of that process, it is killed, or else stalls."""

    process: int
    event: int
    stalls: bool = False
    # If given, only events of this name are counted.
    among: str | None = None


@dataclass(frozen=True)
class Outcome:
    statuses: list[int]
    events: list[list[str]]
    output: str


def launch(
    arguments: list,
    processes: int = 1,
    trouble: Trouble | None = None,
    *,
    in_group: bool = False,
    start_method: str = "forkserver",
    seconds: float | None = None,
) -> Outcome:
    """Runs the command, and kills it if no process ends for `seconds`.

    With `in_group`, even a lone process joins a group, and each one's first event is its back end.
    """
    context: Any = multiprocessing.get_context(start_method)
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory() as logs:
        shared = (processes, port, list(map(str, arguments)), trouble, in_group, Path(logs))
        workers = [context.Process(target=_work, args=(n, *shared)) for n in range(processes)]
        for worker in workers:
            worker.start()
        while running := [worker for worker in workers if worker.exitcode is None]:
            if any(worker.exitcode for worker in workers):
                for worker in running:
                    worker.terminate()
            if not wait([worker.sentinel for worker in running], seconds):
                for worker in running:
                    worker.kill()
        events = [Path(logs, f"{n}.events").read_text().splitlines() for n in range(processes)]
        output = Path(logs, "output").read_text()
    return Outcome([worker.exitcode for worker in workers], events, output)


def _work(
    rank: int,
    processes: int,
    port: int,
    arguments: list[str],
    trouble: Trouble | None,
    in_group: bool,
    logs: Path,
) -> None:
    import torch
    from tqdm import tqdm

    from hard_bench.cli import regenerate_main
    from hard_bench.training.processes import start

    output = (logs / "output").open("a")
    os.dup2(output.fileno(), 1)
    os.dup2(output.fileno(), 2)
    # Its own lock is a named semaphore, which a killed process would leave behind.
    tqdm.set_lock(threading.RLock())
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)
    if processes > 1 or in_group:
        os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port))
        for prefix in ("", "LOCAL_"):
            os.environ.update({f"{prefix}RANK": str(rank), f"{prefix}WORLD_SIZE": str(processes)})
    # Half an hour in truth. A stall outlasts this, so it passes only under Hard-Bench's own limit.
    default_timeout = timedelta(seconds=_DEFAULT_TIMEOUT_SECONDS)
    torch.distributed.distributed_c10d.default_pg_timeout = default_timeout
    _save_by_count()
    note = _note_events(
        logs / f"{rank}.events", trouble if trouble and trouble.process == rank else None
    )
    if in_group:
        note(str(start().state.backend))
    sys.argv = ["regenerate.py", *arguments]
    regenerate_main()


def _save_by_count() -> None:
    from hard_bench.regenerate import plan, predictor
    from hard_bench.training.checkpoint import Timer

    def restart(timer: Timer) -> None:
        timer.calls = 0

    def is_due(timer: Timer) -> bool:
        timer.calls += 1
        return timer.calls >= SAVED_EVERY

    Timer.restart, Timer.is_due = restart, is_due
    # Batches of 128 digits, so that each process writes several shards.
    predictor.token_budget = lambda *_: 2048
    # The steps that are timed for the plan would count as events.
    plan.LEAST_WORK_TO_TIME = float("inf")


def _note_events(path: Path, trouble: Trouble | None) -> Callable[[str], None]:
    """Logs the events from now on. Returns the function that logs one."""
    from torch.optim.optimizer import register_optimizer_step_pre_hook

    from hard_bench.scoring import Scorer

    log, count, score = path.open("w", buffering=1), 0, Scorer.__call__

    def note(event: str) -> None:
        nonlocal count
        is_counted = trouble is not None and trouble.among in (None, event)
        if is_counted and trouble.event == count:
            if trouble.stalls:
                time.sleep(4 * _DEFAULT_TIMEOUT_SECONDS)
            else:
                os.kill(os.getpid(), signal.SIGKILL)
        count += is_counted
        print(event, file=log)

    def noted_score(*arguments: object) -> object:
        note("batch")
        return score(*arguments)

    def audit(event: str, arguments: tuple) -> None:
        if event in ("os.rename", "os.remove", "os.rmdir"):
            target = Path(os.fsdecode(arguments[event == "os.rename"]))
            note(f"{event.removeprefix('os.')} {target.name}")

    Scorer.__call__ = noted_score
    register_optimizer_step_pre_hook(lambda *_: note("step"))
    sys.addaudithook(audit)
    return note
