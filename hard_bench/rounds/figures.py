"""The rounds in figures, tables and plots. None rests on how a round's own pickers fare on it."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from hard_bench.catalog import round_name
from hard_bench.records.rounds import Round, RoundsRecord, Sides, from_marks
from hard_bench.results.estimates import Estimate, Outcomes, difference, mean_of
from hard_bench.results.plots import Plot
from hard_bench.results.tables import Cell, Number, Row, Table
from hard_bench.rounds.written import WritingFigures
from hard_bench.selection import CONTROL


@dataclass(frozen=True)
class Beside:
    """A rate on the rounds' rows, beside the same rate on random rows."""

    hard: Estimate
    random: Estimate
    # Above 0 where the rounds are harder, or noisier, than random rows. Round 0 has none.
    difference: Estimate | None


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
    # The judges' error on the round's rows from the source, and the suspects among them.
    error: Beside | None
    suspected: Beside | None
    # The test error of all models so far together, and that minus the last round's.
    ensemble_error: Estimate
    ensemble_change: Estimate | None
    # Of the tries against this round's model.
    writing: list[WritingFigures]


@dataclass(frozen=True)
class Trends:
    """How the figures changed over the rounds.

    The last round minus the first. For the ensemble, minus the random start.
    """

    error: Estimate | None
    suspected: Estimate | None
    ensemble_error: Estimate | None


def round_figures(record: RoundsRecord, writing: Sequence[WritingFigures]) -> list[RoundFigures]:
    labels, k, found = record.basis.labels, record.settings.k, []
    for number, each in enumerate(record.rounds):
        hard, random = _outcomes(each.tested.hard), _outcomes(each.tested.random)
        accuracy = Beside(
            mean_of(hard), mean_of(random), difference(random, hard) if number else None
        )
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
                below_chance=accuracy.hard.side_of(1 / len(labels)) < 0,
                error=_beside(each.fooled, number, trained=True),
                suspected=_beside(each.suspected, number, trained=False),
                ensemble_error=mean_of(Outcomes((~from_marks(each.ensemble)).astype(float))),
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


def round_tables(rounds: Sequence[RoundFigures]) -> list[Table]:
    """What each round's rows are like, and what training on the rounds so far gives."""

    def beside(title: str, figure: Beside | None, difference: str) -> dict[object, Cell]:
        if figure is None:
            return {}
        sides = {"rounds": Number(figure.hard.value), CONTROL: Number(figure.random.value)}
        return {
            (title, key): cell for key, cell in {**sides, difference: figure.difference}.items()
        }

    picked: list[Row] = [
        {"config": each.config, "rows": each.rows, "written": sum(each.written.values()) or None}
        | beside("error", each.error, "excess")
        | beside("suspects", each.suspected, "excess")
        for each in rounds
    ]
    taught: list[Row] = [
        {"trained up to": each.config, **beside("accuracy", each.accuracy, "gap")}
        | {("ensemble", "error"): Number(each.ensemble_error.value)}
        | {("ensemble", "change"): each.ensemble_change}
        for each in rounds
    ]
    of_rows = [
        "The error is the judges': models that picked none of the rows. An excess is the rounds' "
        "figure minus that of as many random rows. Round 0 is the random start.",
        "A suspect is a row that a linear model doubts. Some are hard, and rightly labelled.",
    ]
    of_tests = [
        "On the test set. The gap is random minus the rounds. The ensemble is all models so far."
    ]
    return [Table("rounds", picked, of_rows), Table("training on rounds", taught, of_tests)]


def round_plots(title: str, rounds: Sequence[RoundFigures], base_rate: float) -> list[Plot]:
    numbers = [each.round for each in rounds]

    def plot(name: str, series: Mapping[str, Mapping[int, Estimate]], level: float = 0) -> Plot:
        return Plot(
            title,
            "Round",
            f"{name} (%)",
            {side: list(points.items()) for side, points in series.items()},
            ticks=numbers[:: 1 + len(numbers) // 12],
            guide=[(at, Estimate(level)) for at in (0, numbers[-1])] if level else (),
            guide_name="base rate",
            subject=f"{title} {name}",
        )

    def sides(figure: str) -> dict[str, dict[int, Estimate]]:
        found = {each.round: own for each in rounds if (own := getattr(each, figure))}
        return {
            CONTROL: {n: f.random for n, f in found.items()},
            "rounds": {n: f.hard for n, f in found.items()},
        }

    return [
        plot("The judges' error", sides("error")),
        plot("Suspected label noise", sides("suspected"), base_rate),
        plot("Test accuracy", sides("accuracy")),
        plot("The ensemble's error", {"rounds": {r.round: r.ensemble_error for r in rounds}}),
    ]


def _outcomes(marks: tuple[str, ...], trained: bool = True) -> Outcomes:
    """`trained` is False for marks that no training seed moves."""
    return Outcomes(from_marks(marks).astype(float), varies_with_seed=trained)


def _beside(sides: Sides | None, number: int, trained: bool) -> Beside | None:
    if sides is None:
        return None
    hard, random = _outcomes(sides.hard, trained), _outcomes(sides.random, trained)
    excess = difference(hard, random, paired=False) if number else None
    return Beside(mean_of(hard), mean_of(random), excess)


def _ensemble_change(earlier: Round, later: Round) -> Estimate:
    return difference(_outcomes(earlier.ensemble), _outcomes(later.ensemble))


def _last_minus_first(measured: Sequence[Sides | None], trained: bool) -> Estimate | None:
    rounds = [_outcomes(sides.hard, trained) for sides in measured if sides]
    return difference(rounds[-1], rounds[0], paired=False) if len(rounds) > 1 else None
