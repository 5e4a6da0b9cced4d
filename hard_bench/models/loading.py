"""From a name to a classifier: a preset, a folder, a timm model or a Transformers one."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module

import torch

from hard_bench.catalog import Task
from hard_bench.errors import HardBenchError, first_line
from hard_bench.kinds import kind_of
from hard_bench.models.adapters import merged_checkpoint
from hard_bench.models.classifier import Classifier, ModelRequest
from hard_bench.models.names import (
    ADAPTER_CONFIG,
    CONFIG_FILE,
    is_pretrained,
    model_folder,
    model_label,
    presets_for,
    require_model,
)
from hard_bench.models.presets import PRESETS, Loader

# Named, not imported, because timm and Transformers each take seconds to import.
_LOADERS: dict[Loader, tuple[str, str]] = {
    "causal_lm": ("causal_lm", "load"),
    "convnet": ("convnets", "load"),
    "timm": ("from_timm", "load"),
    "timm_at_test_size": ("from_timm", "load_at_test_size"),
    "transformers": ("from_transformers", "load"),
    "t5_encoder": ("from_transformers", "load_t5_encoder"),
}


def load_classifier(
    name: str, task: Task, seed: int, pretrained: bool | None = None, max_length: int | None = None
) -> Classifier:
    """Loads a model by name, with a head for the task's labels or as a causal language model.

    Whatever is not pretrained is initialised from `seed`. The global generator is untouched.
    """
    require_model(name, task)
    with explaining_failure(name, task):
        checkpoint = checkpoint_of(name)
        request = ModelRequest(checkpoint, task, is_pretrained(name, pretrained), max_length)
        module, function = _LOADERS[_find_loader(name, task)]
        load: Callable[[ModelRequest], Classifier]
        load = getattr(import_module(f"hard_bench.models.{module}"), function)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            return load(request).eval()


def checkpoint_of(name: str) -> str:
    """What a library loads for this name. An adapter's folder is first merged into its base."""
    if name in PRESETS:
        return PRESETS[name].checkpoint
    folder = model_folder(name)
    if folder and (folder / ADAPTER_CONFIG).is_file():
        folder = merged_checkpoint(folder, model_label(name))
    return str(folder or name)


@contextmanager
def explaining_failure(name: str, task: Task) -> Iterator[None]:
    """Turns whatever goes wrong in loading a model into one message."""
    try:
        yield
    except HardBenchError:
        raise
    except Exception as error:  # Three libraries and a download, each with errors of its own.
        raise HardBenchError(
            f"Cannot load the model {name} ({first_line(error)}). Check the name and the network, "
            f"or give a folder that holds the model, or a preset: {presets_for(task)}."
        ) from error


def _find_loader(name: str, task: Task) -> Loader:
    folder, kind = model_folder(name), kind_of(task)
    if "causal_lm" in kind.libraries:
        return "causal_lm"
    if name in PRESETS:
        return PRESETS[name].loader
    if folder and (folder / CONFIG_FILE).is_file():
        if "convnet" not in kind.libraries:
            raise HardBenchError(
                f"{name} reads images, but {task.name} has {kind.plural}. Choose another."
            )
        return "convnet"
    if "timm" in kind.libraries and not (folder and (folder / ADAPTER_CONFIG).is_file()):
        from hard_bench.models import from_timm

        if from_timm.owns(folder) if folder else from_timm.knows(name):
            return "timm"
    return "transformers"
