"""What a task file and `--metadata` ask for: rows, a wording, perturbed questions, a draw."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from datasets import DatasetDict

from hard_bench import __version__
from hard_bench.catalog import TaskInfo
from hard_bench.causal_lm.prompts import LAYOUTS
from hard_bench.errors import HardBenchError
from hard_bench.harness.logs import EASIEST, Stamp
from hard_bench.hub.folder import split_table
from hard_bench.labels.learnable import warn_of_related_model
from hard_bench.records.scores import Scores
from hard_bench.records.splits import TaskRecord
from hard_bench.records.tables import as_dataset
from hard_bench.records.workspace import Workspace
from hard_bench.selection import parse_config, select_rows
from hard_bench.splits.editions import open_recorded
from hard_bench.splits.load import load_with_record
from hard_bench.splits.tasks import find_task

# In a task's metadata: the workspace of a caller that cannot write it into the task's file.
HOME_KEY = "hard_bench_home"


@dataclass(frozen=True)
class TaskData:
    """A selection's rows as `train`, beside the task's test sets."""

    splits: DatasetDict
    record: TaskRecord
    workspace: Workspace
    selection: str
    k: int
    fingerprint: str

    def stamp(self, config: Mapping[str, Any], test: str, **facts: Any) -> Stamp:
        """Describes a run of the task file `config`. `facts` add to its fields, or replace them."""
        record, task = self.record, self.record.task
        usual = {
            "version": __version__,
            "task": task.name,
            "labels": task.labels,
            "metric": task.metric,
            "edition": record.edition,
            "selection": self.selection,
            "selection_role": "train",
            "k": self.k,
            "split_fingerprint": self.fingerprint,
            "test": test,
            "test_fingerprint": record.tests[test].fingerprint,
            "scores_fingerprint": record.scores_fingerprint,
            "default_shots": config.get("num_fewshot") or 0,
            "shared_draw": switch(config.get("metadata", {}), "shared_draw"),
        }
        return Stamp.model_validate(usual | facts)


def read_data(
    config: Mapping[str, Any], suits: Callable[[TaskInfo], object], wanted: str
) -> TaskData:
    """Loads the config in `dataset_name`. `dataset_kwargs` go to `hard_bench.load`.

    `wanted` describes the configs whose task `suits` the caller.
    """
    name, metadata = config["dataset_name"], config.get("metadata", {})
    options = config.get("dataset_kwargs", {})
    if not options.get("repo"):
        options = {"home": metadata.get(HOME_KEY), **options}
    if "shots" in options:
        raise HardBenchError("Take `shots` out of dataset_kwargs, and set num_fewshot instead.")
    task, selection = parse_config(name)
    by = str(selection)
    if by == EASIEST and options.get("repo"):
        raise HardBenchError(
            f"A published copy does not hold {name}. Take `repo` out of dataset_kwargs."
        )
    splits, record = load_with_record(f"{task}_loss" if by == EASIEST else name, **options)
    if not suits(record.task) or by not in (*record.splits, EASIEST):
        raise HardBenchError(f"{config['task']} cannot run {name}. Set dataset_name to {wanted}.")
    workspace = Workspace.for_library(options.get("home"))
    if by == EASIEST:
        source = open_recorded(workspace, find_task(workspace, record.task.name), record)
        scores = Scores.read(workspace.path_of(record.scores_file))
        rows = select_rows(selection, scores, record.k).rows
        splits["train"] = as_dataset(split_table(source.task, source.train, rows))
        return TaskData(splits, record, workspace, by, record.k, source.fingerprint_of(rows))
    split, model = record.splits[by], metadata.get("pretrained")
    if split.learnable and isinstance(model, str):
        warn_of_related_model(model, record.task.name, split.learnable)
    return TaskData(splits, record, workspace, by, split.k, split.fingerprint)


def switch(metadata: Mapping[str, Any], name: str) -> bool:
    """Whether `--metadata` turns this option on."""
    wanted = metadata.get(name, False)
    if not isinstance(wanted, bool):
        raise HardBenchError(f"{name} cannot be {wanted!r}. Pass --metadata {name}=true.")
    return wanted


def refuse_variants(config: Mapping[str, Any], *names: str) -> None:
    """Refuses the named options, for a task that would otherwise ignore them."""
    usual = {"perturb": False, "wording": 1}
    for name in names:
        if config.get("metadata", {}).get(name, usual[name]) != usual[name]:
            raise HardBenchError(
                f"{config['task']} has no `{name}` option. Take it out of --metadata, or run "
                "this task in a command of its own."
            )


def worded(config: dict[str, Any]) -> tuple[dict[str, Any], int]:
    """The config for the harness, with the wording that was asked for, and that one's number."""
    rest = {key: value for key, value in config.items() if key not in ("class", "wordings")}
    prompt, others = config.get("doc_to_text"), config.get("wordings") or []
    if not isinstance(others, list) or not all(isinstance(each, str) for each in others):
        raise HardBenchError(f"The wordings of {config['task']} must be a list of prompts.")
    prompts = [prompt, *others] if prompt or others else [None] * len(LAYOUTS)
    number = config.get("metadata", {}).get("wording", 1)
    if type(number) is not int or not 1 <= number <= len(prompts):
        raise HardBenchError(
            f"{config['task']} has no wording {number!r}. Pass --metadata wording=N with N from 1 "
            f"to {len(prompts)}, or list more prompts under `wordings` in a task file of your own."
        )
    return {**rest, "doc_to_text": prompts[number - 1]}, number
