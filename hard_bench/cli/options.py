"""Options that several commands share, so that a flag means the same in each."""

import math
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

MODEL_HELP = "A preset such as bert or resnet18, a Transformers or timm model, or its folder."
# For a setting that the workspace remembers between commands.
_KEPT = "off, unless you turned it on for this task"
_PAPERS = "the paper's, for its models and tasks"
# Times a number of labels, this still fits NumPy's and PyTorch's integers.
_LARGEST_COUNT = 10**12
# For a count of whole runs, each of which is planned before the first begins.
MOST_RUNS = 10_000


def items(given: Iterable[str] | None) -> list[str]:
    """The items of a list that was given with commas, by repeating a flag, or both. Each once."""
    found = [part for text in given or () for part in _parts(text)]
    return list(dict.fromkeys(filter(None, found)))


def _parts(text: str) -> list[str]:
    # A comma in the name of a file, which may be followed by `:function`, separates nothing.
    paths = [os.path.expanduser(path) for path in (text, text.rpartition(":")[0])]  # noqa: PTH111
    if any(map(os.path.exists, paths)):
        return [text]
    return [part.strip() for part in text.split(",")]


def _listed(given: list[str] | None) -> list[str] | None:
    if given and not items(given):
        raise typer.BadParameter("it is empty.")
    return items(given) or None


def list_option(*flags: str, help: str, **more: Any) -> Any:
    """For a `list[str]` parameter: `--flag a,b` is the same as `--flag a --flag b`."""
    return typer.Option(*flags, callback=_listed, help=f"{help} Repeat it, or use commas.", **more)


def list_argument(metavar: str, help: str) -> Any:
    """For a `list[str]` parameter: `a,b` is the same as `a b`. Typer adds `[...]...` itself."""
    return typer.Argument(callback=_listed, metavar=metavar, help=help, show_default=False)


def count_option(help: str, *flags: str, min: int = 1, **more: Any) -> Any:
    return typer.Option(*flags, min=min, callback=_countable, metavar="N", help=help, **more)


def _countable(value: int | None) -> int | None:
    # Not as Typer's `max`, which every line of the help would show.
    if value is not None and value > _LARGEST_COUNT:
        raise typer.BadParameter(f"it must be at most {_LARGEST_COUNT:,}.")
    return value


def model_option(help: str = MODEL_HELP, flag: str = "--model", **more: Any) -> Any:
    return typer.Option(flag, metavar="MODEL", help=help, **more)


def seed_option(help: str) -> Any:
    # NumPy and PyTorch both take this range.
    return count_option(help, "--seed", min=0, max=2**32 - 1)


def epochs_option(help: str, default: str, min: int = 1) -> Any:
    return count_option(help, "--epochs", min=min, show_default=default)


def precision_option(help: str, default: str) -> Any:
    return typer.Option("--precision", help=help, show_default=default)


def page_option(help: str, name: str) -> Any:
    return typer.Option(
        "--output", metavar="FILE", help=help, show_default=f"{name} in the workspace"
    )


def _positive(value: float | None) -> float | None:
    if value is not None and not 0 < value < math.inf:
        raise typer.BadParameter("it must be a number above 0.")
    return value


PrecisionName = Literal["float32", "bfloat16"]

Home = Annotated[
    Path | None,
    typer.Option(
        "--home",
        metavar="FOLDER",
        help="The workspace: the folder that holds your scores, splits and runs.",
        show_default="HARD_BENCH_HOME, else ./hard-bench",
    ),
]
HeldTasks = Annotated[
    list[str] | None,
    list_argument("TASK", "Task names, or `glue`. By default, every task in the workspace."),
]
Json = Annotated[bool, typer.Option("--json", help="Print the figures as JSON.")]
Seed = Annotated[int, seed_option("The seed of every random draw.")]
Seeds = Annotated[int, count_option("How many seeds to run on each split.", max=MOST_RUNS)]
Epochs = Annotated[int | None, epochs_option("How many epochs to train for.", _PAPERS)]
Precision = Annotated[
    PrecisionName | None,
    precision_option("bfloat16 trains in mixed precision.", "mixed precision on a GPU"),
]
RowsPerLabel = Annotated[
    int | None,
    count_option(
        "How many rows of each label to keep. For a task without class labels, how many in all.",
        "--k",
        show_default="the task's k, which `hard-bench list` shows",
    ),
]
DropSuspects = Annotated[
    bool | None,
    typer.Option(
        "--drop-suspects/--keep-suspects",
        help="Also make _autofiltered configs, which leave out rows that seem mislabelled.",
        show_default=_KEPT,
    ),
]
Learnable = Annotated[
    bool | None,
    typer.Option(
        "--learnable/--no-learnable",
        help="Also make the _learnable config, for ranking models. It has hard rows that "
        "stronger models approve.",
        show_default=_KEPT,
    ),
]
Judges = Annotated[
    list[str] | None,
    list_option(
        "--judge",
        metavar="JUDGE",
        help="The model that checks the labels: a pretrained one, `tfidf`, `pixels`, or a file of "
        "its probabilities.",
        show_default="the judges that this task last had, or the built-in ones",
    ),
]
BatchSize = Annotated[
    int | None,
    count_option("The rows in one training step, over all processes.", show_default=_PAPERS),
]
LearningRate = Annotated[
    float | None,
    typer.Option(
        callback=_positive, metavar="RATE", help="The learning rate.", show_default=_PAPERS
    ),
]
MaxLength = Annotated[
    int | None,
    count_option(
        "Texts are cut to this many tokens. A longer chat or question gets no score.",
        min=8,
        show_default="the model's own limit, or 256 for a built-in task",
    ),
]
Pretrained = Annotated[
    bool | None,
    typer.Option(
        "--pretrained/--no-pretrained",
        help="Start from pretrained weights.",
        show_default="pretrained, except for presets that the paper trains from scratch",
    ),
]
