"""A plain table of scores as a board: a row for each model, and a column for each task."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from hard_bench.errors import HardBenchError, warn
from hard_bench.leaderboard import table_layout as layout
from hard_bench.leaderboard.dynascore import METRICS
from hard_bench.leaderboard.task_training import COMPUTE, NEWER
from hard_bench.progress import listed, say
from hard_bench.results.boards import Board, Entry, in_shares, means
from hard_bench.sources.files import FileTable, column_key, read_table

_MOST_MODELS, _MOST_TASKS = 500, 200
_NAME_COLUMNS = ("model", "models", "model name", "name", "system", "method")
# They would steer a terminal, or reverse the text that follows.
_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_FACTS = (*METRICS, COMPUTE, NEWER)
_CHANCE = "chance"
_ANSWERS = dict.fromkeys(("yes", "y", "true", "1", "1.0"), 1.0)
_ANSWERS |= dict.fromkeys(("no", "n", "false", "0", "0.0"), 0.0)


def read_board(
    path: Path,
    only: Sequence[str] = (),
    random: Path | None = None,
    before: Path | None = None,
    lower: Sequence[str] = (),
    higher: Sequence[str] = (),
) -> Board:
    """Reads a table of scores as a board, on which a higher score is always better.

    `only` chooses among the tasks. `random` and `before` are tables of the same form. `lower` and
    `higher` name columns in which that way is better, and the scores of the former are negated.
    """
    table = _table(path)
    board = _board(table, only, lower)
    if not board.tasks:
        raise HardBenchError(
            f"{path} has no scores. Give it a column of numbers for each task, or name such "
            f"columns with --task. {table.column_list}"
        )
    lower, higher = (
        [_shown(table.header[at]) for at in table.require_each(names)] for names in (lower, higher)
    )
    if both := [name for name in lower if name in higher]:
        raise HardBenchError(f"Give {both[0]} --lower-is-better or --higher-is-better, not both.")
    stated = {name: name in lower for name in (*lower, *higher)}
    negated = layout.lower_is_better(path, board.tasks, stated)

    def signed(scores: Mapping[str, float]) -> dict[str, float]:
        return {task: 0 - score if task in negated else score for task, score in scores.items()}

    def all_signed(entries: Sequence[Entry]) -> tuple[Entry, ...]:
        return tuple(replace(entry, scores=signed(entry.scores)) for entry in entries)

    notes = board.notes
    if negated:
        notes += (f"Lower is better in {listed(negated, 10)}, so those scores have a minus sign.",)
    return replace(
        board,
        entries=all_signed(board.entries),
        chance=signed(board.chance),
        random=all_signed(_beside(board, random, negated)),
        before=all_signed(_beside(board, before, negated)),
        notes=notes,
    )


def with_facts(boards: Sequence[Board], path: Path) -> list[Board]:
    """Adds what a table says of each model, such as its training compute."""
    facts = {entry.name: entry.facts for entry in _board(_table(path), None).entries}
    if not any(facts.values()):
        raise HardBenchError(f"{path} has none of the columns {', '.join(_FACTS)}. Add one.")
    entries = [entry for board in boards for entry in board.entries]
    # A board shows a model without its owner, and a table may have the whole name.
    whole = {entry.model for entry in entries}
    facts = {e.name: facts[e.model] for e in entries if e.model in facts} | facts
    names = dict.fromkeys(entry.name for entry in entries)
    if not names.keys() & facts.keys():
        raise HardBenchError(f"{path} names none of the models. They are: {listed([*names], 20)}.")
    if unknown := [name for name in facts if name not in names and name not in whole]:
        warn(f"{path} names models that are on no board: {listed(unknown)}.")

    def informed(board: Board) -> Board:
        # A metric that the table gives replaces the runs' own, whose unit may be another.
        given = {fact for entry in board.entries for fact in facts.get(entry.name, {})}
        entries = []
        for entry in board.entries:
            kept = {fact: value for fact, value in entry.facts.items() if fact not in given}
            entries.append(replace(entry, facts={**kept, **facts.get(entry.name, {})}))
        return replace(board, entries=tuple(entries))

    return [informed(board) for board in boards]


def _beside(board: Board, path: Path | None, lower: Sequence[str]) -> tuple[Entry, ...]:
    """Another table's scores, under this board's names for the tasks and on its scale."""
    if path is None:
        return ()
    other = _board(_table(path), board.tasks, lower)
    names = dict(zip(other.tasks, board.tasks, strict=True))
    if len(means(board.entries, board.tasks).keys() & means(other.entries, other.tasks)) < 2:
        raise HardBenchError(
            f"{path} and {board.title} share fewer than two models that have all the tasks. "
            "Name the models alike in both, or choose fewer tasks with --task."
        )
    ours, theirs = ([s for e in each.entries for s in e.scores.values()] for each in (board, other))
    least, most = sorted(max(map(abs, scores)) for scores in (ours, theirs))
    # Losses such as 0.7 and 1.4 lie on either side of 1, and are not a share and a percentage.
    scale = 1 if lower and most < 10 * least else 100.0 ** (in_shares(theirs) - in_shares(ours))
    return tuple(
        Entry(entry.name, {names[task]: scale * score for task, score in entry.scores.items()})
        for entry in other.entries
    )


def _table(path: Path) -> FileTable:
    table = read_table(path, expect=_NAME_COLUMNS)
    for note in table.notes:
        say(f"{path.name}: {note}.")
    return table


def _board(table: FileTable, only: Sequence[str] | None, lower: Sequence[str] = ()) -> Board:
    """One table's scores as they are written. With None for `only`, no column is a task."""
    path, name_column = table.path, _name_column(table)
    models, skipped = _model_rows(table, name_column)
    fact_columns = {fact: at for fact in _FACTS if (at := _fact_column(table, fact)) is not None}
    rest = sorted(set(range(len(table.header))) - {name_column, *fact_columns.values()})
    tasks = {} if only is None else _task_columns(table, rest, list(models), only)
    if not only:
        skipped += [_shown(table.header[at]) for at in rest if at not in tasks.values()]

    used = [*tasks.values(), *fact_columns.values()]
    marks = layout.decimal_marks(table.rows[row][at] for row in models for at in used)
    scores = _scores(table, models, tasks, marks, table.require_each(lower))
    entries = [
        Entry(name, scores[row], facts=_facts(table, row, fact_columns, marks))
        for row, name in models.items()
    ]
    chance = next((entry for entry in entries if column_key(entry.name) == _CHANCE), None)
    entries = [entry for entry in entries if entry is not chance]
    if not entries:
        raise HardBenchError(f"{path} has no models. Give it a row for each, below the header.")
    notes = _scale_notes(entries, list(tasks))
    if skipped := list(filter(None, skipped)):
        notes.append(f"Taken for no task or model, and left out: {listed(skipped, 10)}.")
    return Board(
        _shown(path.name),
        tuple(tasks),
        tuple(entries),
        chance=chance.scores if chance else {},
        notes=tuple(notes),
    )


def _shown(cell: str) -> str:
    return " ".join(_CONTROLS.sub(" ", cell).split())


def _name_column(table: FileTable) -> int:
    """The column of model names: the one that is called so, or else the first that holds text."""
    columns = range(len(table.header))
    texts = (at for at in columns if not all(map(layout.is_number, table.values(at))))
    if (found := table.find(*_NAME_COLUMNS)) is None:
        found = next(texts, 0 if _is_index(table, 0) else table.find("id"))
    if found is None:
        raise HardBenchError(
            f"{table.path} has only columns of numbers. Add one named `model` with the models' "
            "names, or give that heading to the column that tells them apart."
        )
    return found


def _fact_column(table: FileTable, name: str) -> int | None:
    """The column of this name, which may be followed by a unit, as in `Memory (GB)`."""
    bare = [column_key(layout.without_unit(heading)) for heading in table.header]
    found = table.find(name)
    return bare.index(name) if found is None and name in bare else found


def _model_rows(table: FileTable, column: int) -> tuple[dict[int, str], list[str]]:
    """Each model's name by its row, and the names of the rows that sum up the others."""
    if len(table.rows) > _MOST_MODELS + 1:
        raise HardBenchError(
            f"{table.path} has {len(table.rows):,} rows, and a board holds {_MOST_MODELS} models. "
            "Keep the best of them."
        )
    names = [_shown(cell) for cell in table.values(column)]
    if "" in names:
        raise HardBenchError(f"{table.where(names.index(''))} names no model. Add its name.")
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise HardBenchError(
            f"{table.path} has more than one row for {listed(repeated)}. Keep one, or if they are "
            "different settings, say so in their names."
        )
    summaries = [name for name in names if layout.SUMMARIES.fullmatch(column_key(name))]
    return {row: name for row, name in enumerate(names) if name not in summaries}, summaries


def _task_columns(
    table: FileTable, columns: Sequence[int], rows: Sequence[int], only: Sequence[str]
) -> dict[str, int]:
    """Each task's column by its name: those in `only`, or else those that hold scores."""
    numeric = [
        table.header[at]
        for at in columns
        if any(layout.may_be_a_score(table.rows[row][at]) for row in rows)
        and not _is_index(table, at)
    ]
    chosen = table.require_each(only or layout.task_headings(table.path, numeric))
    if len(chosen) > _MOST_TASKS:
        raise HardBenchError(
            f"{table.path} has {len(chosen):,} tasks, and a board holds {_MOST_TASKS}. "
            "Choose some with --task."
        )
    found = {at: _shown(table.header[at]) for at in chosen}
    keys = Counter(map(column_key, found.values()))
    if alike := [name for name in found.values() if keys[column_key(name)] > 1]:
        raise HardBenchError(
            f"{table.path} has columns of one name: {listed(alike)}. Rename or remove one."
        )
    return {name: at for at, name in found.items()}


def _is_index(table: FileTable, column: int) -> bool:
    """Whether a column is a data frame's index: the first, with no name."""
    return column == 0 and table.header[0] == "column_1"


def _scores(
    table: FileTable,
    rows: Mapping[int, str],
    tasks: Mapping[str, int],
    marks: set[str],
    lower: Sequence[int],
) -> dict[int, dict[str, float]]:
    """Each row's scores by task. 85% is 85 where other cells are written so, and else 0.85."""
    read = {
        (row, task): (_number(table, row, at, marks), layout.is_percentage(table.rows[row][at]))
        for row in rows
        for task, at in tasks.items()
        if not layout.is_blank(table.rows[row][at])
    }
    # A loss or a perplexity is neither a share nor a percentage, and 0 and 1 may be both.
    rates = {t for t, at in tasks.items() if at not in lower and not layout.may_be_a_cost(t)}
    bare = {
        (rows[row], task): abs(value)
        for (row, task), (value, marked) in read.items()
        if task in rates and not marked and value not in (0, 1)
    }
    _require_one_scale(table.path, bare)
    hundred = 100 if in_shares([value for value, marked in read.values() if not marked]) else 1
    scores: dict[int, dict[str, float]] = {row: {} for row in rows}
    for (row, task), (value, marked) in read.items():
        scores[row][task] = value / hundred if marked else value
    return scores


def _require_one_scale(path: Path, scores: Mapping[tuple[str, str], float]) -> None:
    """Refuses a task or a model that has only shares among percentages, as a mean ignores them."""
    not_shares = {name for names, score in scores.items() if score > 1 for name in names}
    shares = [name for names in scores for name in names if name not in not_shares]
    if shares and any(10 < score <= 100 for score in scores.values()):
        raise HardBenchError(
            f"{path} has percentages, but only scores below 1 for {listed(sorted(set(shares)))}. "
            "If those are shares, multiply them by 100. If they are percentages, add % to each."
        )


def _facts(
    table: FileTable, row: int, columns: Mapping[str, int], marks: set[str]
) -> dict[str, float]:
    facts = {}
    for fact, at in columns.items():
        if layout.is_blank(cell := table.rows[row][at]):
            continue
        if fact == NEWER:
            if (answer := _ANSWERS.get(cell.strip().lower())) is None:
                raise _fault(table, row, at, "is neither yes nor no")
            facts[fact] = answer
            continue
        facts[fact] = _number(table, row, at, marks)
        if fact == COMPUTE and facts[fact] <= 0:
            raise _fault(table, row, at, "is not above 0")
    return facts


def _number(table: FileTable, row: int, column: int, marks: set[str]) -> float:
    try:
        return layout.read_number(table.rows[row][column], marks)
    except ValueError as error:
        raise _fault(table, row, column, str(error)) from None


def _fault(table: FileTable, row: int, column: int, what: str) -> HardBenchError:
    cell, header = listed([table.rows[row][column]]), _shown(table.header[column])
    return HardBenchError(
        f"{table.where(row)}: {cell!r} under {header} {what}. Correct it, leave the cell empty, "
        "or choose other columns with --task."
    )


def _scale_notes(entries: Sequence[Entry], tasks: Sequence[str]) -> list[str]:
    """Points out tasks in different units, such as an Elo rating beside an accuracy."""
    columns = {t: [abs(e.scores[t]) for e in entries if t in e.scores] for t in tasks}
    for limit in (1, 100):
        large = [name for name, own in columns.items() if own and max(own) > limit]
        small = [name for name, own in columns.items() if own and max(own) <= limit]
        if large and small:
            found = f"at most {limit} for {listed(small, 3)}, and above it for {listed(large, 3)}"
            return [f"Scores are {found}. The mean favours the larger, and the win rate does not."]
    return []
