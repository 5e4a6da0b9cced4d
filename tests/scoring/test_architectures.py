"""Tiny random models of each family score as plain autograd says, and none falls back."""

import pytest
import timm
import torch
import transformers as hf
from torch import nn
from torchvision import models

from hard_bench.models.from_transformers import T5EncoderClassifier
from hard_bench.scoring import Scorer, reference_scores

pytestmark = [
    pytest.mark.filterwarnings("error::hard_bench.errors.HardBenchWarning"),
    pytest.mark.usefixtures("seeded"),
]

PAD, END, CLASSES = 1, 2, 3
TOKENS = {"vocab_size": 12, "pad_token_id": PAD, "bos_token_id": 0, "eos_token_id": END}
BLOCKS = {
    "hidden_size": 16,
    "intermediate_size": 24,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
}
TEXT = {
    "bert": {**BLOCKS},
    "roberta": {**BLOCKS},
    "albert": {**BLOCKS, "embedding_size": 8},
    "llama": {**BLOCKS, "num_key_value_heads": 1},
    "gemma": {**BLOCKS, "num_key_value_heads": 1, "head_dim": 8},
    "gpt2": {"n_embd": 16, "n_layer": 2, "n_head": 2},
    "t5": {
        "d_model": 16,
        "d_kv": 8,
        "d_ff": 24,
        "num_layers": 2,
        "num_heads": 2,
        "decoder_start_token_id": PAD,
    },
}


class Logits(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, **inputs):
        if isinstance(self.inner, hf.PreTrainedModel):
            return self.inner(**inputs).logits
        return self.inner(inputs["pixel_values"])


def shaken(model):
    """Fresh models have zero biases, unit scales and dead branches, which would hide faults."""
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(0.1 * torch.randn_like(parameter))
        for module in model.modules():
            if isinstance(module, nn.BatchNorm2d):
                module.running_mean.normal_(0, 0.2)
                module.running_var.uniform_(0.5, 2)
    return Logits(model)


def text_model(family, attention="sdpa"):
    config = hf.AutoConfig.for_model(family, num_labels=CLASSES, **TOKENS, **TEXT[family])
    build = hf.AutoModelForSequenceClassification.from_config
    # The default is SDPA, except in a version that lacks it for this family.
    return shaken(build(config, attn_implementation=None if attention == "sdpa" else attention))


def sentences(lengths, side="right"):
    """So few words that most sentences repeat one."""
    rows = [torch.cat([torch.randint(3, 7, (n - 1,)), torch.tensor([END])]) for n in lengths]
    ids = nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=PAD, padding_side=side)
    return {"input_ids": ids, "attention_mask": (ids != PAD).long()}


def assert_exact(scorer, model, inputs):
    labels = torch.randint(CLASSES, (len(next(iter(inputs.values()))),))
    found, expected = scorer(inputs, labels), reference_scores(model, inputs, labels)
    assert (expected.gradnorm > 0).all()
    torch.testing.assert_close(found.gradnorm, expected.gradnorm, rtol=1e-4, atol=0)
    torch.testing.assert_close(found.loss, expected.loss, rtol=1e-4, atol=0)
    torch.testing.assert_close(found.logits, expected.logits, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("attention", ["sdpa", "eager"])
@pytest.mark.parametrize("family", TEXT)
def test_text_models_are_exact_in_batches_of_any_shape(family, attention):
    model = text_model(family, attention)
    scorer = Scorer(model)
    assert_exact(scorer, model, sentences([4, 2, 3, 4]))  # As long as it is wide.
    assert_exact(scorer, model, sentences([9, 3, 6]))
    assert_exact(scorer, model, sentences([2, 5, 3, 5, 4], side="left"))
    assert_exact(scorer, model, sentences([6, 6]))  # No padding takes another branch.
    assert_exact(scorer, model, sentences([1, 1, 1]))


@pytest.mark.parametrize("family", ["bert", "roberta", "gpt2", "t5", "llama"])
def test_padding_does_not_change_a_gradient_norm(family):
    model, inputs, labels = text_model(family), sentences([3, 8]), torch.tensor([0, 1])
    bare = {name: values[:1, :3] for name, values in inputs.items()}
    expected = reference_scores(model, bare, labels[:1]).gradnorm
    found = Scorer(model)(inputs, labels).gradnorm[:1]
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=0)


def test_t5s_encoder_alone_is_exact():
    config = hf.T5Config(num_labels=CLASSES, **TOKENS, **TEXT["t5"])
    model = shaken(T5EncoderClassifier(config))
    assert_exact(Scorer(model), model, sentences([4, 2, 3, 4, 6, 1, 5]))


def test_position_ids_may_be_given_once_for_the_whole_batch():
    model, inputs = text_model("bert"), sentences([5, 3, 4])
    inputs["position_ids"] = torch.tensor([[0, 1, 1, 2, 7]])
    inputs["token_type_ids"] = torch.randint(2, (3, 5))
    assert_exact(Scorer(model), model, inputs)


def lenet():
    return nn.Sequential(
        *(nn.Conv2d(3, 6, 5), nn.ReLU(inplace=True), nn.MaxPool2d(2)),
        *(nn.Conv2d(6, 16, 5), nn.ReLU(inplace=True), nn.MaxPool2d(2), nn.Flatten()),
        *(nn.Linear(400, 80), nn.ReLU(inplace=True), nn.Linear(80, CLASSES)),
    )


def vgg():
    layers = models.vgg.make_layers([8, 8, "M", 16, "M", 16, 16, "M"], batch_norm=True)
    model = nn.Sequential(layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, CLASSES))
    return model.to(memory_format=torch.channels_last)


def from_config(family, **sizes):
    config = hf.AutoConfig.for_model(family, num_labels=CLASSES, **sizes)
    return hf.AutoModelForImageClassification.from_config(config)


def from_timm(name, **sizes):
    return timm.create_model(name, num_classes=CLASSES, **sizes)


IMAGE = {
    "lenet": lenet,
    "vgg": vgg,
    "torchvision vit": lambda: models.VisionTransformer(32, 8, 2, 2, 16, 24, num_classes=CLASSES),
    "vit": lambda: from_config("vit", image_size=32, patch_size=8, **BLOCKS),
    "resnet": lambda: from_timm("resnet10t", channels=(8, 8, 16, 32)),
    "densenet": lambda: models.DenseNet(4, (2, 2), 8, num_classes=CLASSES),
    "efficientnet": lambda: from_timm(
        "tf_efficientnetv2_s", channel_multiplier=0.1, depth_multiplier=0.1
    ),
    "convnext": lambda: from_timm("convnext_atto", depths=(1, 1, 1, 1), dims=(8, 8, 8, 16)),
    "standardised weights": lambda: from_timm("test_nfnet"),
    "timm vit": lambda: from_timm("test_vit", img_size=32, depth=2, init_values=0.5),
    "swin": lambda: from_timm(
        "swin_tiny_patch4_window7_224",
        img_size=32,
        window_size=2,
        embed_dim=8,
        depths=(2, 2),
        num_heads=(2, 2),
    ),
}


@pytest.mark.parametrize("family", IMAGE)
def test_image_models_are_exact(family):
    model = shaken(IMAGE[family]())
    scorer = Scorer(model)
    for examples in (4, 3):
        assert_exact(scorer, model, {"pixel_values": torch.randn(examples, 3, 32, 32)})
