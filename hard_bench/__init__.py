"""Hard-Bench: does a model still learn when its few training examples are the hard ones?

The names in `__all__` are the public Python interface. Submodules are internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from hard_bench.errors import HardBenchError, HardBenchWarning

if TYPE_CHECKING:
    from hard_bench.api.score import score
    from hard_bench.api.select import select
    from hard_bench.experiments.own_method import experiment
    from hard_bench.harness.evaluate_modules import metric_path
    from hard_bench.questions.rating import rate_questions
    from hard_bench.splits.load import load

__version__ = "0.1.0"
__all__ = [
    "HardBenchError",
    "HardBenchWarning",
    "__version__",
    "experiment",
    "load",
    "metric_path",
    "rate_questions",
    "score",
    "select",
]

# Imported on first use, because `datasets` alone takes about a second.
_LAZY = {
    "experiment": "hard_bench.experiments.own_method",
    "load": "hard_bench.splits.load",
    "metric_path": "hard_bench.harness.evaluate_modules",
    "rate_questions": "hard_bench.questions.rating",
    "score": "hard_bench.api.score",
    "select": "hard_bench.api.select",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_LAZY[name]), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *_LAZY})
