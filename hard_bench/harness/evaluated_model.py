"""The model that the harness is about to run: which weights it has, and how much it reads.

The harness hands a task no model. It cuts a long prompt with at most a line in its log, and its
results name a model only by its path, so a task has to look for itself.
"""

import sys
import traceback
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from huggingface_hub import try_to_load_from_cache
from lm_eval.api.instance import Instance
from lm_eval.api.model import CachingLM

from hard_bench.errors import HardBenchError, UnavailableError
from hard_bench.harness.logs import UNKNOWN
from hard_bench.models.names import ADAPTER_CONFIG, locate_path, model_folder
from hard_bench.records.origin import short_hash

# The model arguments that name files.
_PARTS = ("pretrained", "peft", "delta", "tokenizer", "lora_local_path")
# How many more tokens than its `max_length` a back end scores. `hf` never reads an answer's last
# token, and `vllm` keeps room to write one.
_EXTRA_TOKENS = {"HFLM": 1, "VLLM": -1}
_ANSWER_LIMITS = ("max_gen_toks", "max_new_tokens", "max_tokens", "max_completion_tokens")
_CACHE_KEY = "hard_bench_model_identity"
# A command's tasks must all name the same weights, even if a folder changes meanwhile.
_identities: WeakKeyDictionary[Any, str] = WeakKeyDictionary()


def evaluated_model() -> Any:
    """The back end in the harness's call that led here, or None outside an evaluation."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if frame.f_globals.get("__name__") == "lm_eval.evaluator" and "lm" in frame.f_locals:
            return frame.f_locals["lm"]
    return None


def model_identity(lm: Any, metadata: Mapping[str, Any]) -> str:
    """The identity of the weights, or UNKNOWN. `metadata` holds the model's arguments too.

    Raises:
        HardBenchError: `--use_cache` would answer with what other weights said.
    """
    if lm not in _identities:
        # A server may answer to one name with any weights.
        _identities[lm] = UNKNOWN if hasattr(lm, "base_url") else _identity_of_files(metadata)
    identity = _identities[lm]
    if identity == UNKNOWN and "model_identity" in metadata:
        identity = f"named:{metadata['model_identity']}"
    if isinstance(lm, CachingLM) and lm.dbdict.setdefault(_CACHE_KEY, identity) != identity:
        raise HardBenchError(
            f"{lm.cache_db} holds the answers of another model. Give --use_cache a new path."
        )
    return identity


def _identity_of_files(args: Mapping[str, Any]) -> str:
    parts = {key: str(args[key]) for key in _PARTS if args.get(key)}
    if not isinstance(args.get("pretrained"), str | Path):
        return UNKNOWN
    if model_folder(parts["pretrained"]):
        parts["pretrained"] = str(Path(parts["pretrained"], args.get("subfolder") or ""))
    with suppress(UnavailableError, ValueError):
        found = [locate_path(name, _loaded_commit(name, args)).identity for name in parts.values()]
        return found[0] if len(found) == 1 else f"files:{short_hash(found)}"
    return UNKNOWN


def _loaded_commit(name: str, args: Mapping[str, Any]) -> str | None:
    """The commit that a Hub name had when it was loaded. The Hub's may have moved on since."""
    if model_folder(name):
        return None
    cache, revision = args.get("cache_dir") or args.get("download_dir"), args.get("revision")
    for file in ("config.json", ADAPTER_CONFIG):
        path = try_to_load_from_cache(name, file, cache, str(revision) if revision else None)
        if isinstance(path, str):
            return Path(path).parent.name
    raise UnavailableError(f"{name} is not in the Hub's cache.")


def restore_output_layer(lm: Any, args: Mapping[str, Any]) -> None:
    """Gives a model such as Flan-T5 its own output layer back.

    Transformers says of every T5 that this layer is its embedding, but loads the two apart if the
    checkpoint has both. The harness then ties them after all.
    """
    network: Any = getattr(lm, "model", None)
    if not hasattr(network, "all_tied_weights_keys"):
        return
    if network.config.is_encoder_decoder and args.get("tie_word_embeddings") is False:
        raise HardBenchError(
            "tie_word_embeddings=False gives this model random embeddings. Take it out of "
            "--model_args: a checkpoint's own output layer is used without it."
        )
    if hasattr(network, "peft_config") and hasattr(network, "get_base_model"):
        network = network.get_base_model()
    tied = network.get_expanded_tied_weights_keys(all_submodels=True)
    if not (lost := tied.keys() - network.all_tied_weights_keys.keys()):
        return
    layers = {key: network.get_submodule(key.rpartition(".")[0]) for key in lost}
    is_changed = lm.delta or any(hasattr(layer, "base_layer") for layer in layers.values())
    is_offloaded = any(layer.weight.is_meta for layer in layers.values())
    if is_changed or is_offloaded or not isinstance(lm.pretrained, str):
        raise HardBenchError(
            f"The harness has replaced this model's {min(lost)} with its embedding. Load the model "
            "in Python, and set `model.config.tie_word_embeddings = False` before `HFLM(model)`."
        )
    where = {key: args[key] for key in ("subfolder", "cache_dir", "token") if key in args}
    saved = type(network).from_pretrained(lm.pretrained, revision=str(lm.revision), **where)
    for key, layer in layers.items():
        layer.weight = saved.get_submodule(key.rpartition(".")[0]).to(layer.weight).weight
    network.config.tie_word_embeddings = False


def can_count(lm: Any, request: Instance) -> bool:
    """False if the back end leaves tokenising to a server, and so cuts nothing itself."""
    if len(request.args) > 2:
        return hasattr(lm, "tok_batch_multimodal_encode") and hasattr(lm, "processor")
    if request.request_type == "generate_until" and not getattr(lm, "tokenized_requests", True):
        return False
    return isinstance(request.args[0], str) and all(
        hasattr(lm, name) for name in ("tok_encode", "max_length")
    )


def excess_tokens(lm: Any, requests: Sequence[Instance]) -> int:
    """By how many tokens the longest of a question's requests is over what the back end reads."""
    if getattr(lm, "backend", None) == "seq2seq":
        prompts = {request.args[0] for request in requests}
        return max(len(lm.tok_encode(prompt)) for prompt in prompts) - lm.max_length
    if requests[0].request_type == "generate_until":
        return max(_with_written_answer(lm, *request.args) for request in requests) - lm.max_length
    # Only the longest answer to each prompt is counted with it.
    by_length = sorted((each.args for each in requests), key=lambda a: len(lm.tok_encode(a[1])))
    longest = max(len(lm.tok_encode(prompt + answer)) for prompt, answer in dict(by_length).items())
    classes = type(lm.lm if isinstance(lm, CachingLM) else lm).__mro__
    return longest - lm.max_length - sum(_EXTRA_TOKENS.get(each.__name__, 0) for each in classes)


def _with_written_answer(
    lm: Any, prompt: str, options: Mapping[str, Any], media: Mapping[str, Any] | None = None
) -> int:
    """A prompt's tokens, and those that are kept free for the answer."""
    usual = getattr(lm, "max_gen_toks", None) or getattr(lm, "_max_gen_toks", 0)
    limits = [int(options[key]) for key in _ANSWER_LIMITS if options.get(key)] or [usual]
    if hasattr(lm, "base_url"):
        # The API back ends make room by this one name, whichever limit they send.
        limits.append(options.get("max_gen_toks", usual))
    if media is None:
        return len(lm.tok_encode(prompt)) + max(limits)
    from lm_eval.models.utils import resize_image

    size = lm.image_width, lm.image_height, lm.image_max_side
    images = [resize_image(image, *size) for image in media["visual"]]
    return lm.tok_batch_multimodal_encode([prompt], [images])["input_ids"].shape[1] + max(limits)
