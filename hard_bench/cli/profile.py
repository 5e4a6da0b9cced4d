"""`hard-bench profile`."""

from pathlib import Path

from hard_bench.cli import options
from hard_bench.cli.options import HOME, JSON, Precision, choice, count, option, several, switch
from hard_bench.cli.output import print_json
from hard_bench.errors import HardBenchError
from hard_bench.progress import say

_MOST_PERCENT = 10


def profile(
    model: str | None = option("MODEL", "A causal language model: a Hub id or a folder."),
    tasks: list[str] | None = several("TASK", "Tasks of lm_eval, such as hardbench_sst2_hardtest."),
    shots: int | None = count("How many demonstrations a prompt has.", min=0, usual="the task's"),
    limit: int | None = count("Test only N rows of each task.", usual="all"),
    percent: float = option(
        "P",
        "The size of a mask (the weights that are zeroed to remove one ability), in percent of "
        "all parameters.",
        default=1.024,
    ),
    spare_shared: bool = switch(
        "--spare-shared", "Never zero a weight that most of the masks share."
    ),
    abilities: list[str] | None = several("NAME", "The abilities to remove.", usual="all"),
    items: int | None = count("How many diagnostic questions choose each mask.", usual="all"),
    held_out: int | None = count(
        "How many held-out questions check each mask.", min=0, usual="all"
    ),
    random_masks: int = count("How many random masks serve as controls.", default=3),
    diagnostics: list[str] | None = several(
        "PATH", "A file or folder of your own diagnostic questions."
    ),
    export_diagnostics: Path | None = option(
        "FOLDER", "Write the diagnostic sets as JSON, and run nothing."
    ),
    weights: str | None = option(
        "REGEX",
        "A pattern for the names of the weight matrices to mask.",
        usual="those of the MLP layers",
    ),
    metric: str | None = option(
        "NAME",
        "The task's metric to use. It must score each row from 0 to 1.",
        usual="acc, if the task has it",
    ),
    chance: float | None = option(
        "SHARE",
        "What guessing scores on a task with no choices.",
        usual="1/n if its rows share n answers, up to 10, and otherwise 0",
    ),
    include_path: Path | None = option("FOLDER", "A folder of your own lm_eval task files."),
    model_args: str | None = option(
        "KEY=VALUE,...", "Arguments for loading the model, as in lm_eval's --model_args."
    ),
    precision: Precision | None = choice(
        "The type of the weights.", usual="bfloat16 on a GPU that has it"
    ),
    batch_size: int = count("How many prompts are answered at once.", default=8),
    seed: int = options.seed("The seed of every random draw.", default=0),
    home: Path | None = HOME,
    json: bool = JSON,
) -> None:
    """Find which abilities of a language model a task draws on."""
    from hard_bench.records.workspace import Workspace

    workspace = Workspace.for_runs(home)
    if export_diagnostics and (model or tasks):
        raise HardBenchError("--export-diagnostics runs nothing. Leave out --model and --tasks.")
    if not export_diagnostics and not (model and tasks):
        name, task = "HuggingFaceTB/SmolLM2-135M-Instruct", "hardbench_sst2_hardtest"
        example = workspace.command("profile", "--model", name, "--tasks", task)
        raise HardBenchError(f"Name a model and tasks, for example: {example}")
    if not 0 < percent <= _MOST_PERCENT:
        raise HardBenchError(f"--percent must be above 0 and at most {_MOST_PERCENT}.")
    if not 0 <= (chance or 0) < 1:
        raise HardBenchError("--chance is a share from 0 to below 1, such as 0.25.")

    from hard_bench.profiling.diagnostics.assembly import choose_sets
    from hard_bench.profiling.diagnostics.files import export_sets

    sets = choose_sets([Path(p) for p in diagnostics or ()], abilities or (), seed, items, held_out)
    if export_diagnostics:
        for path in export_sets(sets, export_diagnostics.expanduser()):
            say(f"Wrote {path}")
        return

    from hard_bench.profiling import run
    from hard_bench.profiling.questions import Asking
    from hard_bench.profiling.summary import profile_figures
    from hard_bench.profiling.tables import LEGEND, profile_text

    request = run.ProfileRequest(
        model=model or "",
        tasks=tasks or (),
        sets=sets,
        asking=Asking(shots, limit, metric, chance, seed),
        percent=percent,
        spare_shared=spare_shared,
        random_masks=random_masks,
        weights=weights,
        model_args=model_args or "",
        precision=precision,
        batch_size=batch_size,
        include_path=include_path and include_path.expanduser(),
    )
    figures = profile_figures(run.profile(workspace, request))
    if json:
        print_json({"format_version": 1, **figures})
    else:
        print(profile_text(figures))
        say(LEGEND)
    for origin in dict.fromkeys(each.origin for each in sets):
        say(f"Diagnostic sets: {origin}")
    say(f"To draw the profile: {workspace.command('report')}")
