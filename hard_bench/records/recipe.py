"""How a model is trained. Runs and scores store it beside their results."""

from dataclasses import dataclass, fields
from typing import Literal

from hard_bench.catalog.task import Frozen

Precision = Literal["float32", "bfloat16"]
Quantization = Literal["4bit", "8bit"]
Mix = Literal["mixup", "cutmix"]
# Adapters start at zero and have few weights, so they need larger steps than a whole model.
_LORA_RATE_FACTOR = 10


class Recipe(Frozen):
    """The hyperparameters of one training run."""

    epochs: int
    # Over all processes together.
    batch_size: int
    learning_rate: float
    optimizer: Literal["adam", "adamw", "sgd"] = "adam"
    weight_decay: float = 0.0
    schedule: Literal["constant", "linear", "halving", "one_cycle"] = "constant"
    mix: Mix | None = None
    precision: Precision = "float32"

    def overridden(self, **chosen: object) -> "Recipe":
        """A copy that takes each chosen setting that is not None."""
        return self.model_copy(update={k: v for k, v in chosen.items() if v is not None})


@dataclass(frozen=True)
class RecipeOptions:
    """What a user chose of a recipe, in any command. None keeps the usual setting."""

    epochs: int | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    precision: Precision | None = None
    mix: Mix | None = None

    def applied_to(self, usual: Recipe, lora: bool = False) -> Recipe:
        """The recipe to train by. With `lora`, the usual learning rate is that of adapters."""
        if lora and usual.optimizer != "sgd":
            # Rounded, so that writing the same rate as a flag names the same runs.
            rate = round(_LORA_RATE_FACTOR * usual.learning_rate, 12)
            usual = usual.overridden(learning_rate=rate)
        chosen = {each.name: getattr(self, each.name) for each in fields(RecipeOptions)}
        return usual.overridden(**chosen)
