import itertools

import numpy as np
import pytest
from scipy.stats import friedmanchisquare, kendalltau, rankdata

from hard_bench.leaderboard.dynascore import exchange_rates
from hard_bench.leaderboard.sensitivity import sensitivity_to_noise, sensitivity_to_weak_models
from hard_bench.leaderboard.standings import rank_agreement
from hard_bench.results.boards import Board, Entry
from hard_bench.results.ranks import diversity, kendall_tau, places, ranks, win_rates
from hard_bench.results.tables import as_json

# Four tasks and ten models, the best first.
TABLE = np.array(
    [
        [91.2, 84.5, 88.1, 79.9, 82.4, 71.3, 76.8, 69.5, 73.1, 60.2],
        [70.4, 78.9, 66.3, 72.7, 61.5, 69.8, 58.2, 64.6, 52.9, 55.1],
        [55.3, 49.8, 57.6, 52.1, 50.9, 54.4, 47.2, 45.5, 48.7, 44.0],
        [80.6, 83.2, 77.5, 81.9, 85.3, 74.1, 79.4, 72.8, 70.7, 76.0],
    ]
)


def plain_win_rates(scores):
    models = range(scores.shape[1])
    return np.array(
        [
            np.mean([(t[a] > t[b]) + (t[a] == t[b]) / 2 for t in scores for b in models if b != a])
            for a in models
        ]
    )


def distances(before, after):
    before, after = (rankdata(-np.round(each, 9)) for each in (before, after))
    tau = 1 if (before == after).all() else np.nan_to_num(kendalltau(before, after).statistic)
    return (1 - tau) / 2, np.abs(before - after).max() / (len(before) - 1)


def test_a_win_rate_counts_a_tie_as_half():
    assert win_rates(np.array([[3, 2, 2], [1, 2, 3]])).tolist() == [0.5, 0.375, 0.625]
    scores = np.random.default_rng(0).integers(0, 4, (5, 7))
    assert win_rates(scores) == pytest.approx(plain_win_rates(scores))


def test_means_that_are_equal_on_paper_tie():
    assert places([0.1 + 0.2, 0.3, 0.2]) == [1, 1, 3]


def test_diversity_is_0_for_equal_rankings_and_1_for_reversed_ones():
    assert diversity(np.array([[1, 2, 3, 4], [10, 20, 30, 40]])) == 0
    assert diversity(np.array([[1, 2, 3, 4], [4, 3, 2, 1]])) == 1
    assert diversity(np.array([[1, 1, 3], [5, 5, 9]])) == diversity(np.ones((2, 3))) == 0


@pytest.mark.parametrize("scores", [TABLE, TABLE.round(-1)], ids=["no ties", "ties"])
def test_diversity_agrees_with_the_statistic_of_friedman(scores):
    tasks, models = scores.shape
    concordance = friedmanchisquare(*scores.T).statistic / (tasks * (models - 1))
    assert diversity(scores) == pytest.approx(1 - concordance)


def test_tau_agrees_with_scipy_with_ties():
    first, *others = ranks(np.random.default_rng(0).integers(0, 4, (20, 8)))
    expected = [kendalltau(first, other).statistic for other in others]
    assert kendall_tau(first, np.array(others)) == pytest.approx(expected)


def test_the_figures_match_or_pass_those_of_benchbench():
    # What benchbench 1.0.1 gives for this table. It needs too much to be installed for a test.
    assert diversity(TABLE) == pytest.approx(0.330303, abs=1e-6)
    noise, weak = sensitivity_to_noise(TABLE), sensitivity_to_weak_models(TABLE, leaders=4)
    assert noise.disorder >= 0.2 and noise.largest_move >= 0.4444
    assert weak.disorder >= 0.0917 and weak.largest_move >= 0.1666


@pytest.mark.parametrize("seed", range(4))
def test_the_search_over_label_noise_finds_what_brute_force_does(seed):
    scores = np.random.default_rng(seed).random((3, 6))
    levels = np.concatenate([np.geomspace(0.01, 1, 25), np.linspace(0.01, 1, 25)])
    weights = np.array(list(itertools.product(levels, repeat=3)))
    orders = np.unique((weights @ scores).argsort(axis=1), axis=0).argsort(axis=1)
    expected = np.max([distances(scores.mean(axis=0), order) for order in orders], axis=0)
    found = sensitivity_to_noise(scores)
    assert (found.disorder, found.largest_move) == pytest.approx(tuple(expected))
    assert min(found.change) >= 0.01
    assert distances(scores.mean(axis=0), found.change @ scores)[0] == pytest.approx(found.disorder)


@pytest.mark.parametrize(("seed", "models"), [(0, 7), (1, 8), (2, 19), (3, 19), (4, 19)])
def test_the_search_over_weak_models_finds_what_brute_force_does(seed, models):
    scores = np.random.default_rng(seed).integers(0, 30, (5, models)).astype(float)
    top, rest = np.split(np.argsort(-plain_win_rates(scores).round(9), kind="stable"), [5])
    wins = np.array([[plain_win_rates(scores[:, [a, b]])[0] for a in top] for b in range(models)])
    alone = wins[top].sum(axis=0)
    totals = alone + np.array(list(itertools.product((0, 1), repeat=len(rest)))) @ wins[rest]
    orders = np.unique(rankdata(totals.round(9), axis=1), axis=0)
    expected = np.max([distances(alone, order) for order in orders], axis=0)
    found = sensitivity_to_weak_models(scores, leaders=5)
    assert (found.disorder, found.largest_move) == pytest.approx(tuple(expected))
    shown = [*top, *(model for model in rest if found.change[model])]
    after = plain_win_rates(scores[:, shown])[:5]
    assert distances(alone, after)[0] == pytest.approx(found.disorder)


def test_tasks_that_agree_leave_nothing_to_change():
    scores = np.outer([1, 2, 3], np.arange(6.0))
    for found in (sensitivity_to_noise(scores), sensitivity_to_weak_models(scores)):
        assert (found.disorder, found.largest_move) == (0, 0)


def test_tied_models_count_as_one_and_constant_metrics_set_no_exchange_rate():
    metrics = {"a": [9, 5, 7, 1], "b": [0.1] * 4, "c": [100, 10, 100, 100]}
    assert exchange_rates([60, 60, 60, 70], metrics) == pytest.approx({"a": 0.6, "c": 3})
    assert exchange_rates([60, 60], {"a": [1, 2]}) == {}


def test_two_rankings_are_compared_on_the_models_that_both_have():
    def agreement(here, there):
        board = Board("", ("t",), tuple(Entry(name, {"t": each}) for name, each in here.items()))
        return rank_agreement(board, there, ("there", "here"))

    found = agreement({"a": 0.6, "b": 0.3, "c": 0.4, "d": 1}, {"a": 0.9, "b": 0.8, "c": 0.6})
    assert found.tau == pytest.approx(1 / 3) and "2 of 3 models" in found.sentence
    shifts = as_json(found.shifts)
    ranked = [(row["model"], row["rank_here"], row["rank_there"]) for row in shifts]
    assert ranked == [("a", 1, 1), ("c", 2, 3), ("b", 3, 2)]
    assert [row["gain_here"] for row in shifts] == pytest.approx([0.5, 0, -0.25])
    assert agreement({"a": 1, "b": 1}, {"a": 0, "b": 2}).tau is None
    assert agreement({"a": 1, "b": 2}, {"a": 1}) is None
