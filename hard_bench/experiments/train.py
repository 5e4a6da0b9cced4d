"""`hard-bench train`: the grid over tasks, predictors, models and methods."""

from collections.abc import Iterator, Sequence
from typing import cast

from accelerate import Accelerator
from accelerate.tracking import LOGGER_TYPE_TO_CLASS, get_available_trackers

from hard_bench.catalog import Task
from hard_bench.errors import HardBenchError
from hard_bench.experiments.grid import Grid, active_scores, resolve_grid, run_grid
from hard_bench.experiments.learners import (
    MODEL_LEARNERS,
    Majority,
    ModelLearner,
    TrainSettings,
    Untrained,
)
from hard_bench.experiments.results import Results
from hard_bench.experiments.runner import Extras, Runner
from hard_bench.kinds import kind_of, require_accuracy
from hard_bench.labels.learnable import warn_of_related_model
from hard_bench.models.names import locate, require_model
from hard_bench.progress import say
from hard_bench.records.files import remove, write_bytes
from hard_bench.records.origin import short_hash
from hard_bench.records.runs import FINETUNE, ZERO_SHOT, MethodKind, Run
from hard_bench.records.scores import Scores
from hard_bench.records.workspace import Workspace
from hard_bench.regenerate.predictor import Predictors
from hard_bench.regenerate.settings import PredictorSettings, ScoreOptions, work_key
from hard_bench.results.frame import evaluations_of
from hard_bench.results.splits import epoch_accuracy, outcome_name
from hard_bench.selection import Selection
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
    methods: Sequence[MethodKind] = (FINETUNE,),
    trackers: Sequence[str] = (),
) -> Results | None:
    """Runs each model by each method on each task's grid. The first process gets the results.

    With `predictors`, each makes splits of its own.
    """
    workspace.require_ours()
    _require_trackers(trackers)
    tasks = find_tasks(workspace, names)
    accelerator = processes.start()

    def learners(task: Task) -> Iterator[ModelLearner | Majority]:
        """One at a time, so that only one model is in memory."""
        by_method, wanted = MODEL_LEARNERS, list(methods)
        if not kind_of(task).has_classes:
            by_method = by_method | {ZERO_SHOT: Untrained}
            if settings.epochs != 0 and settings.pretrained is not False:
                wanted.append(ZERO_SHOT)
        for method in dict.fromkeys(wanted):
            if not method.has_model:
                yield Majority(task)
                continue
            for name in dict.fromkeys(models):
                require_model(name, task)
                model = locate(name, task, settings.pretrained)
                yield by_method[method](model, task, settings, accelerator)

    def runner(learner: ModelLearner | Majority) -> Runner:
        extras = settings if learner.kind.has_epochs else Extras(perturb=settings.perturb)
        return Runner(learner, workspace, extras, accelerator)

    def after_run(run: Run) -> None:
        if settings.save_model and (folder := workspace.model_dir(run.spec.name)).is_dir():
            say(f"Saved {folder}")
        if accelerator.is_main_process:
            _log_run(run, trackers, workspace)

    with accelerator.local_main_process_first():
        tasks = within_reach(tasks, names)
    tasks = processes.reached_by_all(tasks)
    for task in tasks:
        grid.require_tests(task)
    for task in {kind_of(task): task for task in tasks}.values():
        if grid.samplings:
            require_accuracy(task, "--samplings")
        for learner in learners(task):
            learner.check()
        for predictor in predictors:
            require_model(predictor, task)
    say(f"Training on {processes.describe(accelerator)}. Runs go to {workspace.runs_dir}")
    results = Results()
    for task in tasks:
        for source, scores in _scores_to_try(workspace, task, predictors, accelerator):
            with accelerator.main_process_first():
                resolved = resolve_grid(workspace, source, scores, grid)
            if judged := resolved.evidence.judgements:
                for model in models:
                    warn_of_related_model(model, task.name, judged.header.recipe)
            # A review may be going on, and all processes must train on the same rows.
            resolved = processes.from_first(resolved)
            runners = map(runner, learners(task))
            results += run_grid(source, scores, resolved, runners, after_run, bool(predictors))
    return results if accelerator.is_main_process else None


def _scores_to_try(
    workspace: Workspace, task: Task, predictors: Sequence[str], accelerator: Accelerator
) -> Iterator[tuple[Source, Scores]]:
    if not predictors:
        with accelerator.main_process_first():
            active = active_scores(workspace, task)
        yield active
        return
    with accelerator.local_main_process_first():
        source = open_source(task)
    for predictor in dict.fromkeys(predictors):
        yield source, _side_scores(workspace, source, predictor, accelerator)


def _side_scores(
    workspace: Workspace, source: Source, predictor: str, accelerator: Accelerator
) -> Scores:
    """A predictor's scores, kept beside the editions. The active splits stay as they are."""
    task = source.task
    settings = PredictorSettings.of(task, ScoreOptions(predictor))
    key = f"transfer-{work_key(settings.origin(source))}"
    path, folder = workspace.scores_path(task.name, key), workspace.unfinished_dir(key)
    with first_process_lock(workspace, key, accelerator):
        if processes.from_first(path.is_file()):
            return Scores.read(path)
        scores = Predictors(source, settings, folder, accelerator).scores()
        if accelerator.is_main_process:
            write_bytes(path, scores.to_parquet(task.labels))
            remove(folder)
    return scores


def _require_trackers(names: Sequence[str]) -> None:
    """Refuses a tracker that is not installed, which accelerate would pass over in silence."""
    for name in names:
        if name not in LOGGER_TYPE_TO_CLASS:
            known = ", ".join(sorted(LOGGER_TYPE_TO_CLASS))
            raise HardBenchError(f"--log-with has no tracker {name!r}. Choose from: {known}.")
        if name not in map(str, get_available_trackers()):
            raise HardBenchError(f"--log-with {name} needs its package. Run: pip install {name}")


def _log_run(run: Run, names: Sequence[str], workspace: Workspace) -> None:
    """Logs the run to each of these trackers that does not have it yet."""
    spec = run.spec
    config = {
        **spec.model_dump(include={"model", "task", "edition", "seed", "on"}),
        "method": spec.kind.flag,
        "split": Selection.of_run(spec).title,
        "shots": spec.k,
        **{key: value for key, value in spec.settings.items() if value is not None},
    }
    for name in names:
        folder, by_epoch = workspace.root / "logs" / name, _figures(run)
        # A run that is trained again, for its weights say, mostly has the same figures.
        mark, logged = folder / ".logged" / spec.name, short_hash(by_epoch).encode()
        if mark.exists() and mark.read_bytes() in (logged, b""):
            continue
        accelerator = Accelerator(log_with=name, project_dir=str(folder))
        if name == "wandb":
            options = {"name": spec.name, "dir": str(folder)}
            accelerator.init_trackers("hard-bench", config, {name: options})
        else:
            accelerator.init_trackers(spec.name, config)
        for epoch, figures in by_epoch.items():
            accelerator.log(figures, step=epoch)
        # `end_training` would also end the group of processes.
        for tracker in accelerator.trackers:
            tracker.finish()
        write_bytes(mark, logged)


def _figures(run: Run) -> dict[int, dict[str, float]]:
    """What to log at each epoch. A method without epochs has everything at 0."""
    losses = cast(list[float], run.record.details.get("epoch_loss", []))
    by_epoch = {epoch: {"train/loss": loss} for epoch, loss in enumerate(losses, start=1)}
    last = by_epoch.setdefault(len(losses), {})
    for each in evaluations_of(run):
        test, metrics = each.setting.test, {outcome_name(each.setting): each.mean, **each.metrics}
        for epoch, accuracy in enumerate(epoch_accuracy(run.record, test) or (), start=1):
            by_epoch[epoch][f"{test}/accuracy"] = accuracy
        last.update({f"{test}/{metric}": value for metric, value in metrics.items()})
    return by_epoch
