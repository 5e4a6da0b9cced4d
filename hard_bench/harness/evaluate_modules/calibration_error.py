"""Expected calibration error, for `evaluate.load`."""

import evaluate

from hard_bench.harness.evaluate_modules import OurMetric


class CalibrationError(OurMetric, evaluate.Metric):
    function = "calibration_error"
    takes_probabilities = True
