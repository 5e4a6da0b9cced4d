"""The one way from a model's name to its weights: a preset, a folder, timm or Transformers."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace

import torch

from hard_bench.catalog import Task
from hard_bench.errors import HardBenchError
from hard_bench.kinds import kind_of
from hard_bench.models.adapters import is_plain_lora, merged_checkpoint
from hard_bench.models.classifier import Classifier, ModelRequest
from hard_bench.models.names import (
    ADAPTER_CONFIG,
    Checkpoint,
    is_pretrained,
    loading,
    locate,
    require_model,
    require_unchanged,
)
from hard_bench.models.weights import WeightOptions


def load_classifier(
    model: str | Checkpoint,
    task: Task,
    seed: int,
    pretrained: bool | None = None,
    max_length: int | None = None,
    weights: WeightOptions | None = None,
) -> Classifier:
    """Loads a model with a head for the task's labels, or as a causal language model.

    A name is located first. Whatever is not pretrained is initialised from `seed`, and the global
    generator is untouched. With `weights`, a model that will not fit in that form is refused.
    """
    name = model if isinstance(model, str) else model.name
    require_model(name, task)
    checkpoint = locate(name, task, pretrained) if isinstance(model, str) else model
    pretrained, whole, adapter = is_pretrained(name, pretrained), checkpoint, None
    if checkpoint.base and not kind_of(task).has_classes and is_plain_lora(checkpoint):
        require_unchanged(checkpoint)
        whole, adapter = checkpoint.base, checkpoint
    is_plain = whole.library == "transformers" and not whole.base
    if weights and (weights.shard or weights.quantize) and not is_plain:
        raise HardBenchError(
            f"{name} cannot be split or quantised: that takes a Transformers model, or plain "
            "LoRA adapters on a language model. Leave out --shard and --quantize."
        )
    with opened(whole, task) as files, torch.random.fork_rng(devices=[]):
        load = _loader(files, task)
        torch.default_generator.manual_seed(seed)
        classifier = load(ModelRequest(files, task, pretrained, max_length, weights, adapter))
    classifier.checkpoint = checkpoint
    classifier.has_untrained_weights |= not pretrained
    return classifier.eval()


@contextmanager
def opened(checkpoint: Checkpoint, task: Task | None = None) -> Iterator[Checkpoint]:
    """Gives the checkpoint as a library can read it, with an adapter merged into its base.

    Inside the block Transformers is quiet, and whatever goes wrong becomes one message.
    """
    quiet: Callable = nullcontext
    if checkpoint.library == "transformers":
        from hard_bench.models.from_transformers import quietly as quiet
    with loading(checkpoint.name, task), quiet():
        require_unchanged(checkpoint)
        if checkpoint.folder and (checkpoint.folder / ADAPTER_CONFIG).is_file():
            checkpoint = replace(checkpoint, path=str(merged_checkpoint(checkpoint)), base=None)
        yield checkpoint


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
