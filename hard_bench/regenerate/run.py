"""The main job: train a predictor, score every row, select, and build the splits."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import lru_cache

from accelerate import Accelerator

from hard_bench.catalog import SCORES
from hard_bench.errors import HardBenchError, HardBenchWarning
from hard_bench.kinds import kind_of
from hard_bench.models.adapters import require_peft
from hard_bench.progress import say
from hard_bench.records.judgements import Judgements
from hard_bench.records.scores import Scores
from hard_bench.records.splits import TaskRecord
from hard_bench.records.workspace import Workspace
from hard_bench.regenerate.local_edition import LocalEdition
from hard_bench.regenerate.plan import announce
from hard_bench.regenerate.predictor import Predictors
from hard_bench.regenerate.settings import PredictorSettings, Request, ScoreOptions, checked_request
from hard_bench.regenerate.user_scores import load_function
from hard_bench.selection import Selection, select_rows
from hard_bench.selection.per_label import overlap, rank_correlation
from hard_bench.sources import Source, open_source
from hard_bench.sources.own.options import OwnOptions
from hard_bench.splits.editions import paper_scores, require_same_source
from hard_bench.splits.store import active_record, require_usable_judges
from hard_bench.splits.tasks import within_reach
from hard_bench.training import processes


@dataclass(frozen=True)
class Regenerated:
    """One task's result. Its agreement with the authors is by score, where they have one."""

    record: TaskRecord
    # The share of the split's rows that the paper's split has too.
    paper_overlap: dict[str, float]
    # Spearman's, over the rows that the authors scored. None if all of ours are equal.
    paper_rank_correlation: dict[str, float | None]


def regenerate(
    workspace: Workspace,
    sources: Sequence[str],
    reading: OwnOptions,
    scoring: ScoreOptions,
    request: Request | None = None,
) -> Iterator[Regenerated]:
    """Scores each source with a predictor, and makes its local edition active.

    Without sources it takes the workspace's tasks, or digits. Only the first process yields.
    It alone may have called `checked_request` already, and gives the result as `request`.
    """
    workspace.require_ours()
    functions = {each.name: each for each in map(load_function, scoring.functions)}
    accelerator = processes.start(can_shard=True)
    # After another's import, the first process would take a folder's name for the task's, and
    # report nothing of what the import found.
    with accelerator.main_process_first(), warnings.catch_warnings():
        if not accelerator.is_main_process:
            # The first has given these, perhaps before there was a group to count them in.
            warnings.simplefilter("ignore", HardBenchWarning)
        request = request or checked_request(workspace, sources, reading, scoring)
    if not request.tasks:
        return
    with accelerator.local_main_process_first():
        tasks = within_reach(request.tasks, request.names)
    jobs = []
    for task in processes.reached_by_all(tasks):
        if (options := request.options[task.name]).lora:
            require_peft("--lora")
        for function in functions.values():
            function.try_out(len(kind_of(task).outputs(task)), accelerator.device)
        jobs.append(replace(PredictorSettings.of(task, options), functions=functions))

    @lru_cache(maxsize=1)  # A lone task's rows and model are read once, for its plan and its work.
    def work_on(name: str) -> tuple[LocalEdition, Predictors]:
        settings = next(each for each in jobs if each.task.name == name)
        with accelerator.local_main_process_first():
            source = open_source(settings.task, keep_pixels=True)
        edition = LocalEdition(workspace, source, settings)
        return edition, Predictors(source, settings, edition.work_folder, accelerator)

    judged = _judge_first(workspace, jobs, lambda name: work_on(name)[0].source, accelerator)
    announce(workspace, jobs, work_on, accelerator)
    for name in (each.task.name for each in jobs):
        result = None
        with processes.first_process_lock(workspace, f"regenerate-{name}", accelerator):
            edition, predictors = work_on(name)
            with closing(predictors):
                scores = _scores(edition, predictors)
            if accelerator.is_main_process:
                record = edition.install(scores, judged.get(name))
                result = _compared(edition, record, scores)
        if result:
            yield result


def _judge_first(
    workspace: Workspace,
    jobs: Sequence[PredictorSettings],
    source_of: Callable[[str], Source],
    accelerator: Accelerator,
) -> dict[str, Judgements | None]:
    """Asks every task's judges first, so that a weak one does not end the job hours into it."""
    judged, refused = {}, []
    for settings in jobs:
        task, splits = settings.task, settings.options.splits
        active = active_record(workspace, task, quietly=True)
        if not kind_of(task).has_classes or not processes.from_first(
            splits.drops_suspects(active) or splits.makes_learnable(active)
        ):
            continue
        source = source_of(task.name)
        try:
            if accelerator.is_main_process:
                with workspace.lock(f"judgements-{task.name}"):
                    judged[task.name] = require_usable_judges(workspace, source, splits)
        except HardBenchError as error:
            if len(jobs) == 1:
                raise
            say(f"Refused for {task.name}: {error}")
            refused.append(task.name)
    if refused:
        others = " ".join(each.task.name for each in jobs if each.task.name not in refused)
        raise HardBenchError(
            f"The judges fail on {', '.join(refused)}, so nothing was regenerated. The lines above "
            f"say why.{f' To go on with the others, name only: {others}' if others else ''}"
        )
    return judged


def _scores(edition: LocalEdition, predictors: Predictors) -> Scores:
    """The task's scores, from only that work which no earlier run has done."""
    name, folder = edition.task.name, edition.work_folder
    first = predictors.accelerator.is_main_process
    # A job of several tasks that is started again must not redo those that it finished.
    if scores := processes.from_first(edition.finished_scores() if first else None):
        say(f"{name}: already scored with these settings. To do it again, delete {edition.path}")
    else:
        key = folder.name.rpartition("-")[2]
        for other in set(folder.parent.glob(f"{name}-{'[0-9a-f]' * len(key)}")) - {folder}:
            say(f"{name}: {other} is work on other data or settings, so it is left alone.")
        scores = predictors.scores()
        if first:
            edition.mark_finished(scores)
    if processes.from_first(edition.lacks_ifd(scores)):
        return predictors.with_ifd(scores, processes.from_first(edition.trained_predictor(scores)))
    return scores


def _compared(edition: LocalEdition, record: TaskRecord, scores: Scores) -> Regenerated:
    """The result, with how far the loss and the gradient norm agree with the authors'."""
    source, result = edition.source, Regenerated(record, {}, {})
    if source.task.paper is None:
        return result
    stored = edition.workspace.scores_path(source.task.name, "paper")
    try:
        paper = Scores.read(stored) if stored.is_file() else paper_scores(source)
        require_same_source(edition.workspace, paper.origin, source)
    except HardBenchError as error:
        say(f"{source.task.name}: not compared with the paper's splits. {error}")
        return result
    for by in filter(scores.names.__contains__, SCORES):
        splits = (select_rows(Selection(by), each, record.k).rows for each in (paper, scores))
        result.paper_overlap[by] = overlap(*splits)
        result.paper_rank_correlation[by] = rank_correlation(paper.values(by), scores.values(by))
    return result
