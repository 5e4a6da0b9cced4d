"""`hard-bench report`."""

from pathlib import Path

from hard_bench.cli.options import HELD_TASKS, HOME, JSON, count, option, several
from hard_bench.cli.output import print_json
from hard_bench.errors import HardBenchError
from hard_bench.progress import counted, say


def report(
    tasks: list[str] | None = HELD_TASKS,
    shots: int | None = count(
        "Show only this number of training rows per label.", min=0, usual="all"
    ),
    column: list[str] | None = several(
        "COLUMN", "Also break accuracy down by this test column.", "--slice"
    ),
    toxicity: str | None = option("MODEL", "A Transformers classifier that finds toxic text."),
    toxic_label: str | None = option(
        "NAME", "The --toxicity classifier's label for toxic text.", usual="toxic"
    ),
    baseline: str | None = option(
        "METHOD",
        "The method that the others are compared with.",
        usual="the built-in method that does best from random rows",
    ),
    export: Path | None = option(
        "FOLDER", "Also write tables as CSV and LaTeX, and plots as SVG and PDF."
    ),
    output: Path | None = option(
        "FILE",
        "Where to write the page. Its JSON goes beside it.",
        usual="report.html in the workspace",
    ),
    home: Path | None = HOME,
    json: bool = JSON,
) -> None:
    """Write one page that compares your methods on hard and random splits."""
    if toxic_label and not toxicity:
        raise HardBenchError("--toxic-label needs a classifier. Name one with --toxicity.")

    from hard_bench.records.workspace import Workspace
    from hard_bench.report.commands import ReportCommands
    from hard_bench.report.gather import gather
    from hard_bench.report.result import ReportRequest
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
