"""Moving near-copies to the end of a ranking, so that one row does not fill a split.

Rows are compared by MinHash (Broder, 1997) on runs of eight bytes. Stored splits are verified by
doing this again, so the hashes can never change.
"""

from collections.abc import Callable, Iterable

import numpy as np
from numpy.typing import NDArray

from hard_bench.selection.per_label import Ints, rank_within_label

# For some rows, what each one asks and what it answers.
Exchanges = Callable[[Ints], Iterable[tuple[str, str]]]

_RUN = 8
# Two rows match if any key does. A key joins three hashes of the answer and three of the whole row,
# so a shared passage, or a shared short answer, is not enough.
_KEYS, _HASHES = 8, 3
_FACTORS = np.random.PCG64(0).random_raw((2, _KEYS * _HASHES, 1)) | np.uint64(1)


def copies_last(ranked: Ints, exchanges: Exchanges, k: int) -> Ints:
    """The first k of the rows, once each near-copy of an earlier one has moved behind the rest.

    Second copies come before third ones. Rows are read only as far down as k distinct ones reach.
    """
    keys = np.empty((0, _KEYS), dtype=np.uint64)
    earlier_copies = np.empty(0, dtype=np.int64)
    while len(keys) < len(ranked) and (lacking := k - int((earlier_copies == 0).sum())) > 0:
        more = ranked[len(keys) : len(keys) + max(lacking, len(keys) // 4)]
        found = np.fromiter((_keys(*each) for each in exchanges(more)), (np.uint64, _KEYS))
        keys = np.concatenate([keys, found])
        earlier_copies = np.zeros(len(keys), dtype=np.int64)
        for column in keys.view(np.int64).T:
            np.maximum(earlier_copies, rank_within_label(column), out=earlier_copies)
    return ranked[np.argsort(earlier_copies, kind="stable")[:k]]


def _keys(prompt: str, answer: str) -> NDArray[np.uint64]:
    of_answer = (_FACTORS * _runs(answer)).min(axis=2)
    of_row = np.minimum(of_answer[1], (_FACTORS[1] * _runs(prompt)).min(axis=1))
    return (of_answer[0] + of_row).reshape(_KEYS, _HASHES).sum(axis=1)


def _runs(text: str) -> NDArray[np.uint64]:
    """A hash of each run of bytes. Folding only ASCII keeps it apart from Unicode's versions."""
    plain = b" ".join(text.encode().lower().split()).ljust(_RUN)
    runs = np.ndarray(len(plain) - _RUN + 1, "<u8", plain, strides=(1,)) * _FACTORS[0, 0]
    return runs ^ (runs >> np.uint64(32))
