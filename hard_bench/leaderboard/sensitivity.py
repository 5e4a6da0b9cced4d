"""How far a ranking moves under changes that should not matter (after BenchBench).

Both figures come from a search, so they are lower bounds.
"""

import itertools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from hard_bench.results.estimates import Floats
from hard_bench.results.ranks import disorder, largest_move, ranks, win_rates

# A task keeps at least this share of its labels, and so of its weight in the mean.
LEAST_WEIGHT = 0.01
_ROUNDS, _MUTANTS, _PARENTS = 40, 128, 8
_TRY_ALL_UP_TO = 12


@dataclass(frozen=True)
class Sensitivity:
    # How many models the ranking holds.
    models: int
    # (1 − τ) / 2 between the ranking and the one that it can be turned into.
    disorder: float
    # The most places that one model can be moved, over the most that any could.
    largest_move: float
    # What gives that disorder: each task's weight, or 1 for each model that takes part.
    change: list[float]

    def sentence(self, cause: str, ranking: str) -> str:
        if not self.largest_move:
            return f"0.00. {cause} did not change the ranking {ranking}, in any way that was tried."
        places = round(self.largest_move * (self.models - 1), 1)
        return (
            f"{self.disorder:.2f}. {cause} can swap {self.disorder:.0%} of the pairs in the "
            f"ranking {ranking}, or move a model by {places:g} place{'' if places == 1 else 's'}."
        )


def sensitivity_to_noise(scores: Floats) -> Sensitivity:
    """How far label noise can move the ranking by mean.

    Random labels in a task shrink all differences there alike, which leaves its own ranking as it
    is, and only lowers its weight.
    """
    tasks, models = scores.shape
    rng = np.random.default_rng(0)

    def mutate(weights: Floats) -> Floats:
        # Some steps are wide and some are fine, since a ranking can need a narrow range of weights.
        size = 10 ** rng.uniform(-1.5, 0.7, (len(weights), 1))
        steps = size * rng.normal(size=weights.shape) * _some_of(weights.shape, rng)
        return (weights * np.exp(steps)).clip(LEAST_WEIGHT, 1)

    corners = np.vstack([np.eye(tasks), 1 - np.eye(tasks)]).clip(min=LEAST_WEIGHT)
    # For each model, the weights that favour the tasks where it does best, and worst.
    lead = (scores - scores.mean(axis=1, keepdims=True)).T
    leaning = np.where(np.vstack([lead > 0, lead < 0]), 1, LEAST_WEIGHT)
    starts = np.vstack([corners, leaning, LEAST_WEIGHT ** rng.random((4 * _MUTANTS, tasks))])
    original = ranks(scores.mean(axis=0))
    worst, move, weights = _search(
        original, lambda each: ranks(each @ scores / tasks), starts, mutate
    )
    return Sensitivity(models, worst, move, (weights / weights.max()).tolist())


def sensitivity_to_weak_models(scores: Floats, leaders: int | None = None) -> Sensitivity:
    """How far the leaders' ranking by win rate can move when weaker models join them.

    The leaders are by default the best fifth and at least three, but never all of the models.
    """
    models = scores.shape[1]
    count = leaders or min(max(models // 5, 3), models - 1)
    top, rest = np.split(np.argsort(ranks(win_rates(scores)), kind="stable"), [count])
    # How many more tasks each leader wins than loses, against each model. It ranks as win rates do.
    wins = np.sign(scores[:, None, top] - scores[:, :, None]).sum(axis=0)
    alone = wins[top].sum(axis=0)
    rng = np.random.default_rng(0)

    def mutate(added: Floats) -> Floats:
        return np.where(_some_of(added.shape, rng), 1 - added, added)

    if few := len(rest) <= _TRY_ALL_UP_TO:
        starts = np.array(list(itertools.product((0.0, 1.0), repeat=len(rest))))
    else:
        lead = (wins[rest] - wins[rest].mean(axis=1, keepdims=True)).T
        chances = rng.random((4 * _MUTANTS, 1))
        drawn = rng.random((len(chances), len(rest))) < chances
        starts = np.vstack([lead > 0, lead < 0, drawn]).astype(np.float64)
    worst, move, added = _search(
        ranks(alone), lambda each: ranks(alone + each @ wins[rest]), starts, None if few else mutate
    )
    present = np.ones(models)
    present[rest] = added
    return Sensitivity(count, worst, move, present.tolist())


def _some_of(shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    """In each row, anything from about one place to all of them."""
    return rng.random(shape) < shape[1] ** -rng.random((shape[0], 1))


def _search(
    original: Floats,
    rank_after: Callable[[Floats], Floats],
    starts: Floats,
    mutate: Callable[[Floats], Floats] | None,
) -> tuple[float, float, Floats]:
    """The largest disorder, the largest move, and the change that gives the former."""

    def climb(distance: Callable[[Floats, Floats], Floats]) -> tuple[float, Floats]:
        def measure(changes: Floats) -> Floats:
            batches = np.split(changes, range(_MUTANTS, len(changes), _MUTANTS))
            return np.concatenate([distance(original, rank_after(each)) for each in batches])

        changes, values = starts, measure(starts)
        for _ in range(_ROUNDS):
            if mutate is None or values.max() >= 1:
                break
            best = np.argsort(-values, kind="stable")[:_PARENTS]
            mutants = mutate(np.resize(changes[best], (_MUTANTS, changes.shape[1])))
            # The mutants come first, so that on a plateau the search keeps moving.
            changes = np.vstack([mutants, changes[best]])
            values = np.append(measure(mutants), values[best])
        return float(values.max()), changes[values.argmax()]

    worst, change = climb(disorder)
    move = max(climb(largest_move)[0], float(largest_move(original, rank_after(change))))
    return worst, move, change
