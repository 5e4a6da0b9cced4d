"""Training on the test task: how much better newer models score at the same compute.

The fit is accuracy = chance + α·max(0, log10 compute − c) + θ·newer, by least squares.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import minimize_scalar

from hard_bench.errors import HardBenchError
from hard_bench.results.boards import Board
from hard_bench.results.estimates import POINTS, Estimate, Floats, Unit, critical_value
from hard_bench.results.tables import Table

# What the regression needs to know of a model.
COMPUTE, NEWER = "compute", "newer"
LEAST_OF_EACH = 4


def fit_task_training(
    accuracy: ArrayLike, compute: ArrayLike, newer: ArrayLike, chance: float, unit: Unit = POINTS
) -> Estimate:
    """Fits the regression on one task, and gives θ in the unit of the scores.

    The interval holds each θ that fits nearly as well with some onset: a profile likelihood.
    """
    gain = np.asarray(accuracy, dtype=np.float64) - chance
    size, group = np.log10(np.asarray(compute, dtype=np.float64)), np.asarray(newer, dtype=bool)
    _require_enough(size, group)

    def at(onsets: ArrayLike) -> Floats:
        return _linear_fits(np.maximum(size - np.reshape(onsets, (-1, 1)), 0), group, gain)

    low, span = size.min(), np.ptp(size)
    # Far below the smallest model, the fit becomes a plain line, and then a constant.
    below = low - span * np.geomspace(1e-2, 1e3, 60)
    onsets = np.unique([*below, *np.linspace(low, size.max(), 400), *size])[:-1]
    best = int(at(onsets)[0].argmin())
    around = onsets[max(best - 1, 0)], onsets[min(best + 1, len(onsets) - 1)]
    refined = minimize_scalar(lambda onset: at(onset)[0, 0], bounds=around, method="bounded")
    onsets = np.append(onsets, refined.x)
    errors, advantages, leverages = at(onsets)

    best, freedom = int(errors.argmin()), len(gain) - 3
    allowed = errors[best] * (1 + critical_value(freedom) ** 2 / freedom)
    near = errors <= allowed
    reach = np.sqrt((allowed - errors[near]) * leverages[near])
    least, most = (advantages[near] - reach).min(), (advantages[near] + reach).max()
    return Estimate(float(advantages[best]), float(least), float(most), unit)


def _require_enough(size: Floats, newer: np.ndarray) -> None:
    new, old = size[newer], size[~newer]
    if min(len(new), len(old)) < LEAST_OF_EACH:
        raise HardBenchError(
            f"The regression needs {LEAST_OF_EACH} newer and {LEAST_OF_EACH} older models, and has "
            f"{len(new)} and {len(old)}. Add more models."
        )
    if new.min() >= old.max() or old.min() >= new.max():
        raise HardBenchError(
            "The newer and the older models do not overlap in compute, so the regression cannot "
            "tell age from size. Add models of like compute."
        )


def _linear_fits(growth: Floats, newer: np.ndarray, gain: Floats) -> Floats:
    """For each row of `growth`: the squared error, θ, and θ's variance over the noise's."""
    # θ takes up the newer models' mean, so α is fitted to what remains.
    shift, lift = growth[:, newer].mean(axis=1), gain[newer].mean()
    growth, gain = growth - np.outer(shift, newer), gain - lift * newer
    spread = np.sum(growth**2, axis=1)
    slopes = growth @ gain / spread
    errors = np.sum((gain - slopes[:, None] * growth) ** 2, axis=1)
    return np.stack([errors, lift - slopes * shift, 1 / newer.sum() + shift**2 / spread])


@dataclass(frozen=True)
class Regressions:
    """θ on each task of a board that has a fit, and why the others have none."""

    table: Table
    refusals: list[str]


def regressions(board: Board) -> Regressions | None:
    """None unless some model's compute is given."""
    if not any(COMPUTE in entry.facts for entry in board.entries):
        return None
    rows, refusals = [], []
    for task in board.tasks:
        try:
            rows.append(_row(board, task))
        except HardBenchError as error:
            refusals.append(str(error))
    return Regressions(Table("regression", rows), list(dict.fromkeys(refusals)))


def _row(board: Board, task: str) -> dict[str, object]:
    known = [entry for entry in board.entries if {COMPUTE, NEWER} <= entry.facts.keys()]
    if not known:
        raise HardBenchError(f"The regression needs a column named {NEWER}, of yes or no.")
    if task not in board.chance:
        raise HardBenchError("The regression needs the score of guessing. Add a row named chance.")
    before = {entry.name: entry.scores[task] for entry in board.before if task in entry.scores}
    models = [e for e in known if task in e.scores and (e.name in before or not before)]

    def advantage(scores: list[float]) -> Estimate:
        compute, newer = ([entry.facts[name] for entry in models] for name in (COMPUTE, NEWER))
        unit = board.unit.of_differences
        return fit_task_training(scores, compute, newer, board.chance[task], unit)

    earlier = advantage([before[entry.name] for entry in models]) if before else None
    return {
        "task": task,
        "models": len(models),
        "advantage before fine-tuning": earlier,
        "advantage": advantage([entry.scores[task] for entry in models]),
    }
