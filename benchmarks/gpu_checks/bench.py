"""Generated rows and models with random weights, so that the checks download nothing."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from datasets import Dataset, Image
from tokenizers import Tokenizer, models, pre_tokenizers
from torch import Tensor

from hard_bench.catalog import get_task
from hard_bench.kinds.images import encode
from hard_bench.models.classifier import Classifier
from hard_bench.models.loading import load_classifier
from hard_bench.training.precision import is_gpu_with_bfloat16

WORDS = [f"w{number}" for number in range(1000)]
_T5 = {"d_model": 768, "d_ff": 3072, "num_layers": 12, "num_heads": 12}
_LLAMA = {"hidden_size": 576, "intermediate_size": 1536, "num_hidden_layers": 30}
# The presets' architectures, and SmolLM2-135M's, without a download. The others need none.
CONFIGS = {
    "bert": transformers.BertConfig,
    "roberta": transformers.RobertaConfig,
    "gpt2": transformers.GPT2Config,
    "t5": partial(transformers.T5Config, **_T5, architectures=["T5EncoderClassifier"]),
    "llama": partial(
        transformers.LlamaConfig, **_LLAMA, num_attention_heads=9, num_key_value_heads=3
    ),
    "vit": transformers.ViTConfig,
}
TEXT_MODELS = ("bert", "roberta", "gpt2", "t5", "llama")
IMAGE_MODELS = ("ffn", "vgg16", "resnet18", "densenet121", "vit", "efficientnetv2")
_TINY = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1, "vocab_size": 1024}


@dataclass(frozen=True)
class Size:
    """Which models the checks use, and how much work they give them."""

    exact_models: tuple[str, ...]
    timed_models: tuple[str, ...]
    # One with batch norm, if the processes share its statistics.
    launched_image_model: str
    # For running out of memory: a model, and the rows of its batch.
    heavy_batch: tuple[str, int]
    most_timed_rows: int
    training_steps: int


FULL = Size(
    (*TEXT_MODELS, *IMAGE_MODELS), ("bert", "resnet18", "vit"), "resnet18", ("bert", 128), 4096, 64
)
SMALL = Size(("bert", "ffn"), ("bert", "ffn"), "ffn", ("ffn", 4096), 4, 2)


@dataclass(frozen=True)
class Bench:
    """Where the checks work, and on models of what size."""

    folder: Path
    device: torch.device
    size: Size

    @property
    def precisions(self) -> list[str]:
        is_emulated = self.device.type == "cuda" and not is_gpu_with_bfloat16(self.device)
        return ["float32"] if is_emulated else ["float32", "bfloat16"]

    def model(self, name: str) -> str:
        """What to pass as `--predictor`."""
        if name not in CONFIGS:
            return name
        folder = self.folder / "models" / name
        if not folder.is_dir():
            config = CONFIGS[name]()
            if self.size is SMALL:
                config.update({**_TINY, "num_attention_heads": 2})
            # Dropout depends on the number of processes.
            config.update({"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0})
            config.save_pretrained(folder)
            reader = _tokenizer() if name in TEXT_MODELS else transformers.ViTImageProcessor()
            reader.save_pretrained(folder)
        return str(folder)

    def classifier(self, name: str) -> Classifier:
        task = get_task("sst2" if name in TEXT_MODELS else "cifar10")
        return load_classifier(self.model(name), task, seed=0, pretrained=False)

    def batch(
        self, name: str, rows: int, tokens: tuple[int, int] = (8, 64)
    ) -> tuple[Classifier, dict[str, Tensor], Tensor]:
        """A model on the device, and inputs and labels on the CPU. Past 64 rows, they repeat."""
        classifier, chosen = self.classifier(name), np.arange(rows) % 64
        distinct = texts(64, tokens) if name in TEXT_MODELS else images(64)
        inputs = classifier.encode(distinct).batch(np.arange(min(rows, 64)))
        labels = torch.tensor(distinct["label"][:])[chosen]
        return classifier.to(self.device), {k: x[chosen] for k, x in inputs.items()}, labels


def texts(count: int, tokens: tuple[int, int]) -> Dataset:
    """Random words, of which the first tells the label."""
    rng, labels = np.random.default_rng(0), np.arange(count) % 2
    sizes = rng.integers(*tokens, size=count, endpoint=True)
    sentences = [
        " ".join([WORDS[label], *rng.choice(WORDS, size - 1)])
        for label, size in zip(labels, sizes, strict=True)
    ]
    return Dataset.from_dict({"sentence": sentences, "label": labels})


def images(count: int) -> Dataset:
    pixels = np.random.default_rng(0).integers(256, size=(count, 32, 32, 3), dtype=np.uint8)
    rows = {"img": [encode(each) for each in pixels], "label": np.arange(count) % 10}
    return Dataset.from_dict(rows).cast_column("img", Image())


def _tokenizer() -> Any:
    ids = {word: number for number, word in enumerate(["<unk>", "<pad>", *WORDS])}
    core = Tokenizer(models.WordLevel(ids, "<unk>"))
    core.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    return transformers.PreTrainedTokenizerFast(tokenizer_object=core, pad_token="<pad>")
