"""A board's rankings, with every check on how far they can be trusted."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from hard_bench.leaderboard.dynascore import Metric, board_metrics
from hard_bench.leaderboard.sensitivity import (
    Sensitivity,
    sensitivity_to_noise,
    sensitivity_to_weak_models,
)
from hard_bench.leaderboard.task_training import Regressions, regressions
from hard_bench.progress import counted
from hard_bench.results.boards import Board, Entry, means, tau_between
from hard_bench.results.estimates import MISSING, POINTS, RATIO, Unit
from hard_bench.results.ranks import (
    RankInterval,
    diversity,
    intervals_over_tasks,
    places,
    win_rate_intervals,
    win_rates,
    win_shares,
)
from hard_bench.results.tables import Json, Marked, Number, Table

_RANK = Unit(decimals=0)


@dataclass(frozen=True)
class Place:
    """A model's value and rank by one measure."""

    value: float
    rank: int
    interval: RankInterval | None

    def __str__(self) -> str:
        if not self.interval:
            return str(self.rank)
        return f"{self.rank} ({self.interval[0]}–{self.interval[1]})"


@dataclass(frozen=True)
class Standing:
    """One model on a board. If it lacks a task, it has its scores and no rank."""

    model: str
    scores: Mapping[str, float]
    seeds: int | None
    mean: Place | None
    win_rate: Place | None
    dynascore: Place | None


@dataclass(frozen=True)
class RankAgreement:
    """Whether the same models stand in the same order under two conditions (after ImageNot)."""

    tau: float | None
    shifts: Table
    sentence: str


@dataclass(frozen=True)
class Standings:
    """A ranked board with its checks. None or empty stands for what it cannot show."""

    board: Board
    # The best mean first.
    rows: list[Standing]
    dynascore: list[Metric]
    diversity: float | None
    label_noise: Sensitivity | None
    weak_models: Sensitivity | None
    against_random: RankAgreement | None
    before_tuning: RankAgreement | None
    task_training: Regressions | None
    notes: list[str]

    def to_dict(self) -> Json:
        board, verdict = self.board, self.board.verdict
        setting: Json = {}
        if board.selection:
            setting = {
                "modality": board.setting.modality,
                "prompted": board.setting.is_prompted,
                "shots": board.shots,
                "edition": board.setting.scoring.edition,
                "selection": board.selection,
            }
        resampled = "rows and seeds" if board.settings else "tasks"
        return {
            "title": board.title,
            "setting": setting,
            "tasks": board.tasks,
            "winner": verdict and verdict.winner,
            "could_be_first": verdict.could_be_first if verdict else [],
            # What the intervals allow to have been otherwise.
            "resampled": resampled if board.intervals else None,
            "ranking_check": board.check,
            **{name: value for name, value in vars(self).items() if name != "board"},
        }

    def table(self) -> Table:
        board, unit = self.board, self.board.unit
        rows = []
        for row in self.rows:
            cells: dict = {
                "model": row.model,
                "mean": Marked(Number(row.mean.value, unit), True) if row.mean else "incomplete",
                "rank": row.mean and str(row.mean),
                "win rate": row.win_rate and Number(row.win_rate.value),
                "its rank": row.win_rate and str(row.win_rate),
                "Dynascore": row.dynascore and Number(row.dynascore.value, unit),
            }
            for task in board.tasks:
                # A task may be called like one of the other columns.
                cells["", task] = Number(row.scores[task], unit) if task in row.scores else MISSING
            rows.append(cells | {"seeds": row.seeds})
        caption = []
        scope = "A table has no test rows, so they allow for another choice of tasks like these."
        if board.settings:
            score = "accuracies, in percent" if unit.higher_is_better else "test losses"
            caption.append(f"Scores are {score}.")
            scope = "They allow for other test rows and other seeds, but not for other tasks."
        if board.intervals:
            caption.append(f"The ranks in brackets are 95% intervals. {scope}")
        return Table("ranking", rows, [*caption, *self.notes])

    def dynascore_table(self) -> Table:
        """In the order of the board's rows, which is that of each metric's values."""
        rows = []
        for at, row in enumerate(self.rows):
            if place := row.dynascore:
                score = Marked(Number(place.value, self.board.unit), bold=True)
                metrics = {m.title: Number(m.values[at], m.unit) for m in self.dynascore}
                rows.append({"rank": place.rank, "model": row.model, "Dynascore": score, **metrics})
        return Table("dynascore", rows)

    def checks(self) -> dict[str, str]:
        """By name, a sentence for each check that could be made."""
        found = {}
        if self.diversity is not None:
            found["Diversity"] = (
                f"{RATIO.text(self.diversity)}, where 0 is tasks that all rank the models alike, "
                "and 1 is tasks whose rankings cancel out."
            )
        if noise := self.label_noise:
            found["Sensitivity to label noise"] = noise.sentence("Noise in some tasks", "by mean")
        if weak := self.weak_models:
            ranking = f"of the best {weak.models} by win rate"
            found["Sensitivity to weak models"] = weak.sentence("Adding weaker models", ranking)
        if self.against_random:
            found["Hard against random splits"] = self.against_random.sentence
        if self.before_tuning:
            found["Before and after fine-tuning"] = self.before_tuning.sentence
        return found


def rank_board(board: Board) -> Standings:
    ranked, merits = board.ranked, board.merits
    by_mean = _places(ranked, [board.means[e.name] for e in ranked], board.unit, board.intervals)
    by_wins, by_dynascore = {}, {}
    if len(ranked) > 1:
        by_wins = _places(ranked, win_rates(merits).tolist(), RATIO, _win_rate_intervals(board))
    metrics, left_out = board_metrics(board)
    if metrics:
        combined = sum(metric.weight * np.array(metric.converted) for metric in metrics)
        by_dynascore = _places(ranked, np.asarray(combined).tolist(), board.unit)
    others = sorted(set(board.entries) - set(ranked), key=lambda e: (-len(e.scores), e.name))
    rows = [
        Standing(e.name, e.scores, e.seeds, by_mean.get(e), by_wins.get(e), by_dynascore.get(e))
        for e in [*ranked, *others]
    ]
    several = len(board.tasks) > 1 and len(ranked) > 1
    before = means(board.before, board.tasks)
    return Standings(
        board=board,
        rows=rows,
        dynascore=metrics,
        diversity=diversity(merits) if several else None,
        label_noise=sensitivity_to_noise(merits) if several else None,
        weak_models=sensitivity_to_weak_models(merits) if several and len(ranked) > 2 else None,
        against_random=rank_agreement(board, board.random_means, ("random", "these")),
        before_tuning=rank_agreement(board, before, ("before", "after")),
        task_training=regressions(board),
        notes=[*board.notes, *left_out],
    )


def rank_agreement(
    board: Board, there: Mapping[str, float], titles: tuple[str, str]
) -> RankAgreement | None:
    """Sets a board's means beside other ones, for the models that have both, if two or more do."""
    names = [entry.name for entry in board.ranked if entry.name in there]
    if len(names) < 2:
        return None
    sides, sign = dict(zip(titles, (there, board.means), strict=True)), board.unit.sign
    ranks = [places([sign * side[name] for name in names]) for side in sides.values()]
    weakest = min(names, key=lambda name: sign * there[name])
    rows, moved = [], 0
    for name, earlier, later in zip(names, *ranks, strict=True):
        moved += later != earlier
        row: dict = {"model": name, ("rank", titles[0]): Number(earlier, _RANK)}
        row["rank", titles[1]] = Marked(Number(later, _RANK), bold=later != earlier)
        for title, side in sides.items():
            row["mean", title] = Number(side[name], board.unit)
        for title, side in sides.items():
            # Only positive scores, of which more is better, have a gain.
            if sign * side[weakest] > 0:
                row["gain", title] = Number(side[name] / side[weakest] - 1, POINTS)
        rows.append(row)
    tau, models = tau_between(board.means, there), counted(len(names), "model")
    outcome = f"{moved} of {models} change rank" if moved else f"none of {models} changes rank"
    sentence = f"Kendall's τ is {RATIO.text(tau)}: {outcome}."
    if tau is None:
        sentence = f"One of the two ties all {models}, so they have no Kendall's τ."
    caption = f"A gain is in percent of the mean of {weakest}."
    return RankAgreement(tau, Table("shifts", rows, [caption]), sentence)


def _win_rate_intervals(board: Board) -> list[RankInterval] | None:
    # With one task, the two rankings are one.
    if not board.intervals or len(board.tasks) == 1:
        return board.intervals
    if board.settings:
        return win_rate_intervals([entry.outcomes(board.tasks) for entry in board.ranked])
    return intervals_over_tasks(win_shares(board.merits), step=1 / (len(board.ranked) - 1))


def _places(
    entries: Sequence[Entry],
    values: list[float],
    unit: Unit,
    intervals: list[RankInterval] | None = None,
) -> dict[Entry, Place]:
    ranks = places([unit.sign * value for value in values])
    return {
        entry: Place(values[at], ranks[at], intervals[at] if intervals else None)
        for at, entry in enumerate(entries)
    }
