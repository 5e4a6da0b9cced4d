"""Picking, judging and the verdicts, against plain loops and planted answers."""

from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from made_up_rounds import a_record, a_round, settings_of

from hard_bench.records.rounds import Choice, WrittenRow
from hard_bench.rounds.findings import summarize_rounds
from hard_bench.rounds.one_round import judged, plan_trials
from hard_bench.rounds.pick import RoundPredictions, pick

QUICK = settings(max_examples=25, derandomize=True, deadline=None, database=None)


def source_of(labels, contents=None):
    contents = np.arange(len(labels)) if contents is None else contents
    digests = np.stack([labels, contents], axis=1).astype(np.int64).view("V16").ravel()
    task = SimpleNamespace(name="mine", labels=range(labels.max() + 1))
    return SimpleNamespace(task=task, labels=labels, train=labels, train_digests=digests)


@QUICK
@given(st.integers(0, 10_000), st.integers(1, 9))
def test_a_round_is_the_hardest_of_what_is_left_for_all_models(seed, k):
    rng = np.random.default_rng(seed)
    labels, contents = rng.integers(0, 3, 50), rng.integers(0, 40, 50)
    probabilities = rng.integers(0, 9, (2, 50)) / 8
    start, first, rejected = np.split(rng.permutation(50)[:15], 3)
    earlier = [a_round(rows=rows.tolist()) for rows in (start, first)]
    found = pick(source_of(labels, contents), settings_of(k), earlier, probabilities, rejected)

    pairs, gone = list(zip(labels, contents, strict=True)), {*start, *first, *rejected}
    left = [row for row in range(50) if pairs.index(pairs[row]) == row and row not in gone]
    for label in range(3):
        own = [row for row in left if labels[row] == label]
        own.sort(key=lambda row: probabilities[0][row] + probabilities[1][row])
        assert [row for row in found.rows if labels[row] == label] == own[:k]
        assert found.available[label] == len(own)


def test_models_below_chance_do_not_make_easy_rows_the_next_round():
    source, sound = source_of(np.arange(100) % 2), np.linspace(0.2, 1, 100)
    probabilities = [sound, 1 - sound, 1 - sound]

    def picked(*accuracies):
        earlier = [a_round(remaining_accuracy=each) for each in accuracies]
        found = pick(source, settings_of(2), earlier, probabilities, [])
        return found.picked_by, sorted(found.rows)

    assert picked(0.6, 0.4, 0.4) == ((0,), [0, 1, 2, 3])
    assert picked(0.6, 0.6, 0.6) == picked(0.4, 0.4, 0.4) == ((0, 1, 2), [96, 97, 98, 99])


def test_a_control_has_the_start_and_as_many_random_rows_of_each_label():
    source = source_of(np.arange(90) % 3)
    record = a_record().model_copy(update={"rounds": (a_round(rows=(0, 1, 2)),)})
    written = WrittenRow(id="a", inputs=["x"], label=2, writer_kind="model", validated_by="model")
    choice = Choice(rows=(3, 6, 4), written=[written], available=(), rejected=range(10, 60))
    trials, controls = plan_trials(source, None, record, choice)
    assert len({job.seed for job in trials + controls}) == 6
    assert len({tuple(job.train_rows) for job in controls}) == 3
    for hard, control in zip(trials, controls, strict=True):
        assert (hard.train_rows.tolist(), hard.written) == ([0, 1, 2, 3, 6, 4], (written,))
        assert control.train_rows[:3].tolist() == [0, 1, 2] and len(set(control.train_rows)) == 7
        assert np.bincount(source.labels[control.train_rows]).tolist() == [3, 2, 2]
        assert not set(control.train_rows) & set(choice.rejected)


@QUICK
@given(st.integers(0, 10_000), st.integers(1, 4))
def test_no_judge_is_asked_about_a_row_that_it_trained_on(seed, judges):
    wrong, saw = np.random.default_rng(seed).random((2, judges, 30)) < 0.5
    rows = np.arange(29, 5, -1)
    expected = [
        [
            next(wrong[j % judges, row] for j in range(judge, 9) if not saw[j % judges, row])
            for row in rows
            if not saw[:, row].all()
        ]
        for judge in range(judges)
    ]
    assert judged(RoundPredictions(None, None, wrong, saw), rows).tolist() == expected


def verdicts(record):
    return {each.topic: each.verdict for each in summarize_rounds(record).findings}


@pytest.mark.parametrize(
    ("first", "last", "expected"),
    [
        (
            {"error": 0.7, "noise": 0.3, "ensemble": 0.7},
            {"error": 0.7, "noise": 0.6, "ensemble": 0.9, "accuracy": 0.3},
            ["lasts", "harder", "improving", "rising"],
        ),
        (
            {"error": 0.9, "noise": 0.6, "ensemble": 0.9},
            {"error": 0.5, "noise": 0.3, "ensemble": 0.9, "accuracy": 0.9},
            ["fades", "better", "improved", "falling"],
        ),
        (
            {"error": 0.9, "noise": 0.4},
            {"error": 0.05, "noise": 0.4, "ensemble": 0.4},
            ["reverses", "unclear", "worsening", "high"],
        ),
    ],
)
def test_a_planted_course_gets_its_verdict_but_not_from_one_seed(first, last, expected):
    assert list(verdicts(a_record(first, last)).values()) == expected
    assert list(verdicts(a_record(first, last, seeds=1)).values())[:3] == ["unclear"] * 3
    for finding in summarize_rounds(a_record(first, last, seeds=1)).findings[:3]:
        assert finding.headline.startswith("One seed cannot tell")


def test_rounds_that_are_random_rarely_get_a_verdict():
    found = [
        verdict for draw in range(10) for verdict in verdicts(a_record({}, draw=draw)).values()
    ]
    assert len(found) == 40 and found.count("unclear") >= 36


def test_a_fall_below_chance_is_shown_with_the_model_that_was_silenced():
    summary = summarize_rounds(a_record({"accuracy": 0.3}, {"picked_by": (0,)}))
    assert [each.below_chance for each in summary.rounds] == [False, True, False]
    text = summary.to_text()
    assert "After round 1, test accuracy is clearly below chance (50%)" in text
    assert "The model of round 1 was below chance on the rows left" in text
