"""Completions and multiple-choice questions as token ids, and batches of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

# The kinds import this module, and most commands need no PyTorch.
if TYPE_CHECKING:
    from torch import Tensor

# Transformers' label for a token that is not scored.
IGNORED = -100
_Ids = NDArray[np.int32]


@dataclass(frozen=True)
class TokenRow:
    """One row for a causal language model: the tokens that it reads, and those that it predicts.

    The tokens are what all choices begin with, and then a branch for each choice with the rest of
    its own. A completion is one choice with no branch. A last token is predicted but never read.
    """

    tokens: _Ids
    branch_lengths: _Ids
    # For each scored token, choice by choice: its id, and the place in `tokens` that predicts it.
    answer_ids: _Ids
    answer_places: _Ids
    answer_lengths: _Ids
    is_completion: bool

    @property
    def length(self) -> int:
        """How many tokens go through the model."""
        return len(self.tokens)

    @classmethod
    def completion(cls, input_ids: ArrayLike, labels: ArrayLike) -> Self:
        """A row whose `labels` are as Transformers takes them: unshifted, and -100 if not scored.

        Some token after the first must be scored.
        """
        tokens, targets = _ids(input_ids), _ids(labels)
        places = _ids(np.flatnonzero(targets[1:] != IGNORED))
        read = tokens[: places[-1] + 1]
        return cls(read, _ids([0]), targets[places + 1], places, _ids([len(places)]), True)

    @classmethod
    def multiple_choice(cls, choices: Sequence[tuple[ArrayLike, ArrayLike]]) -> Self:
        """A row with a context and a continuation for each choice. Either may be shared.

        Raises:
            ValueError: There is no choice, or a context or a continuation is empty.
        """
        pairs = [(_ids(context), _ids(continuation)) for context, continuation in choices]
        if not pairs or not all(len(part) for pair in pairs for part in pair):
            raise ValueError("it has no choice, or an empty context or continuation")
        sequences = [np.concatenate(pair)[:-1] for pair in pairs]
        shortest = min(map(len, sequences))
        starts = np.stack([sequence[:shortest] for sequence in sequences])
        shared = int((starts == starts[0]).all(0).cumprod().sum())
        branches = [sequence[shared:] for sequence in sequences]
        places, before = [], 0
        for (context, _), sequence, branch in zip(pairs, sequences, branches, strict=True):
            positions = np.arange(len(context) - 1, len(sequence))
            places.append(positions + before * (positions >= shared))
            before += len(branch)
        return cls(
            np.concatenate([starts[0, :shared], *branches]),
            _ids([len(branch) for branch in branches]),
            np.concatenate([continuation for _, continuation in pairs]),
            _ids(np.concatenate(places)),
            _ids([len(continuation) for _, continuation in pairs]),
            False,
        )


@dataclass(frozen=True)
class TokenRows:
    """Rows of one kind, from which batches are made."""

    rows: Sequence[TokenRow]
    most_choices: int | None
    decodes = False

    @cached_property
    def lengths(self) -> NDArray[np.int64]:
        return np.array([row.length for row in self.rows])

    def batch(self, rows: NDArray[np.int64]) -> dict[str, "Tensor"]:
        return collate([self.rows[row] for row in rows], self.most_choices)


def collate(rows: Sequence[TokenRow], choices: int | None = None) -> dict[str, "Tensor"]:
    """Rows of one kind as the inputs of `AnswerLogits`, with room for at least so many `choices`.

    Rows are padded on the right, where a causal model does not look, so any id will do for it.
    """
    import torch

    batch = {
        "input_ids": _padded([row.tokens for row in rows]),
        "answer_ids": _padded([row.answer_ids for row in rows], IGNORED),
        "answer_places": _padded([row.answer_places for row in rows]),
    }
    if not rows[0].is_completion:
        counts = np.array([len(row.answer_lengths) for row in rows])
        batch["has_choice"] = np.arange(max(counts.max(), choices or 0)) < counts[:, None]
        batch["answer_choices"] = _padded([_owners(row.answer_lengths) for row in rows])
    if any(row.branch_lengths.any() for row in rows):
        batch |= _branching(rows)
    return {name: torch.from_numpy(values) for name, values in batch.items()}


def _branching(rows: Sequence[TokenRow]) -> dict[str, NDArray[np.int64]]:
    """Each token's branch (-1 if shared) and position, and the places of each choice's tokens."""
    width = max(row.length for row in rows)
    branches, positions = np.full((len(rows), width), -1), np.zeros((len(rows), width), np.int64)
    most = max(len(row.branch_lengths) for row in rows)
    longest = max(row.length - row.branch_lengths.sum() + row.branch_lengths.max() for row in rows)
    sequences = np.zeros((len(rows), most, longest), np.int64)
    for number, row in enumerate(rows):
        start = shared = row.length - int(row.branch_lengths.sum())
        positions[number, :shared] = sequences[number, :, :shared] = np.arange(shared)
        for choice, length in enumerate(row.branch_lengths.tolist()):
            branches[number, start : start + length] = choice
            positions[number, start : start + length] = np.arange(shared, shared + length)
            sequences[number, choice, shared : shared + length] = np.arange(start, start + length)
            start += length
    return {"branches": branches, "positions": positions, "sequences": sequences}


def _ids(values: ArrayLike) -> _Ids:
    return np.asarray(values, dtype=np.int32)


def _owners(lengths: _Ids) -> NDArray[np.int64]:
    return np.repeat(np.arange(len(lengths)), lengths)


def _padded(rows: Sequence[NDArray[Any]], fill: int = 0) -> NDArray[Any]:
    lengths = np.array([len(row) for row in rows])
    table = np.full((len(rows), lengths.max()), fill, dtype=np.int64)
    table[np.arange(table.shape[1]) < lengths[:, None]] = np.concatenate(rows)
    return table
