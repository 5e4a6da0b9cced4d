"""Expected calibration error, for `evaluate.load`."""

from typing import Any

import evaluate

from hard_bench.harness.evaluate_modules import metric_info
from hard_bench.metrics import calibration_error


class CalibrationError(evaluate.Metric):
    def _info(self) -> evaluate.MetricInfo:
        return metric_info(calibration_error, of_probabilities=True)

    def _compute(self, predictions: Any, references: Any) -> dict[str, float]:
        return {"calibration_error": calibration_error(references, predictions)}
