"""`hard-bench rounds`."""

from typing import Annotated

import typer

from hard_bench.cli import options
from hard_bench.cli.output import print_json, say
from hard_bench.errors import HardBenchError


def rounds(
    task: Annotated[str, typer.Argument(metavar="TASK", help="A built-in task, or your own.")],
    total: Annotated[
        int | None,
        options.count_option("How many rounds to have in all.", "--rounds", show_default="3"),
    ] = None,
    model: Annotated[str | None, options.model_option(show_default="the task's predictor")] = None,
    k: Annotated[
        int | None,
        options.count_option(
            "How many rows of each label a round has.",
            "--k",
            show_default="the task's k, up to a tenth of the median label's rows",
        ),
    ] = None,
    seed: Annotated[
        int | None,
        options.seed_option("The seed of the random rows and of the models. New rounds use 0."),
    ] = None,
    seeds: Annotated[
        int | None,
        options.count_option("How many seeds to run on hard and on random rows.", show_default="3"),
    ] = None,
    epochs: options.Epochs = None,
    batch_size: options.BatchSize = None,
    learning_rate: options.LearningRate = None,
    max_length: options.MaxLength = None,
    pretrained: options.Pretrained = None,
    precision: options.Precision = None,
    restart: Annotated[
        bool,
        typer.Option("--restart", help="Start again from round 0, with new settings."),
    ] = False,
    home: options.Home = None,
    json: options.Json = False,
) -> None:
    """Pick hard sets round after round, and show whether they stay hard.

    Each round is picked against all the models so far, and becomes a config <task>_round<N>.
    When you add rounds, an option that you leave out keeps the value that it had before.
    """
    from hard_bench.kinds import require_classes
    from hard_bench.records.workspace import Workspace
    from hard_bench.results.tables import as_json
    from hard_bench.rounds.findings import summarize_rounds
    from hard_bench.rounds.written import writing_figures
    from hard_bench.sources.own.origins import local_path
    from hard_bench.splits.tasks import find_tasks, is_built_in

    workspace = Workspace.for_command(home)
    workspace.require_ours()
    if not is_built_in(task) and task not in workspace.task_names() and local_path(task):
        raise HardBenchError(
            f"{task} is a path, and rounds need a task. Make one of it with: "
            f"{workspace.command('regenerate', task)}"
        )
    found, *others = find_tasks(workspace, options.items([task]) or [task])
    if others:
        raise HardBenchError(
            f"{task} stands for several tasks, and rounds take one at a time, such as: "
            f"{workspace.command('rounds', found.name)}"
        )
    require_classes(found, "`rounds`")

    from hard_bench.hub.folder import how_to_load
    from hard_bench.rounds.run import RoundOptions, run_rounds

    flags = RoundOptions(
        model=model,
        k=k,
        seed=seed,
        seeds=seeds,
        epochs=epochs,
        batch_size=batch_size,
        learning_rate=learning_rate,
        max_length=max_length,
        pretrained=pretrained,
        precision=precision,
    )
    if (record := run_rounds(workspace, found, flags, total, restart)) is None:
        return
    say(how_to_load(workspace, f"{found.name}_round{len(record.rounds) - 1}"))
    summary = summarize_rounds(record, writing_figures(workspace, found))
    if json:
        print_json(as_json(summary))
    else:
        print(summary.to_text())
