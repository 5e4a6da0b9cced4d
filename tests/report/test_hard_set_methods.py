import numpy as np
import pandas as pd
import pytest
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.metrics.pairwise import cosine_similarity

from hard_bench.report.hard_set import histogram, share_row
from hard_bench.report.words import TERMS, imbalance, label_words, mentions, word_baseline
from hard_bench.selection.per_label import rank_correlation


def test_smoothed_information_equals_that_of_a_table_of_counts():
    rng = np.random.default_rng(0)
    labels = rng.integers(0, 3, 300)
    texts = [" ".join(f"w{n}" for n in rng.integers(0, 20 + 5 * label, 6)) for label in labels]
    counter = CountVectorizer(binary=True)
    table = np.eye(3)[labels].T @ counter.fit_transform(texts).toarray() + 10
    joint = table / table.sum()
    bits = np.log2(joint / joint.sum(axis=0) / joint.sum(axis=1, keepdims=True))
    for label, words in label_words(texts, labels.tolist()).items():
        assert list(words.values()) == pytest.approx(np.sort(bits[label])[::-1][:5])
        assert words == pytest.approx({w: bits[label, counter.vocabulary_[w]] for w in words})


def test_the_word_baseline_finds_a_planted_shortcut_and_its_reverse():
    labels = np.arange(40) % 2
    texts = [f"the cat {'never' if label else 'always'} sat" for label in labels]
    assert word_baseline(texts, labels.tolist(), texts, labels).value == 1
    reverse = word_baseline(texts, (1 - labels).tolist(), texts, labels)
    assert reverse.value == 0 and reverse.high == pytest.approx(0.1, abs=0.02)


def test_with_many_labels_the_word_baseline_takes_the_nearest_centroid():
    rng, labels = np.random.default_rng(0), 2 * np.repeat(np.arange(300), 4)
    train, test = (
        [" ".join(f"w{n}" for n in label + rng.integers(0, 12, 5)) for label in labels]
        for _ in range(2)
    )
    vectorizer = TfidfVectorizer().fit(train)
    centroids = vectorizer.transform(train).toarray().reshape(300, 4, -1).mean(axis=1)
    nearest = 2 * cosine_similarity(vectorizer.transform(test), centroids).argmax(axis=1)
    found = word_baseline(train, labels.tolist(), test, labels).value
    assert 0.2 < found == pytest.approx(np.mean(nearest == labels), abs=0.002)


@pytest.mark.parametrize(("texts", "labels"), [(["?", "!"], [0, 1]), (["aa", "bb"], [1, 1])])
def test_the_word_baseline_needs_words_and_two_labels(texts, labels):
    assert word_baseline(texts, labels, ["aa"], np.array([0])) is None


def test_imbalance_is_the_total_variation_distance_from_equal_counts():
    found = mentions(["She’s with HIM and his son", "Shelves of hemp", "a woman's"], "gender")
    assert found == [["female", "male", "male", "male"], [], ["female"]]
    assert imbalance(found[0] + found[2], "gender") == pytest.approx(0.1)
    assert imbalance(*mentions(["a Hindu temple"], "religion"), "religion") == pytest.approx(0.8)


def test_no_term_stands_for_two_groups():
    terms = [term for groups in TERMS.values() for each in groups.values() for term in each.split()]
    assert len(terms) == len(set(terms))


@pytest.mark.parametrize(("hard", "random"), [(0.3, 0.2), (0.04, 0.01)])
def test_the_interval_of_an_excess_covers_at_its_stated_rate(hard, random):
    rng, hits = np.random.default_rng(0), 0
    for _ in range(200):
        flags = {"random": rng.random(300) < random, "loss": rng.random(300) < hard}
        excess = share_row("loss", flags)["excess over random"]
        hits += excess.low <= hard - random <= excess.high
    assert 0.91 <= hits / 200 <= 0.99


@pytest.mark.parametrize(
    ("scores", "logarithmic"),
    [
        (np.append(np.random.default_rng(0).lognormal(0, 2, 500), [0, np.inf]), True),
        (np.random.default_rng(0).normal(size=500), False),
        (np.zeros(5), False),
    ],
)
def test_a_distribution_counts_every_scored_row_once(scores, logarithmic):
    plot = histogram("", "", {"all": np.append(scores, np.nan), "chosen": np.sort(scores)[-3:]})
    assert plot.logarithmic == logarithmic
    every, chosen = ([each.value for _, each in points[::2]] for points in plot.series.values())
    assert (sum(every), sum(chosen)) == pytest.approx((1, 1))
    assert np.multiply(every, len(scores)) == pytest.approx(
        np.round(np.multiply(every, len(scores)))
    )
    assert np.all(np.diff([edge for edge, _ in plot.series["all"][::2]]) > 0)
    assert np.flatnonzero(chosen)[-1] == np.flatnonzero(every)[-1]


def test_rank_correlation_leaves_out_unscored_rows_as_pandas_does():
    first, noise = np.random.default_rng(0).integers(0, 9, (2, 100)).astype(float)
    second = first + noise
    second[::7] = np.nan
    expected = pd.DataFrame({"a": first, "b": second}).corr("spearman").iloc[0, 1]
    assert rank_correlation(first, second) == pytest.approx(expected)
    assert rank_correlation(first, np.ones(100)) is None
