"""Accuracy, for `evaluate.load`."""

import evaluate

from hard_bench.harness.evaluate_modules import OurMetric


class Accuracy(OurMetric, evaluate.Metric):
    function = "accuracy"
