"""The table of methods by tasks: random beside hard, and each method against a baseline."""

import html
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean

import pandas as pd

from hard_bench.errors import HardBenchError
from hard_bench.progress import counted
from hard_bench.records.runs import DEV
from hard_bench.results.boards import Entry, RankingCheck, Suggest
from hard_bench.results.estimates import Estimate, difference
from hard_bench.results.frame import Comparison, gap_between
from hard_bench.results.latex import latex_pages
from hard_bench.results.methods import Method, Setting, task_title, title_settings
from hard_bench.results.splits import outcome_name, spread
from hard_bench.results.suites import Suite, single_task_suites, suites_of
from hard_bench.results.tables import Json, Number, Table
from hard_bench.selection import Selection

# Stands for the task of a column that is a mean over several.
MEAN = "mean"
# The published accuracies that docs/measurements.md quotes, by task and shots (arXiv 2303.03840).
_PUBLISHED = {
    ("sst2", 500): ("roberta", {"random": 0.9154, "gradnorm": 0.5101, "loss": 0.5055}),
    ("cifar10", 500): ("densenet121", {"random": 0.7133, "gradnorm": 0.5987, "loss": 0.4481}),
}


@dataclass(frozen=True)
class Score:
    """One cell: a method on one split of a task, or its mean over several tasks."""

    method: str
    heading: str
    task: str
    shots: int | None
    split: Selection
    setting: Setting
    number: Number
    # None for a figure that the paper published.
    seeds: int | None = None
    gap: Estimate | None = None

    def to_dict(self) -> Json:
        scoring, lead, is_mean = self.setting.scoring, self.number.lead, self.task == MEAN
        return {
            "method": self.method,
            "task": self.task,
            "shots": self.shots,
            "split": self.split.title,
            "heading": self.heading,
            "test": "test" if is_mean and self.setting.test != DEV else self.setting.test,
            "edition": scoring.edition,
            "predictor": None if is_mean else scoring.predictor,
            "seeds": self.seeds,
            outcome_name(self.setting): self.number.value,
            "spread": self.number.spread,
            **_with_ends("gap", self.gap),
            **_with_ends("difference", lead),
            "difference_exceeds_noise": lead and lead.exceeds_noise,
            "published": self.seeds is None,
        }


@dataclass(frozen=True, eq=False)
class MethodTable:
    """Every method on every task and split, with each one's difference from a baseline.

    `asked_baseline` is a row's name, or a model's if that has one row. By default it is the method
    that has the most columns and does best from random rows, but a user's own only if all are.
    """

    comparisons: Sequence[Comparison]
    suggest: Suggest = lambda tasks: None
    asked_baseline: str | None = None

    @cached_property
    def methods(self) -> dict[str, Method]:
        in_order = sorted(self.comparisons, key=lambda c: (c.method.order, c.name.casefold()))
        return {each.name: each.method for each in in_order}

    @cached_property
    def baseline(self) -> str | None:
        if self.asked_baseline:
            return _named_baseline(self.asked_baseline, self.methods)

        def merit(name: str) -> tuple[bool, int, float]:
            own = [(c, s) for c in self.comparisons if c.name == name for s in c.runs]
            random = [c.setting.unit.sign * c.outcomes(s).mean for c, s in own if s.is_control]
            columns = sum(not split.is_whole_set for _, split in own)
            return not self.methods[name].kind.is_own, columns, fmean(random or [0])

        shared = (suite.comparisons for suite in self._single_tasks if len(suite.comparisons) > 1)
        return max(sorted({c.name for alike in shared for c in alike}), key=merit, default=None)

    @cached_property
    def scores(self) -> list[Score]:
        titles = title_settings([each.setting for each in self.comparisons])
        wholes = {s.at_any_size: suite for suite, s in self._settings() if s.shots is None}
        sized = {setting.at_any_size for setting in titles if setting.shots is not None}
        found: list[Score] = []
        for suite, setting in self._settings():
            if setting.shots is not None or setting not in sized:
                found += self._scores(suite, titles[setting], setting.shots)
            # The whole training set is the ceiling at every size, so it stands beside each.
            if setting.shots is not None and (whole := wholes.get(setting.at_any_size)):
                found += self._scores(whole, titles[setting], setting.shots)
            found += _published(suite, setting, titles[setting])
        for title, suite in self._means.items():
            found += self._scores(suite, title, suite.shots)
        return found

    @cached_property
    def rankings(self) -> list[RankingCheck]:
        """For each task's hard splits, whether they rank the methods as random rows do."""
        titles = title_settings([each.setting for each in self.comparisons])
        learnable = {c.setting.task for c in self.comparisons for s in c.runs if s.is_learnable}
        return [
            replace(check, title=titles[setting])
            for suite, setting in self._settings()
            for split in suite.selections
            if (check := suite.board(split, learnable).check)
        ]

    def warnings(self) -> list[str]:
        """What to say before the table, of splits that cannot rank."""
        return list(filter(None, (check.warning(self.suggest) for check in self.rankings)))

    def ranking_notes(self) -> list[str]:
        """Kendall's τ against the random split, wherever three or more methods have both."""
        return list(filter(None, (check.note() for check in self.rankings)))

    @property
    def rows(self) -> list[Json]:
        """One row for each method, task, number of shots and split. Accuracies are shares of 1."""
        return [score.to_dict() | {"baseline": self.baseline} for score in self.scores]

    def to_dict(self) -> Json:
        return {"baseline": self.baseline, "rows": self.rows, "rankings": self.rankings}

    def to_pandas(self) -> pd.DataFrame:
        return pd.DataFrame(self.rows)

    def to_latex(self) -> list[str]:
        """The bodies of one or more floats. Tasks go down the page where that takes less room."""
        wide = self.table()
        caption = [*self.warnings(), *wide.caption, *self.ranking_notes()]
        rows: dict[tuple[str, str], dict] = {}
        for score in sorted(self.scores, key=self._place):
            named = {"task": score.heading, "split": score.split.title}
            row = rows.setdefault((score.heading, score.split.title), named)
            row["", self._label(score.method)] = score.number
        tall = Table(wide.name, list(rows.values()), headings=1)
        return latex_pages(replace(wide, caption=caption), tall)

    def to_html(self) -> str:
        table = self.table()
        before = [f"<p><b>{html.escape(each)}</b></p>" for each in self.warnings()]
        after = html.escape(" ".join([*table.caption, *self.ranking_notes()]))
        return "\n".join([*before, table.to_html(), f"<p>{after}</p>"])

    def table(self) -> Table:
        """Methods down, and tasks with their splits across."""
        placed = sorted(self.scores, key=self._place)
        empty = dict.fromkeys((score.heading, score.split.title) for score in placed)
        names = dict.fromkeys([*self.methods, *(score.method for score in placed)])
        rows: dict[str, dict] = {name: {"method": self._label(name), **empty} for name in names}
        for score in placed:
            rows[score.method][score.heading, score.split.title] = score.number
        return Table("methods", list(rows.values()), list(self._caption()))

    @cached_property
    def _single_tasks(self) -> list[Suite]:
        return single_task_suites(self.comparisons)

    def _settings(self) -> Iterator[tuple[Suite, Setting]]:
        return ((suite, suite.comparisons[0].setting) for suite in self._single_tasks)

    @cached_property
    def _means(self) -> dict[str, Suite]:
        """By its title, each suite's mean over the tasks that cover the most scores."""
        found = {}
        for suite in suites_of([each for each in self.comparisons if each.setting.is_paired]):
            held = [set(e.scores) for split in suite.selections for e in suite.entries(split)]
            tasks = max(
                held, key=lambda own: (len(own) > 1, len(own) * sum(own <= e for e in held))
            )
            if len(tasks) > 1:
                part = Suite([each for each in suite.comparisons if each.setting.task in tasks])
                setting = part.comparisons[0].setting
                marks = ["dev set"] if setting.test == DEV else setting.prompt_marks
                size = [] if part.shots is None else [counted(part.shots, "shot")]
                title = ", ".join([f"Mean of {len(tasks)} tasks", *marks, *size])
                while title in found:
                    title += "′"
                found[title] = part
        return found

    def _scores(self, suite: Suite, heading: str, shots: int | None) -> Iterator[Score]:
        tasks, setting = list(suite.settings), suite.comparisons[0].setting

        def complete(split: Selection | None) -> dict[str, Entry]:
            return {e.name: e for e in suite.entries(split) if len(e.scores) == len(tasks)}

        for split in suite.selections:
            entries, controls = complete(split), complete(split.control)
            for name, entry in entries.items():
                own, gap, lead = entry.outcomes(tasks), None, None
                if name in controls and entry.results[tasks[0]].comparison.depends_on_split:
                    gap = gap_between(controls[name].outcomes(tasks), own, setting)
                if name != self.baseline and (baseline := entries.get(str(self.baseline))):
                    lead = difference(own, baseline.outcomes(tasks))
                number = Number(fmean(entry.scores.values()), setting.unit, spread(own), lead)
                task, seeds = MEAN if tasks[1:] else tasks[0], min(len(e.values) for e in own)
                yield Score(name, heading, task, shots, split, setting, number, seeds, gap)

    def _place(self, score: Score) -> tuple[object, ...]:
        return self._headings[score.heading], score.split.order

    @cached_property
    def _headings(self) -> dict[str, int]:
        headings = dict.fromkeys(score.heading for score in self.scores)
        return {heading: place for place, heading in enumerate(headings)}

    def _label(self, method: str) -> str:
        return f"{method}, baseline" if method == self.baseline else method

    def _caption(self) -> Iterator[str]:
        names = {"accuracy": "accuracy in percent", "loss": "test loss"}
        shown = dict.fromkeys(names[outcome_name(each.setting)] for each in self.comparisons)
        yield f"Figures are {', or '.join(shown)}, as mean ± standard deviation over the seeds."
        leads = [score.number.lead for score in self.scores if score.number.lead]
        if leads:
            yield f"Below each is its difference from {self.baseline} on the same test rows."
        if any(lead.has_interval for lead in leads):
            yield "Brackets hold a 95% interval, and bold marks a gain that exceeds noise."
        every = {each.setting.task for each in self.comparisons}
        for title, suite in self._means.items():
            if len(suite.settings) < len(every):
                yield f"“{title}” is over {', '.join(map(task_title, suite.settings))}."
        if any(score.seeds is None for score in self.scores):
            yield (
                "Rows marked as the paper's are its published figures (arXiv 2303.03840). They are "
                "of the best epoch on the test set, which flatters, and of the authors' own random "
                "split."
            )


def _with_ends(name: str, estimate: Estimate | None) -> Json:
    ends = (estimate.value, estimate.low, estimate.high) if estimate else (None, None, None)
    return dict(zip((name, f"{name}_low", f"{name}_high"), ends, strict=True))


def _published(suite: Suite, setting: Setting, heading: str) -> Iterator[Score]:
    is_papers = (setting.scoring.edition, setting.test) == ("paper", "test")
    found = _PUBLISHED.get((setting.task, setting.shots or 0))
    if found and is_papers and not setting.is_prompted:
        name, accuracies = f"{found[0]} (paper's best epoch)", found[1]
        for split in suite.selections:
            if accuracy := accuracies.get(str(split)):
                yield Score(
                    name, heading, setting.task, setting.shots, split, setting, Number(accuracy)
                )


def _named_baseline(asked: str, methods: dict[str, Method]) -> str:
    def aliases(name: str) -> set[str]:
        method = methods[name]
        words = name, name.partition(" (")[0], method.model, method.kind.flag or method.model
        return {word.casefold() for word in words}

    found = [asked] if asked in methods else [n for n in methods if asked.casefold() in aliases(n)]
    if len(found) != 1:
        fault = "fits several methods" if found else "is none of the methods"
        choices = "; ".join(sorted(found or methods)) or "none, since there are no runs"
        raise HardBenchError(f"The baseline {asked!r} {fault}. Choose from: {choices}.")
    return found[0]
