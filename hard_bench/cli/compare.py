"""`hard-bench compare`."""

from pathlib import Path
from typing import Annotated

import typer

from hard_bench.cli.options import Home, Json
from hard_bench.cli.output import print_json, say


def compare(
    results: Annotated[
        list[Path],
        typer.Argument(
            metavar="RESULTS",
            help="The folder that you gave lm_eval as --output_path, or a results file in it.",
        ),
    ],
    home: Home = None,
    as_json: Json = False,
) -> None:
    """Compare hard and random demonstrations in lm_eval's results, and store the runs."""
    from hard_bench.harness.collect import collect, store
    from hard_bench.harness.summary import Summary
    from hard_bench.records.workspace import Workspace
    from hard_bench.results.tables import as_json as plain

    collected = collect(results)
    summary = Summary.of(collected.runs)
    if as_json:
        print_json({"format_version": 1, "models": plain(summary), "skipped": collected.skipped})
    else:
        print("\n\n".join(table.to_text() for table in summary.tables if table.rows))
        for note in dict.fromkeys(summary.notes()):
            say(note)
    for reason in collected.skipped:
        say(f"Left out: {reason}")
    if collected.repeats:
        say(f"Left out {collected.repeats} runs that another run repeats.")
    # The one that the harness used. A new one here would take its place in the next run.
    workspace = Workspace.for_library(home)
    written = store(collected.runs, workspace)
    say(f"Run records in {workspace.runs_dir}: {written} new, of {len(collected.runs)}.")
