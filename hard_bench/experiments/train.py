"""`hard-bench train`: the grid over tasks, predictors, models and methods."""

from collections.abc import Iterator, Sequence

from accelerate import Accelerator

from hard_bench.catalog import Task
from hard_bench.experiments.baselines import baseline_runs
from hard_bench.experiments.fitted_runs import FittedRuns
from hard_bench.experiments.grid import Grid, active_scores, resolve_grid, run_grid
from hard_bench.experiments.model_runs import ModelRuns, TrainSettings
from hard_bench.experiments.results import Results
from hard_bench.experiments.trackers import log_run, require_trackers
from hard_bench.kinds import kind_of, require_accuracy
from hard_bench.labels.learnable import warn_of_related_model
from hard_bench.models import require_model
from hard_bench.progress import say
from hard_bench.records.files import remove, write_bytes
from hard_bench.records.runs import FINETUNE, LORA, MAJORITY, Run
from hard_bench.records.scores import Scores
from hard_bench.records.workspace import Workspace
from hard_bench.regenerate.predictor import compute_scores
from hard_bench.regenerate.predictor_settings import PredictorSettings, local_origin, work_key
from hard_bench.sources import Source, open_source
from hard_bench.splits.tasks import find_tasks, within_reach
from hard_bench.training import processes
from hard_bench.training.processes import first_process_lock


def train(
    workspace: Workspace,
    names: Sequence[str],
    models: Sequence[str],
    grid: Grid,
    settings: TrainSettings,
    predictors: Sequence[str] = (),
    methods: Sequence[str] = (FINETUNE,),
    trackers: Sequence[str] = (),
) -> Results | None:
    """Runs each model by each method on each task's grid. The first process gets the results.

    With `predictors`, each makes splits of its own.
    """
    workspace.require_ours()
    require_trackers(trackers)
    tasks = find_tasks(workspace, names)
    accelerator = processes.start()

    def runners(task: Task) -> Iterator[ModelRuns | FittedRuns]:
        """One at a time, so that only one model is in memory."""
        for method in dict.fromkeys(methods):
            for model in [MAJORITY] if method == MAJORITY else dict.fromkeys(models):
                if method in (FINETUNE, LORA):
                    yield ModelRuns(method, model, settings, workspace, accelerator)
                else:
                    yield baseline_runs(method, model, task, settings, workspace, accelerator)

    def log(run: Run) -> None:
        if trackers and accelerator.is_main_process:
            log_run(run, trackers, workspace)

    with accelerator.local_main_process_first():
        tasks = within_reach(workspace, tasks, names)
    tasks = processes.reached_by_all(tasks)
    for task in {kind_of(task): task for task in tasks}.values():
        if grid.samplings:
            require_accuracy(task, "--samplings")
        for runner in runners(task):
            runner.check(task)
        for predictor in predictors:
            require_model(predictor, task)
    say(f"Training on {processes.describe(accelerator)}. Runs go to {workspace.runs_dir}")
    results = Results()
    for task in tasks:
        for source, scores, k in _scores_to_try(workspace, task, predictors, accelerator):
            with accelerator.main_process_first():
                resolved = resolve_grid(workspace, source, scores, grid)
            if judged := resolved.evidence.judgements:
                for model in models:
                    warn_of_related_model(model, task.name, judged.header.recipe)
            # A review may be going on, and all processes must train on the same rows.
            resolved = processes.from_first(resolved)
            results += run_grid(source, scores, k, runners(task), resolved, log)
    return results if accelerator.is_main_process else None


def _scores_to_try(
    workspace: Workspace, task: Task, predictors: Sequence[str], accelerator: Accelerator
) -> Iterator[tuple[Source, Scores, int]]:
    if not predictors:
        with accelerator.main_process_first():
            active = active_scores(workspace, task)
        yield active
        return
    with accelerator.local_main_process_first():
        source = open_source(task)
    for predictor in dict.fromkeys(predictors):
        yield source, _side_scores(workspace, source, predictor, accelerator), task.k


def _side_scores(
    workspace: Workspace, source: Source, predictor: str, accelerator: Accelerator
) -> Scores:
    """A predictor's scores, kept beside the editions. The active splits stay as they are."""
    task, settings = source.task, PredictorSettings(model=predictor)
    origin = local_origin(source, settings)
    key = f"transfer-{work_key(origin)}"
    path, folder = workspace.scores_path(task.name, key), workspace.unfinished_dir(key)
    with first_process_lock(workspace, key, accelerator):
        if processes.from_first(path.is_file()):
            return Scores.read(path)
        scores = compute_scores(source, settings, origin, folder, task.k, accelerator)
        if accelerator.is_main_process:
            write_bytes(path, scores.to_parquet(task.labels))
            remove(folder)
    return scores
