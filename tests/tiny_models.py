"""Folders that hold very small, untrained Transformers models."""

import shutil
from pathlib import Path

import torch
import transformers
from huggingface_hub import constants
from standins import LABEL_WORDS, WORDS
from tokenizers import Tokenizer, models, pre_tokenizers, processors

_SIZES = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}


def _tokenizer(kind):
    words = ["<unk>", "<pad>", "<s>", "</s>", *WORDS, *LABEL_WORDS, "\n"]
    core = Tokenizer(models.WordLevel({word: id_ for id_, word in enumerate(words)}, "<unk>"))
    core.pre_tokenizer = pre_tokenizers.Split(" ", "removed")
    options = {"unk_token": "<unk>", "eos_token": "</s>"}
    if kind != "gpt2":
        core.post_processor = processors.TemplateProcessing(
            "<s> $A </s>", "<s> $A </s> $B:1 </s>:1", [("<s>", 2), ("</s>", 3)]
        )
        options["pad_token"] = "<pad>"
    if kind == "bert":
        options["model_input_names"] = ["input_ids", "token_type_ids", "attention_mask"]
    return transformers.PreTrainedTokenizerFast(tokenizer_object=core, **options)


def text_model(folder, kind="bert", dropout=0.1, positions=64, **options):
    tokenizer = _tokenizer(kind)
    config = {
        "bert": lambda: transformers.BertConfig(
            **_SIZES,
            intermediate_size=32,
            max_position_embeddings=positions,
            hidden_dropout_prob=dropout,
            attention_probs_dropout_prob=dropout,
            **options,
        ),
        "gpt2": lambda: transformers.GPT2Config(
            n_embd=16, n_layer=1, n_head=2, n_positions=64, bos_token_id=3, eos_token_id=3
        ),
        "t5": lambda: transformers.T5Config(
            d_model=16,
            d_kv=8,
            d_ff=32,
            num_layers=1,
            num_heads=2,
            eos_token_id=3,
            decoder_start_token_id=1,
        ),
    }[kind]()
    config.vocab_size = len(tokenizer)
    torch.manual_seed(0)
    transformers.AutoModelForSequenceClassification.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


def language_model(folder):
    words = ["?", *WORDS, *LABEL_WORDS, "yes", "no", "maybe", "negative", "positive"]
    tokens = Tokenizer(models.WordLevel({word: i for i, word in enumerate(words)}, unk_token="?"))
    tokens.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokens, eos_token="?", unk_token="?"
    )
    tokenizer.chat_template = "{% for m in messages %}<{{ m.role }}> {{ m.content }} {% endfor %}"
    tokenizer.save_pretrained(folder)
    # Large weights, so that the answer depends on the prompt.
    config = transformers.GPT2Config(
        vocab_size=len(words), n_embd=16, n_layer=1, n_head=2, initializer_range=0.5
    )
    with torch.random.fork_rng():
        torch.manual_seed(0)
        transformers.GPT2LMHeadModel(config).save_pretrained(folder)
    return folder


def image_model(folder):
    config = transformers.ViTConfig(**_SIZES, intermediate_size=32, image_size=16, patch_size=8)
    torch.manual_seed(0)
    transformers.ViTForImageClassification(config).save_pretrained(folder)
    transformers.ViTImageProcessor(size={"height": 16, "width": 16}).save_pretrained(folder)
    return str(folder)


def cached_on_hub(name, commit, folder):
    """Leaves the Hub's cache as a download would, when `name` has this commit and these files."""
    home = Path(constants.HF_HUB_CACHE, "models--" + name.replace("/", "--"))
    shutil.copytree(folder, home / "snapshots" / commit)
    (home / "refs").mkdir(exist_ok=True)
    (home / "refs" / "main").write_text(commit)
