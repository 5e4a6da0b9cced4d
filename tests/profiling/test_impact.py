"""The Ability Impact Score: known values, and how often its intervals hold the truth."""

import numpy as np
import pytest
from scipy import stats

from hard_bench.profiling.impact import (
    impact,
    impact_difference,
    is_above_chance,
    mean_difference,
)

TRIALS = 600


def scoring(share, rows=200):
    return (np.arange(rows) < round(share * rows)).astype(float)


def masked(rng, original, scrambled):
    """That share of the rows is guessed, so it is the true impact."""
    rows = len(original)
    return np.where(rng.random(rows) < scrambled, rng.integers(2, size=rows), original)


def test_known_values():
    assert impact(scoring(0.8), scoring(0.65), 0.5).value == pytest.approx(0.5)
    assert impact(scoring(0.8), scoring(0.25), 0.25).value == pytest.approx(1)
    assert impact(scoring(0.6), scoring(0.7), 0.5).value == pytest.approx(-1)


def test_a_mask_that_changes_no_answer_still_has_an_interval():
    found = impact(scoring(1, 20), scoring(1, 20), 0.5)
    assert found.low < -0.1 and found.value == 0 and found.high > 0.1


def test_above_chance_means_clearly_above_every_baseline():
    assert is_above_chance(scoring(0.6), 0.5)
    assert not is_above_chance(scoring(0.55), 0.5)
    assert not is_above_chance(scoring(0.3), 0.5)
    assert not is_above_chance(scoring(0.7), 0.5, scoring(0.7))
    assert not is_above_chance([1.0], 0.5)


def test_on_many_rows_the_interval_is_students_also_among_several():
    values = np.random.default_rng(0).random(4000)
    for among, confidence in ((1, 0.95), (10, 0.995)):
        found, expected = mean_difference(values, among), stats.ttest_1samp(values, 0)
        assert (found.low, found.high) == pytest.approx(
            expected.confidence_interval(confidence), abs=2e-4
        )


@pytest.mark.parametrize(("accuracy", "truth"), [(0.8, 0.5), (0.65, 0.3), (0.9, 0.05), (0.75, 1)])
def test_the_interval_holds_the_true_impact_19_times_in_20(accuracy, truth):
    rng, held = np.random.default_rng(0), []
    for _ in range(TRIALS):
        original = (rng.random(200) < accuracy).astype(float)
        if is_above_chance(original, 0.5):
            found = impact(original, masked(rng, original, truth), 0.5)
            held.append(found.low <= truth <= found.high)
    assert 0.925 <= np.mean(held) <= 0.985


@pytest.mark.parametrize("paired", [False, True])
def test_the_interval_holds_the_true_difference_19_times_in_20(paired):
    rng, held = np.random.default_rng(0), []
    for _ in range(TRIALS):
        ease = rng.random((2, 300))
        hard, easy = (ease[0] < 0.78) * 1.0, (ease[int(not paired)] < 0.85) * 1.0
        seeds = rng.integers(2**32, size=2)  # Paired, the masks hit the same rows.
        first = hard, masked(np.random.default_rng(seeds[0]), hard, 0.6), 0.5
        second = easy, masked(np.random.default_rng(seeds[int(not paired)]), easy, 0.5), 0.5
        found = impact_difference(first, second, paired)
        held.append(found.low <= 0.1 <= found.high)
    assert 0.925 <= np.mean(held) <= 0.985
