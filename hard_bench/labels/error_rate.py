"""How many of a split's labels are wrong, from verdicts on some or all of its rows."""

from typing import cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hard_bench.records.splits import ErrorRate
from hard_bench.records.verdicts import ReviewerKind
from hard_bench.results.estimates import SHARE, Estimate, Floats, Z

# A shorter run of judged rows arises by chance when the suspects are checked first.
LEAST_SAMPLE = 20
# The mark of a tie in which somebody said "wrong". An interval allows for either outcome.
DISPUTED = 0.5

Marks = NDArray[np.float64]


def error_rate(people: Marks, model: Marks) -> ErrorRate | None:
    """Both have a split's rows in a fixed random order: 1 is wrong, 0 is not, NaN is unjudged.

    Rows are mostly checked suspects first, so their share of wrong ones is no estimate. Only the
    rows before the first unjudged one are a random sample.
    """
    judge: ReviewerKind = "model" if np.isnan(people).all() else "person"
    marks = people if judge == "person" else model
    unjudged = np.isnan(marks)
    if unjudged.all():
        return None
    if not unjudged.any():
        return _from_sample(marks, "all rows", judge)
    least, most = float(np.mean(marks == 1)), float(np.mean(marks != 0))
    sample = marks[: unjudged.argmax()]
    if len(sample) >= LEAST_SAMPLE:
        found = (
            _from_sample(sample, "random sample", judge)
            if np.isnan(model).any()
            else _with_model(sample, model)
        )
        if found.high - found.low < most - least and found.low < most and least < found.high:
            # A sample can show fewer wrong labels than were found outside it.
            figures = found.model_dump(include={"estimate", "low", "high"})
            return found.model_copy(
                update={name: min(max(value, least), most) for name, value in figures.items()}
            )
    rows = int((~unjudged).sum())
    return ErrorRate(estimate=None, low=least, high=most, method="bounds", judge=judge, rows=rows)


def wilson_interval(hits: float, rows: int) -> tuple[float, float]:
    """The interval that split records store, and that `verify` must find again exactly."""
    centre = (hits + Z**2 / 2) / (rows + Z**2)
    reach = Z * np.sqrt(hits * (rows - hits) / rows + Z**2 / 4) / (rows + Z**2)
    return max(float(centre - reach), 0.0), min(float(centre + reach), 1.0)


def _with_model(sample: Marks, model: Marks) -> ErrorRate:
    rows = len(sample)
    ends = [
        ppi_rate(wrong, model[:rows] == 1, model[rows:] == 1) for wrong in (sample == 1, sample > 0)
    ]
    return ErrorRate(
        estimate=(ends[0].value + ends[1].value) / 2,
        low=min(cast(float, end.low) for end in ends),
        high=max(cast(float, end.high) for end in ends),
        method="prediction-powered",
        judge="person",
        rows=rows,
    )


def _from_sample(sample: Marks, method: str, judge: ReviewerKind) -> ErrorRate:
    low, _ = wilson_interval(int((sample == 1).sum()), len(sample))
    _, high = wilson_interval(int((sample > 0).sum()), len(sample))
    estimate = float(sample.mean())
    return ErrorRate(
        estimate=estimate, low=low, high=high, method=method, judge=judge, rows=len(sample)
    )


def ppi_mean(people: ArrayLike, model: ArrayLike, model_elsewhere: ArrayLike) -> Estimate:
    """Prediction-powered inference (PPI++), with its normal interval, as published.

    The mean comes from a model's answers on all rows, and people's answers take out its bias.
    `people` and `model` answer the same rows, which must be a random sample. `model_elsewhere`
    answers all the other rows, and may be empty.
    """
    sampled, judged, others = (np.asarray(each, float) for each in (people, model, model_elsewhere))
    value, margin = _estimate(sampled, judged, others, _best_weight(sampled, judged, others))
    return Estimate(value, value - margin, value + margin)


def ppi_rate(people: ArrayLike, model: ArrayLike, model_elsewhere: ArrayLike) -> Estimate:
    """`ppi_mean` for answers of True or False, with an interval that holds in small samples.

    The normal interval shrinks to nothing when a sample happens to show no error, or no mistake
    of the model's. So the interval is that of the sample plus one row of each of the four kinds.
    At weight 0 this is the "plus four" interval of Agresti and Coull.
    """
    sampled, judged, others = (np.asarray(each, float) for each in (people, model, model_elsewhere))
    weight = _best_weight(sampled, judged, others)
    value = min(max(_estimate(sampled, judged, others, weight)[0], 0.0), 1.0)
    sampled, judged = np.append(sampled, [0, 0, 1, 1]), np.append(judged, [0, 1, 0, 1])
    centre, margin = _estimate(sampled, judged, others, weight)
    return Estimate.within(value, centre - margin, centre + margin, SHARE)


def _estimate(people: Floats, model: Floats, others: Floats, weight: float) -> tuple[float, float]:
    """The mean, and the half-width of its normal interval."""
    residual = people - weight * model
    value, variance = residual.mean(), residual.var() / len(people)
    if weight:
        value += weight * others.mean()
        variance += weight**2 * others.var() / len(others)
    return float(value), float(Z * np.sqrt(variance))


def _best_weight(people: Floats, model: Floats, others: Floats) -> float:
    """How far the model is relied on (λ). At 0 the estimate is the people's own mean."""
    if not len(others) or not (spread := np.append(model, others).var(ddof=1)):
        return 0.0
    covariance = np.mean((people - people.mean()) * (model - model.mean()))
    return float(np.clip(covariance / ((1 + len(people) / len(others)) * spread), 0, 1))
