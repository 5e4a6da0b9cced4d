"""`hard-bench demo`."""

from pathlib import Path

from hard_bench.cli.options import HOME, JSON
from hard_bench.cli.output import print_json
from hard_bench.progress import say

# With three, whether the gradnorm gap exceeds noise depends on how the processor rounds.
SEEDS = 5


def demo(home: Path | None = HOME, json: bool = JSON) -> None:
    """Run the whole method on scikit-learn's digits, with no download."""
    from hard_bench.catalog import get_task
    from hard_bench.experiments.grid import Grid, active_scores
    from hard_bench.experiments.learners import TrainSettings
    from hard_bench.experiments.train import train
    from hard_bench.hub.folder import how_to_load
    from hard_bench.records.workspace import Workspace
    from hard_bench.regenerate.run import regenerate
    from hard_bench.regenerate.settings import ScoreOptions
    from hard_bench.report.commands import ReportCommands
    from hard_bench.report.extremes import save_extremes
    from hard_bench.report.gather import gather
    from hard_bench.report.result import ReportRequest
    from hard_bench.report.write import FILE_NAME, write_report
    from hard_bench.sources.own.options import OwnOptions

    workspace, task = Workspace.for_command(home), get_task("digits")
    # Digits that the user has scored in a way of their own are not replaced.
    if workspace.record(task.name) is None:
        list(regenerate(workspace, [task.name], OwnOptions(), ScoreOptions()))
    results = train(workspace, [task.name], ["ffn"], Grid(seeds=SEEDS), TrainSettings(perturb=True))
    if results is None:
        return
    picture = workspace.root / "demo.png"
    source, scores = active_scores(workspace, task)
    save_extremes(source, scores, picture)
    page = workspace.root / FILE_NAME
    commands = ReportCommands(workspace, (task.name,))
    # Reporting on the workspace's other tasks would read their sources, or download them.
    write_report(gather(ReportRequest(commands, [task.name])), page)
    if json:
        print_json(results.to_dict())
    else:
        print(results.to_text(commands.learnable))
    say(f"\n{how_to_load(workspace, 'digits_loss')}")
    say(f"The hardest and the easiest digits: {picture}")
    say(f"The report: {page}")
    step = commands.plain("train", task.name, "--model", "ffn", "--shots", 5)
    say(f"Next, see whether the gap holds with half as many rows: {step}")
