import numpy as np
import pytest

from hard_bench.errors import HardBenchError
from hard_bench.records.origin import ScoresOrigin
from hard_bench.records.scores import Scores
from hard_bench.selection import Selection, select_rows
from hard_bench.selection.rules import LENGTH_MATCHED

ORIGIN = ScoresOrigin(
    edition="local",
    predictor="p",
    source_rows=0,
    source_fingerprint="",
    order="order verified",
    k=1,
    seed=0,
)


def rows(name, scores, k, draw=0):
    return select_rows(Selection(name), scores, k, draw=draw).rows


@pytest.mark.parametrize("seed", range(6))
def test_it_keeps_the_hard_rows_lengths_and_loses_the_rest_of_their_hardness(seed):
    rng = np.random.default_rng(seed)
    lengths = rng.lognormal(3, 0.6, 3000).astype(int) + 1
    labels, noise = rng.integers(1 + seed % 3, size=3000), rng.normal(size=3000)
    loss = np.ma.array(np.log(lengths) + noise, mask=rng.random(3000) < 0.1)
    scores = Scores.of(ORIGIN, labels, {"loss": loss}).with_lengths(lengths, lengths)
    hard, matched, random = (rows(name, scores, 150) for name in ("loss", LENGTH_MATCHED, "random"))

    assert len(set(matched)) == len(hard) and not loss.mask[matched].any()
    assert labels[matched].tolist() == labels[hard].tolist()
    assert lengths[matched].mean() == pytest.approx(lengths[hard].mean(), rel=0.05)
    assert lengths[random].mean() < 0.8 * lengths[hard].mean()
    assert abs(noise[matched].mean()) < 0.25 and noise[hard].mean() > 1
    smaller = rows(LENGTH_MATCHED, scores, 20)
    assert smaller.tolist() == matched[: len(smaller)].tolist()
    assert len(set(matched) & set(rows(LENGTH_MATCHED, scores, 150, draw=1))) < 0.5 * len(hard)


def test_scores_without_lengths_have_no_such_split():
    scores = Scores.of(ORIGIN, np.zeros(4, dtype=np.int64), {"loss": np.arange(4.0)})
    with pytest.raises(HardBenchError, match="multiple choice and completions"):
        rows(LENGTH_MATCHED, scores, 2)
