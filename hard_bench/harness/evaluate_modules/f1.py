"""GLUE's F1, for `evaluate.load`."""

from typing import Any

import evaluate

from hard_bench.harness.evaluate_modules import metric_info
from hard_bench.metrics import f1


class F1(evaluate.Metric):
    def _info(self) -> evaluate.MetricInfo:
        return metric_info(f1)

    def _compute(self, predictions: Any, references: Any) -> dict[str, float]:
        return {"f1": f1(references, predictions)}
