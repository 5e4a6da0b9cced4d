"""The leaderboard as plain text and as a static page, which say the same. Neither gets a label."""

import re
from collections.abc import Sequence
from pathlib import Path

from hard_bench.experiments.results import Commands
from hard_bench.kinds import KINDS
from hard_bench.leaderboard import submissions
from hard_bench.leaderboard.dynascore import PERFORMANCE
from hard_bench.leaderboard.from_runs import read_boards
from hard_bench.leaderboard.sensitivity import Sensitivity
from hard_bench.leaderboard.standings import Place, RankAgreement, Standings, rank_board
from hard_bench.leaderboard.submissions import Ladder
from hard_bench.progress import counted, named
from hard_bench.records.files import write_text
from hard_bench.results.boards import Board, in_shares
from hard_bench.results.estimates import NUMBER, POINTS, RATIO, SHARE, Unit
from hard_bench.results.pages import render
from hard_bench.results.tables import Cell, Marked, Number, Row, Table

_SUBMISSIONS = re.compile(r'<section id="submissions">.*?</section>', re.DOTALL)


def leaderboard_text(
    boards: Sequence[Standings], ladders: Sequence[Ladder], commands: Commands
) -> str:
    parts = []
    for each in boards:
        check, table = each.board.check, ranking_table(each)
        lines = [
            each.board.title,
            check.warning(commands.learnable) if check else None,
            table.to_text(),
        ]
        lines += [verdict(each.board), *(f"{name}: {text}" for name, text in checks(each).items())]
        lines += [regression_table(each).to_text(), *refusals(each), *table.caption]
        parts.append("\n".join(filter(None, lines)))
    return "\n\n".join([*parts, *(ladder_table(each).to_text() for each in ladders)])


def leaderboard_page(
    boards: Sequence[Standings], ladders: Sequence[Ladder], commands: Commands
) -> str:
    show = ranking_table, dynascore_table, shifts_table, regression_table, ladder_table
    words = verdict, checks, refusals, could_be_prompted
    functions = {function.__name__: function for function in (*show, *words)}
    context = {"boards": boards, "ladders": ladders, "suggest": commands.learnable}
    return render("hard_bench.leaderboard", "board.html.jinja", **context, **functions)


def renew_submissions(commands: Commands, path: Path) -> None:
    """Brings a page's submissions up to date, and keeps the boards that it was written with."""
    with commands.workspace.lock("leaderboard"):
        current = submissions.ladders(commands.workspace)
        section = _SUBMISSIONS.findall(leaderboard_page([], current, commands))[0]
        try:
            page, found = _SUBMISSIONS.subn(lambda _: section, path.read_text("utf-8"))
        except (OSError, UnicodeError):
            found = 0
        if not found:
            boards = [rank_board(board) for board in read_boards(commands.workspace)]
            page = leaderboard_page(boards, current, commands)
        write_text(path, page)


def ranking_table(standings: Standings) -> Table:
    board, unit = standings.board, standings.board.unit
    rows = [
        {
            "model": row.model,
            "mean": Marked(Number(row.mean.value, unit), bold=True) if row.mean else "incomplete",
            "rank": _rank(row.mean),
            "win rate": row.win_rate and Number(row.win_rate.value),
            "its rank": _rank(row.win_rate),
            "Dynascore": row.dynascore and Number(row.dynascore.value, unit),
            # A task may be called like one of the other columns.
            **{
                ("", t): Number(row.scores[t], unit) if t in row.scores else "–"
                for t in board.tasks
            },
            "seeds": row.seeds,
        }
        for row in standings.rows
    ]
    caption = []
    if board.intervals and board.settings:
        caption.append("They allow for other test rows and other seeds, but not for other tasks.")
    elif board.intervals:
        caption.append(
            "A table has no test rows, so they allow for another choice of tasks like these."
        )
    if caption:
        caption = [f"The ranks in brackets are 95% intervals. {caption[0]}"]
    elif len(board.ranked) > 1:
        caption = [
            f"One {'seed' if board.settings else 'column of scores'} gives the ranks no interval."
        ]
    return Table("ranking", rows, [*caption, *standings.notes])


def dynascore_table(standings: Standings) -> Table:
    """In the order of the board's rows, which is that of each metric's values."""
    board, rows = standings.board, []
    titles = {"throughput": "throughput, rows/s", "memory": "memory, MB"} if board.settings else {}
    for place, row in enumerate(standings.rows[: len(board.ranked)]):
        assert row.dynascore
        cells: dict[str, Cell] = {"rank": row.dynascore.rank, "model": row.model}
        cells["Dynascore"] = Marked(Number(row.dynascore.value, board.unit), bold=True)
        for metric in standings.dynascore:
            unit = SHARE if in_shares(metric.values) else Unit(decimals=1)
            unit = {PERFORMANCE: board.unit, "throughput": NUMBER, "memory": NUMBER}.get(
                metric.name, unit
            )
            cells[titles.get(metric.name, metric.name)] = Number(metric.values[place], unit)
        rows.append(cells)
    return Table("dynascore", rows)


def shifts_table(found: RankAgreement, there: str, here: str, unit: Unit) -> Table:
    rows = []
    for shift in found.shifts:
        sides = {there: shift.there, here: shift.here}
        row: dict[object, Cell] = {"model": shift.model}
        for name, side in sides.items():
            row["rank", name] = Marked(Number(side.rank, NUMBER), side.rank != shift.there.rank)
        row |= {("mean", name): Number(side.mean, unit) for name, side in sides.items()}
        row |= {
            ("gain, %", n): None if s.gain is None else Number(s.gain, POINTS)
            for n, s in sides.items()
        }
        rows.append(row)
    return Table("shifts", rows, [f"A gain is relative to {found.baseline}."])


def regression_table(standings: Standings) -> Table:
    rows: list[Row] = [
        {
            "newer models' advantage": each.task,
            "models": each.models,
            "before fine-tuning": each.before and each.before.advantage,
            "on this board": each.fit.advantage,
        }
        for each in standings.task_training
        if each.fit
    ]
    return Table("regression", rows)


def ladder_table(ladder: Ladder) -> Table:
    heading = f"Submissions to {ladder.holdout}, {ladder.rows:,} rows, since {ladder.since}"
    rows: list[Row] = [
        {
            "holdout": heading,
            "team": each.team,
            "released accuracy": Number(each.accuracy, Unit(scale=100, decimals=2)),
            "rank": each.rank,
            "released on": each.released_on,
            "tries": each.tries,
        }
        for each in ladder.teams
    ]
    return Table("submissions", rows, headings=1)


def verdict(board: Board) -> str:
    """Who leads the board, and how sure that is."""
    if not board.ranked:
        return "No model has all the tasks, so none is ranked. Choose fewer with --task."
    leader = board.ranked[0].name
    if not board.verdict:
        alone = f"Only {leader} has all the tasks, so there is nothing to rank it against."
        if len(board.entries) == 1:
            alone = f"{leader} is the only model here."
        return alone if board.learned_tasks else f"{alone} It does not clearly beat guessing."
    tied = [name for name, mean in board.means.items() if abs(mean - board.means[leader]) < 1e-10]
    if board.verdict.objection:
        return f"Here {board.verdict.sentence()}."
    if len(tied) > 1:
        text = f"{named(sorted(tied), 'and')} tie for the lead."
    elif not (board.settings or board.intervals):
        text = f"{leader} scores highest."
    else:
        text = f"{board.verdict.sentence()}."
    if board.check and board.check.below_chance:
        return f"{text} This split puts a model below chance, so the order may mislead."
    if board.check and board.check.is_within_noise:
        return f"{text} Random rows give another order, though only within their noise."
    return text


def checks(standings: Standings) -> dict[str, str]:
    """By name, a sentence for each check that could be made."""
    found = {}
    if standings.diversity is not None:
        found["Diversity"] = (
            f"{RATIO.text(standings.diversity)}, where 0 is tasks that all rank the models alike, "
            "and 1 is tasks whose rankings cancel out."
        )
    if noise := standings.label_noise:
        found["Sensitivity to label noise"] = _moves(noise, "Noise in some tasks", "by mean")
    if weak := standings.weak_models:
        ranking = f"of the best {weak.models} by win rate"
        found["Sensitivity to weak models"] = _moves(weak, "Adding weaker models", ranking)
    if standings.against_random:
        found["Hard against random splits"] = _agreement(standings.against_random)
    if standings.before_tuning:
        found["Before and after fine-tuning"] = _agreement(standings.before_tuning)
    return found


def refusals(standings: Standings) -> list[str]:
    """Why some tasks have no regression."""
    return list(dict.fromkeys(each.refusal for each in standings.task_training if each.refusal))


def could_be_prompted(board: Board) -> bool:
    """Whether the board's models are fine-tuned, on tasks that the harness can ask."""
    results = [each for entry in board.entries for each in entry.results.values()]
    kinds = (KINDS.get(each.modality) for each in board.settings.values())
    is_tuned = all(each.comparison.method.is_fine_tuned for each in results)
    return is_tuned and all(kind and kind.can_be_prompted for kind in kinds)


def _rank(place: Place | None) -> str | None:
    if place is None:
        return None
    return (
        f"{place.rank} ({place.interval[0]}–{place.interval[1]})"
        if place.interval
        else str(place.rank)
    )


def _moves(found: Sensitivity, change: str, ranking: str) -> str:
    if not found.largest_move:
        return f"0.00. {change} did not change the ranking {ranking}, in any way that was tried."
    places = round(found.largest_move * (found.models - 1), 1)
    return (
        f"{RATIO.text(found.disorder)}. {change} can swap {found.disorder:.0%} of the pairs in the "
        f"ranking {ranking}, or move a model by {places:g} place{'' if places == 1 else 's'}."
    )


def _agreement(found: RankAgreement) -> str:
    models = counted(len(found.shifts), "model")
    if found.tau is None:
        return f"One of the two ties all {models}, so they have no Kendall's τ."
    moved = sum(shift.here.rank != shift.there.rank for shift in found.shifts)
    outcome = f"{moved} of {models} change rank" if moved else f"none of {models} changes rank"
    return f"Kendall's τ is {RATIO.text(found.tau)}: {outcome}."
