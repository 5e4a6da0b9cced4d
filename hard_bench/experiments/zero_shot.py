"""Classifying with no training: by a causal model's label words, or by CLIP's text tower."""

import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import transformers
import yaml
from datasets import Dataset
from jinja2 import Template
from numpy.typing import NDArray
from torch.nn.utils.rnn import pad_sequence

from hard_bench.catalog import TASKS, Task, shipped_dir
from hard_bench.errors import HardBenchError
from hard_bench.kinds import kind_of, length_limit
from hard_bench.models.from_transformers import is_causal, quietly, where_to_look
from hard_bench.models.loading import checkpoint_of, explaining_failure
from hard_bench.progress import progress
from hard_bench.training.batches import sorted_batches

# From rows to their class probabilities.
Classify = Callable[[Dataset], NDArray[np.float32]]
# Every token has a logit for each word of the vocabulary, so a batch must be small.
_TOKENS_AT_ONCE = 1024
_CAPTION = "a photo of a {}."


@dataclass(frozen=True)
class _Prompt:
    text: Callable[[dict[str, str]], str]
    # The word for each label, in id order.
    words: list[str]


def load_zero_shot(name: str, task: Task, max_length: int | None, device: torch.device) -> Classify:
    """Loads a model by name, as a function that gives each row's class probabilities."""
    with explaining_failure(name, task), quietly():
        checkpoint = checkpoint_of(name)
        where = where_to_look(checkpoint)
        if kind_of(task).can_be_prompted:
            return _language_model(name, checkpoint, task, max_length, device, where)
        return _clip(name, checkpoint, task, device, where)


def _prompt(task: Task) -> _Prompt:
    """What the harness asks with no demonstrations."""
    path = shipped_dir() / f"hardbench_{task.name}.yaml"
    if task.name in TASKS and path.is_file():
        config = yaml.safe_load(path.read_bytes())
        words = [config["doc_to_choice"][label] for label in task.labels]
        return _Prompt(Template(config["doc_to_text"]).render, words)

    def text(row: dict[str, str]) -> str:
        return "".join(f"{name}: {row[name].strip()}\n" for name in task.inputs) + "label:"

    return _Prompt(text, list(task.labels))


def _language_model(
    name: str, checkpoint: str, task: Task, max_length: int | None, device: torch.device, where: Any
) -> Classify:
    config = transformers.AutoConfig.from_pretrained(checkpoint, **where)
    refusal = HardBenchError(
        f"--method zero-shot needs a causal language model, and {name} is none. Try --model gpt2."
    )
    if not is_causal(config):
        raise refusal
    network, info = transformers.AutoModelForCausalLM.from_pretrained(
        checkpoint, dtype=torch.float32, output_loading_info=True, **where
    )
    if info["missing_keys"]:
        raise refusal
    network.to(device).eval()
    tokenizer = kind_of(task).encoder(task, checkpoint, config, max_length, where).preprocessor
    prompt, limit = _prompt(task), length_limit(max_length, tokenizer, config)
    if tokenizer.eos_token_id in tokenizer("a")["input_ids"][1:]:
        raise HardBenchError(
            f"{name}'s tokenizer ends every text, so no label word can follow. Choose another."
        )

    @torch.inference_mode()
    def classify(rows: Dataset) -> NDArray[np.float32]:
        # Label words of one token have the same input, and share a pass through the model.
        answers: dict[tuple[int, ...], list[tuple[int, int, list[int]]]] = defaultdict(list)
        for row, cells in enumerate(rows.select_columns(list(task.inputs))):
            question = prompt.text(cells)
            texts = [question, *(f"{question} {word}" for word in prompt.words)]
            asked, *answered = tokenizer(texts, verbose=False)["input_ids"]
            for label, tokens in enumerate(answered):
                # A long text loses its start, since the question is at its end.
                word = tokens[len(asked) :][-limit:]
                answers[tuple(tokens[-limit - 1 : -1])].append((row, label, word))
        inputs = list(answers)
        lengths = np.array([len(tokens) for tokens in inputs])
        scores = torch.zeros(len(rows), len(prompt.words))
        batches = sorted_batches(np.arange(len(inputs)), lengths, device, _TOKENS_AT_ONCE)
        for batch in progress("Testing", batches):
            # Padding comes last, where a causal model's earlier tokens do not see it.
            padded = pad_sequence([torch.tensor(inputs[at]) for at in batch], batch_first=True)
            logits = network(input_ids=padded.to(device), use_cache=False).logits
            for at, own in zip(batch, logits, strict=True):
                for row, label, word in answers[inputs[at]]:
                    logs = own[lengths[at] - len(word) : lengths[at]].log_softmax(dim=1)
                    scores[row, label] = logs[range(len(word)), word].sum()
        return scores.softmax(dim=1).numpy()

    return classify


def _clip(name: str, checkpoint: str, task: Task, device: torch.device, where: Any) -> Classify:
    if all(re.fullmatch(r"n\d{8}", label) for label in task.labels):
        raise HardBenchError(
            f"{task.name}'s labels are WordNet ids, which CLIP cannot read. Use --method probe."
        )
    settings, _ = transformers.PreTrainedConfig.get_config_dict(checkpoint, **where)
    if settings.get("model_type") != "clip":
        raise HardBenchError(
            f"--method zero-shot needs a CLIP model for images, and {name} is none. "
            "Try --model openai/clip-vit-base-patch32."
        )
    network: Any = transformers.CLIPModel.from_pretrained(checkpoint, dtype=torch.float32, **where)
    network.to(device).eval()
    encoder = kind_of(task).encoder(task, checkpoint, network.config, 0, where)
    captions = [_CAPTION.format(label.replace("_", " ")) for label in task.labels]
    tokenizer = transformers.AutoTokenizer.from_pretrained(checkpoint, **where)
    tokens = tokenizer(captions, padding=True, truncation=True, return_tensors="pt").to(device)
    with torch.inference_mode():
        texts = network.get_text_features(tokens["input_ids"], tokens["attention_mask"])
        directions = _unit(texts.pooler_output).T * network.logit_scale.exp()

    @torch.inference_mode()
    def classify(rows: Dataset) -> NDArray[np.float32]:
        examples = encoder.encode(rows)
        logits = torch.zeros(len(rows), len(captions))
        batches = sorted_batches(np.arange(len(rows)), examples.lengths, device)
        for batch in progress("Testing", batches):
            images = network.get_image_features(examples.batch(batch)["pixel_values"].to(device))
            logits[batch] = (_unit(images.pooler_output) @ directions).cpu()
        return logits.softmax(dim=1).numpy()

    return classify


def _unit(vectors: torch.Tensor) -> torch.Tensor:
    return torch.nn.functional.normalize(vectors, dim=1)
