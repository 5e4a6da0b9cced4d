import numpy as np
import pytest
from scipy.optimize import curve_fit

from hard_bench.errors import HardBenchError
from hard_bench.leaderboard.task_training import fit_task_training

SIZE, NEWER = np.linspace(20, 24, 16), np.arange(16) % 2


def law(_, slope, onset, advantage):
    return 0.25 + slope * np.maximum(SIZE - onset, 0) + advantage * NEWER


@pytest.mark.parametrize("onset", [17, 20, 21.37, 23])
def test_exact_scores_give_back_what_made_them(onset):
    fit = fit_task_training(law(None, 0.1, onset, 0.07), 10**SIZE, NEWER, 0.25)
    assert fit.value == pytest.approx(0.07, abs=1e-4)


def test_it_agrees_with_the_least_squares_of_scipy():
    accuracy = law(None, 0.15, 21.5, 0.07) + np.random.default_rng(0).normal(0, 0.02, 16)
    expected, covariance = curve_fit(law, SIZE, accuracy, p0=(0.15, 21.5, 0.07))
    fit = fit_task_training(accuracy, 10**SIZE, NEWER, 0.25)
    assert fit.value == pytest.approx(expected[2], abs=1e-4)
    assert fit.high - fit.low == pytest.approx(2 * 2.16 * covariance[2, 2] ** 0.5, rel=0.15)


def test_the_interval_covers_at_its_stated_rate():
    noise = np.random.default_rng(0).normal(0, 0.03, (400, 16))
    fits = [fit_task_training(a, 10**SIZE, NEWER, 0.25) for a in law(None, 0.1, 22, 0.07) + noise]
    assert 0.92 <= np.mean([fit.low <= 0.07 <= fit.high for fit in fits]) <= 0.98


def test_too_few_models_or_age_that_is_only_size_are_refused():
    with pytest.raises(HardBenchError, match="has 3 and 4"):
        fit_task_training(np.ones(7), 10 ** SIZE[:7], NEWER[:7], 0.25)
    with pytest.raises(HardBenchError, match="do not overlap"):
        fit_task_training(np.ones(16), 10**SIZE, SIZE > 22, 0.25)
