"""From the names that a user gives to tasks."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

from hard_bench.catalog import TASKS, Task, catalog_name, get_task, paper_tasks
from hard_bench.errors import HardBenchError, UnavailableError
from hard_bench.progress import say
from hard_bench.records.splits import TaskRecord
from hard_bench.records.workspace import Workspace
from hard_bench.sources import imagenet, open_source
from hard_bench.sources.own import store

T = TypeVar("T")


@dataclass(frozen=True)
class LeftOut:
    task: str
    reason: str
    # False when its data is there, but is wrong.
    merely_absent: bool


def task_of(record: TaskRecord) -> Task:
    """What the record alone says. To open the task's source, use `find_task`."""
    return TASKS.get(record.task.name) or Task(**record.task.model_dump())


def find_task(workspace: Workspace, name: str) -> Task:
    """A task of the catalog, or one that only this workspace knows."""
    if catalog_name(name) in TASKS:
        return get_task(name)
    held = workspace.task_names()
    if name in held and (record := workspace.record(name)):
        # Where the import is lost, the folder still tells a message which workspace to name.
        lost = {"stored_in": workspace.source_dir(name) / str(record.task.revision)}
        stored = store.stored_task(workspace, name, record.task.revision)
        return stored or task_of(record).model_copy(update=lost)
    if name in store.imported_names(workspace):
        score = workspace.command("regenerate", name)
        raise HardBenchError(f"{name} is imported, but has no splits yet. Run: {score}")
    refuse_a_config(name, held)
    known = ", ".join(dict.fromkeys([*TASKS, *held]))
    raise HardBenchError(
        f"There is no task {name!r}. Choose from: {known}. Your own data needs `regenerate` first."
    )


def refuse_a_config(name: str, held: Sequence[str]) -> None:
    """For a name that is no task: `sst2_loss` and the harness's `hardbench_sst2` contain one."""
    words = name.removeprefix("hardbench_").split("_")
    for end in range(len(words), 0, -1):
        if (task := catalog_name("_".join(words[:end]))) in (*TASKS, *held):
            raise HardBenchError(
                f"There is no task {name!r}. If that is a config, give its task alone: {task}"
            )


def is_built_in(name: str) -> bool:
    """Whether the name stands for a task of the catalog, or for several."""
    return catalog_name(name) in TASKS or bool(_group(name))


def find_tasks(workspace: Workspace, names: Sequence[str]) -> list[Task]:
    """The tasks that the names stand for, once each. `all` and a family stand for several."""
    found = [_group(name) or [find_task(workspace, name)] for name in names]
    return list({task.name: task for tasks in found for task in tasks}.values())


def held_tasks(workspace: Workspace, names: Sequence[str]) -> list[str]:
    """The workspace's tasks among those names, or all of them. Only a group may lack some."""
    held = workspace.task_names()
    singly = {find_task(workspace, name).name for name in names if not _group(name)}
    if missing := sorted(singly - set(held)):
        build = workspace.command("build", *missing)
        raise HardBenchError(f"{workspace.root} does not hold {missing[0]}. Run: {build}")
    wanted = [task.name for task in find_tasks(workspace, names)] if names else held
    if not set(wanted) & set(held):
        kind, build = "such task" if names else "task", workspace.command("build", *names)
        raise HardBenchError(f"{workspace.root} holds no {kind}. Make some with: {build}")
    return [name for name in wanted if name in held]


def for_each_task(
    tasks: Sequence[Task], names: Sequence[str], work: Callable[[Task], T]
) -> Iterator[T | LeftOut]:
    """A task's fault is an error if `names` has that very task. Otherwise it is left out."""
    named = set(map(catalog_name, names))
    for task in tasks:
        if task.name in named:
            yield work(task)
            continue
        try:
            _require_no_huge_download(task)
            yield work(task)
        except HardBenchError as error:
            yield LeftOut(task.name, str(error), isinstance(error, UnavailableError))


def within_reach(tasks: Sequence[Task], names: Sequence[str]) -> list[Task]:
    """Reads every source first, so that a missing one does not end the job hours into it."""
    if len(tasks) == 1:
        return list(tasks)
    found = list(for_each_task(tasks, names, lambda task: open_source(task).task))
    for each in found:
        if isinstance(each, LeftOut):
            say(f"Left out {each.task}: {each.reason}")
    if all(isinstance(each, LeftOut) for each in found):
        raise HardBenchError("There is data for none of the tasks. The lines above say why.")
    return [each for each in found if isinstance(each, Task)]


def _group(name: str) -> list[Task]:
    if catalog_name(name) in TASKS:
        return []
    return [task for task in paper_tasks() if name.lower() in ("all", task.family)]


def _require_no_huge_download(task: Task) -> None:
    if task.family == "imagenet" and imagenet.would_download(task):
        raise UnavailableError(
            "It is a download of over 100 GB. "
            f"Set HARD_BENCH_IMAGENET to your own copy, or ask for {task.name} by name."
        )
