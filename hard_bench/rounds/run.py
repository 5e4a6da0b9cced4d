"""`hard-bench rounds`: bringing a task up to a number of rounds."""

import math
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median_low

from accelerate import Accelerator

from hard_bench.catalog import Task
from hard_bench.errors import HardBenchError, warn
from hard_bench.experiments.learners import FineTuning, TrainSettings
from hard_bench.experiments.runner import Runner
from hard_bench.experiments.trials import Trial
from hard_bench.hub.folder import reload_cached
from hard_bench.kinds import token_limit
from hard_bench.labels.suspects import ensure_suspects
from hard_bench.models.names import Checkpoint, is_pretrained, locate, model_label, require_model
from hard_bench.progress import counted, say
from hard_bench.records.files import remove, write_bytes
from hard_bench.records.origin import ScoresOrigin
from hard_bench.records.recipe import Recipe
from hard_bench.records.rounds import Choice, RoundsRecord, latest_version, stored_rounds
from hard_bench.records.scores import PredictorFolder
from hard_bench.records.splits import RoundSettings, TaskRecord
from hard_bench.records.versioned import DamagedError
from hard_bench.records.workspace import Workspace
from hard_bench.regenerate.run import regenerate
from hard_bench.regenerate.settings import ScoreOptions
from hard_bench.rounds.one_round import add_round, next_choice
from hard_bench.rounds.pick import require_picked
from hard_bench.selection.per_label import rows_per_label
from hard_bench.sources import Source, open_source
from hard_bench.sources.own.options import OwnOptions
from hard_bench.splits.editions import require_recorded_source
from hard_bench.splits.load import ensure_built
from hard_bench.splits.rounds import basis_of
from hard_bench.splits.store import held_record, refresh_rounds
from hard_bench.training import processes
from hard_bench.training.processes import first_process_lock

_USUAL_TOTAL = _USUAL_SEEDS = 3
# Rounds that empty a label have nothing left to choose from, and equal their random control.
_ROUNDS_IN_A_LABEL = 10
# The file that says which version an unfinished `--restart` has begun.
_RESTART_MARK = "restart-v{}"
# A record has a folder's name and hash. Its path lies beside it, and is never published.
_MODEL_FOLDER = "model-folder.json"


@dataclass(frozen=True)
class RoundOptions(TrainSettings):
    """The flags of `hard-bench rounds`. None keeps the rounds' setting, or else the default."""

    model: str | None = None
    k: int | str | None = None
    seed: int | None = None
    seeds: int | None = None


class _Learner(FineTuning):
    """Fine-tunes by the settings that all rounds of one version share."""

    def __init__(
        self, model: Checkpoint, task: Task, shared: RoundSettings, accelerator: Accelerator
    ) -> None:
        settings = TrainSettings(max_length=shared.max_length, pretrained=shared.pretrained)
        super().__init__(model, task, settings, accelerator)
        self._recipe = shared.recipe

    def recipe(self, trial: Trial) -> Recipe:
        return self._recipe


def run_rounds(
    workspace: Workspace,
    task: Task,
    flags: RoundOptions,
    total: int | None = None,
    restart: bool = False,
) -> RoundsRecord | None:
    """Adds rounds to a task until it has `total`.

    `total` leaves out the random start. Only the first process gets the result.
    """
    accelerator = processes.start()
    require_model(flags.model or task.predictor.model, task)
    record = _built(workspace, task, accelerator)
    if flags.k:
        flags = replace(flags, k=rows_per_label(flags.k, record.source_label_counts))
    folder, first = workspace.unfinished_dir(f"rounds-{task.name}"), accelerator.is_main_process
    with first_process_lock(workspace, folder.name, accelerator):
        rounds = None if restart else _stored_version(workspace, task, record, flags)
        if rounds is None:
            flags = _with_the_tasks_predictor(workspace, flags, task, record.origin)
            rounds = _new_version(workspace, task, record, flags, folder, accelerator)
        # Every process has read the record before the first one changes it.
        accelerator.wait_for_everyone()
        if total and total < len(rounds.rounds) - 1:
            say(f"{task.name} already has {len(rounds.rounds) - 1} rounds, and keeps them all.")
        if restart and first:
            write_bytes(folder / _RESTART_MARK.format(rounds.version), b"")
        missing = (_USUAL_TOTAL if total is None else total) + 1 - len(rounds.rounds)
        with accelerator.local_main_process_first():
            source = open_source(task, keep_pixels=missing > 0)
        before = held_record(workspace, task.name)
        require_recorded_source(workspace, before, source)
        if rounds.rounds and missing > 0:
            require_picked(workspace, source, rounds)
        if rounds.rounds and first:
            # An earlier command may have ended between a round's record and its config, or a user
            # may have deleted a later version.
            refresh_rounds(workspace, source)
        if missing > 0:
            rounds = _extended(workspace, source, rounds, flags, missing, folder, accelerator)
        if not first:
            return None
        if (after := held_record(workspace, task.name)) != before:
            reload_cached(workspace, [f"{task.name}_{name}" for name in after.round_splits])
        # A look at the table must not cost an interrupted command its finished models.
        if restart or missing > 0:
            remove(folder)
    return rounds


def _built(workspace: Workspace, task: Task, accelerator: Accelerator) -> TaskRecord:
    """The task's split record, which is built first if there is none.

    Rounds use no scores, but are listed in the task's split record, which does.
    """
    paths = workspace.record_path(task.name), workspace.scores_path(task.name, "local")
    if processes.from_first(task.paper is None and not any(path.is_file() for path in paths)):
        list(regenerate(workspace, [task.name], OwnOptions(), ScoreOptions()))
    with accelerator.main_process_first():
        return ensure_built(workspace, task.name)


def _stored_version(
    workspace: Workspace, task: Task, record: TaskRecord, flags: RoundOptions
) -> RoundsRecord | None:
    """The stored rounds, if there are any. They must be of this data and of these flags."""
    if not (stored := stored_rounds(workspace, task.name)):
        return None
    if stored.basis != basis_of(record):
        raise HardBenchError(
            f"{task.name}'s rounds were made on other data than it has now. Restore that data, "
            "or add --restart to begin a new version."
        )
    settings = stored.settings
    had = settings.model_dump() | settings.recipe.model_dump()
    given = vars(flags) | {"max_length": flags.max_length and token_limit(task, flags.max_length)}
    differing = [
        f"{name.replace('_', ' ')} {'unset' if had[name] is None else had[name]}, not {value}"
        for name, value in given.items()
        if name != "model" and value is not None and had.get(name, value) != value
    ]
    if differing:
        raise HardBenchError(
            f"{task.name}'s rounds were made with {'; '.join(differing)}. A round never changes: "
            "leave such flags out to go on, or add --restart to begin a new version."
        )
    # Rounds of an earlier release have only the model's name, which is enough to show them.
    if flags.model and (settings.model_identity or model_label(flags.model) != settings.model):
        _model_of(workspace, stored, flags, task)
    return stored


def _new_version(
    workspace: Workspace,
    task: Task,
    record: TaskRecord,
    flags: RoundOptions,
    folder: Path,
    accelerator: Accelerator,
) -> RoundsRecord:
    """A version that has no rounds yet, or the one that an interrupted restart had begun."""
    basis, settings = basis_of(record), _new_settings(flags, task, record, accelerator)
    with suppress(DamagedError):
        stored = stored_rounds(workspace, task.name)
        is_begun = stored and (folder / _RESTART_MARK.format(stored.version)).is_file()
        if stored and is_begun and (stored.basis, stored.settings) == (basis, settings):
            return stored
    # A version whose folder was deleted may have been loaded or published under its number.
    listed = record.rounds.version if record.rounds else 0
    version = max(latest_version(workspace, task.name), listed) + 1
    return RoundsRecord(task=task.name, version=version, basis=basis, settings=settings)


def _extended(
    workspace: Workspace,
    source: Source,
    rounds: RoundsRecord,
    flags: RoundOptions,
    missing: int,
    folder: Path,
    accelerator: Accelerator,
) -> RoundsRecord:
    """The rounds with the missing ones, or with as many of them as the rows can fill."""
    task, settings, wanted = source.task, rounds.settings, len(rounds.rounds) + missing

    def chosen() -> Choice | None:
        # A review may be going on, and all processes must train on the same rows.
        first = accelerator.is_main_process
        return processes.from_first(next_choice(workspace, source, rounds) if first else None)

    if not (choice := chosen()):
        return rounds
    model = _model_of(workspace, rounds, flags, task)
    if model.folder and accelerator.is_main_process:
        note = PredictorFolder(label=settings.model, path=model.folder)
        note.write(rounds.path(workspace).with_name(_MODEL_FOLDER))
    learner = _Learner(model, task, settings, accelerator)
    runner = Runner(learner, Workspace(folder / "round"), accelerator=accelerator)
    # A model that cannot be loaded is found before the suspects, which can take long.
    learner.check()
    possible = max(math.ceil(max(choice.available) / settings.k), 1)
    say(
        f"Plan: {counted(2 * settings.seeds * min(missing, possible), 'training')} of "
        f"{settings.model}, with {settings.k:,} rows per label in a round, on "
        f"{processes.describe(accelerator)}."
    )
    processes.require_shared(folder / "round", accelerator)
    with accelerator.main_process_first():
        suspects = ensure_suspects(workspace, source)
    origin = held_record(workspace, task.name).origin
    while choice:
        rounds = add_round(workspace, runner, source, origin, rounds, choice, suspects)
        choice = chosen() if len(rounds.rounds) < wanted else None
    return rounds


def _new_settings(
    flags: RoundOptions, task: Task, record: TaskRecord, accelerator: Accelerator
) -> RoundSettings:
    """The settings of a new version of a task's rounds."""
    model = flags.model or task.predictor.model
    typical = median_low(count for count in record.source_label_counts if count)
    k = int(flags.k or min(record.k, max(typical // _ROUNDS_IN_A_LABEL, 1)))
    return RoundSettings(
        model=model_label(model),
        model_identity=locate(model, task, flags.pretrained).identity,
        pretrained=is_pretrained(model, flags.pretrained),
        k=k,
        seed=flags.seed or 0,
        seeds=flags.seeds or _USUAL_SEEDS,
        max_length=token_limit(task, flags.max_length),
        recipe=flags.recipe_for(model, task, k, accelerator.device),
    )


def _with_the_tasks_predictor(
    workspace: Workspace, flags: RoundOptions, task: Task, origin: ScoresOrigin
) -> RoundOptions:
    """The flags, with the model that the active local scores' predictor was trained from."""
    if flags.model or origin.edition != "local":
        return flags
    model = _name_of(origin.predictor, workspace.predictor_folder_path(task.name))
    if origin.settings.get("epochs") == 0:
        reason = f"({origin.predictor}) was trained elsewhere, perhaps on these very rows"
    elif model is None:
        reason = f"came from a folder {origin.predictor.rpartition('@')[0]}, which is not found"
    else:
        was_pretrained = bool(origin.settings.get("pretrained", True))
        pretrained = was_pretrained if flags.pretrained is None else flags.pretrained
        return replace(flags, model=model, pretrained=pretrained)
    warn(
        f"{task.name}'s predictor {reason}, so the rounds use {task.predictor.model}. "
        "For another model, add: --restart --model MODEL"
    )
    return flags


def _name_of(label: str, note: Path) -> str | None:
    """What `--model` would be for a record's model. None for a folder that has moved or changed."""
    if "@" not in label:
        return label
    folder = str(PredictorFolder.read(note).path) if note.is_file() else ""
    return folder if model_label(folder) == label else None


def _model_of(
    workspace: Workspace, rounds: RoundsRecord, flags: RoundOptions, task: Task
) -> Checkpoint:
    """The model that further rounds start from, which must have the earlier rounds' weights."""
    settings = rounds.settings
    name = flags.model or _name_of(settings.model, rounds.path(workspace).with_name(_MODEL_FOLDER))
    if name is None:
        raise HardBenchError(
            f"{task.name}'s rounds start from the model in a folder "
            f"{settings.model.rpartition('@')[0]}. To add rounds, give its path again with --model."
        )
    # A Hub model that is not named again is taken at the rounds' commit, wherever its name points.
    kind, _, commit = (settings.model_identity or "").partition(":")
    revision = commit if kind == "commit" and flags.model is None else None
    model = locate(name, task, settings.pretrained, revision)
    if not model.is_same(settings.model, settings.model_identity):
        raise HardBenchError(
            f"{task.name}'s rounds were made with {settings.model}, and {model.name} is not known "
            "to have the same weights now. Add --restart to begin a new version."
        )
    return model
