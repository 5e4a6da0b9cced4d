"""Whether a task's rounds are what their models pick, for `hard-bench verify`."""

from hard_bench.catalog import round_name
from hard_bench.errors import HardBenchError
from hard_bench.records.rounds import RoundsRecord
from hard_bench.records.splits import TaskRecord
from hard_bench.records.workspace import Workspace
from hard_bench.rounds.pick import pick
from hard_bench.rounds.predictions import label_probabilities
from hard_bench.sources import Source
from hard_bench.splits.rounds import require_rows_of, round_split


def require_picked(workspace: Workspace, source: Source, rounds: RoundsRecord) -> None:
    """Checks that each stored round has the rows that its models pick."""
    require_rows_of(source, rounds, workspace)
    probabilities = label_probabilities(workspace, rounds)
    for number, each in enumerate(rounds.rounds):
        again = pick(source, rounds.settings, rounds.rounds[:number], probabilities, each.rejected)
        if (again.rows, again.picked_by) != (each.rows, each.picked_by):
            raise HardBenchError(
                f"Round {number} in {rounds.path(workspace)} is not what its models pick. Restore "
                f"the file, or start over with: hard-bench rounds {rounds.task} --restart"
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
