"""`hard-bench leaderboard` and `hard-bench leaderboard submit`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from hard_bench.cli.options import Home, Json, items, page_option
from hard_bench.cli.output import print_json, say
from hard_bench.errors import HardBenchError

_PAGE = "leaderboard.html"


def _table(description: str) -> typer.models.OptionInfo:
    return typer.Option(metavar="TABLE", help=description)


def _direction(way: str) -> typer.models.OptionInfo:
    description = f"A column of --scores in which a {way} score is better."
    return typer.Option(metavar="COLUMN", help=f"{description} Repeat it, or use commas.")


def leaderboard(
    context: typer.Context,
    task: Annotated[
        list[str] | None,
        typer.Option(
            "--task",
            metavar="TASK",
            help="Rank on these tasks only. Give task names, `glue`, or columns of --scores. "
            "Repeat it, or use commas.",
        ),
    ] = None,
    scores: Annotated[
        Path | None,
        _table("Rank this table, not your runs. It has a row per model and a column per task."),
    ] = None,
    lower_is_better: Annotated[list[str] | None, _direction("lower")] = None,
    higher_is_better: Annotated[list[str] | None, _direction("higher")] = None,
    random: Annotated[Path | None, _table("Like --scores, but on random splits.")] = None,
    before: Annotated[Path | None, _table("Like --scores, but before fine-tuning.")] = None,
    models: Annotated[
        Path | None,
        _table("A table of each model's compute, whether it is newer, and its other metrics."),
    ] = None,
    output: Annotated[Path | None, page_option("Where to write the page.", _PAGE)] = None,
    home: Home = None,
    as_json: Json = False,
) -> None:
    """Rank models, say how far the ranking can be trusted, and write a static page."""
    of_a_table = random or before or lower_is_better or higher_is_better
    if context.invoked_subcommand:
        if any((task, scores, of_a_table, models, output, home, as_json)):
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
    from hard_bench.progress import progress
    from hard_bench.records.files import write_text
    from hard_bench.records.workspace import Workspace
    from hard_bench.results.pages import READ_ONLY, page_path
    from hard_bench.results.tables import as_json as plain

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
            f"{workspace.root} has no runs or submissions to rank. Give a table with --scores, "
            f"or make runs with `train`, `compare` or: {workspace.command('demo')}"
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
    if as_json:
        print_json(plain({"format_version": 1, "boards": judged, "submissions": submitted}))
    else:
        print(leaderboard_text(judged, submitted, commands))
    say(f"Wrote {output}" if output else READ_ONLY)


def submit(
    predictions: Annotated[
        Path,
        typer.Argument(metavar="PREDICTIONS", help="A table with the columns id and prediction."),
    ],
    holdout: Annotated[
        str,
        typer.Option(
            metavar="SOURCE",
            help="The true labels: a table with the columns id and label, a task, or one of a "
            "task's test sets as TASK:TEST.",
        ),
    ],
    team: Annotated[
        str,
        typer.Option(
            metavar="NAME",
            help="The team's name. A new name's first score is always revealed, so give each "
            "submitter only one.",
        ),
    ],
    output: Annotated[Path | None, page_option("The page to bring up to date.", _PAGE)] = None,
    home: Home = None,
    as_json: Json = False,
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
    if as_json:
        answer = {"holdout": opened.name, "released": released, **asdict(standing)}
        print_json({"format_version": 1, **answer})
    else:
        outcome = "Released" if released else "No improvement beyond noise, so it stays at"
        print(
            f"{standing.team} on {opened.name}, try {standing.tries}. {outcome}{':' * released} "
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
