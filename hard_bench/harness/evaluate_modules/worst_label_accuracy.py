"""Worst-label accuracy, for `evaluate.load`."""

import evaluate

from hard_bench.harness.evaluate_modules import OurMetric


class WorstLabelAccuracy(OurMetric, evaluate.Metric):
    function = "worst_label_accuracy"
