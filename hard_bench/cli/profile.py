"""`hard-bench profile`."""

from pathlib import Path
from typing import Annotated

import typer

from hard_bench.cli import options
from hard_bench.cli.options import count_option, list_option
from hard_bench.cli.output import print_json, say
from hard_bench.errors import HardBenchError

_MOST_PERCENT = 10


def profile(
    model: Annotated[
        str | None, options.model_option("A causal language model: a Hub id or a folder.")
    ] = None,
    tasks: Annotated[
        list[str] | None,
        list_option(
            "--tasks", metavar="TASK", help="Tasks of lm_eval, such as hardbench_sst2_hardtest."
        ),
    ] = None,
    shots: Annotated[
        int | None,
        count_option("How many demonstrations a prompt has.", min=0, show_default="the task's"),
    ] = None,
    limit: Annotated[
        int | None, count_option("Test only N rows of each task.", show_default="all")
    ] = None,
    percent: Annotated[
        float,
        typer.Option(
            "--percent",
            metavar="P",
            help="The size of a mask (the weights that are zeroed to remove one ability), in "
            "percent of all parameters.",
        ),
    ] = 1.024,
    spare_shared: Annotated[
        bool,
        typer.Option("--spare-shared", help="Never zero a weight that most of the masks share."),
    ] = False,
    abilities: Annotated[
        list[str] | None,
        list_option(metavar="NAME", help="The abilities to remove.", show_default="all"),
    ] = None,
    items: Annotated[
        int | None,
        count_option("How many diagnostic questions choose each mask.", show_default="all"),
    ] = None,
    held_out: Annotated[
        int | None,
        count_option("How many held-out questions check each mask.", min=0, show_default="all"),
    ] = None,
    random_masks: Annotated[int, count_option("How many random masks serve as controls.")] = 3,
    diagnostics: Annotated[
        list[str] | None,
        list_option(metavar="PATH", help="A file or folder of your own diagnostic questions."),
    ] = None,
    export_diagnostics: Annotated[
        Path | None,
        typer.Option(metavar="FOLDER", help="Write the diagnostic sets as JSON, and run nothing."),
    ] = None,
    weights: Annotated[
        str | None,
        typer.Option(
            metavar="REGEX",
            help="A pattern for the names of the weight matrices to mask.",
            show_default="those of the MLP layers",
        ),
    ] = None,
    metric: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="The task's metric to use. It must score each row from 0 to 1.",
            show_default="acc, if the task has it",
        ),
    ] = None,
    chance: Annotated[
        float, typer.Option(metavar="SHARE", help="What guessing scores on a task with no choices.")
    ] = 0.0,
    include_path: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="A folder of your own lm_eval task files.")
    ] = None,
    model_args: Annotated[
        str,
        typer.Option(
            metavar="KEY=VALUE,...",
            help="Arguments for loading the model, as in lm_eval's --model_args.",
            show_default=False,
        ),
    ] = "",
    precision: Annotated[
        options.PrecisionName | None,
        options.precision_option("The type of the weights.", "bfloat16 on a GPU that has it"),
    ] = None,
    batch_size: Annotated[int, count_option("How many prompts are answered at once.")] = 8,
    seed: options.Seed = 0,
    home: options.Home = None,
    json: options.Json = False,
) -> None:
    """Find which abilities of a language model a task draws on."""
    if export_diagnostics and (model or tasks):
        raise HardBenchError("--export-diagnostics runs nothing. Leave out --model and --tasks.")
    if not export_diagnostics and not (model and tasks):
        raise HardBenchError(
            "Name a model and tasks, for example: hard-bench profile "
            "--model HuggingFaceTB/SmolLM2-135M-Instruct --tasks hardbench_sst2_hardtest"
        )
    if not 0 < percent <= _MOST_PERCENT:
        raise HardBenchError(f"--percent must be above 0 and at most {_MOST_PERCENT}.")
    if not 0 <= chance < 1:
        raise HardBenchError("--chance is a share from 0 to below 1, such as 0.25.")

    from hard_bench.profiling.diagnostics import export_sets
    from hard_bench.profiling.diagnostics.assembly import choose_sets

    sets = choose_sets([Path(p) for p in diagnostics or ()], abilities or (), seed, items, held_out)
    if export_diagnostics:
        for path in export_sets(sets, export_diagnostics.expanduser()):
            say(f"Wrote {path}")
        return

    from hard_bench.profiling import run
    from hard_bench.profiling.questions import Asking
    from hard_bench.profiling.summary import profile_figures
    from hard_bench.profiling.tables import LEGEND, profile_text
    from hard_bench.records.workspace import Workspace
    from hard_bench.results.tables import as_json

    request = run.ProfileRequest(
        model=model or "",
        tasks=tasks or (),
        sets=sets,
        asking=Asking(shots, limit, metric, chance, seed),
        percent=percent,
        spare_shared=spare_shared,
        random_masks=random_masks,
        weights=weights,
        model_args=model_args,
        precision=precision,
        batch_size=batch_size,
        include_path=include_path and include_path.expanduser(),
    )
    workspace = Workspace.for_runs(home)
    figures = profile_figures(run.profile(workspace, request))
    if json:
        print_json(as_json({"format_version": 1, **figures}))
    else:
        print(profile_text(figures))
        say(LEGEND)
    for origin in dict.fromkeys(each.origin for each in sets):
        say(f"Diagnostic sets: {origin}")
    say(f"To draw the profile: {workspace.command('report')}")
