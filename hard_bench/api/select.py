"""`hard_bench.select`: the hardest rows, by scores that the user already has."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hard_bench.errors import HardBenchError, warn
from hard_bench.progress import counted
from hard_bench.selection.per_label import (
    Ints,
    among_like_lengths,
    hardest_per_label,
    rows_per_label,
    warn_of_short_labels,
)

_NUMBER = re.compile(r"[+-]?\d+(\.\d*)?")


def select(
    scores: ArrayLike,
    labels: ArrayLike | None,
    k: int | str,
    *,
    lengths: ArrayLike | None = None,
    keep_minus_one: bool | None = None,
) -> list[int]:
    """Picks the `k` rows with the highest scores from each label, or from all rows.

    Args:
        scores: One number for each row, such as `hard_bench.score(...)["loss"]`. Higher is harder.
        labels: One id or name for each row. A row whose label is None, NaN or empty is
            unlabelled, and is never chosen. With `labels=None` all rows are ranked together.
        k: Rows per label, or a share of all rows such as `"10%"`. A label with fewer gives all it
            has, with a warning.
        lengths: The length of each row's answer, such as `hard_bench.score(...)["tokens"]`. A row
            then competes only with rows of like length. Give it for chats and completions, whose
            shortest answers would otherwise be the hardest.
        keep_minus_one: Whether the label -1 is a class, or marks unlabelled rows. Among other
            numbers it must be given. Among names, or in a `ClassLabel` column, -1 is unlabelled.

    Returns:
        Rows that go round the sorted labels from the hardest down, so that a smaller `k` gives a
        prefix. Ties go to the lower row.

    Raises:
        HardBenchError: The lists differ in length, a score is NaN, no row has a label, or
            -1 is ambiguous.

    Example:
        >>> import hard_bench
        >>> hard_bench.select([0.1, 0.9, 0.7, 0.2], ["cat", "cat", "dog", "dog"], k=1)
        [1, 2]
        >>> hard_bench.select([0.1, 0.9, 0.7, 0.2], None, k=3)
        [1, 2, 3]
    """
    values = _numbers(scores, "scores")
    given = [0] * len(values) if labels is None else _column(labels, "labels").tolist()
    if len(values) != len(given):
        raise HardBenchError(
            f"There are {len(values):,} scores and {len(given):,} labels. Give one of each per row."
        )
    if keep_minus_one is None and hasattr(getattr(labels, "features", None), "names"):
        keep_minus_one = False  # A ClassLabel, as `datasets` defines it.
    names, ids = _label_ids(given, keep_minus_one)
    among = np.flatnonzero(ids >= 0)
    if not len(among):
        raise HardBenchError("No row has a label and a score. Give one of each per row.")
    if len(faulty := among[np.isnan(values[among])]):
        raise HardBenchError(
            f"The score of row {faulty[0]} is NaN, so the rows cannot be ranked. "
            "Give it a number, such as -inf to rank it last."
        )
    if len(among) < len(ids):
        warn(f"Left out {counted(len(ids) - len(among), 'unlabelled row')}.", stacklevel=2)
    if lengths is not None:
        sizes = _numbers(lengths, "lengths")
        if len(sizes) != len(values) or np.isnan(sizes[among]).any():
            raise HardBenchError(f"`lengths` must have a number for each of {len(values):,} rows.")
        values[among] = among_like_lengths(values[among], sizes[among])
    counts = np.bincount(ids[among]).tolist()
    k = rows_per_label(k, counts)
    if labels is not None:
        warn_of_short_labels(counts, names, k, "select")
    elif len(values) < k:
        warn(f"k is {k:,}, but the scores cover only {counted(len(values), 'row')}.", stacklevel=2)
    return hardest_per_label(values, ids, k, among).tolist()


def _numbers(given: Any, name: str) -> NDArray[np.float64]:
    try:
        return _column(given, name).astype(np.float64)
    except (TypeError, ValueError) as error:
        raise HardBenchError(f"`{name}` must be one number per row ({error}).") from error


def _column(given: Any, name: str) -> NDArray:
    if isinstance(given, Mapping):
        raise HardBenchError(f'`{name}` must be one column, such as scores["loss"].')
    if hasattr(given, "detach"):
        given = given.detach().cpu().tolist()
    elif not hasattr(given, "__array__") and isinstance(given, Iterable):
        # Left to NumPy, a list that mixes names and NaN would become text throughout.
        given = np.fromiter(given, dtype=object)
    column = np.asarray(given)
    if column.ndim != 1:
        raise HardBenchError(f"`{name}` must have one value per row, not the shape {column.shape}.")
    return column


def _label_ids(labels: list[Any], keep_minus_one: bool | None) -> tuple[list[Any], Ints]:
    """The sorted labels, and each row's place among them. An unlabelled row has -1."""
    plain = [each.tolist() if hasattr(each, "tolist") else each for each in labels]
    plain = [each[0] if isinstance(each, list) and len(each) == 1 else each for each in plain]
    try:
        # NaN and pandas' NA do not equal themselves.
        found = {each for each in set(plain) if (each == each) is True} - {None, ""}
        numbers = {each: float(each) for each in found if _NUMBER.fullmatch(str(each))}
        minus_one = {each for each, number in numbers.items() if number == -1}
        names = sorted(found if keep_minus_one else found - minus_one)
    except TypeError as error:
        raise HardBenchError("`labels` must be all ids or all names, one per row.") from error
    if minus_one and len(numbers) > len(minus_one) and keep_minus_one is None:
        raise HardBenchError(
            "The labels have -1 among other numbers. If it is a class, add keep_minus_one=True. "
            "If it marks the rows that have no label, add keep_minus_one=False."
        )
    places = {name: place for place, name in enumerate(names)}
    return names, np.array([places.get(each, -1) for each in plain], dtype=np.int64)
