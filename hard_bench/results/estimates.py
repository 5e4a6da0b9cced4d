"""A figure with its 95% confidence interval, and the one way to get it from outcomes.

An interval allows for two things that could have been otherwise: the test rows and the seeds. Each
has a margin by Student's t, and the two margins add in squares.
"""

import math
from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace
from statistics import NormalDist
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import stdtrit

CONFIDENCE = 0.95
# The half-width of a normal interval of that confidence, in standard errors.
Z = NormalDist().inv_cdf((1 + CONFIDENCE) / 2)
_Z_OF_POWER = NormalDist().inv_cdf(0.8)
MISSING = "–"
# Rows imagined at each end of a bounded scale, so that twenty rows that happen to agree do not read
# as certainty. These are the amounts of Agresti with Coull, with Caffo and with Min.
_PADDING_ALONE, _PADDING_UNPAIRED, _PADDING_PAIRED = 2.0, 1.0, 0.5

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Unit:
    """A kind of figure: how it is shown everywhere, and what is known of its values."""

    scale: float = 1
    # None gives three significant digits, but every digit of a larger whole part.
    decimals: int | None = None
    bounds: tuple[float, float] = (-math.inf, math.inf)
    higher_is_better: bool = True
    is_difference: bool = False

    @property
    def sign(self) -> int:
        """What a value is multiplied by, so that more is better."""
        return 1 if self.higher_is_better else -1

    @property
    def of_differences(self) -> "Unit":
        width = self.bounds[1] - self.bounds[0]
        return replace(self, bounds=(-width, width), is_difference=True)

    def text(self, value: float | None) -> str:
        if value is None:
            return MISSING
        shown, sign = self.scale * value, "+" if self.is_difference else ""
        if self.decimals is not None:
            return f"{shown:{sign}z.{self.decimals}f}"
        return f"{shown:{sign},.0f}" if abs(shown) >= 999.5 else f"{shown:{sign}z.3g}"


# A share of 1, shown in percent, and a difference of two, shown in points.
SHARE = Unit(scale=100, decimals=1, bounds=(0, 1))
POINTS = SHARE.of_differences
LOSS = Unit(decimals=3, bounds=(0, math.inf), higher_is_better=False)
RATIO = Unit(decimals=2)
NUMBER = Unit()


@dataclass(frozen=True)
class Estimate:
    """A value with its 95% confidence interval, if one can be given.

    One seed gives none, because it does not show how much training again would change.
    """

    value: float
    low: float | None = None
    high: float | None = None
    unit: Unit = SHARE

    @classmethod
    def within(cls, value: float, low: float, high: float, unit: Unit) -> Self:
        """The estimate whose interval holds its value and keeps to its scale, if it is finite."""
        if not (math.isfinite(low) and math.isfinite(high)):
            return cls(float(value), unit=unit)
        least, most = unit.bounds
        low, high = min(max(low, least), value), max(min(high, most), value)
        return cls(float(value), float(low), float(high), unit)

    @property
    def has_interval(self) -> bool:
        return self.low is not None

    def side_of(self, level: float = 0) -> int:
        """1 if the whole interval lies above the level, −1 if it lies below, and else 0."""
        if self.low is None or self.high is None:
            return 0
        return (self.low > level) - (self.high < level)

    @property
    def exceeds_noise(self) -> bool:
        """The one rule for a difference: it has an interval, and that leaves out 0."""
        return self.side_of(0) != 0

    @property
    def value_text(self) -> str:
        return self.unit.text(self.value)

    @property
    def interval_text(self) -> str:
        if self.low is None or self.high is None:
            return ""
        return f"({self._end_text(self.low)}, {self._end_text(self.high)})"

    def _end_text(self, end: float) -> str:
        """A difference that exceeds noise must not seem to reach 0 through rounding."""
        text = self.unit.text(end)
        if self.unit.is_difference and self.exceeds_noise and text == self.unit.text(0):
            return f"{self.unit.scale * end:+.1g}"
        return text

    def __neg__(self) -> "Estimate":
        """The difference taken the other way round."""
        if self.low is None or self.high is None:
            return Estimate(-self.value, unit=self.unit)
        return Estimate(-self.value, -self.high, -self.low, self.unit)

    def __str__(self) -> str:
        return f"{self.value_text} {self.interval_text}".rstrip()

    def to_dict(self) -> dict[str, Any]:
        fields: dict[str, Any] = {"value": self.value, "low": self.low, "high": self.high}
        if self.unit.is_difference:
            fields |= {"exceeds_noise": self.exceeds_noise, "covers_seeds": self.has_interval}
        return fields


@dataclass(frozen=True)
class Compared(Estimate):
    """An estimate for one split, with its difference from the random split's, if there is one."""

    gap: Estimate | None = None

    @classmethod
    def of(cls, own: Estimate, gap: Estimate | None) -> Self:
        return cls(own.value, own.low, own.high, own.unit, gap)

    def to_dict(self) -> dict[str, Any]:
        return {**super().to_dict(), "gap": self.gap and self.gap.to_dict()}


@dataclass(frozen=True, eq=False)
class Outcomes:
    """What one method scored on each test row of one task, with shape (seeds, rows)."""

    values: Floats
    unit: Unit = SHARE
    # False if another seed would move no two rows together: nothing was trained, or each row had
    # demonstrations of its own. The rows then show all the noise that there is.
    varies_with_seed: bool = True
    # What the values were rounded to. Rounded values can differ by one and the same amount by luck.
    step: float = 0
    # Its part in a mean over a group of tasks. Without one, the tasks count equally.
    weight: float | None = None

    @classmethod
    def fixed(cls, values: ArrayLike, unit: Unit = SHARE) -> Self:
        """Outcomes that no seed affects, such as whether each row names a group."""
        return cls(np.atleast_2d(np.asarray(values, dtype=np.float64)), unit, False)

    @property
    def by_row(self) -> Floats:
        return self.values.mean(axis=0, dtype=np.float64)

    @property
    def by_seed(self) -> Floats:
        return self.values.mean(axis=1, dtype=np.float64)

    @property
    def mean(self) -> float:
        return float(self.values.mean(dtype=np.float64))


# One task's outcomes, or several tasks'.
OnTasks = Outcomes | Sequence[Outcomes]


@dataclass(frozen=True)
class SeedNoise:
    """What the seeds of one or more methods say of a mean over other seeds."""

    # Of the mean over the seeds. It is infinite with one seed.
    variance: Any = 0.0
    # Seeds also differ by luck on single rows. The rows' own margin holds that part already.
    in_rows: Any = 0.0
    freedom: Any = math.inf

    @classmethod
    def of(cls, by_seed: Floats, in_rows: float) -> Self:
        seeds = len(by_seed)
        if seeds == 1:
            return cls(math.inf, 0.0, 1)
        return cls(by_seed.var(ddof=1) / seeds, in_rows, seeds - 1)

    def __add__(self, other: "SeedNoise") -> "SeedNoise":
        """The noise of a difference. Either may be an array, with a value for each method."""
        variance = np.add(self.variance, other.variance)
        with np.errstate(invalid="ignore"):
            welch = variance**2 / sum(np.square(n.variance) / n.freedom for n in (self, other))
        # With two or three seeds Welch's degrees of freedom are too hopeful, so one is taken off.
        freedom = np.fmax(welch - 1, np.minimum(self.freedom, other.freedom))
        return SeedNoise(variance, self.in_rows + other.in_rows, freedom)

    def margin(self, among: float = 1) -> Any:
        whole = critical_value(self.freedom, among) ** 2 * self.variance
        counted = critical_value(math.inf, among) ** 2 * self.in_rows
        return np.sqrt(np.maximum(whole - counted, 0))


def critical_value(freedom: ArrayLike, among: float = 1) -> Any:
    """Student's t, for intervals of which `among` must hold together (Bonferroni)."""
    return stdtrit(np.clip(freedom, 1, 1e9), 1 - (1 - CONFIDENCE) / 2 / among)


def mean_of(outcomes: OnTasks, among: float = 1) -> Estimate:
    """The mean outcome over seeds, rows and tasks."""
    tasks = _tasks(outcomes)
    unit = tasks[0].unit
    padding = _PADDING_PAIRED if unit.is_difference else _PADDING_ALONE
    centre, variance = _mean_over_rows(tasks, padding)
    margin = _margin(variance, tasks, _seed_noise(tasks), among)
    return Estimate.within(_value(tasks), centre - margin, centre + margin, unit)


def difference(first: OnTasks, second: OnTasks, paired: bool = True, among: float = 1) -> Estimate:
    """The mean outcome of `first` minus that of `second`. They may differ in their seeds.

    `paired` says that column i is the same test row on both sides.
    """
    ours, theirs = _tasks(first), _tasks(second)
    if paired:
        centres, margins = paired_leads([ours, theirs], among)
        centre, margin = centres[0, 1], margins[0, 1]
    else:
        above, below = (_mean_over_rows(side, _PADDING_UNPAIRED) for side in (ours, theirs))
        seeds = _seed_noise(ours) + _seed_noise(theirs)
        centre = above[0] - below[0]
        margin = _margin(above[1] + below[1], [*ours, *theirs], seeds, among)
    value = _value(ours) - _value(theirs)
    return Estimate.within(value, centre - margin, centre + margin, ours[0].unit.of_differences)


def paired_leads(methods: Sequence[Sequence[Outcomes]], among: float = 1) -> tuple[Floats, Floats]:
    """The centre and the margin of the interval of each method's lead over each other one.

    Every method has the same tasks, and on each of them the same rows.
    """
    count, by_task = len(methods[0]), []
    for task in zip(*methods, strict=True):
        by_row = np.stack([each.by_row for each in task])
        means = by_row.mean(axis=1)
        products = (by_row - means[:, None]) @ (by_row - means[:, None]).T
        own = products.diagonal()
        squares = (own[:, None] + own - 2 * products).clip(min=0) + task[0].step ** 2
        unit, padding = task[0].unit.of_differences, _PADDING_PAIRED / count
        by_task.append(_padded(means[:, None] - means, squares, by_row.shape[1], unit, padding))
    centres, variances = _over_tasks(by_task, methods[0])
    noise = np.array([astuple(_seed_noise(each)) for each in methods]).T
    seeds = SeedNoise(*noise[:, :, None]) + SeedNoise(*noise[:, None, :])
    return centres, _margin(variances, methods[0], seeds, among)


def rows_needed(first: OnTasks, second: OnTasks) -> int | None:
    """With how many rows like these four tests in five would find their difference beyond noise.

    It takes the difference that was seen for the true one. None if there is none.
    """
    ours, theirs = _tasks(first), _tasks(second)
    leads = [own.by_row - other.by_row for own, other in zip(ours, theirs, strict=True)]
    # A task with one row shows no spread of its own.
    pooled = np.concatenate(leads).var()
    spreads = [lead.var(ddof=1) if len(lead) > 1 else pooled for lead in leads]
    by_task = [
        (lead.mean(), spread / len(lead)) for lead, spread in zip(leads, spreads, strict=True)
    ]
    lead, variance = _over_tasks(by_task, ours)
    if abs(lead) < 1e-10 or not variance:
        return None
    return math.ceil(sum(map(len, leads)) * variance * ((Z + _Z_OF_POWER) / lead) ** 2)


def means_by_seed(outcomes: OnTasks) -> Floats:
    """Each seed's mean over the tasks, for the seeds that all of them have."""
    tasks = _tasks(outcomes)
    seeds = min(len(task.values) for task in tasks)
    return np.average([task.by_seed[:seeds] for task in tasks], 0, _weights(tasks))


def _tasks(outcomes: OnTasks) -> Sequence[Outcomes]:
    return [outcomes] if isinstance(outcomes, Outcomes) else outcomes


def _value(tasks: Sequence[Outcomes]) -> float:
    return float(np.average([task.mean for task in tasks], weights=_weights(tasks)))


def _weights(tasks: Sequence[Outcomes]) -> Floats:
    return np.array([task.weight or 1.0 for task in tasks])


def _over_tasks(by_task: Sequence[tuple[Any, Any]], tasks: Sequence[Outcomes]) -> tuple[Any, Any]:
    """The mean of the tasks' means, and its variance from theirs."""
    weights = _weights(tasks)
    centre = sum(weight * mean for weight, (mean, _) in zip(weights, by_task, strict=True))
    variance = sum(weight**2 * own for weight, (_, own) in zip(weights, by_task, strict=True))
    return centre / weights.sum(), variance / weights.sum() ** 2


def _mean_over_rows(tasks: Sequence[Outcomes], padding: float) -> tuple[float, float]:
    """The centre of a mean's interval, and the variance that the choice of rows gives it."""
    by_task = []
    for task in tasks:
        rows = task.by_row
        squares = rows.var() * len(rows)
        by_task.append(_padded(task.mean, squares, len(rows), task.unit, padding / len(tasks)))
    return _over_tasks(by_task, tasks)


def _padded(mean: Any, squares: Any, rows: int, unit: Unit, padding: float) -> tuple[Any, Any]:
    """A mean and its variance, after `padding` rows are added at each end of a bounded scale."""
    least, most = unit.bounds
    if not math.isfinite(most - least):
        return mean, squares / (rows * (rows - 1)) if rows > 1 else squares + math.inf
    total = rows + 2 * padding
    centre = (rows * mean + padding * (least + most)) / total
    added = padding * ((least - centre) ** 2 + (most - centre) ** 2)
    return centre, (squares + rows * (mean - centre) ** 2 + added) / (total * (total - 1))


def _seed_noise(tasks: Sequence[Outcomes]) -> SeedNoise:
    """A seed counts as one draw over all the tasks, as in the deviation that tables show."""
    if not (varying := [task for task in tasks if task.varies_with_seed]):
        return SeedNoise()
    in_rows = 0.0
    for task in varying:
        seeds, rows = task.values.shape
        if seeds > 1 and rows > 1:
            luck = task.values - task.by_seed[:, None] - task.by_row + task.mean
            squares = np.sum(luck**2) * (task.weight or 1) ** 2
            in_rows += squares / ((seeds - 1) * (rows - 1) * seeds * rows)
    whole = _weights(tasks).sum()
    by_seed = means_by_seed(varying) * _weights(varying).sum() / whole
    return SeedNoise.of(by_seed, in_rows / whole**2)


def _margin(variance: Any, tasks: Sequence[Outcomes], seeds: SeedNoise, among: float) -> Any:
    rows = np.array([task.values.shape[1] for task in tasks])
    freedom = rows.min() - 1
    if tasks[0].weight:
        # A group may have many small tasks. This is Satterthwaite's rule, for rows of equal spread.
        parts = _weights(tasks) ** 2 / rows
        freedom = parts.sum() ** 2 / np.sum(parts**2 / np.maximum(rows - 1, 1))
    return np.hypot(critical_value(freedom, among) * np.sqrt(variance), seeds.margin(among))
