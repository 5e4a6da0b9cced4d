"""Classifiers by name, and the inputs that they read."""

from importlib import import_module
from typing import TYPE_CHECKING

from hard_bench.kinds import Examples
from hard_bench.models.names import Checkpoint, is_pretrained, locate, model_label, require_model
from hard_bench.models.presets import PRESETS, default_recipe

# These need PyTorch, so they are imported on first use.
_HOMES = {
    "Classifier": "models.classifier",
    "load_classifier": "models.loading",
}

if TYPE_CHECKING:
    from hard_bench.models.classifier import Classifier
    from hard_bench.models.loading import load_classifier
else:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"hard_bench.{_HOMES[name]}"), name)


__all__ = [
    "PRESETS",
    "Checkpoint",
    "Classifier",
    "Examples",
    "default_recipe",
    "is_pretrained",
    "load_classifier",
    "locate",
    "model_label",
    "require_model",
]
