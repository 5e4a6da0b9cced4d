"""Rows of one text or a pair, each with one of the task's labels."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from datasets import Dataset
from numpy.typing import NDArray

from hard_bench.catalog import TaskInfo
from hard_bench.kinds.base import Encoder, Files, Ints, TaskKind
from hard_bench.kinds.tokens import length_limit, load_tokenizer, token_limit
from hard_bench.progress import progress

if TYPE_CHECKING:
    from torch import Tensor

_ROWS_TOKENIZED_AT_ONCE = 4096


class TextClasses(TaskKind):
    name, plural, title = "text", "texts", "Text"
    hub_category = "text-classification"
    arrow_types = (pa.string(), pa.large_string())
    example_model = "bert"
    libraries = ("transformers",)
    transformers_classes = "MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING"
    plain_features = "tfidf"
    can_be_prompted = can_be_written = True

    def encoder(self, task: TaskInfo, files: Files, config: Any, max_length: int | None) -> Encoder:
        tokenizer = load_tokenizer(files)
        if tokenizer.pad_token is None:
            tokenizer.add_special_tokens({"pad_token": tokenizer.eos_token or "[PAD]"})
        # A decoder's head reads the last token that is not this one.
        config.get_text_config().pad_token_id = tokenizer.pad_token_id

        def fit_vocabulary(network: Any) -> None:
            if tokenizer.pad_token_id >= getattr(network.config, "vocab_size", len(tokenizer)):
                network.resize_token_embeddings(len(tokenizer))

        limit = length_limit(token_limit(task, max_length), tokenizer, config)
        encode = partial(_tokenize, columns=task.inputs, tokenizer=tokenizer, limit=limit)
        return Encoder(tokenizer, encode, fit_vocabulary)

    def text_columns(self, task: TaskInfo) -> Sequence[str]:
        return task.inputs


@dataclass(frozen=True)
class TextExamples:
    """All rows' tokens end to end. A batch is padded on the right, to its longest row."""

    columns: dict[str, NDArray[np.unsignedinteger]]
    starts: Ints
    lengths: Ints
    pad_id: int
    # Which rows were longer than `limit`, and have lost their end.
    cut_off: NDArray[np.bool_]
    limit: int
    # Of the texts' own tokens, the share that the tokenizer does not know.
    unknown_share: float
    decodes: bool = False

    def batch(self, rows: Ints) -> dict[str, "Tensor"]:
        import torch

        lengths = self.lengths[rows]
        offsets = np.arange(lengths.max())
        mask = offsets < lengths[:, None]
        positions = (self.starts[rows][:, None] + offsets) * mask
        inputs = {}
        for name, values in self.columns.items():
            padding = np.int64(self.pad_id if name == "input_ids" else 0)
            inputs[name] = torch.from_numpy(np.where(mask, values[positions], padding))
        return inputs | {"attention_mask": torch.from_numpy(mask).long()}


def _tokenize(rows: Dataset, columns: Sequence[str], tokenizer: Any, limit: int) -> TextExamples:
    # GPT-2's tokenizer would run the two texts of a pair together.
    separator = "" if tokenizer.num_special_tokens_to_add(pair=True) else "\n"
    pieces: dict[str, list[NDArray]] = {}
    lengths: list[Ints] = []
    cut_off: list[NDArray[np.bool_]] = []
    chunks = rows.select_columns(list(columns)).iter(_ROWS_TOKENIZED_AT_ONCE)
    for chunk in progress("Tokenising", chunks, total=-(-len(rows) // _ROWS_TOKENIZED_AT_ONCE)):
        texts = [chunk[columns[0]], *([separator + t for t in chunk[c]] for c in columns[1:])]
        encoded = tokenizer(*texts, truncation=True, max_length=limit, return_attention_mask=False)
        for name, sequences in encoded.items():
            # An empty text can come to no tokens at all, and a model needs one.
            filler = [tokenizer.pad_token_id if name == "input_ids" else 0]
            flat = np.fromiter(chain.from_iterable(each or filler for each in sequences), np.uint32)
            pieces.setdefault(name, []).append(flat.astype(np.min_scalar_type(flat.max())))
        lengths.append(np.array([max(len(sequence), 1) for sequence in encoded["input_ids"]]))
        cut_off.append(_were_cut(texts, lengths[-1], tokenizer, limit))
    sizes, cut = np.concatenate(lengths), np.concatenate(cut_off)
    joined = {name: np.concatenate(pieces.pop(name)) for name in list(pieces)}
    starts, unknown = np.cumsum(sizes) - sizes, _unknown_share(joined["input_ids"], tokenizer)
    return TextExamples(joined, starts, sizes, tokenizer.pad_token_id, cut, limit, unknown)


def _were_cut(texts: list[list[str]], lengths: Ints, tokenizer: Any, limit: int) -> NDArray:
    """Which rows lost tokens. One that fills the limit may also have fitted exactly."""
    cut = lengths >= limit
    if cut.any():
        full = [[column[row] for row in np.flatnonzero(cut)] for column in texts]
        cut[cut.copy()] = [len(ids) > limit for ids in tokenizer(*full, verbose=False)["input_ids"]]
    return cut


def _unknown_share(tokens: NDArray, tokenizer: Any) -> float:
    # GPT-2 knows every byte, and gives the name of the unknown token to the end of a text.
    if tokenizer.unk_token_id in (None, tokenizer.eos_token_id, tokenizer.pad_token_id):
        return 0.0
    unknown = int((tokens == tokenizer.unk_token_id).sum())
    known = int((~np.isin(tokens, tokenizer.all_special_ids)).sum())
    return unknown / max(unknown + known, 1)
