"""Our metrics as modules for `evaluate.load`, which reads each file here as a script.

Its import scanner needs one import per line, and it takes the first metric class that it finds.
"""

from pathlib import Path
from typing import Any

from hard_bench import metrics
from hard_bench.errors import HardBenchError


def metric_path(name: str) -> str:
    """Gives the path that `evaluate.load` takes for one of Hard-Bench's metrics. It loads offline.

    Args:
        name: A metric, such as `accuracy`, `calibration_error` or `hardness_gap`.

    Returns:
        The path of the metric's script.

    Raises:
        HardBenchError: There is no such metric. The message lists them.

    Example:
        >>> import evaluate, hard_bench
        >>> metric = evaluate.load(hard_bench.metric_path("accuracy"))
        >>> metric.compute(predictions=[0, 1, 1, 1], references=[0, 1, 1, 0])
        {'accuracy': 0.75}
    """
    paths = {path.stem: path for path in sorted(Path(__file__).parent.glob("[!_]*.py"))}
    if name not in paths:
        raise HardBenchError(f"There is no metric {name!r}. Choose from: {', '.join(paths)}.")
    return str(paths[name])


class OurMetric:
    """Makes an `evaluate.Metric` of the `function` of that name in `hard_bench.metrics`."""

    function: str
    takes_probabilities = False

    def _info(self) -> Any:
        from datasets import Features, List, Value
        from evaluate import MetricInfo

        label = Value("int64")
        given, prediction = "label ids", label
        if self.takes_probabilities:
            given, prediction = "a probability per label", List(Value("float64"))
        return MetricInfo(
            description=getattr(metrics, self.function).__doc__,
            citation="",
            inputs_description=f"references: label ids. predictions: {given}.",
            features=Features({"predictions": prediction, "references": label}),
        )

    def _compute(self, predictions: Any, references: Any) -> dict[str, float]:
        return {self.function: getattr(metrics, self.function)(references, predictions)}
