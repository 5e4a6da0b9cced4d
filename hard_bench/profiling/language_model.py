"""Loading a causal language model into the harness, and telling it from any other."""

import hashlib
import os
from functools import partial
from pathlib import Path

import torch
from lm_eval.models.huggingface import HFLM
from lm_eval.utils import simple_parse_args_string
from torch import nn

from hard_bench.errors import HardBenchError, first_line
from hard_bench.profiling.quiet import quiet_harness
from hard_bench.records.origin import short_hash
from hard_bench.scoring.kernels import linear
from hard_bench.training.processes import fastest_precision

_OWN_FLAGS = {"pretrained": "--model", "dtype": "--precision", "batch_size": "--batch-size"}


def require_model(name: str, model_args: str) -> None:
    """Checks a model's name and arguments, as far as that needs no loading."""
    if int(os.environ.get("WORLD_SIZE", "1")) > 1:
        raise HardBenchError(
            "`profile` runs in one process. Start it without a launcher, and spread a large "
            "model over GPUs with: --model-args parallelize=True"
        )
    if name.startswith((".", "/", "~")) and not Path(name).expanduser().is_dir():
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
    try:
        with quiet_harness():
            lm = HFLM(os.path.expanduser(name), dtype=dtype, batch_size=batch_size, **options)  # noqa: PTH111
    except Exception as error:  # Two libraries and a download, each with errors of its own.
        raise HardBenchError(
            f"Cannot load {name} as a causal language model ({first_line(error)}). Check the "
            "name and the network, or give a folder that holds the model."
        ) from error
    if lm.backend != "causal" or _reads_ahead(lm):
        raise HardBenchError(
            f"{name} is not a causal language model. Give one that is, such as distilgpt2."
        )
    lm.model.requires_grad_(False)
    if lm.device.type == "cpu":
        for layer in lm.model.modules():
            if type(layer) is nn.Linear:
                layer.forward = partial(linear, weight=layer.weight, bias=layer.bias)  # type: ignore[method-assign]
    return lm


def model_fingerprint(lm: HFLM) -> str:
    """A hash of all that decides the model's answers, whatever its name."""
    digest = hashlib.sha256()
    for name, tensor in lm.model.named_parameters():
        digest.update(name.encode())
        digest.update(tensor.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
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
