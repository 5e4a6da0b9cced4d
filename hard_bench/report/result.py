"""One method on one test set, at each of its sizes: the subject of the report's analyses."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from hard_bench.experiments.task_data import TaskData
from hard_bench.progress import counted
from hard_bench.report.commands import UNKNOWN_FOLDER, Further, ReportCommands
from hard_bench.report.parts import Part, not_measured
from hard_bench.results.frame import Comparison
from hard_bench.results.methods import title_settings
from hard_bench.results.splits import SplitResult, placing
from hard_bench.results.tables import Json, Row, Table
from hard_bench.results.variations import by_prompt
from hard_bench.selection import Selection


@dataclass(frozen=True, eq=False)
class Result:
    """A method's comparisons on one test set, with what is needed to say what they lack."""

    data: TaskData
    # Names the task, the test set and the scores.
    title: str
    # By shots, one comparison for each wording of the prompt. The usual one comes first.
    wordings: Mapping[int, Sequence[Comparison]]
    commands: ReportCommands
    asked_shots: int | None
    # Further columns of the test set to slice by.
    columns: Sequence[str]

    @property
    def steps(self) -> dict[int, Comparison]:
        return {shots: each[0] for shots, each in sorted(self.wordings.items())}

    @cached_property
    def shots(self) -> int:
        """The size that the page leads with: the one asked for, or the largest with both sides."""

        def merit(shots: int) -> tuple[bool, bool, bool, int]:
            step = self.steps[shots]
            return shots == self.asked_shots, step.has_gap, any(s.is_hard for s in step.runs), shots

        return max(self.wordings, key=merit)

    @property
    def lead(self) -> Comparison:
        return self.steps[self.shots]

    @property
    def subject(self) -> str:
        return f"{self.title}: {self.lead.name}"

    def plot_title(self, shots: int | None = None) -> str:
        task = ", ".join([self.data.title, *self.lead.setting.marks])
        return f"{task}, {self.lead.name}" + (
            "" if shots is None else f", {counted(shots, 'shot')}"
        )

    def table(self, name: str, rows: Iterable[Row], shots: int | None = None) -> Table:
        """A table of these rows under the heading of this result."""
        size = self.shots if shots is None else shots
        heading = {"task": self.title, "method": self.lead.name, "shots": size}
        return Table(name, [heading | dict(row) for row in rows], headings=len(heading))

    def by_split(self, name: str, rows: Mapping[Selection, Row], shots: int | None = None) -> Table:
        return self.table(name, ({"split": s.title, **row} for s, row in rows.items()), shots)

    def missing(self, reason: str, further: Further, of: Comparison | None = None) -> Part:
        """A part that is not measured, with the command that would measure it."""
        command = self.commands.again(of or self.lead, further)
        if not command:
            option = " and with perturb=True" if further.perturb else ""
            reason += f" Call hard_bench.experiment again, under the same name{option}."
        elif UNKNOWN_FOLDER in command:
            reason += f" Runs keep no paths, so put the model's own in place of {UNKNOWN_FOLDER}."
        return not_measured(reason, command)

    def to_dict(self) -> Json:
        setting, method, record = self.lead.setting, self.lead.method, self.lead.records[0]
        return {
            "model": method.model,
            "method": method.kind.name,
            "name": self.lead.name,
            "learns": method.learns,
            "test": setting.test,
            "selection_role": record.spec.selection_role,
            "scoring": setting.scoring,
            "settings": method.facts,
            "metric": record.metric,
            "chance": setting.chance,
            "shots": self.shots,
            "curve": [
                {
                    "shots": shots,
                    "epochs": step.method.facts.get("epochs"),
                    "selections": {split: SplitResult(step, split) for split in step.runs},
                    "samplings": placing(step) if step.samplings else None,
                }
                for shots, step in self.steps.items()
            ],
        }


def results_of(
    data: TaskData,
    comparisons: Sequence[Comparison],
    commands: ReportCommands,
    shots: int | None,
    columns: Sequence[str],
) -> list[Result]:
    """A task's results. The whole training set is a ceiling in tables, and no point of a curve."""
    own = [c for c in comparisons if c.setting.task == data.name and c.setting.shots is not None]
    curves: dict[object, dict[int, Sequence[Comparison]]] = {}
    for wordings in by_prompt(own):
        first = wordings[0]
        key = first.name, replace(first.setting.at_any_size, prompt=None)
        curves.setdefault(key, {})[first.setting.shots or 0] = wordings
    leads = [next(iter(curve.values()))[0].setting for curve in curves.values()]
    titles = title_settings(leads, with_shots=False)
    named = [name for asked in columns if (name := data.column_named(asked))]
    return [
        Result(data, titles[lead], curve, commands, shots, named)
        for lead, curve in zip(leads, curves.values(), strict=True)
    ]
