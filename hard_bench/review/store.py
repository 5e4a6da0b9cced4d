"""The rows under review, which are a split or a whole dataset's suspects, and their verdicts."""

import re
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from pathlib import Path
from typing import Any, Literal, Self, TypeVar

import numpy as np

from hard_bench.catalog import TASKS, catalog_name
from hard_bench.errors import HardBenchError
from hard_bench.kinds import kind_of, require_classes
from hard_bench.kinds.images import saved_as
from hard_bench.labels.suspects import dataset_suspects, ensure_suspects, whole_dataset
from hard_bench.labels.verdicts import ReviewState, content_of, review_state, verdicts_by_row
from hard_bench.records.judgements import Suspects
from hard_bench.records.logs import Log
from hard_bench.records.scores import Scores
from hard_bench.records.splits import TaskRecord
from hard_bench.records.verdicts import Verdict
from hard_bench.records.workspace import Workspace
from hard_bench.records.written import Check, Try
from hard_bench.review.reviewers import KnownReviewers, Reviewer
from hard_bench.rounds.written import AttemptOutcome, KnownRows, outcomes
from hard_bench.selection import Ranking, Selection, parse_config, require_config, select_rows
from hard_bench.sources import Source, open_source
from hard_bench.sources.row_origins import RowOrigins, row_origins
from hard_bench.splits.build import build_task
from hard_bench.splits.editions import require_recorded_source
from hard_bench.splits.load import ensure_built
from hard_bench.splits.plan import gather_evidence
from hard_bench.splits.store import held_record, refresh_reviewed, reload_reviewed
from hard_bench.splits.tasks import find_task

T = TypeVar("T")
# "second" is for second opinions, which the agreement needs.
QueueOrder = Literal["suspects", "random", "second"]


def watching(paths: Sequence[Path], read: Callable[[], T]) -> Callable[[], T]:
    """Keep what `read` gives until one of the files changes, so processes can share a review."""
    lock, read_at = threading.Lock(), lru_cache(maxsize=1)(lambda _: read())

    def current() -> T:
        with lock:
            return read_at(tuple(map(stamp_of, paths)))

    return current


def stamp_of(path: Path) -> tuple[int, int, int] | None:
    """What changes whenever a file does."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns


@dataclass(frozen=True, eq=False)
class Snapshot:
    """A review as its files were at one moment."""

    log: list[Verdict]
    state: ReviewState
    # The standing verdicts on each row under review, the dropped ones included.
    verdicts: dict[int, list[Verdict]]
    # The same for every row that has any, under review or not.
    all_verdicts: dict[int, list[Verdict]]
    # In a review of the whole dataset, the rows that are in it only for their verdicts.
    others: set[int]


class ReviewStore:
    """The rows under review and the logs about them, which the pages and sheets read and add to.

    With a `selection`, they are that split's rows. Without, they are the whole dataset's suspects:
    the flagged ones or the `most_suspects` likeliest, and any other row that has a verdict.
    """

    def __init__(
        self,
        workspace: Workspace,
        source: Source,
        selection: str | None,
        most_suspects: int | None = None,
    ) -> None:
        self.workspace, self.source, self.selection = workspace, source, selection
        self.task, self._most_suspects = source.task, most_suspects
        # What a row's number counts in: the training rows, then any held-out ones under review.
        self.rows = source if selection else whole_dataset(source)
        self.labels, self.keys = self.rows.labels, self.rows.verdict_keys
        self.suspects: Suspects | None = None
        self.known_rows = cache(lambda: KnownRows(source))
        # Held while the writers' model loads or runs. A tokenizer serves one thread at a time.
        self.model_lock = threading.Lock()
        self._ranking: tuple[object, Ranking] | None = None
        self._kind = kind_of(self.task)
        self.has_images = bool(self._kind.image_columns(self.task))
        name = self.task.name
        self.verdicts_log = Log(workspace, name, Verdict)
        self.tries_log, self.checks_log = Log(workspace, name, Try), Log(workspace, name, Check)
        self.snapshot = watching([self.verdicts_log.path, workspace.record_path(name)], self._take)
        self.tries = watching([self.tries_log.path], self.tries_log.read)
        self.checks = watching([self.checks_log.path], self.checks_log.read)
        both = self.tries_log.path, self.checks_log.path
        self.outcomes = watching(both, lambda: outcomes(self.tries(), self.checks()))

    @classmethod
    def open(cls, workspace: Workspace, config: str, most_suspects: int | None = None) -> Self:
        """Open the review of a split, such as `sst2_loss`, or of a whole task, such as `sst2`."""
        name, selection = _task_and_selection(workspace, config)
        if selection and most_suspects:
            raise HardBenchError(
                f"--suspects is for a whole dataset. Leave it out, or give {name} for {config}."
            )
        workspace.require_ours()
        task = find_task(workspace, name)
        require_classes(task, "`review`")
        ensure_built(workspace, task.name)
        store = cls(workspace, open_source(task), selection, most_suspects)
        if workspace.is_writable():
            for log in (store.verdicts_log, store.tries_log, store.checks_log):
                log.restore()
        if selection:
            # Refuses a split that is not built, before the suspects take their time.
            store.snapshot()
        return store

    @property
    def config(self) -> str:
        return f"{self.task.name}_{self.selection}" if self.selection else self.task.name

    @cached_property
    def origins(self) -> RowOrigins:
        return row_origins(self.source)

    def is_held_out(self, row: int) -> bool:
        return row >= len(self.source.train)

    def content(self, row: int) -> str:
        return content_of(self.rows, row)

    def texts(self, rows: Sequence[int]) -> list[dict[str, str]]:
        """Each row's texts, by column. An image task has none."""
        if self.has_images or not rows:
            return [{} for _ in rows]
        return [self._kind.texts(self.task, cells) for cells in self._cells(rows)]

    def png(self, row: int, longest_side: int) -> bytes:
        """A row's image. It is decoded and saved anew, so that it shows what a model sees."""
        image, *_ = self._kind.images(self.task, self._cells([row])[0], row)
        image.thumbnail((longest_side, longest_side))
        return saved_as(image, "PNG", compress_level=1, icc_profile=None)

    def known_reviewers(self) -> KnownReviewers:
        """Everybody who has judged a label, written or validated, each under one spelling."""
        names = [(each.reviewer, each.kind) for each in self.snapshot().log]
        names += [(each.writer, each.kind) for each in self.tries()]
        names += [(each.reviewer, each.kind) for each in self.checks()]
        return KnownReviewers(Reviewer(*each) for each in dict.fromkeys(names))

    def outcome(self, example: str) -> AttemptOutcome:
        for each in self.outcomes():
            if each.tried.id == example:
                return each
        raise HardBenchError("That example is not in the log. Reload the page.")

    def queue(self, snapshot: Snapshot, reviewer: Reviewer | None, order: QueueOrder) -> list[int]:
        """The rows that wait for `reviewer`, or for anybody."""
        undecided = snapshot.state.queue.tolist()
        judged = {row: given for row, given in snapshot.verdicts.items() if given}
        if order == "second":
            rows = list(judged)
        elif reviewer and reviewer.kind == "model":
            # Its verdicts narrow the error rate only if they cover the people's rows too.
            rows = list(snapshot.verdicts)
        else:
            rows = undecided
        done = {row for row, given in judged.items() for v in given if Reviewer.of(v) == reviewer}
        rows = self.in_order(snapshot, [row for row in rows if row not in done], order)
        if order == "second":
            people = {row: sum(each.kind == "person" for each in judged[row]) for row in rows}
            tied = set(undecided)
            rows.sort(key=lambda row: (not people[row], row not in tied, people[row]))
        return rows

    def in_order(self, snapshot: Snapshot, rows: Sequence[int], order: QueueOrder) -> list[int]:
        """Sort rows for review, keeping only the first of copies, which share their verdicts."""
        if order == "suspects" and self.suspects:
            ordered = sorted(rows, key=self.suspects.suspicion.__getitem__, reverse=True)
        else:
            # Refills are no part of the random sample, so they come last.
            places = {row: place for place, row in enumerate(snapshot.state.random_order.tolist())}
            ordered = sorted(rows, key=lambda row: places.get(row, len(places)))
        firsts: dict[bytes, int] = {}
        for row, digest in zip(ordered, self.keys[ordered].tolist(), strict=True):
            firsts.setdefault(digest, row)
        return list(firsts.values())

    def find_suspects(self, judges: Sequence[str] = ()) -> Suspects:
        """Find or load the likely mislabels, and rebuild the splits that dropped other ones."""
        with self.workspace.for_suspects(self.task.name) as workspace:
            self.suspects = ensure_suspects(workspace, self.source, judges)
            if self.selection is None:
                self.suspects = dataset_suspects(workspace, self.source)
        splits = held_record(self.workspace, self.task.name).splits.values()
        if any(s.autofilter and s.autofilter.method != self.suspects.method for s in splits):
            build_task(self.workspace, self.task)
        return self.suspects

    def refresh(self, final: bool = True) -> None:
        """Brings the reviewed configs and the card up to the log."""
        if not self.workspace.is_writable():
            return
        record = refresh_reviewed(self.workspace, self.source)
        if final:
            reload_reviewed(self.workspace, record)

    def _cells(self, rows: Sequence[int]) -> list[dict[str, Any]]:
        table = self.rows.train.with_format("arrow")[list(rows)]
        return list(table.select(self.task.inputs).to_pylist())

    def _take(self) -> Snapshot:
        name, log = self.task.name, self.verdicts_log.read()
        record = held_record(self.workspace, name)
        basis = record.task, record.origin, record.scores_fingerprint
        if self._ranking is None or self._ranking[0] != basis:
            if self._ranking and record.origin.source_fingerprint != self.source.fingerprint:
                raise HardBenchError(f"{name} has other rows now. Start the review again.")
            require_recorded_source(self.workspace, record, self.source)
            self._ranking = basis, self._rank(record)
        ranking = self._ranking[1]
        if self.selection and self.selection not in record.splits:
            build = self.workspace.command("build", name, "--score", self.selection)
            raise HardBenchError(f"{self.config} is not built. Run: {build}")
        by_row, others = verdicts_by_row(self.rows, log), set()
        if self.selection is None:
            # An earlier --suspects may have reached further, and `export --clean` applies them all.
            others = set(by_row).difference(ranking.rows.tolist())
            ranking = Ranking(np.append(ranking.rows, np.fromiter(others, np.int64)), self.labels)
        k = record.splits[self.selection].k if self.selection else len(ranking.rows)
        state = review_state(ranking, k, by_row)
        rows = [*state.rows.tolist(), *state.dropped.tolist()]
        return Snapshot(log, state, {row: by_row.get(row, []) for row in rows}, by_row, others)

    def _rank(self, record: TaskRecord) -> Ranking:
        """The rows that can come under review. A split's go on past k, to refill it."""
        if self.selection is None:
            suspects = self.suspects or self.find_suspects()
            rows = np.argsort(-suspects.suspicion, kind="stable")
            most = self._most_suspects
            return Ranking(rows[:most] if most else rows[suspects.flagged[rows]], self.labels)
        scores = Scores.read(self.workspace.path_of(record.scores_file))
        require_config(self.workspace, scores, self.selection, self.task.name)
        selection = Selection(self.selection)
        evidence = gather_evidence(self.workspace, self.source, [selection])
        return select_rows(selection, scores, len(scores.labels), evidence).ranking


def label_titles(labels: Sequence[str]) -> list[str]:
    """The labels, with English names beside ImageNet's WordNet ids, which nobody can judge."""
    if not all(re.fullmatch(r"n\d{8}", label) for label in labels):
        return list(labels)
    from timm.data import ImageNetInfo

    names = ImageNetInfo().label_descriptions(as_dict=True)
    return [f"{names[label]} ({label})" if label in names else label for label in labels]


def _task_and_selection(workspace: Workspace, config: str) -> tuple[str, str | None]:
    """A task `shop_tickets` is no split of a task `shop`, unless `tickets` is one of its splits."""
    held = workspace.task_names()
    shorter, _, ending = config.rpartition("_")
    record = workspace.record(shorter) if shorter in held else None
    is_split = record is not None and ending in record.splits
    if not shorter or (not is_split and catalog_name(config) in (*TASKS, *held)):
        return config, None
    name, selection = parse_config(config)
    if selection.is_table or selection.is_autofiltered:
        instead = "loss" if selection.is_table else selection.by
        raise HardBenchError(f"{config} is no split to review. Try: {name}_{instead}")
    return name, selection.by
