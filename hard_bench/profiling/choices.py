"""A diagnostic item as the model meets it: a prompt, and each choice as a continuation."""

import inspect
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Self

import torch
from lm_eval.api.instance import Instance
from lm_eval.models.huggingface import HFLM
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torch.utils.checkpoint import checkpoint
from transformers import PreTrainedModel
from transformers.modeling_layers import GradientCheckpointingLayer

from hard_bench.errors import HardBenchError
from hard_bench.harness.answers import label_probabilities
from hard_bench.profiling.diagnostics import Item
from hard_bench.records.origin import short_hash
from hard_bench.training.batches import sent

# At as many tokens as the model is wide, the activations come to about two copies of it.
_MOST_TOKENS_PER_WIDTH = 1 / 6


@dataclass(frozen=True)
class Encoded:
    """A diagnostic item as token ids."""

    prompt: tuple[int, ...]
    choices: tuple[tuple[int, ...], ...]
    answer: int

    @classmethod
    def of(cls, lm: HFLM, item: Item) -> Self:
        """Split as the harness splits a prompt from its continuation."""
        pairs = _pairs(item)
        prompt = tuple(lm.tok_encode(pairs[0][0]))
        choices = tuple(tuple(lm.tok_encode("".join(pair))[len(prompt) :]) for pair in pairs)
        start = item.question[:60]
        if list(prompt[-1:]) != lm.tok_encode(pairs[0][0], add_special_tokens=False)[-1:]:
            raise HardBenchError(
                "This model's tokenizer ends every text with a special token, so no answer can "
                "follow a question. Add: --model-args add_bos_token=False"
            )
        if not all(choices) or len(set(choices)) == 1:
            raise HardBenchError(
                f"This model's tokenizer drops a choice of {start!r}, or reads them all alike. "
                "Reword it, or leave its ability out with --abilities."
            )
        if (length := len(prompt) + max(map(len, choices)) - 1) > lm.max_length:
            raise HardBenchError(
                f"The diagnostic item {start!r} has {length} tokens, and the model reads "
                f"{lm.max_length}. Shorten it, or leave its ability out with --abilities."
            )
        return cls(prompt, choices, item.answer)


def choice_loss(model: PreTrainedModel, item: Encoded) -> Tensor:
    """Cross-entropy among the choices, so what makes any answer likely cancels out."""
    # A choice's last token is never read, so choices of one token need no row of their own.
    stems = sorted({choice[:-1] for choice in item.choices}, key=lambda stem: (-len(stem), stem))
    rows: list[tuple[int, ...]] = []
    for stem in stems:
        if _row_with(stem, rows) is None:
            rows.append(stem)
    # Padding comes last, where a causal model cannot see it.
    ids = pad_sequence([torch.tensor(item.prompt + row) for row in rows], batch_first=True)
    kept = len(rows[0]) + 1
    can_skip = "logits_to_keep" in inspect.signature(model.forward).parameters
    options = {"logits_to_keep": kept} if can_skip else {}
    with recomputed_if_long(model, ids.numel()):
        logits = model(sent(ids, model.device), use_cache=False, **options).logits[:, -kept:]
    log_probabilities = logits.float().log_softmax(-1)
    likelihoods = []
    for choice in item.choices:
        # Indexing by a list would make the CPU wait for a GPU.
        tokens = sent(torch.tensor(choice), logits.device)[:, None]
        likelihoods.append(log_probabilities[_row_with(choice[:-1], rows)].gather(1, tokens).sum())
    return -torch.stack(likelihoods).log_softmax(0)[item.answer]


def right_probabilities(lm: HFLM, items: Sequence[Item]) -> list[float]:
    """For each item, the right choice's share of the probability that the choices get."""
    requests = [Instance("loglikelihood", {}, pair, 0) for item in items for pair in _pairs(item)]
    answers = iter(lm.loglikelihood(requests))
    return [
        label_probabilities([next(answers)[0] for _ in item.choices])[item.answer] for item in items
    ]


def items_fingerprint(items: Sequence[Item]) -> str:
    return short_hash([[item.question, item.choices, item.answer] for item in items])


def _pairs(item: Item) -> list[tuple[str, str]]:
    return [(f"{item.question}\nAnswer:", f" {choice}") for choice in item.choices]


def _row_with(stem: tuple[int, ...], rows: Sequence[tuple[int, ...]]) -> int | None:
    return next((at for at, row in enumerate(rows) if row[: len(stem)] == stem), None)


@contextmanager
def recomputed_if_long(model: PreTrainedModel, tokens: int) -> Iterator[None]:
    """Recomputes activations in the backward pass, if a long input would fill the memory.

    Transformers' own switch works only in training mode, which would turn dropout on.
    """
    is_long = tokens > _MOST_TOKENS_PER_WIDTH * model.get_input_embeddings().weight.shape[-1]
    with ExitStack() as undo:
        for layer in model.modules() if is_long else ():
            if isinstance(layer, GradientCheckpointingLayer):
                undo.callback(setattr, layer, "forward", layer.forward)
                layer.forward = partial(checkpoint, layer.forward, use_reentrant=False)
        yield
