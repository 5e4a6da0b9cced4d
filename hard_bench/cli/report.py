"""`hard-bench report`."""

from pathlib import Path
from typing import Annotated

import typer

from hard_bench.cli import options
from hard_bench.cli.output import print_json, say
from hard_bench.errors import HardBenchError


def report(
    tasks: options.HeldTasks = None,
    shots: Annotated[
        int | None,
        options.count_option(
            "Show only this number of training rows per label.", min=0, show_default="all"
        ),
    ] = None,
    column: Annotated[
        list[str] | None,
        options.list_option(
            "--slice", metavar="COLUMN", help="Also break accuracy down by this test column."
        ),
    ] = None,
    toxicity: Annotated[
        str | None,
        options.model_option("A Transformers classifier that finds toxic text.", "--toxicity"),
    ] = None,
    toxic_label: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="The --toxicity classifier's label for toxic text.",
            show_default="toxic",
        ),
    ] = None,
    baseline: Annotated[
        str | None,
        typer.Option(
            metavar="METHOD",
            help="The method that the others are compared with.",
            show_default="the built-in method that does best from random rows",
        ),
    ] = None,
    export: Annotated[
        Path | None,
        typer.Option(
            metavar="FOLDER", help="Also write tables as CSV and LaTeX, and plots as SVG and PDF."
        ),
    ] = None,
    output: Annotated[
        Path | None,
        options.page_option("Where to write the page. Its JSON goes beside it.", "report.html"),
    ] = None,
    home: options.Home = None,
    json: options.Json = False,
) -> None:
    """Write one page that compares your methods on hard and random splits."""
    if toxic_label and not toxicity:
        raise HardBenchError("--toxic-label needs a classifier. Name one with --toxicity.")

    from hard_bench.progress import counted
    from hard_bench.records.workspace import Workspace
    from hard_bench.report.commands import ReportCommands
    from hard_bench.report.gather import ReportRequest, gather
    from hard_bench.report.write import FILE_NAME, require_free, write_report
    from hard_bench.results.pages import READ_ONLY, page_path

    page, export = page_path(output), export and export.expanduser()
    require_free(page, export)
    classifier = None
    if toxicity:
        from hard_bench.report.toxicity import ToxicityClassifier

        classifier = ToxicityClassifier(toxicity, toxic_label)
    workspace = Workspace.for_runs(home)
    given = [("shots", shots), *(("slice", each) for each in column or ()), ("baseline", baseline)]
    flags = [
        f"--{name}={value}" for name, value in [*given, ("output", output)] if value is not None
    ]
    commands = ReportCommands(workspace, (*(tasks or ()), *flags))
    found = gather(ReportRequest(commands, tasks or (), shots, column or (), classifier, baseline))
    path = page or (workspace.root / FILE_NAME if workspace.is_writable() else None)
    exported = write_report(found, path, export)
    figures = found.figures
    if json:
        print_json(figures)
    else:
        print(found.answer.to_text())
    for task in figures["tasks"]:
        for note in task["notes"]:
            say(f"{task['name']}: {note}")
    if figures["left_out"]:
        say(f"Left out {counted(len(figures['left_out']), 'run')}. The page's end says why.")
    if export:
        say(f"Exported {counted(exported, 'file')} to {export}")
    say(f"The report: {path}" if path else READ_ONLY)
