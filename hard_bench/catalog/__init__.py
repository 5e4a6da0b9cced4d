"""The tasks, as validated data, and the names of their configs.

Adding a task is an entry in `tasks.yaml`.
"""

import re
from importlib.resources import files
from pathlib import Path
from typing import Any

import yaml

from hard_bench.catalog.task import ImageFormat, PaperFile, SourceSplit, Task, TaskInfo
from hard_bench.errors import HardBenchError

__all__ = ["ImageFormat", "PaperFile", "SourceSplit", "Task", "TaskInfo"]

SCORES = ("loss", "gradnorm")
STANDARD_SPLITS = (*SCORES, "random")
# Configs that describe a task's rows, and are no splits.
TABLES = ("scores", "verdicts")

# The extra scores that `regenerate` stores. These come from the trained predictor's logits.
LOGIT_SCORES = ("el2n", "margin")
# These come from its logits during training, which say little until a row was seen a few times.
EPOCH_SCORES = ("aum", "forgetting", "confidence", "variability")
FEWEST_EPOCHS = 3


def round_name(number: int) -> str:
    return f"round{number}"


def round_number(selection: str) -> int | None:
    """The number in a round's name, such as 2 for `round2`, or None if it names no round."""
    match = re.fullmatch("round(0|[1-9][0-9]{0,5})", selection)
    return int(match[1]) if match else None


def _read(name: str) -> str:
    return (files(__name__) / name).read_text(encoding="utf-8")


def _parse(name: str, entry: dict[str, Any]) -> Task:
    if isinstance(entry["labels"], str):
        entry = {**entry, "labels": _read(entry["labels"]).split()}
    return Task.model_validate({"name": name, **entry}, extra="forbid")


TASKS: dict[str, Task] = {
    name: _parse(name, entry)
    for name, entry in yaml.safe_load(_read("tasks.yaml"))["tasks"].items()
}


def paper_tasks() -> list[Task]:
    """The tasks for which the paper's authors published scores."""
    return [task for task in TASKS.values() if task.paper]


def catalog_name(name: str) -> str:
    """The catalog's spelling of a task name, such as `sst2` for `SST-2`. Others are unchanged."""
    plain = name.strip().lower().replace("-", "")
    return plain if plain in TASKS else name


def get_task(name: str) -> Task:
    task = TASKS.get(catalog_name(name))
    if task is None:
        raise HardBenchError(f"There is no task {name!r}. Choose from: {', '.join(TASKS)}.")
    return task


def shipped_dir() -> Path:
    """Where `tasks/` is: inside the package in a wheel, and beside it in a checkout."""
    package = Path(__file__).resolve().parents[1]
    return package / "tasks" if (package / "tasks").is_dir() else package.parent / "tasks"
