"""Any Transformers model: a classifier of texts or images, or a causal language model."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from copy import deepcopy
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor, nn
from transformers import T5EncoderModel, initialization
from transformers.modeling_outputs import SequenceClassifierOutput
from transformers.models.t5.modeling_t5 import T5ClassificationHead

from hard_bench.causal_lm.answer_logits import AnswerLogits
from hard_bench.causal_lm.rotations import own_rotations
from hard_bench.errors import HardBenchError
from hard_bench.kinds import kind_of
from hard_bench.models.adapters import apply_adapter, can_be_a_base
from hard_bench.models.classifier import Classifier, ModelRequest
from hard_bench.models.names import Checkpoint
from hard_bench.models.weights import WeightOptions, quantization_config, require_room
from hard_bench.training.processes import new_accelerator
from hard_bench.training.sharding import load_split

_OF_ANOTHER_PROBLEM = (
    "finetuning_task",
    "sentence_transformers",
    "sbert_ce_default_activation_function",
)


class T5EncoderClassifier(T5EncoderModel):
    """T5 as the paper uses it: a head on the encoder's first token, with no decoder."""

    def __init__(self, config: Any) -> None:
        super().__init__(config)
        self.classification_head = T5ClassificationHead(config)
        self.post_init()

    def _init_weights(self, module: nn.Module) -> None:
        # In a subclass of ours, Transformers passes over the head, and would leave its layers
        # at a deviation of 1: logits in the tens.
        head = getattr(self, "classification_head", None)
        if head is not None and module in (head.dense, head.out_proj):
            initialization.normal_(module.weight, std=self.config.d_model**-0.5)
            initialization.zeros_(module.bias)
        else:
            super()._init_weights(module)

    def forward(self, input_ids: Tensor, attention_mask: Tensor, **_: Any) -> Any:
        states = self.encoder(input_ids=input_ids, attention_mask=attention_mask).last_hidden_state
        return SequenceClassifierOutput(logits=self.classification_head(states[:, 0]))


def load_config(checkpoint: Checkpoint) -> Any:
    return transformers.AutoConfig.from_pretrained(checkpoint.path, **checkpoint.where)


def load_network(model_class: Any, checkpoint: Checkpoint, *, whole: bool, **options: Any) -> Any:
    """A checkpoint's weights in a class of Transformers. Unless `whole`, the head may be new."""
    network, info = model_class.from_pretrained(
        checkpoint.path,
        # Otherwise a checkpoint stored in 16 bits would be trained and scored in 16.
        dtype=options.pop("dtype", torch.float32),
        # On a GPU it would fetch fused kernels from the Hub, which the scorer cannot follow.
        use_kernels=False,
        ignore_mismatched_sizes=True,
        output_loading_info=True,
        **checkpoint.where,
        **options,
    )
    new = {*info["missing_keys"], *(entry[0] for entry in info["mismatched_keys"])}
    needed = list(network.state_dict()) if whole else _backbone(network)
    if absent := [key for key in needed if key in new]:
        raise HardBenchError(
            f"{checkpoint.name} lacks {len(absent)} of the {len(needed)} weights of a "
            f"{type(network).__name__}, such as {absent[0]}. Choose another model, or save this "
            "one with `save_pretrained`, from the unwrapped model."
        )
    network.has_new_weights = bool(new)
    return network


def load(request: ModelRequest) -> Classifier:
    task, config = request.task, load_config(request.checkpoint)
    theirs = [config.id2label[id_] for id_ in sorted(config.id2label)]
    _name_outputs(config, task.labels)
    # Kept from a checkpoint for regression, say, these would misdescribe the saved model.
    config.problem_type = "single_label_classification"
    for key in _OF_ANOTHER_PROBLEM:
        vars(config).pop(key, None)
    if hasattr(config, "use_cache"):
        config.use_cache = False
    network, encoder = _network_and_encoder(_model_class(config, request), config, request)
    encoder.adapt(network)
    backbone = _backbone(network)
    head = [parameter for key, parameter in network.named_parameters() if key not in backbone]
    classifier = _classifier(network, encoder, _logits, head)
    if request.pretrained:
        _name_outputs(network.config, classifier.match_labels(theirs, task))
    return classifier


def _name_outputs(config: Any, labels: Sequence[str]) -> None:
    config.id2label = dict(enumerate(labels))
    config.label2id = {label: id_ for id_, label in enumerate(labels)}


def load_causal_lm(request: ModelRequest) -> Classifier:
    """A causal language model, as a classifier of a row's choices or of its one answer."""
    task, kind = request.task, kind_of(request.task)
    config = load_config(request.checkpoint)
    if not is_causal(config):
        raise HardBenchError(
            f"{request.checkpoint.name} is a {config.model_type} model, and {task.name}'s "
            f"{kind.plural} need a causal language model. Choose one such as {kind.example_model}."
        )
    network, encoder = _network_and_encoder(transformers.AutoModelForCausalLM, config, request)
    answers = AnswerLogits(network)
    return _classifier(network, encoder, lambda _, inputs: answers(**inputs))


def _classifier(network: Any, encoder: Any, logits: Any, head: Sequence[Any] = ()) -> Classifier:
    save = partial(_save, network, encoder.preprocessor)
    classifier = Classifier(network, encoder.encode, save, logits, head=head)
    classifier.preprocessor = encoder.preprocessor
    classifier.has_untrained_weights = getattr(network, "has_new_weights", False)
    return classifier


def is_causal(config: Any) -> bool:
    """BERT and BART have a causal class too, but their checkpoints were trained to look ahead."""
    is_masked = type(config) in transformers.MODEL_FOR_MASKED_LM_MAPPING
    return (
        type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
        and not getattr(config, "is_encoder_decoder", False)
        and (getattr(config, "is_decoder", False) or not is_masked)
    )


def _network_and_encoder(model_class: Any, config: Any, request: ModelRequest) -> tuple[Any, Any]:
    task, checkpoint, adapter = request.task, request.checkpoint, request.adapter
    has_tokenizer = adapter and Path(adapter.path, "tokenizer_config.json").is_file()
    files = adapter if adapter and has_tokenizer else checkpoint
    # The encoder comes first, because it writes its padding token into the config.
    encoder = kind_of(task).encoder(task, files, config, request.max_length)
    # An Auto class and a model's own class name this differently.
    build = getattr(model_class, "from_config", None) or model_class._from_config
    weights = _checked_weights(request, config, build) if request.weights else WeightOptions()
    if not request.pretrained:
        return build(config, dtype=weights.dtype), encoder

    options = {"config": config, "dtype": weights.dtype, "whole": not kind_of(task).has_classes}
    if weights.quantize:
        options["quantization_config"] = quantization_config(weights)
    load = partial(load_network, model_class, checkpoint, **options)
    network = load_split(load, new_accelerator().device) if weights.shard else load()
    if getattr(network, "is_quantized", False):
        # A norm over the few weights that were not quantised would pass for the whole.
        network.requires_grad_(False)
        for layer in network.modules():
            # bitsandbytes would repack the weights for a kernel that passes no gradient back.
            if hasattr(layer, "support_avx512bf16_for_cpu"):
                layer.support_avx512bf16_for_cpu = False
    if adapter:
        apply_adapter(network, adapter)
    return network, encoder


def _checked_weights(request: ModelRequest, config: Any, build: Any) -> WeightOptions:
    """The form in which to load the model, unless it cannot do its work or fit in that form."""
    assert request.weights
    weights, name = request.weights, (request.adapter or request.checkpoint).name
    accelerator = new_accelerator()
    weights = replace(weights, shard=weights.shard and accelerator.num_processes > 1)
    was_quantized = bool(getattr(config, "quantization_config", None))
    if weights.shard and (weights.training == "full" or not request.pretrained):
        raise HardBenchError(
            "--shard and accelerate's FSDP settings split pretrained weights that stay as they "
            "are. Give a pretrained model, with --lora or --epochs 0."
        )
    if weights.quantize or was_quantized:
        _require_work_for_quantized(name, request, weights)
    with torch.device("meta"):
        empty = build(deepcopy(config))
    # The checkpoint's own quantisation stands, and takes at least four bits.
    counted = replace(weights, quantize="4bit") if was_quantized else weights
    require_room(name, empty, counted, accelerator.device, accelerator.num_processes)
    return replace(weights, quantize=None) if was_quantized else weights


def _require_work_for_quantized(name: str, request: ModelRequest, weights: WeightOptions) -> None:
    is_causal_lm = not kind_of(request.task).has_classes
    takes_lora = is_causal_lm and not request.adapter and can_be_a_base(request.checkpoint)
    if weights.shard or not request.pretrained:
        fix = "Leave out --shard." if weights.shard else "Leave out --no-pretrained."
        raise HardBenchError(f"A quantised {name} must be read whole from its checkpoint. {fix}")
    if weights.training == "full" or (weights.training == "lora" and not takes_lora):
        fix = "Add --lora, to train adapters on it" if takes_lora else "Do not quantise it"
        raise HardBenchError(
            f"A quantised {name} cannot be trained. {fix}, or give --epochs 0 --loss-only."
        )
    if weights.training == "none" and weights.norms and not request.adapter:
        fix = ", or --lora --epochs 1 for the norms of adapters" if takes_lora else ""
        raise HardBenchError(
            f"The weights of a quantised {name} have no gradient norm. Add --loss-only{fix}."
        )


def _save(network: Any, preprocessor: Any, folder: Path) -> None:
    with quietly():
        network.save_pretrained(folder)
        preprocessor.save_pretrained(folder)


def _backbone(network: Any) -> list[str]:
    """The names of the weights that a checkpoint has whatever it was trained for."""
    inner = set(network.base_model.parameters())
    return [
        key
        for key, parameter in network.named_parameters()
        if parameter in inner and "pooler" not in key and "classification_head" not in key
    ]


def _model_class(config: Any, request: ModelRequest) -> Any:
    if request.checkpoint.name == "t5" or config.architectures == [T5EncoderClassifier.__name__]:
        return T5EncoderClassifier
    task = request.task
    classes = getattr(transformers, kind_of(task).transformers_classes)
    if type(config) not in classes:
        raise HardBenchError(
            f"{request.checkpoint.name} is a {config.model_type} model, which cannot classify "
            f"{task.name}'s {kind_of(task).plural}. Choose another, such as {task.predictor.model}."
        )
    model_class = classes[type(config)]
    return model_class[0] if isinstance(model_class, tuple) else model_class


def _logits(network: nn.Module, inputs: dict[str, Tensor]) -> Tensor:
    mask = inputs.get("attention_mask")
    with nullcontext() if mask is None else own_rotations(network, mask.sum(1), mask.shape[1]):
        return network(**inputs, return_dict=True).logits


@contextmanager
def quietly() -> Iterator[None]:
    """Silences Transformers, which would report at length that the head is new."""
    logging = transformers.logging
    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()
