"""A causal language model, run quietly in the harness, and a diagnostic item as it meets it."""

import hashlib
import io
import logging
import os
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stderr
from dataclasses import dataclass
from functools import partial
from logging.handlers import BufferingHandler
from types import SimpleNamespace
from typing import Self
from unittest.mock import patch

import torch
from lm_eval.api.instance import Instance
from lm_eval.api.model import CacheHook
from lm_eval.models.huggingface import HFLM
from lm_eval.utils import simple_parse_args_string
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint
from transformers import PreTrainedModel

from hard_bench.causal_lm.answer_logits import AnswerLogits
from hard_bench.causal_lm.token_rows import TokenRow, collate
from hard_bench.errors import HardBenchError, HardBenchWarning, explained, warn
from hard_bench.harness.answers import label_probabilities
from hard_bench.harness.evaluated_model import restore_output_layer
from hard_bench.models.names import model_folder
from hard_bench.profiling.diagnostics.sets import Item
from hard_bench.progress import progress
from hard_bench.records.origin import short_hash
from hard_bench.scoring.kernels import linear
from hard_bench.training.batches import all_sent
from hard_bench.training.processes import fastest_precision
from hard_bench.training.sharding import blocks_of

_OWN_FLAGS = {"pretrained": "--model", "dtype": "--precision", "batch_size": "--batch-size"}
# At as many tokens as the model is wide, the activations come to about two copies of it.
_MOST_TOKENS_PER_WIDTH = 1 / 6


def require_model(name: str, model_args: str) -> None:
    """Checks a model's name and arguments, as far as that needs no loading."""
    if int(os.environ.get("WORLD_SIZE", "1")) > 1:
        raise HardBenchError(
            "`profile` runs in one process. Start it without a launcher, and spread a large "
            "model over GPUs with: --model-args parallelize=True"
        )
    if name.startswith((".", "/", "~")) and not model_folder(name):
        raise HardBenchError(f"There is no folder {name}. Check the path.")
    if not all("=" in part for part in model_args.split(",") if part.strip()):
        raise HardBenchError("--model-args takes pairs, such as revision=main,max_length=512.")
    for key in simple_parse_args_string(model_args).keys() & _OWN_FLAGS:
        raise HardBenchError(f"Take {key} out of --model-args, and use {_OWN_FLAGS[key]}.")


def load_model(name: str, model_args: str, precision: str | None, batch_size: int) -> HFLM:
    """Loads a causal language model into the harness, with its weights frozen."""
    on_gpu = torch.cuda.is_available()
    options = {"device": "cuda" if on_gpu else "cpu", **simple_parse_args_string(model_args)}
    uses_gpu = on_gpu and str(options["device"]).startswith("cuda")
    dtype = precision or fastest_precision(torch.device("cuda" if uses_gpu else "cpu"))
    fix = "Check the name and the network, or give a folder that holds the model."
    with explained(f"Cannot load {name} as a causal language model", fix), quiet_harness():
        lm = HFLM(os.path.expanduser(name), dtype=dtype, batch_size=batch_size, **options)  # noqa: PTH111
    if lm.backend != "causal" or _reads_ahead(lm):
        raise HardBenchError(
            f"{name} is not a causal language model. Give one that is, such as distilgpt2."
        )
    restore_output_layer(lm, options)
    lm.model.requires_grad_(False)
    if lm.device.type == "cpu":
        for layer in lm.model.modules():
            if type(layer) is nn.Linear:
                layer.forward = partial(linear, weight=layer.weight, bias=layer.bias)  # type: ignore[method-assign]
    return lm


def model_fingerprint(lm: HFLM) -> str:
    """A hash of all that decides the model's answers, whatever its name."""
    digest = hashlib.sha256()
    saved = lm.model.state_dict()
    buffers = [(name, tensor) for name, tensor in lm.model.named_buffers() if name in saved]
    for name, tensor in (*lm.model.named_parameters(), *buffers):
        digest.update(name.encode())
        digest.update(tensor.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
    for layer in lm.model.modules():
        if hasattr(layer, "lora_A"):
            digest.update(repr(layer.scaling).encode())
    config = lm.model.config.to_diff_dict()
    for incidental in ("_name_or_path", "transformers_version"):
        config.pop(incidental, None)
    rules = lm.tokenizer.backend_tokenizer.to_str() if lm.tokenizer.is_fast else None
    reading = [rules, lm.tokenizer.get_vocab(), lm.tok_encode("A b"), lm.max_length]
    numbers = [str(lm.mixed_precision_dtype), str(lm.softmax_dtype), lm.prefix_token_id]
    return short_hash([digest.hexdigest(), repr(sorted(config.items())), reading, numbers])


def _reads_ahead(lm: HFLM) -> bool:
    """Whether a token's logits depend on later tokens.

    Transformers loads BERT as a "causal" model too, but its first token sees the last.
    """
    with torch.no_grad():
        first, second = (
            lm.model(torch.tensor([[1, *rest]], device=lm.device)).logits[0, 0].float()
            for rest in ([2, 3], [4, 5])
        )
    # A mixture of experts batches the tokens by expert, which moves the last bits.
    return bool(
        (first - second).abs().max() > 16 * torch.finfo(lm.model.dtype).eps * first.abs().max()
    )


@contextmanager
def quiet_harness(warned: set[str] | None = None) -> Iterator[None]:
    """Silences the harness, which draws three progress bars for each of hundreds of runs.

    With `warned`, the harness's and the tasks' warnings are passed on, each one once.
    """
    logger, log = logging.getLogger("lm_eval"), BufferingHandler(sys.maxsize)
    log.setLevel(logging.WARNING)
    logger.addHandler(log)
    try:
        with redirect_stderr(io.StringIO()), warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", HardBenchWarning)
            yield
    finally:
        logger.removeHandler(log)
    ours = [str(each.message) for each in caught if each.category is HardBenchWarning]
    by_place = {(each.pathname, each.lineno): each.getMessage() for each in log.buffer}
    for message in [*ours, *by_place.values()]:
        if warned is not None and message not in warned:
            warned.add(message)
            warn(in_our_flags(message))


def in_our_flags(message: str) -> str:
    return message.replace("--num_fewshot", "--shots")


@contextmanager
def one_bar(
    lm: HFLM, description: str, requests: int, warned: set[str] | None = None
) -> Iterator[None]:
    """Shows one progress bar for a run of the harness.

    The harness tells its cache of each answer, so a stand-in for the cache can count them.
    """
    with progress(description, total=requests, unit="request") as bar, quiet_harness(warned):
        lm.set_cache_hook(SimpleNamespace(add_partial=lambda *_: bar.update()))
        try:
            yield
        finally:
            lm.set_cache_hook(CacheHook(None))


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
    batch = collate([TokenRow.multiple_choice([(item.prompt, each) for each in item.choices])])
    tokens = batch.get("sequences", batch["input_ids"]).numel()
    is_long = tokens > _MOST_TOKENS_PER_WIDTH * model.get_input_embeddings().weight.shape[-1]
    # A long item's activations would fill the memory, so the backward pass makes them again.
    # Transformers' own switch for that works only in training mode, which would turn dropout on.
    with ExitStack() as undo:
        for block in blocks_of(model) if is_long else ():
            again = partial(checkpoint, block.forward, use_reentrant=False)
            undo.enter_context(patch.object(block, "forward", again))
        (likelihoods,) = AnswerLogits(model)(**all_sent(batch, model.device))
    return -likelihoods.log_softmax(0)[item.answer]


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
