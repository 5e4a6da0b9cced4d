"""Sorts comparisons into suites: one setting for each of several tasks, made under the same rules.

A mean over tasks, in a table or on a board, is always over a suite.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

from hard_bench.kinds import KINDS
from hard_bench.progress import counted
from hard_bench.records.runs import DEV
from hard_bench.results.boards import Board, Entry
from hard_bench.results.frame import Comparison
from hard_bench.results.methods import Setting, task_order
from hard_bench.results.splits import SplitResult
from hard_bench.selection import Selection

_Key = TypeVar("_Key", bound=Hashable)


@dataclass(frozen=True, eq=False)
class Suite:
    """Comparisons on one or more tasks, with one setting for each task."""

    comparisons: Sequence[Comparison]
    # Counts from 1, where the tasks were also asked with other splits or prompts.
    version: int = 1

    @property
    def settings(self) -> dict[str, Setting]:
        return {each.setting.task: each.setting for each in self.comparisons}

    @property
    def selections(self) -> list[Selection]:
        return sorted({s for each in self.comparisons for s in each.runs}, key=lambda s: s.order)

    @property
    def shots(self) -> int | None:
        """None if the tasks differ in their shots, or have their whole training sets."""
        first, *others = {setting.shots for setting in self.settings.values()}
        return None if others else first

    def entries(self, selection: Selection | None) -> tuple[Entry, ...]:
        """Each method's results on one split, for the tasks on which it has any."""
        results: dict[str, dict[str, SplitResult]] = defaultdict(dict)
        for each in self.comparisons:
            if selection and selection in each.runs:
                results[each.name][each.setting.task] = SplitResult(each, selection)
        return tuple(
            Entry(name, {task: each.outcomes.mean for task, each in own.items()}, own)
            for name, own in results.items()
        )

    def board(self, selection: Selection, learnable: Iterable[str] = ()) -> Board:
        """The board of one split. `learnable` names the tasks whose learnable split was run."""
        entries = self.entries(selection)
        tasks = tuple(sorted({task for each in entries for task in each.scores}, key=task_order))
        settings = {task: self.settings[task] for task in tasks}
        return Board(
            self._title(selection),
            tasks,
            entries,
            chance={task: each.chance for task, each in settings.items() if each.chance},
            selection=selection,
            settings=settings,
            version=self.version,
            random=self.entries(selection.control),
            has_learnable=set(learnable).issuperset(tasks),
        )

    def _title(self, selection: Selection) -> str:
        setting = self.comparisons[0].setting
        size = "each task's own shots" if self.shots is None else counted(self.shots, "shot")
        parts = [KINDS[setting.modality].title] if setting.modality in KINDS else []
        if selection.is_whole_set:
            parts.append("the whole training set")
        elif selection.is_tested_on:
            parts += [f"tested on {'random' if selection.is_control else 'the hardest'} rows", size]
        else:
            parts += [f"{selection.title} splits", size]
        parts += setting.prompt_marks or ["trained"]
        parts.append(
            str(setting.scoring) if setting.scoring.aside else f"{setting.scoring.edition} edition"
        )
        if self.version > 1:
            parts.append(f"other splits or prompts ({self.version})")
        return ", ".join(parts)


def suites_of(comparisons: Sequence[Comparison]) -> list[Suite]:
    """Every suite. A task counts once in each, by its first test set."""
    found = []
    for alike in _grouped(comparisons, _rules).values():
        tests = {task: min(c.setting.test for c in own) for task, own in _by_task(alike).items()}
        first = [each for each in alike if each.setting.test == tests[each.setting.task]]
        for sized in _by_shots(first):
            found += [
                Suite(own, number) for number, own in enumerate(_by_questions(sized), start=1)
            ]
    return found


def boards_of(suites: Sequence[Suite]) -> list[Board]:
    """Every split's board. First come the hard splits that can rank, and of those the fullest."""
    every = [each for suite in suites for each in suite.comparisons]
    learnable = {each.setting.task for each in every if any(s.is_learnable for s in each.runs)}

    def merit(board: Board) -> tuple[object, ...]:
        assert board.selection
        scores = sum(len(entry.scores) for entry in board.entries)
        can_rank = bool(board.verdict and not board.verdict.objection)
        split, setting = board.selection, board.settings[board.tasks[0]]
        is_hard = split.is_hard and setting.is_paired and setting.shots != 0
        use = len(board.entries) > 1, len(board.ranked) > 1, is_hard, can_rank
        return (
            *use,
            len(board.ranked),
            scores,
            split.is_learnable,
            split.is_default,
            setting.shots or 0,
        )

    boards = [suite.board(split, learnable) for suite in suites for split in suite.selections]
    return sorted(boards, key=merit, reverse=True)


def single_task_suites(comparisons: Iterable[Comparison]) -> list[Suite]:
    """A suite for each setting alone."""
    return [Suite(own) for own in _grouped(comparisons, lambda each: each.setting).values()]


def _rules(comparison: Comparison) -> Hashable:
    """What every score of a suite shares, beside its shots."""
    setting, scoring = comparison.setting, comparison.setting.scoring
    scores = scoring.edition, scoring.predictor if scoring.aside else None
    # Demonstrations in a prompt cannot be set beside as many rows to train on.
    asked = *setting.prompt_marks, setting.is_paired, setting.test == DEV
    return setting.modality, setting.unit, scores, asked


def _grouped(
    comparisons: Iterable[Comparison], key: Callable[[Comparison], _Key]
) -> dict[_Key, list[Comparison]]:
    groups = defaultdict(list)
    for each in comparisons:
        groups[key(each)].append(each)
    return groups


def _by_task(comparisons: Iterable[Comparison]) -> dict[str, list[Comparison]]:
    return _grouped(comparisons, lambda each: each.setting.task)


def _by_shots(comparisons: Sequence[Comparison]) -> Iterator[list[Comparison]]:
    """Groups by shots. Tasks whose only or usual sizes differ are also taken together."""
    sizes = _grouped(comparisons, lambda each: each.setting.shots)
    if whole := sizes.pop(None, None):
        yield whole
    few_shot = [each for own in sizes.values() for each in own]
    own = [each for each in few_shot if each.setting.has_usual_shots]
    if len({(each.setting.task, each.setting.shots) for each in few_shot}) == len(
        _by_task(few_shot)
    ):
        own = few_shot
    if is_mixed := len({each.setting.shots for each in own}) > 1:
        yield own
    yield from (alike for alike in sizes.values() if not (is_mixed and set(alike) <= set(own)))


def _by_questions(comparisons: Sequence[Comparison]) -> list[list[Comparison]]:
    """Groups by the prompts and splits that were met: the commonest first, then the newest."""

    def use(alike: list[Comparison]) -> tuple[int, float]:
        times = (record.date.timestamp() for each in alike for record in each.records)
        return len({each.method.model for each in alike}), max(times, default=0)

    versions: dict[int, list[Comparison]] = defaultdict(list)
    for of_task in _by_task(comparisons).values():
        by_setting = _grouped(of_task, lambda each: each.setting).values()
        for index, alike in enumerate(sorted(by_setting, key=use, reverse=True)):
            versions[index] += alike
    return list(versions.values())
