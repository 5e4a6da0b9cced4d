"""Which rows a round takes, by what the earlier rounds' models predicted. Nothing here trains."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load, save

from hard_bench.catalog import round_name
from hard_bench.errors import HardBenchError
from hard_bench.records.files import is_intact, write_bytes
from hard_bench.records.rounds import Choice, Round, RoundsRecord
from hard_bench.records.splits import RoundSettings, TaskRecord
from hard_bench.records.workspace import Workspace
from hard_bench.selection import Mask
from hard_bench.selection.per_label import Ints, hardest_per_label, random_scores, rank_within_label
from hard_bench.sources import Source
from hard_bench.splits.rounds import require_rows_of, round_split, source_rows


@dataclass(frozen=True, eq=False)
class RoundPredictions:
    """What a round's models predicted. Later rounds need that, and never the models."""

    # What the round's own model gives each training row's label: (rows,).
    label_probability: NDArray[np.float32]
    # Each seed's probabilities, summed over its models so far: (seeds, test rows, classes).
    test_sum: NDArray[np.float32]
    # Whether each judge gets each training row wrong, and whether it trained on it: (seeds, rows).
    judge_wrong: NDArray[np.bool_]
    judge_saw: NDArray[np.bool_]

    def write(self, path: Path) -> str:
        """Writes the predictions, and returns the file's SHA-256."""
        content = save({name: np.ascontiguousarray(each) for name, each in vars(self).items()})
        write_bytes(path, content)
        return hashlib.sha256(content).hexdigest()

    @classmethod
    def read(cls, workspace: Workspace, rounds: RoundsRecord, number: int) -> Self:
        path = rounds.predictions_path(workspace, number)
        if not is_intact(path, rounds.rounds[number].predictions_sha256):
            raise HardBenchError(
                f"{path} is missing or has changed since round {number} was made. Restore it, or "
                f"start over with: {workspace.command('rounds', rounds.task, '--restart')}"
            )
        arrays = load(path.read_bytes())
        return cls(**{name: arrays[name] for name in cls.__dataclass_fields__})


def label_probabilities(workspace: Workspace, rounds: RoundsRecord) -> list[NDArray[np.float32]]:
    numbers = range(len(rounds.rounds))
    return [
        RoundPredictions.read(workspace, rounds, number).label_probability for number in numbers
    ]


def eligible(source: Source, rejected: Sequence[int]) -> Mask:
    """The rows that a round may take.

    Of a row's copies only the first, or one hard example could fill round after round.
    """
    mask = np.zeros(len(source.train), dtype=bool)
    mask[np.unique(source.train_digests, return_index=True)[1]] = True
    mask[list(rejected)] = False
    return mask


def remaining(allowed: Mask, earlier: Sequence[Choice]) -> Ints:
    """The allowed rows that no earlier round has taken."""
    return np.setdiff1d(np.flatnonzero(allowed), source_rows(*earlier))


def is_inverted(each: Round, classes: int) -> bool:
    """Whether a round's model scores below chance on the remaining rows.

    A model below chance has learned the opposite rule, and fails on the easy rows.
    """
    return each.remaining_accuracy is not None and each.remaining_accuracy < 1 / classes


def pick(
    source: Source,
    settings: RoundSettings,
    earlier: Sequence[Round],
    label_probabilities: Sequence[NDArray],
    rejected: Sequence[int],
) -> Choice:
    """Chooses the next round: the remaining rows that the earlier rounds' models find hardest.

    `label_probabilities` has, for each earlier round, what its model gives each row's label.
    """
    classes, labels = len(source.task.labels), source.labels
    pool = remaining(eligible(source, rejected), earlier)
    sound = [number for number, each in enumerate(earlier) if not is_inverted(each, classes)]
    pickers = sound or list(range(len(earlier)))
    if pickers:
        scores = -np.array([label_probabilities[n] for n in pickers], np.float64).mean(axis=0)
    else:
        scores = random_scores(len(labels), settings.seed)
    return Choice(
        rows=hardest_per_label(scores, labels, settings.k, pool).tolist(),
        picked_by=tuple(pickers),
        available=np.bincount(labels[pool], minlength=classes).tolist(),
        rejected=tuple(rejected),
    )


def random_like(wanted: Ints, labels: Ints, among: Ints, seed: int) -> Ints:
    """Random rows with the labels in `wanted`. With one seed, a larger draw holds a smaller."""
    order = hardest_per_label(random_scores(len(labels), seed), labels, len(labels), among)
    quotas = np.bincount(wanted, minlength=labels.max() + 1)
    return order[rank_within_label(labels[order]) < quotas[labels[order]]]


def derived_seed(settings: RoundSettings, purpose: str, *numbers: int) -> int:
    """A seed of its own for each model or draw.

    No two models share their first weights or their batches, which would tie their errors.
    """
    entropy = [settings.seed, *purpose.encode(), *numbers]
    return int(np.random.SeedSequence(entropy).generate_state(1)[0])


def require_picked(workspace: Workspace, source: Source, rounds: RoundsRecord) -> None:
    """Checks that each stored round has the rows that its models pick."""
    require_rows_of(source, rounds, workspace)
    probabilities = label_probabilities(workspace, rounds)
    for number, each in enumerate(rounds.rounds):
        again = pick(source, rounds.settings, rounds.rounds[:number], probabilities, each.rejected)
        if (again.rows, again.picked_by) != (each.rows, each.picked_by):
            raise HardBenchError(
                f"Round {number} in {rounds.path(workspace)} is not what its models pick. Restore "
                f"it, or start over with: {workspace.command('rounds', rounds.task, '--restart')}"
            )


def lists_them(record: TaskRecord, source: Source, rounds: RoundsRecord) -> bool:
    """Whether the split record's round configs are these rounds."""
    listed, names = record.rounds, [round_name(n) for n in range(len(rounds.rounds))]
    return (
        listed is not None
        and (listed.version, listed.settings) == (rounds.version, rounds.settings)
        and list(listed.splits) == names
        and all(
            split == round_split(source, each, rounds.settings.k, split.file)
            for each, split in zip(rounds.rounds, listed.splits.values(), strict=True)
        )
    )
