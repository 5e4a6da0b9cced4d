"""Which tasks to build, and from which edition's scores. Nothing here trains."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from hard_bench.catalog import TASKS, Task, paper_tasks
from hard_bench.errors import HardBenchError
from hard_bench.records.origin import Edition
from hard_bench.records.splits import TaskRecord
from hard_bench.records.workspace import Workspace
from hard_bench.splits.editions import (
    edition_scores,
    open_recorded,
    require_edition,
)
from hard_bench.splits.plan import SplitOptions
from hard_bench.splits.store import active_record, splits_lock, write_splits
from hard_bench.splits.tasks import LeftOut, find_task, find_tasks, for_each_task


def build_tasks(
    workspace: Workspace,
    names: Sequence[str],
    edition: Edition | None = None,
    options: SplitOptions = SplitOptions(),
) -> Iterator[TaskRecord | LeftOut]:
    """Builds the named tasks, or all that are within reach."""
    workspace.require_ours()
    tasks = find_tasks(workspace, names) if names else _default_tasks(workspace, edition)
    return for_each_task(tasks, names, lambda task: build_task(workspace, task, edition, options))


def build_task(
    workspace: Workspace,
    task: Task,
    edition: Edition | None = None,
    options: SplitOptions = SplitOptions(),
) -> TaskRecord:
    """Selects a task's splits from its stored scores, and writes them to the workspace.

    An edition or an option that is None keeps its stored value.
    """
    workspace.require_ours()
    active = active_record(workspace, task)
    chosen = edition or (active.edition if active else "paper" if task.paper else "local")
    require_edition(workspace, task, chosen)
    # Checked before the judges, whose findings on another copy would replace the stored ones.
    source = open_recorded(workspace, task, active)
    stored_k = active.k if active and active.edition == chosen else None
    wanted = replace(options, k=options.k or stored_k)
    scores = edition_scores(workspace, source, chosen)
    with splits_lock(workspace, source, scores, wanted):
        if active_record(workspace, task, quietly=True) == active:
            return write_splits(workspace, source, scores, wanted)
    # Another command has changed the splits meanwhile, and these scores might undo it.
    return build_task(workspace, task, edition, options)


def _default_tasks(workspace: Workspace, edition: Edition | None) -> list[Task]:
    if edition == "paper":
        return paper_tasks()
    own = [find_task(workspace, name) for name in workspace.task_names() if name not in TASKS]
    local = [t for t in [*TASKS.values(), *own] if workspace.scores_path(t.name, "local").is_file()]
    if edition == "local" and not local:
        score = workspace.command("regenerate", "TASK")
        raise HardBenchError(f"{workspace.root} has no local scores. Make them with: {score}")
    return local if edition == "local" else paper_tasks() + [t for t in local if not t.paper]
