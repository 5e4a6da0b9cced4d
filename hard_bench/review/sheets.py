"""A review as a spreadsheet to fill in, and the verdicts from one: all of its lines or none.

A verdict that was typed into a sheet is dated by the sheet's export, the earliest that it can have
been given. So the log tells whether a reviewer's last verdict on a row came from this sheet, which
may then change it, or was given since, and stands.
"""

import re
import zlib
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, cast, get_args

from hard_bench.errors import HardBenchError
from hard_bench.grouping import grouped
from hard_bench.labels.suspects import whole_dataset
from hard_bench.progress import counted, printable, progress
from hard_bench.records.files import replacing
from hard_bench.records.verdicts import Judgement, ReviewerKind, Verdict
from hard_bench.review.reviewers import Reviewer, loosely
from hard_bench.review.store import QueueOrder, ReviewStore, Snapshot, Store, label_titles
from hard_bench.sources.files import FileTable, read_table
from hard_bench.spreadsheets import unescaped, write_csv, write_workbook

# Without it, a spreadsheet would take a key such as 1234e567 for a number.
_KEY_PREFIX = "k"
_MOST_PICTURES = 20_000
_WIDTHS = {"label": 18, "verdict": 12, "right_label": 18, "reviewer": 16, "kind": 8}
_WIDTHS |= {"own_id": 14, "in_file": 26, "time": 34, "exported": 34, "key": 44, "sheet_id": 18}
_EPOCH, _MICROSECOND = datetime.fromtimestamp(0, UTC), timedelta(microseconds=1)
_THUMBNAIL, _FULL_SIZE = 192, 1024
_FAULTS_SHOWN = 10
# A workbook keeps a date to the millisecond.
_ROUNDING = timedelta(milliseconds=1)
_REQUIRED = ("key", "verdict")
_TIMES = ("time", "exported", "sheet_id")
_COLUMNS = (*_REQUIRED, "row", "label", "right_label", "reviewer", "kind", *_TIMES)
# `undone` has no letter, because a `u` may mean "unsure".
_WORDS: dict[str, Any] = {"undone": "undone"} | {
    spelling: word for word in ("correct", "wrong", "ambiguous") for spelling in (word, word[0])
}
_WORDS |= {"keep": "correct", "reject": "wrong", "drop": "ambiguous"}


def _seal(verdict: Verdict) -> str:
    """A checksum for the key of a line that is exported with a verdict, so that an edit shows."""
    words = (verdict.reviewer.casefold(), verdict.verdict, verdict.label or "")
    checksum = zlib.crc32("\n".join(words).encode())
    return f"{checksum:08x}"


def _sheet_id(exported: datetime) -> str:
    """The time of an export, in a form that no spreadsheet takes for a date and then rounds."""
    return f"s{(exported - _EPOCH) // _MICROSECOND:x}"


def _export_time(cells: Mapping[str, str]) -> datetime | None:
    """When a line was exported. The sheets of earlier releases have no `sheet_id`."""
    if re.fullmatch("s[0-9a-f]{13}", cells["sheet_id"].lower()):
        return _EPOCH + int(cells["sheet_id"][1:], 16) * _MICROSECOND
    return _time(cells["exported"])


def require_export_path(path: Path) -> None:
    if path.suffix.lower() not in (".csv", ".xlsx"):
        raise HardBenchError(f"Cannot export to {path}. Give a name that ends in .csv or .xlsx.")
    if path.exists():
        raise HardBenchError(
            f"{path} exists, and may hold verdicts that were never imported. "
            "Choose another name, or delete it."
        )


def export_sheet(
    store: Store,
    path: Path,
    order: QueueOrder,
    name: str | None = None,
    kind: ReviewerKind | None = None,
) -> int:
    """Write the queue and the verdicts so far as a sheet, and return its number of lines.

    A sheet for the reviewer `name` shows nobody else's verdicts.
    """
    require_export_path(path)
    # Taken before the log is read, so that every verdict that the sheet lacks is newer than it.
    now = datetime.now(UTC)
    snapshot = store.snapshot()
    nameless = Reviewer("", kind) if kind else None
    reviewer = store.known_reviewers().resolve(name, kind) if name else nameless
    entries = _entries(store, snapshot, reviewer, order)
    rows = [row for row, _ in entries]
    is_csv, png = path.suffix.lower() == ".csv", store.png
    if png and not is_csv and len(rows) > _MOST_PICTURES:
        raise HardBenchError(
            f"A workbook takes at most {_MOST_PICTURES:,} images, not {len(rows):,}. Use .csv."
        )
    folder = _write_images(png, rows, path) if png and is_csv else None
    titles = label_titles(store.label_names)
    records: list[dict[str, Any]] = []
    for (row, given), texts in zip(entries, store.texts(rows), strict=True):
        if png:
            texts = dict.fromkeys(store.inputs, f"{folder}/{row}.png" if folder else "")
        who = Reviewer.of(given) if given else reviewer
        records.append(
            {_heading(column): text for column, text in texts.items()}
            | {
                "row": row,
                "label": titles[store.labels[row]] if titles else None,
                "verdict": given and given.verdict,
                "right_label": given and given.label,
                "reviewer": who and who.name,
                "kind": given.kind if given else kind,
                "own_id": store.origins.own_id(row),
                "in_file": store.origins.place(row),
                "time": given and given.time.isoformat(),
                "exported": now.isoformat(),
                "key": f"{_KEY_PREFIX}{store.content(row)}{f'-{_seal(given)}' if given else ''}",
                "sheet_id": _sheet_id(now),
            }
        )

    width = 15 if png else 90 // len(store.inputs)
    widths = {"row": 8, **{_heading(each): width for each in store.inputs}, **_WIDTHS}
    for column in ("own_id", "in_file", *(() if titles else ("label", "right_label"))):
        if not any(each[column] for each in records):
            del widths[column]
    lines = [["" if each[c] is None else each[c] for c in widths] for each in records]
    with replacing(path, overwrite=False) as draft:
        if is_csv:
            write_csv(draft, list(widths), lines)
        else:
            picture = (lambda n: png(rows[n], _THUMBNAIL)) if png else None
            write_workbook(draft, widths, lines, {"verdict": get_args(Judgement)}, picture)
    return len(lines)


def _entries(
    store: Store, snapshot: Snapshot, reviewer: Reviewer | None, order: QueueOrder
) -> list[tuple[int, Verdict | None]]:
    """An empty line for each row that waits, then the verdicts so far."""
    judged = [row for row, given in snapshot.verdicts.items() if given]
    filled = [
        (row, given)
        for row in store.in_order(snapshot, judged, order)
        for given in snapshot.verdicts[row]
        if reviewer == Reviewer.of(given) or (reviewer is None and order != "second")
    ]
    return [*((row, None) for row in store.queue(snapshot, reviewer, order)), *filled]


def _heading(column: str) -> str:
    """The heading for a user's column, which must not pass for one of ours on import."""
    taken = {name.replace("_", "") for name in ("row", *_WIDTHS)}
    return f"{column}_text" if re.sub(r"[\s_-]", "", column).lower() in taken else column


def _write_images(png: Callable[[int, int], bytes], rows: list[int], sheet: Path) -> str:
    folder = sheet.with_name(f"{sheet.stem}_images")
    if folder.exists():
        raise HardBenchError(f"{folder} is in the way. Choose another name, or delete it.")
    with replacing(folder, overwrite=False) as draft:
        draft.mkdir()
        for row in progress("Writing images", set(rows), unit="image"):
            (draft / f"{row}.png").write_bytes(png(row, _FULL_SIZE))
    return folder.name


@dataclass(frozen=True)
class Line:
    verdict: Verdict
    # False if the sheet has no time for it, so that nothing tells whether it is old.
    is_dated: bool
    # False if it says what it said when it was exported.
    is_typed: bool = False
    exported: datetime | None = None


def _said(verdict: Verdict) -> tuple[str, str | None]:
    return verdict.verdict, verdict.label


class _LineReader:
    """Reads the lines of one sheet, and refuses those that contradict the data or each other."""

    def __init__(
        self,
        store: Store,
        log: Sequence[Verdict],
        reviewer: str | None,
        kind: ReviewerKind | None,
    ) -> None:
        self._store, self._known_reviewers, self._kind = store, store.known_reviewers(), kind
        self.name = reviewer and self._known_reviewers.resolve(reviewer, kind).name
        self._rows = {key.hex(): row for row, key in enumerate(store.keys.tolist())}
        self._labels = defaultdict(list)
        for name, title in zip(store.label_names, label_titles(store.label_names), strict=True):
            for spelling in {loosely(name), loosely(title)}:
                self._labels[spelling].append(name)
        self._recorded: dict[tuple[str, str, Any], Verdict] = {
            (each.content, loosely(each.reviewer), each.verdict): each for each in log
        }
        self._seen: dict[tuple[str, Reviewer], tuple[int, Verdict]] = {}

    def read(self, cells: Mapping[str, str], line: int) -> Line | None:
        """The verdict in a line's cells, or None if nobody has filled them in."""
        content, _, sealed = cells["key"].lower().removeprefix(_KEY_PREFIX).partition("-")
        row, right = self._rows.get(content), self._label(cells["right_label"])
        names = self._store.label_names
        own = names[self._store.labels[row]] if names and row is not None else None
        typed = unescaped(cells["right_label"])
        if row is not None and right != own and self._store.subject == "keys":
            # Each question has answers of its own.
            right = typed if self._store.may_be_right(row, typed) else None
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
            if content in self._dataset_contents:
                raise HardBenchError(
                    f"its row is held out, and in no split. Give {self._store.name} for "
                    f"{self._store.config} in the command."
                )
            raise HardBenchError(
                f"{self._store.config} has no row with the key {cells['key'][:50]!r}. The row "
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
        if _said(first) != _said(verdict):
            raise HardBenchError(f"{reviewer} says otherwise on line {first_line}. Delete one.")
        is_typed = sealed != _seal(verdict)
        exported = _export_time(cells)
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

    @cached_property
    def _dataset_contents(self) -> set[str]:
        if not isinstance(self._store, ReviewStore):
            return set()
        return {key.hex() for key in whole_dataset(self._store.source).verdict_keys.tolist()}

    def _alike(self, cell: str) -> list[str]:
        return self._labels.get(loosely(unescaped(cell))) or self._labels.get(loosely(cell), [])

    def _label(self, cell: str) -> str | None:
        alike = self._alike(cell)
        exact = [text for text in (unescaped(cell), cell) if text in alike]
        return (exact or alike)[0] if exact or len(alike) == 1 else None

    def _reviewer_of(self, name: str, kind: str) -> Reviewer:
        if kind and kind not in get_args(ReviewerKind):
            raise HardBenchError(f"its kind is {kind[:40]!r}. Write person or model.")
        if not name:
            raise HardBenchError("it has no reviewer. Fill one in, or give --reviewer NAME.")
        return self._known_reviewers.resolve(name, cast("ReviewerKind", kind) or self._kind)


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
    store: Store, path: Path, reviewer: str | None = None, kind: ReviewerKind | None = None
) -> ImportedVerdicts:
    """Add a sheet's new verdicts to the log.

    `reviewer` and `kind` say whose they are, where the sheet does not.
    """
    table = read_table(path, expect=_REQUIRED)
    for name in _REQUIRED:
        table.require(name)
    columns = {name: at for name in _COLUMNS if (at := table.find(name)) is not None}
    result, faults = ImportedVerdicts(), {}
    with store.verdicts_log.adding() as added:
        log = store.snapshot().log
        reader = _LineReader(store, log, reviewer, kind)
        lines = {}
        for index, values in enumerate(table.rows):
            cells = defaultdict(str, {name: values[at].strip() for name, at in columns.items()})
            try:
                if line := reader.read(cells, table.lines[index]):
                    lines[index] = line
            except HardBenchError as error:
                faults[index] = str(error)
        result.empty = len(table.rows) - len(lines)

        histories = grouped(log, lambda earlier: (earlier.content, Reviewer.of(earlier)))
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
    if _said(verdict) == _said(history[-1]):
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
