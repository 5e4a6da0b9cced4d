import numpy as np
import pytest
from scipy import stats

from hard_bench.results.estimates import (
    LOSS,
    NUMBER,
    POINTS,
    SHARE,
    Estimate,
    Outcomes,
    difference,
    mean_of,
)

TRIALS = 300
# A true rate of 95% falls below this in one set of trials out of a thousand.
LEAST_HITS = stats.binom.ppf(0.001, TRIALS, 0.95)


def simulate(rng, rows, seeds, seed_spread=0.0):
    """Two sides that share each row's ease, and their true gap."""
    ease = rng.normal(size=rows)
    random, hard = (
        skill + ease + rng.normal(0, spread, (seeds, 1)) + rng.normal(size=(seeds, rows)) > 0
        for skill, spread in [(1.2, 0), (0.4, seed_spread)]
    )
    truth = stats.norm.cdf(1.2 / np.sqrt(2)) - stats.norm.cdf(0.4 / np.sqrt(2 + seed_spread**2))
    return random, hard, truth


def gap_of(random, hard, paired=True, **options):
    sides = (Outcomes(np.atleast_2d(side).astype(float), **options) for side in (random, hard))
    return difference(*sides, paired)


def holds(estimate, truth):
    return estimate.low <= truth <= estimate.high


@pytest.mark.parametrize("rows", [20, 800])
@pytest.mark.parametrize(("seeds", "seed_spread"), [(1, 0), (2, 0.3), (3, 0), (3, 0.3), (5, 0.3)])
def test_the_gaps_interval_covers_at_its_stated_rate(rows, seeds, seed_spread):
    rng, hits = np.random.default_rng(0), 0
    for _ in range(TRIALS):
        random, hard, truth = simulate(rng, rows, seeds, seed_spread)
        hits += holds(gap_of(random, hard, varies_with_seed=seeds > 1), truth)
    assert hits >= LEAST_HITS


@pytest.mark.parametrize("share", [0.03, 0.3, 0.9])
@pytest.mark.parametrize("rows", [20, 200])
def test_a_shares_interval_covers_at_its_stated_rate(rows, share):
    held = [holds(mean_of(Outcomes.fixed(np.arange(rows) < n)), share) for n in range(rows + 1)]
    assert stats.binom.pmf(np.arange(rows + 1), rows, share) @ held >= 0.945


def test_one_seed_gives_no_interval_and_no_verdict():
    random, hard, _ = simulate(np.random.default_rng(2), 5000, 2)
    assert gap_of(random, hard).exceeds_noise
    for alone in (gap_of(random, hard[0]), gap_of(random[0], hard, paired=False)):
        assert alone.value > 0.1 and (alone.low, alone.high) == (None, None)
        assert not alone.exceeds_noise and "(" not in str(alone)
    assert gap_of(random[0], hard[0], varies_with_seed=False).exceeds_noise


@pytest.mark.parametrize(("paired", "test"), [(True, stats.ttest_rel), (False, stats.ttest_ind)])
def test_on_many_rows_the_interval_is_the_t_tests(paired, test):
    random, hard, _ = simulate(np.random.default_rng(1), 2000, 3)
    expected = test(random.mean(0), hard.mean(0)).confidence_interval()
    gap = gap_of(random, hard, paired, varies_with_seed=False)
    assert (gap.low, gap.high) == pytest.approx(expected, abs=0.0005)
    assert gap.value == pytest.approx(random.mean() - hard.mean())


def test_on_many_rows_a_shares_interval_is_wilsons():
    expected = stats.binomtest(60, 200).proportion_ci(method="wilson")
    found = mean_of(Outcomes.fixed(np.arange(200) < 60))
    assert (found.low, found.high) == pytest.approx(tuple(expected), abs=0.001)


def test_when_seeds_are_all_that_varies_the_interval_is_students():
    accuracies = np.array([0.50, 0.55, 0.65])
    hard = np.arange(50_000) < 50_000 * accuracies[:, None]
    expected = stats.ttest_1samp(1 - accuracies, 0).confidence_interval()
    gap = gap_of(np.ones_like(hard), hard)
    assert (gap.low, gap.high) == pytest.approx(expected, abs=0.001)


def test_agreement_on_a_few_rows_is_not_certainty():
    def gap(random, hard):
        return gap_of(random, hard, varies_with_seed=False)

    same = gap([True] * 20, [True] * 20)
    assert same.low < -0.02 and same.high > 0.02
    assert not gap([True] * 2, [False] * 2).exceeds_noise
    assert gap([True] * 20, [False] * 20).exceeds_noise


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("paired", [True, False])
def test_a_difference_taken_the_other_way_is_its_mirror(seed, paired):
    random, hard, _ = simulate(np.random.default_rng(seed), 50, 2 + seed, 0.2)
    one, other = gap_of(random, hard[1:], paired), -gap_of(hard[1:], random, paired)
    assert (one.value, one.low, one.high) == pytest.approx((other.value, other.low, other.high))


def test_an_average_over_four_like_tasks_is_half_as_wide():
    sides = [Outcomes.fixed(each) for each in simulate(np.random.default_rng(4), 500, 1)[:2]]
    one, four = difference(*sides), difference(*([side] * 4 for side in sides))
    assert four.value == pytest.approx(one.value)
    assert four.high - four.low == pytest.approx((one.high - one.low) / 2, rel=0.05)


def test_a_mean_over_tasks_is_as_sure_as_its_deviation_over_seeds_says():
    """Each task's two seeds differ by 10 points, but the seeds' means by only 0.2."""
    rows, steady = np.arange(20_000), Outcomes(np.ones((2, 20_000)))
    shares = [(0.6, 0.7), (0.7, 0.6), (0.6, 0.7), (0.708, 0.6)]
    tasks = [Outcomes((rows < 20_000 * np.c_[own]).astype(float)) for own in map(list, shares)]
    found = difference([steady] * 4, tasks)
    expected = stats.ttest_1samp(1 - np.mean(shares, axis=0), 0).confidence_interval()
    assert (found.low, found.high) == pytest.approx(expected, abs=0.003)


def test_a_mean_over_tasks_covers_when_one_of_them_has_all_the_seeds_noise():
    rng, hits = np.random.default_rng(0), 0
    for _ in range(TRIALS):
        random, hard, truths = zip(*(simulate(rng, 300, 2, s) for s in (0.4, 0, 0)), strict=True)
        found = difference(*([Outcomes(each * 1.0) for each in side] for side in (random, hard)))
        hits += holds(found, np.mean(truths))
    assert hits >= LEAST_HITS


# The rows' noise alone needs a width of 0.2.
@pytest.mark.parametrize(("seed_spread", "widest"), [(0, 0.25), (0.05, 0.46)])
def test_the_interval_of_a_gap_in_loss_covers_the_truth(seed_spread, widest):
    rng, covered, widths = np.random.default_rng(0), [], []
    for _ in range(TRIALS):
        rows = rng.lognormal(0, 0.5, 60)
        random, hard = (
            rows * (rng.normal(mean, 0.2, 60) + rng.normal(0, 0.1, (3, 60)))
            + rng.normal(0, seed_spread, (3, 1))
            for mean in (1, 1.1)
        )
        gap = gap_of(hard, random, unit=LOSS)
        widths.append(gap.high - gap.low)
        covered.append(holds(gap, 0.1 * np.exp(0.5**2 / 2)))
    assert sum(covered) >= LEAST_HITS and np.median(widths) < widest


def test_an_interval_that_only_just_leaves_out_zero_does_not_read_as_reaching_it():
    gap = Estimate(-0.025, -0.0497, -0.0003, POINTS)
    assert (str(gap), str(-gap)) == ("-2.5 (-5.0, -0.03)", "+2.5 (+0.03, +5.0)")
    assert str(Estimate(-0.025, -0.0503, 0.0003, POINTS)) == "-2.5 (-5.0, +0.0)"


def test_numbers_have_no_negative_zero_and_no_needless_exponent():
    assert [POINTS.text(each) for each in (-0.0001, -0.25, None)] == ["+0.0", "-25.0", "–"]
    assert [NUMBER.text(each) for each in (999.7, 12345.6, 0.25)] == ["1,000", "12,346", "0.25"]
    assert (SHARE.text(0.0812), LOSS.of_differences.text(0.25)) == ("8.1", "+0.250")
