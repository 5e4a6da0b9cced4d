"""`hard-bench regenerate`, which `regenerate.py` also runs."""

import dataclasses
from typing import TYPE_CHECKING, Annotated, Any

import typer

from hard_bench.cli import options, own_data
from hard_bench.cli.output import print_json, print_table, say

if TYPE_CHECKING:
    from hard_bench.regenerate.run import Regenerated

# For each figure, its heading and format.
_COLUMNS = {
    "config": ("config", ""),
    "edition": ("edition", ""),
    "rows": ("rows", ","),
    "prompt_tokens": ("mean prompt tokens", ".1f"),
    "answer_tokens": ("mean answer tokens", ".1f"),
    "paper_rank_correlation": ("rank correlation", ".2f"),
    "paper_overlap": ("shared with the paper's split", ".1%"),
    "seed_overlap": ("shared between seeds", ".1%"),
    "chance_overlap": ("by chance", ".1%"),
}


def regenerate(
    sources: Annotated[
        list[str] | None,
        options.list_argument(
            "SOURCE",
            "Task names, `glue`, `all`, a file, a folder of images, a Hub dataset, or a task of "
            "lm-evaluation-harness as lm_eval:TASK. By default, every task in the workspace, or "
            "digits if it has none.",
        ),
    ] = None,
    predictor: Annotated[
        str | None,
        options.model_option(
            f"The model that scores the rows. {options.MODEL_HELP}",
            "--predictor",
            show_default="the paper's for a built-in task, and otherwise a small model",
        ),
    ] = None,
    predictors: Annotated[
        int,
        options.count_option(
            "Train N predictors with different seeds, and average their ranks.",
            max=options.MOST_RUNS,
        ),
    ] = 1,
    score: Annotated[
        list[str] | None,
        options.list_option(
            metavar="SCORE",
            help="Also make <task>_<score>, from el2n, margin, aum, forgetting, confidence, "
            "variability (the last four need --epochs 3), or your own function as file.py:name.",
            show_default="the extra configs that the task already has",
        ),
    ] = None,
    k: options.RowsPerLabel = None,
    drop_suspects: options.DropSuspects = None,
    learnable: options.Learnable = None,
    judge: options.Judges = None,
    seed: Annotated[int, options.seed_option("The seed of the predictor and random split.")] = 0,
    epochs: Annotated[
        int | None,
        options.epochs_option(
            "How many epochs the predictor trains for. With 0, it scores the rows as it is.",
            "1, or more for a small dataset of your own",
            min=0,
        ),
    ] = None,
    lora: Annotated[
        bool, typer.Option("--lora", help="Train LoRA adapters, not the whole predictor.")
    ] = False,
    batch_size: options.BatchSize = None,
    learning_rate: options.LearningRate = None,
    max_length: options.MaxLength = None,
    pretrained: options.Pretrained = None,
    exclude: Annotated[
        list[str] | None,
        options.list_option(
            metavar="TEXT",
            help="Leave out of the gradient norm any parameter with this in its name.",
        ),
    ] = None,
    precision: Annotated[
        options.PrecisionName | None,
        options.precision_option(
            "bfloat16 trains and scores in mixed precision. That is faster where the hardware "
            "has it, but the scores are no longer exact, so a few other rows may be selected.",
            "float32",
        ),
    ] = None,
    name: own_data.Name = None,
    text: own_data.Text = None,
    label: own_data.Label = None,
    completion: own_data.Completion = None,
    test: own_data.Test = None,
    sheet: own_data.Sheet = None,
    encoding: own_data.Encoding = None,
    separator: own_data.Separator = None,
    quoting: own_data.Quoting = None,
    line_format: own_data.LineFormat = None,
    images: own_data.Images = None,
    keep_minus_one: own_data.KeepMinusOne = False,
    drop_minus_one: own_data.DropMinusOne = False,
    labels_are_classes: own_data.LabelsAreClasses = False,
    answer_style: own_data.AnswerStyle = None,
    subset: own_data.Subset = None,
    include_path: own_data.IncludePath = None,
    keep: own_data.Keep = None,
    replace: own_data.Replace = False,
    home: options.Home = None,
    json: options.Json = False,
) -> None:
    """Train a predictor, score every training example, and keep the hardest."""
    from hard_bench.hub.folder import how_to_load
    from hard_bench.progress import is_first_process
    from hard_bench.records.workspace import Workspace
    from hard_bench.regenerate.arguments import checked_tasks, named_scores
    from hard_bench.regenerate.own_data import OwnOptions
    from hard_bench.regenerate.predictor_settings import PredictorSettings
    from hard_bench.splits.plan import SplitOptions
    from hard_bench.splits.tasks import task_of

    extra_scores, functions = named_scores(score) if score else (None, [])
    settings = PredictorSettings(
        model=predictor,
        pretrained=pretrained,
        epochs=epochs,
        batch_size=batch_size,
        learning_rate=learning_rate,
        max_length=max_length,
        exclude=tuple(exclude or ()),
        seed=seed,
        precision=precision,
        predictors=predictors,
        lora=lora,
    )
    own = OwnOptions(
        name,
        text,
        label,
        test,
        sheet,
        subset,
        keep,
        replace,
        encoding,
        separator=separator,
        quoting=quoting,
        line_format=line_format,
        images=images,
        keep_minus_one=keep_minus_one,
        drop_minus_one=drop_minus_one,
        labels_are_classes=labels_are_classes,
        answer_style=answer_style,
        completion=completion,
        include_path=include_path,
    )
    workspace = Workspace.for_command(home)
    wanted, figures = SplitOptions(k, extra_scores, drop_suspects, learnable, judge or ()), []
    # Before PyTorch is imported, so that a mistake is told at once. Other processes wait for this.
    checked = (
        checked_tasks(workspace, sources or [], settings, wanted, own)
        if is_first_process()
        else None
    )

    from hard_bench.regenerate.run import regenerate as run
    from hard_bench.regenerate.user_scores import load_function

    settings = dataclasses.replace(settings, functions=tuple(map(load_function, functions)))
    for result in run(workspace, sources or [], settings, wanted, own, checked):
        task = task_of(result.record)
        back = f" For the paper's: hard-bench build {task.name} --edition paper"
        say(f"{task.name}: the local edition is now active.{back if task.paper else ''}")
        figures += _figures(result)
    if figures:
        say(how_to_load(workspace, figures[0]["config"]))
        (print_json if json else _print_figures)(figures)


def _figures(result: "Regenerated") -> list[dict[str, Any]]:
    from hard_bench.selection.per_label import chance_overlap

    record, seeds, figures = result.record, result.record.origin.seed_agreement, []
    for name, split in record.splits.items():
        paper = result.paper.get(name)
        shared = seeds.overlap.get(name) if seeds and seeds.k == split.k else None
        chance = chance_overlap(record.source_label_counts, split.k)
        figures.append(
            {
                "config": f"{record.task.name}_{name}",
                "edition": record.edition,
                "rows": len(split.rows),
                "fingerprint": split.fingerprint,
                "prompt_tokens": split.lengths and split.lengths.prompt,
                "answer_tokens": split.lengths and split.lengths.answer,
                "paper_rank_correlation": paper.rank_correlation if paper else None,
                "paper_overlap": paper.overlap if paper else None,
                "seed_overlap": shared,
                "chance_overlap": chance if paper or shared is not None else None,
            }
        )
    return figures


def _print_figures(figures: list[dict[str, Any]]) -> None:
    shown = [key for key in _COLUMNS if any(row[key] is not None for row in figures)]
    print_table(
        [_COLUMNS[key][0] for key in shown],
        [
            ["-" if row[key] is None else format(row[key], _COLUMNS[key][1]) for key in shown]
            for row in figures
        ],
    )
