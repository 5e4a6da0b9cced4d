"""Parting a user's examples into training and test rows, with no copy on both sides."""

import hashlib
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from hard_bench.errors import HardBenchError
from hard_bench.grouping import grouped
from hard_bench.progress import listed
from hard_bench.same_text import text_key
from hard_bench.sources.files.table import FileTable, cell_text
from hard_bench.sources.own.findings import Findings
from hard_bench.sources.own.labels import Labels

TEST_SHARE = 0.2
MOST_TEST_ROWS = 10_000
_STRAIGHT = str.maketrans("‘’“”–—", "''\"\"--", "\u200b\ufeff")
_LINE_END = re.compile(r"\r\r?\n|\r")
# Brackets, the signs of sums and code, and the marks inside a number.
_MEANINGFUL = re.compile(r"[][(){}%#&@*/\\]|!(?==)|[-.](?=\s*\d)|(?<=\d)[,:](?=\d)")


@dataclass(frozen=True, slots=True)
class Example:
    """One usable row of a user's table, with its label as it was written."""

    table: FileTable
    row: int
    # Texts, a function that gives an image, or a prompt and its answer.
    inputs: tuple[Any, ...]
    label: str
    # As `without_test_copies` takes them. Copies share the first.
    keys: tuple[bytes, ...]
    # Its place in the draw of the held-out rows.
    draw: bytes = b""
    shorter_side: int = 0

    @property
    def place(self) -> str:
        return self.table.where(self.row)


def one_spelling(value: object) -> str:
    """A value's text, with the same line ends and accents whichever system saved it."""
    return unicodedata.normalize("NFC", _LINE_END.sub("\n", cell_text(value)))


def draw_of(texts: Sequence[str]) -> bytes:
    """The hash that decides whether a row is held out.

    Stored tasks' test sets follow from it, so like a fingerprint it can never change.
    """
    plain = (unicodedata.normalize("NFKC", text).translate(_STRAIGHT) for text in texts)
    joined = "\n".join(" ".join(text.casefold().split()) for text in plain)
    return hashlib.sha256(joined.encode()).digest()[:16]


def copy_key(texts: Sequence[str]) -> bytes:
    """A hash that copies share, whatever their case, spaces and punctuation.

    Punctuation counts where it is the meaning: `ok :)` is not `ok :(`, and `6/2` is not `6*2`.
    """
    if not any(letter.isalnum() for text in texts for letter in text):
        return draw_of(texts)
    return text_key(_MEANINGFUL.sub(lambda mark: f"<{ord(mark[0])}>", text) for text in texts)


def split_examples(
    found: Sequence[list[Example]], labels: Labels, findings: Findings, with_test: bool
) -> dict[str, list[Example]]:
    """The `train` and `test` rows.

    `found` has the training table's examples, and then the test table's if there is one.
    """
    rows, test = found[0], found[-1]
    path = rows[0].table.path
    if not with_test:
        _report_duplicates(rows, labels, findings)
        return {"train": rows, "test": []}
    if len(found) == 1:
        held = hold_out([each.draw for each in rows], [labels.ids[each.label] for each in rows])
        test = [rows[row] for row in sorted(held)]
        rows = [example for row, example in enumerate(rows) if row not in held]
    train = without_test_copies(rows, test, findings)
    if len(found) == 1 and not (train and test):
        raise HardBenchError(
            f"{path} has too few different rows to hold some out for testing. "
            "Add rows, give a test set with --test, or do without one with --no-test."
        )
    if not train:
        raise HardBenchError(
            f"Every row of {path} is also in the test set, {test[0].table.path}. Give --test other "
            "rows, or give the training file alone to have a part of it held out."
        )
    for examples in (train, test):
        _report_duplicates(examples, labels, findings)
    return {"train": train, "test": test}


def without_test_copies(
    train: Sequence[Example], test: Sequence[Example], findings: Findings
) -> list[Example]:
    """The training rows that give no test row away.

    A row's first key is that of its whole input. The others are of a part or of another form, such
    as its prompt. One that more rows share than a test set can hold is no question of its own.
    """
    tested = {key: example for example in test for key in example.keys}
    uses = Counter(key for example in train for key in set(example.keys) if key in tested)
    most = max(TEST_SHARE * len(train), 1)
    kept = []
    for example in train:
        telling = (key for key in example.keys if key == example.keys[0] or uses[key] <= most)
        if original := next(filter(None, map(tested.get, telling)), None):
            findings.add("test_copies", _places([example, original]))
        else:
            kept.append(example)
    return kept


def hold_out(keys: Sequence[bytes], labels: Sequence[int]) -> set[int]:
    """The test rows. Rows of one key stay together, and every label keeps a training row.

    Keys are hashes of the content, and their order is the draw. So the test set depends on no seed
    and no row order, and changes little when rows are added.
    """
    groups = grouped(range(len(keys)), keys.__getitem__)
    totals = Counter(labels)
    share = min(TEST_SHARE, MOST_TEST_ROWS / len(keys))
    targets = {label: min(max(round(n * share), 1), n - 1) for label, n in totals.items()}
    taken: Counter[int] = Counter()
    test: set[int] = set()

    def take_if_within(rows: list[int], limits: dict[int, int]) -> None:
        counts = Counter(labels[row] for row in rows)
        if all(taken[label] + count <= limits[label] for label, count in counts.items()):
            taken.update(counts)
            test.update(rows)

    drawn = [groups[key] for key in sorted(groups)]
    for rows in drawn:
        take_if_within(rows, targets)
    # A label whose rows all come in groups larger than its share still gets a test row.
    all_but_one = {label: n - 1 for label, n in totals.items()}
    for rows in sorted(drawn, key=len):
        if any(not taken[labels[row]] for row in rows):
            take_if_within(rows, all_but_one)
    return test


def _report_duplicates(examples: Sequence[Example], labels: Labels, findings: Findings) -> None:
    for same in grouped(examples, lambda example: example.keys[0]).values():
        if len(same) > 1:
            findings.add("duplicates", _places(same), len(same) - 1)
            names = [labels.names[labels.ids[example.label]] for example in same]
            if len(set(names)) > 1:
                findings.add("conflicts", f"{_places(same)} ({listed(names)})")


def _places(examples: Sequence[Example]) -> str:
    """Where copies of one example are, such as `a.csv, line 3 = line 9`."""
    first, *others = (example.place for example in examples[:10])
    file = f"{examples[0].table.path.name}, "
    more = ["…"] if len(examples) > 10 else []
    return " = ".join([first, *(place.removeprefix(file) for place in others), *more])
