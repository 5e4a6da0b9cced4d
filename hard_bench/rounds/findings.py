"""What the rounds' figures show, in words. A verdict is given only where it exceeds noise."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from hard_bench.progress import counted, named
from hard_bench.records.rounds import NoiseFinder, RoundsRecord
from hard_bench.records.splits import RoundSettings
from hard_bench.results.estimates import Estimate
from hard_bench.results.tables import Json
from hard_bench.rounds.figures import (
    Beside,
    RoundFigures,
    Trends,
    round_figures,
    round_tables,
    trends,
)
from hard_bench.rounds.written import WritingFigures, writing_lines

UNCLEAR = "unclear"
# "Not clearly" would read as a finding, beside an interval that may lie far from 0.
_FROM_ONE_SEED = {
    "hardness": "One seed cannot tell whether hardness lasts.",
    "gap": "One seed cannot tell whether the rounds teach less than random rows.",
    "progress": "One seed cannot tell whether the models so far improve together.",
}


@dataclass(frozen=True)
class Conclusion:
    """One question about the rounds, with its verdict and the evidence."""

    topic: str
    verdict: str
    headline: str
    evidence: str


@dataclass(frozen=True)
class RoundsSummary:
    task: str
    version: int
    settings: RoundSettings
    chance: float
    noise_finder: NoiseFinder
    rounds: list[RoundFigures]
    trends: Trends
    findings: list[Conclusion]
    notes: list[str]

    @property
    def title(self) -> str:
        settings = self.settings
        sizes = f"{settings.k:,} per label, {counted(settings.seeds, 'seed')}"
        return f"{self.task}: rounds of {settings.model}, version {self.version}, {sizes}"

    @property
    def writing(self) -> list[str]:
        """How the tries against each round's model fared, a line for each kind of writer."""
        return writing_lines([row for each in self.rounds for row in each.writing])

    def to_dict(self) -> Json:
        return {"format_version": 1, **vars(self)}

    def to_text(self) -> str:
        parts = [self.title]
        parts += ["\n".join([t.to_text(star=True), *t.caption]) for t in round_tables(self.rounds)]
        notes = [*self.notes, "Figures are percentages, and * marks one that exceeds noise."]
        parts += [
            "\n".join(self.writing),
            "\n".join(f"{each.headline} {each.evidence}" for each in self.findings),
            "\n".join(notes),
        ]
        return "\n\n".join(filter(None, parts))


def summarize_rounds(record: RoundsRecord, writing: Sequence[WritingFigures] = ()) -> RoundsSummary:
    """The figures and conclusions of one version of the rounds."""
    rounds, changes = round_figures(record, writing), trends(record)
    chance, finder, later = 1 / len(record.basis.labels), record.rounds[-1].noise_finder, rounds[1:]
    findings = [
        _hardness({each.round: each.error for each in later if each.error}, changes.error),
        _gap(rounds[-1]),
        _progress(rounds[-1], changes.ensemble_error),
        _noise({r.round: r.suspected for r in later if r.suspected}, changes.suspected, finder),
    ]
    headlines = _FROM_ONE_SEED if record.settings.seeds == 1 else {}
    return RoundsSummary(
        task=record.task,
        version=record.version,
        settings=record.settings,
        chance=chance,
        noise_finder=finder,
        rounds=rounds,
        trends=changes,
        findings=[replace(f, headline=headlines.get(f.topic, f.headline)) for f in findings if f],
        notes=list(_notes(rounds, chance, record.settings, finder)),
    )


def _hardness(errors: dict[int, Beside], trend: Estimate | None) -> Conclusion | None:
    if not errors:
        return None
    last, signs = max(errors), [_sign(each.difference) for each in errors.values()]
    if signs[-1] < 0:
        verdict, headline = "reverses", f"Round {last} is easier than random rows."
    elif _sign(trend) < 0:
        state = f"but round {last} is still" if signs[-1] else f"and round {last} is not clearly"
        verdict, headline = "fades", f"Hardness fades, {state} harder than random rows."
    elif signs[-1] > 0:
        verdict, headline = "lasts", f"Hardness lasts to round {last}."
    else:
        verdict, headline = UNCLEAR, f"Round {last} is not clearly harder than random rows."
    return Conclusion("hardness", verdict, headline, f"The judges miss {_course(errors, trend)}")


def _gap(last: RoundFigures) -> Conclusion | None:
    if not (gap := last.accuracy.difference):
        return None
    verdict, headline = {
        1: ("harder", "The rounds teach less than as many random rows."),
        -1: ("better", "The rounds teach more than as many random rows."),
        0: (UNCLEAR, "The rounds teach neither clearly less nor clearly more than random rows."),
    }[gap.side_of(0)]
    evidence = (
        f"After round {last.round}, test accuracy is {last.accuracy.hard.value:.1%} against "
        f"{last.accuracy.random.value:.1%}, a gap of {gap} points."
    )
    return Conclusion("gap", verdict, headline, evidence)


def _progress(last: RoundFigures, overall: Estimate | None) -> Conclusion | None:
    if not (overall and (step := last.ensemble_change)):
        return None
    if step.side_of(0) < 0:
        verdict, headline = "improving", "The models so far still improve together."
    elif overall.side_of(0) > 0 or step.side_of(0) > 0:
        verdict, headline = "worsening", "The models so far have become worse together."
    elif overall.side_of(0) < 0:
        verdict = "improved"
        headline = "The models so far improved together, but not clearly in the last round."
    else:
        verdict, headline = UNCLEAR, "The models so far have not clearly improved together."
    evidence = f"Their ensemble's test error moved by {overall} points in all"
    if last.round > 1:
        evidence += f", and by {step} in round {last.round}"
    return Conclusion("progress", verdict, headline, f"{evidence}.")


def _noise(shares: dict[int, Beside], trend: Estimate | None, by: NoiseFinder) -> Conclusion | None:
    if not shares:
        return None
    if by.caveat:
        verdict, headline = UNCLEAR, "Label noise cannot be judged."
    elif _sign(trend):
        verdict = "rising" if _sign(trend) > 0 else "falling"
        headline = f"Suspected label noise is {verdict} over the rounds."
    elif rich := [n for n, each in shares.items() if _sign(each.difference) > 0]:
        verdict, headline = "high", f"Suspected label noise is above random in {_rounds(rich)}."
    else:
        verdict, headline = UNCLEAR, "No round has clearly more suspected label noise than random."
    evidence = f"Suspects are {_course(shares, trend)} The base rate is {by.base_rate:.1%}."
    return Conclusion("label_noise", verdict, headline, evidence)


def _course(shares: dict[int, Beside], trend: Estimate | None) -> str:
    first, last = min(shares), max(shares)
    text = f"{shares[last].hard.value:.1%} of round {last}, "
    text += f"and {shares[last].random.value:.1%} of as many random rows."
    return text + (f" Since round {first}: {trend} points." if trend else "")


def _notes(
    rounds: Sequence[RoundFigures], chance: float, settings: RoundSettings, finder: NoiseFinder
) -> Iterator[str]:
    if settings.seeds == 1:
        yield "One seed does not show the noise of training, so it gives no intervals or verdicts."
    starts = rounds[0].accuracy.hard, rounds[0].accuracy.random
    if any((each.value if each.low is None else each.low) <= chance for each in starts):
        yield (
            "The first models are not clearly above chance, so their errors may say little of "
            "hardness. Try a larger --k, more --epochs or another --learning-rate."
        )
    if below := [each.round for each in rounds if each.below_chance]:
        yield (
            f"After {_rounds(below)}, test accuracy is clearly below chance ({chance:.0%}): the "
            "hard rows teach the opposite rule."
        )
    if silent := {n for each in rounds for n in range(each.round) if n not in each.picked_by}:
        yield (
            f"The model of {_rounds(sorted(silent))} was below chance on the rows left, and had no "
            "say in picking: its errors are the easy rows."
        )
    for each in rounds:
        if short := each.short_labels:
            labels = named(list(map(repr, short)), "and")
            yield f"Round {each.round} took all that was left of {labels}, whether hard or not."
    if finder.caveat:
        yield finder.caveat


def _sign(difference: Estimate | None) -> int:
    return difference.side_of(0) if difference else 0


def _rounds(numbers: Sequence[int]) -> str:
    *others, last = map(str, numbers)
    return f"rounds {', '.join(others)} and {last}" if others else f"round {last}"
