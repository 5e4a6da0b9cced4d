"""How commands declare their flags, and the flags that several of them share.

A flag is the default value of its parameter. It is named after the parameter unless `flags` are
given, and it is None when left out unless it has a `default`. `usual` then tells `--help` what the
command does instead.
"""

import inspect
import math
import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields, is_dataclass
from functools import wraps
from typing import TYPE_CHECKING, Any, Literal

import typer

from hard_bench.errors import HardBenchError

if TYPE_CHECKING:
    from hard_bench.splits.plan import SplitOptions

MODEL_HELP = "A preset such as bert or resnet18, a Transformers or timm model, or its folder."
# For a setting that the workspace remembers between commands.
_KEPT = "off, unless you turned it on for this task"
PAPERS = "the paper's, for its models and tasks"
# Times a number of labels, this still fits NumPy's and PyTorch's integers.
_LARGEST_COUNT = 10**12
# For a count of whole runs, each of which is planned before the first begins.
MOST_RUNS = 10_000

Precision = Literal["float32", "bfloat16"]


def option(
    metavar: str | None, help: str, *flags: str, usual: str | None = None, **more: Any
) -> Any:
    default = more.pop("default", None)
    return typer.Option(
        default, *flags, metavar=metavar, help=help, show_default=usual or True, **more
    )


def switch(flag: str, help: str, default: bool | None = False, **more: Any) -> Any:
    """A flag with no value. `--on/--off` gives it a spelling for each side."""
    return option(None, help, flag, default=default, **more)


def choice(help: str, *flags: str, **more: Any) -> Any:
    """For a `Literal` parameter, whose values `--help` lists."""
    return option(None, help, *flags, **more)


def count(help: str, *flags: str, min: int = 1, **more: Any) -> Any:
    return option("N", help, *flags, min=min, callback=_countable, **more)


def rows_or_share(help: str, **more: Any) -> Any:
    """For a `str` parameter, which then gets a number of rows, or a text such as `10%`."""
    help += " A share such as 10% counts all rows together."
    return option("N|N%", help, callback=_rows_or_share, **more)


def seed(help: str, **more: Any) -> Any:
    # NumPy and PyTorch both take this range.
    return count(help, min=0, max=2**32 - 1, **more)


def several(metavar: str, help: str, *flags: str, **more: Any) -> Any:
    """For a `list[str]` parameter: `--flag a,b` is the same as `--flag a --flag b`."""
    return option(metavar, f"{help} Repeat it, or use commas.", *flags, callback=_listed, **more)


def argument(metavar: str, help: str) -> Any:
    return typer.Argument(metavar=metavar, help=help)


def arguments(metavar: str, help: str, required: bool = False) -> Any:
    """For a `list[str]` parameter: `a,b` is the same as `a b`. Typer adds `[...]...` itself."""
    default = ... if required else None
    return typer.Argument(default, callback=_listed, metavar=metavar, help=help, show_default=False)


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


def _countable(value: int | None) -> int | None:
    # Not as Typer's `max`, which every line of the help would show.
    if value is not None and value > _LARGEST_COUNT:
        raise typer.BadParameter(f"it must be at most {_LARGEST_COUNT:,}.")
    return value


def _rows_or_share(text: str | None) -> int | str | None:
    if text is None:
        return None
    with suppress(ValueError):
        if (rows := int(text)) >= 1:
            return _countable(rows)
    from hard_bench.selection.per_label import parse_share

    try:
        parse_share(text)
    except HardBenchError as error:
        raise typer.BadParameter(str(error)) from error
    return text


def _positive(value: float | None) -> float | None:
    if value is not None and not 0 < value < math.inf:
        raise typer.BadParameter("it must be a number above 0.")
    return value


def with_flag_groups(command: Callable[..., None]) -> Callable[..., None]:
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
    # Typer passes every value by its name.
    shown = [each.replace(kind=each.KEYWORD_ONLY) for each in shown]
    flat.__signature__ = inspect.Signature(shown)  # type: ignore[attr-defined]
    flat.__annotations__ = {each.name: each.annotation for each in shown}
    return flat


HOME = option(
    "FOLDER",
    "The workspace: the folder that holds your scores, splits and runs.",
    usual="HARD_BENCH_HOME, else ./hard-bench",
)
JSON = switch("--json", "Print the figures as JSON.")
HELD_TASKS = arguments("TASK", "Task names, or `glue`. By default, every task in the workspace.")
JUDGES = several(
    "JUDGE",
    "The model that checks the labels: a pretrained one, `tfidf`, `pixels`, or a file of its "
    "probabilities.",
    "--judge",
    usual="the judges that this task last had, or the built-in ones",
)


@dataclass(frozen=True)
class SplitFlags:
    """Which splits to make from a task's scores, in `build` and `regenerate`."""

    k: str | None = rows_or_share(
        "How many rows of each label to keep. For a task without class labels, how many in all.",
        usual="the task's k, which `hard-bench list` shows",
    )
    rank: Literal["like-length", "raw"] | None = choice(
        "Whether a chat or completion competes only with rows whose answers are about as long, or "
        "with all rows.",
        usual="as the task has it, and like-length at first",
    )
    drop_suspects: bool | None = switch(
        "--drop-suspects/--keep-suspects",
        "Also make _autofiltered configs, which leave out rows that seem mislabelled.",
        default=None,
        usual=_KEPT,
    )
    learnable: bool | None = switch(
        "--learnable/--no-learnable",
        "Also make the _learnable config. It has hard rows whose label stronger models approve, "
        "or hard completions whose answer follows from the prompt.",
        default=None,
        usual=_KEPT,
    )
    judges: list[str] | None = JUDGES

    def as_options(self, extra_splits: Sequence[str] | None) -> "SplitOptions":
        from hard_bench.splits.plan import SplitOptions

        return SplitOptions(
            self.k, extra_splits, self.drop_suspects, self.learnable, self.judges or (), self.rank
        )


@dataclass(frozen=True)
class TrainingFlags:
    """How a model is trained, in `train`, `rounds` and `regenerate`."""

    epochs: int | None = count("How many epochs to train for.", usual=PAPERS)
    batch_size: int | None = count(
        "The rows in one training step, over all processes.", usual=PAPERS
    )
    learning_rate: float | None = option(
        "RATE", "The learning rate.", usual=PAPERS, callback=_positive
    )
    max_length: int | None = count(
        "Texts are cut to this many tokens. A longer chat or question gets no score.",
        min=8,
        usual="the model's own limit, or 256 for a built-in task",
    )
    pretrained: bool | None = switch(
        "--pretrained/--no-pretrained",
        "Start from pretrained weights.",
        default=None,
        usual="pretrained, except for presets that the paper trains from scratch",
    )
    precision: Precision | None = choice(
        "bfloat16 trains in mixed precision.", usual="mixed precision on a GPU"
    )
