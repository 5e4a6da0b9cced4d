"""`hard-bench rounds`: bringing a task up to a number of rounds."""

from contextlib import suppress
from pathlib import Path

from accelerate import Accelerator

from hard_bench.catalog import Task
from hard_bench.errors import HardBenchError
from hard_bench.hub.folder import reload_cached
from hard_bench.labels.suspects import ensure_suspects
from hard_bench.models import require_model
from hard_bench.progress import counted, say
from hard_bench.records.files import remove, write_bytes
from hard_bench.records.rounds import RoundsRecord, latest_version, stored_rounds
from hard_bench.records.splits import TaskRecord
from hard_bench.records.versioned import DamagedError
from hard_bench.records.workspace import Workspace
from hard_bench.regenerate.predictor_settings import PredictorSettings
from hard_bench.regenerate.run import regenerate
from hard_bench.rounds.check import require_picked
from hard_bench.rounds.one_round import add_round, rounds_left
from hard_bench.rounds.settings import (
    RoundOptions,
    model_to_load,
    new_settings,
    require_same_settings,
)
from hard_bench.rounds.trainer import Trainer
from hard_bench.sources import open_source
from hard_bench.splits.load import ensure_built
from hard_bench.splits.rounds import basis_of, require_free_names
from hard_bench.splits.store import held_record, refresh_rounds, require_active_source
from hard_bench.training import processes
from hard_bench.training.processes import first_process_lock

USUAL_TOTAL = 3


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
    require_free_names(record)
    folder = workspace.unfinished_dir(f"rounds-{task.name}")
    with first_process_lock(workspace, f"rounds-{task.name}", accelerator):
        rounds = _version(workspace, task, record, flags, folder if restart else None, accelerator)
        # Every process has read the record before the first one changes it.
        accelerator.wait_for_everyone()
        if total is None:
            total = USUAL_TOTAL
        elif total < len(rounds.rounds) - 1:
            say(f"{task.name} already has {len(rounds.rounds) - 1} rounds, and keeps them all.")
        if restart and accelerator.is_main_process:
            write_bytes(_restart_mark(folder, rounds), b"")
        only_shows = not restart and total < len(rounds.rounds)
        rounds = _extended(workspace, task, rounds, flags, total, folder / "work", accelerator)
        if not accelerator.is_main_process:
            return None
        # A look at the table must not cost an interrupted command its finished models.
        if not only_shows:
            remove(folder)
    return rounds


def _built(workspace: Workspace, task: Task, accelerator: Accelerator) -> TaskRecord:
    """The task's split record, which is built first if there is none.

    Rounds use no scores, but are listed in the task's split record, which does.
    """
    paths = workspace.record_path(task.name), workspace.scores_path(task.name, "local")
    if processes.from_first(task.paper is None and not any(path.is_file() for path in paths)):
        list(regenerate(workspace, [task.name], PredictorSettings()))
    with accelerator.main_process_first():
        return ensure_built(workspace, task.name)


def _version(
    workspace: Workspace,
    task: Task,
    record: TaskRecord,
    flags: RoundOptions,
    restarting_in: Path | None,
    accelerator: Accelerator,
) -> RoundsRecord:
    """The stored rounds to go on with, or a new version that has none yet."""
    if not restarting_in and (stored := stored_rounds(workspace, task.name)):
        if stored.basis != basis_of(record):
            raise HardBenchError(
                f"{task.name}'s rounds were made on other data than it has now. Restore that data, "
                "or add --restart to begin a new version."
            )
        require_same_settings(flags, stored.settings, task.name)
        return stored
    # A version whose folder was deleted may have been loaded or published under its number.
    listed = record.rounds.version if record.rounds else 0
    new = RoundsRecord(
        task=task.name,
        version=max(latest_version(workspace, task.name), listed) + 1,
        basis=basis_of(record),
        settings=new_settings(flags, task, record, accelerator),
    )
    # The same command, given again after an interruption, must not start over once more.
    with suppress(DamagedError):
        stored = stored_rounds(workspace, task.name)
        same = stored and (stored.basis, stored.settings) == (new.basis, new.settings)
        if stored and same and restarting_in and _restart_mark(restarting_in, stored).is_file():
            return stored
    return new


def _restart_mark(folder: Path, rounds: RoundsRecord) -> Path:
    return folder / f"restart-v{rounds.version}"


def _extended(
    workspace: Workspace,
    task: Task,
    rounds: RoundsRecord,
    flags: RoundOptions,
    total: int,
    folder: Path,
    accelerator: Accelerator,
) -> RoundsRecord:
    first, settings = accelerator.is_main_process, rounds.settings
    missing = total + 1 - len(rounds.rounds)
    with accelerator.local_main_process_first():
        source = open_source(task, keep_pixels=missing > 0)
    before = held_record(workspace, task.name)
    require_active_source(before, source)
    if rounds.rounds and missing > 0:
        require_picked(workspace, source, rounds)
    if first and rounds.rounds:
        # An earlier command may have ended between a round's record and its config, or a user may
        # have deleted a later version.
        refresh_rounds(workspace, source)
    if missing > 0 and (
        left := processes.from_first(rounds_left(workspace, source, rounds) if first else None)
    ):
        model = model_to_load(flags, settings, task.name)
        trainer = Trainer(model, source, rounds, folder, accelerator)
        # A misspelt model is found before the suspects, which can take long.
        trainer.untrained(0)
        trainings = 2 * settings.seeds * min(missing, left)
        say(
            f"Plan: {counted(trainings, 'training')} of {settings.model}, with "
            f"{settings.k:,} rows per label in a round, on {processes.describe(accelerator)}."
        )
        processes.require_shared(folder, accelerator)
        with accelerator.main_process_first():
            suspects = ensure_suspects(workspace, source)
        for _ in range(missing):
            if (longer := add_round(workspace, trainer, rounds, suspects)) is None:
                break
            rounds = longer
    if first and (record := held_record(workspace, task.name)) != before:
        reload_cached(workspace, [f"{task.name}_{name}" for name in record.round_splits])
    return rounds
