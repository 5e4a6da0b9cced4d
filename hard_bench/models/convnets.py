"""The paper's networks that learn images from scratch: its FFN, and three from torchvision."""

from collections.abc import Callable
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch import nn
from torchvision import models

from hard_bench.catalog import ImageFormat
from hard_bench.errors import HardBenchError
from hard_bench.kinds import kind_of
from hard_bench.kinds.image_examples import formatted_images
from hard_bench.models.classifier import Classifier, ModelRequest
from hard_bench.models.names import CONFIG_FILE
from hard_bench.records.versioned import Record

# Not "DEFAULT", which a later torchvision may point at other weights.
_WEIGHTS = "IMAGENET1K_V1"
_WEIGHTS_FILE = "model.safetensors"


class _Saved(Record):
    architecture: str
    labels: tuple[str, ...]
    image: ImageFormat


def _ffn(classes: int, image: ImageFormat, pretrained: bool) -> nn.Module:
    """A LeNet, in spite of its name."""
    if pretrained:
        raise HardBenchError("There are no pretrained weights for ffn. Leave out --pretrained.")
    kernel, pool, wide, narrow = (5, 2, 800, 100) if image.is_small else (3, 4, 2000, 1000)
    side = ((image.size - kernel + 1) // pool - kernel + 1) // pool
    return nn.Sequential(
        *(nn.Conv2d(3, 6, kernel), nn.ReLU(), nn.MaxPool2d(pool)),
        *(nn.Conv2d(6, 16, kernel), nn.ReLU(), nn.MaxPool2d(pool)),
        nn.Flatten(),
        *(nn.Linear(16 * side**2, wide), nn.ReLU()),
        *(nn.Linear(wide, narrow), nn.ReLU()),
        nn.Linear(narrow, classes),
    )


def _vgg16(classes: int, image: ImageFormat, pretrained: bool) -> nn.Module:
    network = models.vgg16_bn(weights=_WEIGHTS if pretrained else None)
    if image.is_small:
        network.avgpool, network.classifier = nn.AdaptiveAvgPool2d(1), nn.Linear(512, classes)
    else:
        network.classifier[-1] = _head(network.classifier[-1], classes)
    return _channels_last(network)


def _resnet18(classes: int, image: ImageFormat, pretrained: bool) -> nn.Module:
    network = models.resnet18(weights=_WEIGHTS if pretrained else None)
    network.fc = _head(network.fc, classes)
    if image.is_small:
        network.conv1, network.maxpool = _small_stem(), nn.Identity()
    return _channels_last(network)


def _densenet121(classes: int, image: ImageFormat, pretrained: bool) -> nn.Module:
    network = models.densenet121(weights=_WEIGHTS if pretrained else None)
    network.classifier = _head(network.classifier, classes)
    if image.is_small:
        network.features.conv0, network.features.pool0 = _small_stem(), nn.Identity()
    return _channels_last(network)


_ARCHITECTURES: dict[str, Callable[[int, ImageFormat, bool], nn.Module]] = {
    "ffn": _ffn,
    "vgg16": _vgg16,
    "resnet18": _resnet18,
    "densenet121": _densenet121,
}


def load(request: ModelRequest) -> Classifier:
    task, name, folder = request.task, request.checkpoint.name, request.checkpoint.folder
    if task.image is None:
        raise HardBenchError(
            f"{name} reads images, but {task.name} has {kind_of(task).plural}. Choose another."
        )
    if folder is None:
        saved = _Saved(architecture=name, labels=task.labels, image=task.image)
    elif (saved := _Saved.read(folder / CONFIG_FILE)).labels != task.labels:
        raise HardBenchError(
            f"{folder} was trained on other labels than {task.name}'s. Choose another model."
        )
    build = _ARCHITECTURES[saved.architecture]
    network = build(len(task.labels), saved.image, request.pretrained and folder is None)
    if folder and request.pretrained:
        network.load_state_dict(load_file(folder / _WEIGHTS_FILE))

    def save(target: Path) -> None:
        saved.write(target / CONFIG_FILE)
        weights = {name: value.contiguous() for name, value in network.state_dict().items()}
        save_file(weights, target / _WEIGHTS_FILE)

    linear = [layer for layer in network.modules() if isinstance(layer, nn.Linear)]
    classifier = Classifier(
        network,
        lambda rows: formatted_images(rows, task.inputs[0], saved.image),
        save,
        image_format=saved.image,
        head=list(linear[-1].parameters()),
    )
    is_like_imagenet = name != "ffn" and len(task.labels) == 1000 and not saved.image.is_small
    classifier.has_untrained_weights = folder is None and not is_like_imagenet
    return classifier


def _head(head: nn.Linear, classes: int) -> nn.Linear:
    return head if head.out_features == classes else nn.Linear(head.in_features, classes)


def _small_stem() -> nn.Module:
    # The usual stem shrinks an image fourfold, which leaves too little of 32 pixels.
    return nn.Conv2d(3, 64, kernel_size=3, padding=1, bias=False)


def _channels_last(network: nn.Module) -> nn.Module:
    """The same numbers in the layout that convolutions are fastest in."""
    return network.to(memory_format=torch.channels_last)
