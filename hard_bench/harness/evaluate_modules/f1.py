"""GLUE's F1, for `evaluate.load`."""

import evaluate

from hard_bench.harness.evaluate_modules import OurMetric


class F1(OurMetric, evaluate.Metric):
    function = "f1"
