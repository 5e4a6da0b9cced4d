"""The answers that a model is offered, and from their log-likelihoods to the harness's metrics.

The task files name these functions.
"""

import re
from collections.abc import Sequence
from itertools import pairwise
from string import punctuation
from typing import Any

import numpy as np

from hard_bench.catalog import TaskInfo
from hard_bench.errors import HardBenchError
from hard_bench.metrics import measure

# One question's label, and the probability given to each label.
Answer = tuple[int, list[float]]


def answer_words(words: Any, task: TaskInfo) -> list[str]:
    """The word for each label, in id order. They are given by name, so none can be swapped."""
    if words is None:
        return list(task.labels)
    if not (
        isinstance(words, dict)
        and set(words) == set(task.labels)
        and all(isinstance(word, str) and word for word in words.values())
        and len(set(words.values())) == len(words)
    ):
        raise HardBenchError(
            f"doc_to_choice must give a different word for each label of {task.name}: "
            f"{', '.join(task.labels)}. It is {words}. In YAML, quote numbers, yes and no."
        )
    return [words[label] for label in task.labels]


def prefix_free(words: Sequence[str]) -> list[str]:
    """The answer words, each ended by a full stop or another mark if one of them starts another.

    A text is never likelier than its own beginning, so `10` could otherwise not win against `1`.
    """
    for mark in ("", ".", ";", *punctuation):
        ended = [word + mark for word in words]
        if not any(later.startswith(word) for word, later in pairwise(sorted(ended))):
            return ended
    raise HardBenchError(
        "Some labels start with other labels, so they could never win. Give them other words "
        "under doc_to_choice, in a task file of your own."
    )


def label_probabilities(log_likelihoods: Sequence[float]) -> list[float]:
    """The model's probabilities for the answer words, scaled to add up to 1."""
    values = np.asarray(log_likelihoods, dtype=np.float64)
    if not np.isfinite(values.max()):
        raise HardBenchError(
            f"The model gave the answers log-likelihoods of {values.tolist()}. If it ran in "
            "float16, pass dtype=float32 or dtype=bfloat16 in --model_args."
        )
    weights = np.exp(values - values.max())
    return (weights / weights.sum()).tolist()


def named_probabilities(reply: str, words: Sequence[str]) -> list[float]:
    """1 for the first answer word in a written reply. A last entry stands for naming none."""
    text, found = reply.replace("_", " "), []
    for label, word in enumerate(words):
        if match := re.search(rf"(?<!\w){re.escape(word)}(e?s)?(?!\w)", text, re.IGNORECASE):
            found.append((match.start(), -len(word), label))
    named = min(found)[-1] if found else len(words)
    return [float(label == named) for label in range(len(words) + 1)]


def is_right(doc: dict[str, Any], results: Sequence[tuple[float, bool]]) -> float:
    """1 if the likeliest answer is the question's label, and otherwise 0."""
    probabilities = label_probabilities([log_likelihood for log_likelihood, _ in results])
    return measure("accuracy", [doc["label"]], [probabilities])


def process_results(
    doc: dict[str, Any], results: Sequence[tuple[float, bool]], own_metric: str | None = None
) -> dict[str, Any]:
    """One question's share of each metric, in the form that the harness aggregates."""
    probabilities = label_probabilities([log_likelihood for log_likelihood, _ in results])
    whole_set = [name for name in (own_metric, "worst_label_acc", "ece") if name]
    return {
        # A number per row, so that the harness adds a standard error.
        "acc": is_right(doc, results),
        **dict.fromkeys(whole_set, (doc["label"], probabilities)),
    }


def f1(answers: Sequence[Answer]) -> float:
    return measure("f1", *zip(*answers, strict=True))


def mcc(answers: Sequence[Answer]) -> float:
    return measure("matthews_correlation", *zip(*answers, strict=True))


def worst_label_acc(answers: Sequence[Answer]) -> float:
    return measure("worst_label_accuracy", *zip(*answers, strict=True))


def ece(answers: Sequence[Answer]) -> float:
    return measure("calibration_error", *zip(*answers, strict=True))


# The catalog's name for a task's own metric, and the function named as the harness names it.
OWN_METRICS = {"f1": f1, "matthews_correlation": mcc}
