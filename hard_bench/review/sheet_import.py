"""Verdicts from a spreadsheet: all of its lines or none.

A verdict that was typed into a sheet is dated by the sheet's export, the earliest that it can have
been given. So the log tells whether a reviewer's last verdict on a row came from this sheet, which
may then change it, or was given since, and stands.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from hard_bench.errors import HardBenchError
from hard_bench.labels.suspects import whole_dataset
from hard_bench.progress import counted
from hard_bench.records.verdicts import ReviewerKind, Verdict
from hard_bench.review.examples import label_titles
from hard_bench.review.reviewers import Reviewer, loosely
from hard_bench.review.sheet_export import KEY_PREFIX, export_time, seal
from hard_bench.review.store import ReviewStore
from hard_bench.sources.files import FileTable, read_table
from hard_bench.sources.files.table import printable
from hard_bench.spreadsheets import unescaped

_FAULTS_SHOWN = 10
# A workbook keeps a date to the millisecond.
_ROUNDING = timedelta(milliseconds=1)
REQUIRED = ("key", "verdict")
_TIMES = ("time", "exported", "sheet_id")
COLUMNS = (*REQUIRED, "row", "label", "right_label", "reviewer", "kind", *_TIMES)
# `undone` has no letter, because a `u` may mean "unsure".
_WORDS: dict[str, Any] = {"undone": "undone"} | {
    spelling: word for word in ("correct", "wrong", "ambiguous") for spelling in (word, word[0])
}


@dataclass(frozen=True)
class Line:
    verdict: Verdict
    # False if the sheet has no time for it, so that nothing tells whether it is old.
    is_dated: bool
    # False if it says what it said when it was exported.
    is_typed: bool = False
    exported: datetime | None = None


def said(verdict: Verdict) -> tuple[str, str | None]:
    return verdict.verdict, verdict.label


class LineReader:
    """Reads the lines of one sheet, and refuses those that contradict the data or each other."""

    def __init__(
        self,
        store: ReviewStore,
        log: Sequence[Verdict],
        reviewer: str | None,
        kind: ReviewerKind | None,
    ) -> None:
        self._store, self._known_reviewers, self._kind = store, store.known_reviewers(), kind
        self.name = reviewer and self._known_reviewers.resolve(reviewer, kind).name
        self._rows = {digest: row for row, digest in enumerate(store.keys.tolist())}
        self._labels = defaultdict(list)
        for name, title in zip(store.task.labels, label_titles(store.task.labels), strict=True):
            for spelling in {loosely(name), loosely(title)}:
                self._labels[spelling].append(name)
        self._recorded: dict[tuple[str, str, Any], Verdict] = {
            (each.content, loosely(each.reviewer), each.verdict): each for each in log
        }
        self._seen: dict[tuple[str, Reviewer], tuple[int, Verdict]] = {}

    def read(self, cells: Mapping[str, str], line: int) -> Line | None:
        """The verdict in a line's cells, or None if nobody has filled them in."""
        content, _, sealed = cells["key"].lower().removeprefix(KEY_PREFIX).partition("-")
        row, right = self._row(content), self._label(cells["right_label"])
        own = None if row is None else self._store.task.labels[self._store.labels[row]]
        if own and (shown := self._alike(cells["label"])) and own not in shown:
            raise HardBenchError(f"its label was {own!r}. Put the new one under right_label.")
        implied = "correct" if right and right == own else "wrong"
        if not (word := cells["verdict"].lower() or (implied if cells["right_label"] else "")):
            return None
        name = unescaped(cells["reviewer"]) or self.name or ""
        # The rows that a review finds wrong are the very ones that get edited.
        if row is None and (old := self._recorded.get((content, loosely(name), _WORDS.get(word)))):
            return Line(old, is_dated=True)
        if row is None:
            if self._store.selection and content in self._dataset_contents:
                raise HardBenchError(
                    f"its row is held out, and in no split. Give {self._store.task.name} for "
                    f"{self._store.config} in the command."
                )
            raise HardBenchError(
                f"{self._store.task.name} has no row with the key {cells['key'][:50]!r}. The row "
                "has changed since the export, or is another task's. Delete the line."
            )
        if word not in _WORDS:
            raise HardBenchError(f"{word[:40]!r} is no verdict. Write correct, wrong or ambiguous.")
        if cells["right_label"] and right is None:
            raise HardBenchError(f"{cells['right_label'][:40]!r} is none of the task's labels.")
        if right is not None and (right == own) == (_WORDS[word] == "wrong"):
            raise HardBenchError(
                f"it is labelled {own!r}, so the verdict {_WORDS[word]} does not fit the right "
                f"label {right!r}. Change one of them."
            )
        reviewer = self._reviewer_of(name, cells["kind"].lower())
        verdict = Verdict(
            row=row,
            content=self._store.content(row),
            reviewer=reviewer.name,
            kind=reviewer.kind,
            verdict=_WORDS[word],
            label=None if right == own else right,
            time=datetime.now(UTC),
        )
        first_line, first = self._seen.setdefault((verdict.content, reviewer), (line, verdict))
        if said(first) != said(verdict):
            raise HardBenchError(f"{reviewer} says otherwise on line {first_line}. Delete one.")
        is_typed = sealed != seal(verdict)
        exported = export_time(cells["sheet_id"]) or _time(cells["exported"])
        if is_typed and cells["exported"] and not exported:
            raise HardBenchError(
                f"{cells['exported'][:40]!r} is not a time as exported. Empty the cell."
            )
        time = exported if is_typed else _time(cells["time"])
        # A spreadsheet may have moved `time` to another zone, but no verdict follows its export.
        dated = min(filter(None, (time, exported)), default=verdict.time)
        return Line(verdict.model_copy(update={"time": dated}), bool(time), is_typed, exported)

    def why_not_own(self, verdict: Verdict) -> str | None:
        """The fault of a new verdict that has another name or kind than the command gave."""
        if self.name not in (None, verdict.reviewer):
            return (
                f"it is {verdict.reviewer}'s, not {self.name}'s. "
                "Empty its reviewer cell, or leave out --reviewer."
            )
        if self._kind not in (None, verdict.kind):
            return "it is a person's. Empty its kind cell, or leave out --as-model."
        return None

    def _row(self, content: str) -> int | None:
        try:
            return self._rows.get(bytes.fromhex(content))
        except ValueError:
            return None

    @cached_property
    def _dataset_contents(self) -> set[str]:
        return {key.hex() for key in whole_dataset(self._store.source).verdict_keys.tolist()}

    def _alike(self, cell: str) -> list[str]:
        return self._labels.get(loosely(unescaped(cell))) or self._labels.get(loosely(cell), [])

    def _label(self, cell: str) -> str | None:
        alike = self._alike(cell)
        exact = [text for text in (unescaped(cell), cell) if text in alike]
        return (exact or alike)[0] if exact or len(alike) == 1 else None

    def _reviewer_of(self, name: str, kind: str) -> Reviewer:
        kinds: dict[str, ReviewerKind | None] = {
            "": self._kind,
            "person": "person",
            "model": "model",
        }
        if kind not in kinds:
            raise HardBenchError(f"its kind is {kind[:40]!r}. Write person or model.")
        if not name:
            raise HardBenchError("it has no reviewer. Fill one in, or give --reviewer NAME.")
        return self._known_reviewers.resolve(name, kinds[kind])


def _time(cell: str) -> datetime | None:
    try:
        time = datetime.fromisoformat(cell)
    except ValueError:
        return None
    return time if time.tzinfo else time.replace(tzinfo=UTC)


@dataclass
class ImportedVerdicts:
    added: int = 0
    unchanged: int = 0
    empty: int = 0
    # The lines that were passed over, because the log has a later verdict by their reviewer.
    superseded: list[int] = field(default_factory=list)


def import_sheet(
    store: ReviewStore, path: Path, reviewer: str | None = None, kind: ReviewerKind | None = None
) -> ImportedVerdicts:
    """Add a sheet's new verdicts to the log.

    `reviewer` and `kind` say whose they are, where the sheet does not.
    """
    table = read_table(path, expect=REQUIRED)
    for name in REQUIRED:
        table.require(name)
    columns = {name: at for name in COLUMNS if (at := table.find(name)) is not None}
    result, faults = ImportedVerdicts(), {}
    with store.adding() as added:
        log = store.snapshot().log
        reader = LineReader(store, log, reviewer, kind)
        lines = {}
        for index, values in enumerate(table.rows):
            cells = defaultdict(str, {name: values[at].strip() for name, at in columns.items()})
            try:
                if line := reader.read(cells, table.lines[index]):
                    lines[index] = line
            except HardBenchError as error:
                faults[index] = str(error)
        result.empty = len(table.rows) - len(lines)

        histories = defaultdict(list)
        for earlier in log:
            histories[earlier.content, Reviewer.of(earlier)].append(earlier)
        typists = {each.verdict.reviewer for each in lines.values() if each.is_typed}
        typists = {reader.name} if reader.name else typists
        for index, line in lines.items():
            history = histories[line.verdict.content, Reviewer.of(line.verdict)]
            outcome = _merged(line, history, is_own_copy=typists <= {line.verdict.reviewer})
            if outcome == "unchanged":
                result.unchanged += 1
            elif outcome == "superseded":
                result.superseded.append(table.lines[index])
            elif fault := reader.why_not_own(outcome):
                faults[index] = fault
            else:
                added.append(outcome)
                history.append(outcome)
        if faults:
            raise _refusal(table, columns.get("row"), faults)
        result.added = len(added)
    return result


def _merged(
    line: Line, history: Sequence[Verdict], is_own_copy: bool
) -> Verdict | Literal["unchanged", "superseded"]:
    """The verdict to add for a line, or why none is.

    `history` is what the log has from this reviewer on this row. Unless the sheet `is_own_copy`,
    others have filled it in, and a line that is as exported may just lack this reviewer's edit.
    """
    verdict = line.verdict
    if not history:
        return "unchanged" if verdict.verdict == "undone" else verdict
    latest = max(each.time for each in history)
    is_newer = line.is_dated and verdict.time > latest + _ROUNDING
    if said(verdict) == said(history[-1]):
        # Its later date keeps a sheet from in between from overruling it.
        return verdict if is_newer and line.is_typed else "unchanged"
    if is_newer:
        return verdict
    is_correction = line.exported and abs(latest - line.exported) <= _ROUNDING
    if is_correction and (line.is_typed or is_own_copy):
        return verdict.model_copy(update={"time": latest})
    return "superseded"


def _refusal(table: FileTable, row_column: int | None, faults: dict[int, str]) -> HardBenchError:
    lines = [f"Nothing was imported. Correct {counted(len(faults), 'line')} of {table.path}:"]
    for index in sorted(faults)[:_FAULTS_SHOWN]:
        row = "" if row_column is None else printable(table.rows[index][row_column].strip()[:20])
        lines.append(f"  line {table.lines[index]}{row and f' (row {row})'}: {faults[index]}")
    if len(faults) > _FAULTS_SHOWN:
        lines.append(f"  and {len(faults) - _FAULTS_SHOWN:,} more")
    return HardBenchError("\n".join(lines))
