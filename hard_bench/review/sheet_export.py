"""A review's rows and verdicts, as a spreadsheet to fill in."""

import re
import zlib
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, get_args

from hard_bench.errors import HardBenchError
from hard_bench.progress import progress
from hard_bench.records.files import replacing
from hard_bench.records.verdicts import Judgement, ReviewerKind, Verdict
from hard_bench.review.examples import label_titles, png_of, texts_of
from hard_bench.review.reviewers import Reviewer
from hard_bench.review.store import QueueOrder, ReviewStore, Snapshot
from hard_bench.spreadsheets import write_csv, write_workbook

# Without it, a spreadsheet would take a key such as 1234e567 for a number.
KEY_PREFIX = "k"
MOST_PICTURES = 20_000
_WIDTHS = {"label": 18, "verdict": 12, "right_label": 18, "reviewer": 16, "kind": 8}
_WIDTHS |= {"own_id": 14, "in_file": 26, "time": 34, "exported": 34, "key": 44, "sheet_id": 18}
_EPOCH, _MICROSECOND = datetime.fromtimestamp(0, UTC), timedelta(microseconds=1)
_THUMBNAIL, _FULL_SIZE = 192, 1024


def seal(verdict: Verdict) -> str:
    """A checksum for the key of a line that is exported with a verdict, so that an edit shows."""
    words = (verdict.reviewer.casefold(), verdict.verdict, verdict.label or "")
    checksum = zlib.crc32("\n".join(words).encode())
    return f"{checksum:08x}"


def sheet_id(exported: datetime) -> str:
    """The time of an export, in a form that no spreadsheet takes for a date and then rounds."""
    return f"s{(exported - _EPOCH) // _MICROSECOND:x}"


def export_time(cell: str) -> datetime | None:
    """The time that `sheet_id` made this cell of, or None if it is no sheet's id."""
    if not re.fullmatch("s[0-9a-f]{13}", cell.lower()):
        return None
    return _EPOCH + int(cell[1:], 16) * _MICROSECOND


def require_export_path(path: Path) -> None:
    if path.suffix.lower() not in (".csv", ".xlsx"):
        raise HardBenchError(f"Cannot export to {path}. Give a name that ends in .csv or .xlsx.")
    if path.exists():
        raise HardBenchError(
            f"{path} exists, and may hold verdicts that were never imported. "
            "Choose another name, or delete it."
        )


def export_sheet(
    store: ReviewStore,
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
    is_csv, has_images = path.suffix.lower() == ".csv", store.has_images
    if has_images and not is_csv and len(rows) > MOST_PICTURES:
        raise HardBenchError(
            f"A workbook takes at most {MOST_PICTURES:,} images, not {len(rows):,}. Export to .csv."
        )
    folder = _write_images(store, rows, path) if has_images and is_csv else None
    titles = label_titles(store.task.labels)
    records: list[dict[str, Any]] = []
    for (row, given), texts in zip(entries, texts_of(store.rows, rows), strict=True):
        if has_images:
            texts = dict.fromkeys(store.task.inputs, f"{folder}/{row}.png" if folder else "")
        who = Reviewer.of(given) if given else reviewer
        records.append(
            {_heading(column): text for column, text in texts.items()}
            | {
                "row": row,
                "label": titles[store.labels[row]],
                "verdict": given and given.verdict,
                "right_label": given and given.label,
                "reviewer": who and who.name,
                "kind": given.kind if given else kind,
                "own_id": store.origins.own_id(row),
                "in_file": store.origins.place(row),
                "time": given and given.time.isoformat(),
                "exported": now.isoformat(),
                "key": f"{KEY_PREFIX}{store.content(row)}{f'-{seal(given)}' if given else ''}",
                "sheet_id": sheet_id(now),
            }
        )

    width = 15 if has_images else 90 // len(store.task.inputs)
    widths = {"row": 8, **{_heading(each): width for each in store.task.inputs}, **_WIDTHS}
    for column in ("own_id", "in_file"):
        if not any(each[column] for each in records):
            del widths[column]
    lines = [["" if each[c] is None else each[c] for c in widths] for each in records]
    with replacing(path, overwrite=False) as draft:
        if is_csv:
            write_csv(draft, list(widths), lines)
        else:
            picture = (lambda n: png_of(store.rows, rows[n], _THUMBNAIL)) if has_images else None
            write_workbook(draft, widths, lines, {"verdict": get_args(Judgement)}, picture)
    return len(lines)


def _entries(
    store: ReviewStore, snapshot: Snapshot, reviewer: Reviewer | None, order: QueueOrder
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


def _write_images(store: ReviewStore, rows: list[int], sheet: Path) -> str:
    folder = sheet.with_name(f"{sheet.stem}_images")
    if folder.exists():
        raise HardBenchError(f"{folder} is in the way. Choose another name, or delete it.")
    with replacing(folder, overwrite=False) as draft:
        draft.mkdir()
        for row in progress("Writing images", set(rows), unit="image"):
            (draft / f"{row}.png").write_bytes(png_of(store.rows, row, _FULL_SIZE))
    return folder.name
