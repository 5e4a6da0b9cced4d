from collections import Counter
from functools import partial
from random import Random

import pytest

from hard_bench import HardBenchError
from hard_bench.harness.few_shot import Pool
from hard_bench.harness.task import question_order, texts_key


def rows_of(*sizes):
    return [
        {"a": f"first {label} {i}", "b": "second", "label": label}
        for label, size in enumerate(sizes)
        for i in range(size)
    ]


KEY = partial(texts_key, inputs="ab")
QUESTION = {"a": "Is it so?", "b": "It is."}


def test_any_count_is_as_even_as_it_can_be_and_no_label_is_favoured():
    pool, spare = Pool(rows_of(9, 9, 9), KEY), Counter()
    for seed in range(300):
        count = seed % 20
        shown = pool.draw(count, QUESTION, Random(seed))
        counts = [sum(row["label"] == label for row in shown) for label in range(3)]
        assert len({row["a"] for row in shown}) == count
        assert max(counts) - min(counts) <= 1
        spare.update(label for label in range(3) if counts[label] > min(counts))
    assert min(spare.values()) > 0.7 * max(spare.values())


def test_no_copy_of_the_question_is_shown():
    copies = [
        {"a": "Is it so?", "b": "It is.", "label": 0},
        {"a": " is  it SO? ", "b": "It is.", "label": 1},
        {"a": "It is.", "b": "Is it so?", "label": 1},
        {"a": "is it so", "b": "It is!", "label": 0},
    ]
    others = [*rows_of(2, 1), {"a": "Is it so?", "b": "Another answer.", "label": 1}]
    pool = Pool(copies + others, KEY)
    assert sorted(pool.draw(4, QUESTION, Random(0)), key=str) == sorted(others, key=str)
    with pytest.raises(HardBenchError, match="--num_fewshot 4 or fewer"):
        pool.draw(5, QUESTION, Random(0))


def test_a_shared_draw_changes_only_for_a_question_that_it_shows():
    rows = rows_of(6, 6)
    pool = Pool(rows, KEY)
    shared = pool.shared_draw(4, QUESTION, Random(0))
    for row in rows:
        shown = pool.shared_draw(4, dict(row), Random(0))
        assert row not in shown and len(shown) == 4
        assert (shown == shared) == (row not in shared)


def test_a_label_that_runs_out_leaves_its_turns_to_the_others():
    shown = Pool(rows_of(9, 1, 0, 9), KEY).draw(7, QUESTION, Random(0))
    assert Counter(row["label"] for row in shown) == {0: 3, 1: 1, 3: 3}


def test_the_first_questions_are_balanced_and_not_the_hardest():
    labels = [0, 1] * 500
    order = question_order(labels)
    assert sorted(order) == list(range(1000))
    assert sum(labels[position] for position in order[:100]) == 50
    assert 400 < sum(order[:100]) / 100 < 600
