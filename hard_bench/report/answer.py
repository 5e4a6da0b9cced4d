"""The report's opening: which method holds up best, by how much, and what to do next."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from hard_bench.progress import counted, named
from hard_bench.report.commands import ReportCommands
from hard_bench.report.parts import NOT_MEASURED, Part
from hard_bench.results.boards import Board, RankingCheck
from hard_bench.results.estimates import SHARE, Estimate, Unit
from hard_bench.results.method_table import MethodTable
from hard_bench.results.methods import task_title
from hard_bench.results.splits import SplitResult, outcome_name, split_results
from hard_bench.results.suites import boards_of, single_task_suites, suites_of
from hard_bench.results.tables import Json


@dataclass(frozen=True)
class Advice:
    text: str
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
        sides = [gap.side_of(0) for gap in gaps if gap.has_interval]
        return cls(
            len(gaps), sides.count(1), sides.count(-1), sides.count(0), len(gaps) - len(sides)
        )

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
    # The part on the gap of each result, which says what that gap lacks.
    gap_parts: Sequence[Part] = ()
    # What else was measured, by its name, in a sentence. It leads where there is no gap.
    others: Mapping[str, str] | None = None

    @cached_property
    def gaps(self) -> list[tuple[SplitResult, Estimate]]:
        """Each hard training set's gap at every size: in accuracy, or failing that, in loss."""
        found = [
            (each, each.gap)
            for each in split_results(self.methods.comparisons)
            # A prompt without demonstrations is the same on both sides.
            if each.selection.is_hard and each.gap and each.comparison.setting.shots
            if each.comparison.setting.is_paired
        ]
        return [pair for pair in found if pair[1].unit.higher_is_better] or found

    @cached_property
    def tally(self) -> Tally:
        return Tally.of([gap for _, gap in self.gaps])

    @property
    def largest(self) -> tuple[SplitResult, Estimate]:
        """The largest gap that exceeds noise, or if none does, the largest."""
        return max(self.gaps, key=lambda pair: (pair[1].side_of(0) > 0, pair[1].value))

    @cached_property
    def board(self) -> Board | None:
        """The leaderboard's first board, if it ranks methods on a hard split.

        If no two methods share all their tasks, it is the board of one task.
        """
        comparisons = [
            c for c in self.methods.comparisons if c.setting.is_paired and c.setting.shots
        ]
        for suites in (suites_of, single_task_suites):
            for board in boards_of(suites(comparisons)):
                if board.verdict and board.check:
                    return board
        return None

    @cached_property
    def warning(self) -> Advice | None:
        """The gravest of the splits that cannot rank, with one command for all their tasks."""
        checks: Sequence[RankingCheck] = self.methods.rankings
        failed = [check for check in checks if check.is_misleading]
        if not (failed := failed or [check for check in checks if check.is_within_noise]):
            return None
        text = str(max(failed, key=lambda check: (check.is_inverted, check.models)).problem())
        if len(failed) > 1:
            text += f" In all, {len(failed)} hard splits have such a problem."
        tasks = dict.fromkeys(
            task for each in failed if each.needs_learnable for task in each.tasks
        )
        return Advice(text, self.commands.learnable(list(tasks)))

    @cached_property
    def next(self) -> Advice | None:
        """The one thing that would add most to these results."""
        if not self.methods.comparisons:
            return None
        if self.warning and self.warning.command:
            advice = "Build the learnable split, and run the same methods on it."
            return Advice(advice, self.warning.command)
        for part in self.gap_parts:
            if part.status == NOT_MEASURED:
                return Advice(
                    "Run both a hard split and the random one, to get a gap.", part.command
                )
            if part.rest:
                advice = "Train with more seeds, to tell differences from noise."
                return Advice(advice, part.rest.command)
        if not (self.board and self.board.verdict):
            advice = "Run a second method on the same splits, to have something to compare with."
            return Advice(advice, self.commands.baseline(self.methods.comparisons))
        if not self.board.verdict.winner:
            return Advice("Add seeds or tasks, which may tell the leading methods apart.")
        return Advice("Export the tables and plots.", self.commands.export())

    @property
    def headline(self) -> str:
        """The finding in one sentence, without its full stop."""
        if self.board and (verdict := self.board.verdict):
            first, second, *_ = self.board.ranked
            if verdict.objection:
                return "These hard splits cannot tell which method holds up best"
            if verdict.winner:
                lead = f"{_amount(self.board.lead(first, second))} ahead of {second.name}"
                return f"On hard examples, {verdict.winner} holds up best, {lead}"
            return f"On hard examples, {verdict.sentence()}"
        if not self.gaps:
            if self.others:
                return f"Only {' and '.join(self.others)} have been measured so far"
            return "No gap between random and hard training rows has been measured yet"
        result, gap = self.largest
        harm = "lower accuracy" if gap.unit.higher_is_better else "raise the test loss"
        if not self.tally.worse:
            return self.tally.finding(harm).removesuffix(".")
        size = f"up to {_amount(gap)}" if len(self.gaps) > 1 else _amount(gap)
        if gap.unit.higher_is_better:
            return f"Training on hard examples cost {result.comparison.name} {size} of accuracy"
        return f"Training on hard examples raised the test loss by {size}"

    @property
    def summary(self) -> list[str]:
        """The paragraphs that back the headline with figures."""
        rest = self._of_gaps() if self.gaps else " ".join((self.others or {}).values())
        return list(filter(None, [self._of_ranking(), rest]))

    def to_text(self) -> str:
        lines: list[str | None] = []
        if self.warning:
            lines.append(self.warning.text)
            if self.warning.command:
                lines.append(f"To rank models, use the learnable split: {self.warning.command}")
        lines += [f"{self.headline}.", *self.summary]
        if self.next:
            lines += [f"What to do next: {self.next.text}", self.next.command]
        return "\n".join(filter(None, lines))

    def to_dict(self) -> Json:
        figures: Json = {
            "headline": self.headline,
            **vars(self.tally),
            "largest": None,
            "best": None,
        }
        if self.gaps:
            result, gap = self.largest
            setting, split = result.comparison.setting, result.selection.title
            place = {"task": setting.task, "method": result.comparison.name, "shots": setting.shots}
            figures["largest"] = {**place, "split": split, "gap": gap.value}
        if (board := self.board) and board.verdict and board.selection:
            first, second, *_ = board.ranked
            outcome = outcome_name(board.settings[board.tasks[0]])
            figures["best"] = {
                "heading": board.title,
                "tasks": board.tasks,
                "split": board.selection.title,
                "can_rank": not board.verdict.objection,
                **board.verdict.to_dict(),
                "method": first.name,
                outcome: board.means[first.name],
                "next": second.name,
                f"next_{outcome}": board.means[second.name],
                "lead": board.lead(first, second),
            }
        advice = self.next and {"advice": self.next.text, "command": self.next.command}
        return figures | {"warning": self.warning, "next": advice}

    def _of_ranking(self) -> str:
        board = self.board
        if not (board and board.verdict and board.selection and board.check):
            return ""
        count, setting = len(board.tasks), board.settings[board.tasks[0]]
        place = task_title(setting.task) if count == 1 else f"the mean of {count} tasks"
        if len({each.shots for each in board.settings.values()}) == 1:
            place += f" at {counted(setting.shots or 0, 'shot')}"
        place = f"With the {board.selection.title} split on {place}"
        if board.verdict.objection:
            return f"{place}, {board.verdict.objection}."
        first, second, *_ = board.ranked
        scores = [_score(board.means[each.name], setting.unit) for each in (first, second)]
        sentences = [
            f"{place}, {first.name} scored {scores[0]} and {second.name}, the next best, "
            f"{scores[1]}."
        ]
        # The way round that the table of methods has it.
        pair = (second, first) if first.name == self.methods.baseline else (first, second)
        if (lead := board.lead(*pair)).has_interval:
            sentences.append(
                f"{pair[0].name} minus {pair[1].name} is {lead.value_text}, with a 95% interval of "
                f"{lead.interval_text}."
            )
        if lead.exceeds_noise and second.name in board.verdict.rivals:
            sentences.append(
                "That does not settle the order, once all the comparisons are allowed for, and "
                "any task on which every method only guesses."
            )
        # The warning names one split only, and never a mean over tasks.
        reversal = board.check.reversal()
        if reversal and not (self.warning and reversal in self.warning.text):
            sentences.append(reversal)
        return " ".join(sentences)

    def _of_gaps(self) -> str:
        (result, gap), total, sentences = self.largest, len(self.gaps), []
        comparison = result.comparison
        if total > 1:
            shots = sorted({each.comparison.setting.shots or 0 for each, _ in self.gaps})
            sizes = [f"{each:,}" for each in shots]
            size = f"{sizes[0]} to {sizes[-1]}" if len(sizes) > 3 else named(sizes, "and")
            sentences.append(
                f"There are {total} comparisons of hard with random training examples, at {size} "
                f"{'shot' if shots == [1] else 'shots'}."
            )
            outcomes = {
                "the hard examples did worse beyond noise": self.tally.worse,
                "the hard examples did better beyond noise": self.tally.better,
                "the difference was within noise": self.tally.within_noise,
                "there were too few seeds to judge": self.tally.one_seed,
            }
            for outcome, count in outcomes.items():
                if count:
                    sentences.append(f"In {'all' if count == total else count} of them, {outcome}.")
        setting, control = comparison.setting, result.selection.control
        assert control
        place = f"{task_title(setting.task)} at {counted(setting.shots or 0, 'shot')}"
        is_largest = gap.value == max(each.value for _, each in self.gaps)
        start = f"The largest gap{'' if is_largest else ' beyond noise'} was on {place}:"
        random, hard = (
            _score(comparison.outcomes(s).mean, setting.unit) for s in (control, result.selection)
        )
        sentences.append(
            f"{start if total > 1 else f'On {place},'} {comparison.name} scored {random} from "
            f"random examples and {hard} from the {result.selection.title} split."
        )
        return " ".join(sentences)


def _score(value: float, unit: Unit) -> str:
    return f"{unit.text(value)}%" if unit == SHARE else f"a loss of {unit.text(value)}"


def _amount(difference: Estimate) -> str:
    """A difference's size, without its sign."""
    size = difference.value_text.lstrip("+-")
    return f"{size} points" if difference.unit.higher_is_better else size
