"""Any timm model, by its name, its Hub id or its folder."""

from pathlib import Path
from typing import Any

import timm
from timm.data import create_transform, resolve_model_data_config
from timm.models._hub import save_for_hf
from torch import nn
from torchvision.transforms import Normalize

from hard_bench.kinds.image_examples import resized_images
from hard_bench.models.classifier import Classifier, ModelRequest
from hard_bench.models.names import Checkpoint
from hard_bench.models.presets import PRESETS


def create(checkpoint: Checkpoint, num_classes: int, pretrained: bool = True) -> Any:
    """timm's network for a checkpoint. With 0 classes, it gives features."""
    name, pinned = checkpoint.path, f"{checkpoint.path}@{checkpoint.commit}"
    overlay = None
    if checkpoint.folder:
        name = f"local-dir:{name}"
    elif checkpoint.name.startswith(("hf-hub:", "hf_hub:")):
        name = f"hf-hub:{pinned}"
    elif checkpoint.commit:
        name, overlay = name.removeprefix("timm/"), {"hf_hub_id": pinned}
    return timm.create_model(
        name, pretrained=pretrained, num_classes=num_classes, pretrained_cfg_overlay=overlay
    )


def load(request: ModelRequest) -> Classifier:
    task, name = request.task, request.checkpoint.name
    network = create(request.checkpoint, len(task.labels), request.pretrained)
    # The paper's EfficientNetV2 reads images at its test size, which is the larger.
    test_size = name in PRESETS
    data_config = resolve_model_data_config(network, use_test_size=test_size)
    to_bytes = create_transform(**data_config, normalize=False)
    standardise = Normalize(data_config["mean"], data_config["std"])

    def save(folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        # The saved model must see images as this one did, whichever size is asked of it.
        kept = {k: v for k, v in network.pretrained_cfg.items() if not k.startswith("test_")}
        network.pretrained_cfg = kept | data_config
        save_for_hf(network, folder, {"label_names": names}, safe_serialization=True)

    # A distilled model has two.
    head = network.get_classifier()
    classifier = Classifier(
        network,
        lambda rows: resized_images(
            rows,
            task.inputs[0],
            lambda image: to_bytes(image).numpy(),
            lambda pixels: standardise(pixels.float().div_(255)),
        ),
        save,
        head=list(nn.ModuleList(head if isinstance(head, tuple) else [head]).parameters()),
    )
    classifier.has_untrained_weights = network.pretrained_cfg["num_classes"] != len(task.labels)
    theirs = network.pretrained_cfg.get("label_names") if request.pretrained else None
    names = classifier.match_labels(theirs or (), task)
    return classifier
