"""A task's dev set: training rows that are held out for tuning, with all that overlaps them."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any

import numpy as np

from hard_bench.grouping import grouped
from hard_bench.kinds import kind_of
from hard_bench.progress import progress
from hard_bench.records.tables import row_values
from hard_bench.same_text import caseless
from hard_bench.selection import Mask
from hard_bench.selection.per_label import Ints, random_scores, top_share_per_label
from hard_bench.sources import Source

# Changing any of these moves every dev set. No random split is drawn with so large a seed.
_SHARE, _MOST_ROWS, _MOST_CANDIDATES, _SEED = 0.1, 2000, 10_000, 2**40
# In scripts without spaces, from Thai to Chinese, each sign counts as a word. So does an emoji.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\U0001f300-\U0001faff"
_WORD = re.compile(rf"[^\W{_UNSPACED}]+|[{_UNSPACED}]")
_ANCHOR_WORDS = 4
# A row's texts, each as its words in lower case with a space on either side.
_Texts = tuple[str, ...]


class DevSet:
    """A random tenth of each label's rows, among those that are part of no longer row.

    One row is part of another if the other has each of its texts word for word, whatever their
    case, punctuation and labels. SST-2 has each sentence with its phrases, and a set of chats may
    have each chat with its beginnings. No score, edition or seed has a say in the dev set.
    """

    def __init__(self, source: Source) -> None:
        task, rows, kind = source.task, source.train, kind_of(source.task)
        columns = [name for name in task.inputs if name not in kind.image_columns(task)]
        cells = row_values(rows, columns)
        self._texts = [tuple(_texts(list(row))) for row in cells] or [()] * len(rows)
        self._counts = Counter(w for row in self._texts for text in row for w in text.split())
        self._copies = list(kind.duplicate_keys(task, rows))

        labels, draw = source.labels, random_scores(len(rows), _SEED)
        candidates = top_share_per_label(draw, labels, min(1, _MOST_CANDIDATES / len(rows)))
        everything = progress("Choosing the dev set", list(set(self._texts)), unit="row")
        inside = self._inside(self._texts_of(candidates), everything)
        parts = {part for part, whole in inside if not _is_part(whole, part)}
        whole = candidates[[self._texts[row] not in parts for row in candidates]]
        share = min(_SHARE * len(rows) / len(candidates), _MOST_ROWS / max(len(whole), 1))
        self.rows = whole[top_share_per_label(draw[whole], labels[whole], share)]
        # Every other one of each label's rows.
        self.half = np.sort(self.rows[np.argsort(labels[self.rows], kind="stable")][::2])

    @cached_property
    def barred(self) -> Mask:
        """The rows that a run on the dev set may not train on: its rows, their copies and parts."""
        parts = {part for part, _ in self._inside(set(self._texts), self._texts_of(self.rows))}
        return self._marked(range(len(self._texts)), parts, self.rows)

    def unseen(self, used: Ints) -> Ints:
        """The dev rows of which these rows hold no copy and no part."""
        inside = self._inside(self._texts_of(used), self._texts_of(self.rows))
        return self.rows[~self._marked(self.rows, {whole for _, whole in inside}, used)]

    def _texts_of(self, rows: Ints) -> set[_Texts]:
        return {self._texts[row] for row in rows}

    def _marked(self, rows: Iterable[int], texts: set[_Texts], originals: Ints) -> Mask:
        """Which of the rows have one of these texts, or are a copy of one of the originals."""
        copies = {self._copies[row] for row in originals}
        marks = [self._texts[row] in texts or self._copies[row] in copies for row in rows]
        return np.array(marks, dtype=bool)

    def _inside(
        self, parts: set[_Texts], wholes: Iterable[_Texts]
    ) -> Iterator[tuple[_Texts, _Texts]]:
        """Each pair of a part and a whole that has it.

        Comparing all pairs would take hours, so a part is looked for only where its anchor is.
        """
        by_anchor = grouped(filter(None, parts), self._anchor)
        sizes = set(map(len, by_anchor))
        for whole in wholes:
            words = "".join(whole).split()
            for size in sizes:
                runs = zip(*(words[start:] for start in range(size)), strict=False)
                for anchor in by_anchor.keys() & runs:
                    yield from (
                        (each, whole) for each in by_anchor[anchor] if _is_part(each, whole)
                    )

    def _anchor(self, row: _Texts) -> tuple[str, ...]:
        """A few words in a row, around its rarest one."""
        texts = [text.split() for text in sorted(row, key=len, reverse=True)]
        rarest = min((word for words in texts for word in words), key=self._counts.__getitem__)
        words = next(words for words in texts if rarest in words)
        return tuple(words[: words.index(rarest) + _ANCHOR_WORDS][-_ANCHOR_WORDS:])


def _texts(cell: Any) -> Iterator[str]:
    """The texts in a cell, which may be a list of choices or of a chat's turns."""
    if isinstance(cell, dict):
        yield from _texts(cell.get("content"))
    elif isinstance(cell, list):
        for each in cell:
            yield from _texts(each)
    elif cell and (words := _WORD.findall(caseless(cell))):
        yield f" {' '.join(words)} "


def _is_part(part: _Texts, whole: _Texts) -> bool:
    return all(any(text in other for other in whole) for text in part)
