"""The rows under review, which are a split or a whole dataset's suspects, and their verdicts."""

import re
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from pathlib import Path
from typing import Any, Literal, Self, TypeVar

import numpy as np

from hard_bench.catalog import TASKS, catalog_name
from hard_bench.errors import HardBenchError
from hard_bench.kinds import kind_of, require_classes
from hard_bench.kinds.completions import conversation
from hard_bench.kinds.images import saved_as
from hard_bench.labels.judges import Floats
from hard_bench.labels.suspects import (
    dataset_suspects,
    ensure_suspects,
    stored_suspects,
    whole_dataset,
)
from hard_bench.labels.verdicts import ReviewState, review_state, verdicts_by_row
from hard_bench.records.judgements import Suspects
from hard_bench.records.logs import Log
from hard_bench.records.scores import IFD, Scores
from hard_bench.records.splits import TaskRecord
from hard_bench.records.verdicts import Verdict
from hard_bench.records.workspace import Workspace
from hard_bench.records.written import Check, Try
from hard_bench.review.reviewers import KnownReviewers, Reviewer
from hard_bench.rounds.written import AttemptOutcome, KnownRows, outcomes
from hard_bench.selection import (
    LEARNABLE,
    Ranking,
    Selection,
    parse_config,
    require_config,
    select_rows,
)
from hard_bench.selection.per_label import Ints
from hard_bench.sources import Source, open_source
from hard_bench.sources.row_origins import RowOrigins, row_origins
from hard_bench.splits.build import build_task
from hard_bench.splits.editions import require_recorded_source
from hard_bench.splits.load import ensure_built
from hard_bench.splits.plan import gather_evidence, require_judged_as_built
from hard_bench.splits.store import held_record, refresh_reviewed, reload_reviewed
from hard_bench.splits.tasks import find_task

T = TypeVar("T")
Verdicts = dict[int, list[Verdict]]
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
    verdicts: Verdicts
    # The same for every row that has any, under review or not.
    all_verdicts: Verdicts
    # In a review of the whole dataset, the rows that are in it only for their verdicts.
    others: set[int]

    @classmethod
    def of(
        cls, ranking: Ranking, k: int, log: list[Verdict], by_row: Verdicts, others: set[int]
    ) -> Self:
        state = review_state(ranking, k, by_row)
        rows = [*state.rows.tolist(), *state.dropped.tolist()]
        return cls(log, state, {row: by_row.get(row, []) for row in rows}, by_row, others)


class Store(ABC):
    """What any review has: numbered rows, the log of verdicts on them, and their order."""

    # What a verdict is about. It chooses the page and its words.
    subject: Literal["labels", "answers", "keys"]
    config: str
    # The headings of a row's texts or images.
    inputs: Sequence[str]
    # A row's label is a place in `label_names`. Completions have no names.
    labels: Ints
    label_names: Sequence[str]
    # The digests of the rows' content, which verdicts name.
    keys: np.ndarray
    # Higher is more doubtful.
    suspicion: Floats | None = None
    selection: str | None = None
    # If the rows are images: from a row and a longest side to its PNG.
    png: Callable[[int, int], bytes] | None = None

    def __init__(self, workspace: Workspace, name: str) -> None:
        self.workspace, self.name = workspace, name
        self.verdicts_log = Log(workspace, name, Verdict)
        self.snapshot = watching([self.verdicts_log.path, workspace.record_path(name)], self._take)

    @cached_property
    def origins(self) -> RowOrigins:
        """Where the rows lie in the user's files, if that is known."""
        return RowOrigins(None, None, None)

    @abstractmethod
    def texts(self, rows: Sequence[int]) -> list[dict[str, str]]:
        """Each row's texts, by their headings. An image has none."""

    @abstractmethod
    def shown(self, row: int) -> dict[str, Any]:
        """What the page shows of a row beside those texts."""

    @abstractmethod
    def next_step(self) -> str:
        """Says how to use the verdicts on the suspects."""

    @abstractmethod
    def _take(self) -> Snapshot: ...

    def content(self, row: int) -> str:
        return self.keys[row].tobytes().hex()

    def is_held_out(self, row: int) -> bool:
        return False

    def may_be_right(self, row: int, label: str) -> bool:
        """Whether a reviewer may put this label in the place of the row's."""
        return label in self.label_names and label != self.label_names[self.labels[row]]

    def refresh(self, final: bool = True) -> None:  # noqa: B027
        """Brings what is stored and follows from the verdicts up to the log."""

    def known_reviewers(self) -> KnownReviewers:
        return KnownReviewers(map(Reviewer.of, self.snapshot().log))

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
        if order == "suspects" and self.suspicion is not None:
            ordered = sorted(rows, key=self.suspicion.__getitem__, reverse=True)
        else:
            # Refills are no part of the random sample, so they come last.
            places = {row: place for place, row in enumerate(snapshot.state.random_order.tolist())}
            ordered = sorted(rows, key=lambda row: places.get(row, len(places)))
        firsts: dict[bytes, int] = {}
        for row, digest in zip(ordered, self.keys[ordered].tolist(), strict=True):
            firsts.setdefault(digest, row)
        return list(firsts.values())

    def _of_suspects(self, rows: Ints, log: list[Verdict], by_row: Verdicts) -> Snapshot:
        # An earlier --suspects may have reached further, and all verdicts take effect.
        others = set(by_row).difference(rows.tolist())
        rows = np.append(rows, np.fromiter(others, np.int64))
        return Snapshot.of(Ranking(rows, self.labels), len(rows), log, by_row, others)


class ReviewStore(Store):
    """A task's rows under review and the logs about them, which pages and sheets read and add to.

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
        super().__init__(workspace, name := source.task.name)
        self.source, self.task, self.selection = source, source.task, selection
        self.config = f"{name}_{selection}" if selection else name
        self._kind, self._most_suspects = kind_of(self.task), most_suspects
        self.subject = "labels" if self._kind.has_classes else "answers"
        self.label_names = self.task.labels
        self.inputs = self.task.inputs if self.label_names else ("prompt", "answer")
        # What a row's number counts in: the training rows, then any held-out ones under review.
        self.rows = source if selection or self.subject == "answers" else whole_dataset(source)
        self.labels, self.keys = self.rows.labels, self.rows.verdict_keys
        self.suspects: Suspects | None = None
        self.known_rows = cache(lambda: KnownRows(source))
        # Held while the writers' model loads or runs. A tokenizer serves one thread at a time.
        self.model_lock = threading.Lock()
        self._ranking: tuple[object, Ranking] | None = None
        self.png = self._png if self._kind.image_columns(self.task) else None
        self.tries_log, self.checks_log = Log(workspace, name, Try), Log(workspace, name, Check)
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
        if kind_of(task).has_accuracy:
            require_classes(task, "`review`")
        ensure_built(workspace, task.name)
        store = cls(workspace, open_source(task), selection, most_suspects)
        if workspace.is_writable():
            for log in (store.verdicts_log, store.tries_log, store.checks_log):
                log.restore()
        if selection or store.subject == "answers":
            # Refuses a split that is not built, before the suspects take their time.
            store.snapshot()
        return store

    @cached_property
    def origins(self) -> RowOrigins:
        return row_origins(self.source)

    def is_held_out(self, row: int) -> bool:
        return row >= len(self.source.train)

    def texts(self, rows: Sequence[int]) -> list[dict[str, str]]:
        if self.png or not rows:
            return [{} for _ in rows]
        return [self._kind.texts(self.task, cells) for cells in self._cells(rows)]

    def shown(self, row: int) -> dict[str, Any]:
        if self.subject == "labels":
            return {}
        turns = [each._asdict() for each in conversation(self.task, self._cells([row])[0])]
        ifd = -np.inf if self.suspicion is None else float(self.suspicion[row])
        return {"turns": turns, "ifd": ifd if np.isfinite(ifd) else None}

    def next_step(self) -> str:
        suffix = "parquet" if self.png else "csv" if self.label_names else "jsonl"
        export = self.workspace.command("export", self.config, f"clean.{suffix}", "--clean")
        return f"For the cleaned data: {export}"

    def _png(self, row: int, longest_side: int) -> bytes:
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

    def find_suspects(self, judges: Sequence[str] = (), only_stored: bool = False) -> None:
        """Find or load the likely mislabels, and rebuild the splits that dropped other ones."""
        if judges:
            require_classes(self.task, "--judge")
        if self.subject == "answers":
            return  # Their suspicion is among their scores.
        if only_stored:
            self.suspects = stored_suspects(self.workspace, self.source)
            self.suspicion = self.suspects.suspicion if self.suspects else None
            return
        with self.workspace.for_suspects(self.task.name) as workspace:
            self.suspects = ensure_suspects(workspace, self.source, judges)
            if self.selection is None:
                self.suspects = dataset_suspects(workspace, self.source)
        self.suspicion = self.suspects.suspicion
        splits = held_record(self.workspace, self.task.name).splits.values()
        if any(s.autofilter and s.autofilter.method != self.suspects.method for s in splits):
            build_task(self.workspace, self.task)

    def refresh(self, final: bool = True) -> None:
        if not self.workspace.is_writable():
            return
        record = refresh_reviewed(self.workspace, self.source)
        if final:
            reload_reviewed(self.workspace, record)

    def _cells(self, rows: Sequence[int]) -> list[dict[str, Any]]:
        table = self.rows.train.with_format("arrow")[list(rows)]
        return list(table.select(self.task.inputs).to_pylist())

    def _take(self) -> Snapshot:
        log, record = self.verdicts_log.read(), held_record(self.workspace, self.name)
        by_row = verdicts_by_row(self.rows, log)
        # Verdicts change which completions are learnable, and so their ranking.
        follows = self.subject == "answers" and self.selection == LEARNABLE
        scored = record.origin, record.scores_fingerprint, record.learnable
        basis = record.task, scored, follows and len(log)
        if self._ranking is None or self._ranking[0] != basis:
            if self._ranking and record.origin.source_fingerprint != self.source.fingerprint:
                raise HardBenchError(f"{self.name} has other rows now. Start the review again.")
            require_recorded_source(self.workspace, record, self.source)
            self._ranking = basis, self._rank(record, len(by_row) if follows else len(self.labels))
        ranking = self._ranking[1]
        if self.selection is None:
            return self._of_suspects(ranking.rows, log, by_row)
        if self.selection not in record.splits:
            build = self.workspace.command("build", self.name, "--score", self.selection)
            raise HardBenchError(f"{self.config} is not built. Run: {build}")
        return Snapshot.of(ranking, record.splits[self.selection].k, log, by_row, set())

    def _rank(self, record: TaskRecord, spare: int) -> Ranking:
        """The rows that can come under review. A split has `spare` ones past k, to refill it."""
        scores = Scores.read(self.workspace.path_of(record.scores_file))
        if scores.has_ifd:
            self.suspicion = np.nan_to_num(scores.values(IFD), nan=-np.inf)
        if self.selection:
            require_config(self.workspace, scores, self.selection, self.name)
            selection, depth = Selection(self.selection), min(record.k + spare, len(self.labels))
            evidence = gather_evidence(self.workspace, self.source, [selection])
            require_judged_as_built(self.workspace, record, evidence.judgements)
            return select_rows(selection, scores, depth, evidence).ranking
        if self.suspicion is None:
            self.find_suspects()
        if self.suspicion is None:
            again = self.workspace.command("regenerate", self.name, "--learnable")
            raise HardBenchError(f"{self.name}'s suspects are not known yet. Run: {again}")
        rows, most = np.argsort(-self.suspicion, kind="stable"), self._most_suspects
        flagged = self.suspects.flagged if self.suspects else scores.suspects
        return Ranking(rows[:most] if most else rows[flagged[rows]], self.labels)


def label_titles(labels: Sequence[str]) -> list[str]:
    """The labels, with English names beside ImageNet's WordNet ids, which nobody can judge."""
    if not all(re.fullmatch(r"n\d{8}", label) for label in labels):
        return list(labels)
    from timm.data import ImageNetInfo

    names = ImageNetInfo().label_descriptions(as_dict=True)
    return [f"{names[label]} ({label})" if label in names else label for label in labels]


def is_config(workspace: Workspace, text: str) -> bool:
    """Whether it names a task or a split. A folder of images has the name of its task."""
    held, (task, _, ending) = workspace.task_names(), text.rpartition("_")
    is_split = task in held and ending in held_record(workspace, task).splits
    return not Path(text).exists() or text in held or is_split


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
