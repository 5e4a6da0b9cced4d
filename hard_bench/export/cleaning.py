"""Making a dataset ready to train on: corrections applied, and rejected rows dropped."""

from collections import Counter
from dataclasses import dataclass, fields

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from hard_bench.export.rows import ExportRows
from hard_bench.labels.verdicts import DROPPING

_KEPT_AS = {"correct": "confirmed", "tied": "tied", None: "unreviewed"}


@dataclass(frozen=True)
class CleaningCounts:
    """What cleaning did, in rows."""

    corrected: int
    # Dropped: judged wrong with no right label, judged ambiguous, or never imported.
    wrong: int
    ambiguous: int
    left_out: int
    # Kept with their label.
    confirmed: int
    tied: int
    unreviewed: int
    # Of the corrected and the rejected rows, those on which no person gave a verdict.
    decided_by_models: int
    # Labels such as `Billing ` that now have their label's usual spelling.
    respelled: int


@dataclass(frozen=True, eq=False)
class Cleaned:
    """Both arrays have an entry for each original row."""

    kept: NDArray[np.bool_]
    labels: pa.Array | pa.ChunkedArray
    counts: CleaningCounts


def clean(rows: ExportRows, among: NDArray[np.bool_]) -> Cleaned:
    """Applies the verdicts to the original rows in `among`."""
    ids = {name: i for i, name in enumerate(rows.source.task.labels)}
    kept, labels = among & (rows.dataset_rows >= 0), rows.whole.labels[rows.dataset_rows]
    spellings, is_usual = _usual_spellings(rows, labels)
    counts = Counter({"left_out": int((among & ~kept).sum())})
    for position in np.flatnonzero(kept):
        outcome = rows.outcomes.get(rows.dataset_rows[position])
        if outcome and outcome.decision in DROPPING:
            counts["corrected" if outcome.right_label else outcome.decision] += 1
            counts["decided_by_models"] += outcome.decided_by == "model"
            if outcome.right_label:
                labels[position] = ids[outcome.right_label]
            else:
                kept[position] = False
        else:
            counts[_KEPT_AS[outcome.decision if outcome else None]] += 1
            counts["respelled"] += not is_usual[position]
    totals = CleaningCounts(**{field.name: counts[field.name] for field in fields(CleaningCounts)})
    return Cleaned(kept, spellings.take(labels), totals)


def _usual_spellings(
    rows: ExportRows, labels: NDArray[np.int64]
) -> tuple[pa.Array | pa.ChunkedArray, list[bool]]:
    """Each label as the user's data most often has it, and whether each row has it that way.

    So a correction is `1` where the labels are numbers, and `["spam"]` where they are lists.
    """
    header, names = rows.original.header, rows.source.task.labels
    column = rows.original.cells[header.label]
    written = list(zip(labels.tolist(), map(repr, column.to_pylist()), strict=True))
    used = np.flatnonzero(rows.dataset_rows >= 0).tolist()
    position_of = {written[position]: position for position in used}
    usual: dict[int, int] = {}
    for spelling, _ in Counter(written[position] for position in used).most_common():
        usual.setdefault(spelling[0], position_of[spelling])
    if header.label in header.class_names or len(usual) < len(names):
        return pa.array(names), [cell == repr(names[label]) for label, cell in written]
    spellings = column.take([usual[label] for label in range(len(names))])
    return spellings, [each == written[usual[each[0]]] for each in written]
