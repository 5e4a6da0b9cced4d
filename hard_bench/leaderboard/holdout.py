"""A holdout's labels, and which of them a file of predictions gets wrong."""

import difflib
import hashlib
import json
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product, starmap
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from hard_bench.catalog.task import OWN
from hard_bench.errors import HardBenchError, warn
from hard_bench.progress import listed
from hard_bench.records.workspace import Workspace
from hard_bench.sources.files import FileTable, column_key, read_table

_IDS = ("id", "row", "index")
_PREDICTIONS = ("prediction", "predictions", "predicted", "predicted label", "pred")
# A class that the holdout happens to lack is predicted for at most this share, or this many rows.
_RARE_SHARE, _RARE_ROWS = 0.01, 3
# Words with this share of their letters in common count as two spellings of one.
_ALIKE = 0.7
_WHOLE = re.compile(r"([+-]?\d+)[.,]0+")


@dataclass(frozen=True)
class Holdout:
    """The labels that submissions are scored against."""

    name: str
    # By id, in the order of the ids.
    labels: dict[str, str]
    # A task's labels, in the order of their ids. A file does not say which there are.
    classes: tuple[str, ...] = ()
    public: bool = False

    @property
    def fingerprint(self) -> str:
        return hashlib.sha256(json.dumps(self.labels).encode()).hexdigest()[:16]


def open_holdout(workspace: Workspace, source: str) -> Holdout:
    """Opens a table of ids and labels, a task's first test set, or the one named by TASK:TEST."""
    path = Path(source).expanduser()
    if not (path.is_file() or path.suffix or len(path.parts) > 1):
        return _of_task(workspace, *source.partition(":")[::2])
    table = read_table(path, expect=(*_IDS, "label"))
    labels = _by_id(table, table.require(*_IDS), table.require("label"))
    if len(set(labels.values())) < 2:
        raise HardBenchError(f"{path} has fewer than two different labels. Check its label column.")
    return Holdout(" ".join(path.stem.split()), dict(sorted(labels.items())))


def wrong_rows(holdout: Holdout, path: Path) -> NDArray[np.bool_]:
    """Whether a file's prediction is wrong, for each row of the holdout.

    No message here may depend on which row has which label: a refusal is not logged.
    """
    table = read_table(path, expect=(*_IDS, *_PREDICTIONS, "label"))
    ids = table.require("row", *_IDS) if holdout.classes else table.require(*_IDS)
    predicted = _by_id(table, ids, _prediction_column(table))
    faults = {
        "Missing": [each for each in holdout.labels if each not in predicted],
        "Unknown": [each for each in predicted if each not in holdout.labels],
    }
    if any(faults.values()):
        lines = [f"{kind} ids: {listed(each, 10)}." for kind, each in faults.items() if each]
        origin = " An id is the test set's `row`, from 0." if holdout.classes else ""
        raise HardBenchError(
            f"{path} must have one prediction for each of the {len(holdout.labels):,} ids of "
            f"{holdout.name}.{origin}\n" + "\n".join(lines)
        )
    meaning = _meanings(holdout, list(predicted.values()), path)
    return np.array([meaning.get(predicted[i]) != label for i, label in holdout.labels.items()])


def _prediction_column(table: FileTable) -> int:
    """The column of predictions.

    Beside further columns, `label` may be the true one, in a copy of a public test set.
    """
    label, ids = table.find("label"), set(map(column_key, _IDS))
    # A column with no name is a data frame's index.
    others = [
        at
        for at, name in enumerate(table.header)
        if column_key(name) not in ids and name != f"column_{at + 1}"
    ]
    return others[0] if others == [label] else table.require(*_PREDICTIONS)


def _of_task(workspace: Workspace, name: str, test: str) -> Holdout:
    # Only a task needs `datasets`, which is slow to import.
    from hard_bench.hub.folder import read_intact
    from hard_bench.kinds import require_classes
    from hard_bench.records.tables import as_table, labels_of
    from hard_bench.splits.load import ensure_built

    record = ensure_built(workspace, name)
    task, first = record.task, record.task.test_splits[0]
    require_classes(task, "A submission")
    if (test := test or first) not in record.tests:
        choices = ", ".join(f"{task.name}:{each}" for each in record.tests)
        raise HardBenchError(f"{task.name} has no test set {test!r}. Choose from: {choices}.")
    file = record.tests[test].file
    rows = read_intact(
        workspace.path_of(file), file, f"Run: {workspace.command('build', task.name)}"
    )
    classes = tuple(map(_plain, task.labels))
    pairs = zip(as_table(rows)["row"].to_pylist(), labels_of(rows), strict=True)
    return Holdout(
        task.name if test == first else f"{task.name}:{test}",
        {str(row): classes[label] for row, label in pairs},
        classes,
        public=task.family != OWN,
    )


def _plain(cell: str) -> str:
    """A cell without a spreadsheet's padding, and with 3.0 as 3."""
    text = unicodedata.normalize("NFC", cell).strip()
    return whole[1] if (whole := _WHOLE.fullmatch(text)) else text


def _by_id(table: FileTable, id_column: int, value_column: int) -> dict[str, str]:
    ids, values = ([_plain(c) for c in table.values(each)] for each in (id_column, value_column))
    what = table.header[value_column]
    if "" in ids:
        raise HardBenchError(f"{table.where(ids.index(''))} has no id. Give it one, or remove it.")
    if repeated := [each for each, count in Counter(ids).items() if count > 1]:
        raise HardBenchError(
            f"{table.path} has duplicate ids: {listed(repeated, 10)}. Keep one row for each."
        )
    if empty := [each for each, value in zip(ids, values, strict=True) if not value]:
        raise HardBenchError(
            f"{table.path} has no {what} for the ids {listed(empty, 10)}. Fill them in."
        )
    return dict(zip(ids, values, strict=True))


def _meanings(holdout: Holdout, answers: Sequence[str], path: Path) -> dict[str, str]:
    """The label that each answer stands for: by its name, in any case, or by a task's label id."""
    names = holdout.classes or tuple(set(holdout.labels.values()))
    alike = Counter(name.casefold() for name in names)
    spellings = {name.casefold(): name for name in names if alike[name.casefold()] == 1}
    # Where a name is itself a number, an id could mean two labels.
    if not any(name.isdecimal() for name in names):
        spellings |= {str(index): name for index, name in enumerate(holdout.classes)}
    exact = set(names)
    found = {a: a if a in exact else spellings.get(a.casefold()) for a in dict.fromkeys(answers)}
    if unknown := [answer for answer, name in found.items() if name is None]:
        fault = f"{path} predicts labels that {holdout.name} does not have: {listed(unknown)}."
        if holdout.classes:
            raise HardBenchError(f"{fault} Its labels are: {listed(names, 20)}.")
        uses = Counter(answer for answer in answers if found[answer] is None)
        is_common = max(uses.values()) > max(_RARE_ROWS, _RARE_SHARE * len(answers))
        is_most = 2 * uses.total() >= len(answers)
        if is_common or is_most or any(starmap(_resembles, product(unknown, names))):
            raise HardBenchError(
                f"{fault} Write them as the holdout does, or replace them with a label that it has."
            )
        # A rare class may have no row in the holdout, and a model cannot know that.
        warn(f"{fault} They count as wrong.")
    return {answer: name for answer, name in found.items() if name is not None}


def _resembles(answer: str, label: str) -> bool:
    """Whether an answer looks like a label that is misspelt, cut short or lengthened."""
    word, known = (
        re.sub(r"[\W_]|(?<!\d)0+(?=\d)", "", unicodedata.normalize("NFKD", each).casefold())
        for each in (answer, label)
    )
    if re.sub(r"\d", "", word) == re.sub(r"\d", "", known):
        return word == known  # Another number is another class.
    return (
        word in known
        or (len(known) > 2 and known in word)
        or bool(_slips(word) & _slips(known))
        or difflib.SequenceMatcher(None, word, known).ratio() >= _ALIKE
    )


def _slips(word: str) -> set[str]:
    """A word, whole and without each letter. Two that differ by one slip share one of these."""
    return {word[:at] + word[at + 1 :] for at in range(len(word) + 1)}
