"""A workspace's boards, with what its runs say of each model's costs and of its fine-tuning."""

import math
import warnings
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean
from typing import get_args

from hard_bench.errors import HardBenchWarning
from hard_bench.experiments.current_runs import current_runs
from hard_bench.leaderboard.dynascore import METRICS
from hard_bench.models.presets import PRESETS
from hard_bench.progress import counted, say
from hard_bench.records.runs import PerturbationKind
from hard_bench.records.workspace import Workspace
from hard_bench.results.boards import Board, Entry
from hard_bench.results.methods import Method
from hard_bench.results.splits import SplitResult
from hard_bench.results.suites import boards_of, suites_of
from hard_bench.results.variations import variants_tried


def read_boards(workspace: Workspace, only: Sequence[str] = ()) -> list[Board]:
    """Every board of the runs that still count, with those that rank the most models first."""
    current = current_runs(workspace, only)
    for data in current.tasks:
        for note in data.notes:
            say(f"{data.name}: {note}")
    for reason, count in Counter(current.left_out.values()).items():
        message = f"Left off the boards: {counted(count, 'run')}. {reason}"
        warnings.warn(message, HardBenchWarning, stacklevel=1)
    boards = boards_of(suites_of(current.comparisons))
    return [_with_before(_with_facts(board), boards) for board in boards]


def _with_facts(board: Board) -> Board:
    """Gives each entry Dynascore's metrics, but for those that were not measured alike for all."""
    values: dict[tuple[str, str], list[float]] = defaultdict(list)
    bases: dict[tuple[str, str], set[tuple[str, str]]] = defaultdict(set)
    for entry in board.entries:
        for task, result in entry.results.items():
            for metric, (value, basis) in _facts(result).items():
                values[entry.name, metric].append(value)
                bases[entry.name, metric].add((task, basis))
    unlike = tuple(
        m for m in METRICS if len({frozenset(bases[e.name, m]) for e in board.ranked}) > 1
    )
    alike = [metric for metric in METRICS if metric not in unlike]
    entries = tuple(
        replace(e, facts={m: fmean(values[e.name, m]) for m in alike if values[e.name, m]})
        for e in board.entries
    )
    return replace(board, entries=entries, unlike=unlike, notes=_notes(board))


def _facts(result: SplitResult) -> dict[str, tuple[float, str]]:
    """Each metric's value, with what must be equal for two values to compare."""
    costs = [cost for record in result.records if (cost := record.own_cost)]
    hardware = str(sorted({str(record.details.get("hardware")) for record in result.records}))
    recorded = {
        "throughput": [cost.test_rows_per_second for cost in costs if cost.test_rows_per_second],
        "memory": [cost.peak_memory_bytes / 1e6 for cost in costs if cost.peak_memory_bytes],
    }
    facts = {name: (fmean(values), hardware) for name, values in recorded.items() if values}
    for kind in get_args(PerturbationKind):
        if found := result.worst_cases.get(kind):
            facts[kind] = (
                found.accuracy.value,
                str(sorted(variants_tried(result.comparison, kind).items())),
            )
    return facts


def _methods(entry: Entry) -> dict[str, Method]:
    return {task: result.comparison.method for task, result in entry.results.items()}


def _notes(board: Board) -> tuple[str, ...]:
    every = [pair for entry in board.entries for pair in _methods(entry).items()]
    recipes = {(task, method.settings) for task, method in every if method.is_fine_tuned}
    if len(recipes) > len({task for task, _ in recipes}):
        return ("The models' training settings differ.",)
    if len({"chat_template" in method.facts for _, method in every}) > 1:
        return ("Only some of the models were prompted through a chat template.",)
    return ()


def _with_before(after: Board, every: Sequence[Board]) -> Board:
    """Adds how the models did when only prompted, if several then got the very same training."""
    by_recipe = defaultdict(list)
    for entry in after.ranked:
        methods = _methods(entry)
        if all(each.is_fine_tuned and each.facts.get("pretrained") for each in methods.values()):
            by_recipe[tuple(methods[task].settings for task in after.tasks)].append(entry)
    choices = [
        (entries, other)
        for other in every
        if other.selection == after.selection and set(after.tasks) <= set(other.tasks)
        if all(_is_prompted_twin(other, after, task) for task in after.tasks)
        for alike in by_recipe.values()
        if len(entries := _prompted(other, alike)) > 1
    ]
    if not choices:
        return after
    before, source = min(choices, key=lambda choice: (-len(choice[0]), _unusual(choice[1])))
    note = f"The scores before fine-tuning are from the board “{source.title}”."
    return replace(after, before=before, notes=(*after.notes, note))


def _is_prompted_twin(other: Board, after: Board, task: str) -> bool:
    prompted, trained = other.settings[task], after.settings[task]
    return prompted.is_prompted and prompted.is_paired and prompted.scoring == trained.scoring


def _unusual(board: Board) -> tuple[float, ...]:
    """A sort key that prefers all test rows, the usual prompts, then the fewest demonstrations."""
    first, shots = board.settings[board.tasks[0]], {each.shots for each in board.settings.values()}
    fewest = math.inf if len(shots) > 1 else first.shots or 0
    return bool(first.limit), first.wording, board.version, fewest


def _prompted(other: Board, trained: Sequence[Entry]) -> list[Entry]:
    """The trained models' scores when only prompted.

    A model that was prompted with two settings has no one score, and is left out.
    """
    by_model = defaultdict(list)
    for entry in other.entries:
        by_model[entry.model].append(entry.scores)
    found = []
    for entry in trained:
        # The harness knows a preset by its checkpoint: `roberta-base` for `roberta`.
        preset = PRESETS.get(entry.model)
        scores = by_model[entry.model] or by_model[preset.checkpoint if preset else entry.model]
        if len(scores) == 1 and set(entry.scores) <= set(scores[0]):
            found.append(Entry(entry.name, scores[0]))
    return found
