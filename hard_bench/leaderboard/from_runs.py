"""A workspace's boards, with what its runs say of each model's costs and of its fine-tuning."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

from hard_bench.errors import warn
from hard_bench.experiments.current_runs import current_runs
from hard_bench.grouping import grouped
from hard_bench.leaderboard.dynascore import METRICS
from hard_bench.models.presets import PRESETS
from hard_bench.progress import counted, say
from hard_bench.records.workspace import Workspace
from hard_bench.results.boards import Board, Entry
from hard_bench.results.splits import SplitResult
from hard_bench.results.suites import boards_of, by_merit
from hard_bench.results.variations import variants_tried


def read_boards(workspace: Workspace, only: Sequence[str] = ()) -> list[Board]:
    """Every board of the runs that still count, with those that rank the most models first."""
    current = current_runs(workspace, only)
    for data in current.tasks:
        for note in data.notes:
            say(f"{data.name}: {note}")
    for reason, count in Counter(current.left_out.values()).items():
        warn(f"Left off the boards: {counted(count, 'run')}. {reason}")
    boards = by_merit(boards_of(current.comparisons))
    return [_with_before(_with_facts(board), boards) for board in boards]


def _with_facts(board: Board) -> Board:
    """Gives each entry Dynascore's metrics, but for those that were not measured alike for all."""
    measured = {e: [_facts(result) for result in e.results.values()] for e in board.entries}

    def basis(entry: Entry, metric: str) -> tuple[str, ...]:
        return tuple(own[metric][1] if metric in own else "" for own in measured[entry])

    unlike = tuple(m for m in METRICS if len({basis(entry, m) for entry in board.ranked}) > 1)
    entries = []
    for entry, by_task in measured.items():
        facts = {}
        for metric in set(METRICS) - set(unlike):
            if values := [own[metric][0] for own in by_task if metric in own]:
                facts[metric] = fmean(values)
        entries.append(replace(entry, facts=facts))
    return replace(board, entries=tuple(entries), unlike=unlike, notes=_notes(board))


def _facts(result: SplitResult) -> dict[str, tuple[float, str]]:
    """Each metric's value, with what must be equal for two values to compare."""
    costs = [cost for record in result.records if (cost := record.own_cost)]
    hardware = str(sorted({str(record.details.get("hardware")) for record in result.records}))
    recorded = {
        "throughput": [cost.test_rows_per_second for cost in costs if cost.test_rows_per_second],
        "memory": [cost.peak_memory_bytes / 1e6 for cost in costs if cost.peak_memory_bytes],
    }
    facts = {name: (fmean(values), hardware) for name, values in recorded.items() if values}
    for kind, found in result.worst_cases.items():
        versions = sorted(variants_tried(result.comparison, kind).items())
        facts[kind] = found.accuracy.value, str(versions)
    return facts


def _notes(board: Board) -> tuple[str, ...]:
    every = [result.comparison for entry in board.entries for result in entry.results.values()]
    recipes = {(c.setting.task, c.method.settings) for c in every if c.method.is_fine_tuned}
    if len(recipes) > len({task for task, _ in recipes}):
        return ("The models' training settings differ.",)
    if len({"chat_template" in c.method.facts for c in every if c.method.is_prompted}) > 1:
        return ("Only some of the models were prompted through a chat template.",)
    return ()


def _with_before(after: Board, every: Sequence[Board]) -> Board:
    """Adds how the models did when only prompted, if several then got the very same training."""
    by_recipe = defaultdict(list)
    for entry in after.ranked:
        if all(each.is_fine_tuned and each.facts.get("pretrained") for each in entry.methods):
            by_recipe[tuple(each.settings for each in entry.methods)].append(entry)
    choices = []
    for other in (board for board in every if _is_prompted_twin(board, after)):
        choices += [(_prompted(other, alike), other) for alike in by_recipe.values()]
    choices = [(entries, other) for entries, other in choices if len(entries) > 1]
    if not choices:
        return after
    before, source = min(choices, key=lambda choice: (-len(choice[0]), _unusual(choice[1])))
    note = f"The scores before fine-tuning are from the board “{source.title}”."
    return replace(after, before=before, notes=(*after.notes, note))


def _is_prompted_twin(other: Board, after: Board) -> bool:
    """Whether a board has the same split of the same tasks, as demonstrations."""
    scorings = {task: setting.scoring for task, setting in other.settings.items()}
    is_alike = all(scorings.get(task) == own.scoring for task, own in after.settings.items())
    is_prompted = other.setting.is_prompted and other.setting.is_paired
    return is_alike and is_prompted and other.selection == after.selection


def _unusual(board: Board) -> tuple[float, ...]:
    """A sort key that prefers all test rows, the usual prompts, then the fewest demonstrations."""
    shots = math.inf if board.shots is None else board.shots
    return bool(board.setting.limit), board.setting.wording, board.version, shots


def _prompted(other: Board, trained: Sequence[Entry]) -> list[Entry]:
    """The trained models' scores when only prompted.

    A model that was prompted with two settings has no one score, and is left out.
    """
    by_model = grouped(other.entries, lambda entry: entry.model)
    found = []
    for entry in trained:
        # The harness knows a preset by its checkpoint: `roberta-base` for `roberta`.
        preset = PRESETS.get(entry.model)
        alike = by_model[entry.model] or by_model[preset.checkpoint if preset else entry.model]
        if len(alike) == 1 and set(entry.scores) <= set(alike[0].scores):
            found.append(Entry(entry.name, alike[0].scores))
    return found
