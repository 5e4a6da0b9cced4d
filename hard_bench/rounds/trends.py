"""A version's rounds in figures. None rests on how a round's own pickers fare on it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from hard_bench.catalog import round_name
from hard_bench.records.rounds import Round, RoundsRecord, Sides, from_marks
from hard_bench.rounds.written import WritingFigures
from hard_bench.stats.gap import hardness_gap, share_interval
from hard_bench.stats.intervals import Estimate

Table = NDArray[np.bool_]


@dataclass(frozen=True)
class Difference(Estimate):
    """A difference between two rates, with its confidence interval."""

    exceeds_noise: bool
    # False with one seed: the interval then speaks of those trained models alone.
    covers_seeds: bool

    @classmethod
    def of(cls, first: Table, second: Table, *, paired: bool, trained: bool = True) -> Self:
        """`first` minus `second`. `trained` is False for marks that no training seed moves."""
        gap = hardness_gap(first, second, paired=paired, seeded_per_row=not trained)
        return cls(gap.gap, gap.low, gap.high, gap.exceeds_noise, gap.covers_seeds)

    @property
    def sign(self) -> int:
        """The sign of the difference, or 0 if it may be noise."""
        return int(np.sign(self.value)) if self.exceeds_noise and self.covers_seeds else 0


@dataclass(frozen=True)
class Beside:
    """A rate on the rounds' rows, beside the same rate on random rows."""

    hard: Estimate
    random: Estimate
    # Above 0 where the rounds are harder, or noisier, than random rows. Round 0 has none.
    difference: Difference | None


@dataclass(frozen=True)
class RoundFigures:
    round: int
    config: str
    model: str
    rows: int
    # Of those, how many each kind of writer wrote.
    written: dict[str, int]
    picked_by: tuple[int, ...]
    # Labels that had fewer than k rows left.
    short_labels: list[str]
    # On the test set, after training on all rounds so far. The difference is the hardness gap.
    accuracy: Beside
    below_chance: bool
    remaining_accuracy: float | None
    # The judges' error on the round's rows from the source, and the suspects among them.
    error: Beside | None
    suspected: Beside | None
    # The test error of all models so far together, and that minus the last round's.
    ensemble_error: Estimate
    ensemble_change: Difference | None
    # Of the tries against this round's model.
    writing: list[WritingFigures]


@dataclass(frozen=True)
class Trends:
    """How the figures changed over the rounds.

    The last round minus the first. For the ensemble, minus the random start.
    """

    error: Difference | None
    suspected: Difference | None
    ensemble_error: Difference | None


def round_figures(record: RoundsRecord, writing: Sequence[WritingFigures]) -> list[RoundFigures]:
    labels, k, found = record.basis.labels, record.settings.k, []
    for number, each in enumerate(record.rounds):
        hard, random = from_marks(each.tested.hard), from_marks(each.tested.random)
        gap = Difference.of(random, hard, paired=True) if number else None
        accuracy = Beside(_share(hard), _share(random), gap)
        found.append(
            RoundFigures(
                round=number,
                config=f"{record.task}_{round_name(number)}",
                model=each.model,
                rows=len(each.rows) + len(each.written),
                written=dict(Counter(row.writer_kind for row in each.written)),
                picked_by=each.picked_by,
                short_labels=[
                    n for n, left in zip(labels, each.available, strict=True) if left < k
                ],
                accuracy=accuracy,
                below_chance=len(hard) > 1 and accuracy.hard.high < 1 / len(labels),
                remaining_accuracy=each.remaining_accuracy,
                error=_beside(each.fooled, number, trained=True),
                suspected=_beside(each.suspected, number, trained=False),
                ensemble_error=_share(~from_marks(each.ensemble)),
                ensemble_change=_ensemble_change(record.rounds[number - 1], each)
                if number
                else None,
                writing=[row for row in writing if (row.round, row.model) == (number, each.model)],
            )
        )
    return found


def trends(record: RoundsRecord) -> Trends:
    start, *later = record.rounds
    return Trends(
        _last_minus_first([each.fooled for each in later], trained=True),
        _last_minus_first([each.suspected for each in later], trained=False),
        _ensemble_change(start, later[-1]) if later else None,
    )


def _share(table: Table) -> Estimate:
    return Estimate(float(table.mean()), *share_interval(table))


def _beside(sides: Sides | None, number: int, trained: bool) -> Beside | None:
    if sides is None:
        return None
    hard, random = from_marks(sides.hard), from_marks(sides.random)
    excess = Difference.of(hard, random, paired=False, trained=trained) if number else None
    return Beside(_share(hard), _share(random), excess)


def _ensemble_change(earlier: Round, later: Round) -> Difference:
    return Difference.of(from_marks(earlier.ensemble), from_marks(later.ensemble), paired=True)


def _last_minus_first(measured: Sequence[Sides | None], trained: bool) -> Difference | None:
    tables = [from_marks(sides.hard) for sides in measured if sides]
    if len(tables) < 2:
        return None
    return Difference.of(tables[-1], tables[0], paired=False, trained=trained)
