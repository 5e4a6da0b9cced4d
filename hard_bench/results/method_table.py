"""The table of methods by tasks: random beside hard, and each method against a baseline."""

import html
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean

import pandas as pd

from hard_bench.errors import HardBenchError
from hard_bench.progress import counted
from hard_bench.records.runs import DEV
from hard_bench.results.boards import Board, RankingCheck, Suggest, ranking_warning
from hard_bench.results.estimates import RATIO, Estimate
from hard_bench.results.frame import Comparison
from hard_bench.results.latex import latex_pages
from hard_bench.results.methods import Method, Setting, title_settings, unused_name
from hard_bench.results.splits import outcome_name, spread
from hard_bench.results.suites import boards_of, task_boards_of
from hard_bench.results.tables import Json, Number, Table, with_ends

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
    shots: int | None
    board: Board
    number: Number
    # None for a figure that the paper published.
    seeds: int | None = None
    gap: Estimate | None = None

    def to_dict(self) -> Json:
        setting, lead = self.board.setting, self.number.lead
        is_mean = len(self.board.tasks) > 1
        return {
            "method": self.method,
            "task": "mean" if is_mean else setting.task,
            "shots": self.shots,
            "split": self.board.split,
            "heading": self.heading,
            "test": "test" if is_mean and setting.test != DEV else setting.test,
            "edition": setting.scoring.edition,
            "predictor": None if is_mean else setting.scoring.predictor,
            "seeds": self.seeds,
            outcome_name(setting): self.number.value,
            "spread": self.number.spread,
            **with_ends("gap", self.gap),
            **with_ends("difference", lead),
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

        rivals = Counter(each.setting for each in self.comparisons)
        compared = {each.name for each in self.comparisons if rivals[each.setting] > 1}
        return max(sorted(compared), key=merit, default=None)

    @cached_property
    def boards(self) -> list[Board]:
        """The leaderboard's boards of these runs."""
        return boards_of(self.comparisons)

    @cached_property
    def task_boards(self) -> dict[Setting, list[Board]]:
        return task_boards_of(self.comparisons)

    @cached_property
    def scores(self) -> list[Score]:
        """Every cell, column by column."""
        return [
            score
            for heading, boards in (self._task_columns | self._mean_columns).items()
            for board in boards
            for score in self._scores(board, heading, boards[0].shots)
        ]

    @cached_property
    def rankings(self) -> list[RankingCheck]:
        """For each task's hard splits, whether they rank the methods as random rows do."""
        return [
            replace(board.check, title=self._titles[setting])
            for setting, boards in self.task_boards.items()
            for board in boards
            if board.check
        ]

    def warnings(self) -> list[str]:
        """What to say before the table, of splits that cannot rank."""
        found = (ranking_warning([check], self.suggest) for check in self.rankings)
        return [str(warning) for warning in found if warning]

    def ranking_notes(self) -> list[str]:
        """Kendall's τ against the random split, wherever three or more methods have both."""
        return [
            f"On {check.title}, Kendall's τ between the {check.split} split and the random split "
            f"is {RATIO.text(check.tau)} over {check.models} models (1 is the same order, -1 the "
            "reverse)."
            for check in self.rankings
            if check.tau is not None
        ]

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
        for score in self.scores:
            task, split = score.heading, score.board.split
            row = rows.setdefault((task, split), {"task": task, "split": split})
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
        empty = dict.fromkeys((score.heading, score.board.split) for score in self.scores)
        names = [*self.methods, *(score.method for score in self.scores)]
        rows: dict[str, dict] = {name: {"method": self._label(name), **empty} for name in names}
        for score in self.scores:
            rows[score.method][score.heading, score.board.split] = score.number
        return Table("methods", list(rows.values()), list(self._caption()))

    @cached_property
    def _titles(self) -> dict[Setting, str]:
        return title_settings(list(self.task_boards))

    @property
    def _task_columns(self) -> dict[str, list[Board]]:
        """By heading, the boards of one task at one size."""
        sized = {setting.at_any_size for setting in self.task_boards if setting.shots is not None}
        columns = {}
        for setting, boards in self.task_boards.items():
            if setting.shots is not None:
                # The whole training set is the ceiling at every size, so it stands beside each.
                whole = self.task_boards.get(setting.at_any_size, [])
                columns[self._titles[setting]] = boards + whole
            elif setting not in sized:
                columns[self._titles[setting]] = boards
        return columns

    @cached_property
    def _mean_columns(self) -> dict[str, list[Board]]:
        """By heading, the boards of one set of several tasks."""
        by_tasks = defaultdict(list)
        for board in self.boards:
            if len(board.tasks) > 1 and board.ranked and board.setting.is_paired:
                by_tasks[tuple(board.settings.values())].append(board)
        columns: dict[str, list[Board]] = {}
        for boards in by_tasks.values():
            board = boards[0]
            parts = [f"Mean of {len(board.tasks)} tasks"]
            parts += ["dev set"] if board.setting.test == DEV else board.setting.prompt_marks
            if board.shots is not None:
                parts.append(counted(board.shots, "shot"))
            columns[unused_name(", ".join(parts), columns)] = boards
        return columns

    def _scores(self, board: Board, heading: str, shots: int | None) -> Iterator[Score]:
        entries = {entry.name: entry for entry in board.entries if entry.name in board.means}
        baseline = entries.get(self.baseline or "")
        for name, entry in entries.items():
            lead = board.lead(entry, baseline) if baseline and entry is not baseline else None
            deviation = spread(entry.outcomes(board.tasks))
            number = Number(board.means[name], board.unit, deviation, lead)
            yield Score(name, heading, shots, board, number, entry.seeds, board.gap(entry))
        setting = board.setting
        is_papers = (setting.scoring.edition, setting.test) == ("paper", "test")
        if is_papers and len(board.tasks) == 1 and not setting.is_prompted:
            model, accuracies = _PUBLISHED.get((setting.task, setting.shots or 0), ("", {}))
            if accuracy := accuracies.get(board.split):
                name = f"{model} (paper's best epoch)"
                yield Score(name, heading, shots, board, Number(accuracy))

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
        for heading, boards in self._mean_columns.items():
            titles = [self._titles[setting] for setting in boards[0].settings.values()]
            if len(titles) < len(self._task_columns):
                yield f"“{heading}” is over: {'; '.join(titles)}."
        if any(score.seeds is None for score in self.scores):
            yield (
                "Rows marked as the paper's are its published figures (arXiv 2303.03840). They are "
                "of the best epoch on the test set, which flatters, and of the authors' own random "
                "split."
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
