"""A user's own PyTorch or Transformers model, in the shape that the scorer takes."""

import inspect
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, nn

from hard_bench.causal_lm.answer_logits import AnswerLogits
from hard_bench.causal_lm.rotations import own_rotations
from hard_bench.causal_lm.vocabulary import autocast_dtype
from hard_bench.errors import HardBenchError, warn
from hard_bench.scoring.batch import without_autocast

_NO_TOKEN = -1


class UserModel(nn.Module):
    """Wraps a user's model so that it takes named inputs and returns logits.

    Inputs named "0", "1" and so on are passed by position.
    """

    def __init__(self, model: nn.Module, output: int | str | None = None) -> None:
        super().__init__()
        if not isinstance(model, nn.Module):
            raise HardBenchError(
                f"The model must be a torch.nn.Module, not a {type(model).__name__}. Load it "
                "first, or pass the `.model` of a pipeline or a Trainer."
            )
        self.model = _unwrapped(model)
        # Or going back to training mode would switch a model that was never in it.
        self.training = False
        self.config = _transformers_config(self.model)
        inner = next(filter(_is_transformers, self.model.modules()), None)
        # Where the labels' names and the pad token are, even if a wrapper hides them.
        is_bare = inner is not None and not _adds_layers(self.model, inner)
        self.inner_config = _transformers_config(inner) if is_bare else self.config
        self.arguments, self.takes_any_name = _arguments(self.model)
        if self.takes_any_name and inner is not None:
            # A wrapper, such as an adapter library's, hands the rest to the model inside it.
            self.arguments |= _arguments(inner)[0]
        self._output = output
        # Whether the inputs are a batch of completions, for a causal language model.
        self.reads_completions = False

    def named_parameters(self, *args: Any, **options: Any) -> Iterator[tuple[str, nn.Parameter]]:
        """The model's parameters, under the names that the user knows."""
        return self.model.named_parameters(*args, **options)

    def forward(self, **inputs: Tensor) -> Tensor:
        if self.reads_completions:
            return AnswerLogits(self.model)(**inputs)
        by_position = [value for name, value in inputs.items() if name.isdigit()]
        by_name: dict[str, Any] = {k: v for k, v in inputs.items() if not k.isdigit()}
        if self.config is not None and "use_cache" in self.arguments:
            by_name["use_cache"] = False
        with ExitStack() as changes:
            text = self.inner_config.get_text_config() if self.inner_config is not None else None
            # A decoder with no pad token would refuse even an unpadded batch.
            if getattr(text, "pad_token_id", _NO_TOKEN) is None:
                changes.enter_context(patch.object(text, "pad_token_id", _NO_TOKEN))
            if self.config is not None and (ids := inputs.get("input_ids")) is not None:
                lengths = ids.new_full((len(ids),), ids.shape[-1])
                changes.enter_context(own_rotations(self.model, lengths, ids.shape[-1]))
            logits = self._logits(self.model(*by_position, **by_name))
        if isinstance(logits, Tensor) and (logits.ndim == 1 or logits.shape[1:] == (1,)):
            raise HardBenchError(
                "The model gives one number for each row, but the scores need one logit for each "
                "class. If it is a binary classifier's z, return the two columns (0, z)."
            )
        return logits

    def _logits(self, result: Any) -> Any:
        """The part of the model's result that `output` names, or else the only one that fits."""
        parts, key = _parts(result), "logits" if self._output is None else self._output
        if key in parts:
            return parts[key]
        tables = {k: x for k, x in parts.items() if isinstance(x, Tensor) and x.ndim == 2}
        if self._output is None and all(table is parts.get(0) for table in tables.values()):
            return parts.get(0, result)
        choices = ", or ".join(f"output={k!r} for {x.shape[1]} classes" for k, x in tables.items())
        fix = f"Name the part that holds the logits: {choices}." if tables else "Leave out output=."
        raise HardBenchError(f"The model's result has no part {key!r}. {fix}")


@contextmanager
def in_precision(model: nn.Module, precision: str) -> Iterator[None]:
    """Takes off the autocast that training or the caller left on, and warns of what remains."""
    device = next(model.parameters()).device
    with ExitStack() as undo:
        undo.enter_context(without_autocast(device))
        for module in model.modules():
            # Accelerate, and so Trainer, leaves its mixed precision in place of `forward`.
            if {"forward", "_original_forward"} <= vars(module).keys():
                undo.enter_context(patch.object(module, "forward", module._original_forward))
        if precision == "float32":
            undo.enter_context(_warning_of_rounding(model, device))
        yield


@contextmanager
def _warning_of_rounding(model: nn.Module, device: torch.device) -> Iterator[None]:
    """Watches the model's first pass for 16-bit weights, or an autocast of its own."""
    causes = set()
    if any(each.dtype in (torch.float16, torch.bfloat16) for each in model.parameters()):
        causes.add("has 16-bit weights, which `model.float()` converts")

    def watch(*_: object) -> None:
        if autocast_dtype(device):
            causes.add("turns autocast on in its forward")

    def report(*_: object) -> None:
        hooks.close()
        if causes:
            warn(
                f"The scores are not exact: the model {', and '.join(sorted(causes))}. "
                'Change that, or accept it with precision="bfloat16".'
            )

    with ExitStack() as hooks:
        for module in model.modules():
            if not isinstance(module, torch.jit.ScriptModule):
                hooks.enter_context(module.register_forward_pre_hook(watch))
        hooks.enter_context(model.register_forward_hook(report))
        yield


def warn_if_mostly_frozen(model: UserModel, exclude: Sequence[str]) -> None:
    """Says what the gradient norm covers, if that is the smaller part of the model."""
    if model.reads_completions and hasattr(model.model, "peft_config"):
        return
    patterns = [exclude] if isinstance(exclude, str) else exclude
    kept = {name: x for name, x in model.named_parameters() if not any(p in name for p in patterns)}
    names = [name for name, parameter in kept.items() if parameter.requires_grad]
    covered, total = sum(kept[name].numel() for name in names), sum(map(torch.numel, kept.values()))
    if 2 * covered < total:
        warn(
            f"The model is mostly frozen, so gradnorm covers {covered:,} of its {total:,} weights: "
            f"{', '.join(names[:4])}{' and more' if len(names) > 4 else ''}. For all of them, "
            "merge any adapter and call `model.requires_grad_(True)`. For an adapter's own, load "
            "it with `is_trainable=True`. If this is meant, name the frozen parts in exclude=."
        )


def _parts(result: Any) -> dict[int | str, Any]:
    """What a model returned, by name and by position. A plain tensor has no parts."""
    if isinstance(result, Mapping):
        return dict(result)
    if isinstance(result, tuple | list):
        return dict(enumerate(result)) | getattr(result, "_asdict", dict)()
    return {"logits": result.logits} if hasattr(result, "logits") else {}


def _adds_layers(wrapper: nn.Module, inner: nn.Module) -> bool:
    return any(each.ndim > 1 for each in set(wrapper.parameters()) - set(inner.parameters()))


def _unwrapped(model: nn.Module) -> nn.Module:
    if isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return _unwrapped(model.module)
    compiled = model._modules.get("_orig_mod") if isinstance(model._modules, dict) else None
    return model if compiled is None else _unwrapped(compiled)


def _is_transformers(module: nn.Module) -> bool:
    # Whoever has such a model has imported the library, and nobody else should wait for it.
    library = sys.modules.get("transformers.modeling_utils")
    return library is not None and isinstance(module, library.PreTrainedModel)


def _transformers_config(model: nn.Module | None) -> Any:
    config = getattr(model, "config", None)
    return config if hasattr(config, "get_text_config") else None


def _arguments(model: nn.Module) -> tuple[set[str], bool]:
    """The names that a model's `forward` takes, and whether it takes any others."""
    try:
        given = inspect.signature(model.forward).parameters.values()
    except ValueError:  # TorchScript
        return set(), False
    names = {x.name for x in given if x.kind in (x.POSITIONAL_OR_KEYWORD, x.KEYWORD_ONLY)}
    return names, any(x.kind is x.VAR_KEYWORD for x in given)
