"""What a report is asked for, and the subject of its analyses: one method on one test set."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from hard_bench.experiments.task_data import TaskData
from hard_bench.progress import counted
from hard_bench.report.commands import UNKNOWN_FOLDER, Further, ReportCommands
from hard_bench.report.parts import Part, not_measured
from hard_bench.results.frame import Comparison
from hard_bench.results.methods import title_settings
from hard_bench.results.splits import SplitResult, place_of, placing
from hard_bench.results.tables import Json, Row, Table
from hard_bench.results.variations import by_prompt
from hard_bench.selection import Selection

if TYPE_CHECKING:
    from hard_bench.report.toxicity import ToxicityClassifier


@dataclass(frozen=True)
class ReportRequest:
    """What the user asked the report to show."""

    commands: ReportCommands
    # Empty stands for all.
    tasks: Sequence[str] = ()
    # The one size to show. A method that lacks it is analysed at another.
    shots: int | None = None
    # Further columns of the test set to slice by.
    columns: Sequence[str] = ()
    toxicity: "ToxicityClassifier | None" = None
    # The method that the others are compared with.
    baseline: str | None = None


@dataclass(frozen=True, eq=False)
class Result:
    """A method's comparisons on one test set, at each of its sizes."""

    data: TaskData
    # Names the task and the test set, and the scores if it has several.
    title: str
    # By shots, one comparison for each wording of the prompt. The usual one comes first.
    wordings: Mapping[int, Sequence[Comparison]]
    request: ReportRequest

    @property
    def steps(self) -> dict[int, Comparison]:
        return {shots: each[0] for shots, each in sorted(self.wordings.items())}

    @cached_property
    def shots(self) -> int:
        """The size that the page leads with: the one asked for, or the largest with both sides."""

        def merit(shots: int) -> tuple[bool, bool, bool, int]:
            step = self.steps[shots]
            is_hard = any(split.is_hard for split in step.runs)
            return shots == self.request.shots, step.has_gap, is_hard, shots

        return max(self.wordings, key=merit)

    @property
    def lead(self) -> Comparison:
        return self.steps[self.shots]

    @property
    def subject(self) -> str:
        return f"{self.title}: {self.lead.name}"

    @property
    def plot_title(self) -> str:
        return f"{self.title}, {self.lead.name}, {counted(self.shots, 'shot')}"

    def table(self, name: str, rows: Iterable[Row], shots: int | None = None) -> Table:
        """A table of these rows under the heading of this result."""
        size = self.shots if shots is None else shots
        heading = {"task": self.title, "method": self.lead.name, "shots": size}
        return Table(name, [heading | dict(row) for row in rows], headings=len(heading))

    def by_split(self, name: str, rows: Mapping[Selection, Row], shots: int | None = None) -> Table:
        return self.table(name, ({"split": s.title, **row} for s, row in rows.items()), shots)

    def missing(self, reason: str, further: Further, of: Comparison | None = None) -> Part:
        """A part that is not measured, with the command that would measure it."""
        command = self.request.commands.again(of or self.lead, further)
        if not command:
            option = ", with perturb=True" if further.perturb else ""
            reason += f" Call hard_bench.experiment again for all the method's tasks{option}."
        elif UNKNOWN_FOLDER in command:
            reason += f" Runs keep no paths, so put the model's own in place of {UNKNOWN_FOLDER}."
        return not_measured(reason, command)

    def to_dict(self) -> Json:
        curve = [
            {
                "shots": shots,
                "settings": step.method.facts,
                "selections": {split: SplitResult(step, split) for split in step.runs},
                "samplings": placing(step) if step.samplings else None,
            }
            for shots, step in self.steps.items()
        ]
        return {**place_of(self.lead), "chance": self.lead.setting.chance, "curve": curve}


def results_of(
    data: TaskData, comparisons: Sequence[Comparison], request: ReportRequest
) -> list[Result]:
    """A task's results. The whole training set is a ceiling in tables, and no point of a curve."""
    own = [c for c in comparisons if c.setting.task == data.name and c.setting.shots is not None]
    curves: dict[object, dict[int, Sequence[Comparison]]] = {}
    for wordings in by_prompt(own):
        first = wordings[0]
        key = first.name, first.setting.at_any_size.in_any_wording
        curves.setdefault(key, {})[first.setting.shots or 0] = wordings
    settings = [next(iter(curve.values()))[0].setting.at_any_size for curve in curves.values()]
    titles = title_settings(settings)
    return [
        Result(data, titles[setting], curve, request)
        for setting, curve in zip(settings, curves.values(), strict=True)
    ]
