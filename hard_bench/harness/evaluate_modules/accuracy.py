"""Accuracy, for `evaluate.load`."""

from typing import Any

import evaluate

from hard_bench.harness.evaluate_modules import metric_info
from hard_bench.metrics import accuracy


class Accuracy(evaluate.Metric):
    def _info(self) -> evaluate.MetricInfo:
        return metric_info(accuracy)

    def _compute(self, predictions: Any, references: Any) -> dict[str, float]:
        return {"accuracy": accuracy(references, predictions)}
