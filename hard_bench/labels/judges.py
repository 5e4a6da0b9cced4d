"""Judges: models that say how likely each label is for a row that they were not trained on.

A judge is a linear model on TF-IDF, on pixels or on a pretrained network's frozen features, or it
is a file of the user's own probabilities.
"""

import hashlib
import shlex
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from hard_bench.catalog import Task
from hard_bench.errors import HardBenchError, explained
from hard_bench.grouping import grouped
from hard_bench.kinds import KINDS, kind_of
from hard_bench.metrics import mean_over_labels
from hard_bench.models.names import Checkpoint, locate
from hard_bench.progress import listed, progress
from hard_bench.records.files import sha256_of
from hard_bench.records.judgements import FILE_JUDGE, JudgedHeader
from hard_bench.records.tables import row_values
from hard_bench.same_text import text_key
from hard_bench.selection.per_label import Ints, rank_within_label
from hard_bench.sources import Source
from hard_bench.sources.files import FileTable, read_table

Floats = NDArray[np.float64]
Groups = NDArray[np.uint64]
# From training rows to their probabilities, of shape (rows, labels).
Probabilities = Callable[[Ints], Floats]
# From training rows to their features at one depth or more, dense or sparse. The deepest is last.
Depths = Callable[[Ints], list[NDArray]]

# The usual image judges learned ImageNet's labels, and would vouch for the wrong ones.
IMAGENET_JUDGE = "facebook/dinov2-small"
_PLAIN = {kind.plain_features for kind in KINDS.values() if kind.has_classes}
_FILE_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".xlsx", ".parquet", ".npy")
# On frozen features, a linear model gains little from more rows than this.
_SAMPLE, _SAMPLE_PER_LABEL = 2_000, 25
_HELD_OUT, _HELD_OUT_PER_LABEL, _FEWEST_HELD_OUT = 800, 5, 50
# The probabilities of all rows may not fit in memory.
_ROWS_AT_ONCE = 2_000
# Probabilities are often saved with two decimals.
_ROUNDING_PER_LABEL = 0.005


@dataclass(frozen=True)
class Judge:
    """A judge as it was when `find_judge` found it."""

    # What a command in any folder would give to --judge.
    location: str
    # For readers. It has a commit or a hash of the content, and never a path.
    name: str
    identity: str
    checkpoint: Checkpoint | None = None
    file: Path | None = None

    def check(self, source: Source, cache: Path) -> None:
        """Fails now if it would fail later: it reads the file, or encodes one row."""
        if self.file:
            read_probabilities(self.file, source)
        elif self.checkpoint:
            self.features(source, cache, np.arange(1))

    def features(self, source: Source, cache: Path, sample: Ints, is_deep: bool = False) -> Depths:
        """Any rows' features. A network's are kept in `cache`, and centred on `sample`."""
        from hard_bench.labels.features import centred, pixels, tfidf

        if not self.checkpoint:
            plain = {"tfidf": tfidf, "pixels": pixels}[self.name](source)
            return lambda rows: [plain[rows]]
        from hard_bench.labels.pretrained_features import CachedFeatures

        encode = CachedFeatures(source, self.checkpoint, cache, is_deep)
        means = [each.mean(axis=0, dtype=np.float64) for each in encode(sample)]
        return lambda rows: list(map(centred, encode(rows), means))

    def fit(self, source: Source, groups: Groups, cache: Path, sample: Ints) -> Probabilities:
        """Learns from `sample`. No row is judged by a model that saw it, or a copy of it."""
        if self.file:
            return read_probabilities(self.file, source).__getitem__
        return _linear_model(self.features(source, cache, sample), source, groups, sample)


def _linear_model(depths: Depths, source: Source, groups: Groups, sample: Ints) -> Probabilities:
    from hard_bench.labels.out_of_fold import out_of_fold

    count = len(source.task.labels)
    fitted = out_of_fold(depths(sample)[-1], source.labels[sample], groups[sample], count)
    _, group_of_row = np.unique(groups, return_inverse=True)
    fold_of_group = np.zeros(len(groups), dtype=np.int64)
    fold_of_group[group_of_row[sample]] = fitted.folds
    return lambda rows: fitted.probabilities(depths(rows)[-1], fold_of_group[group_of_row[rows]])


def find_judge(task: Task, name: str) -> Judge:
    """What a value of --judge stands for now. No weights are loaded."""
    kind, path = kind_of(task), Path(name).expanduser()
    if name == kind.plain_features:
        return Judge(name, name, name)
    if name in _PLAIN:
        raise HardBenchError(
            f"{task.name} has {kind.plural}, so --judge takes {kind.plain_features}, a "
            "pretrained model or a file of probabilities."
        )
    if path.is_file():
        digest, path = sha256_of(path), path.resolve()
        return Judge(str(path), f"{FILE_JUDGE}{Path(name).name}@{digest[:8]}", digest, file=path)
    if path.exists():
        # By its path, or a folder that is named like a preset would be taken for the preset.
        name = str(path.resolve())
    elif name.startswith((".", "/", "~")) or path.suffix.lower() in _FILE_SUFFIXES:
        raise HardBenchError(f"There is no file or folder {name}. Give --judge one that exists.")
    found = locate(name, task, pretrained=True)
    label = f"{found.label}@{found.commit[:8]}" if found.commit else found.label
    return Judge(name, label, found.identity, found)


def made_by(header: JudgedHeader, judges: Sequence[Judge]) -> bool:
    """Whether a record is known to be the work of these very judges."""
    if header.identities:
        return header.identities == tuple(judge.identity for judge in judges)
    # A record without identities is known by its names, where they prove enough.
    return len(judges) == len(header.judge_names) and all(
        judge.checkpoint.is_same(name, None) if judge.checkpoint else judge.name == name
        for judge, name in zip(judges, header.judge_names, strict=True)
    )


def require_made_by(header: JudgedHeader, judges: Sequence[Judge], command: str) -> None:
    """Refuses to add to a record with judges that may not be its own. `command` makes it anew."""
    if not made_by(header, judges):
        locations = [judge.location for judge in judges]
        flags = " ".join(f"--judge {shlex.quote(each)}" for each in locations)
        raise HardBenchError(
            f"The judge {' or '.join(locations)} has changed, or its version was not recorded. "
            f"To judge all rows anew, run: {command} {flags}"
        )


def duplicate_groups(source: Source) -> Groups:
    """A hash for each training row, which rows with the same input share."""
    task = source.task
    if task.redistributable:
        keys = kind_of(task).duplicate_keys(task, source.train)
    else:
        # These are known by name, as in their fingerprint.
        keys = (hashlib.sha256(digest.tobytes()).digest() for digest in source.train_digests)
    shown = progress("Finding duplicates", keys, total=len(source.train), unit="row")
    return np.frombuffer(b"".join(key[:8] for key in shown), dtype="<u8")


def in_batches(probabilities: Probabilities, rows: Ints) -> Iterator[tuple[slice, Floats]]:
    """Places in `rows`, each with the probabilities of the rows there."""
    for start in progress("Judging", range(0, len(rows), _ROWS_AT_ONCE), unit="batch"):
        places = slice(start, start + _ROWS_AT_ONCE)
        yield places, probabilities(rows[places])


def weigh(probabilities: Probabilities, labels: Ints, rows: Ints) -> tuple[Floats, Floats, Ints]:
    """For each row: its label's probability, that of the likeliest other label, and the guess."""
    own, rival, guess = np.zeros(len(rows)), np.zeros(len(rows)), np.zeros(len(rows), np.int64)
    for places, found in in_batches(probabilities, rows):
        is_own = labels[rows[places], None] == np.arange(found.shape[1])
        own[places], rival[places] = found[is_own], np.where(is_own, 0, found).max(1)
        guess[places] = found.argmax(1)
    return own, rival, guess


class SampledJudge:
    """A judge that learns from an even sample of each label, and reads other rows only if asked."""

    def __init__(self, source: Source, judge: Judge, groups: Groups, cache: Path) -> None:
        self.judge, self._labels = judge, source.labels
        self.sample = rows = training_sample(source.labels, groups)
        if judge.file:
            self._likelihoods = judge.fit(source, groups, cache, rows)
        else:
            self.depths = judge.features(source, cache, rows, is_deep=True)
            fitted = _linear_model(self.depths, source, groups, rows)
            # Without the sample's prior, a linear model would doubt every row of a rare label.
            prior = np.maximum(source.label_counts(rows), 1)
            self._likelihoods = lambda rows: fitted(rows) / prior
        _, _, guess = weigh(self._likelihoods, source.labels, rows)
        self.accuracy = mean_over_labels(source.labels[rows], guess == source.labels[rows]) or 0.0

    def support(self, rows: Ints) -> Floats:
        """p / (p + r), for the probability p of a row's label and r of the likeliest other one.

        It is above a half where the judge is right, however many labels there are.
        """
        own, rival, _ = weigh(self._likelihoods, self._labels, rows)
        return own / (own + rival)


def training_sample(labels: Ints, groups: Groups) -> Ints:
    """The rows that a `SampledJudge` learns from. A group is a hash, so its order is a shuffle."""
    order = np.argsort(groups, kind="stable")
    order = order[~np.isin(groups[order], groups[held_out_rows(labels, groups)])]
    order = order[np.argsort(rank_within_label(labels[order]), kind="stable")]
    return np.sort(order[: max(_SAMPLE, _SAMPLE_PER_LABEL * len(np.unique(labels)))])


def held_out_rows(labels: Ints, groups: Groups) -> Ints:
    """Distinct rows to test probes on, at most a fifth of each label's, or none if they are few."""
    rows = np.unique(groups, return_index=True)[1][::-1]
    counts = np.bincount(labels[rows])
    most = max(_HELD_OUT // int(np.count_nonzero(counts)), _HELD_OUT_PER_LABEL)
    quotas = (counts // 5).clip(max=most)
    rows = rows[rank_within_label(labels[rows]) < quotas[labels[rows]]]
    return rows if len(rows) >= _FEWEST_HELD_OUT else rows[:0]


def read_probabilities(path: Path, source: Source) -> Floats:
    """A user's own probabilities, of shape (training rows, labels), from an array or a table."""
    task = source.task
    found = _from_array(path) if path.suffix.lower() == ".npy" else _from_table(path, source)
    if found.shape != (len(source.train), len(task.labels)):
        raise HardBenchError(
            f"{path} holds {' × '.join(f'{size:,}' for size in found.shape)} numbers, but "
            f"{task.name} has {len(source.train):,} training rows and {len(task.labels)} labels. "
            f"Give one line for each row of {task.name}_scores."
        )
    totals = found.sum(axis=1)
    slack = min(_ROUNDING_PER_LABEL * len(task.labels), 0.5) + 1e-6
    if not (is_valid := (found >= 0).all(axis=1) & (abs(totals - 1) <= slack)).all():
        raise HardBenchError(
            f"{path}: the numbers for training row {is_valid.argmin()} are no probabilities. "
            "Give each row numbers from 0 to 1 that add up to 1, such as the softmax of logits."
        )
    return found / totals[:, None]


def _from_array(path: Path) -> Floats:
    with explained(f"Cannot read {path}", "Save an array of numbers with numpy.save."):
        return np.atleast_1d(np.load(path).astype(np.float64))


def _from_table(path: Path, source: Source) -> Floats:
    task = source.task
    table = read_table(path, expect=(*task.labels, "row"))
    columns = [table.find(label) for label in task.labels]
    if None in columns:
        raise HardBenchError(
            f"{path} has no column {task.labels[columns.index(None)]}. Give it one column of "
            f"probabilities for each label: {listed(task.labels)}. {table.column_list}"
        )
    found = np.empty((len(table.rows), len(columns)))
    for line, cells in enumerate(table.rows):
        try:
            found[line] = [cells[c].replace(",", ".") for c in columns if c is not None]
        except ValueError as error:
            raise HardBenchError(
                f"{table.where(line)} has a probability that is no number. Correct it."
            ) from error
    return found[_lines_of_rows(table, source)]


def _lines_of_rows(table: FileTable, source: Source) -> list[int]:
    """Each training row's line: by the `row` column, else by its text, else in order."""
    task = source.task
    names = kind_of(task).text_columns(task)
    texts = [table.values(column) for name in names if (column := table.find(name)) is not None]
    if (column := table.find("row")) is not None:
        numbers = [cell.strip() for cell in table.values(column)]
        if len(set(numbers)) < len(numbers):
            raise HardBenchError(f"{table.path} has a `row` twice. Give each row one line.")
        if len(numbers) > len(source.train):
            # Such as the places in a user's own file, some of whose rows are held out.
            raise HardBenchError(
                f"{table.path} has {len(numbers):,} lines, but {task.name} has "
                f"{len(source.train):,} training rows, so its `row` counts other rows. Take the "
                f"numbers from {task.name}_scores{', or give the texts instead' if names else ''}."
            )
        lines = _matched(map(str, range(len(source.train))), numbers)
    elif names and len(texts) == len(names):
        ours = list(row_values(source.train, names))
        theirs = list(zip(*texts, strict=True))
        # The very text comes first: ":)" and ":(" have the same key.
        exact, loose = _matched(ours, theirs), _matched(map(text_key, ours), map(text_key, theirs))
        lines = [b if a is None else a for a, b in zip(exact, loose, strict=True)]
    else:
        return list(range(len(table.rows)))
    if missing := [row for row, line in enumerate(lines) if line is None]:
        raise HardBenchError(
            f"{table.path} has no line for these training rows of {task.name}: {listed(missing)}. "
            "Give it every row. The first is row 0."
        )
    return [line for line in lines if line is not None]


def _matched(ours: Iterable[Hashable], theirs: Iterable[Hashable]) -> list[int | None]:
    """Where each of our keys is among theirs. Copies pair off in order, for as long as they last.

    The line of another copy may come from a model that learned from this one.
    """
    keys = list(theirs)
    lines = grouped(reversed(range(len(keys))), keys.__getitem__)
    found = (lines[key] for key in ours)
    return [left.pop() if len(left) > 1 else next(iter(left), None) for left in found]
