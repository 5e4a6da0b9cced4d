import random

import pytest
from nltk.metrics.agreement import AnnotationTask

from hard_bench.review.summary import agreement, pairwise_agreement


def alpha_by_nltk(rows):
    triples = [(name, row, vote) for row, votes in enumerate(rows) for name, vote in votes.items()]
    return AnnotationTask(triples).alpha()


@pytest.mark.parametrize("seed", range(10))
def test_alpha_equals_nltks_whoever_judged_which_rows(seed):
    rng, rows = random.Random(seed), []
    for _ in range(40):
        truth = rng.choice("cwa")
        names = rng.sample("ABCD", rng.randint(1, 4))
        rows.append({name: truth if rng.random() < 0.6 else rng.choice("cwa") for name in names})
    assert agreement(rows).alpha == pytest.approx(alpha_by_nltk(rows))
    pairs = pairwise_agreement(rows)
    assert len(pairs) == 6
    for pair in pairs:
        both = [{n: row[n] for n in pair.reviewers} for row in rows if {*pair.reviewers} <= {*row}]
        assert pair.rows == len(both)
        assert pair.share == pytest.approx(sum(len({*v.values()}) == 1 for v in both) / len(both))
        assert pair.alpha == pytest.approx(alpha_by_nltk(both))


def test_agreement_needs_a_shared_row_and_alpha_two_kinds_of_verdict():
    assert agreement([{"A": "c"}, {"B": "w"}]) is None
    found = agreement([{"A": "c", "B": "c"}])
    assert (found.share, found.alpha) == (1, None)
