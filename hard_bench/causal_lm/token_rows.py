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

    A row has one sequence or several, such as a question with each of its choices. `tokens` has
    what each adds to the start that it shares with the one before. A last token is never read.
    """

    tokens: _Ids
    # For each sequence: the tokens that it shares, those that it adds, and its length as given.
    shared_lengths: _Ids
    added_lengths: _Ids
    lengths: _Ids
    # For each scored token, sequence by sequence: its id, and the place that predicts it.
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
        return cls.completions([(input_ids, labels)])

    @classmethod
    def completions(cls, sequences: Sequence[tuple[ArrayLike, ArrayLike]]) -> Self:
        """A row of several (input_ids, labels), whose loss is the mean over all scored tokens."""
        return cls._joined([(_ids(ids), _ids(labels)) for ids, labels in sequences], True)

    @classmethod
    def multiple_choice(cls, choices: Sequence[tuple[ArrayLike, ArrayLike]]) -> Self:
        """A row with a context and a continuation for each choice. Either may be shared.

        Raises:
            ValueError: There is no choice, or a context or a continuation is empty.
        """
        pairs = [(_ids(context), _ids(continuation)) for context, continuation in choices]
        if not pairs or not all(len(part) for pair in pairs for part in pair):
            raise ValueError("it has no choice, or an empty context or continuation")
        sequences = [
            (np.concatenate([context, rest])[:-1], np.concatenate([[IGNORED] * len(context), rest]))
            for context, rest in pairs
        ]
        return cls._joined(sequences, False)

    @classmethod
    def _joined(cls, sequences: Sequence[tuple[_Ids, _Ids]], is_completion: bool) -> Self:
        tokens = places = _ids([])
        sizes, answer_ids, answer_places = [], [], []
        for ids, labels in sequences:
            scored = np.flatnonzero(labels[1:] != IGNORED)
            read = ids[: scored[-1] + 1]
            # A completion's answers are never shared, so that each one's places are consecutive.
            most = min(len(places), scored[0] if is_completion else len(read))
            shared = int((tokens[places[:most]] == read[:most]).cumprod().sum())
            places = _places(places[:shared], len(tokens), len(read) - shared)
            tokens = np.concatenate([tokens, read[shared:]])
            sizes.append((shared, len(read) - shared, len(ids), len(scored)))
            answer_ids.append(labels[scored + 1])
            answer_places.append(places[scored])
        starts, added, lengths, answer_lengths = _ids(sizes).T
        answers = _ids(np.concatenate(answer_ids)), _ids(np.concatenate(answer_places))
        return cls(tokens, starts, added, lengths, *answers, answer_lengths, is_completion)

    @property
    def has_branches(self) -> bool:
        """Whether its sequences differ in the tokens that are read."""
        return bool((self.shared_lengths[1:] < self.length).any())

    def sequences(self) -> list[_Ids]:
        """For each sequence, the places of its tokens in `tokens`."""
        found, places, start = [], _ids([]), 0
        for shared, added in zip(self.shared_lengths, self.added_lengths, strict=True):
            places = _places(places[:shared], start, added)
            found.append(places)
            start += added
        return found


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
        "answer_sequences": _padded([_owners(row.answer_lengths) for row in rows]),
        "lengths": _padded([row.lengths for row in rows], 1),
    }
    if not rows[0].is_completion:
        counts = np.array([len(row.answer_lengths) for row in rows])
        batch["has_choice"] = np.arange(max(counts.max(), choices or 0)) < counts[:, None]
    if any(row.has_branches for row in rows):
        batch |= _branching(rows)
    return {name: torch.from_numpy(values) for name, values in batch.items()}


def _branching(rows: Sequence[TokenRow]) -> dict[str, NDArray[np.int64]]:
    """Each token's position, and the places of each sequence's tokens, padded with its last."""
    found = [row.sequences() for row in rows]
    longest = max(len(places) for each in found for places in each)
    positions = np.zeros((len(rows), max(row.length for row in rows)), np.int64)
    sequences = np.zeros((len(rows), max(map(len, found)), longest), np.int64)
    for row, each in enumerate(found):
        for number, places in enumerate(each):
            positions[row, places] = np.arange(len(places))
            sequences[row, number] = places[-1]
            sequences[row, number, : len(places)] = places
    return {"positions": positions, "sequences": sequences}


def _places(shared: _Ids, start: int, added: int) -> _Ids:
    return np.concatenate([shared, np.arange(start, start + added, dtype=np.int32)])


def _ids(values: ArrayLike) -> _Ids:
    return np.asarray(values, dtype=np.int32)


def _owners(lengths: _Ids) -> NDArray[np.int64]:
    return np.repeat(np.arange(len(lengths)), lengths)


def _padded(rows: Sequence[NDArray[Any]], fill: int = 0) -> NDArray[Any]:
    lengths = np.array([len(row) for row in rows])
    table = np.full((len(rows), lengths.max()), fill, dtype=np.int64)
    table[np.arange(table.shape[1]) < lengths[:, None]] = np.concatenate(rows)
    return table
