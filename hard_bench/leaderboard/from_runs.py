"""Sorts cells into boards, so that no two scores on one were made under different rules."""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import TypeVar

from hard_bench.experiments.results import split_order
from hard_bench.kinds import KINDS
from hard_bench.leaderboard.board import METRICS, Board, Entry, complete
from hard_bench.leaderboard.cells import BoardRules, Cell
from hard_bench.leaderboard.entrants import checkpoint_of, entrants
from hard_bench.progress import counted
from hard_bench.records.runs import FINETUNE
from hard_bench.selection import CONTROL, FULL, LEARNABLE

K = TypeVar("K", bound=Hashable)
Entrants = dict[str, list[Cell]]


@dataclass(frozen=True, eq=False)
class _RunBoard:
    """A board made from runs, with the rules and the cells behind it."""

    protocol: BoardRules
    selection: str
    shots: int | None
    version: int
    board: Board
    entrants: Entrants


def boards_of(cells: Iterable[Cell]) -> list[Board]:
    """Every board, with those that rank the most models first."""
    by_protocol = _grouped(cells, lambda cell: cell.protocol)
    found = [
        each
        for protocol in sorted(by_protocol, key=lambda p: (p.modality, p.prompted, str(p)))
        for shots, alike in _by_shots(by_protocol[protocol])
        for version, same in enumerate(_by_questions(alike), start=1)
        for each in _by_selection(protocol, shots, version, same)
    ]
    found.sort(key=_fullest_first)
    learnable = {task for each in found if each.selection == LEARNABLE for task in each.board.tasks}
    return [
        replace(_with_before(each, found), has_learnable=learnable.issuperset(each.board.tasks))
        for each in found
    ]


def _fullest_first(each: _RunBoard) -> tuple[int, ...]:
    board = each.board
    ranked = len(complete(board.entries, board.tasks))
    scores = sum(len(entry.scores) for entry in board.entries)
    return len(board.entries) == 1, -ranked, -scores, list(KINDS).index(each.protocol.modality)


def _grouped(cells: Iterable[Cell], key: Callable[[Cell], K]) -> dict[K, list[Cell]]:
    groups = defaultdict(list)
    for cell in cells:
        groups[key(cell)].append(cell)
    return dict(groups)


def _by_shots(cells: Sequence[Cell]) -> Iterator[tuple[int | None, list[Cell]]]:
    """Groups cells by their shots. None is the board where each task has its own default."""
    whole = [cell for cell in cells if cell.selection == FULL]
    cells = [cell for cell in cells if cell.selection != FULL]
    own = [cell for cell in cells if cell.default_shots]
    if mixed := len({cell.shots for cell in own}) > 1:
        yield None, own
    for shots, alike in sorted(_grouped(cells, lambda cell: cell.shots).items(), reverse=True):
        if not (mixed and all(cell.default_shots for cell in alike)):
            yield shots, alike
    if whole:
        yield None, whole


def _by_questions(cells: Sequence[Cell]) -> list[list[Cell]]:
    """Groups cells by the prompts and splits that they met, the commonest first."""
    versions: dict[int, list[Cell]] = defaultdict(list)
    for of_task in _grouped(cells, lambda cell: cell.task.name).values():
        ranked = sorted(
            _grouped(of_task, lambda cell: cell.questions).values(),
            key=lambda same: (len({c.model for c in same}), max(c.time for c in same)),
            reverse=True,
        )
        for index, same in enumerate(ranked):
            versions[index] += same
    return list(versions.values())


def _by_selection(
    protocol: BoardRules, shots: int | None, version: int, cells: Sequence[Cell]
) -> Iterator[_RunBoard]:
    everyone = entrants(cells)

    def on(selection: str) -> Entrants:
        own = {n: [c for c in group if c.selection == selection] for n, group in everyone.items()}
        return {name: group for name, group in own.items() if group}

    selections = sorted({cell.selection for cell in cells}, key=split_order)
    for selection in sorted(selections, key=lambda each: (each == CONTROL, each != "loss")):
        own = on(selection)
        held = [cell for group in own.values() for cell in group]
        tasks = {cell.task.name: cell.task for cell in held}
        entries, unlike = _entries(own, len(tasks))
        board = Board(
            _title(protocol, selection, shots, version),
            tuple(sorted(tasks)),
            entries,
            setting={
                **protocol._asdict(),
                "method": _shared(cell.method for cell in held),
                "method_version": _shared(cell.method_version for cell in held),
                "selection": selection,
                "shots": shots,
            },
            chance={name: task.chance for name, task in tasks.items()},
            seeded_per_row=all(cell.draws_per_row for cell in cells),
            random=() if selection == CONTROL else _entries(on(CONTROL), len(tasks))[0],
            unlike=unlike,
            notes=_notes(held),
        )
        yield _RunBoard(protocol, selection, shots, version, board, own)


def _shared(values: Iterable[K]) -> K | None:
    first, *others = set(values)
    return None if others else first


def _notes(cells: Sequence[Cell]) -> tuple[str, ...]:
    tuned = [cell for cell in cells if cell.method == FINETUNE]
    recipes = {(cell.task.name, json.dumps(cell.settings, sort_keys=True)) for cell in tuned}
    if len(recipes) > len({cell.task.name for cell in tuned}):
        return ("The models' training settings differ.",)
    if len({"chat_template" in cell.settings for cell in cells}) > 1:
        return ("Only some of the models were prompted through a chat template.",)
    return ()


def _entries(own: Entrants, tasks: int) -> tuple[tuple[Entry, ...], tuple[str, ...]]:
    """The entries, and the metrics that were not measured alike for all that have every task."""
    whole = [group for group in own.values() if len(group) == tasks]
    unlike = [metric for metric in METRICS if len({_basis(group, metric) for group in whole}) > 1]
    entries = tuple(
        Entry(
            name,
            {cell.task.name: float(cell.correct.mean()) for cell in group},
            {cell.task.name: cell.correct for cell in group},
            {
                metric: fmean(values)
                for metric in METRICS
                if metric not in unlike
                and (values := [c.facts[metric].value for c in group if metric in c.facts])
            },
            group[0].learns,
        )
        for name, group in own.items()
    )
    return entries, tuple(unlike)


def _basis(group: Sequence[Cell], metric: str) -> frozenset[tuple[str, str]]:
    return frozenset((c.task.name, c.facts[metric].basis) for c in group if metric in c.facts)


def _title(protocol: BoardRules, selection: str, shots: int | None, version: int) -> str:
    splits = f"{selection} splits"
    size = "each task's own shots" if shots is None else counted(shots, "shot")
    if protocol.selection_role == "test":
        splits = f"tested on {'random' if selection == CONTROL else 'the hardest'} rows"
    parts = [
        KINDS[protocol.modality].title,
        "the whole training set" if selection == FULL else f"{splits}, {size}",
        "prompted" if protocol.prompted else "trained",
        f"{protocol.edition} edition",
        protocol.predictor and f"scored by {protocol.predictor}",
        protocol.limit and f"limit {protocol.limit:g}",
        protocol.wording and f"wording {protocol.wording}",
        version > 1 and f"other splits or prompts ({version})",
    ]
    return ", ".join(str(part) for part in parts if part)


def _with_before(after: _RunBoard, every: Sequence[_RunBoard]) -> Board:
    """Adds how the models did when only prompted, if several then got the very same training."""
    if after.protocol.prompted or after.protocol.selection_role != "train":
        return after.board
    tasks, shared = after.board.tasks, ("edition", "predictor", "selection_role")
    recipes = {
        name: json.dumps({cell.task.name: cell.settings for cell in group}, sort_keys=True)
        for name, group in after.entrants.items()
        if len(group) == len(tasks)
        and group[0].method == FINETUNE
        and group[0].settings.get("pretrained")
    }
    choices = [
        (entries, other)
        for other in every
        if other.protocol.prompted
        and other.selection == after.selection
        and all(getattr(other.protocol, key) == getattr(after.protocol, key) for key in shared)
        for recipe in dict.fromkeys(recipes.values())
        if len(entries := _prompted(other, after, [n for n in recipes if recipes[n] == recipe])) > 1
    ]
    if not choices:
        return after.board
    before, source = min(choices, key=lambda choice: (-len(choice[0]), _unusual(choice[1])))
    note = f"The scores before fine-tuning are from the board “{source.board.title}”."
    return replace(after.board, before=before, notes=(*after.board.notes, note))


def _unusual(each: _RunBoard) -> tuple[float, ...]:
    """A sort key that prefers all test rows, the usual prompts, then the fewest demonstrations."""
    limit, wording = each.protocol.limit, each.protocol.wording
    return bool(limit), bool(wording), each.version, math.inf if each.shots is None else each.shots


def _prompted(other: _RunBoard, after: _RunBoard, names: Sequence[str]) -> list[Entry]:
    """The trained models' scores when only prompted.

    A model that was prompted with two settings has no one score, and is left out.
    """
    models = {name: group[0].model for name, group in other.entrants.items()}
    counts = Counter(models.values())
    scores = {
        models[entry.name]: entry.scores
        for entry in other.board.entries
        if counts[models[entry.name]] == 1 and set(after.board.tasks) <= set(entry.scores)
    }
    trained = {name: after.entrants[name][0].model for name in names}
    found = {n: scores.get(m if m in counts else checkpoint_of(m)) for n, m in trained.items()}
    return [Entry(name, own) for name, own in found.items() if own]
