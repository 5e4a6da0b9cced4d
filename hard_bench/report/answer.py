"""The report's opening: which method holds up best, by how much, and what to do next."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain

from hard_bench.progress import counted
from hard_bench.report.commands import ReportCommands
from hard_bench.report.parts import Part
from hard_bench.results.boards import Board, RankingWarning, Verdict, ranking_warning
from hard_bench.results.estimates import SHARE, Estimate, Unit
from hard_bench.results.method_table import MethodTable
from hard_bench.results.methods import task_title
from hard_bench.results.splits import SplitResult, split_results
from hard_bench.results.suites import by_merit
from hard_bench.results.tables import Json


@dataclass(frozen=True)
class NextStep:
    advice: str
    command: str | None = None


@dataclass(frozen=True)
class Tally:
    """In how many comparisons the hard split did worse or better than random, beyond noise."""

    comparisons: int
    worse: int
    better: int
    within_noise: int
    one_seed: int

    @classmethod
    def of(cls, gaps: Sequence[Estimate]) -> "Tally":
        sides = [gap.side_of(0) if gap.has_interval else None for gap in gaps]
        return cls(len(gaps), sides.count(1), sides.count(-1), sides.count(0), sides.count(None))

    def finding(self, harm: str) -> str:
        """What hard examples did to one measure. `harm` is such as "raise calibration error"."""
        if self.worse:
            share = f"in {self.worse} of {counted(self.comparisons, 'comparison')}"
            return f"Training on hard examples did {harm} beyond noise, {share}."
        if self.one_seed < self.comparisons:
            return f"Training on hard examples did not {harm} beyond noise."
        return f"One seed cannot tell whether hard examples {harm}." if self.comparisons else ""


@dataclass(frozen=True, eq=False)
class Answer:
    """What the runs of a report add up to."""

    methods: MethodTable
    commands: ReportCommands
    # The parts that say what the gaps lack.
    gap_parts: Sequence[Part] = ()
    # What else was measured, by its name, in a sentence. It leads where there is no gap.
    others: Mapping[str, str] = field(default_factory=dict)

    @cached_property
    def gaps(self) -> dict[SplitResult, Estimate]:
        """Each hard training set's gap at every size: in accuracy, or failing that, in loss."""
        results = split_results(c for c in self.methods.comparisons if c.setting.has_training_rows)
        found = {each: each.gap for each in results if each.selection.is_hard and each.gap}
        return {each: gap for each, gap in found.items() if gap.unit.higher_is_better} or found

    @cached_property
    def telling_gaps(self) -> dict[SplitResult, Estimate]:
        """The gaps of methods that beat guessing on either side. The others had nothing to lose."""
        return {
            each: gap
            for each, gap in self.gaps.items()
            if each.beats_guessing() or each.control.beats_guessing()
        }

    @property
    def tally(self) -> Tally:
        return Tally.of(list(self.telling_gaps.values()))

    @property
    def largest(self) -> tuple[SplitResult, Estimate]:
        """The largest gap that exceeds noise, or if none does, the largest."""
        gaps = self.telling_gaps or self.gaps
        return max(gaps.items(), key=lambda pair: (pair[1].side_of(0) > 0, pair[1].value))

    @cached_property
    def ranking(self) -> tuple[Board, Verdict] | None:
        """The leaderboard's first board with its verdict, if it ranks methods on a hard split.

        If no two methods share all their tasks, it is the board of one task.
        """
        of_one_task = chain.from_iterable(self.methods.task_boards.values())
        for boards in (self.methods.boards, of_one_task):
            for board in by_merit(boards):
                if board.verdict and board.check and board.setting.has_training_rows:
                    return board, board.verdict
        return None

    @cached_property
    def warning(self) -> RankingWarning | None:
        return ranking_warning(self.methods.rankings, self.commands.learnable)

    @cached_property
    def next(self) -> NextStep | None:
        """The one thing that would add most to these results."""
        if not self.methods.comparisons:
            return None
        if self.warning and self.warning.command:
            advice = "Build the learnable split, and run the same methods on it."
            return NextStep(advice, self.warning.command)
        for part in self.gap_parts:
            if lack := part.lack:
                return NextStep(lack.reason, lack.command)
        if not self.ranking:
            advice = "Run a second method on the same splits, to have something to compare with."
            return NextStep(advice, self.commands.baseline(self.methods.comparisons[0]))
        board, verdict = self.ranking
        if not board.learned_tasks:
            advice = "Try a stronger model or more shots: none clearly learns from the hard split."
            return NextStep(advice)
        if not verdict.winner:
            return NextStep("Add seeds or tasks, which may tell the leading methods apart.")
        return NextStep("Export the tables and plots.", self.commands.export())

    @property
    def headline(self) -> str:
        """The finding in one sentence, without its full stop."""
        if self.ranking:
            return _ranking_headline(*self.ranking)
        if not self.gaps and self.others:
            return f"Only {' and '.join(self.others)} have been measured so far"
        if not self.gaps:
            return "No gap between random and hard training rows has been measured yet"
        if not self.telling_gaps:
            return "No method clearly beats guessing, even from random examples"
        result, gap = self.largest
        if gap.side_of(0) <= 0:
            harm = "lower accuracy" if gap.unit.higher_is_better else "raise the test loss"
            return self.tally.finding(harm).removesuffix(".")
        size = f"up to {_amount(gap)}" if len(self.gaps) > 1 else _amount(gap)
        if gap.unit.higher_is_better:
            return f"Training on hard examples cost {result.comparison.name} {size} of accuracy"
        return f"Training on hard examples raised the test loss by {size}"

    @property
    def summary(self) -> list[str]:
        """The paragraphs that back the headline with figures."""
        of_ranking = self._of_ranking(*self.ranking) if self.ranking else []
        rest = self._of_gaps() if self.gaps else list(self.others.values())
        return [" ".join(sentences) for sentences in (of_ranking, rest) if sentences]

    def to_text(self) -> str:
        lines = [self.warning, f"{self.headline}.", *self.summary]
        if self.next:
            lines += [f"What to do next: {self.next.advice}", self.next.command]
        return "\n".join(str(line) for line in lines if line)

    def to_dict(self) -> Json:
        best = None
        if self.ranking:
            board, verdict = self.ranking
            lead = board.lead(*board.ranked[:2])
            best = {"board": board.title, **vars(verdict), "means": board.means, "lead": lead}
        return {
            "headline": self.headline,
            **vars(self.tally),
            "comparisons": len(self.gaps),
            "guessing": len(self.gaps) - len(self.telling_gaps),
            "largest": self.largest[0] if self.gaps else None,
            "best": best,
            "warning": self.warning,
            "next": self.next,
        }

    def _of_ranking(self, board: Board, verdict: Verdict) -> list[str]:
        place = f"With the {board.split} split on {board.subject}"
        if board.shots:
            place += f" at {counted(board.shots, 'shot')}"
        first, second = board.ranked[:2]
        ahead, behind = (_score(board.means[each.name], board.unit) for each in (first, second))
        sentences = [f"{place}, {first.name} scored {ahead} and {second.name}, the next, {behind}."]
        if not verdict.can_rank:
            return [*sentences, f"{verdict.sentence}."]
        # The way round that the table of methods has it.
        one, other = (second, first) if first.name == self.methods.baseline else (first, second)
        lead = board.lead(one, other)
        if lead.has_interval:
            sentences.append(
                f"{one.name} minus {other.name} is {lead.value_text}, with a 95% interval of "
                f"{lead.interval_text}."
            )
        if lead.exceeds_noise and second.name in verdict.could_be_first:
            sentences.append(
                "That does not settle the order, once all the comparisons are allowed for, and "
                "any task on which every method only guesses."
            )
        # The warning is of single tasks, and never of a mean over several.
        if board.check and board.check.is_within_noise and len(board.tasks) > 1:
            sentences.append(next(board.check.problems()))
        return sentences

    def _of_gaps(self) -> list[str]:
        result, gap = self.largest
        setting, total = result.comparison.setting, len(self.gaps)
        place = f"{task_title(setting.task)} at {counted(setting.shots or 0, 'shot')}"
        scores = (
            f"{result.comparison.name} scored {_score(result.control.outcomes.mean, setting.unit)} "
            f"from random examples and {_score(result.outcomes.mean, setting.unit)} from the "
            f"{result.selection.title} split."
        )
        if total == 1:
            return [f"On {place}, {scores}"]
        sizes = sorted({each.comparison.setting.shots or 0 for each in self.gaps})
        start = f"{sizes[0]:,} to " if len(sizes) > 1 else ""
        sentences = [
            f"There are {total} comparisons of hard with random training examples, at "
            f"{start}{counted(sizes[-1], 'shot')}."
        ]
        tally = self.tally
        outcomes = {
            "the hard examples did worse beyond noise": tally.worse,
            "the hard examples did better beyond noise": tally.better,
            "the difference was within noise": tally.within_noise,
            "there were too few seeds to judge": tally.one_seed,
            "neither side clearly beat guessing": total - tally.comparisons,
        }
        for outcome, count in outcomes.items():
            if count:
                sentences.append(f"In {'all' if count == total else count} of them, {outcome}.")
        is_largest = gap.value == max(each.value for each in self.gaps.values())
        which = "gap" if is_largest else "gap that counts"
        return [*sentences, f"The largest {which} was on {place}: {scores}"]


def _ranking_headline(board: Board, verdict: Verdict) -> str:
    if not verdict.can_rank:
        return "These hard splits cannot tell which method holds up best"
    place = f"On hard examples of {board.subject}" if len(board.tasks) == 1 else "On hard examples"
    if not verdict.winner:
        return f"{place}, {verdict.sentence}"
    first, second = board.ranked[:2]
    lead = _amount(board.lead(first, second))
    return f"{place}, {verdict.winner} holds up best, {lead} ahead of {second.name}"


def _score(value: float, unit: Unit) -> str:
    return f"{unit.text(value)}%" if unit == SHARE else f"a loss of {unit.text(value)}"


def _amount(difference: Estimate) -> str:
    """A difference's size, without its sign."""
    size = difference.value_text.lstrip("+-")
    return f"{size} points" if difference.unit.higher_is_better else size
