"""The paper's 11 models and the settings that it trains them with."""

from dataclasses import dataclass
from typing import Literal

from hard_bench.catalog import Task
from hard_bench.kinds import kind_of
from hard_bench.records.recipe import Recipe

Library = Literal["convnet", "timm", "transformers"]

_TEXT = Recipe(epochs=20, batch_size=32, learning_rate=2e-5, schedule="linear")
# As TRL trains by default.
_LANGUAGE_MODEL = Recipe(epochs=3, batch_size=8, learning_rate=2e-5, schedule="linear")
_FROM_SCRATCH = Recipe(epochs=50, batch_size=32, learning_rate=1e-3, schedule="halving")
_FINE_TUNING = Recipe(epochs=10, batch_size=32, learning_rate=5e-5, weight_decay=1e-4)
_ONE_CYCLE = Recipe(
    epochs=15,
    batch_size=32,
    learning_rate=1e-3,
    optimizer="adamw",
    weight_decay=0.005,
    schedule="one_cycle",
)
_LARGE_IMAGES = Recipe(epochs=30, batch_size=256, learning_rate=0.1, optimizer="sgd")
_LARGE_IMAGES_SLOWLY = _LARGE_IMAGES.overridden(learning_rate=0.01)


@dataclass(frozen=True)
class Preset:
    """One of the paper's models: where it comes from, and how it is trained."""

    # The name of the task kind that it reads.
    modality: str
    loader: Library
    checkpoint: str
    pretrained: bool
    recipe: Recipe
    large_image_recipe: Recipe | None = None
    # Whether it can also score multiple choice and completions.
    is_causal: bool = False


PRESETS = {
    "transformer": Preset("text", "transformers", "bert-base-uncased", False, _TEXT),
    "bert": Preset("text", "transformers", "bert-base-uncased", True, _TEXT),
    "gpt2": Preset("text", "transformers", "gpt2", True, _TEXT, is_causal=True),
    "roberta": Preset("text", "transformers", "roberta-base", True, _TEXT),
    "t5": Preset("text", "transformers", "google-t5/t5-base", True, _TEXT),
    "ffn": Preset("image", "convnet", "ffn", False, _FROM_SCRATCH, _LARGE_IMAGES_SLOWLY),
    "vgg16": Preset(
        "image",
        "convnet",
        "vgg16",
        False,
        _FROM_SCRATCH.overridden(learning_rate=1e-4),
        _LARGE_IMAGES_SLOWLY,
    ),
    "resnet18": Preset("image", "convnet", "resnet18", False, _FROM_SCRATCH, _LARGE_IMAGES),
    "densenet121": Preset("image", "convnet", "densenet121", False, _FROM_SCRATCH, _LARGE_IMAGES),
    "vit": Preset("image", "transformers", "google/vit-base-patch16-224", True, _FINE_TUNING),
    "efficientnetv2": Preset("image", "timm", "tf_efficientnetv2_s.in1k", True, _ONE_CYCLE),
}


def default_recipe(model: str, task: Task, shots: int, pretrained: bool | None) -> Recipe:
    """A preset's settings. Any other model gets those of the presets that it is most like."""
    if not kind_of(task).has_classes:
        return _LANGUAGE_MODEL
    if task.image is None:
        return _TEXT.overridden(epochs=50 if shots <= 100 else 20 if shots <= 1000 else 10)
    preset = PRESETS.get(model) or PRESETS["resnet18" if pretrained is False else "vit"]
    if preset.large_image_recipe is None:
        return preset.recipe
    recipe = preset.recipe if task.image.is_small else preset.large_image_recipe
    return recipe.overridden(epochs=task.epochs_from_scratch)
