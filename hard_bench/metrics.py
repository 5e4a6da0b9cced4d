"""The one definition of each metric. Arrays in, numbers out."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hard_bench.errors import HardBenchError


def accuracy(labels: ArrayLike, predictions: ArrayLike) -> float:
    """The share of rows predicted correctly."""
    true, predicted = _paired_ids(labels, predictions)
    return float(np.mean(true == predicted))


def worst_label_accuracy(labels: ArrayLike, predictions: ArrayLike) -> float:
    """The lowest accuracy on the rows of one label, among the labels that have rows."""
    true, predicted = _paired_ids(labels, predictions)
    return float(_by_label(true, true == predicted).min())


def mean_over_labels(labels: NDArray[np.int64], right: NDArray[np.bool_]) -> float | None:
    """The mean of each label's accuracy, among the labels that have rows. None if none has."""
    return float(_by_label(labels, right).mean()) if len(labels) else None


def _by_label(labels: NDArray[np.int64], right: NDArray[np.bool_]) -> NDArray[np.float64]:
    _, group, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    return np.bincount(group, weights=right) / sizes


def f1(labels: ArrayLike, predictions: ArrayLike) -> float:
    """The F1 of label 1, as in GLUE. It is 0 when label 1 is neither present nor predicted."""
    true, predicted = _paired_ids(labels, predictions)
    if max(true.max(), predicted.max()) > 1:
        raise HardBenchError(
            "F1 is defined here for the label ids 0 and 1. With more labels, use accuracy or "
            "the Matthews correlation."
        )
    positives = true.sum() + predicted.sum()
    return float(2 * np.sum(true & predicted) / positives) if positives else 0.0


def matthews_correlation(labels: ArrayLike, predictions: ArrayLike) -> float:
    """The Matthews correlation, for any number of labels. It is 0 when either side is constant."""
    true, predicted = _paired_ids(labels, predictions)
    seen, ids = np.unique(np.stack([true, predicted]), return_inverse=True)
    true_share, predicted_share = (np.bincount(i, minlength=len(seen)) / len(true) for i in ids)
    covariance = np.mean(true == predicted) - true_share @ predicted_share
    variances = (1 - true_share @ true_share) * (1 - predicted_share @ predicted_share)
    return float(covariance / np.sqrt(variances)) if variances > 0 else 0.0


BINS = 10


def calibration_error(labels: ArrayLike, probabilities: ArrayLike) -> float:
    """Expected calibration error of the likeliest label, over ten bins of equal count.

    `probabilities` has shape (rows, classes).
    """
    true, table = _paired_probabilities(labels, probabilities)
    confidence = table.max(axis=1)
    overconfidence = confidence - (table.argmax(axis=1) == true)
    per_bin = np.bincount(equal_count_bins(confidence), weights=overconfidence)
    return float(np.abs(per_bin).sum() / len(true))


def equal_count_bins(values: NDArray[np.float64], bins: int = BINS) -> NDArray[np.intp]:
    """Each value's bin. Equal values share a bin, so the order of the rows does not matter."""
    parts = np.array_split(np.sort(values), min(bins, len(values)))
    return np.searchsorted([part[-1] for part in parts], values)


_OF_PREDICTIONS = {
    metric.__name__: metric for metric in (accuracy, f1, matthews_correlation, worst_label_accuracy)
}


def measure(name: str, labels: ArrayLike, probabilities: ArrayLike) -> float:
    """One metric by name, from probabilities of shape (rows, classes). Ties go to the lower id."""
    if name == "calibration_error":
        return calibration_error(labels, probabilities)
    true, table = _paired_probabilities(labels, probabilities)
    return _OF_PREDICTIONS[name](true, table.argmax(axis=1))


def summarize(
    labels: ArrayLike, probabilities: ArrayLike, own_metric: str = "accuracy"
) -> dict[str, float]:
    """Every metric of a task, by name."""
    names = dict.fromkeys(["accuracy", own_metric, "worst_label_accuracy", "calibration_error"])
    return {name: measure(name, labels, probabilities) for name in names}


# Wide enough for a softmax that was computed in bfloat16.
_SUM_TOLERANCE = 0.01


def _label_ids(values: ArrayLike, name: str) -> NDArray[np.int64]:
    """One label id per row, shape (rows,)."""
    array = np.asarray(values)
    if array.ndim != 1 or array.size == 0:
        raise HardBenchError(
            f"The {name} have shape {array.shape}. Give one label id per row, for at least one row."
        )
    whole = array.dtype.kind in "biu" or (
        array.dtype.kind == "f" and np.isfinite(array).all() and (array % 1 == 0).all()
    )
    if not whole or (array < 0).any():
        raise HardBenchError(
            f"The {name} must be label ids: whole numbers from 0. Leave out unlabelled rows."
        )
    return array.astype(np.int64)


def _paired_ids(
    labels: ArrayLike, predictions: ArrayLike
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Labels and predictions as label ids of equal length."""
    true, predicted = _label_ids(labels, "labels"), _label_ids(predictions, "predictions")
    if len(true) != len(predicted):
        raise HardBenchError(
            f"There are {len(true)} labels and {len(predicted)} predictions. "
            "Give one of each per row."
        )
    return true, predicted


def _paired_probabilities(
    labels: ArrayLike, probabilities: ArrayLike
) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """Labels of shape (rows,), and probabilities of shape (rows, classes)."""
    true = _label_ids(labels, "labels")
    try:
        table = np.asarray(probabilities, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise HardBenchError("Give every row one probability per label, as numbers.") from error
    if table.ndim != 2 or len(table) != len(true) or table.shape[1] <= true.max():
        raise HardBenchError(
            f"The probabilities have shape {table.shape}, for {len(true)} rows with label ids up "
            f"to {true.max()}. Give every row one probability per label."
        )
    if not ((table >= 0).all() and (np.abs(table.sum(axis=1) - 1) <= _SUM_TOLERANCE).all()):
        raise HardBenchError(
            "Each row's probabilities must be at least 0 and add up to 1. "
            "If these are logits, apply a softmax first."
        )
    return true, table
