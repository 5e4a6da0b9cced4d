"""From a model's log-likelihoods or written reply to the harness's metrics.

The task files name these functions.
"""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from hard_bench.errors import HardBenchError
from hard_bench.metrics import measure

# One question's label, and the probability given to each label.
Answer = tuple[int, list[float]]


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
