import numpy as np
import pytest
from cleanlab.filter import find_label_issues
from scipy import sparse
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.neighbors import NearestCentroid
from sklearn.preprocessing import normalize

from hard_bench.labels import out_of_fold as folding
from hard_bench.labels.suspects import find_suspects
from hard_bench.metrics import mean_over_labels
from hard_bench.records.judgements import Suspects


def noisy(seed, kinds, size=400):
    """Probabilities that know the true labels fairly well, and labels of which some are wrong."""
    rng = np.random.default_rng(seed)
    truth = rng.integers(0, kinds, size)
    labels = np.where(rng.random(size) < 0.15, rng.integers(0, kinds, size), truth)
    return softmax(rng.normal(size=(size, kinds)) + 2.5 * np.eye(kinds)[truth], axis=1), labels


def suspects(probabilities, labels, judged=None):
    judged = np.ones(probabilities.shape[1], dtype=bool) if judged is None else np.array(judged)
    return Suspects(None, *find_suspects(probabilities.__getitem__, labels, judged))


@pytest.fixture(autouse=True)
def _several_batches(monkeypatch):
    monkeypatch.setattr("hard_bench.labels.judges._ROWS_AT_ONCE", 150)


def groups_of(rng, size):
    return rng.integers(0, 2**63, size).astype(np.uint64)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("kinds", [2, 5])
def test_as_many_are_flagged_as_cleanlab_counts_and_they_are_the_most_suspicious(seed, kinds):
    probabilities, labels = noisy(seed, kinds)
    found = suspects(probabilities, labels)
    theirs = find_label_issues(labels, probabilities, filter_by="confident_learning", n_jobs=1)
    assert found.flagged.sum() == theirs.sum() > 0
    assert found.suspicion[found.flagged].min() >= found.suspicion[~found.flagged].max()
    assert mean_over_labels(labels, found.guess == labels) == pytest.approx(
        balanced_accuracy_score(labels, probabilities.argmax(1))
    )


def test_suspicion_weighs_the_label_against_its_likeliest_rival():
    found = suspects(np.array([[0.1, 0.6, 0.3], [0.2, 0.6, 0.2], [0, 0, 1]]), np.array([0, 1, 2]))
    assert found.suspicion == pytest.approx([6 / 7, 1 / 4, 0])
    assert found.guess_probability == pytest.approx([0.6, 0.6, 1])


def test_a_rare_label_keeps_half_of_its_rows_and_an_unjudged_one_all():
    labels = np.repeat([0, 1], [94, 6])
    probabilities = np.tile([0.94, 0.06], (100, 1))
    assert suspects(probabilities, labels).flagged.sum() == 3
    assert not suspects(probabilities, labels, [True, False]).flagged.any()


@pytest.mark.parametrize("kinds", [2, 4])
def test_probabilities_equal_scikit_learns_cross_validation(kinds, monkeypatch):
    monkeypatch.setattr(folding, "_INVERSE_PENALTIES", (3.0,))
    features, labels = noisy(0, kinds)
    found = folding.out_of_fold(features, labels, groups_of(np.random.default_rng(0), 400), kinds)
    folds, model = PredefinedSplit(found.folds), LogisticRegression(C=3, tol=1e-8)
    expected = cross_val_predict(model, features, labels, cv=folds, method="predict_proba")
    assert found.probabilities(features, found.folds) == pytest.approx(expected, abs=2e-3)


@pytest.mark.parametrize("seed", range(5))
def test_folds_keep_groups_whole_whatever_the_order_of_the_rows(seed):
    rng = np.random.default_rng(seed)
    groups, labels = rng.choice(groups_of(rng, 60), 200), rng.integers(0, 3, 200)
    folds, order = folding.assign_folds(labels, groups), rng.permutation(200)
    assert len(set(zip(groups, folds, strict=True))) == len(set(groups))
    assert np.array_equal(folding.assign_folds(labels[order], groups[order]), folds[order])
    alone = folding.assign_folds(labels, groups_of(rng, 200))
    assert all(np.ptp(np.bincount(alone[labels == label])) <= 1 for label in range(3))


@pytest.mark.filterwarnings("ignore:.*(zero standard deviation|unique classes)")
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix])
def test_with_many_labels_rows_are_ranked_by_the_other_folds_mean_rows(form):
    rng, kinds = np.random.default_rng(0), folding.MOST_REGRESSED_LABELS + 1
    # The last label has no rows.
    truth = np.repeat(np.arange(kinds - 1), 10)
    features = normalize(rng.normal(size=(kinds, 64))[truth] + rng.normal(size=(len(truth), 64)))
    labels, swapped = truth.copy(), np.arange(0, len(truth), 50)
    labels[swapped] = np.roll(truth[swapped], 1)
    found = folding.out_of_fold(form(features), labels, groups_of(rng, len(labels)), kinds)
    probabilities = found.probabilities(form(features), found.folds)
    for fold in range(folding.FOLDS):
        held = found.folds == fold
        means = NearestCentroid().fit(features[~held], labels[~held]).centroids_
        nearest = (features[held] @ normalize(means).T).argmax(1)
        assert np.array_equal(probabilities[held].argmax(1), nearest)
    assert not probabilities[:, -1].any()
    flagged = suspects(probabilities, labels, np.arange(kinds) < kinds - 1).flagged
    assert flagged[swapped].mean() > 0.8 and flagged.sum() < 1.5 * len(swapped)


def test_a_sampled_fit_still_sees_every_label(monkeypatch):
    monkeypatch.setattr(folding, "_MOST_FITTED_CELLS", 3 * 60)
    labels = np.repeat([0, 1, 2], [500, 495, 5])
    groups = groups_of(np.random.default_rng(0), 1000)
    found = folding.out_of_fold(np.eye(3)[labels], labels, groups, 3)
    assert np.array_equal(found.probabilities(np.eye(3)[labels], found.folds).argmax(1), labels)
