"""Worst-label accuracy, for `evaluate.load`."""

from typing import Any

import evaluate

from hard_bench.harness.evaluate_modules import metric_info
from hard_bench.metrics import worst_label_accuracy


class WorstLabelAccuracy(evaluate.Metric):
    def _info(self) -> evaluate.MetricInfo:
        return metric_info(worst_label_accuracy)

    def _compute(self, predictions: Any, references: Any) -> dict[str, float]:
        return {"worst_label_accuracy": worst_label_accuracy(references, predictions)}
