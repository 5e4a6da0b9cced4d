"""What the report is made of: parts, each one analysis of one subject, and the page's sections."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from hard_bench.results.estimates import Estimate
from hard_bench.results.plots import Plot
from hard_bench.results.tables import Json, Table

MEASURED, NOT_MEASURED, DOES_NOT_APPLY = "measured", "not measured", "does not apply"


@dataclass(frozen=True)
class Gallery:
    """Some rows of the data under a title, each as `TaskData.example` gives it."""

    title: str
    examples: Sequence[Json]


@dataclass(frozen=True)
class Part:
    """One analysis of one method or task. Its tables and plots are also its JSON."""

    tables: Sequence[Table] = ()
    plots: Sequence[Plot] = ()
    galleries: Sequence[Gallery] = ()
    # Further fields of the JSON.
    figures: Mapping[str, object] = field(default_factory=dict)
    # Sentences that come before the tables, and after them.
    findings: Sequence[str] = ()
    notes: Sequence[str] = ()
    # For each hard split, how much worse it does than random by this measure.
    harms: Sequence[Estimate] = ()
    # What is still to be measured of a part that is partly there.
    rest: "Part | None" = None
    status: str = MEASURED
    reason: str = ""
    command: str | None = None

    @property
    def lack(self) -> "Part | None":
        """What says why all or some of it was not measured, and how to measure that."""
        return self if self.status == NOT_MEASURED else self.rest

    def to_dict(self) -> Json:
        if self.status != MEASURED:
            return {"status": self.status, "reason": self.reason, "command": self.command}
        tables = {table.name: table for table in self.tables}
        shown = {"tables": tables, "plots": self.plots, "rest": self.rest}
        return {"status": self.status, **self.figures} | {k: v for k, v in shown.items() if v}


def not_measured(reason: str, command: str | None = None) -> Part:
    return Part(status=NOT_MEASURED, reason=reason, command=command)


def does_not_apply(reason: str) -> Part:
    return Part(status=DOES_NOT_APPLY, reason=reason)


UNTRAINED = does_not_apply("The method does not learn from the split.")


@dataclass(frozen=True, eq=False)
class Section:
    """A section of the page, which shows the parts of all its subjects together."""

    # Its id on the page, and the start of its plots' file names.
    name: str
    title: str
    # How to read it.
    how: str
    # Each part, with the name of what it is about.
    parts: Sequence[tuple[str, Part]]
    # What it shows, in a sentence beside its title.
    finding: str = ""
    is_open: bool = False
    # What tells its files from those of other sections of its name.
    subject: str = ""

    @property
    def tables(self) -> list[Table]:
        """The parts' tables of one name are shown as one."""
        joined: dict[str, Table] = {}
        for table in (table for _, part in self.parts for table in part.tables if table.rows):
            earlier = joined[table.name].rows if table.name in joined else ()
            joined[table.name] = replace(table, rows=[*earlier, *table.rows])
        return list(joined.values())

    def every(self, kind: str) -> list:
        """The `plots`, `galleries`, `findings` or `notes` of all the parts, none of them twice."""
        found = [each for _, part in self.parts for each in getattr(part, kind)]
        return [each for place, each in enumerate(found) if each not in found[:place]]

    @property
    def missing(self) -> list[tuple[str, str | None]]:
        """What was not measured, each with the command that measures it."""
        return [
            (f"{subject}{', in part' if part.rest else ''}. {part.lack.reason}", part.lack.command)
            for subject, part in self.parts
            if part.lack
        ]


@dataclass(frozen=True)
class Chapter:
    name: str
    title: str
    sections: Sequence[Section]
    introduction: str = ""
