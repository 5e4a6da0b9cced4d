"""Dynascore: several metrics as one, each converted to performance at the models' own rate."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from hard_bench.results.boards import Board, unit_of
from hard_bench.results.estimates import NUMBER, Unit
from hard_bench.results.ranks import ranks

# The metrics beside performance. For memory alone, less is better.
METRICS = ("throughput", "memory", "robustness", "fairness")
# The units of those that runs record. A table has its own.
_OF_RUNS = {"throughput": "throughput, rows/s", "memory": "memory, MB"}
# Neighbours that are closer than this share of the best performance set no rate, as on Dynabench.
_TOO_CLOSE = 1e-4


@dataclass(frozen=True)
class Metric:
    """One of Dynascore's metrics, with a value for each ranked row."""

    name: str
    title: str
    unit: Unit
    weight: float
    values: list[float]
    # In units of performance. Memory counts as what a model saves on the hungriest.
    converted: list[float]

    def to_dict(self) -> dict[str, object]:
        return {key: getattr(self, key) for key in ("name", "weight", "values", "converted")}


def board_metrics(board: Board) -> tuple[list[Metric], list[str]]:
    """The metrics that every ranked model has and that have an exchange rate, and notes on others.

    Performance comes first, and starts with half the weight.
    """
    ranked = board.ranked
    if len(ranked) < 2 or not board.unit.higher_is_better:
        return [], []
    performance = [board.means[entry.name] for entry in ranked]
    known, partly = {}, []
    for name in METRICS:
        values = [entry.facts[name] for entry in ranked if name in entry.facts]
        if len(values) == len(ranked):
            known[name] = np.array(values)
        elif values or name in board.unlike:
            partly.append(name)
    rates = exchange_rates(performance, known)
    metrics = [Metric("performance", "performance", board.unit, 0.5, performance, performance)]
    for name, rate in rates.items():
        values = known[name].tolist()
        good = max(values) - known[name] if name == "memory" else known[name]
        title = _OF_RUNS.get(name, name) if board.settings else name
        unit = NUMBER if name in _OF_RUNS else unit_of(values)
        metrics.append(Metric(name, title, unit, 0.5 / len(rates), values, (good / rate).tolist()))
    reasons = {
        "Not measured alike for all models": partly,
        "Without an exchange rate among these models": [n for n in known if n not in rates],
    }
    notes = [
        f"{reason}, and so left out of Dynascore: {', '.join(names)}."
        for reason, names in reasons.items()
        if names
    ]
    return metrics if rates else [], notes


def exchange_rates(performance: ArrayLike, metrics: Mapping[str, ArrayLike]) -> dict[str, float]:
    """How much of each metric these models trade for a unit of performance.

    The mean of |Δmetric / Δperformance| between neighbours. A metric without one is left out.

    Models that tie have no order, so they count as one, with the mean of their metric.
    """
    own = np.asarray(performance, dtype=np.float64)
    _, first, level = np.unique(-ranks(own), return_index=True, return_inverse=True)
    steps = np.diff(own[first])
    apart = steps > _TOO_CLOSE * np.abs(own).max()
    if not apart.any():
        return {}

    def rate(metric: ArrayLike) -> float:
        values = np.asarray(metric, dtype=np.float64)
        changes = np.abs(np.diff(np.bincount(level, values) / np.bincount(level)))
        changes[changes < 1e-12 * np.abs(values).max()] = 0
        return float(np.mean(changes[apart] / steps[apart]))

    return {name: found for name, metric in metrics.items() if (found := rate(metric))}
