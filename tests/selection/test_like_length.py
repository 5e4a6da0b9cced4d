import random
import string

import numpy as np
import pytest
from scipy.stats import spearmanr

import hard_bench
from hard_bench import HardBenchError
from hard_bench.selection.near_copies import copies_last


def answers(seed, rows=2000):
    """Lengths, what makes a row hard beside its length, and a score that falls with the length."""
    rng = np.random.default_rng(seed)
    lengths, hardness = rng.lognormal(3.5, 1, rows).astype(int) + 1, rng.normal(size=rows)
    return lengths, hardness, np.exp(0.2 * hardness) / lengths


@pytest.mark.parametrize("seed", range(5))
def test_the_hardest_have_the_lengths_of_all_rows_at_every_k(seed):
    lengths, hardness, scores = answers(seed)
    assert np.median(lengths[hard_bench.select(scores, None, 200)]) < np.median(lengths) / 4
    order = hard_bench.select(scores, None, "100%", lengths=lengths)
    for k in (1, 3, 5, 16, 200):
        rows = hard_bench.select(scores, None, k, lengths=lengths)
        assert rows == order[:k]
        assert 0.5 < np.median(lengths[rows]) / np.median(lengths) < 2
    assert abs(spearmanr(np.arange(2000), lengths[order]).statistic) < 0.02
    assert hardness[order[:200]].mean() > 1.5


def test_answers_of_one_length_rank_by_their_scores():
    scores = np.random.default_rng(0).random(300)
    rows = hard_bench.select(scores, None, 300, lengths=[7] * 300)
    assert rows == np.argsort(-scores).tolist()


@pytest.mark.parametrize("lengths", [[1, 2], [1, 2, float("nan")], ["a", "b", "c"]])
def test_each_row_needs_a_length(lengths):
    with pytest.raises(HardBenchError, match="`lengths`"):
        hard_bench.select([0.1, 0.2, 0.3], None, 1, lengths=lengths)


@pytest.mark.filterwarnings("ignore:.*gives all it has")
@pytest.mark.parametrize(
    ("share", "counts"),
    [("10%", [5, 5]), ("50%", [40, 10]), ("100%", [90, 10]), (".01 %", [1, 1]), ("7%", [4, 4])],
)
def test_a_share_counts_all_rows_and_keeps_the_labels_as_even_as_it_can(share, counts):
    labels = np.repeat([0, 1], [90, 10])
    assert np.bincount(labels[hard_bench.select(range(100), labels, share)]).tolist() == counts


@pytest.mark.parametrize("k", ["0%", "101%", "-5%", "10", "ten%", "nan%", "1/2%", 0.1])
def test_any_other_k_is_refused(k):
    with pytest.raises(HardBenchError, match="whole number"):
        hard_bench.select([0.1, 0.2], None, k)


def text(rng, words):
    return " ".join("".join(rng.choices(string.ascii_lowercase, k=5)) for _ in range(words))


def first_rows(pairs, k, read=None):
    def exchanges(rows):
        (read if read is not None else []).extend(rows)
        return [pairs[row] for row in rows]

    return copies_last(np.arange(len(pairs)), exchanges, k).tolist()


@pytest.mark.parametrize("seed", range(5))
def test_edited_copies_give_way_and_only_the_needed_rows_are_read(seed):
    rng = random.Random(seed)
    prompt, answer = text(rng, 10), text(rng, 40)
    pairs = [(f"{prompt.upper()} #{n}", f"{answer}  {text(rng, 1)}") for n in range(30)]
    pairs += [(text(rng, 10), text(rng, 40)) for _ in range(300)]
    assert first_rows(pairs, 20, read := []) == [0, *range(30, 49)]
    assert len(read) < 70
    assert first_rows(pairs, 330)[:20] == first_rows(pairs, 20)


def test_a_shared_passage_or_a_shared_short_answer_makes_no_copy():
    rng = random.Random(0)
    passage = text(rng, 300)
    pairs = [(f"{passage} {text(rng, 5)}", text(rng, 5)) for _ in range(50)]
    pairs += [(text(rng, 12), "Yes") for _ in range(50)] + [("", ""), ("你好", "好")]
    assert first_rows([*pairs, ("one", "more")], 102) == list(range(102))


def test_where_copies_must_fill_up_each_row_gets_its_turn():
    rng = random.Random(0)
    pairs = [pair for _ in range(3) for pair in [(text(rng, 5), text(rng, 9))] * 10]
    assert first_rows(pairs, 6) == [0, 10, 20, 1, 11, 21]
