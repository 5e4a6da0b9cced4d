"""A task's rounds as they stand, and the model that the next one has to fool."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from hard_bench.catalog import Task
from hard_bench.errors import HardBenchError
from hard_bench.records.rounds import Basis, RoundsRecord, stored_rounds
from hard_bench.records.splits import TaskRecord
from hard_bench.records.workspace import Workspace

if TYPE_CHECKING:
    from hard_bench.models import Classifier


@dataclass(frozen=True)
class CurrentModel:
    """Trained on all rounds up to `round`. Its `name` ends in a hash of its files."""

    round: int
    name: str
    task: Task
    folder: Path
    max_length: int | None

    def load(self) -> "Classifier":
        from hard_bench.models import load_classifier, model_label

        if not self.folder.is_dir() or self.name != named(self.name, model_label(str(self.folder))):
            raise HardBenchError(
                f"{self.folder} is missing, or is not the model of round {self.round}. Restore it, "
                f"or train a new one with: hard-bench rounds {self.task.name} "
                f"--rounds {self.round + 1}"
            )
        return load_classifier(str(self.folder), self.task, 0, True, self.max_length)


def named(model: str, folder_label: str) -> str:
    """The name of `model`, with the hash from the label of a folder that it was saved in."""
    return f"{model.rpartition('@')[0] or model}@{folder_label.rpartition('@')[2]}"


def basis_of(record: TaskRecord) -> Basis:
    return Basis(
        source_fingerprint=record.origin.source_fingerprint,
        tests={name: test.fingerprint for name, test in record.tests.items()},
        labels=record.task.labels,
    )


def standing_rounds(workspace: Workspace, record: TaskRecord) -> RoundsRecord | None:
    """The latest version, unless it was made on other data than the task has now."""
    rounds = stored_rounds(workspace, record.task.name)
    return rounds if rounds and rounds.basis == basis_of(record) else None


def current_model(workspace: Workspace, task: Task) -> CurrentModel | None:
    record = workspace.record(task.name)
    if not (record and (rounds := standing_rounds(workspace, record))):
        return None
    last = len(rounds.rounds) - 1
    folder = rounds.model_dir(workspace, last)
    return CurrentModel(last, rounds.rounds[last].model, task, folder, rounds.settings.max_length)
