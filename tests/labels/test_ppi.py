import warnings

import numpy as np
import pytest

from hard_bench.labels.error_rate import ppi_mean, ppi_rate


def bits(text):
    return [int(digit) for digit in text]


def test_the_known_answer():
    answers = bits("1110101101"), bits("1110111001"), [1] * 32 + [0] * 8
    found, padded = ppi_mean(*answers), ppi_rate(*answers)
    assert padded.value == found.value
    figures = found.value, found.low, found.high
    assert figures == pytest.approx((0.750256, 0.500349, 1.000164), abs=1e-6)


def test_a_rate_has_the_published_interval_in_a_large_sample():
    answers = bits("1110101101" * 100), bits("1110111001" * 100), ([1] * 32 + [0] * 8) * 100
    published, padded = ppi_mean(*answers), ppi_rate(*answers)
    assert (padded.low, padded.high) == pytest.approx((published.low, published.high), abs=1e-3)


@pytest.mark.parametrize("slope", [-1, 0.2, 1, 3])
def test_it_agrees_with_ppi_python(slope):
    with warnings.catch_warnings():  # Importing it turns every warning off.
        from ppi_py import ppi_mean_ci, ppi_mean_pointestimate
    rng = np.random.default_rng(0)
    people = rng.normal(size=30)
    answers = people, slope * people + rng.normal(0, 0.1, 30), slope * rng.normal(size=200)
    found = ppi_mean(*answers)
    assert found.value == pytest.approx(ppi_mean_pointestimate(*answers).item())
    assert [found.low, found.high] == pytest.approx(np.ravel(ppi_mean_ci(*answers, alpha=0.05)))


@pytest.mark.parametrize(("sample", "rate"), [(20, 0.03), (20, 0.3), (100, 0.1)])
def test_a_rate_is_covered_in_small_samples_though_the_model_is_biased(sample, rate):
    rng, hits = np.random.default_rng(0), 0
    for _ in range(400):
        wrong = rng.permutation(1000) < 1000 * rate
        flagged = rng.random(1000) < np.where(wrong, 0.9, 0.1)
        found = ppi_rate(wrong[:sample], flagged[:sample], flagged[sample:])
        assert 0 <= found.low <= found.value <= found.high <= 1
        hits += found.low <= rate <= found.high
    assert hits / 400 >= 0.94


def test_a_good_model_narrows_the_interval_and_a_constant_one_changes_nothing():
    wrong = np.arange(1000) % 4 == 0
    alone = ppi_rate(wrong[:60], wrong[:60], [])
    helped = ppi_rate(wrong[:60], wrong[:60], wrong[60:])
    assert helped.high - helped.low < 0.6 * (alone.high - alone.low)
    assert ppi_rate(wrong[:60], np.zeros(60), np.zeros(940)) == alone


def test_a_sample_without_errors_still_has_an_interval():
    assert ppi_rate([False] * 20, [False] * 20, [False] * 500).high > 0.15
