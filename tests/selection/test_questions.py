"""What code may ask of a selection, so that it never has to match a name."""

import pytest

from hard_bench import HardBenchError
from hard_bench.selection import Selection, require_score_name

IN_ORDER = [
    "random",
    "random_reviewed",
    "gradnorm",
    "loss",
    "loss_autofiltered",
    "loss_reviewed",
    "el2n",
    "round2",
    "round10",
    "learnable",
    "learnable_reviewed",
    "length-matched",
    "easiest",
    "randomtest",
    "hardtest",
    "full",
]


@pytest.mark.parametrize(
    ("question", "titles"),
    [
        ("is_control", ["random", "randomtest"]),
        ("is_whole_set", ["full"]),
        ("is_default", ["loss"]),
        ("is_learnable", ["learnable", "learnable_reviewed"]),
        ("is_reviewed", ["random_reviewed", "loss_reviewed", "learnable_reviewed"]),
        ("is_autofiltered", ["loss_autofiltered"]),
        ("is_round", ["round2", "round10"]),
        ("is_tested_on", ["randomtest", "hardtest"]),
        ("is_hard", [*IN_ORDER[2:11], "hardtest"]),
    ],
)
def test_each_question_picks_out_its_selections(question, titles):
    assert [title for title in IN_ORDER if getattr(Selection.typed(title), question)] == titles


def test_selections_have_one_order_and_keep_their_titles():
    selections = sorted(map(Selection.typed, sorted(IN_ORDER)), key=lambda each: each.order)
    assert [each.title for each in selections] == IN_ORDER
    assert [Selection.parse(str(each)) for each in selections] == selections


def test_the_whole_set_has_one_spelling_and_stored_runs_keep_their_meaning():
    with pytest.raises(HardBenchError, match="is called full"):
        Selection.typed("full-set")
    assert Selection.parse("full-set").is_whole_set
    # A stored run of this name is on a user's score.
    assert Selection.parse("full").is_hard


@pytest.mark.parametrize("name", ["full", "learnable", "random", "hardtest", "reviewed", "round1"])
def test_no_score_takes_a_name_that_means_something_else(name):
    with pytest.raises(HardBenchError, match="cannot name a score"):
        require_score_name(name)
