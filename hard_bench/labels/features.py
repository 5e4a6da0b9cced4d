"""Rows as features for a linear model, made without torch and without looking at a label."""

import re
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray
from PIL.Image import Resampling
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.preprocessing import normalize

from hard_bench.kinds.images import decode
from hard_bench.labels.out_of_fold import MOST_REGRESSED_LABELS
from hard_bench.progress import progress
from hard_bench.records.tables import column_values
from hard_bench.same_text import caseless
from hard_bench.sources import Source

# Chinese, Japanese and Thai put no spaces between words, so each character counts as one.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_TOKEN = re.compile(rf"[^\W{_UNSPACED}]+|\S")
# The solver keeps about 25 copies of the terms × labels weights.
_MOST_WEIGHTS = 4_000_000
_MOST_TERMS = 300_000
THUMBNAIL = 16


def tfidf(source: Source) -> sparse.csr_matrix:
    """Words and word pairs. For two texts, also what they share and how much that is."""
    columns = [list(column_values(source.train, name)) for name in source.task.inputs]
    rows, blocks = len(source.train), 1 if len(columns) == 1 else 3
    labels = len(source.task.labels)
    # The labels' mean rows are sparse, so they can afford every term.
    most_terms = _MOST_WEIGHTS // (blocks * (labels if labels <= MOST_REGRESSED_LABELS else 1))
    vectorizer = TfidfVectorizer(
        analyzer=_terms,
        min_df=2,
        max_features=min(most_terms, _MOST_TERMS),
        sublinear_tf=True,
        dtype=np.float32,
    )
    texts = (text for column in columns for text in column)
    try:
        matrix = vectorizer.fit_transform(
            progress("Counting words", texts, total=rows * len(columns), unit="text")
        )
    except ValueError:  # No term occurs twice.
        return sparse.csr_matrix((rows, 1), dtype=np.float32)
    if len(columns) == 1:
        return matrix
    first, second = matrix[:rows], matrix[rows:]
    shared = first.minimum(second)
    covered = [side.multiply(shared > 0).power(2).sum(axis=1) for side in (first, second)]
    return sparse.hstack([first, second, shared, np.hstack(covered)], "csr", np.float32)


def pixels(source: Source) -> NDArray[np.float32]:
    size = (min(first_image_side(source), THUMBNAIL),) * 2
    cells = column_values(source.train, source.task.inputs[0])
    shown = enumerate(progress("Decoding", cells, total=len(source.train), unit="image"))
    thumbnails = [np.asarray(decode(cell, row).resize(size, Resampling.BOX)) for row, cell in shown]
    features = np.reshape(thumbnails, (len(thumbnails), -1)).astype(np.float32)
    return centred(features, features.mean(axis=0, dtype=np.float64))


def first_image_side(source: Source) -> int:
    return max(decode(next(column_values(source.train, source.task.inputs[0])), 0).size)


def centred(features: NDArray[np.float32], mean: NDArray) -> NDArray[np.float32]:
    """In place. Rows get unit length, like those of TF-IDF, so one range of penalties serves."""
    features -= mean.astype(np.float32)
    return normalize(features, copy=False)


def _terms(text: str) -> list[str]:
    tokens = _TOKEN.findall(caseless(text))
    return tokens + [f"{first} {second}" for first, second in pairwise(tokens)]
