from itertools import combinations, product

import numpy as np
import pytest

from hard_bench.report.breakdown import worsening


def test_rows_that_always_turn_wrong_are_counted_in_full():
    before = np.ones((4, 10), bool)
    after = before.copy()
    after[:, [2, 7, 9]] = False
    found = worsening(before, after)
    assert (found.at_least, found.noise, found.positions) == (0.3, 0, (2, 7, 9))
    assert worsening(after, before).at_least == 0


@pytest.mark.parametrize("seeds", [2, 3, 4, 5])
def test_the_noise_is_the_mean_over_every_way_of_mixing_the_seeds(seeds):
    rng = np.random.default_rng(seeds)
    before, after = rng.random((seeds, 80)) < 0.7, rng.random((seeds, 80)) < 0.5
    thresholds, mixed = np.arange(1, seeds + 1)[:, None], []
    for leaving, arriving in product(map(list, combinations(range(seeds), seeds // 2)), repeat=2):
        first, second = before.copy(), after.copy()
        first[leaving], second[arriving] = after[arriving], before[leaving]
        mixed.append((first.sum(axis=0) - second.sum(axis=0) >= thresholds).mean(axis=1))
    flagged = (before.sum(axis=0) - after.sum(axis=0) >= thresholds).mean(axis=1)
    found = worsening(before, after)
    assert found.noise == pytest.approx(np.mean(mixed, axis=0)[found.threshold - 1])
    assert found.at_least == pytest.approx((flagged - np.mean(mixed, axis=0)).max())


@pytest.mark.parametrize("worse", [0, 0.2])
def test_seed_noise_is_not_taken_for_harm(worse):
    rng = np.random.default_rng(0)
    chance = rng.beta(2, 1, 5000)
    lowered = np.where(np.arange(5000) < worse * 5000, chance / 10, chance)
    before, after = rng.random((3, 5000)) < chance, rng.random((3, 5000)) < lowered
    assert (before.sum(axis=0) > after.sum(axis=0)).mean() > worse + 0.15
    assert worse / 3 <= worsening(before, after).at_least <= worse + 0.015


def test_one_seed_shows_no_noise_and_gives_no_answer():
    assert worsening(np.ones((3, 5), bool), np.zeros((1, 5), bool)) is None
