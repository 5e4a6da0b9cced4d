"""The table of methods by tasks: random beside hard, and each method against a baseline."""

import html
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from statistics import fmean, stdev
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hard_bench.pages.render import percent, points
from hard_bench.selection import CONTROL, FULL, LEARNABLE, Selection
from hard_bench.stats.gap import Gap, average_gap
from hard_bench.tables import formats
from hard_bench.tables.names import task_title
from hard_bench.tables.ranking_check import (
    BelowChance,
    RankingCheck,
    check_ranking,
    falls_below_chance,
)

if TYPE_CHECKING:
    import pandas as pd

# Stands for the task of a column that is a mean over several.
MEAN = "mean"

Correct = NDArray[np.bool_]


class Setting(NamedTuple):
    """What the scores under one heading share, so that any two of them can be paired."""

    task: str
    test: str
    # None for the whole training set, and for a mean over tasks that differ in their shots.
    shots: int | None
    edition: str | None
    predictor: str | None
    prompted: bool
    questions: str


@dataclass(frozen=True, eq=False)
class TaskGroup:
    """The columns under one heading: a task's splits, or their mean over several tasks."""

    setting: Setting
    title: str
    chance: dict[str, float]
    # By (method, split), an array of shape (seeds, rows) for each of the tasks.
    correct: dict[tuple[str, str], list[Correct]]
    # As in `hardness_gap`.
    seeded_per_row: bool
    published: Mapping[str, Mapping[str, float]] = field(default_factory=dict)

    @property
    def tasks(self) -> list[str]:
        return list(self.chance)

    @property
    def splits(self) -> list[str]:
        return sorted({split for _, split in self.correct}, key=_split_order)

    def accuracies(self, split: str) -> dict[str, float]:
        """Each method's accuracy on a split, as a mean over seeds and tasks."""
        return {
            method: fmean(float(each.mean()) for each in tasks)
            for (method, own), tasks in self.correct.items()
            if own == split
        }

    def difference(self, first: tuple[str, str], second: tuple[str, str]) -> Gap | None:
        """The first (method, split)'s accuracy minus the second's, with its 95% interval."""
        if first == second or not {first, second} <= self.correct.keys():
            return None
        return average_gap(
            list(zip(self.correct[first], self.correct[second], strict=True)),
            # Splits that are tested on held-out rows each have their own.
            paired=first[1] == second[1] or self.setting.test != "train",
            seeded_per_row=self.seeded_per_row,
        )


@dataclass(frozen=True, eq=False)
class MethodTable:
    """Methods down, and tasks with their splits across. `method_table` makes one."""

    methods: list[str]
    groups: list[TaskGroup]
    baseline: str | None
    # The methods that the split cannot affect, such as zero-shot.
    untrained: frozenset[str]
    # The row of each run, by the run's name.
    row_names: dict[str, str]
    # The methods whose runs under one heading came from more than one version of their code.
    of_mixed_code: list[str]

    @cached_property
    def rows(self) -> list[dict[str, Any]]:
        """One row for each method, task, number of shots and split. Accuracies are shares of 1."""
        rows = []
        for group in self.groups:
            for method in self.methods:
                held = (split for split in group.splits if (method, split) in group.correct)
                rows += [self._row(group, method, split) for split in held]
            for method, by_split in group.published.items():
                rows += [
                    _place(group, method, split) | {"accuracy": by_split[split], "published": True}
                    for split in group.splits
                    if split in by_split
                ]
        return [dict.fromkeys(rows[0]) | row for row in rows]

    @cached_property
    def rankings(self) -> list[RankingCheck]:
        """For each task's hard splits, whether they rank the methods as random rows do."""
        return [
            self.ranking(group, split)
            for group in self.groups
            for split in group.splits
            if len(group.tasks) == 1 and Selection.parse(split).rule.is_hard
        ]

    def learners(self, group: TaskGroup, split: str) -> dict[str, float]:
        """The accuracies on a split, of the methods that learn from it."""
        return {m: a for m, a in group.accuracies(split).items() if m not in self.untrained}

    def ranking(self, group: TaskGroup, split: str) -> RankingCheck:
        """The check of one hard split, among the methods that learn from it."""
        control = str(Selection.parse(split).control)
        hard = self.learners(group, split)
        below = [
            BelowChance(method, task_title(task), float(correct.mean()), chance)
            for method in hard
            for (task, chance), correct, random in zip(
                group.chance.items(),
                group.correct[method, split],
                group.correct.get((method, control), [None] * len(group.tasks)),
                strict=True,
            )
            if falls_below_chance(correct, random, chance)
        ]
        title = group.title if len(group.tasks) == 1 else f"the mean of {len(group.tasks)} tasks"
        learnable = {each.setting.task for each in self.groups if LEARNABLE in each.splits}
        return check_ranking(
            group.tasks,
            title,
            split,
            hard,
            group.accuracies(control),
            below,
            lambda first, second: group.difference((first, control), (second, control)),
            learnable.issuperset(group.tasks),
        )

    def ranking_warnings(self, home: str | None = None) -> list[str]:
        """What to say before the table, of splits that cannot rank."""
        return list(filter(None, (check.warning(home) for check in self.rankings)))

    def ranking_notes(self) -> list[str]:
        """Kendall's τ against the random split, wherever three or more methods have both."""
        return list(filter(None, (check.note() for check in self.rankings)))

    def to_dict(self) -> dict[str, Any]:
        rankings = [check.to_dict() for check in self.rankings]
        return {"baseline": self.baseline, "rows": self.rows, "rankings": rankings}

    def to_pandas(self) -> "pd.DataFrame":
        import pandas as pd

        return pd.DataFrame(self.rows)

    def to_latex(self) -> str:
        layout = self.layout()
        caption = [*self.ranking_warnings(), *layout.caption, *self.ranking_notes()]
        return formats.to_latex(replace(layout, caption=caption))

    def to_html(self) -> str:
        layout = self.layout()
        before = [f"<p><b>{html.escape(each)}</b></p>" for each in self.ranking_warnings()]
        after = html.escape(" ".join([*layout.caption, *self.ranking_notes()]))
        return "\n".join([*before, formats.to_html(layout), f"<p>{after}</p>"])

    def layout(self) -> formats.Layout:
        """The table as LaTeX and HTML show it."""
        published = list(dict.fromkeys(name for each in self.groups for name in each.published))
        methods = [*self.methods, *published]
        found = {(row["heading"], row["split"], row["method"]): row for row in self.rows}
        columns = [
            formats.Column(
                "full set" if split == FULL else split,
                [_cell(found.get((group.title, split, method))) for method in methods],
                group.title,
            )
            for group in self.groups
            for split in group.splits
        ]
        names = [f"{name}, baseline" if name == self.baseline else name for name in methods]
        caption = ["Accuracy in percent, as mean ± standard deviation over the seeds."]
        if self.baseline:
            caption.append(
                f"Below it is the difference from {self.baseline} on the same test rows, with its "
                "95% interval. Bold marks a gain that exceeds the noise of rows and seeds."
            )
        every = {group.setting.task for group in self.groups} - {MEAN}
        caption += [
            f"“{group.title}” is over {', '.join(map(task_title, group.tasks))}."
            for group in self.groups
            if 1 < len(group.tasks) < len(every)
        ]
        caption += [
            f"The runs of {name} come from different versions of its code. Run all its splits and "
            "seeds again with overwrite=True."
            for name in self.of_mixed_code
        ]
        if published:
            caption.append(
                "Rows marked as the paper's are its published figures (arXiv 2303.03840). They are "
                "of the best epoch on the test set, which flatters, and of the authors' own random "
                "split."
            )
        return formats.Layout({"Method": names}, columns, caption)

    def _row(self, group: TaskGroup, method: str, split: str) -> dict[str, Any]:
        tasks, control = group.correct[method, split], Selection.parse(split).control
        seeds = min(map(len, tasks))
        per_seed = np.mean([each[:seeds].mean(axis=1) for each in tasks], axis=0)
        gap = None
        if method not in self.untrained:
            gap = group.difference((method, str(control)), (method, split))
        lead = group.difference((method, split), (str(self.baseline), split))
        return {
            **_place(group, method, split),
            "seeds": seeds,
            "accuracy": group.accuracies(split)[method],
            "spread": stdev(per_seed.tolist()) if seeds > 1 else None,
            **_interval("gap", gap),
            "baseline": self.baseline,
            **_interval("difference", lead),
            "difference_exceeds_noise": lead and lead.exceeds_noise and lead.covers_seeds,
            "published": False,
        }


def _split_order(split: str) -> tuple[bool, bool, bool, str]:
    return split == FULL, not split.startswith(CONTROL), not split.startswith("loss"), split


def _place(group: TaskGroup, method: str, split: str) -> dict[str, Any]:
    task, test, shots, edition, predictor, *_ = group.setting
    place = {"task": task, "shots": shots, "split": split, "heading": group.title}
    return {"method": method, **place, "test": test, "edition": edition, "predictor": predictor}


def _interval(name: str, gap: Gap | None) -> dict[str, float | None]:
    value, low, high = (gap.gap, gap.low, gap.high) if gap else (None, None, None)
    return {name: value, f"{name}_low": low, f"{name}_high": high}


def _cell(row: Mapping[str, Any] | None) -> formats.Cell:
    if row is None:
        return formats.Cell("")
    below: tuple[str, ...] = ()
    if row["difference"] is not None:
        low, high = points(row["difference_low"]), points(row["difference_high"])
        below = points(row["difference"]), f"[{low}, {high}]"
    spread = "" if row["spread"] is None else f"±{percent(row['spread'])}"
    # In a paper bold means better, so a clear loss stays plain.
    is_gain = bool(row["difference_exceeds_noise"]) and row["difference"] > 0
    return formats.Cell(percent(row["accuracy"]), spread, below, is_gain)
