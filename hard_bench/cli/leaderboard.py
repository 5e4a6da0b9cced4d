"""`hard-bench leaderboard` and `hard-bench leaderboard submit`."""

from dataclasses import asdict
from pathlib import Path

import typer

from hard_bench.cli.options import HOME, JSON, argument, items, option
from hard_bench.cli.output import print_json
from hard_bench.errors import HardBenchError
from hard_bench.progress import progress, say

_PAGE = "leaderboard.html"
_USUAL_PAGE = f"{_PAGE} in the workspace"
# A heading may have a comma, so these lists are split only once the table has been read.
_LIST = "Repeat it, or use commas."


def leaderboard(
    context: typer.Context,
    task: list[str] | None = option(
        "TASK",
        f"Rank on these tasks only. Give task names, `glue`, or columns of --scores. {_LIST}",
        "--task",
    ),
    scores: Path | None = option(
        "TABLE", "Rank this table, not your runs. It has a row per model and a column per task."
    ),
    lower_is_better: list[str] | None = option(
        "COLUMN", f"A column of --scores in which a lower score is better. {_LIST}"
    ),
    higher_is_better: list[str] | None = option(
        "COLUMN", f"A column of --scores in which a higher score is better. {_LIST}"
    ),
    random: Path | None = option("TABLE", "Like --scores, but on random splits."),
    before: Path | None = option("TABLE", "Like --scores, but before fine-tuning."),
    models: Path | None = option(
        "TABLE", "A table of each model's compute, whether it is newer, and its other metrics."
    ),
    output: Path | None = option("FILE", "Where to write the page.", usual=_USUAL_PAGE),
    home: Path | None = HOME,
    json: bool = JSON,
) -> None:
    """Rank models, say how far the ranking can be trusted, and write a static page."""
    of_a_table = random or before or lower_is_better or higher_is_better
    if context.invoked_subcommand:
        if any((task, scores, of_a_table, models, output, home, json)):
            raise HardBenchError("Put `submit` straight after `leaderboard`, and its options last.")
        return
    if of_a_table and not scores:
        raise HardBenchError(
            "--random, --before, --lower-is-better and --higher-is-better go with --scores. "
            "Runs bring their own."
        )

    from hard_bench.experiments.results import Commands
    from hard_bench.leaderboard.from_runs import read_boards
    from hard_bench.leaderboard.from_table import read_board, with_facts
    from hard_bench.leaderboard.output import leaderboard_page, leaderboard_text
    from hard_bench.leaderboard.standings import rank_board
    from hard_bench.leaderboard.submissions import ladders
    from hard_bench.records.files import write_text
    from hard_bench.records.workspace import Workspace
    from hard_bench.results.pages import READ_ONLY, page_path

    output = page_path(output)
    workspace = Workspace.for_command(home) if scores else Workspace.for_runs(home)
    if scores:
        ways = lower_is_better or (), higher_is_better or ()
        boards, submitted = [read_board(scores, task or (), random, before, *ways)], []
    else:
        workspace.require_ours()
        boards, submitted = read_boards(workspace, items(task)), ladders(workspace)
    if not (boards or submitted):
        raise HardBenchError(
            f"{workspace.root} has no runs or submissions to rank. Make runs with `train` or "
            "`compare`, or give a table with --scores."
        )
    if models:
        boards = with_facts(boards, models)
    judged = [rank_board(board) for board in progress("Ranking", boards)]

    commands = Commands(workspace)
    page = leaderboard_page(judged, submitted, commands)
    if output:
        write_text(output, page)
    elif workspace.is_writable():
        # A table's page must not replace that of the runs.
        output = workspace.root / (f"leaderboard-{scores.stem}.html" if scores else _PAGE)
        with workspace.lock("leaderboard"):
            write_text(output, page)
    if json:
        print_json({"format_version": 1, "boards": judged, "submissions": submitted})
    else:
        print(leaderboard_text(judged, submitted, commands))
    say(f"Wrote {output}" if output else READ_ONLY)


def submit(
    predictions: Path = argument("PREDICTIONS", "A table with the columns id and prediction."),
    holdout: str = option(
        "SOURCE",
        "The true labels: a table with the columns id and label, a task, or one of a task's test "
        "sets as TASK:TEST.",
        default=...,
    ),
    team: str = option(
        "NAME",
        "The team's name. A new name's first score is always revealed, so give each submitter "
        "only one.",
        default=...,
    ),
    output: Path | None = option("FILE", "The page to bring up to date.", usual=_USUAL_PAGE),
    home: Path | None = HOME,
    json: bool = JSON,
) -> None:
    """Score a team's predictions, and reveal the score only if it clearly beats their best."""
    from hard_bench.experiments.results import Commands
    from hard_bench.leaderboard import submissions
    from hard_bench.leaderboard.holdout import open_holdout
    from hard_bench.leaderboard.output import renew_submissions
    from hard_bench.records.workspace import Workspace
    from hard_bench.results.pages import page_path

    output, workspace = page_path(output), Workspace.for_command(home)
    opened = open_holdout(workspace, holdout)
    standing, released = submissions.submit(workspace, opened, predictions, team)
    if json:
        answer = {"holdout": opened.name, "released": released, **asdict(standing)}
        print_json({"format_version": 1, **answer})
    else:
        outcome = "Released:" if released else "No improvement beyond noise, so it stays at"
        print(
            f"{standing.team} on {opened.name}, try {standing.tries}. {outcome} "
            f"{standing.accuracy:.2%} accuracy, rank {standing.rank}."
        )
    if standing.tries == 1:
        say("A new team's first try is always released. Give each submitter one name only.")
    if opened.public:
        say(f"The labels of {opened.name} are public. The Ladder protects only a private holdout.")
    page = output or workspace.root / _PAGE
    try:
        renew_submissions(Commands(workspace), page)
    except HardBenchError as error:
        # The try has been counted, so this must not look like a refusal.
        say(f"The page is not up to date. {error}")
    else:
        say(f"Wrote {page}")
