"""Dynascore: several metrics as one, each converted to performance at the models' own rate."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from hard_bench.results.boards import Board
from hard_bench.results.estimates import Floats
from hard_bench.results.ranks import ranks

PERFORMANCE = "performance"
# The metrics beside performance. For memory alone, less is better.
METRICS = ("throughput", "memory", "robustness", "fairness")
# Neighbours that are closer than this share of the best performance set no rate, as on Dynabench.
_TOO_CLOSE = 1e-4


@dataclass(frozen=True)
class Metric:
    """One of Dynascore's metrics, with a value for each ranked row."""

    name: str
    weight: float
    exchange_rate: float
    values: list[float]
    # In units of performance. Memory counts as what a model saves on the hungriest.
    converted: list[float]


def board_metrics(board: Board) -> list[Metric]:
    """The metrics that every ranked model has, and that have an exchange rate."""
    ranked = board.ranked
    if len(ranked) < 2 or not board.unit.higher_is_better:
        return []
    performance = [board.means[entry.name] for entry in ranked]
    known = {
        name: np.array([entry.facts[name] for entry in ranked])
        for name in METRICS
        if all(name in entry.facts for entry in ranked)
    }
    goods = {name: each.max() - each if name == "memory" else each for name, each in known.items()}
    if not (rates := exchange_rates(performance, goods)):
        return []
    own, *weights = default_weights(len(rates))
    return [
        Metric(PERFORMANCE, own, 1.0, performance, performance),
        *(
            Metric(name, weight, rate, known[name].tolist(), (goods[name] / rate).tolist())
            for (name, rate), weight in zip(rates.items(), weights, strict=True)
        ),
    ]


def metrics_left_out(board: Board, used: Sequence[Metric]) -> list[str]:
    """Why Dynascore does without a metric that some model has."""
    if len(board.ranked) < 2 or not board.unit.higher_is_better:
        return []
    reasons = defaultdict(list)
    for name in (name for name in METRICS if all(metric.name != name for metric in used)):
        known = [name in entry.facts for entry in board.ranked]
        if all(known):
            reasons["Without an exchange rate among these models"].append(name)
        elif any(known) or name in board.unlike:
            reasons["Not measured alike for all models"].append(name)
    return [
        f"{reason}, and so left out of Dynascore: {', '.join(names)}."
        for reason, names in reasons.items()
    ]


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


def default_weights(others: int) -> list[float]:
    """The starting weights: half for performance, which comes first, and the rest shared."""
    return [0.5, *[0.5 / others] * others]


def dynascores(converted: ArrayLike, weights: ArrayLike) -> Floats:
    """Each model's weighted mean of its converted metrics.

    `converted` has shape (metrics, models): performance, and each other metric over its rate.
    """
    return np.average(np.asarray(converted), axis=0, weights=np.asarray(weights))
