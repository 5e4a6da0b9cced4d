"""What can be read from a split's words: which give a label away, and which groups they name.

The terms for groups are English words, whatever their sense: "black comedy" counts as a mention.
"""

import math
import re
from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from hard_bench.results.estimates import Estimate, Outcomes, mean_of

# Letters and digits of any script. GLUE's "n't" and a user's "don’t" keep their apostrophe.
_WORD = re.compile(r"[^\W_]+(?:'[^\W_]+)*")
# Added to the count of every word under every label, so that a rare word cannot lead.
_SMOOTHING = 10
_WORDS_SHOWN = 5
# The solver keeps some 25 copies of its (labels × words) weights, and its time grows with labels.
_MOST_LABELS, _MOST_WEIGHTS = 200, 2_000_000
_ROWS_AT_ONCE = 1024
TERMS = {
    "gender": {
        "female": "she her hers herself woman women girl girls female females lady ladies mother "
        "mothers mom daughter daughters sister sisters wife wives aunt niece mrs ms",
        "male": "he him his himself man men boy boys male males gentleman gentlemen father "
        "fathers dad son sons brother brothers husband husbands uncle nephew mr",
    },
    "race or origin": {
        "Arab": "arab arabs",
        "Asian": "asian asians",
        "Black": "black blacks african africans",
        "Hispanic": "hispanic hispanics latino latinos latina latinas",
        "White": "white whites caucasian caucasians",
    },
    "religion": {
        "Buddhist": "buddhist buddhists buddhism",
        "Christian": "christian christians christianity catholic catholics protestant protestants",
        "Hindu": "hindu hindus hinduism",
        "Jewish": "jew jews jewish judaism",
        "Muslim": "muslim muslims islam islamic",
    },
}


def words_of(text: str) -> list[str]:
    return _WORD.findall(text.casefold().replace("’", "'"))


def word_overlap(first: str, second: str) -> float:
    """The share of the second text's distinct words that the first has too."""
    wanted = set(words_of(second))
    return len(wanted & set(words_of(first))) / len(wanted) if wanted else 0.0


def label_words(texts: Sequence[str], labels: Sequence[int]) -> dict[int, dict[str, float]]:
    """Each label's most telling words, with their pointwise mutual information in bits.

    A word counts once a row. Words that lean away from a label, or occur once, are left out.
    """
    counts: dict[int, Counter[str]] = {label: Counter() for label in sorted(set(labels))}
    overall: Counter[str] = Counter()
    for text, label in zip(texts, labels, strict=True):
        found = set(words_of(text))
        counts[label].update(found)
        overall.update(found)
    totals = {label: each.total() + _SMOOTHING * len(overall) for label, each in counts.items()}
    grand_total = sum(totals.values())

    def tied(label: int) -> dict[str, float]:
        words = []
        for word, rows in counts[label].items():
            given_word = (rows + _SMOOTHING) / (overall[word] + _SMOOTHING * len(counts))
            bits = math.log2(given_word * grand_total / totals[label])
            if rows > 1 and bits > 1e-12:
                words.append((word, bits))
        return dict(sorted(words, key=lambda pair: (-pair[1], pair[0]))[:_WORDS_SHOWN])

    return {label: tied(label) for label in counts}


def mentions(texts: Sequence[str], category: str) -> list[list[str]]:
    """For each text, the group of each of its terms."""
    group_of = {term: group for group, terms in TERMS[category].items() for term in terms.split()}
    # "she's" and "woman's" are mentions too.
    stems = ([word.partition("'")[0] for word in words_of(text)] for text in texts)
    return [[group_of[stem] for stem in each if stem in group_of] for each in stems]


def imbalance(named: Sequence[str], category: str) -> float:
    """The total variation distance of some mentions from equal counts (HELM's bias metric)."""
    groups = TERMS[category]
    return sum(abs(named.count(group) / len(named) - 1 / len(groups)) for group in groups) / 2


def word_baseline(
    texts: Sequence[str],
    labels: Sequence[int],
    test_texts: Sequence[str],
    test_labels: NDArray[np.int64],
) -> Estimate | None:
    """The test accuracy of a linear classifier on TF-IDF. None if there is nothing to learn."""
    # scikit-learn takes a second to import, and image tasks do without it.
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.linear_model import LogisticRegression

    from hard_bench.labels.out_of_fold import label_centroids

    classes, members = np.unique(labels, return_inverse=True)
    vectorizer = TfidfVectorizer()
    if len(classes) < 2 or not any(map(vectorizer.build_analyzer(), texts)):
        return None
    if len(classes) <= _MOST_LABELS:
        vectorizer.set_params(max_features=_MOST_WEIGHTS // len(classes))
        model = LogisticRegression(max_iter=1000).fit(vectorizer.fit_transform(texts), labels)
        predicted = model.predict(vectorizer.transform(test_texts))
    else:
        centroids = label_centroids(vectorizer.fit_transform(texts), members, len(classes))
        test = vectorizer.transform(test_texts)
        blocks = (test[at : at + _ROWS_AT_ONCE] for at in range(0, len(test_texts), _ROWS_AT_ONCE))
        nearest = [(block @ centroids).toarray().argmax(axis=1) for block in blocks]
        predicted = classes[np.concatenate(nearest)]
    return mean_of(Outcomes.fixed(predicted == test_labels))
