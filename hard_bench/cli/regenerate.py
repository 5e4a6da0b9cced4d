"""`hard-bench regenerate`, which `regenerate.py` also runs."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from hard_bench.cli import options
from hard_bench.cli.options import HOME, JSON, arguments, choice, count, option, several, switch
from hard_bench.cli.output import print_json, print_table
from hard_bench.errors import HardBenchError
from hard_bench.progress import is_first_process, say

if TYPE_CHECKING:
    from hard_bench.records.splits import TaskRecord
    from hard_bench.records.workspace import Workspace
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
_NO_OPTIONS = ("score", "backend", "model_args")
_OWN = "For your own data:"


@dataclass(frozen=True)
class ScoringFlags(options.TrainingFlags):
    """The flags that say how to score the rows."""

    predictors: int | None = count(
        "Train N predictors with different seeds, and average their ranks.",
        max=options.MOST_RUNS,
        usual="1",
    )
    score: list[str] | None = several(
        "SCORE",
        "Also make <task>_<score>, from el2n, margin, aum, forgetting, confidence, variability "
        "(the last four need --epochs 3), or your own function as file.py:name.",
        usual="the extra configs that the task already has",
    )
    reuse: bool = switch(
        "--reuse",
        "Use the stored values of your own --score function, which you know is unchanged.",
    )
    seed: int | None = options.seed("The seed of the predictor and random split, at first 0.")
    epochs: int | None = count(
        "How many epochs the predictor trains for. With 0, it scores the rows as it is.",
        min=0,
        usual="0 for a pretrained language model; else 1, or more for a small dataset of your own",
    )
    lora: bool | None = switch(
        "--lora/--no-lora", "Train LoRA adapters, not the whole predictor.", default=None
    )
    exclude: list[str] | None = several(
        "TEXT", "Leave out of the gradient norm any parameter with this in its name."
    )
    precision: options.Precision | None = choice(
        "bfloat16 halves the weights' memory, and is faster where the hardware has it. The "
        "scores are no longer exact, so a few other rows may be selected.",
        usual="float32",
    )
    quantize: Literal["4bit", "8bit", "none"] | None = choice(
        "Load the weights in 4 or 8 bits. It needs --loss-only, or --lora for its adapters' norms.",
        usual="none",
    )
    shard: bool = switch("--shard", "Split the weights over the processes of accelerate launch.")
    loss_only: bool | None = switch(
        "--loss-only/--no-loss-only",
        "Leave out the gradient norm and its config, so that no backward pass is needed.",
        default=None,
    )
    backend: str | None = option(
        "NAME",
        "Ask a back end of lm-evaluation-harness for the losses, such as local-completions for a "
        "server. It is what lm_eval calls --model, and implies --loss-only.",
    )
    model_args: str | None = option(
        "KEY=VALUE,...",
        "The back end's arguments, as for lm_eval, such as base_url=URL.",
        "--model-args",
        "--model_args",
    )

    def as_options(self, predictor: str | None, splits: options.SplitFlags) -> "ScoreOptions":
        from hard_bench.regenerate.backend import Backend
        from hard_bench.regenerate.settings import ScoreOptions, extra_scores

        given = {name: each for name, each in vars(self).items() if name not in _NO_OPTIONS}
        if self.backend:
            given["backend"] = backend = Backend.parse(self.backend, self.model_args or "")
            given["loss_only"] = self.loss_only is not False
            predictor = backend.predictor(predictor)
        elif self.model_args:
            raise HardBenchError("--model-args is for a back end. Add --backend local-completions.")
        return ScoreOptions(
            predictor,
            **given,
            scoring_precision=self.precision,
            functions=[text for text in self.score or () if ":" in text],
            splits=splits.as_options(extra_scores(self.score) if self.score else None),
        )


@dataclass(frozen=True)
class ReadingFlags:
    """A flag for each field of `OwnOptions`."""

    name: str | None = option("NAME", f"{_OWN} the task's name.", usual="the file's name")
    text: list[str] | None = option(
        "COLUMN", f"{_OWN} the column of texts or images. Give two for pairs."
    )
    label: str | None = option("COLUMN", f"{_OWN} the column of labels.")
    completion: str | None = option(
        "COLUMN",
        f"{_OWN} the column of answers, for a language model. --text then names the prompts.",
    )
    test: str | None = option(
        "SOURCE",
        f"{_OWN} the test set, as a file, a folder, a sheet or a Hub split.",
        usual="the dataset's own test set, or a held-out fifth of the rows",
    )
    no_test: bool = switch("--no-test", f"{_OWN} score every row, and hold none out for testing.")
    limit: int | None = count(
        "Try the command on N rows. They become a task of their own, <task>_limitN."
    )
    sheet: str | None = option("NAME", f"{_OWN} the sheet of a workbook.")
    encoding: str | None = option(
        "NAME", f"{_OWN} a text file's encoding, such as cp1252.", usual="detected"
    )
    separator: str | None = option(
        "CHARACTER", f"{_OWN} the character between a text file's cells.", usual="detected"
    )
    quoting: Literal["csv", "none"] | None = choice(
        f'{_OWN} whether a " at the start of a cell encloses it, as in CSV, or is part of its '
        "text.",
        usual="the one that fits",
    )
    line_format: str | None = option(
        "FORMAT",
        f"{_OWN} the layout of lines that are not CSV, such as '__label__{{label}} {{text}}'.",
    )
    images: str | None = option(
        "FOLDER", f"{_OWN} the folder of the images that a table names.", usual="the table's folder"
    )
    keep_minus_one: bool = switch(
        "--keep-minus-one", f"{_OWN} treat the label -1 as a class, not as a missing label."
    )
    drop_minus_one: bool = switch(
        "--drop-minus-one", f"{_OWN} treat the label -1 as a missing label, not as a class."
    )
    labels_are_classes: bool = switch(
        "--labels-are-classes",
        f"{_OWN} take each label for one class, though they look like scores or like several "
        "labels.",
    )
    answer_style: Literal["name", "text", "letter", "from-0", "from-1"] | None = choice(
        f"{_OWN} how an answer names the right choice: by its name, text, letter or position.",
        usual="the one that fits",
    )
    subset: str | None = option(
        "NAME", f"{_OWN} the config of a Hub dataset, or of lm_eval:TASK's."
    )
    include_path: str | None = option(
        "FOLDER", "A folder of your own task files, for lm_eval:TASK."
    )
    keep: list[str] | None = option(
        "COLUMN",
        f"{_OWN} another column to keep in the splits. Repeat it, or use commas.",
        "--keep-column",
    )
    replace: bool = switch("--replace", f"{_OWN} replace a different dataset of the same name.")


def regenerate(
    *,
    sources: list[str] | None = arguments(
        "SOURCE",
        "Task names, `glue`, `all`, a file, a folder of images, a Hub dataset, or a task of "
        "lm-evaluation-harness as lm_eval:TASK. By default, every task in the workspace, or "
        "digits if it has none.",
    ),
    predictor: str | None = option(
        "MODEL",
        f"The model that scores the rows. {options.MODEL_HELP}",
        usual="the paper's for a built-in task, and otherwise a small model",
    ),
    scoring: ScoringFlags,
    splits: options.SplitFlags,
    reading: ReadingFlags,
    home: Path | None = HOME,
    json: bool = JSON,
) -> None:
    """Train a predictor, score every training example, and keep the hardest.

    A task keeps the settings of its last run, apart from those that you give. With --predictor,
    they start from the defaults again.
    """
    from hard_bench.catalog.task import OWN
    from hard_bench.hub.folder import how_to_load
    from hard_bench.kinds import kind_of
    from hard_bench.records.workspace import Workspace
    from hard_bench.regenerate.settings import checked_request
    from hard_bench.sources.own.options import OwnOptions
    from hard_bench.splits.tasks import task_of

    workspace, figures = Workspace.for_command(home), []
    how_to_read, how_to_score = OwnOptions(**vars(reading)), scoring.as_options(predictor, splits)
    job = workspace, sources or [], how_to_read, how_to_score
    # Before PyTorch is imported, so that a mistake is told at once. Other processes wait for this.
    request = checked_request(*job) if is_first_process() else None

    from hard_bench.regenerate.run import regenerate as run

    for result in run(*job, request):
        task = task_of(result.record)
        back = f" For the paper's: {workspace.command('build', task.name, '--edition', 'paper')}"
        say(f"{task.name}: the local edition is now active.{back if task.paper else ''}")
        if task.family == OWN and not kind_of(task).has_classes:
            say(_how_to_export(workspace, result.record))
        figures += _figures(result)
    if figures:
        say(how_to_load(workspace, figures[0]["config"]))
        (print_json if json else _print_figures)(figures)


def _how_to_export(workspace: "Workspace", record: "TaskRecord") -> str:
    config = f"{record.task.name}_{'learnable' if 'learnable' in record.splits else 'loss'}"
    suffix = Path(record.task.source).suffix
    file = config + (suffix if suffix in (".json", ".csv", ".parquet") else ".jsonl")
    return f"To write a split's rows as they came: {workspace.command('export', config, file)}"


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
    lines = [
        ["-" if row[key] is None else format(row[key], _COLUMNS[key][1]) for key in shown]
        for row in figures
    ]
    print_table([_COLUMNS[key][0] for key in shown], lines)
