"""Classifying with no training: by a causal model's label words, or by CLIP's text tower."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import transformers
import yaml
from accelerate import Accelerator
from datasets import Dataset
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import normalize

from hard_bench.catalog import TASKS, Task, shipped_dir
from hard_bench.catalog.task import HARNESS
from hard_bench.causal_lm.answer_logits import AnswerLogits
from hard_bench.causal_lm.prompts import answer_words, prefix_free, question
from hard_bench.errors import HardBenchError
from hard_bench.kinds import kind_of, tell_of_cuts
from hard_bench.kinds.multiple_choice import COLUMNS, MultipleChoice
from hard_bench.models.classifier import Classifier
from hard_bench.models.from_transformers import is_causal, load_config, load_network
from hard_bench.models.loading import opened
from hard_bench.models.names import Checkpoint
from hard_bench.training.batches import tokens_per_batch
from hard_bench.training.loop import predict

# From rows to their class probabilities.
Classify = Callable[[Dataset], NDArray[np.float32]]
_CAPTION = "a photo of a {}."


def load_zero_shot(
    checkpoint: Checkpoint, task: Task, max_length: int | None, accelerator: Accelerator
) -> Classify:
    """Loads a model as a function that gives each row's class probabilities.

    With no `max_length`, a language model reads as many tokens as it can, on every task.
    """
    with opened(checkpoint, task) as files:
        if kind_of(task).can_be_prompted:
            return _language_model(files, task, max_length, accelerator)
        return _clip(files, task, accelerator)


def _language_model(
    checkpoint: Checkpoint, task: Task, max_length: int | None, accelerator: Accelerator
) -> Classify:
    """Asks each row as a multiple-choice question, in the words of the harness's task."""
    if not is_causal(config := load_config(checkpoint)):
        raise HardBenchError(
            f"--method zero-shot needs a causal language model, and {checkpoint.name} is none. "
            "Try --model gpt2."
        )
    fields = {"inputs": COLUMNS[:2], "label_column": COLUMNS[2], "family": HARNESS}
    asked = task.model_copy(update=fields)
    encoder = MultipleChoice().encoder(asked, checkpoint, config, max_length)
    if encoder.preprocessor.eos_token_id in encoder.preprocessor("a")["input_ids"][1:]:
        raise HardBenchError(
            f"{checkpoint.name}'s tokenizer ends every text, so no label word can follow. "
            "Choose another."
        )
    model = AnswerLogits(load_network(transformers.AutoModelForCausalLM, checkpoint, whole=True))
    path = shipped_dir() / f"hardbench_{task.name}.yaml"
    wording = yaml.safe_load(path.read_bytes()) if task.name in TASKS and path.is_file() else {}
    answers = [f" {word}" for word in prefix_free(answer_words(wording.get("doc_to_choice"), task))]

    def classify(rows: Dataset) -> NDArray[np.float32]:
        prompts = [[question(row, task, wording.get("doc_to_text"))] for row in rows]
        columns = prompts, [answers] * len(rows), [0] * len(rows)
        examples = encoder.encode(Dataset.from_dict(dict(zip(COLUMNS, columns, strict=True))))
        tell_of_cuts(task, examples, "prompt")
        # Some models read a prompt once for each answer.
        tokens = tokens_per_batch(accelerator.device) // len(answers)
        return predict(model, examples, "float32", accelerator, tokens)

    return classify


def _clip(checkpoint: Checkpoint, task: Task, accelerator: Accelerator) -> Classify:
    if all(re.fullmatch(r"n\d{8}", label) for label in task.labels):
        raise HardBenchError(
            f"{task.name}'s labels are WordNet ids, which CLIP cannot read. Use --method probe."
        )
    if checkpoint.library != "transformers" or load_config(checkpoint).model_type != "clip":
        raise HardBenchError(
            f"--method zero-shot needs a CLIP model for images, and {checkpoint.name} is none. "
            "Try --model openai/clip-vit-base-patch32."
        )
    device = accelerator.device
    network = load_network(transformers.CLIPModel, checkpoint, whole=True).to(device).eval()
    encoder = kind_of(task).encoder(task, checkpoint, network.config, None)
    captions = [_CAPTION.format(label.replace("_", " ")) for label in task.labels]
    tokenizer = transformers.AutoTokenizer.from_pretrained(checkpoint.path, **checkpoint.where)
    tokens = tokenizer(captions, padding=True, truncation=True, return_tensors="pt").to(device)
    with torch.inference_mode():
        texts = network.get_text_features(tokens["input_ids"], tokens["attention_mask"])
        directions = normalize(texts.pooler_output).T * network.logit_scale.exp()

    def logits(clip: Any, inputs: dict[str, Tensor]) -> Tensor:
        return normalize(clip.get_image_features(inputs["pixel_values"]).pooler_output) @ directions

    model = Classifier(network, encoder.encode, network.save_pretrained, logits)
    return lambda rows: predict(model, model.encode(rows), "float32", accelerator)
