"""Texts, and prompts with their answers, as a model's tokens, a batch at a time."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import torch
from datasets import Dataset
from numpy.typing import NDArray
from torch import Tensor

from hard_bench.causal_lm.token_rows import IGNORED, TokenRow, collate
from hard_bench.errors import HardBenchError
from hard_bench.kinds.base import Ints
from hard_bench.progress import progress

_ROWS_TOKENIZED_AT_ONCE = 4096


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
    decodes: bool = False
    # Of the texts' own tokens, the share that the tokenizer does not know.
    unknown_share: float = 0.0

    def batch(self, rows: Ints) -> dict[str, Tensor]:
        lengths = self.lengths[rows]
        offsets = np.arange(lengths.max())
        mask = offsets < lengths[:, None]
        positions = (self.starts[rows][:, None] + offsets) * mask
        inputs = {
            name: np.where(mask, values[positions], np.int64(self.pad_id * (name == "input_ids")))
            for name, values in self.columns.items()
        }
        return {
            k: torch.from_numpy(v).long() for k, v in {**inputs, "attention_mask": mask}.items()
        }


def tokenize(rows: Dataset, columns: Sequence[str], tokenizer: Any, limit: int) -> TextExamples:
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
    unknown = _unknown_share(joined["input_ids"], tokenizer)
    starts = np.cumsum(sizes) - sizes
    return TextExamples(
        joined, starts, sizes, tokenizer.pad_token_id, cut, limit, unknown_share=unknown
    )


def _were_cut(
    texts: Sequence[list[str]], lengths: Ints, tokenizer: Any, limit: int
) -> NDArray[np.bool_]:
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


class Encoded(NamedTuple):
    """One row for the model, and its size before any cut. Of choices, the right one is counted."""

    tokens: TokenRow
    prompt_tokens: int
    answer_tokens: int
    is_cut_off: bool


@dataclass(frozen=True)
class AnswerExamples:
    """Encoded rows. One that is over `limit` has lost its start, and `cut_off` marks it."""

    rows: Sequence[TokenRow]
    lengths: Ints
    prompt_tokens: Ints
    answer_tokens: Ints
    cut_off: NDArray[np.bool_]
    limit: int
    choices: int | None
    decodes: bool = False

    def batch(self, rows: Ints) -> dict[str, Tensor]:
        return collate([self.rows[row] for row in rows], self.choices)


def collect(
    encoded: Iterable[Encoded], total: int, limit: int, choices: int | None = None
) -> AnswerExamples:
    if limit < 2:
        raise HardBenchError("A prompt and an answer need two tokens. Raise --max-length.")
    rows, *counts = zip(*progress("Tokenising", encoded, total=total, unit="row"), strict=True)
    prompts, answers, cut_off = map(np.array, counts)
    lengths = np.array([row.length for row in rows])
    return AnswerExamples(rows, lengths, prompts, answers, cut_off, limit, choices)


def start_token(tokenizer: Any) -> int:
    """What stands before an answer that has no prompt, as in the harness."""
    ids = (tokenizer.bos_token_id, tokenizer.eos_token_id, 0)
    return next(each for each in ids if each is not None)


def choice_row(pairs: Sequence[tuple[list[int], list[int]]], right: int, limit: int) -> Encoded:
    """A question, from the context and the continuation of each choice."""
    kept = [(before, after[: limit - 1]) for before, after in pairs]
    kept = [(before[len(after) - limit :], after) for before, after in kept]
    before, after = pairs[right]
    return Encoded(TokenRow.multiple_choice(kept), len(before), len(after), kept != list(pairs))


def completion_row(ids: list[int], answer: NDArray[np.bool_], start: int, limit: int) -> Encoded:
    """A completion, from its tokens and which of them are the answer's."""
    if not answer.any():
        raise HardBenchError(
            "The model's tokenizer or chat template leaves nothing of a row's answer. "
            "Choose another model."
        )
    if answer[0]:
        ids, answer = [start, *ids], np.append(False, answer)
    # What follows the last answer has no effect on its loss.
    end, scored = int(np.flatnonzero(answer)[-1]) + 1, int(answer.sum())
    kept = slice(max(end - limit, 0), end)
    labels = np.where(answer, ids, IGNORED)[kept].tolist()
    return Encoded(TokenRow.completion(ids[kept], labels), end - scored, scored, end > limit)
