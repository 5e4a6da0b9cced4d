"""The one way from a model's name to its weights: a preset, a folder, timm or Transformers."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace

import torch

from hard_bench.catalog import Task
from hard_bench.errors import HardBenchError
from hard_bench.kinds import kind_of
from hard_bench.models.adapters import merged_checkpoint
from hard_bench.models.classifier import Classifier, ModelRequest
from hard_bench.models.names import (
    ADAPTER_CONFIG,
    Checkpoint,
    cannot_load,
    is_pretrained,
    locate,
    require_model,
    require_unchanged,
)


def load_classifier(
    model: str | Checkpoint,
    task: Task,
    seed: int,
    pretrained: bool | None = None,
    max_length: int | None = None,
) -> Classifier:
    """Loads a model with a head for the task's labels, or as a causal language model.

    A name is located first. Whatever is not pretrained is initialised from `seed`, and the global
    generator is untouched.
    """
    name = model if isinstance(model, str) else model.name
    require_model(name, task)
    checkpoint = locate(name, task, pretrained) if isinstance(model, str) else model
    with opened(checkpoint, task) as files, torch.random.fork_rng(devices=[]):
        load = _loader(files, task)
        torch.default_generator.manual_seed(seed)
        classifier = load(ModelRequest(files, task, is_pretrained(name, pretrained), max_length))
    classifier.checkpoint = checkpoint
    return classifier.eval()


@contextmanager
def opened(checkpoint: Checkpoint, task: Task | None = None) -> Iterator[Checkpoint]:
    """Gives the checkpoint as a library can read it, with an adapter merged into its base.

    Inside the block Transformers is quiet, and whatever goes wrong becomes one message.
    """
    quiet: Callable = nullcontext
    if checkpoint.library == "transformers":
        from hard_bench.models.from_transformers import quietly as quiet
    try:
        require_unchanged(checkpoint)
        with quiet():
            if checkpoint.folder and (checkpoint.folder / ADAPTER_CONFIG).is_file():
                yield replace(checkpoint, path=str(merged_checkpoint(checkpoint)), base=None)
            else:
                yield checkpoint
    except HardBenchError:
        raise
    except Exception as error:  # Three libraries and a download, each with errors of its own.
        raise cannot_load(checkpoint.name, task, error) from error


def _loader(checkpoint: Checkpoint, task: Task) -> Callable[[ModelRequest], Classifier]:
    # Each library takes seconds to import, so only the one that is needed is.
    if checkpoint.library == "convnet":
        from hard_bench.models import convnets

        return convnets.load
    if checkpoint.library == "timm" and "timm" in kind_of(task).libraries:
        from hard_bench.models import from_timm

        return from_timm.load
    from hard_bench.models import from_transformers

    return from_transformers.load if kind_of(task).has_classes else from_transformers.load_causal_lm
