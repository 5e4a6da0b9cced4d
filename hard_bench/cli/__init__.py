"""The `hard-bench` command. Each subcommand parses, calls and prints.

It imports the package inside its function, so that `--help` loads no heavy library.
"""

import io
import sys
import warnings
from collections.abc import Callable
from typing import Any

import typer

import hard_bench
from hard_bench.cli import (
    demo,
    export,
    harness,
    leaderboard,
    profile,
    questions,
    regenerate,
    report,
    review,
    splits,
    train,
)
from hard_bench.cli.options import switch, with_flag_groups
from hard_bench.errors import HardBenchError, HardBenchWarning
from hard_bench.progress import leave_process_group, say_from_any_process

_COMMANDS: dict[str, Callable[..., None]] = {
    "demo": demo.demo,
    "list": splits.list_tasks,
    "build": splits.build,
    "regenerate": regenerate.regenerate,
    "verify": splits.verify,
    "publish": splits.publish,
    "review": review.review,
    "export": export.export,
    "train": train.train,
    "rounds": train.rounds,
    "register": harness.register,
    "compare": harness.compare,
    "questions": questions.questions,
    "profile": profile.profile,
    "report": report.report,
}


def main() -> None:
    """The entry point of `hard-bench`."""
    _run(application())


def application() -> typer.Typer:
    """The whole command line, with every subcommand."""
    app = _app(_COMMANDS)
    board = _app({"submit": leaderboard.submit})
    board.callback(invoke_without_command=True)(leaderboard.leaderboard)
    app.add_typer(board, name="leaderboard", short_help=_summary(leaderboard.leaderboard))
    app.callback(help=(hard_bench.__doc__ or "").splitlines()[0])(_global_options)
    return app


def regenerate_main() -> None:
    """The entry point of the `regenerate.py` script."""
    _run(_app({"regenerate": regenerate.regenerate}))


def family_main(family: str) -> None:
    """The entry point of a dataset family's script in `dataset_scripts/`."""
    _run(_app({family: splits.family_command(family)}))


def _app(commands: dict[str, Callable[..., None]]) -> typer.Typer:
    app = typer.Typer(
        add_completion=False,
        no_args_is_help=len(commands) > 1,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    for name, command in commands.items():
        app.command(name, short_help=_summary(command))(with_flag_groups(command))
    return app


def _summary(command: Callable[..., None]) -> str:
    """A command's whole first line, which Typer's list of commands would cut short."""
    return (command.__doc__ or "").partition("\n")[0]


def _print_version(asked: bool) -> None:
    if asked:
        print(hard_bench.__version__)
        raise typer.Exit


def _global_options(
    version: bool = switch(
        "--version", "Show the version.", callback=_print_version, is_eager=True
    ),
) -> None:
    pass


def _run(app: typer.Typer) -> None:
    """Runs a command, and prints our warnings and errors as plain lines with no traceback."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Piped output on Windows has a legacy encoding, which may lack a label's characters.
        sys.stdout.reconfigure(errors="backslashreplace")
    with warnings.catch_warnings():
        show_others = warnings.showwarning
        # Python forgets which warnings it has shown whenever a library changes the filters.
        shown: set[str] = set()

        def show(message: Warning | str, category: type[Warning], *where: Any, **more: Any) -> None:
            if str(message) in shown:
                return
            shown.add(str(message))
            if issubclass(category, HardBenchWarning):
                say_from_any_process(f"Warning: {message}")
            else:
                show_others(message, category, *where, **more)

        warnings.showwarning = show
        try:
            app()
        except HardBenchError as error:
            print(f"Error: {error}", file=sys.stderr)
            sys.exit(2)
        except SystemExit as ending:
            if not ending.code:
                leave_process_group()
            raise
