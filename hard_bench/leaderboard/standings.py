"""A board's rankings, with every check on how far they can be trusted."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from hard_bench.leaderboard.dynascore import Metric, board_metrics, dynascores, metrics_left_out
from hard_bench.leaderboard.sensitivity import (
    Sensitivity,
    sensitivity_to_noise,
    sensitivity_to_weak_models,
)
from hard_bench.leaderboard.task_training import TaskFits, regressions
from hard_bench.results.boards import Board, Entry, means
from hard_bench.results.ranks import (
    RankInterval,
    diversity,
    intervals_over_tasks,
    kendall_tau,
    places,
    ranks,
    win_rate_intervals,
    win_rates,
    win_shares,
)
from hard_bench.results.tables import Json


@dataclass(frozen=True)
class Place:
    """A model's value and rank by one measure."""

    value: float
    rank: int
    interval: RankInterval | None = None


@dataclass(frozen=True)
class Standing:
    """One model on a board. If it lacks a task, it has its scores and no rank."""

    model: str
    scores: dict[str, float]
    missing: list[str]
    # The fewest on any task. A plain table does not say.
    seeds: int | None
    mean: Place | None = None
    win_rate: Place | None = None
    dynascore: Place | None = None


@dataclass(frozen=True)
class Side:
    rank: int
    mean: float
    # The mean over the weakest model's, less 1. None where that is no ratio of positive scores.
    gain: float | None


@dataclass(frozen=True)
class Shift:
    model: str
    here: Side
    there: Side


@dataclass(frozen=True)
class RankAgreement:
    """Whether the same models stand in the same order under two conditions (after ImageNot)."""

    # Kendall's τ-b. None when either condition ties all the models.
    tau: float | None
    # The weakest model there.
    baseline: str
    shifts: list[Shift]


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
    task_training: list[TaskFits]
    notes: list[str]

    def to_dict(self) -> Json:
        board, verdict = self.board, self.board.verdict
        setting: Json = {}
        if board.selection:
            first, *others = board.settings.values()
            shots = first.shots if all(each.shots == first.shots for each in others) else None
            setting = {"modality": first.modality, "prompted": first.is_prompted, "shots": shots}
            setting |= {"edition": first.scoring.edition, "selection": board.selection}
        resampled = "rows and seeds" if board.settings else "tasks"
        return {
            "title": board.title,
            "setting": setting,
            "tasks": board.tasks,
            "chance": means([Entry("", board.chance)], board.tasks).get(""),
            **(verdict.to_dict() if verdict else {"winner": None, "could_be_first": []}),
            # What the intervals allow to have been otherwise.
            "resampled": resampled if board.intervals else None,
            "ranking_check": board.check,
            **{name: value for name, value in vars(self).items() if name != "board"},
        }


def rank_board(board: Board) -> Standings:
    tasks, ranked, merits, sign = board.tasks, board.ranked, board.merits, board.unit.sign
    mean, metrics = [board.means[entry.name] for entry in ranked], board_metrics(board)
    columns = {"mean": _places(mean, board.intervals, sign)}
    if len(ranked) > 1:
        columns["win_rate"] = _places(win_rates(merits).tolist(), _win_rate_intervals(board))
    if metrics:
        combined = dynascores([m.converted for m in metrics], [m.weight for m in metrics])
        columns["dynascore"] = _places(combined.tolist(), None)
    rows = [
        _standing(entry, tasks, {name: column[index] for name, column in columns.items()})
        for index, entry in enumerate(ranked)
    ]
    others = sorted(set(board.entries) - set(ranked), key=lambda e: (-len(e.scores), e.name))
    random = means([entry for entry in board.random if entry.learns], tasks)
    several = len(tasks) > 1 and len(ranked) > 1
    return Standings(
        board=board,
        rows=rows + [_standing(entry, tasks, {}) for entry in others],
        dynascore=metrics,
        diversity=diversity(merits) if several else None,
        label_noise=sensitivity_to_noise(merits) if several else None,
        weak_models=sensitivity_to_weak_models(merits) if several and len(ranked) > 2 else None,
        against_random=rank_agreement(board.means, random, sign),
        before_tuning=rank_agreement(board.means, means(board.before, tasks)),
        task_training=regressions(board),
        notes=[*board.notes, *metrics_left_out(board, metrics)],
    )


def rank_agreement(
    here: Mapping[str, float], there: Mapping[str, float], sign: int = 1
) -> RankAgreement | None:
    """Compares two rankings of the models that are in both. None with fewer than two.

    `sign` is −1 where lower is better.
    """
    names = sorted(here.keys() & there.keys(), key=lambda name: (-sign * here[name], name))
    if len(names) < 2:
        return None
    merits = sign * np.array([[side[name] for name in names] for side in (here, there)])
    base = int(merits[1].argmin())
    ours, theirs = (
        [
            Side(place, sign * merit, merit / side[base] - 1 if side[base] > 0 else None)
            for place, merit in zip(places(side), side, strict=True)
        ]
        for side in merits.tolist()
    )
    tau = float(kendall_tau(ranks(merits[0]), ranks(merits[1])))
    shifts = [Shift(*each) for each in zip(names, ours, theirs, strict=True)]
    return RankAgreement(None if np.isnan(tau) else tau, names[base], shifts)


def _win_rate_intervals(board: Board) -> list[RankInterval] | None:
    # With one task, the two rankings are one.
    if not board.intervals or len(board.tasks) == 1:
        return board.intervals
    if board.settings:
        return win_rate_intervals([entry.outcomes(board.tasks) for entry in board.ranked])
    return intervals_over_tasks(win_shares(board.merits), step=1 / (len(board.ranked) - 1))


def _standing(entry: Entry, tasks: tuple[str, ...], placings: dict[str, Place]) -> Standing:
    return Standing(
        entry.name,
        scores={task: entry.scores[task] for task in tasks if task in entry.scores},
        missing=[task for task in tasks if task not in entry.scores],
        seeds=min((len(each.outcomes.values) for each in entry.results.values()), default=None),
        **placings,
    )


def _places(
    values: list[float], intervals: list[RankInterval] | None, sign: int = 1
) -> list[Place]:
    return [
        Place(value, rank, intervals[index] if intervals else None)
        for index, (value, rank) in enumerate(
            zip(values, places(sign * np.array(values)), strict=True)
        )
    ]
