"""Sorts comparisons onto boards.

A suite is comparisons that were made under the same rules, with one setting for each task. Each of
its splits has a board, and any mean over tasks is a board's.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence

from hard_bench.grouping import grouped
from hard_bench.kinds import KINDS
from hard_bench.progress import counted
from hard_bench.records.runs import DEV
from hard_bench.results.boards import Board, Entry
from hard_bench.results.frame import Comparison
from hard_bench.results.methods import Setting
from hard_bench.results.splits import SplitResult
from hard_bench.selection import Selection

_Suite = Sequence[Comparison]


def boards_of(comparisons: Sequence[Comparison]) -> list[Board]:
    """The boards of every suite. A task counts once on each, by its first test set."""
    boards: list[Board] = []
    for alike in grouped(comparisons, _rules).values():
        tests = {task: min(c.setting.test for c in own) for task, own in _by_task(alike).items()}
        first = [each for each in alike if each.setting.test == tests[each.setting.task]]
        for sized in _by_shots(first):
            for version, suite in enumerate(_by_questions(sized), start=1):
                boards += _boards(suite, comparisons, version)
    return boards


def task_boards_of(comparisons: Sequence[Comparison]) -> dict[Setting, list[Board]]:
    """The boards of each setting alone."""
    suites = grouped(comparisons, lambda each: each.setting)
    return {setting: list(_boards(suite, comparisons)) for setting, suite in suites.items()}


def by_merit(boards: Iterable[Board]) -> list[Board]:
    """First come the hard splits that can rank, and of those the fullest."""

    def merit(board: Board) -> tuple[int, ...]:
        assert board.selection
        return (
            len(board.entries) > 1,
            len(board.ranked) > 1,
            bool(board.check) and board.setting.has_training_rows,
            bool(board.verdict and board.verdict.can_rank),
            len(board.ranked),
            sum(len(entry.scores) for entry in board.entries),
            board.selection.is_learnable,
            board.selection.is_default,
            board.setting.shots or 0,
        )

    return sorted(boards, key=merit, reverse=True)


def _boards(suite: _Suite, every: Sequence[Comparison], version: int = 1) -> Iterator[Board]:
    learnable = {each.setting.task for each in every for split in each.runs if split.is_learnable}
    for split in sorted({split for each in suite for split in each.runs}, key=lambda s: s.order):
        settings = {each.setting.task: each.setting for each in suite if split in each.runs}
        yield Board(
            _title(suite, split, version),
            tuple(settings),
            _entries(suite, split),
            chance={task: each.chance for task, each in settings.items() if each.chance},
            selection=split,
            settings=settings,
            version=version,
            random=_entries(suite, split.control) if split.control else (),
            has_learnable=learnable.issuperset(settings),
        )


def _entries(suite: _Suite, split: Selection) -> tuple[Entry, ...]:
    """Each method's results on one split, for the tasks on which it has any."""
    results: dict[str, dict[str, SplitResult]] = defaultdict(dict)
    for each in suite:
        if split in each.runs:
            results[each.name][each.setting.task] = SplitResult(each, split)
    return tuple(
        Entry(name, {task: each.outcomes.mean for task, each in own.items()}, own)
        for name, own in results.items()
    )


def _title(suite: _Suite, split: Selection, version: int) -> str:
    setting, scoring = suite[0].setting, suite[0].setting.scoring
    size = "each task's own shots" if _is_mixed(suite) else counted(setting.shots or 0, "shot")
    parts = [KINDS[setting.modality].title] if setting.modality in KINDS else []
    if split.is_whole_set:
        parts.append("the whole training set")
    elif split.is_tested_on:
        parts += [f"tested on {'random' if split.is_control else 'the hardest'} rows", size]
    else:
        parts += [f"{split.title} splits", size]
    parts += setting.prompt_marks or ["trained"]
    parts.append(str(scoring) if scoring.aside else f"{scoring.edition} edition")
    if version > 1:
        parts.append(f"other splits or prompts ({version})")
    return ", ".join(parts)


def _rules(comparison: Comparison) -> Hashable:
    """What every score of a suite shares, beside its shots."""
    setting, scoring = comparison.setting, comparison.setting.scoring
    scores = scoring.edition, scoring.predictor if scoring.aside else None
    # Demonstrations in a prompt cannot be set beside as many rows to train on.
    asked = *setting.prompt_marks, setting.is_paired, setting.test == DEV
    return setting.modality, setting.unit, scores, asked


def _by_task(suite: _Suite) -> dict[str, list[Comparison]]:
    return grouped(suite, lambda each: each.setting.task)


def _is_mixed(suite: _Suite) -> bool:
    return len({each.setting.shots for each in suite}) > 1


def _by_shots(comparisons: _Suite) -> list[list[Comparison]]:
    """Groups by shots. Tasks whose only or usual sizes differ are also taken together."""
    sizes = list(grouped(comparisons, lambda each: each.setting.shots).values())
    together = [each for each in comparisons if each.setting.shots is not None]
    if any(map(_is_mixed, _by_task(together).values())):
        together = [each for each in together if each.setting.has_usual_shots]
    if not _is_mixed(together):
        return sizes
    return [together, *(alike for alike in sizes if not set(alike) <= set(together))]


def _by_questions(comparisons: _Suite) -> list[list[Comparison]]:
    """Groups by the prompts and splits that were met: the commonest first, then the newest."""

    def use(alike: list[Comparison]) -> tuple[int, float]:
        times = (record.date.timestamp() for each in alike for record in each.records)
        return len({each.method.model for each in alike}), max(times, default=0)

    versions: dict[int, list[Comparison]] = defaultdict(list)
    for of_task in _by_task(comparisons).values():
        by_setting = grouped(of_task, lambda each: each.setting).values()
        for index, alike in enumerate(sorted(by_setting, key=use, reverse=True)):
            versions[index] += alike
    return list(versions.values())
