"""Checking a task's chain, link by link: source rows, scores, selection, Parquet, rounds, card."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from hard_bench.errors import HardBenchError, UnavailableError
from hard_bench.hub.folder import configs, unlisted_configs
from hard_bench.kinds import groups_of, kind_of
from hard_bench.progress import progress
from hard_bench.records.files import is_intact
from hard_bench.records.scores import Scores
from hard_bench.records.splits import StoredFile, TaskRecord, TrainSplit
from hard_bench.records.tables import as_dataset
from hard_bench.records.versioned import DamagedError, opened_parquet
from hard_bench.records.workspace import Workspace
from hard_bench.rounds.pick import lists_them, require_picked
from hard_bench.selection import AUTOFILTERED, REVIEWED, config_rules
from hard_bench.selection.per_label import Ints
from hard_bench.sources import Source
from hard_bench.sources.fingerprint import Digests, row_digests
from hard_bench.splits.editions import open_recorded, paper_scores
from hard_bench.splits.plan import gather_evidence, plan_splits, with_filters
from hard_bench.splits.rounds import NO_ROW, round_contents, standing_rounds
from hard_bench.splits.store import lags_behind_verdicts
from hard_bench.splits.tasks import find_task

# In the authors' CIFAR files the class explains about 100 times what it does under a shuffle.
_LEAST_TIMES_SHUFFLED = 3


@dataclass(frozen=True)
class LinkCheck:
    """The outcome of checking one link of a task's chain."""

    task: str
    link: str
    status: Literal["ok", "differs", "not checked"]
    detail: str


def verify(workspace: Workspace, name: str) -> Iterator[LinkCheck]:
    """Checks each link of a task's chain, in order.

    It ends at the first that differs or cannot be checked, since the rest depend on it.
    """
    chain = _Chain(workspace, name)
    links: dict[str, Callable[[], str | None]] = {
        "record": chain.check_record,
        "source": chain.check_source,
        "scores": chain.check_scores,
        "selection": chain.check_selection,
        "parquet": chain.check_parquet,
        "rounds": chain.check_rounds,
        "card": chain.check_card,
    }
    for link, check in links.items():
        try:
            if detail := check():
                yield LinkCheck(name, link, "ok", detail)
        except HardBenchError as error:
            unavailable = isinstance(error, UnavailableError)
            yield LinkCheck(name, link, "not checked" if unavailable else "differs", str(error))
            return


class _Chain:
    """The checks of one task. Each stores what it has verified for the next to use."""

    record: TaskRecord
    source: Source
    scores: Scores

    def __init__(self, workspace: Workspace, name: str) -> None:
        self.workspace, self.name = workspace, name

    def check_record(self) -> str:
        record = self.workspace.record(self.name)
        if record is None:
            raise self._differs(f"{self.workspace.record_path(self.name)} is missing")
        self.record = record
        return f"{record.edition} edition"

    def check_source(self) -> str:
        task = find_task(self.workspace, self.name)
        self.source = open_recorded(self.workspace, task, self.record)
        return f"{self.record.origin.source_rows:,} rows, {self.record.origin.order}"

    def check_scores(self) -> str:
        record = self.record
        path = self.workspace.scores_path(self.name, record.edition)
        if not is_intact(path, record.scores_file.sha256):
            fault = f"{path} is missing, or is not the file that the splits were made from"
            if record.edition == "paper":
                raise self._differs(fault)
            copy = self.workspace.path_of(record.scores_file)
            has_copy = is_intact(copy, record.scores_file.sha256)
            fix = f"Copy {copy} over it, or run" if has_copy else "Run"
            command = self.workspace.command("regenerate", self.name)
            raise HardBenchError(f"{fault}. {fix}: {command}")
        scores = self.scores = Scores.read(path)
        if scores.origin != record.origin or scores.fingerprint != record.scores_fingerprint:
            raise self._differs(f"The split record describes other scores than {path}")
        if not np.array_equal(scores.labels, self.source.labels):
            raise self._differs(f"{path} has other labels than the source")
        if record.edition == "local":
            return f"from {record.origin.predictor}"
        if paper_scores(self.source).fingerprint != scores.fingerprint:
            raise self._differs(f"{path} does not hold the authors' scores")
        assumed = record.origin.order == "row order assumed"
        return "equal to the authors' files" + (self._check_assumed_order() if assumed else "")

    def check_selection(self) -> str:
        record, source = self.record, self.source
        planned = self._planned()
        for name in planned | record.splits:
            if planned.get(name) != record.splits.get(name):
                raise self._differs(f"{self.name}_{name} is not what the scores select")
        if source.label_counts() != record.source_label_counts:
            raise self._differs("The split record has other label counts than the source")
        among = ", among rows of like length" if self.scores.ranks_by_like_length else ""
        return f"{record.k} {source.task.k_unit}{among}"

    def check_parquet(self) -> str:
        record, source = self.record, self.source
        for split in progress("Checking splits", record.splits.values(), unit="split"):
            rows = np.array(split.rows, dtype=np.int64)
            self._check_rows(split.file, rows, source.labels[rows], source.train_digests[rows])
        for name, test in record.tests.items():
            labels = groups_of(source.task, source.tests[name])
            self._check_rows(test.file, np.arange(test.size), labels, source.test_digests[name])
        for file in record.files():
            if not is_intact(path := self.workspace.path_of(file), file.sha256):
                raise self._differs(f"{path} is missing or has changed since it was built")
        return f"{len(list(record.files()))} files"

    def check_rounds(self) -> str | None:
        """Checks the round configs against the rounds record. None if there are no rounds."""
        record, source = self.record, self.source
        if (rounds := standing_rounds(self.workspace, record)) is None:
            if record.rounds:
                folder = self.workspace.rounds_dir(self.name)
                raise self._differs(f"{folder} lacks the record of the listed rounds")
            return None
        require_picked(self.workspace, source, rounds)
        if not lists_them(record, source, rounds):
            raise self._differs(f"The round configs are not {rounds.path(self.workspace)}'s")
        for each, split in zip(rounds.rounds, record.round_splits.values(), strict=True):
            self._check_rows(split.file, *round_contents(source, each))
        return f"version {rounds.version}, up to round {len(rounds.rounds) - 1}"

    def check_card(self) -> str:
        if unlisted := unlisted_configs(self.workspace, self.record):
            raise self._differs(f"{self.workspace.card_path} does not list {unlisted[0]}'s files")
        return f"{len(configs(self.record))} configs"

    def _planned(self) -> dict[str, TrainSplit]:
        record, scores = self.record, self.scores
        log = self.workspace.verdicts_path(self.name)
        if record.verdicts_file and not log.is_file():
            raise HardBenchError(
                f"{log} is missing. Restore it from a backup, or from the splits' copy of the "
                f"verdicts with: {self.workspace.command('build', self.name)}"
            )
        if lags_behind_verdicts(self.workspace, record):
            raise self._differs("The verdicts have changed since the reviewed splits were made")
        names = [by for by in record.plain_selections if by in (*config_rules(), *scores.names)]
        filters = [None, REVIEWED, *([AUTOFILTERED] if record.drops_suspects else [])]
        selections = with_filters(names, *filters)
        evidence = gather_evidence(self.workspace, self.source, selections)
        if record.drops_suspects and evidence.suspects is None:
            path = self.workspace.suspects_path(self.name)
            raise self._differs(f"{path} is missing, or is of other data")

        def file_of(name: str, rows: Ints) -> StoredFile:
            # A split that the record lacks differs, whatever its file.
            return record.splits[name].file if name in record.splits else record.scores_file

        return plan_splits(self.source, scores, selections, record.k, evidence, file_of)

    def _check_rows(self, file: StoredFile, rows: Ints, labels: Ints, digests: Digests) -> None:
        """Checks that a file holds these rows. Each array has an entry for each of them."""
        task, path = self.source.task, self.workspace.path_of(file)
        filled = ["label"] if kind_of(task).has_classes else []
        filled += kind_of(task).columns(task) if task.redistributable else ()
        start = 0
        for table in self._pieces(path, len(rows)):
            lacking = {"row", *filled} - set(table.column_names)
            if lacking or any(table[name].null_count for name in filled):
                raise self._differs(f"{path} lacks a column, or has empty cells")
            stored, at = as_dataset(table), slice(start, start + len(table))
            positions = table["row"].fill_null(NO_ROW).to_numpy()
            wrong = (positions != rows[at]) | (groups_of(task, stored) != labels[at])
            if task.redistributable:
                wrong |= row_digests(task, stored) != digests[at]
            if wrong.any():
                raise self._differs(f"Row {start + wrong.argmax()} of {path} is not the source's")
            start += len(table)

    def _pieces(self, path: Path, rows: int) -> Iterator[pa.Table]:
        """Reads a file that should have this many rows, a row group at a time."""
        try:
            with opened_parquet(path) as file:
                if (found := file.metadata.num_rows) != rows:
                    raise self._differs(f"{path} has {found:,} rows, not {rows:,}")
                yield from map(file.read_row_group, range(file.num_row_groups))
        except DamagedError as error:
            raise self._differs(f"{path} is missing or cannot be read") from error

    def _check_assumed_order(self) -> str:
        scores, rows = self.scores, self.scores.scored_rows("loss")
        found, shuffled = variance_explained(scores.values("loss")[rows], scores.labels[rows])
        figures = f"the class explains {found:.2%} of the loss, and {shuffled:.2%} when shuffled"
        if found < _LEAST_TIMES_SHUFFLED * shuffled:
            raise HardBenchError(
                f"The assumed row order looks wrong: {figures}. "
                f"Score this copy yourself with: {self.workspace.command('regenerate', self.name)}"
            )
        return f"; {figures}"

    def _differs(self, fault: str) -> HardBenchError:
        build = self.workspace.command("build", self.name)
        return HardBenchError(f"{fault}. Rebuild it with: {build}")


def variance_explained(scores: NDArray[np.float64], labels: Ints) -> tuple[float, float]:
    """The share of the scores' variance that the label explains, and its mean under a shuffle."""
    counts = np.bincount(labels)
    centred = scores - scores.mean()
    between = (np.bincount(labels, centred) ** 2 / np.maximum(counts, 1)).sum()
    total = (centred**2).sum()
    shuffled = (np.count_nonzero(counts) - 1) / (len(labels) - 1)
    return float(between / total) if total else 0.0, float(shuffled)
