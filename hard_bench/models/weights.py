"""How a predictor's weights are held in memory, and whether they will fit before they are read."""

from dataclasses import dataclass, replace
from importlib.util import find_spec
from typing import Any, Literal

import torch
from torch import nn

from hard_bench.errors import HardBenchError
from hard_bench.records.recipe import Precision, Quantization
from hard_bench.training.memory import memory_at_hand
from hard_bench.training.sharding import blocks_of

# The rest is the least that the libraries and one row's activations need.
_SHARE_FOR_WEIGHTS = 0.9
# The weight in float32, its gradient, and Adam's two moments.
_BYTES_TO_TRAIN_A_WEIGHT = 16
_QUANTIZED_BYTES = {"4bit": 0.5, "8bit": 1}
_MOST_PROCESSES = 1024


@dataclass(frozen=True)
class WeightOptions:
    """What a model is loaded for, and in what form."""

    precision: Precision = "float32"
    quantize: Quantization | None = None
    shard: bool = False
    training: Literal["none", "lora", "full"] = "none"
    # Whether its gradient norms are wanted, and not only its losses.
    norms: bool = True

    @property
    def dtype(self) -> torch.dtype:
        """Weights that are trained stay in float32, as most updates would round away in 16 bits."""
        is_rounded = self.precision == "bfloat16" and self.training != "full"
        return torch.bfloat16 if is_rounded else torch.float32


def quantization_config(weights: WeightOptions) -> Any:
    """The settings with which Transformers has bitsandbytes quantise a model as it is read."""
    from transformers import BitsAndBytesConfig

    if not find_spec("bitsandbytes"):
        raise HardBenchError(
            "--quantize needs bitsandbytes. Run: pip install 'hard-bench[quantize]'"
        )
    if weights.quantize == "8bit":
        # Outliers are sought in the whole batch, so a row's score would depend on its neighbours.
        return BitsAndBytesConfig(load_in_8bit=True, llm_int8_threshold=0.0)
    return BitsAndBytesConfig(
        load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_compute_dtype=weights.dtype
    )


def require_room_to_merge(name: str, empty: nn.Module) -> None:
    """Refuses an adapter whose base, here on the meta device, cannot be held whole in float32."""
    needed = torch.float32.itemsize * sum(each.numel() for each in empty.parameters())
    if needed > (room := memory_at_hand(torch.device("cpu")) * _SHARE_FOR_WEIGHTS):
        raise HardBenchError(
            f"{name} is no plain LoRA adapter of a language model, so it is merged into its base "
            f"in float32. That needs {_gb(needed)}, but this process has room for {_gb(room)}. "
            "Merge it in bfloat16 with peft's `merge_and_unload`, and give the saved folder."
        )


def require_room(
    name: str, empty: Any, weights: WeightOptions, device: torch.device, processes: int
) -> None:
    """Refuses a model whose weights cannot fit, and names the flags with which they would.

    `empty` is the model on the meta device. `processes` is how many were started.
    """
    total = sum(each.numel() for each in empty.parameters())
    blocks = blocks_of(empty)
    sizes = [sum(each.numel() for each in block.parameters()) for block in blocks] or [0]
    layers = (layer for block in blocks for layer in block.modules())
    linear = sum(layer.weight.numel() for layer in layers if isinstance(layer, nn.Linear))

    def needed(chosen: WeightOptions, parts: int = processes) -> float:
        size = chosen.dtype.itemsize
        if chosen.training == "full":
            return total * _BYTES_TO_TRAIN_A_WEIGHT
        if chosen.quantize:
            return (total - linear) * size + linear * _QUANTIZED_BYTES[chosen.quantize]
        if chosen.shard and parts > 1:
            return (total - sum(sizes) * (1 - 1 / parts) + max(sizes)) * size
        return total * size

    room = memory_at_hand(device) * _SHARE_FOR_WEIGHTS
    if needed(weights) <= room:
        return
    frozen = replace(weights, training="lora") if weights.training == "full" else weights
    rounded = replace(frozen, precision="bfloat16")
    # A quantised model has norms only for adapters.
    norms = weights.norms and weights.training != "none"
    forms = [frozen, rounded]
    if empty.get_output_embeddings() is not None:  # A quantised classifier cannot be trained.
        forms.append(replace(rounded, quantize="4bit", shard=False, norms=norms))
    fitting = [each for each in forms if needed(each) <= room]
    fixes = [f"Add {_added_flags(weights, each)}, for {_gb(needed(each))}" for each in fitting[:1]]
    split = replace(rounded, quantize=None, shard=True)
    parts = next((n for n in range(2, _MOST_PROCESSES) if needed(split, n) <= room), None)
    if parts and not getattr(empty.config, "quantization_config", None):
        flags = _added_flags(weights, split) or "these flags"
        fixes.append(f"Launch {parts} or more processes, each with this much memory, with {flags}")
    fixes.append("Choose a smaller model")
    purpose = "to train every weight" if weights.training == "full" else "for its weights"
    raise HardBenchError(
        f"{name} needs {_gb(needed(weights))} {purpose}, but this process has room for "
        f"{_gb(room)} on its {device.type.upper()}. Do one of these:\n  " + "\n  ".join(fixes)
    )


def _added_flags(given: WeightOptions, wanted: WeightOptions) -> str:
    """What to change in the command that asked for `given`."""
    flags = {
        "training": "--lora",
        "precision": "--precision bfloat16",
        "quantize": "--quantize 4bit" if wanted.quantize else "--quantize none",
        "norms": "--loss-only",
        "shard": "--shard" if wanted.shard else "without --shard",
    }
    return " ".join(flags[key] for key in flags if getattr(given, key) != getattr(wanted, key))


def _gb(size: float) -> str:
    return f"{size / 1e9:,.1f} GB"
