"""`hard-bench register` and `compare`: before and after a run of `lm_eval`."""

from pathlib import Path

from hard_bench.cli.options import HOME, JSON, argument, option, switch
from hard_bench.cli.output import print_json
from hard_bench.progress import say


def register(
    remove: bool = switch("--remove", "Remove every file that this command wrote."),
    to: Path | None = option(
        "FOLDER",
        "Write into this folder, for lm_eval's --include_path, and not into the harness.",
        file_okay=False,
    ),
    home: Path | None = HOME,
) -> None:
    """Add your own tasks and splits to lm_eval, and the built-in tasks if it lacks them."""
    from hard_bench.harness import registration
    from hard_bench.records.workspace import Workspace

    folder = to.expanduser().absolute() if to else registration.default_dir()
    if folder.resolve() == registration.shipped_dir():
        # Beside the shipped files, these would replace them, or be taken for them.
        folder /= "registered"
    if remove:
        say(f"Removed {registration.unregister(folder)} task files from {folder}")
        return
    workspace = Workspace.for_command(home)
    shipped, own = registration.register(workspace, folder)
    if shipped:
        say(f"Registered Hard-Bench's {len(shipped)} tasks and groups in {folder}")
    else:
        say("The harness already has Hard-Bench's tasks.")
    if own:
        say(f"Registered from {workspace.root}: {', '.join(own)}")
    else:
        say(f"There is no further task to register in {workspace.root}")
    if to and (shipped or own):
        say(f"Give lm_eval this folder as --include_path: {folder}")


def compare(
    results: list[Path] = argument(
        "RESULTS",
        "The folder that you gave lm_eval as --output_path, a results file in it, or a table with "
        "the columns model, question and correct.",
    ),
    metric: str | None = option(
        "NAME",
        "A metric such as acc_norm, a filter such as flexible-extract, or both as METRIC,FILTER. "
        "With it, models are ranked on Hard-Bench's own tasks too.",
        usual="each task's first metric",
    ),
    home: Path | None = HOME,
    json: bool = JSON,
) -> None:
    """Compare the models in lm_eval's logs, and hard demonstrations with random ones.

    Runs of Hard-Bench's own tasks are also stored in the workspace.
    """
    from hard_bench.harness.collect import collect, store
    from hard_bench.harness.graded import read_answers
    from hard_bench.harness.keys import changed_keys, rulings
    from hard_bench.harness.logs import is_log
    from hard_bench.harness.rankings import Rankings
    from hard_bench.harness.summary import Summary
    from hard_bench.records.workspace import Workspace

    logs = list(filter(is_log, results))
    collected, ranked, notes = collect(logs), [], []
    if metric or collected.has_others or logs != results or not collected.runs:
        answers = read_answers(results, metric, with_own_tasks=bool(metric))
        keys = changed_keys(answers, rulings(answers, Workspace.for_runs(home)))
        rankings = Rankings(answers, metric, keys)
        ranked, notes = rankings.found, rankings.notes()
    summary = Summary(collected.runs, collected.groups)
    if json:
        figures = {"models": summary, "skipped": collected.skipped, "rankings": ranked}
        print_json({"format_version": 1, **figures, "notes": notes})
    else:
        tables = [table.to_text() for table in summary.tables if table.rows]
        print("\n\n".join([*(each.to_text() for each in ranked), *tables]))
        for note in dict.fromkeys([*notes, *summary.notes()]):
            say(note)
    for reason in collected.skipped:
        say(f"Left out: {reason}")
    if collected.repeats:
        say(f"Left out {collected.repeats} runs that another run repeats.")
    if collected.runs:
        # The one that the harness used. A new one here would take its place in the next run.
        workspace = Workspace.for_library(home)
        written = store(collected.runs, workspace)
        say(f"Run records in {workspace.runs_dir}: {written} new, of {len(collected.runs)}.")
