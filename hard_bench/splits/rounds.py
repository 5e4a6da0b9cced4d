"""The `<task>_round<N>` configs, which follow from the rounds record and the source.

A round has rows of the source, followed by those that were written against a model.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from hard_bench.catalog import Task, round_name
from hard_bench.errors import HardBenchError, warn
from hard_bench.hub.folder import split_table, store_table
from hard_bench.records.rounds import Basis, Choice, Round, RoundsRecord, WrittenRow, stored_rounds
from hard_bench.records.splits import RoundConfigs, RoundSplit, StoredFile, TaskRecord, Writers
from hard_bench.records.tables import as_dataset
from hard_bench.records.versioned import DamagedError
from hard_bench.records.workspace import Workspace
from hard_bench.selection.per_label import Ints
from hard_bench.sources import Source
from hard_bench.sources.fingerprint import Digests, fingerprint, row_digests

if TYPE_CHECKING:
    from hard_bench.models.classifier import Classifier


@dataclass(frozen=True)
class CurrentModel:
    """Trained on all rounds up to `round`. Its `name` ends in a hash of its files."""

    round: int
    name: str
    task: Task
    folder: Path
    max_length: int | None

    def load(self) -> "Classifier":
        from hard_bench.models.loading import load_classifier
        from hard_bench.models.names import model_label

        if not self.folder.is_dir() or self.name != named(self.name, model_label(str(self.folder))):
            words = "rounds", self.task.name, "--rounds", self.round + 1
            raise HardBenchError(
                f"{self.folder} is missing, or is not the model of round {self.round}. Restore it, "
                f"or train a new one with: {Workspace.holding(self.folder).command(*words)}"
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


# Stands for a written row's position in a fingerprint. In a file, its `row` is null.
NO_ROW = -1


def source_rows(*choices: Choice) -> Ints:
    return np.array([row for choice in choices for row in choice.rows], dtype=np.int64)


def round_labels(source: Source, choice: Choice) -> Ints:
    written = np.array([row.label for row in choice.written], dtype=np.int64)
    return np.concatenate([source.labels[source_rows(choice)], written])


def round_contents(source: Source, choice: Choice) -> tuple[Ints, Ints, Digests]:
    """The position, the label and the digest of each row of a round."""
    positions = np.array([*choice.rows, *[NO_ROW] * len(choice.written)], dtype=np.int64)
    digests = source.train_digests[source_rows(choice)]
    if choice.written:
        written = as_dataset(_written_table(source.task, choice.written, None))
        digests = np.concatenate([digests, row_digests(source.task, written)])
    return positions, round_labels(source, choice), digests


def with_written(table: pa.Table, task: Task, written: Sequence[WrittenRow]) -> pa.Table:
    """They have inputs and a label. Every other column is null."""
    if not written:
        return table
    return pa.concat_tables([table, _written_table(task, written, table.schema)]).combine_chunks()


def _written_table(task: Task, written: Sequence[WrittenRow], schema: pa.Schema | None) -> pa.Table:
    entries = [
        dict(zip(task.inputs, row.inputs, strict=True))
        | dict.fromkeys((task.label_column, "label"), row.label)
        for row in written
    ]
    return pa.Table.from_pylist(entries, schema)


def with_rounds(
    workspace: Workspace, source: Source, record: TaskRecord, before: TaskRecord | None
) -> TaskRecord:
    """Stores the rounds' files. The caller holds the workspace's lock, and activates the result."""
    if (rounds := standing_rounds(workspace, record)) is None:
        return record.model_copy(update={"rounds": None})
    require_rows_of(source, rounds, workspace)
    task, splits = source.task, {}
    is_same_version = before and before.rounds and before.rounds.version == rounds.version
    earlier = before.round_splits if before and is_same_version else {}
    for number, each in enumerate(rounds.rounds):
        name, table = round_name(number), split_table(task, source.train, source_rows(each))
        table = with_written(table, task, each.written)
        file = store_table(workspace, task.name, f"{name}-train", [table])
        splits[name] = round_split(source, each, rounds.settings.k, file)
        if name in earlier and earlier[name].fingerprint != splits[name].fingerprint:
            raise DamagedError(rounds.path(workspace), f"its {name} has changed since it was made")
    configs = RoundConfigs(version=rounds.version, settings=rounds.settings, splits=splits)
    return record.model_copy(update={"rounds": configs})


def round_split(source: Source, each: Round, k: int, file: StoredFile) -> RoundSplit:
    positions, labels, digests = round_contents(source, each)
    kinds = Counter((row.writer_kind, row.validated_by) for row in each.written)
    return RoundSplit(
        k=k,
        rows=each.rows,
        label_counts=np.bincount(labels, minlength=len(source.task.labels)).tolist(),
        fingerprint=fingerprint(digests, positions),
        file=file,
        picked_by=each.picked_by,
        written=tuple(
            Writers(kind=kind, validated_by=judge, rows=count)
            for (kind, judge), count in sorted(kinds.items(), reverse=True)
        ),
    )


def require_rows_of(source: Source, rounds: RoundsRecord, workspace: Workspace) -> None:
    task = source.task
    for each in rounds.rounds:
        if max((*each.rows, *each.rejected, 0)) >= len(source.train) or any(
            row.label >= len(task.labels) or len(row.inputs) != len(task.inputs)
            for row in each.written
        ):
            raise DamagedError(rounds.path(workspace), f"it has rows that {task.name} cannot have")


def warn_of_lost_rounds(workspace: Workspace, before: TaskRecord | None, after: TaskRecord) -> None:
    """No round may vanish or change under its name in silence."""
    kept = {name: split.fingerprint for name, split in after.round_splits.items()}
    had = before.round_splits if before else {}
    if all(kept.get(name) == split.fingerprint for name, split in had.items()):
        return
    name, folder = after.task.name, workspace.rounds_dir(after.task.name)
    if after.rounds:
        message = f"{name}'s round configs are now those of version {after.rounds.version}."
    else:
        message = (
            f"{name}'s round configs are gone: {folder} has no rounds of this data. They come back "
            "with the data that they were made on. For new ones, run: "
            f"{workspace.command('rounds', name, '--restart')}"
        )
    warn(message)
