"""The leaderboard as plain text and as a static page, which say the same. Neither gets a label."""

import re
from collections.abc import Sequence
from pathlib import Path

from hard_bench.experiments.results import Commands
from hard_bench.leaderboard import submissions
from hard_bench.leaderboard.from_runs import read_boards
from hard_bench.leaderboard.standings import Standings, rank_board
from hard_bench.leaderboard.submissions import Ladder
from hard_bench.records.files import write_text
from hard_bench.results.boards import Board, RankingWarning, ranking_warning
from hard_bench.results.pages import render

_SUBMISSIONS = re.compile(r'<section id="submissions">.*?</section>', re.DOTALL)


def leaderboard_text(
    boards: Sequence[Standings], ladders: Sequence[Ladder], commands: Commands
) -> str:
    parts = []
    for each in boards:
        board, table = each.board, each.table()
        lines = [board.title, _warning(board, commands), table.to_text(), _verdict(board)]
        lines += [f"{name}: {sentence}" for name, sentence in each.checks().items()]
        lines += table.caption
        if fits := each.task_training:
            lines += ["Newer models at equal compute:", fits.table.to_text(), *fits.refusals]
        parts.append("\n".join(str(line) for line in lines if line))
    return "\n\n".join([*parts, *(ladder.table().to_text() for ladder in ladders)])


def leaderboard_page(
    boards: Sequence[Standings], ladders: Sequence[Ladder], commands: Commands
) -> str:
    return render(
        "hard_bench.leaderboard",
        "board.html.jinja",
        boards=boards,
        ladders=ladders,
        verdict=_verdict,
        warning=lambda board: _warning(board, commands),
    )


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


def _warning(board: Board, commands: Commands) -> RankingWarning | None:
    return ranking_warning([board.check], commands.learnable) if board.check else None


def _verdict(board: Board) -> str:
    """Who leads the board, and how sure that is."""
    if not board.ranked:
        return "No model has all the tasks, so none is ranked. Choose fewer with --task."
    if not board.verdict:
        leader = board.ranked[0].name
        alone = f"Only {leader} has all the tasks, so there is nothing to rank it against."
        if len(board.entries) == 1:
            alone = f"{leader} is the only model here."
        return alone if board.learned_tasks else f"{alone} It does not clearly beat guessing."
    text = f"{board.verdict.sentence}."
    if board.verdict.can_rank and board.check and board.check.below_chance:
        return f"{text} This split puts a model below chance, so the order may mislead."
    if board.verdict.can_rank and board.check and board.check.is_within_noise:
        return f"{text} Random rows give another order, though only within their noise."
    return text
