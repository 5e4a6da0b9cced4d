"""The hardness gap, for `evaluate.load`."""

from typing import Any

import datasets
import evaluate
import numpy as np

from hard_bench.errors import HardBenchError
from hard_bench.results.estimates import Outcomes, difference

_INPUTS = """references: label ids.
predictions: for each row, the label id predicted after learning from the hard split.
random_predictions: the same, after learning from the random split.
With several seeds, give each row a list of label ids, one per seed."""


class HardnessGap(evaluate.Metric):
    def _info(self) -> evaluate.MetricInfo:
        label = datasets.Value("int64")
        return evaluate.MetricInfo(
            description="Accuracy after random examples minus after hard ones, with its interval.",
            citation="",
            inputs_description=_INPUTS,
            features=[
                datasets.Features(
                    {"predictions": hard, "random_predictions": random, "references": label}
                )
                for hard in (datasets.List(label), label)
                for random in (datasets.List(label), label)
            ],
        )

    def _compute(
        self, predictions: Any, random_predictions: Any, references: Any
    ) -> dict[str, Any]:
        sides = [_correct(each, references) for each in (random_predictions, predictions)]
        covers_seeds = all(len(side) > 1 for side in sides)
        # With one seed, `low` and `high` speak only of the two models that made these predictions.
        random, hard = (Outcomes(side, varies_with_seed=covers_seeds) for side in sides)
        gap = difference(random, hard)
        figures = {"random": random.mean, "hard": hard.mean, "gap": gap.value}
        verdicts = {
            "exceeds_noise": covers_seeds and gap.exceeds_noise,
            "covers_seeds": covers_seeds,
        }
        return {**figures, "low": gap.low, "high": gap.high, **verdicts}


def _correct(predictions: Any, references: Any) -> Any:
    """Whether each prediction is right, with shape (seeds, rows)."""
    try:
        correct = np.atleast_2d(np.asarray(references) == np.asarray(predictions).T)
    except ValueError:
        correct = np.empty(0)
    if not correct.size:
        raise HardBenchError("Give every row one prediction for each seed.")
    return correct.astype(float)
