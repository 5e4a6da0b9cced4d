"""Parting a user's examples into training and test rows, with no copy on both sides."""

import hashlib
import re
import struct
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hard_bench.errors import HardBenchError
from hard_bench.progress import listed
from hard_bench.records.spool import Spool
from hard_bench.same_text import text_key
from hard_bench.sources.files.table import FileTable, cell_text
from hard_bench.sources.own.findings import Findings
from hard_bench.sources.own.labels import Labels

TEST_SHARE = 0.2
MOST_TEST_ROWS = 10_000
_STRAIGHT = dict(zip("‘’“”–—", "''\"\"--", strict=True)) | {"\u200b": "", "\ufeff": ""}
_LINE_END = re.compile(r"\r(?:\r?\n)?")
# Brackets, the signs of sums and code, and the marks inside a number. It starts with one set of
# characters, which `re` can search for quickly.
_MEANINGFUL = re.compile(
    r"[][(){}%#&@*/\\!.,:-](?:(?<![!.,:-])|(?<=!)(?==)|(?<=[-.])(?=\s*\d)|(?<=\d[,:])(?=\d))"
)
# What is held in memory of each example. A hash is cut to 8 bytes, and a missing one is 0.
_NUMBERS = [(name, "<u4") for name in ("stored", "row", "label", "side")]
_FACTS = np.dtype([*_NUMBERS, ("draw", "<u8"), ("keys", "<u8", 4)])
_PACKED = struct.Struct("<4I5Q")


@dataclass(frozen=True, slots=True)
class Example:
    """One usable row of a user's table, with its label as it was written."""

    table: FileTable
    row: int
    # Texts, an image file's bytes, or a prompt and its answer.
    inputs: tuple[Any, ...]
    label: str
    # As `without_test_copies` takes them. Copies share the first. Only a chat has four: the last
    # two are of its opening and of its first exchange.
    keys: tuple[bytes, ...]
    # Its place in the draw of the held-out rows.
    draw: bytes = b""
    shorter_side: int = 0

    @property
    def place(self) -> str:
        return self.table.where(self.row)


@dataclass(frozen=True, eq=False)
class Examples(Sequence[Example]):
    """A table's examples. Their inputs lie on disk, and a few numbers for each stay in memory."""

    table: FileTable
    inputs: Spool[tuple[Any, ...]]
    # The labels as they were written. An example's is a position among them.
    labels: list[str]
    facts: NDArray[np.void]

    @classmethod
    def of(cls, table: FileTable, examples: Iterable[Example]) -> Self:
        packed, labels = bytearray(), dict[str, int]()

        def inputs() -> Iterator[tuple[Any, ...]]:
            for stored, each in enumerate(examples):
                label = labels.setdefault(each.label, len(labels))
                hashes = (int.from_bytes(key[:8]) for key in (each.draw, *each.keys, b"", b"", b""))
                numbers = stored, each.row, label, each.shorter_side, *hashes
                packed.extend(_PACKED.pack(*numbers[:9]))
                yield each.inputs

        spool = Spool(inputs())
        return cls(table, spool, list(labels), np.frombuffer(packed, _FACTS))

    def __len__(self) -> int:
        return len(self.facts)

    def __getitem__(self, index: Any) -> Any:
        """One example, or by a slice or a mask several."""
        if isinstance(index, slice | np.ndarray):
            return replace(self, facts=self.facts[index])
        stored, row, label, side, *hashes = _PACKED.unpack(self.facts[index].tobytes())
        draw, *keys = (each.to_bytes(8) for each in hashes)
        return Example(
            self.table, row, self.inputs[stored], self.labels[label], (*keys,), draw, side
        )

    def label_uses(self) -> Counter[str]:
        return Counter(
            dict(zip(self.labels, np.bincount(self.facts["label"]).tolist(), strict=True))
        )

    def label_ids(self, labels: Labels) -> NDArray[np.int32]:
        return np.array([labels.ids[name] for name in self.labels], np.int32)[self.facts["label"]]

    def places(self, positions: Iterable[int]) -> list[str]:
        return [self.table.where(int(self.facts["row"][each])) for each in positions]


def one_spelling(value: object) -> str:
    """A value's text, with the same line ends and accents whichever system saved it."""
    return unicodedata.normalize("NFC", _LINE_END.sub("\n", cell_text(value)))


def draw_of(texts: Sequence[str]) -> bytes:
    """The hash that decides whether a row is held out.

    Stored tasks' test sets follow from it, so like a fingerprint it can never change.
    """
    lines = []
    for text in texts:
        plain = unicodedata.normalize("NFKC", text)
        for curly, straight in () if plain.isascii() else _STRAIGHT.items():
            plain = plain.replace(curly, straight)
        lines.append(" ".join(plain.casefold().split()))
    return hashlib.sha256("\n".join(lines).encode()).digest()[:16]


def copy_key(texts: Sequence[str]) -> bytes:
    """A hash that copies share, whatever their case, spaces and punctuation.

    Punctuation counts where it is the meaning: `ok :)` is not `ok :(`, and `6/2` is not `6*2`.
    """
    if not any(letter.isalnum() for text in texts for letter in text):
        return draw_of(texts)
    return text_key(_MEANINGFUL.sub(lambda mark: f"<{ord(mark[0])}>", text) for text in texts)


def split_examples(
    found: Sequence[Examples], labels: Labels, findings: Findings, with_test: bool
) -> dict[str, Examples]:
    """The `train` and `test` rows.

    `found` has the training table's examples, and then the test table's if there is one.
    """
    train, test, path = found[0], found[-1] if with_test else found[0][:0], found[0].table.path
    _tie_by_opening(found)
    if with_test and len(found) == 1:
        is_held = np.zeros(len(train), dtype=bool)
        is_held[list(hold_out(train.facts["draw"], train.label_ids(labels)))] = True
        train, test = train[~is_held], train[is_held]
    if test:
        train = without_test_copies(train, test, findings)
    if with_test and len(found) == 1 and not (train and test):
        raise HardBenchError(
            f"{path} has too few different rows to hold some out for testing. "
            "Add rows, give a test set with --test, or do without one with --no-test."
        )
    if not train:
        raise HardBenchError(
            f"Every row of {path} is also in the test set, {test.table.path}. Give --test other "
            "rows, or give the training file alone to have a part of it held out."
        )
    for examples in (train, test):
        _report_duplicates(examples, labels, findings)
    return {"train": train, "test": test}


def _tie_by_opening(found: Sequence[Examples]) -> None:
    """Keeps chats that start alike on one side, since one often goes on from another.

    An opening that more chats share than a test set can hold is a greeting, and ties none.
    """
    most = TEST_SHARE * sum(map(len, found))
    for facts in (each.facts for each in found if each.facts["keys"][0, 3]):
        openings, exchanges = facts["keys"][:, 2:].T
        distinct, uses = np.unique(openings, return_counts=True)
        is_greeting = np.isin(openings, distinct[uses > most])
        np.copyto(facts["draw"], openings, where=~is_greeting)
        openings[:], exchanges[is_greeting] = 0, 0


def without_test_copies(train: Examples, test: Examples, findings: Findings) -> Examples:
    """The training rows that give no test row away.

    A row's first key is that of its whole input. The others are of a part or of another form, such
    as its prompt. One that more rows share than a test set can hold is no question of its own.
    """
    keys = train.facts["keys"]
    tested, firsts = np.unique(test.facts["keys"], return_index=True)
    # For each kind of key: the training rows that share it with a test row, and which key it is.
    shared, uses = [], np.zeros(len(tested), dtype=np.int64)
    for kind, own in enumerate(keys.T):
        at = np.searchsorted(tested, own).clip(max=len(tested) - 1)
        is_new = (keys[:, :kind] != own[:, None]).all(axis=1)
        rows = np.flatnonzero((tested[at] == own) & (own != 0) & is_new)
        shared.append((rows, at[rows]))
        uses += np.bincount(at[rows], minlength=len(tested))
    originals = np.full(len(train), -1, dtype=np.int32)
    for kind, (rows, at) in reversed(list(enumerate(shared))):
        is_telling = (uses[at] <= max(TEST_SHARE * len(train), 1)) | (kind == 0)
        originals[rows[is_telling]] = firsts[at[is_telling]] // keys.shape[1]
    for row in map(int, np.flatnonzero(originals >= 0)):
        places = [*train.places([row]), *test.places([int(originals[row])])]
        findings.add("test_copies", _joined(places, train))
    return train[originals < 0] if originals.max() >= 0 else train


def hold_out(keys: ArrayLike, labels: ArrayLike) -> set[int]:
    """The test rows. Rows of one key stay together, and every label keeps a training row.

    Keys are hashes of the content, and their order is the draw. So the test set depends on no seed
    and no row order, and changes little when rows are added.
    """
    ids, (order, starts, sizes) = np.asarray(labels), _groups(np.asarray(keys))
    totals = np.bincount(ids)
    share, all_but_one = min(TEST_SHARE, MOST_TEST_ROWS / len(ids)), (totals - 1).clip(min=0)
    targets = np.minimum(np.round(totals * share).clip(min=1), all_but_one)
    taken, wanted = np.zeros_like(totals), targets.sum()
    test: set[int] = set()

    def take_if_within(rows: NDArray[np.intp], limits: NDArray[Any]) -> None:
        counts = Counter(ids[rows].tolist())
        if all(taken[label] + count <= limits[label] for label, count in counts.items()):
            np.add.at(taken, ids[rows], 1)
            test.update(rows.tolist())

    for start, size in zip(starts, sizes, strict=True):
        if len(test) == wanted:
            return test
        take_if_within(order[start : start + size], targets)
    # A label whose rows all come in groups larger than its share still gets a test row.
    lacking = np.flatnonzero(np.logical_or.reduceat(taken[ids[order]] == 0, starts))
    for group in sorted(lacking, key=sizes.__getitem__):
        if not taken[ids[rows := order[starts[group] :][: sizes[group]]]].all():
            take_if_within(rows, all_but_one)
    return test


def _groups(keys: NDArray[Any]) -> tuple[NDArray[np.intp], ...]:
    """The rows in the order of their keys, and the start and the size of each key's rows there."""
    order = np.argsort(keys, kind="stable")
    ordered = keys[order]
    starts = np.flatnonzero(np.append(True, ordered[1:] != ordered[:-1]))
    return order, starts, np.diff(starts, append=len(keys))


def _report_duplicates(examples: Examples, labels: Labels, findings: Findings) -> None:
    ids, (order, starts, sizes) = examples.label_ids(labels), _groups(examples.facts["keys"][:, 0])
    repeated = np.flatnonzero(sizes > 1)
    for group in repeated[np.argsort(order[starts[repeated]])]:
        same = order[starts[group] :][: sizes[group]]
        places = _joined(examples.places(same[:10]) + ["…"] * (len(same) > 10), examples)
        findings.add("duplicates", places, len(same) - 1)
        if len(set(ids[same])) > 1:
            findings.add("conflicts", f"{places} ({listed([labels.names[i] for i in ids[same]])})")


def _joined(places: Sequence[str], examples: Examples) -> str:
    """Where copies of one example are, such as `a.csv, line 3 = line 9`."""
    file = f"{examples.table.path.name}, "
    return " = ".join([places[0], *(place.removeprefix(file) for place in places[1:])])
