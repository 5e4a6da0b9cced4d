"""`hard-bench regenerate`, which `regenerate.py` also runs."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, fields, is_dataclass
from functools import wraps
from typing import TYPE_CHECKING, Annotated, Any

import typer

from hard_bench.cli import options
from hard_bench.cli.output import print_json, print_table, say
from hard_bench.cli.own_data import ReadingFlags

if TYPE_CHECKING:
    from hard_bench.regenerate.run import Regenerated
    from hard_bench.regenerate.settings import ScoreOptions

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


@dataclass(frozen=True)
class ScoringFlags:
    """The flags that say how to score the rows, and which splits to make."""

    predictor: Annotated[
        str | None,
        options.model_option(
            f"The model that scores the rows. {options.MODEL_HELP}",
            "--predictor",
            show_default="the paper's for a built-in task, and otherwise a small model",
        ),
    ] = None
    predictors: Annotated[
        int | None,
        options.count_option(
            "Train N predictors with different seeds, and average their ranks.",
            max=options.MOST_RUNS,
            show_default="1",
        ),
    ] = None
    score: Annotated[
        list[str] | None,
        options.list_option(
            metavar="SCORE",
            help="Also make <task>_<score>, from el2n, margin, aum, forgetting, confidence, "
            "variability (the last four need --epochs 3), or your own function as file.py:name.",
            show_default="the extra configs that the task already has",
        ),
    ] = None
    reuse: Annotated[
        bool,
        typer.Option(
            "--reuse",
            help="Use the stored values of your own --score function, which you know is unchanged.",
        ),
    ] = False
    k: options.RowsPerLabel = None
    drop_suspects: options.DropSuspects = None
    learnable: options.Learnable = None
    judge: options.Judges = None
    seed: Annotated[
        int | None, options.seed_option("The seed of the predictor and random split, at first 0.")
    ] = None
    epochs: Annotated[
        int | None,
        options.epochs_option(
            "How many epochs the predictor trains for. With 0, it scores the rows as it is.",
            "1, or more for a small dataset of your own",
            min=0,
        ),
    ] = None
    lora: Annotated[
        bool | None,
        typer.Option("--lora/--no-lora", help="Train LoRA adapters, not the whole predictor."),
    ] = None
    batch_size: options.BatchSize = None
    learning_rate: options.LearningRate = None
    max_length: options.MaxLength = None
    pretrained: options.Pretrained = None
    exclude: Annotated[
        list[str] | None,
        options.list_option(
            metavar="TEXT",
            help="Leave out of the gradient norm any parameter with this in its name.",
        ),
    ] = None
    precision: Annotated[
        options.PrecisionName | None,
        options.precision_option(
            "bfloat16 trains and scores in mixed precision. That is faster where the hardware "
            "has it, but the scores are no longer exact, so a few other rows may be selected.",
            "float32",
        ),
    ] = None

    def as_options(self) -> "ScoreOptions":
        from hard_bench.regenerate.settings import ScoreOptions, extra_scores
        from hard_bench.splits.plan import SplitOptions

        extra = extra_scores(self.score) if self.score else None
        splits = SplitOptions(self.k, extra, self.drop_suspects, self.learnable, self.judge or ())
        same = vars(self).keys() & {each.name for each in fields(ScoreOptions)}
        return ScoreOptions(
            **{name: getattr(self, name) for name in same},
            scoring_precision=self.precision,
            functions=[text for text in self.score or () if ":" in text],
            splits=splits,
        )


def _with_flag_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Shows Typer each field of a dataclass parameter as a flag, and gathers their values again."""
    parameters = inspect.signature(command).parameters
    types: dict[str, Any] = {name: each.annotation for name, each in parameters.items()}
    groups = {name: types[name] for name in types if is_dataclass(types[name])}

    @wraps(command)
    def flat(**values: Any) -> None:
        for name, group in groups.items():
            values[name] = group(**{each.name: values.pop(each.name) for each in fields(group)})
        command(**values)

    shown: list[inspect.Parameter] = []
    for name, parameter in parameters.items():
        members = inspect.signature(groups[name]).parameters if name in groups else {}
        shown += members.values() or [parameter]
    flat.__signature__ = inspect.Signature(shown)  # type: ignore[attr-defined]
    flat.__annotations__ = {each.name: each.annotation for each in shown}
    return flat


@_with_flag_groups
def regenerate(
    scoring: ScoringFlags,
    reading: ReadingFlags,
    sources: Annotated[
        list[str] | None,
        options.list_argument(
            "SOURCE",
            "Task names, `glue`, `all`, a file, a folder of images, a Hub dataset, or a task of "
            "lm-evaluation-harness as lm_eval:TASK. By default, every task in the workspace, or "
            "digits if it has none.",
        ),
    ] = None,
    home: options.Home = None,
    json: options.Json = False,
) -> None:
    """Train a predictor, score every training example, and keep the hardest.

    A task keeps the settings of its last run, apart from those that you give. With --predictor,
    they start from the defaults again.
    """
    from hard_bench.hub.folder import how_to_load
    from hard_bench.progress import is_first_process
    from hard_bench.records.workspace import Workspace
    from hard_bench.regenerate.settings import checked_request
    from hard_bench.sources.own.options import OwnOptions
    from hard_bench.splits.tasks import task_of

    workspace, figures = Workspace.for_command(home), []
    job = workspace, sources or [], OwnOptions(**vars(reading)), scoring.as_options()
    # Before PyTorch is imported, so that a mistake is told at once. Other processes wait for this.
    request = checked_request(*job) if is_first_process() else None

    from hard_bench.regenerate.run import regenerate as run

    for result in run(*job, request):
        task = task_of(result.record)
        back = f" For the paper's: {workspace.command('build', task.name, '--edition', 'paper')}"
        say(f"{task.name}: the local edition is now active.{back if task.paper else ''}")
        figures += _figures(result)
    if figures:
        say(how_to_load(workspace, figures[0]["config"]))
        (print_json if json else _print_figures)(figures)


def _figures(result: "Regenerated") -> list[dict[str, Any]]:
    from hard_bench.selection.per_label import chance_overlap

    record, seeds, figures = result.record, result.record.origin.seed_agreement, []
    for name, split in record.splits.items():
        paper = result.paper_overlap.get(name)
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
                "paper_rank_correlation": result.paper_rank_correlation.get(name),
                "paper_overlap": paper,
                "seed_overlap": shared,
                "chance_overlap": None if paper is None and shared is None else chance,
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
