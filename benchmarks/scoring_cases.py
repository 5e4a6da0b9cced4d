"""The models and the real rows on which benchmarks/scoring.py compares the methods.

Texts all have about the middle length of their dataset, as a sorted run's typical batch does.
"""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from datasets import load_dataset
from scoring_methods import Inputs
from torch import Tensor, nn
from torch.nn import functional
from transformers import AutoModelForCausalLM, AutoTokenizer, Qwen3MoeConfig

from hard_bench.catalog import get_task
from hard_bench.causal_lm.answer_logits import AnswerLogits
from hard_bench.causal_lm.token_rows import IGNORED, TokenRow, collate
from hard_bench.models.loading import load_classifier
from hard_bench.sources.built_in import read_cifar, read_glue
from hard_bench.sources.locations import mirror

LANGUAGE_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PYTHIA = "EleutherAI/pythia-70m"
# A mixture with random weights and SmolLM2's tokens. A token's four experts equal one of its MLPs.
EXPERTS = "experts"
_EXPERTS_CONFIG = Qwen3MoeConfig(
    vocab_size=49152,
    hidden_size=576,
    num_hidden_layers=10,
    num_attention_heads=9,
    num_key_value_heads=3,
    moe_intermediate_size=384,
    num_experts=16,
    num_experts_per_tok=4,
)
_SAMPLE = 2000


@dataclass(frozen=True)
class Workload:
    """A model and its inputs for the first so many rows, for the scorer and for the peers."""

    model: nn.Module
    inputs: Callable[[int], Inputs]
    plain_model: nn.Module
    plain_inputs: Callable[[int], Inputs]
    labels: Tensor


def classifier(name: str, task_name: str, rows: int, device: torch.device) -> Workload:
    task = get_task(task_name)
    train = (read_cifar if task.image else read_glue)(task, task.train.name)
    model = load_classifier(name, task, seed=0).to(device)
    sample = np.random.default_rng(0).permutation(len(train))[: rows if task.image else _SAMPLE]
    train = train.select(np.sort(sample))
    examples = model.encode(train)
    chosen = np.resize(np.flatnonzero(examples.lengths == round(examples.lengths.mean())), rows)
    inputs = {k: x.to(device) for k, x in examples.batch(chosen).items() if k != "attention_mask"}

    def first(count: int) -> Inputs:
        return {key: x[:count] for key, x in inputs.items()}

    return Workload(model, first, model, first, torch.tensor(train["label"][:])[chosen].to(device))


class EveryLogit(nn.Module):
    """A causal model as it is usually run: each choice apart, with logits at every position.

    It takes `ids` and `targets` (B, choices, T), and returns what `AnswerLogits` does.
    """

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, ids: Tensor, targets: Tensor) -> Tensor:
        logits = self.network(input_ids=ids.flatten(0, 1), use_cache=False).logits
        shifted = functional.pad(targets[:, :, 1:], (0, 1), value=IGNORED)
        losses = functional.cross_entropy(logits.flatten(0, 1), shifted.flatten(), reduction="none")
        sums = -losses.view_as(targets).sum(2)
        if ids.shape[1] > 1:
            return sums
        means = sums / shifted.ne(IGNORED).sum(2)
        return torch.cat([means, (-means.expm1()).log()], 1)


@cache
def language_model(lora: bool, device: torch.device, name: str = LANGUAGE_MODEL) -> AnswerLogits:
    torch.manual_seed(0)
    if name == EXPERTS:
        return AnswerLogits(AutoModelForCausalLM.from_config(_EXPERTS_CONFIG).to(device)).eval()
    if not lora:
        options = {"dtype": torch.float32, "use_kernels": False}
        model = AutoModelForCausalLM.from_pretrained(name, **options)
        return AnswerLogits(model.to(device)).eval()
    import peft

    config = peft.LoraConfig(r=8, target_modules="all-linear", init_lora_weights="gaussian")
    model = peft.get_peft_model(copy.deepcopy(language_model(False, device, name).model), config)
    for path, parameter in model.named_parameters():
        if "lora_B" in path:  # They start at zero, where half of the adapter has no gradient.
            nn.init.normal_(parameter, std=1e-3)
    return AnswerLogits(model).eval()


def causal(
    data: str, lora: bool, rows: int, device: torch.device, name: str = LANGUAGE_MODEL
) -> Workload:
    """`data` is "arc" or "gsm8k" for a question and its answer, or "choices" for ARC's four."""
    questions = _questions(data, LANGUAGE_MODEL if name == EXPERTS else name)
    encoded = [
        TokenRow.multiple_choice([(prompt, each) for each in answers])
        if data == "choices"
        else TokenRow.completion(prompt + answers[0], [IGNORED] * len(prompt) + answers[0])
        for prompt, answers, _ in questions
    ]
    longest = np.array([len(prompt) + max(map(len, answers)) for prompt, answers, _ in questions])
    packed = np.array([row.length for row in encoded])
    distance = abs(longest - np.median(longest)) + abs(packed - np.median(packed))
    chosen = np.resize(np.argsort(distance, kind="stable")[: min(rows, 64)], rows)

    def inputs(count: int) -> Inputs:
        batch = collate([encoded[row] for row in chosen[:count]])
        return {key: x.to(device) for key, x in batch.items()}

    def plain_inputs(count: int) -> Inputs:
        shape = (count, len(questions[0][1]), longest[chosen[:count]].max())
        ids, targets = torch.zeros(shape, dtype=torch.long), torch.full(shape, IGNORED)
        for place, (prompt, answers, _) in enumerate(questions[row] for row in chosen[:count]):
            for choice, answer in enumerate(answers):
                end = len(prompt + answer)
                ids[place, choice, :end] = torch.tensor(prompt + answer)
                targets[place, choice, len(prompt) : end] = torch.tensor(answer)
        return {"ids": ids.to(device), "targets": targets.to(device)}

    model = language_model(lora, device, name)
    labels = torch.tensor([questions[row][2] for row in chosen], device=device)
    return Workload(model, inputs, EveryLogit(model.model).eval(), plain_inputs, labels)


def completions(data: str, rows: int) -> list[dict[str, list[int]]]:
    """The first rows of "arc" or "gsm8k", as `hard_bench.score` takes them."""
    return [
        {"input_ids": prompt + answer, "labels": [IGNORED] * len(prompt) + answer}
        for prompt, (answer,), _ in _questions(data, LANGUAGE_MODEL)[:rows]
    ]


@cache
def _questions(data: str, model: str) -> list[tuple[list[int], list[list[int]], int]]:
    """Each row's prompt, its answers, and the number of the right one."""
    name, config = ("openai/gsm8k", "main") if data == "gsm8k" else ("allenai/ai2_arc", "ARC-Easy")
    root, tokenizer = mirror(), AutoTokenizer.from_pretrained(model)
    found = []
    place = str(root / "hub" / name) if root else name
    for row in load_dataset(place, config, split=f"train[:{_SAMPLE}]"):
        if data == "gsm8k":
            texts, right = [row["answer"]], 0
        else:
            texts, right = row["choices"]["text"], row["choices"]["label"].index(row["answerKey"])
        if data == "arc":
            texts, right = [texts[right]], 0
        if data != "choices" or len(texts) == 4:
            prompt = tokenizer.encode(f"Question: {row['question']}\nAnswer:")
            found.append((prompt, [tokenizer.encode(f" {text}") for text in texts], right))
    return found
