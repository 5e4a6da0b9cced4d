"""Judges: models that say how likely each label is for a row that they were not trained on.

A judge is a linear model on TF-IDF, on pixels or on a pretrained network's frozen features, or it
is a file of the user's own probabilities.
"""

import hashlib
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from hard_bench.catalog import TaskInfo
from hard_bench.errors import HardBenchError
from hard_bench.kinds import KINDS, kind_of
from hard_bench.labels.judge_file import read_probabilities
from hard_bench.records.files import sha256_of
from hard_bench.records.judgements import FILE_JUDGE
from hard_bench.selection.per_label import Ints, rank_within_label
from hard_bench.sources import Source

Floats = NDArray[np.float64]
Groups = NDArray[np.uint64]
# Each pass over it yields (rows, their probabilities), until every row has had its turn.
Batches = Iterable[tuple[Ints, Floats]]

_PLAIN = {kind.plain_features for kind in KINDS.values() if kind.has_classes}
_FILE_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".xlsx", ".parquet", ".npy")
# On frozen features, a linear model gains little from more rows than this.
_SAMPLE, _SAMPLE_PER_LABEL = 2_000, 25


def require_judges(task: TaskInfo, judges: Sequence[str]) -> None:
    """The checks that cost nothing, so that a long job can make them before it starts."""
    kind = kind_of(task)
    for judge in judges:
        path = Path(judge).expanduser()
        if judge in _PLAIN and judge != kind.plain_features:
            raise HardBenchError(
                f"{task.name} has {kind.plural}, so --judge takes {kind.plain_features}, a "
                "pretrained model or a file of probabilities."
            )
        is_path = judge.startswith((".", "/", "~")) or path.suffix.lower() in _FILE_SUFFIXES
        if is_path and not path.exists():
            raise HardBenchError(f"There is no file or folder {judge}. Check the path in --judge.")


def require_readable(source: Source, judges: Sequence[str], cache: Path) -> None:
    """Reads each file, and has each network encode one row."""
    for judge in judges:
        if path := _file(judge):
            read_probabilities(path, source)
        elif judge not in _PLAIN:
            _pretrained(source, judge, cache)(np.arange(1))


def located(judge: str) -> str:
    """The judge as a command in any other folder would have to name it."""
    path = Path(judge).expanduser()
    return str(path.resolve()) if judge not in _PLAIN and path.exists() else judge


def judge_label(judge: str) -> str:
    """The name for records. A file's or a folder's has a hash of its content, never its path."""
    path = Path(judge).expanduser()
    if judge in _PLAIN or not path.exists():
        return judge
    if path.is_file():
        return f"{FILE_JUDGE}{path.name}@{sha256_of(path)[:8]}"
    from hard_bench.models.names import model_label

    # By its path, or a folder that is named like a preset would get no hash.
    return model_label(located(judge))


def require_unchanged(locations: Sequence[str], labels: Sequence[str], fix: str) -> None:
    """Refuses to go on with judges whose files are gone, or are not what a record's names say."""
    for location, label in zip(locations, labels, strict=True):
        is_local = re.search("@[0-9a-f]{8}$", label)
        if is_local and not (Path(location).exists() and judge_label(location) == label):
            raise HardBenchError(f"The judge {location} has changed or is gone. {fix}")


def require_no_file(labels: Sequence[str], task: str, fix: str) -> None:
    """Refuses to take a file of probabilities on to other rows than it was given for."""
    for label in labels:
        if label.startswith(FILE_JUDGE):
            name = label.removeprefix(FILE_JUDGE).rpartition("@")[0]
            raise HardBenchError(f"The judge {name} was given for other rows of {task}. {fix}")


def feature_matrix(source: Source, judge: str, cache: Path) -> NDArray:
    """Every training row's features. A network's are kept in the folder `cache`."""
    from hard_bench.labels.features import centred, pixels, tfidf

    if judge in _PLAIN:
        return {"tfidf": tfidf, "pixels": pixels}[judge](source)
    return centred(_pretrained(source, judge, cache)(np.arange(len(source.train))))


def judge_all(source: Source, judges: Sequence[str], groups: Groups, cache: Path) -> Batches:
    """The judges' mean probabilities for every row. Each fold's model learns from all the rest."""
    from hard_bench.labels.out_of_fold import out_of_fold

    labels, count = source.labels, len(source.task.labels)
    files = [read_probabilities(path, source) for path in map(_file, judges) if path]
    fitted = [
        out_of_fold(feature_matrix(source, judge, cache), labels, groups, count)
        for judge in judges
        if not _file(judge)
    ]
    if fitted:
        return _Mean(fitted, files)
    return [(np.arange(len(labels), dtype=np.int64), np.mean(files, axis=0))]


@dataclass(frozen=True)
class _Mean:
    # These have the same folds, and so the same batches.
    fitted: Sequence[Batches]
    files: Sequence[Floats]

    def __iter__(self) -> Iterator[tuple[Ints, Floats]]:
        for batches in zip(*self.fitted, strict=True):
            rows = batches[0][0]
            found = [each for _, each in batches] + [file[rows] for file in self.files]
            yield rows, np.mean(found, axis=0)


class SampledJudge:
    """A judge that learns from an even sample of each label, and reads other rows only if asked."""

    def __init__(self, source: Source, judge: str, groups: Groups, cache: Path) -> None:
        self.name, self._labels = judge_label(judge), source.labels
        rows = training_sample(source.labels, groups)
        if path := _file(judge):
            self._probabilities: Callable[[Ints], Floats]
            self._probabilities = read_probabilities(path, source).__getitem__
        else:
            self._probabilities = _fitted_on(rows, source, judge, groups, cache)
        labels = source.labels[rows]
        present = np.bincount(labels, minlength=len(source.task.labels)) > 0
        self.accuracy = balanced_accuracy(self._probabilities(rows).argmax(1), labels, present)

    def support(self, rows: Ints) -> Floats:
        """p / (p + r), for the probability p of a row's label and r of the likeliest other one.

        It is above a half where the judge is right, however many labels there are.
        """
        support = np.empty(len(rows))
        for start in range(0, len(rows), _SAMPLE):
            batch = rows[start : start + _SAMPLE]
            found = self._probabilities(batch)
            is_own = self._labels[batch, None] == np.arange(found.shape[1])
            own, rival = found[is_own], np.where(is_own, 0, found).max(1)
            support[start : start + _SAMPLE] = own / (own + rival)
        return support


def balanced_accuracy(guess: Ints, labels: Ints, judged: NDArray[np.bool_]) -> float:
    """The mean over judged labels of the share of their rows that the model got right."""
    counts = np.bincount(labels, minlength=len(judged))
    right = np.bincount(labels, guess == labels, len(judged))
    return float((right[judged] / counts[judged]).mean()) if judged.any() else 0.0


def training_sample(labels: Ints, groups: Groups) -> Ints:
    """The rows that a `SampledJudge` learns from. A group is a hash, so its order is a shuffle."""
    order = np.argsort(groups, kind="stable")
    order = order[np.argsort(rank_within_label(labels[order]), kind="stable")]
    return np.sort(order[: max(_SAMPLE, _SAMPLE_PER_LABEL * len(np.unique(labels)))])


def _fitted_on(
    sample: Ints, source: Source, judge: str, groups: Groups, cache: Path
) -> Callable[[Ints], Floats]:
    """Any rows' probabilities, each from a model that saw neither the row nor a copy of it."""
    from sklearn.preprocessing import normalize

    from hard_bench.labels.out_of_fold import out_of_fold

    features: Callable[[Ints], NDArray]
    if judge in _PLAIN:
        features = feature_matrix(source, judge, cache).__getitem__
    else:
        encode = _pretrained(source, judge, cache)
        mean = encode(sample).mean(axis=0)

        def features(rows: Ints) -> NDArray:
            return normalize(encode(rows) - mean)

    labels, count = source.labels[sample], len(source.task.labels)
    fitted = out_of_fold(features(sample), labels, groups[sample], count)
    fold_of = dict(zip(groups[sample].tolist(), fitted.folds.tolist(), strict=True))
    # Or a judge would doubt every row of a rare label.
    prior = np.maximum(np.bincount(labels, minlength=count), 1)

    def probabilities(rows: Ints) -> Floats:
        values, found = features(rows), np.empty((len(rows), count))
        folds = np.array([fold_of.get(group, 0) for group in groups[rows].tolist()])
        for fold, model in enumerate(fitted.models):
            found[folds == fold] = model.probabilities(values[folds == fold]) / prior
        return found / found.sum(axis=1, keepdims=True)

    return probabilities


def _file(judge: str) -> Path | None:
    path = Path(judge).expanduser()
    return path if judge not in _PLAIN and path.is_file() else None


def _pretrained(source: Source, judge: str, cache: Path) -> Callable[[Ints], NDArray[np.float32]]:
    from hard_bench.labels.pretrained_features import CachedFeatures

    # A task's image size decides how far its images are enlarged.
    key = f"{judge_label(judge)} {source.task.image and source.task.image.size}"
    return CachedFeatures(source, judge, cache / hashlib.sha256(key.encode()).hexdigest()[:16])
