"""A task's data in one shape, checked against what the catalog knows of it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from datasets import Dataset, Features
from numpy.typing import NDArray

from hard_bench.catalog import SourceSplit, Task
from hard_bench.catalog.task import HARNESS, OWN
from hard_bench.errors import HardBenchError
from hard_bench.kinds import groups_of, kind_of, targets_of
from hard_bench.kinds.images import PixelKeeper
from hard_bench.records.tables import as_dataset, as_table
from hard_bench.sources import built_in, imagenet
from hard_bench.sources.fingerprint import (
    Digests,
    fingerprint,
    keys_by_label_name,
    label_fingerprint,
    split_digests,
)
from hard_bench.sources.own import store

_READERS: dict[str, Callable[[Task, str], Dataset]] = {
    "glue": built_in.read_glue,
    "cifar": built_in.read_cifar,
    "imagenet": imagenet.read_split,
    "digits": built_in.read_digits,
    OWN: store.read_split,
    HARNESS: store.read_split,
}


class MisalignedError(HardBenchError):
    """A copy of a source that is not the one which the scores describe."""


@dataclass(frozen=True)
class Source:
    """A task's training and test rows, with a digest of each row.

    Every split has the source's own columns, and in a classification `label` as a ClassLabel.
    """

    task: Task
    train: Dataset
    tests: dict[str, Dataset]
    train_digests: Digests
    test_digests: dict[str, Digests]
    # The training images (rows, 3, size, size), if they were asked for and need no resizing.
    train_pixels: NDArray[np.uint8] | None = None

    @property
    def labels(self) -> NDArray[np.int64]:
        """The label that each training row counts towards in a split's k."""
        return groups_of(self.task, self.train)

    @property
    def targets(self) -> NDArray[np.int64]:
        """For each training row, which of a model's outputs is right."""
        return targets_of(self.task, self.train)

    @property
    def fingerprint(self) -> str:
        return fingerprint(self.train_digests)

    @property
    def splits(self) -> dict[str, Dataset]:
        """The training rows and then each test set, by name."""
        return {"train": self.train, **self.tests}

    def label_counts(self, rows: NDArray | list[int] | slice = slice(None)) -> tuple[int, ...]:
        """How many of these training rows, or of all, each label has."""
        return tuple(np.bincount(self.labels[rows], minlength=len(self.task.labels)).tolist())

    def fingerprint_of(self, rows: NDArray[np.int64]) -> str:
        """The fingerprint of a split with these training rows."""
        return fingerprint(self.train_digests[rows], rows)

    @cached_property
    def verdict_keys(self) -> Digests:
        """What ties a verdict to a training row. A user's label ids shift when a label is added."""
        if self.task.family != OWN:
            return self.train_digests
        return keys_by_label_name(self.task, self.train, self.train_digests)


def open_source(task: Task, keep_pixels: bool = False) -> Source:
    """Reads a task's splits, and checks that they are whole and in order.

    The fingerprint decodes every image, and `keep_pixels` spares a model from doing so again.
    """
    if task.family not in _READERS:
        raise HardBenchError(
            f"This Hard-Bench cannot read {task.name}'s source ({task.family}). Upgrade Hard-Bench."
        )
    keeper = kind_of(task).pixel_keeper(task) if keep_pixels else None
    train, train_digests = _open_split(task, task.train, keeper)
    tests = {name: _open_split(task, facts) for name, facts in task.tests.items()}
    return Source(
        task,
        train,
        {name: rows for name, (rows, _) in tests.items()},
        train_digests,
        {name: digests for name, (_, digests) in tests.items()},
        keeper.pixels if keeper else None,
    )


def _open_split(
    task: Task, facts: SourceSplit, keeper: PixelKeeper | None = None
) -> tuple[Dataset, Digests]:
    def refusal(fault: str) -> MisalignedError:
        return MisalignedError(
            f"This copy of {task.name}'s {facts.name} split {fault}. "
            f"Replace it with a whole, unchanged copy from {task.source}."
        )

    rows = _READERS[task.family](task, facts.name)
    if len(rows) != facts.rows:
        raise refusal(f"has {len(rows):,} rows, not {facts.rows:,}")
    if fault := kind_of(task).fault(task, rows):
        raise refusal(fault)
    rows = _with_standard_features(task, rows)
    digests = split_digests(task, facts.name, rows, keeper)
    if facts.label_fingerprint not in (None, label_fingerprint(groups_of(task, rows))):
        raise refusal("has its labels in another order")
    if facts.fingerprint not in (None, fingerprint(digests)):
        raise refusal("has the right size, but its rows are changed or in another order")
    return rows, digests


def _with_standard_features(task: Task, rows: Dataset) -> Dataset:
    """Restores the features that a Parquet file loses when another tool saves it."""
    features = Features({**rows.features, **kind_of(task).standard_features(task, rows)})
    if features == rows.features:
        return rows
    table = as_table(rows)
    if "label" not in table.column_names:
        table = table.append_column("label", table[task.label_column])
    return as_dataset(table.cast(features.arrow_schema), features)
