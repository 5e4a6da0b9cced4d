"""The Matthews correlation, for `evaluate.load`."""

from typing import Any

import evaluate

from hard_bench.harness.evaluate_modules import metric_info
from hard_bench.metrics import matthews_correlation


class MatthewsCorrelation(evaluate.Metric):
    def _info(self) -> evaluate.MetricInfo:
        return metric_info(matthews_correlation)

    def _compute(self, predictions: Any, references: Any) -> dict[str, float]:
        return {"matthews_correlation": matthews_correlation(references, predictions)}
