"""LoRA, by peft: adding adapters to a classifier, and reading a folder that holds only adapters."""

import atexit
import json
import shutil
import tempfile
from collections.abc import Callable
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from safetensors import safe_open
from torch import nn

from hard_bench.errors import HardBenchError, explained
from hard_bench.models.classifier import Classifier
from hard_bench.models.names import ADAPTER_CONFIG, Checkpoint
from hard_bench.models.weights import require_room_to_merge
from hard_bench.training.sharding import changing, join_on_first_process

LORA_RANK = 8
_ADAPTER_WEIGHTS = "adapter_model.safetensors"
# The class of Transformers that each of peft's task types was made with.
_AUTO_CLASSES = {
    "SEQ_CLS": "AutoModelForSequenceClassification",
    "TOKEN_CLS": "AutoModelForTokenClassification",
    "QUESTION_ANS": "AutoModelForQuestionAnswering",
    "CAUSAL_LM": "AutoModelForCausalLM",
    "SEQ_2_SEQ_LM": "AutoModelForSeq2SeqLM",
    "FEATURE_EXTRACTION": "AutoModel",
}
_CAUSAL_LMS = ("ForCausalLM", "GPT2LMHeadModel")


def require_peft(purpose: str) -> ModuleType:
    try:
        import peft
    except ImportError as error:
        raise HardBenchError(
            f"{purpose} needs peft. Run: pip install 'hard-bench[lora]'"
        ) from error
    return peft


def add_lora(classifier: Classifier, rank: int, seed: int) -> None:
    """Freezes all but the head, and adapts every other linear layer, convolution and expert.

    The classifier's `save` then merges the adapters in, and writes an ordinary model.
    """
    peft = require_peft("LoRA")
    from transformers.pytorch_utils import Conv1D

    network, head = classifier.network, set(classifier.head)
    # A language model's output layer is often its embedding too, which merging would change.
    output = getattr(network, "get_output_embeddings", lambda: None)()
    layers = {
        name: layer
        for name, layer in network.named_modules()
        if isinstance(layer, nn.Linear | nn.Conv2d | Conv1D)
        and layer.weight not in head
        and layer is not output
        # peft cannot merge the adapter of a grouped convolution.
        and getattr(layer, "groups", 1) == 1
    }
    # A mixture of experts keeps each layer of all its experts in one tensor, and in no module.
    experts = [
        name
        for name, weight in network.named_parameters()
        if weight.ndim == 3 and "experts" in name.split(".")
    ]
    # A language model has no head of ours, so its adapters say all that training changes.
    stand_alone = output is not None and not head and can_be_a_base(classifier.checkpoint)
    config = peft.LoraConfig(
        task_type="CAUSAL_LM" if stand_alone else None,
        r=rank,
        lora_alpha=2 * rank,
        target_modules=list(layers),
        target_parameters=experts or None,
        fan_in_fan_out=any(isinstance(layer, Conv1D) for layer in layers.values()),
    )
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        # This changes the network in place.
        adapted = peft.get_peft_model(network, config, revision=classifier.checkpoint.commit)
    for parameter in head:
        parameter.data = parameter.data.float()
        parameter.requires_grad_(True)

    def save_adapters(folder: Path) -> None:
        adapted.save_pretrained(folder, save_embedding_layers=False)
        classifier.preprocessor.save_pretrained(folder)

    classifier.before_saving = adapted.merge_and_unload
    classifier.save_adapters = save_adapters if stand_alone else None


def can_be_a_base(checkpoint: Checkpoint) -> bool:
    """Whether saved adapters can refer to it. A workspace's predictor is replaced by the next."""
    folder = checkpoint.folder
    return not checkpoint.base and not (folder and folder.parent.name == "predictors")


def predictor_saver(classifier: Classifier) -> Callable[[Path], None]:
    """How the first process saves a trained predictor: as adapters if it can. All must call it."""
    if classifier.save_adapters:
        return classifier.save_adapters
    join_on_first_process(classifier)
    return classifier.save


def is_plain_lora(adapter: Checkpoint) -> bool:
    """Whether a folder has only LoRA matrices, for a language model that is no adapter itself."""
    folder = adapter.folder
    if not (folder and (folder / _ADAPTER_WEIGHTS).is_file()) or not adapter.base:
        return False
    config = json.loads((folder / ADAPTER_CONFIG).read_bytes())
    path = folder / _ADAPTER_WEIGHTS
    with explained(f"Cannot read {path}"), safe_open(path, "pt") as file:
        is_only_lora = all(".lora_" in key for key in file.keys())  # noqa: SIM118 (it is no dict)
    return is_only_lora and _made_with(config).endswith(_CAUSAL_LMS) and not adapter.base.base


def _made_with(config: dict[str, Any]) -> str:
    """The class of Transformers that an adapter is for. peft notes it where no task type is set."""
    noted = (config.get("auto_mapping") or {}).get("base_model_class", "")
    return _AUTO_CLASSES.get(config.get("task_type") or "", noted)


def apply_adapter(network: nn.Module, adapter: Checkpoint) -> None:
    """Merges plain LoRA adapters into their base, a layer at a time and with no copy of it.

    On a quantised base they stay apart, as its only trainable weights: merging would round them.
    """
    peft = require_peft(f"{adapter.path} holds an adapter, and reading it")
    adapted = peft.PeftModel.from_pretrained(
        network, adapter.path, is_trainable=True, torch_device="cpu"
    )
    if getattr(network, "is_quantized", False):
        return
    for layer in network.modules():
        if isinstance(layer, peft.tuners.lora.LoraLayer):
            with changing(layer.get_base_layer()):
                layer.merge()
    adapted.unload().requires_grad_(True)


@cache
def merged_checkpoint(adapter: Checkpoint) -> Path:
    """A temporary folder with the adapter's base model, and the adapter merged into it.

    Merging in the class that the adapter was made for leaves an ordinary checkpoint, whatever kind
    of problem that was.
    """
    folder, base = Path(adapter.path), adapter.base
    peft = require_peft(f"{folder} holds an adapter, and reading it")
    import transformers

    config = json.loads((folder / ADAPTER_CONFIG).read_bytes())
    model_class = getattr(transformers, _made_with(config), None)
    if not (base and model_class and "num_virtual_tokens" not in config):
        raise HardBenchError(
            f"{folder} holds an adapter that cannot be merged into a Transformers model. "
            "Give a folder with a whole model, or this one's base model."
        )
    if not (folder / _ADAPTER_WEIGHTS).is_file():
        raise HardBenchError(
            f"{folder} has no {_ADAPTER_WEIGHTS}. Load the adapter with peft, and save it again "
            "with `save_pretrained`."
        )
    whole = base
    while whole.base:
        whole = whole.base
    base_config = transformers.AutoConfig.from_pretrained(whole.path, **whole.where)
    with torch.device("meta"):
        empty = getattr(model_class, "from_config", model_class)(base_config)
    require_room_to_merge(adapter.name, empty)
    merged = Path(tempfile.mkdtemp(prefix="hard-bench-adapter-"))
    atexit.register(shutil.rmtree, merged, ignore_errors=True)
    with torch.random.fork_rng(devices=[]):
        # A weight that neither the base nor the adapter has must be the same in every process.
        torch.default_generator.manual_seed(0)
        options = {"ignore_mismatched_sizes": True, **_head(folder), **base.where}
        network = model_class.from_pretrained(base.path, dtype=torch.float32, **options)
        reads_images = network.main_input_name == "pixel_values"
        loader = transformers.AutoImageProcessor if reads_images else transformers.AutoTokenizer
        own = "preprocessor_config.json" if reads_images else "tokenizer_config.json"
        if (folder / own).is_file():
            preprocessor = loader.from_pretrained(folder)
        else:
            preprocessor = loader.from_pretrained(base.path, **base.where)
        if not reads_images and len(preprocessor) > network.get_input_embeddings().num_embeddings:
            network.resize_token_embeddings(len(preprocessor))
        adapted = peft.PeftModel.from_pretrained(network, folder, torch_device="cpu")
        adapted.merge_and_unload().save_pretrained(merged)
        preprocessor.save_pretrained(merged)
    return merged


def _head(folder: Path) -> dict[str, Any]:
    """Options that give the base model the labels of the adapter's own head, if it has one."""
    if (folder / "config.json").is_file() and (
        names := json.loads((folder / "config.json").read_bytes()).get("id2label")
    ):
        return {"id2label": {int(id_): name for id_, name in names.items()}}
    with safe_open(folder / _ADAPTER_WEIGHTS, "pt") as file:
        keys = [key for key in file.keys() if "lora_" not in key]  # noqa: SIM118 (it is no dict)
        heads = [key for key in keys if {"classifier", "score"} & set(key.split("."))]
        sizes = [file.get_slice(key).get_shape()[0] for key in heads]
    return {"num_labels": min(sizes)} if sizes else {}
