import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import binomtest, norm
from simulated_runs import answers, comparisons_of, make_run

from hard_bench.experiments.task_data import TaskData
from hard_bench.records.runs import Predictions, Run
from hard_bench.report.breakdown import (
    column_buckets,
    label_buckets,
    numeric_buckets,
    slices,
)
from hard_bench.report.result import ReportRequest, results_of
from hard_bench.report.words import word_overlap, words_of
from hard_bench.selection import HARDEST, RANDOM


def comparison_of(**sides):
    runs = (
        make_run(selection, answers(correct), seed=seed)
        for selection, seeds in sides.items()
        for seed, correct in enumerate(seeds)
    )
    return comparisons_of(runs)[0]


def sliced(comparison, positions):
    sides = {split: comparison.outcomes(split).values for split in comparison.runs}
    return comparison.compared({split: values[:, positions] for split, values in sides.items()})


def listed(buckets):
    return [(name, at.tolist()) for name, at in buckets]


def test_numeric_buckets_are_the_quartiles_of_pandas():
    values = np.random.default_rng(0).lognormal(size=200)
    quartiles = pd.qcut(values, 4, labels=False)
    expected = [np.flatnonzero(quartiles == each).tolist() for each in range(4)]
    assert [at for _, at in listed(numeric_buckets(values))] == expected


def test_equal_values_share_a_bucket():
    assert listed(numeric_buckets([5, 1, 1, 1, 1, 1, 2, 9])) == [
        ("1", [1, 2, 3, 4, 5]),
        ("2", [6]),
        ("5 to 9", [0, 7]),
    ]


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.lists(st.none() | st.integers(0, 30) | st.floats() | st.text(max_size=2), min_size=1))
def test_every_row_is_in_exactly_one_bucket(values):
    buckets = column_buckets(values)
    assert sorted(row for _, at in buckets for row in at) == list(range(len(values)))
    assert all(len(at) for _, at in buckets) and len(buckets) <= 11


def test_a_column_is_cut_by_size_only_when_it_has_many_numbers():
    assert [name for name, _ in column_buckets(["10", "2", "2", ""])] == ["2", "10", "(empty)"]
    assert [name for name, _ in column_buckets([str(n) for n in range(12)])] == [
        *("0 to 2", "3 to 5", "6 to 8", "9 to 11")
    ]
    names = [name for name, _ in column_buckets(["NA", "NA", *"abcdefghijk"])]
    assert (names[0], names[-1]) == ("NA", "(3 other values)")


def test_of_many_labels_those_that_suffer_most_are_kept():
    labels = np.arange(60) % 30
    buckets = label_buckets(labels, [f"c{n}" for n in range(30)], labels / 30)
    assert [name for name, _ in buckets] == [f"c{n}" for n in range(29, 19, -1)]


def test_word_overlap_counts_the_second_texts_distinct_words():
    assert words_of("Don’t STOP, naïve_x 42!") == ["don't", "stop", "naïve", "x", "42"]
    assert word_overlap("The cat sat.", "the cat, the dog ran") == 2 / 4
    assert word_overlap("a", "...") == 0


def test_seeds_that_agree_give_the_slices_own_accuracy_and_a_binomial_interval():
    correct = np.arange(100) < 30
    figure = sliced(comparison_of(random=[correct] * 2), np.arange(50))[RANDOM]
    expected = binomtest(30, 50).proportion_ci(method="wilson")
    assert figure.value == 0.6
    assert (figure.low, figure.high) == pytest.approx(tuple(expected), abs=0.01)


def test_a_slices_intervals_cover_at_their_stated_rate():
    rng, trials, spread = np.random.default_rng(0), 100, 0.15
    random, hard = (norm.cdf(skill / np.sqrt(2 + spread**2)) for skill in (1.2, 0.4))
    hits = np.zeros(2)
    for _ in range(trials):
        ease = rng.normal(size=120)
        sides = {
            name: skill + ease + rng.normal(0, spread, (3, 1)) + rng.normal(size=(3, 120)) > 0
            for name, skill in (("random", 1.2), ("loss", 0.4))
        }
        own = sliced(comparison_of(**sides), np.arange(0, 120, 2))[HARDEST]
        hits += [own.low <= hard <= own.high, own.gap.low <= random - hard <= own.gap.high]
    assert (hits / trials >= 0.93).all()


def test_the_gaps_of_the_labels_that_suffer_most_still_cover_at_their_stated_rate():
    rng, labels, hits = np.random.default_rng(0), np.arange(4000) % 100, []
    names = {"labels": tuple(map(str, range(100)))}
    for _ in range(15):
        runs = []
        for split in ("random", "loss"):
            given = (labels + (rng.random(4000) < 0.5)) % 100
            made = make_run(split, answers([1]), method="harness", settings={"num_fewshot": 4})
            part = Predictions(np.arange(4000), labels, np.eye(100, dtype=np.float32)[given])
            runs.append(Run(made.record.model_copy(update=names), {("test", "original"): part}))
        (result,) = results_of(TaskData("t"), comparisons_of(runs), ReportRequest(None))
        (table,) = slices(result).tables
        hits += [not row["loss split"].gap.exceeds_noise for row in table.rows]
    assert len(hits) == 150 and np.mean(hits) >= 0.92
