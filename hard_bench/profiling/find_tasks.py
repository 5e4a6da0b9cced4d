"""From the names that a user gave to the harness's tasks."""

import difflib
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lm_eval.tasks import TaskManager

from hard_bench.errors import HardBenchError, first_line
from hard_bench.harness.registration import default_dir, lm_eval_command, shipped_dir
from hard_bench.profiling.questions import recipe
from hard_bench.profiling.quiet import quiet_harness
from hard_bench.progress import say
from hard_bench.records.workspace import Workspace
from hard_bench.seeding import seeded_globally

_OURS = "hardbench_"


@dataclass(frozen=True)
class Found:
    """The harness's tasks that a command names."""

    tasks: dict[str, Any]
    # The groups that were asked for, with their tasks' names.
    groups: dict[str, list[str]]


def find_tasks(
    workspace: Workspace, names: Sequence[str], folder: Path | None, model: str, seed: int
) -> Found:
    """Loads the named tasks from the harness.

    A `_hardtest` task brings its `_randomtest` control.
    """
    if folder is not None and not folder.is_dir():
        raise HardBenchError(f"There is no folder {folder}. Check --include-path.")
    manager = _manager(names, folder, model)
    wanted = []
    for name in [match for given in names for match in _matches(manager, given)]:
        wanted.append(name)
        control = name.removesuffix("_hardtest") + "_randomtest"
        if name.endswith("_hardtest") and control in manager.all_tasks:
            wanted.append(control)
    found = Found({}, {})
    for name in dict.fromkeys(wanted):
        try:
            with _as_home(workspace), seeded_globally(seed):
                loaded = manager.load([name])
        except HardBenchError:
            raise
        except Exception as error:  # A task's own code runs here, and a download.
            flags = "--model", "dummy", "--limit", 1
            command = lm_eval_command([name], *flags, workspace=workspace, include_path=folder)
            raise HardBenchError(
                f"The harness cannot load {name} ({first_line(error)}). Check the network, and "
                f"that this works: {command}"
            ) from error
        for each, task in loaded["tasks"].items():
            earlier = found.tasks.setdefault(each, task)
            if earlier is not task and recipe(earlier) != recipe(task):
                raise HardBenchError(
                    f"{name} has {each} with other settings than an earlier one of --tasks has. "
                    "Profile them in two commands."
                )
        if name in loaded["groups"] and len(loaded["tasks"]) > 1:
            found.groups[name] = list(loaded["tasks"])
    return found


def _manager(names: Sequence[str], folder: Path | None, model: str) -> TaskManager:
    paths = [path for path in (shipped_dir(), default_dir(), folder) if path and path.is_dir()]
    options: dict[str, Any] = {"include_path": paths, "metadata": {"pretrained": model}}
    # Indexing the harness's thousands of tasks takes a while, and ours need none of them.
    with quiet_harness():  # An editable install's tasks are in two of these folders.
        few = TaskManager(include_defaults=False, **options)
    whole = {*few.all_subtasks, *(name for name in few.all_groups if name.startswith("hardbench"))}
    if all(name in whole for name in names):
        return few
    say("Looking through the harness's tasks")
    with quiet_harness():
        return TaskManager(**options)


def _matches(manager: TaskManager, name: str) -> list[str]:
    if matches := manager.match_tasks([name]):
        return matches
    ours = [each.removeprefix(_OURS) for each in manager.all_tasks if each.startswith(_OURS)]
    near = [_OURS + each for each in difflib.get_close_matches(name, ours, n=1)]
    near = list(dict.fromkeys(near + difflib.get_close_matches(name, manager.all_tasks, n=2)))
    hint = f" Did you mean {' or '.join(near)}?" if near else ""
    raise HardBenchError(
        f"The harness has no task {name!r}.{hint} `lm_eval ls tasks` lists them, and "
        "`hard-bench register` adds your own data's."
    )


@contextmanager
def _as_home(workspace: Workspace) -> Iterator[None]:
    """Points HARD_BENCH_HOME at the workspace.

    A task file cannot be handed a workspace, so it finds this one as `load` would.
    """
    before = os.environ.get("HARD_BENCH_HOME")
    os.environ["HARD_BENCH_HOME"] = str(workspace.root)
    try:
        yield
    finally:
        if before is None:
            del os.environ["HARD_BENCH_HOME"]
        else:
            os.environ["HARD_BENCH_HOME"] = before
