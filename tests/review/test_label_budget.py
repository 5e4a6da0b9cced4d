import itertools
import math

import numpy as np
import pytest
from scipy.stats import binom

from hard_bench.review.summary import advice_text, advise, chance_of_picking_better


def test_the_chance_is_that_of_counting_every_outcome():
    accuracies = 0.85, 0.7, 0.8  # The label, the worse model and the better one.
    outcomes = [
        (
            math.prod(p if ok else 1 - p for p, ok in zip(accuracies, right, strict=True)),
            (right[2] == right[0]) - (right[1] == right[0]),
        )
        for right in itertools.product((False, True), repeat=3)
    ]
    expected = sum(
        math.prod(chance for chance, _ in rows)
        for rows in itertools.product(outcomes, repeat=4)
        if sum(lead for _, lead in rows) > 0
    )
    assert chance_of_picking_better(4, 0.85, 0.7, 0.1) == pytest.approx(expected)


@pytest.mark.parametrize("rows", [1, 2, 7, 500, 30_001])
@pytest.mark.parametrize("label_accuracy", [0.5, 0.9, 1])
def test_the_chance_is_scipys(rows, label_accuracy):
    # Models that are 80% and 82% accurate differ on 30.8% of the rows.
    counts, for_better = np.arange(rows + 1), (0.144 + label_accuracy * 0.02) / 0.308
    expected = binom.pmf(counts, rows, 0.308) @ binom.sf(counts // 2, counts, for_better)
    found = chance_of_picking_better(rows, label_accuracy, 0.8, 0.02)
    assert found == pytest.approx(expected, abs=1e-10)


def test_both_plans_do_as_well_in_simulation_as_is_said():
    advice, rng = advise(300, agreement=0.8**2 + 0.2**2), np.random.default_rng(0)
    for plan in (advice.single, advice.triple):
        shape = 4000, plan.rows
        label = rng.binomial(plan.reviewers, 0.8, shape) > plan.reviewers / 2
        worse, better = (((rng.random(shape) < p) == label).sum(axis=1) for p in (0.8, 0.82))
        assert plan.label_accuracy == pytest.approx(label.mean(), abs=0.005)
        assert plan.picks_better_model == pytest.approx(np.mean(better > worse), abs=0.025)


def test_more_rows_win_whatever_the_budget_and_the_reviewers():
    cases = itertools.product((3, 10, 99, 1000, 20_000), (None, 0.3, 0.6, 0.9, 1))
    assert all(advise(budget, alike).more_rows for budget, alike in cases)


def test_the_advice_says_what_it_does_not_cover_and_what_it_assumes():
    assert "does not carry over to cleaning" in advice_text(advise(90))
    assert "is assumed" in advice_text(advise(90))
    assert "is assumed" not in advice_text(advise(90, 0.9))
