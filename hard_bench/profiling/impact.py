"""The Ability Impact Score, which is a ratio of two paired differences, and its interval."""

import math

import numpy as np
from numpy.typing import ArrayLike

from hard_bench.results.estimates import (
    POINTS,
    RATIO,
    Estimate,
    Floats,
    Outcomes,
    critical_value,
    mean_of,
)

# Each row's original score, its ablated score, and chance.
Sides = tuple[ArrayLike, ArrayLike, ArrayLike]


def mean_difference(differences: ArrayLike, among: int = 1) -> Estimate:
    """The mean of paired differences, with its confidence interval.

    `among` widens the interval so that all of that many hold together (Bonferroni).
    """
    return mean_of(Outcomes.fixed(differences, POINTS), among)


def is_above_chance(original: ArrayLike, *baselines: ArrayLike) -> bool:
    """Whether the interval of the lead over each baseline leaves out 0."""
    return all(mean_difference(np.subtract(original, each)).side_of(0) > 0 for each in baselines)


def impact(original: ArrayLike, ablated: ArrayLike, chance: ArrayLike) -> Estimate:
    """(original − ablated) / (original − chance), for a model that `is_above_chance`."""
    return Estimate.within(*_fieller(*_drop_and_lead(original, ablated, chance), among=1), RATIO)


def _fieller(drop: Floats, lead: Floats, among: int) -> tuple[float, float, float]:
    """An impact and its bounds: every ratio r for which drop − r × lead is not clearly off 0.

    The interval is lopsided, as a ratio's should be.
    """
    value, critical = float(drop.mean() / lead.mean()), critical_value(len(drop) - 1, among) ** 2
    a = lead.mean() ** 2 - critical * _covariance(lead, lead, 0.5)
    if a <= 0:
        return value, -math.inf, math.inf
    b = drop.mean() * lead.mean() - critical * _covariance(drop, lead, 0.5)
    c = drop.mean() ** 2 - critical * _covariance(drop, drop, 1)
    reach = math.sqrt(b * b - a * c)
    return value, float((b - reach) / a), float((b + reach) / a)


def impact_difference(first: Sides, second: Sides, paired: bool, among: int = 1) -> Estimate:
    """One impact minus another, each given as `impact`'s arguments.

    The interval is put together from their two (Zou and Donner's MOVER), which keeps their shapes.
    """
    (drop, lead), (other_drop, other_lead) = _drop_and_lead(*first), _drop_and_lead(*second)
    one, low, high = _fieller(drop, lead, among)
    other, least, most = _fieller(other_drop, other_lead, among)
    correlation = 0.0
    if paired:
        x, y = drop - one * lead, other_drop - other * other_lead
        correlation = _covariance(x, y, 0) / math.sqrt(_covariance(x, x, 1) * _covariance(y, y, 1))

    def joint(p: float, q: float) -> float:
        return (
            math.inf if math.inf in (p, q) else math.sqrt(p * p + q * q - 2 * correlation * p * q)
        )

    below, above = joint(one - low, most - other), joint(high - one, other - least)
    value = one - other
    return Estimate.within(value, value - below, value + above, RATIO.of_differences)


def _drop_and_lead(
    original: ArrayLike, ablated: ArrayLike, chance: ArrayLike
) -> tuple[Floats, Floats]:
    scores = np.asarray(original, dtype=np.float64)
    return scores - np.asarray(ablated), scores - np.asarray(chance)


def _covariance(x: Floats, y: Floats, padding: float) -> float:
    """Of the two means, with half a row added at each extreme, so that agreement is not certainty.

    `padding` is what those half rows bring to the sum of products.
    """
    return float((x - x.mean()) @ (y - y.mean()) + padding) / (len(x) * max(len(x) - 1, 1))
