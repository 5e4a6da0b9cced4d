"""Rows of one text or a pair, each with one of the task's labels."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import pyarrow as pa
from datasets import Dataset, Value

from hard_bench.catalog import TaskInfo
from hard_bench.kinds.base import Encoder, TaskKind
from hard_bench.kinds.images import PixelKeeper
from hard_bench.kinds.tokens import length_limit, load_tokenizer, token_limit
from hard_bench.records.tables import column_values
from hard_bench.same_text import text_key


class TextClasses(TaskKind):
    name, plural, title = "text", "texts", "Text"
    hub_category = "text-classification"
    arrow_types = (pa.string(), pa.large_string())
    example_model = "bert"
    libraries = ("transformers",)
    transformers_classes = "MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING"
    plain_features = "tfidf"
    can_be_prompted = can_be_written = True

    def feature(self, found: Any = None) -> Any:
        return found or Value("string")

    def contents(
        self, task: TaskInfo, rows: Dataset, keeper: PixelKeeper | None = None
    ) -> Iterator[Iterable[bytes]]:
        return ([text.encode() for text in texts] for texts in _texts(task, rows))

    def duplicate_keys(self, task: TaskInfo, rows: Dataset) -> Iterator[bytes]:
        return (text_key(texts, in_any_order=True) for texts in _texts(task, rows))

    def encoder(
        self,
        task: TaskInfo,
        checkpoint: str,
        config: Any,
        max_length: int | None,
        where: dict[str, bool],
    ) -> Encoder:
        from hard_bench.kinds.token_examples import tokenize

        tokenizer = _tokenizer(checkpoint, config, where)
        limit = length_limit(token_limit(task, max_length), tokenizer, config)
        encode = partial(tokenize, columns=task.inputs, tokenizer=tokenizer, limit=limit)
        return Encoder(tokenizer, encode, partial(_fit_vocabulary, tokenizer=tokenizer))

    def text_columns(self, task: TaskInfo) -> Sequence[str]:
        return task.inputs


def _texts(task: TaskInfo, rows: Dataset) -> Iterator[tuple[str, ...]]:
    return zip(*(column_values(rows, name) for name in task.inputs), strict=True)


def _tokenizer(name: str, config: Any, where: dict[str, bool]) -> Any:
    tokenizer = load_tokenizer(name, where)
    if tokenizer.pad_token is None:
        tokenizer.add_special_tokens({"pad_token": tokenizer.eos_token or "[PAD]"})
    # A decoder's head reads the last token that is not this one.
    config.get_text_config().pad_token_id = tokenizer.pad_token_id
    return tokenizer


def _fit_vocabulary(network: Any, tokenizer: Any) -> None:
    if tokenizer.pad_token_id >= getattr(network.config, "vocab_size", len(tokenizer)):
        network.resize_token_embeddings(len(tokenizer))
