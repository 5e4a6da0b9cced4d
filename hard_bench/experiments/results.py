"""What `train` and `experiment` found, as they print it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from hard_bench.labels.learnable import should_suggest_learnable
from hard_bench.progress import counted
from hard_bench.records.runs import ZERO_SHOT
from hard_bench.records.workspace import Workspace
from hard_bench.results.boards import Suggest
from hard_bench.results.frame import Comparison, Evaluation, compare
from hard_bench.results.method_table import MethodTable
from hard_bench.results.splits import (
    place_of,
    placing,
    samplings_table,
    split_results,
    splits_table,
)
from hard_bench.results.tables import Json, as_json


@dataclass(frozen=True)
class Results:
    """The runs of one experiment."""

    evaluations: tuple[Evaluation, ...] = ()
    # The runs that gave NaN, and so are in no figure.
    diverged: tuple[str, ...] = ()
    with_samplings: bool = False

    def __add__(self, other: "Results") -> "Results":
        return Results(
            self.evaluations + other.evaluations,
            self.diverged + other.diverged,
            self.with_samplings or other.with_samplings,
        )

    @cached_property
    def comparisons(self) -> list[Comparison]:
        return compare(self.evaluations)

    def to_dict(self) -> Json:
        rows = as_json(split_results(self.comparisons))
        placed = [(each, placing(each)) for each in self.comparisons if self.with_samplings]
        return {
            "format_version": 1,
            "splits": [row for row in rows if "accuracy" in row],
            "losses": [row for row in rows if "loss" in row],
            "samplings": [place_of(each) | as_json(found) for each, found in placed if found],
            "diverged": list(self.diverged),
            "rankings": as_json(MethodTable(self.comparisons).rankings),
        }

    def to_text(self, suggest: Suggest) -> str:
        methods = MethodTable(self.comparisons, suggest)
        table = splits_table(split_results(self.comparisons))
        parts = [*methods.warnings(), table.to_text()]
        if self.with_samplings:
            parts.append(samplings_table(self.comparisons).to_text())
        notes = [*table.caption, *methods.ranking_notes()]
        if any(each.method.kind == ZERO_SHOT for each in self.comparisons):
            notes.append("A zero-shot row is the untrained model.")
        if self.diverged:
            count = counted(len(self.diverged), "run")
            notes.append(f"Left out, which flatters their splits: {count} that diverged.")
        return "\n\n".join(filter(None, [*parts, "\n".join(notes)]))


@dataclass(frozen=True)
class Commands:
    """Writes commands for one workspace, ready to paste into a shell."""

    workspace: Workspace

    def plain(self, *words: object) -> str:
        return self.workspace.command(*words)

    def learnable(self, tasks: Sequence[str]) -> str | None:
        """The command that builds the learnable split of those tasks for which it would work."""
        able = [task for task in tasks if should_suggest_learnable(self.workspace, task)]
        return self.plain("build", *able, "--learnable") if able else None
