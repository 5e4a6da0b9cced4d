"""Probes: quick linear learners that show, on held-out training rows, what a split does to models.

They read the judges' networks at several depths, which gives weak and strong learners for no more
encoding. A judge's last layer alone would understate the gap, as the rows have its approval.
"""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from sklearn.linear_model import RidgeClassifier

from hard_bench.labels.judges import Floats, Groups, SampledJudge, held_out_rows
from hard_bench.labels.out_of_fold import Matrix
from hard_bench.metrics import mean_over_labels
from hard_bench.selection.per_label import Ints, rank_within_label

# Large draws vary little, and each takes more rows through the networks.
_MOST_DRAWS, _MOST_DRAWN_ROWS = 3, 1600
_LEAST_TAU = 0.6
# The share of their lead over chance that the probes must keep.
_LEAST_LEAD = 1 / 3
_HASHED_TERMS = 1024


@dataclass(frozen=True)
class Outcome:
    """What the probes make of one split, beside random rows."""

    # Their mean loss of accuracy, in points.
    gap: float
    # Kendall's τ over the pairs of probes that random rows tell apart, or None if there are none.
    tau: float | None
    # Whether they keep their order, and stay well above chance.
    ranks_rightly: bool


class Probes:
    """Ridge classifiers on the predictor's features, and on each depth of each judge's."""

    def __init__(
        self, models: Sequence[SampledJudge], labels: Ints, groups: Groups, k: int
    ) -> None:
        """The first of `models` is the predictor. Check `can_tell` before anything else."""
        self._models, self._labels = models, labels
        self.held_out, self.can_tell = held_out_rows(labels, groups), False
        if len(models) < 2 or not len(self.held_out):
            return
        # A label that is too rare to be tested would only draw wrong guesses.
        tested, counts = np.unique(labels[self.held_out], return_counts=True)
        self._is_free = ~np.isin(groups, groups[self.held_out]) & np.isin(labels, tested)
        self._chance = 1 / len(tested)
        self._tests = self._features(self.held_out)
        # Two standard errors of a mean accuracy over labels, at most.
        self._noise = np.sqrt(np.sum(1 / counts)) / len(counts)
        # A group is a hash, so this is a shuffle, and one that starts with rows already encoded.
        shuffled = np.unique(groups, return_index=True)[1]
        draws = self._random_draws(shuffled[self._is_free[shuffled]], k)
        self._control = np.mean([self._accuracies(rows) for rows in draws], axis=0)
        self.skilled = self._control > self._chance + self._noise
        self.can_tell = bool(self.skilled[1:].any())

    def outcome(self, rows: Ints) -> Outcome:
        """A probe that is at chance from random rows only has to stay near it."""
        found = self._accuracies(rows[self._is_free[rows]])
        # The rows are chosen to mislead the predictor, so its own probe may fall below chance.
        is_learned = (found > self._chance - self._noise * ~self.skilled)[1:].all()
        # Learners that are all pressed to chance have no order, whatever luck gives the probes.
        leads = (np.array([found, self._control]) - self._chance)[:, 1:] @ self.skilled[1:]
        is_learned &= leads[0] >= _LEAST_LEAD * leads[1]
        found, control = found[self.skilled], self._control[self.skilled]
        is_better = control[:, None] > control + self._noise
        signs = np.sign(found[:, None] - found)[is_better]
        tau = round(float(signs.mean()), 2) if len(signs) else None
        is_in_order = tau is None or tau >= _LEAST_TAU
        gap = round(100 * float(np.mean(control - found)), 1)
        return Outcome(gap, tau, bool(is_learned and is_in_order))

    def _random_draws(self, shuffled: Ints, k: int) -> list[Ints]:
        """Each has about as many rows as a split keeps, once it has lost the held-out ones."""
        labels, size = self._labels[shuffled], max(round(k * self._is_free.mean()), 1)
        ranks, counts = rank_within_label(labels), np.bincount(labels)[labels]
        draws = int(np.clip(_MOST_DRAWN_ROWS * self._chance // size, 1, _MOST_DRAWS))
        return [shuffled[(ranks - draw * size) % counts < size] for draw in range(draws)]

    def _features(self, rows: Ints) -> list[Matrix]:
        return [_dense(each) for model in self._models for each in model.depths(rows)]

    def _accuracies(self, rows: Ints) -> Floats:
        """Each probe's mean accuracy over labels, after it has learned from `rows`."""
        labels, truth = self._labels[rows], self._labels[self.held_out]
        if len(np.unique(labels)) < 2:
            return np.full(len(self._tests), self._chance)
        found = []
        for features, test in zip(self._features(rows), self._tests, strict=True):
            # Rows have about unit length, so this is a feature's mean sum of squares.
            probe = RidgeClassifier(len(rows) / features.shape[1], class_weight="balanced")
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "The number of unique classes")
                guesses = probe.fit(features, labels).predict(test)
            found.append(mean_over_labels(truth, guesses == truth))
        return np.array(found)


def _dense(features: Matrix) -> Matrix:
    """TF-IDF's many terms share a few columns, with random signs, which keeps a fit quick."""
    if not sparse.issparse(features):
        return features
    terms = np.arange(features.shape[1])
    signs = np.random.default_rng(0).choice(np.array([-1, 1], np.float32), len(terms))
    return (features @ sparse.csr_matrix((signs, (terms, terms % _HASHED_TERMS)))).toarray()
