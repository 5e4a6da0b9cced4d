import numpy as np
import pytest

from hard_bench.results.estimates import Outcomes, difference
from hard_bench.results.ranks import intervals_over_tasks, rank_intervals, win_rate_intervals

MODELS = 5
TRUE_RANKS = np.arange(MODELS, 0, -1)


def over_rows(correct, intervals=rank_intervals, varies=None):
    """`correct[task][model]` has shape (seeds, rows)."""
    models = zip(*correct, strict=True)
    return intervals(
        [
            [
                Outcomes(c * 1.0, varies_with_seed=len(c) > 1 if varies is None else varies)
                for c in own
            ]
            for own in models
        ]
    )


def coverage(found):
    """The share of intervals that hold the true rank."""
    bounds = np.array(list(found))
    held = (bounds[..., 0] <= TRUE_RANKS) & (bounds[..., 1] >= TRUE_RANKS)
    # Only the two ends can be wrong about every other model, so they are the hard case.
    return held[..., [0, -1]].mean()


def simulated(step, luck, rng):
    accuracy = (
        0.6 + step * np.arange(MODELS)[:, None, None] + rng.normal(0, luck, (2, MODELS, 3, 1))
    )
    return rng.random((2, MODELS, 3, 200)) < accuracy


@pytest.mark.parametrize("luck", [0, 0.06])
@pytest.mark.parametrize("intervals", [rank_intervals, win_rate_intervals])
def test_near_ties_are_covered_over_rows_and_seeds(intervals, luck):
    rng = np.random.default_rng(0)
    assert coverage(over_rows(simulated(1e-4, luck, rng), intervals) for _ in range(100)) >= 0.94


def test_near_ties_are_covered_over_tasks():
    rng = np.random.default_rng(0)
    tables = 1e-4 * np.arange(MODELS) + rng.normal(size=(200, 4, MODELS))
    assert coverage(map(intervals_over_tasks, tables)) >= 0.94


def test_models_that_are_far_apart_get_one_rank_each():
    rng, exact = np.random.default_rng(0), [(rank, rank) for rank in TRUE_RANKS]
    assert over_rows(simulated(0.09, 0, rng), varies=False) == exact
    assert intervals_over_tasks(np.arange(MODELS) + rng.normal(0, 0.1, (8, MODELS))) == exact


def test_shared_rows_tell_apart_two_models_that_other_rows_would_not():
    worse = np.arange(400)[None] < 200
    better = np.arange(400)[None] < 215
    assert over_rows([[worse, better]]) == [(2, 2), (1, 1)]
    assert over_rows([[worse, better[:, ::-1]]]) == [(1, 2), (1, 2)]


def test_seeds_that_disagree_widen_the_interval():
    rows = np.arange(5000)
    steady, erratic = (rows < 5000 * np.c_[shares] for shares in ([0.6] * 3, [0.5, 0.7, 0.9]))
    assert over_rows([[steady, erratic]]) == [(1, 2), (1, 2)]
    assert over_rows([[steady, erratic]], varies=False) == [(2, 2), (1, 1)]


def test_equal_models_share_their_ranks():
    same = np.ones((1, 10), dtype=bool)
    for found in (over_rows([[same, same]]), intervals_over_tasks(np.ones((3, 2)))):
        assert found == [(1, 2), (1, 2)]


@pytest.mark.parametrize("seed", range(5))
def test_a_twin_changes_no_interval_against_the_other_models(seed):
    scores = np.array([90, 60, 30]) + np.random.default_rng(seed).normal(size=(4, 3))
    assert intervals_over_tasks(scores[:, [0, 0, 1, 2]]) == [(1, 2), (1, 2), (3, 3), (4, 4)]


@pytest.mark.parametrize("unit", [1, 0.01])
def test_rounded_scores_that_happen_to_differ_alike_prove_no_lead(unit):
    assert intervals_over_tasks(unit * np.array([[90.0, 89], [80, 79]])) == [(1, 2), (1, 2)]


@pytest.mark.parametrize("seed", range(20))
def test_among_three_a_method_could_be_first_unless_the_usual_interval_rules_it_out(seed):
    rng = np.random.default_rng(seed)
    methods = [Outcomes((rng.random((3, 300)) < share) * 1.0) for share in (0.7, 0.66, 0.62)]
    beaten = [any(difference(other, own).side_of(0) > 0 for other in methods) for own in methods]
    assert [best > 1 for best, _ in rank_intervals([[each] for each in methods])] == beaten


def test_a_method_with_one_seed_could_hold_any_rank():
    rows = np.arange(400)
    correct = [rows < 400 * np.c_[shares] for shares in ([0.9, 0.9], [0.5, 0.5], [0.1])]
    assert over_rows([correct], varies=True) == [(1, 2), (2, 3), (1, 3)]
