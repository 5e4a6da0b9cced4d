"""Small learners of different strength, which share no code or weights with the default judges.

A probe is logistic regression on a frozen network's mean features. The others are fine-tuned in
all their weights. Everything is sized for one CPU core.
"""

import copy
import pickle
import re
from collections import defaultdict
from dataclasses import dataclass
from functools import cache

import numpy as np
import timm
import torch
import transformers
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import nn
from transformers.pytorch_utils import Conv1D

from hard_bench.records.files import write_bytes

TINY_BERT = "google/bert_uncased_L-2_H-128_A-2"
MOBILENET, TINY_VIT = "mobilenetv3_small_100.lamb_in1k", "vit_tiny_patch16_224.augreg_in21k_ft_in1k"
MARCO, NLI = "cross-encoder/ms-marco-MiniLM-L6-v2", "cross-encoder/nli-MiniLM2-L6-H768"
DISTILROBERTA = "distilbert/distilroberta-base"
BATCH = 32


@dataclass(frozen=True)
class Rows:
    """Texts, tuples of two texts, or images as one uint8 array, with their labels."""

    inputs: np.ndarray
    labels: np.ndarray

    def __getitem__(self, rows):
        return Rows(self.inputs[rows], self.labels[rows])


class TextNetwork(nn.Module):
    """`name` may end in the number of layers to keep, such as roberta-base:3."""

    def __init__(self, name):
        super().__init__()
        name, _, layers = name.partition(":")
        kept = {"num_hidden_layers": int(layers)} if layers else {}
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        self.tokenizer.pad_token = self.tokenizer.pad_token or self.tokenizer.eos_token
        body = transformers.AutoModel.from_pretrained(name, dtype=torch.float32, **kept)
        self.body = body.get_encoder() if body.config.is_encoder_decoder else body
        self.width = body.config.hidden_size
        # A step then touches only the words of its batch.
        self.body.get_input_embeddings().sparse = True

    def lengths(self, texts):
        return np.array([len(ids) for ids in self.tokenizer(list(texts))["input_ids"]])

    def forward(self, texts):
        batch = self.tokenizer(list(texts), padding=True, return_tensors="pt")
        mask, states = batch["attention_mask"], self.body(**batch)[0]
        return (states * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)


class ImageNetwork(nn.Module):
    """`name` is a timm model and the side that its images get, such as efficientnet_b0@64."""

    def __init__(self, name):
        super().__init__()
        name, side = name.split("@")
        self.side, sized = int(side), {"img_size": int(side)} if name.startswith("vit") else {}
        self.body = timm.create_model(name, pretrained=True, num_classes=0, **sized)
        self.body.to(memory_format=torch.channels_last)
        self.width, config = self.body.head_hidden_size, self.body.pretrained_cfg
        self.mean, self.std = torch.tensor(config["mean"]), torch.tensor(config["std"])

    def lengths(self, images):
        return np.ones(len(images))

    def forward(self, images):
        pixels = ((torch.tensor(images) / 255 - self.mean) / self.std).permute(0, 3, 1, 2)
        return self.body(nn.functional.interpolate(pixels, self.side, mode="bilinear"))


@dataclass(frozen=True)
class Probe:
    name: str
    # Int8 weights halve the time of a wide network.
    is_int8: bool = False
    is_seeded = False

    def guesses(self, train, test, seed, folder):
        model = make_pipeline(StandardScaler(), LogisticRegression(C=0.01, max_iter=300))
        model.fit(self.features(train.inputs, folder), train.labels)
        return model.predict(self.features(test.inputs, folder))

    def features(self, inputs, folder):
        path = folder / f"{self.name.rpartition('/')[2]}.pickle"
        known = pickle.loads(path.read_bytes()) if path.is_file() else {}
        keys = [each.tobytes() if isinstance(each, np.ndarray) else each for each in inputs]
        if new := {key: row for row, key in enumerate(keys) if key not in known}:
            found = encode(frozen(self.name, self.is_int8), inputs[list(new.values())])
            known |= dict(zip(new, found.numpy(), strict=True))
            write_bytes(path, pickle.dumps(known))
        return np.array([known[key] for key in keys])


@dataclass(frozen=True)
class FineTuned:
    name: str
    rate: float
    epochs: int
    batch: int = BATCH
    is_seeded = True

    def guesses(self, train, test, seed, folder):
        torch.manual_seed(seed)
        rng, network = np.random.default_rng(seed), copy.deepcopy(frozen(self.name, False)).train()
        head, lengths = (
            nn.Linear(network.width, test.labels.max() + 1),
            network.lengths(train.inputs),
        )
        words = [each.weight for each in network.modules() if getattr(each, "sparse", False)]
        dense = [each for each in network.parameters() if all(each is not w for w in words)]
        groups = [{"params": dense}, {"params": head.parameters(), "lr": 10 * self.rate}]
        optimizers = [torch.optim.Adam(groups, self.rate, fused=True)]
        optimizers += [torch.optim.SparseAdam(words, self.rate)] if words else []
        batches = [rows for _ in range(self.epochs) for rows in shuffled(lengths, self.batch, rng)]
        steps = len(batches)
        schedules = [
            torch.optim.lr_scheduler.LambdaLR(
                each, lambda step: min(10 * (step + 1) / steps, (steps - step) / (0.9 * steps))
            )
            for each in optimizers
        ]
        for rows in batches:
            logits = head(network(train.inputs[rows]))
            nn.functional.cross_entropy(logits, torch.tensor(train.labels[rows])).backward()
            nn.utils.clip_grad_norm_(dense, 1.0)
            for optimizer, schedule in zip(optimizers, schedules, strict=True):
                optimizer.step()
                optimizer.zero_grad()
                schedule.step()
        with torch.inference_mode():
            return head(encode(network.eval(), test.inputs)).argmax(1).numpy()


@cache
def frozen(name, is_int8):
    network = (ImageNetwork if "@" in name else TextNetwork)(name).eval()
    if not is_int8:
        return network
    # GPT-2 has linear layers of its own kind, which PyTorch would pass over.
    for path, layer in list(network.named_modules()):
        if isinstance(layer, Conv1D):
            linear = nn.Linear(*layer.weight.shape)
            linear.weight.data, linear.bias = layer.weight.data.T.contiguous(), layer.bias
            network.set_submodule(path, linear)
    # The last layer of a feed-forward block reads outliers, which int8 would lose.
    outliers = r"(wo|mlp\.c_proj|lin2|\d\.output\.dense)$"
    by_channel = torch.ao.quantization.per_channel_dynamic_qconfig
    layers = {
        path: by_channel
        for path, layer in network.named_modules()
        if isinstance(layer, nn.Linear) and not re.search(outliers, path)
    }
    return torch.ao.quantization.quantize_dynamic(network, layers, inplace=True)


@torch.inference_mode()
def encode(network, inputs):
    order = np.argsort(network.lengths(inputs), kind="stable")
    parts = [network(inputs[rows]) for rows in np.split(order, range(BATCH, len(order), BATCH))]
    return torch.cat(parts)[np.argsort(order)]


def shuffled(lengths, size, rng):
    """One epoch's batches. A batch has rows of roughly one length, to save on padding."""
    order = np.argsort(lengths * rng.uniform(0.8, 1.25, len(lengths)))
    batches = np.array_split(order, max(len(order) // size, 1))
    return [batches[each] for each in rng.permutation(len(batches))]


TEXT_LEARNERS = {
    "BERT-tiny": Probe(TINY_BERT),
    "DistilGPT-2": Probe("distilbert/distilgpt2", is_int8=True),
    "T5-small": Probe("google-t5/t5-small", is_int8=True),
    "DistilBERT": Probe("distilbert/distilbert-base-uncased", is_int8=True),
    "BERT-tiny, fine-tuned": FineTuned(TINY_BERT, 5e-4, 4),
    "Pythia-14M, fine-tuned": FineTuned("EleutherAI/pythia-14m", 3e-4, 3),
}
IMAGE_LEARNERS = {
    "MobileNetV3 at 32": Probe(f"{MOBILENET}@32"),
    "MobileNetV3 at 64": Probe(f"{MOBILENET}@64"),
    "EfficientNet-B0": Probe("efficientnet_b0.ra_in1k@64"),
    "ViT-tiny": Probe(f"{TINY_VIT}@64"),
    "MobileNetV3, fine-tuned": FineTuned(f"{MOBILENET}@32", 5e-4, 2),
    "ViT-tiny, fine-tuned": FineTuned(f"{TINY_VIT}@32", 2e-4, 1),
}
# From 200 rows, most of those are at chance on grammar and on pairs. These were picked on held-out
# training rows. The judge of these tasks is a DeBERTa, which is unrelated to any MiniLM.
MRPC_LEARNERS = {
    "DistilBERT": TEXT_LEARNERS["DistilBERT"],
    "T5-small": TEXT_LEARNERS["T5-small"],
    "MiniLM for MS MARCO": Probe(MARCO),
    "MiniLMv2 for NLI": Probe(NLI, is_int8=True),
    "BERT-tiny, fine-tuned": FineTuned(TINY_BERT, 3e-4, 4, batch=16),
    "MiniLM for MS MARCO, fine-tuned": FineTuned(MARCO, 1e-4, 2, batch=16),
}
RTE_LEARNERS = {
    "MiniLM for MS MARCO": Probe(MARCO),
    "MiniLMv2 for NLI, 3 layers": Probe(f"{NLI}:3", is_int8=True),
    "MiniLMv2 for NLI, 4 layers": Probe(f"{NLI}:4", is_int8=True),
    "MiniLMv2 for NLI": Probe(NLI, is_int8=True),
    "BERT-tiny, fine-tuned": FineTuned(TINY_BERT, 3e-4, 4, batch=16),
    "MiniLMv2 for NLI, 4 layers, fine-tuned": FineTuned(f"{NLI}:4", 5e-5, 1, batch=8),
}
COLA_LEARNERS = {
    "DistilGPT-2": TEXT_LEARNERS["DistilGPT-2"],
    "T5-small": TEXT_LEARNERS["T5-small"],
    "DistilRoBERTa": Probe(DISTILROBERTA, is_int8=True),
    "RoBERTa": Probe("FacebookAI/roberta-base", is_int8=True),
    "DistilBERT, fine-tuned": FineTuned("distilbert/distilbert-base-uncased", 1e-4, 4, batch=16),
    "DistilRoBERTa, fine-tuned": FineTuned(DISTILROBERTA, 1e-4, 4, batch=16),
}
LEARNERS = defaultdict(
    lambda: TEXT_LEARNERS,
    cifar10=IMAGE_LEARNERS,
    cola=COLA_LEARNERS,
    mrpc=MRPC_LEARNERS,
    rte=RTE_LEARNERS,
)
