"""`--limit` on a task: a sample of its rows becomes a task of its own, beside the whole one."""

import numpy as np
from datasets import Dataset
from datasets.table import embed_table_storage

from hard_bench.catalog import SourceSplit, Task
from hard_bench.catalog.task import HARNESS, OWN
from hard_bench.errors import HardBenchError
from hard_bench.kinds import groups_of
from hard_bench.progress import counted, say
from hard_bench.records.tables import as_dataset, as_table
from hard_bench.records.workspace import Workspace
from hard_bench.sources import open_source
from hard_bench.sources.own import store
from hard_bench.sources.own.importing import default_k


def trial_of(workspace: Workspace, task: Task, limit: int) -> Task:
    """Stores at most `limit` of the task's training rows, and as many of its first test set."""
    source, suffix = open_source(task), f"_limit{limit}"
    splits = dict(zip(("train", "test"), source.splits.values(), strict=False))
    rows = {split: _sample(whole, limit) for split, whole in splits.items()}
    facts = {split: SourceSplit(name=split, rows=len(each)) for split, each in rows.items()}
    counts = np.bincount(groups_of(task, rows["train"]), minlength=len(task.labels)).tolist()
    trial = task.model_copy(
        update={
            "name": task.name.removesuffix(suffix) + suffix,
            "family": HARNESS if task.family == HARNESS else OWN,
            "train": facts.pop("train"),
            "tests": facts,
            "k": default_k(counts),
            "limit": limit,
            "paper": None,
        }
    )
    held = workspace.record(trial.name)
    if held and "limit" not in held.origin.settings:
        raise HardBenchError(f"{trial.name} is a task of its own. Give another --limit.")
    size = trial.train.rows
    imported = store.Imported(trial, lambda s: [as_table(rows[s])], counts, size, (), (), None)
    record = store.store(workspace, imported)
    say(f"{trial.name} is a trial on {size:,} of {counted(task.train.rows, 'training row')}.")
    folder = workspace.source_dir(trial.name) / str(record.task.revision)
    return record.task.model_copy(update={"stored_in": folder})


def _sample(rows: Dataset, size: int) -> Dataset:
    """Random rows in their order. The first ones might all have one label."""
    chosen = np.random.default_rng(0).choice(len(rows), min(size, len(rows)), replace=False)
    # ImageNet's rows have only their files' paths, and a number that a split would repeat.
    rows = rows.select_columns([name for name in rows.column_names if name != "row"])
    table = rows.with_format("arrow")[np.sort(chosen)].cast(rows.features.arrow_schema)
    return as_dataset(embed_table_storage(table))
