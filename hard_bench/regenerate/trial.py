"""`--limit` on a task: a sample of its rows becomes a task of its own, beside the whole one."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
from datasets import Dataset
from datasets.table import embed_table_storage

from hard_bench.catalog import SourceSplit, Task
from hard_bench.catalog.task import HARNESS, OWN
from hard_bench.errors import HardBenchError
from hard_bench.kinds import groups_of
from hard_bench.progress import counted, say
from hard_bench.records.own_source import ORIGINAL_ROWS, import_again
from hard_bench.records.tables import as_dataset, as_table
from hard_bench.records.versioned import opened_parquet
from hard_bench.records.workspace import Workspace
from hard_bench.selection.per_label import Ints, random_scores
from hard_bench.sources import open_source
from hard_bench.sources.own import store
from hard_bench.sources.own.importing import default_k


def trial_of(workspace: Workspace, task: Task, limit: int) -> Task:
    """Stores at most `limit` of the task's training rows, and as many of its first test set."""
    source, suffix = open_source(task), f"_limit{limit}"
    splits = dict(zip(("train", "test"), source.splits.values(), strict=False))
    # At random, because the first rows might all have one label.
    chosen = {s: np.sort(random_scores(len(splits[s]), 0).argsort()[:limit]) for s in splits}
    rows = {split: _rows_at(whole, chosen[split]) for split, whole in splits.items()}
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
    size, path = trial.train.rows, task.stored_in and task.stored_in / ORIGINAL_ROWS
    original = partial(_original_rows, path, task, chosen) if path and path.is_file() else None
    imported = store.Imported(trial, lambda s: [as_table(rows[s])], counts, size, (), (), original)
    record = store.store(workspace, imported)
    say(f"{trial.name} is a trial on {size:,} of {counted(task.train.rows, 'training row')}.")
    folder = workspace.source_dir(trial.name) / str(record.task.revision)
    return record.task.model_copy(update={"stored_in": folder})


def _rows_at(rows: Dataset, chosen: Ints) -> Dataset:
    # ImageNet's rows have only their files' paths, and a number that a split would repeat.
    rows = rows.select_columns([name for name in rows.column_names if name != "row"])
    table = rows.with_format("arrow")[chosen].cast(rows.features.arrow_schema)
    return as_dataset(embed_table_storage(table))


def _original_rows(path: Path, task: Task, chosen: dict[str, Ints]) -> Iterator[pa.Table]:
    """The chosen rows as they came, each with its position in the trial, for `export`."""
    new = {(split, row): at for split in chosen for at, row in enumerate(chosen[split].tolist())}
    with opened_parquet(path, import_again(task.name, path)) as file:
        for piece in map(file.read_row_group, range(file.num_row_groups)):
            old = zip(piece["split"].to_pylist(), piece["row"].to_pylist(), strict=True)
            rows, column = pa.array(map(new.get, old), pa.int64()), piece.column_names.index("row")
            yield piece.set_column(column, "row", rows).filter(rows.is_valid())
