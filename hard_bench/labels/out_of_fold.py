"""A linear model's probabilities for rows that it was not fitted on."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.special import log_softmax, softmax
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize
from sklearn.utils.extmath import safe_sparse_dot

from hard_bench.progress import progress
from hard_bench.selection.per_label import Ints, rank_within_label

# (rows, features), dense or sparse, with rows of about unit length.
Matrix = Any

FOLDS = 5
_INVERSE_PENALTIES = (0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0, 300.0)
# The solver holds rows × labels numbers several times over, so a fit takes a sample past this.
_MOST_FITTED_CELLS = 50_000_000
_CELLS_AT_ONCE = 4_000_000
# With more, a regression takes gigabytes and many minutes, so each label's mean row stands in.
MOST_REGRESSED_LABELS = 200
_SHARPNESSES = np.geomspace(1, 256, 17)


@dataclass(frozen=True)
class _Linear:
    # (features, labels)
    weights: Matrix
    # Minus infinity for a label that the fit never saw.
    bias: NDArray[np.float64]

    def probabilities(self, features: Matrix) -> NDArray[np.float64]:
        products = safe_sparse_dot(features, self.weights, dense_output=True)
        return softmax(products + self.bias, axis=1)


@dataclass(frozen=True)
class OutOfFold:
    """The fold of each row that was learned from, and for each fold a model of the others."""

    folds: Ints
    models: list[_Linear]

    def probabilities(self, features: Matrix, folds: Ints) -> NDArray[np.float64]:
        found = np.empty((len(folds), len(self.models[0].bias)))
        for fold, model in enumerate(self.models):
            found[folds == fold] = model.probabilities(features[folds == fold])
        return found


def assign_folds(labels: Ints, groups: NDArray[np.uint64]) -> Ints:
    """Deals each label's groups round the folds. A group is a hash, so its order is a shuffle."""
    names, group_of_row = np.unique(groups, return_inverse=True)
    group_labels = np.full(len(names), labels.max())
    np.minimum.at(group_labels, group_of_row, labels)
    folds = np.empty(len(names), dtype=np.int64)
    folds[np.argsort(group_labels, kind="stable")] = np.arange(len(names)) % FOLDS
    return folds[group_of_row]


def out_of_fold(
    features: Matrix, labels: Ints, groups: NDArray[np.uint64], label_count: int
) -> OutOfFold:
    """Rows of one group stay in one fold. The first fold chooses the penalty for all."""
    folds, most = assign_folds(labels, groups), _MOST_FITTED_CELLS // label_count
    if label_count > MOST_REGRESSED_LABELS:
        return OutOfFold(folds, _centroid_models(features, labels, folds, label_count))

    def sample(among: NDArray[np.bool_]) -> tuple[Matrix, Ints]:
        rows = np.flatnonzero(among)
        rows = rows[np.argsort(groups[rows], kind="stable")]
        rows = rows[_even_sample(labels[rows], most)]
        return features[rows], labels[rows]

    strength, first = _best_fit(sample(folds != 0), sample(folds == 0), label_count)
    others = [
        _fit(_solver(strength), *sample(folds != fold), label_count)
        for fold in progress("Fitting folds", range(1, folds.max() + 1), unit="fold")
    ]
    return OutOfFold(folds, [first, *others])


def label_centroids(features: Matrix, labels: Ints, count: int, rows: Ints | None = None) -> Matrix:
    """(features, labels): each label's mean among `rows`, at unit length. Sparse stays sparse."""
    rows = np.arange(len(labels)) if rows is None else rows
    ones = np.ones(len(rows), np.float32)
    members = sparse.csr_matrix((ones, (labels[rows], rows)), (count, len(labels)))
    means = normalize(members @ features).T
    return means.tocsr() if sparse.issparse(means) else means


def _centroid_models(
    features: Matrix, labels: Ints, folds: Ints, label_count: int
) -> list[_Linear]:
    """For each fold, a softmax of the cosines to the labels' mean rows in the other folds.

    The first fold chooses how sharp the softmax is for all.
    """
    models = []
    for fold in progress("Fitting folds", range(folds.max() + 1), unit="fold"):
        rows = np.flatnonzero(folds != fold)
        with np.errstate(divide="ignore"):
            bias = np.log(np.bincount(labels[rows], minlength=label_count) + (not len(rows)))
        models.append(_Linear(label_centroids(features, labels, label_count, rows), bias))
    first = models[0]
    rows = np.flatnonzero((folds == 0) & np.isfinite(first.bias[labels]))
    rows = rows[:: len(rows) * label_count // _CELLS_AT_ONCE + 1]
    cosines = safe_sparse_dot(features[rows], first.weights, dense_output=True)

    def loss(sharpness: float) -> float:
        logs = log_softmax(sharpness * cosines + first.bias, axis=1)
        return -logs[np.arange(len(rows)), labels[rows]].sum()

    sharpness = np.float32(min(_SHARPNESSES, key=loss))
    return [_Linear(model.weights * sharpness, model.bias) for model in models]


def _even_sample(labels: Ints, most: int) -> Ints:
    """At most `most` positions: each label's first rows, in proportion, and no label left out."""
    if len(labels) <= most:
        return np.arange(len(labels))
    depth = rank_within_label(labels) / np.bincount(labels)[labels]
    return np.sort(np.lexsort((labels, depth))[:most])


def _solver(strength: float) -> LogisticRegression:
    return LogisticRegression(C=strength, max_iter=200, tol=2e-5, warm_start=True)


def _best_fit(
    fitted: tuple[Matrix, Ints], held_out: tuple[Matrix, Ints], label_count: int
) -> tuple[float, _Linear]:
    """Eases the penalty for as long as the held-out loss falls."""
    features, labels = held_out
    solver, tried = _solver(_INVERSE_PENALTIES[0]), []
    for strength in progress("Choosing the penalty", _INVERSE_PENALTIES, unit="fit"):
        model = _fit(solver.set_params(C=strength), *fitted, label_count)
        own = model.probabilities(features)[np.arange(len(labels)), labels]
        tried.append((-np.log(own + 1e-12).mean(), strength, model))
        if len(tried) > 1 and tried[-1][0] > tried[-2][0]:
            break
    return min(tried, key=lambda each: each[0])[1:]


def _fit(solver: LogisticRegression, features: Matrix, labels: Ints, label_count: int) -> _Linear:
    weights = np.zeros((features.shape[1], label_count), dtype=np.float32)
    seen = np.unique(labels)
    bias = np.full(label_count, -np.inf if len(seen) else 0.0)
    bias[seen] = 0
    if len(seen) > 1:
        with warnings.catch_warnings():
            # A fit that stops early still ranks well, and many labels are no mistake here.
            warnings.simplefilter("ignore", ConvergenceWarning)
            warnings.filterwarnings("ignore", "The number of unique classes")
            solver.fit(features, labels)
        # With two labels, scikit-learn has weights for the second alone.
        columns = seen[-len(solver.coef_) :]
        weights[:, columns], bias[columns] = solver.coef_.T, solver.intercept_
    return _Linear(weights, bias)
