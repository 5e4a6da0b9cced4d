"""Tiny random causal language models, and their scores by Transformers and plain autograd."""

import torch
import transformers as hf
from torch.nn import functional

WORDS = 150
_BLOCKS = {
    "vocab_size": WORDS,
    "hidden_size": 16,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "pad_token_id": 1,
    "bos_token_id": 2,
    "eos_token_id": 3,
}
_GROUPED = {"intermediate_size": 24, "num_key_value_heads": 1, "head_dim": 8}
_ROUTED = {**_GROUPED, "num_experts_per_tok": 2}
_QWEN_EXPERTS = {**_ROUTED, "num_experts": 5, "moe_intermediate_size": 8}
_SIZES = {
    "mixtral": {**_ROUTED, "num_local_experts": 5},
    "gpt_oss": {**_ROUTED, "num_local_experts": 5},
    "olmoe": {**_ROUTED, "num_experts": 5},
    "qwen2_moe": {**_QWEN_EXPERTS, "shared_expert_intermediate_size": 8},
    "qwen3_moe": _QWEN_EXPERTS,
    "gpt2": {"n_positions": 32, "pad_token_id": None},
    "gpt_neox": {"intermediate_size": 24},
    "bloom": {},
    "opt": {"ffn_dim": 24, "word_embed_proj_dim": 16},
    "gemma2": {**_GROUPED, "final_logit_softcapping": 2.0},
    "phi3": {"intermediate_size": 24, "num_key_value_heads": 1},
    "granite": {**_GROUPED, "logits_scaling": 3.0},
}


def causal_model(family, attention=None, **settings):
    """A model whose biases are not zero, nor its scales one, since those would hide faults."""
    settings = _BLOCKS | _SIZES.get(family, _GROUPED) | {"tie_word_embeddings": True} | settings
    config = hf.AutoConfig.for_model(family, **settings)
    model = hf.AutoModelForCausalLM.from_config(config, attn_implementation=attention)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(0.2 * torch.randn_like(parameter))
    return model.eval()


def with_lora(model, **settings):
    import peft

    settings = {"r": 2, "target_modules": "all-linear", "init_lora_weights": False} | settings
    config = peft.LoraConfig(fan_in_fan_out=model.config.model_type == "gpt2", **settings)
    return peft.get_peft_model(model, config).eval()


def words(count):
    """Ids from both ends of the vocabulary, so few that they repeat. The pad id is among them."""
    return (torch.randint(-5, 5, (count,)) % WORDS).tolist()


def completions():
    """Rows of several lengths. One has two turns, and one an unscored end."""
    rows = []
    for scored in ("0001111", "001", "0110011100", "000000011", "01111", "0000101"):
        ids = words(len(scored))
        labels = [each if mark == "1" else -100 for each, mark in zip(ids, scored, strict=True)]
        rows.append({"input_ids": ids, "labels": labels})
    return rows


def questions():
    """Each row's (context, continuation) pairs, in the layouts that the harness's tasks have."""
    first, second, third, start, end = words(6), words(3), words(5), words(2), words(3)
    return [
        [(first, words(length)) for length in (3, 1, 4, 2)],
        [(second, [*start, 7]), (second, [*start, 8, 9]), (second, start)],
        [([*start, 7], end), ([*start, 8, 9], end)],
        [(third, [7]), (third, [8])],
        [([7, *start], end), ([8], end)],
    ]


def completion_loss(model, row):
    return model(**{name: torch.tensor([row[name]]) for name in ("input_ids", "labels")}).loss


def log_likelihoods(model, choices):
    found = []
    for context, continuation in choices:
        logits = model(input_ids=torch.tensor([context + continuation])).logits[0]
        scored = logits[-len(continuation) - 1 : -1]
        found.append(-functional.cross_entropy(scored, torch.tensor(continuation), reduction="sum"))
    return torch.stack(found)


def gradient(loss, model):
    trainable = [each for each in model.parameters() if each.requires_grad]
    return torch.cat([each.flatten() for each in torch.autograd.grad(loss, trainable)])


def plain_scores(losses, model):
    """(rows, 2): each of the losses, and its gradient's norm."""
    return torch.tensor([[x.item(), gradient(x, model).double().norm().item()] for x in losses])
