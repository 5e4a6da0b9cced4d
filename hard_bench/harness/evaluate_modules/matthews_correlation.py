"""The Matthews correlation, for `evaluate.load`."""

import evaluate

from hard_bench.harness.evaluate_modules import OurMetric


class MatthewsCorrelation(OurMetric, evaluate.Metric):
    function = "matthews_correlation"
