"""The main job: train a predictor, score every row, select, and build the splits."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from accelerate import Accelerator

from hard_bench.catalog import SCORES, Task
from hard_bench.errors import HardBenchError, HardBenchWarning
from hard_bench.kinds import kind_of
from hard_bench.models.adapters import require_peft
from hard_bench.progress import say
from hard_bench.records.scores import Scores
from hard_bench.records.splits import TaskRecord
from hard_bench.records.workspace import Workspace
from hard_bench.regenerate.arguments import CheckedTasks, checked_tasks
from hard_bench.regenerate.local_edition import finished_scores, install, mark_finished, work_folder
from hard_bench.regenerate.own_data import OwnOptions
from hard_bench.regenerate.plan import announce
from hard_bench.regenerate.predictor import compute_scores
from hard_bench.regenerate.predictor_settings import PredictorSettings, local_origin
from hard_bench.selection import Selection, select_rows
from hard_bench.selection.per_label import overlap
from hard_bench.sources import Source, open_source
from hard_bench.splits.editions import paper_scores, require_same_source
from hard_bench.splits.plan import SplitOptions
from hard_bench.splits.store import active_record, require_usable_judges
from hard_bench.splits.tasks import within_reach
from hard_bench.training import processes
from hard_bench.training.processes import first_process_lock


@dataclass(frozen=True)
class PaperAgreement:
    """How far local scores agree with the authors'."""

    # The share of the split's rows that the paper's split has too.
    overlap: float
    # Spearman's, over the rows that the authors scored. None if all of ours are equal.
    rank_correlation: float | None


def paper_agreement(
    workspace: Workspace, source: Source, scores: Scores, k: int
) -> dict[str, PaperAgreement]:
    """How far the loss and gradient norm agree with the authors'. Empty without their scores."""
    if source.task.paper is None:
        return {}
    stored = workspace.scores_path(source.task.name, "paper")
    try:
        paper = Scores.read(stored) if stored.is_file() else paper_scores(source)
        require_same_source(paper.origin, source)
    except HardBenchError as error:
        say(f"{source.task.name}: not compared with the paper's splits. {error}")
        return {}
    return {name: _agreement(paper, scores, name, k) for name in SCORES}


def _agreement(paper: Scores, local: Scores, name: str, k: int) -> PaperAgreement:
    # It imports scipy.stats, which a task without the authors' scores can do without.
    from hard_bench.regenerate.score_distribution import rank_correlation

    return PaperAgreement(
        overlap(*(select_rows(Selection(name), scores, k).rows for scores in (paper, local))),
        rank_correlation(paper.values(name), local.values(name)),
    )


@dataclass(frozen=True)
class Regenerated:
    """One task's result."""

    record: TaskRecord
    # By score. Empty if the authors' scores are unknown.
    paper: dict[str, PaperAgreement]


def regenerate(
    workspace: Workspace,
    names: Sequence[str],
    settings: PredictorSettings,
    options: SplitOptions = SplitOptions(),
    own: OwnOptions | None = None,
    checked: CheckedTasks | None = None,
) -> Iterator[Regenerated]:
    """Scores each named task with a new predictor, and makes its local edition active.

    Without names it redoes the workspace's tasks, or digits. Only the first process yields.
    It alone may have called `checked_tasks` already, and gives the result as `checked`.
    """
    workspace.require_ours()
    accelerator = processes.start()
    # After another's import, the first process would take a folder's name for the task's, and
    # report nothing of what the import found.
    with accelerator.main_process_first(), warnings.catch_warnings():
        if not accelerator.is_main_process:
            # The first has given these, perhaps before there was a group to count them in.
            warnings.simplefilter("ignore", HardBenchWarning)
        tasks, names = checked or checked_tasks(workspace, names, settings, options, own)
    if settings.lora:
        require_peft("--lora")
    with accelerator.local_main_process_first():
        tasks = within_reach(workspace, tasks, names)
    tasks = processes.reached_by_all(tasks)
    for task in tasks:
        for function in settings.functions:
            function.try_out(len(kind_of(task).outputs(task)), accelerator.device)
    source_of = _last_source_kept(accelerator)
    _try_judges(workspace, tasks, source_of, options, accelerator)
    announce(workspace, tasks, source_of, settings, options, accelerator)
    for task in tasks:
        result, k = None, options.k or task.k
        with first_process_lock(workspace, f"regenerate-{task.name}", accelerator):
            source = source_of(task)
            scores, folder = _scores(workspace, source, settings, k, accelerator)
            if accelerator.is_main_process:
                record = install(workspace, source, scores, folder, replace(options, k=k))
                paper = paper_agreement(workspace, source, scores, k)
                result = Regenerated(record, paper)
        if result:
            yield result


def _last_source_kept(accelerator: Accelerator) -> Callable[[Task], Source]:
    """Opens tasks' sources, and keeps the last one: a lone task is read once for plan and work."""
    kept: dict[str, Source] = {}

    def source_of(task: Task) -> Source:
        if task.name not in kept:
            kept.clear()
            with accelerator.local_main_process_first():
                kept[task.name] = open_source(task, keep_pixels=True)
        return kept[task.name]

    return source_of


def _try_judges(
    workspace: Workspace,
    tasks: Sequence[Task],
    source_of: Callable[[Task], Source],
    options: SplitOptions,
    accelerator: Accelerator,
) -> None:
    """Tries every task's judges first, so that a weak one does not end the job hours into it."""
    refused = []
    for task in tasks:
        active = active_record(workspace, task, quietly=True)
        if not processes.from_first(options.drop_suspects or options.makes_learnable(active)):
            continue
        source = source_of(task)
        try:
            if accelerator.is_main_process:
                require_usable_judges(workspace, source, options)
        except HardBenchError as error:
            if len(tasks) == 1:
                raise
            say(f"Refused for {task.name}: {error}")
            refused.append(task.name)
    if refused:
        others = " ".join(task.name for task in tasks if task.name not in refused)
        raise HardBenchError(
            f"The judges fail on {', '.join(refused)}, so nothing was regenerated. The lines above "
            f"say why.{f' To go on with the others, name only: {others}' if others else ''}"
        )


def _scores(
    workspace: Workspace,
    source: Source,
    settings: PredictorSettings,
    k: int,
    accelerator: Accelerator,
) -> tuple[Scores, Path]:
    """The scores, and the folder of their unfinished work."""
    task, origin = source.task, local_origin(source, settings)
    folder, local = work_folder(workspace, task, origin), workspace.scores_path(task.name, "local")
    first = accelerator.is_main_process
    # A job of several tasks that is started again must not redo those that it finished.
    finished = finished_scores(workspace, task, origin, folder) if first else None
    if finished := processes.from_first(finished):
        say(f"{task.name}: already scored with these settings. To do it again, delete {local}")
        return finished, folder
    key = folder.name.rpartition("-")[2]
    for other in folder.parent.glob(f"{task.name}-{'[0-9a-f]' * len(key)}"):
        if other != folder:
            say(f"{task.name}: {other} is work on other data or settings, so it is left alone.")
    scores = compute_scores(source, settings, origin, folder, k, accelerator)
    if first:
        mark_finished(folder, scores, settings.seeds)
    return scores, folder
