"""Calibration, selective and worst-case accuracy, efficiency, and the spread over prompts."""

import json
from dataclasses import asdict
from datetime import UTC, datetime
from statistics import stdev

import calibration as peer
import numpy as np
import pytest
from scipy import stats
from simulated_runs import answers, comparisons_of, coverage, make_run, wording_coverage
from sklearn.calibration import calibration_curve

from hard_bench.results.confidence import calibration, selective_accuracy
from hard_bench.results.tables import as_json
from hard_bench.results.variations import Effect, by_prompt, prompt_spread, worst_case
from hard_bench.selection import HARDEST, RANDOM

TRIALS = 80
# A true rate of 95% falls below this in one set of trials out of a thousand.
LEAST_RATE = stats.binom.ppf(0.001, TRIALS, 0.95) / TRIALS


def compared(*runs):
    (comparison,) = comparisons_of(runs)
    return comparison


def error_of(comparison):
    return calibration(comparison)[0][HARDEST]


def selective(comparison):
    return [each[HARDEST] for each in selective_accuracy(comparison)]


def noisy(rows, seed=0):
    rng = np.random.default_rng(seed)
    confidence = rng.uniform(0.5, 1, rows)
    return answers(rng.random(rows) < confidence - 0.1, confidence)


def test_the_known_answer():
    correct = [digit == "1" for digit in "01001011011101111011"]
    comparison = compared(make_run("loss", answers(correct, 0.51 + 0.025 * np.arange(20))))
    assert error_of(comparison).value == pytest.approx(0.2395)
    top, area, curve = selective(comparison)
    assert (top.value, area.value) == pytest.approx((2 / 3, 0.777407), abs=1e-6)
    assert curve[-1] == (1, 13 / 20)


@pytest.mark.parametrize("rows", [10, 37, 250, 1503])
def test_the_figures_are_uncertainty_calibrations(rows):
    seeds = [noisy(rows, seed) for seed in range(2)]
    comparison = compared(*(make_run("loss", part, seed=n) for n, part in enumerate(seeds)))
    errors = [peer.get_ece_em(part.probabilities, part.labels, num_bins=10) for part in seeds]
    assert error_of(comparison).value == pytest.approx(np.mean(errors))
    theirs = [peer.get_selective_stats(p.probabilities.max(1), p.correct) for p in seeds]
    top, area, _ = selective(comparison)
    assert [area.value, top.value] == pytest.approx(np.mean(theirs, axis=0))


def test_the_bins_are_scikit_learns():
    part = noisy(500)
    bins = calibration(compared(make_run("loss", part)))[1][HARDEST]
    curve = calibration_curve(
        part.correct, part.probabilities.max(1), n_bins=10, strategy="quantile"
    )
    for found, accuracy, confidence in zip(bins, *curve, strict=True):
        assert found == pytest.approx((confidence, accuracy))


def test_rows_of_equal_confidence_have_no_order():
    for correct in ([True] * 15 + [False] * 5, [False] * 5 + [True] * 15):
        comparison = compared(make_run("loss", answers(correct)))
        top, area, _ = selective(comparison)
        assert (top.value, area.value) == pytest.approx((0.75, 0.75))
        assert len(calibration(comparison)[1][HARDEST]) == 1


@pytest.mark.parametrize("rows", [1, 2, 30])
def test_a_few_right_and_certain_answers_are_not_certainty(rows):
    sure = answers([True] * rows, 1.0)
    comparison = compared(
        *(make_run(side, sure, {"case": sure}, method="harness") for side in ("random", "loss"))
    )
    views = calibration(comparison), selective_accuracy(comparison)
    views += (worst_case(comparison, "robustness"),)
    assert error_of(comparison).high > 0.05 and selective(comparison)[0].low < 0.95
    assert views[2][HARDEST].accuracy.gap.low < 0 < views[2][HARDEST].accuracy.gap.high
    json.dumps(as_json(views), allow_nan=False)


@pytest.mark.parametrize("case", [(60, 1, 0, 1), (150, 3, 0.2, 2)])
def test_the_intervals_cover_at_their_stated_rate(case):
    assert np.min(list(coverage(*case, TRIALS).values())) >= LEAST_RATE


def test_the_gap_over_wordings_covers_at_its_stated_rate():
    assert wording_coverage(300, 3, 0.2, TRIALS) >= LEAST_RATE


def test_a_real_difference_in_calibration_exceeds_noise():
    part = noisy(2000)
    bold = answers(part.correct, 0.99)
    runs = [
        make_run(*side, seed=seed) for side in (("random", part), ("loss", bold)) for seed in (0, 1)
    ]
    errors, _ = calibration(compared(*runs))
    assert errors[HARDEST].gap.high < -0.15 and errors[RANDOM].low > 0.05
    assert not error_of(compared(*runs[::2])).gap.has_interval


def test_a_method_that_learns_nothing_has_no_gap_in_calibration():
    runs = (make_run(split, noisy(50), method="zero-shot") for split in ("random", "loss"))
    assert error_of(compared(*runs)).gap is None


def test_a_row_counts_only_if_it_and_all_its_variants_are_right():
    original = answers([1, 1, 1, 0, 1], rows=[50, 10, 20, 30, 40])
    variants = {
        "typos": answers([1, 0, 1], rows=[30, 10, 20]),
        "case": answers([0, 0], rows=[10, 50]),
        "gender": None,
    }
    comparison = compared(make_run("loss", original, variants))
    robust = worst_case(comparison, "robustness")[HARDEST]
    assert (robust.original, robust.accuracy.value, robust.drop.value) == (0.8, 0.4, 0.4)
    effects = [(e.name, e.changed, e.before, e.after, e.drop.value) for e in robust.variants]
    assert effects == [("typos", 3, 2 / 3, 2 / 3, 0), ("case", 2, 1, 0, 1)]
    fair = worst_case(comparison, "fairness")[HARDEST]
    assert (fair.accuracy.value, fair.variants) == (0.8, [Effect("gender", 0)])


def test_runs_without_the_newest_variants_are_left_out():
    right, wrong = answers([1, 1]), answers([0, 0])
    old = {"date": datetime(2020, 1, 1, tzinfo=UTC)}
    comparison = compared(
        make_run("loss", right, {"case": right}, version=2),
        make_run("loss", wrong, seed=1),
        make_run("random", right, {"case": wrong}, record=old),
    )
    (found,) = worst_case(comparison, "robustness").values()
    assert (found.seeds, found.original, found.accuracy.gap) == (1, 1, None)
    assert worst_case(comparison, "fairness") == {}


def asked(selection, right, wording, seed=0, prompt=None, shots=4):
    settings = {"prompt": prompt or f"p{wording}", "num_fewshot": shots}
    spec = {"method": "harness", "seed": seed, "settings": settings}
    part = answers(np.arange(10) < right)
    return make_run(selection, part, record={"details": {"wording": wording}}, **spec)


def test_the_spread_over_wordings_and_over_seeds():
    runs = [asked("loss", 2, 1), asked("loss", 4, 1, seed=1), asked("loss", 5, 2)]
    runs += [asked("loss", 9, 3), asked("random", 8, 1), asked("random", 6, 2)]
    runs += [asked("loss", 1, 1, shots=2)]
    two, four = map(prompt_spread, by_prompt(comparisons_of(runs)))
    loss, alone = four.selections[HARDEST], two.selections[HARDEST]
    assert four.wordings == ("1", "2", "3") and list(four.selections) == [RANDOM, HARDEST]
    expected = [3, 0.3, 0.9, stdev([0.3, 0.5, 0.9])]
    assert list(asdict(loss.over_wordings).values()) == pytest.approx(expected)
    assert (loss.over_seeds.least, loss.over_seeds.most) == (0.2, 0.4)
    assert loss.gap.value == pytest.approx((0.5 + 0.1) / 2)
    assert alone.over_wordings is alone.over_seeds is alone.gap is None


def test_a_users_prompt_is_a_wording_of_its_own():
    runs = [asked("loss", 2, 1), asked("loss", 3, 1, prompt="mine"), asked("loss", 4, 2)]
    assert prompt_spread(comparisons_of(runs)).wordings == ("2", "mine", "p1")
