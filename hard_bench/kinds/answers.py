"""What multiple choice and completions share: a causal language model scores each row's answer."""

import pickle
import zlib
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
from datasets import Dataset
from numpy.typing import NDArray

from hard_bench.catalog import TaskInfo
from hard_bench.causal_lm.token_rows import IGNORED, TokenRow, TokenRows
from hard_bench.errors import HardBenchError
from hard_bench.kinds.base import Cells, Encoder, Files, Ints, TaskKind
from hard_bench.kinds.tokens import length_limit, load_tokenizer, token_limit
from hard_bench.progress import progress
from hard_bench.records.spool import Spool, mapped
from hard_bench.records.tables import row_values

SMALL_LANGUAGE_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


class Encoded(NamedTuple):
    """One row for the model, and its size before any cut. Of choices, the right one is counted."""

    tokens: TokenRow
    prompt_tokens: int
    answer_tokens: int
    is_cut_off: bool
    # Of a completion: how many of the scored tokens belong to each of its answers.
    answer_sizes: Sequence[int] = ()
    # Why the chat template cannot show it, in which case it is encoded as plain text.
    fault: str | None = None


@dataclass(frozen=True)
class AnswerExamples(TokenRows):
    """Encoded rows. One that is over `limit` has lost its start, and `cut_off` marks it."""

    encoded: Sequence[Encoded]
    row_lengths: Ints
    prompt_tokens: Ints
    answer_tokens: Ints
    cut_off: NDArray[np.bool_]
    limit: int
    # The rows that the chat template cannot show whole, by the cause.
    refused: Mapping[str, list[int]]
    # Sentences on how the rows were put to the model, where that is not by its own template.
    notes: tuple[str, ...] = ()
    # What stands before a first answer, and before a later one, where nothing is asked.
    empty_prompts: Sequence[list[int]] = ()

    @classmethod
    def of(cls, rows: Iterable[Encoded], count: int, limit: int, choices: int | None) -> Self:
        """Keeps `count` rows in a temporary file as they come, with only their sizes in memory."""
        sizes = np.zeros((4, count), np.int64)
        refused: dict[str, list[int]] = {}

        def packed() -> Iterator[bytes]:
            for number, row in enumerate(progress("Tokenising", rows, total=count, unit="row")):
                counts = row.prompt_tokens, row.answer_tokens, row.is_cut_off
                sizes[:, number] = row.tokens.length, *counts
                if row.fault:
                    refused.setdefault(row.fault, []).append(number)
                yield zlib.compress(pickle.dumps(row), 1)

        kept = mapped(lambda each: pickle.loads(zlib.decompress(each)), Spool(packed()))
        tokens, (lengths, prompts, answers, cut_off) = mapped(lambda row: row.tokens, kept), sizes
        return cls(tokens, choices, kept, lengths, prompts, answers, cut_off > 0, limit, refused)

    @property
    def lengths(self) -> Ints:
        return self.row_lengths

    @property
    def whole(self) -> Ints:
        """The rows that the model reads whole. Only these get a score."""
        is_whole = ~self.cut_off
        for rows in self.refused.values():
            is_whole[rows] = False
        return np.flatnonzero(is_whole)

    def alone(self) -> "AnswerExamples":
        """The same completions, token for token, with every prompt left empty."""
        return self.of(map(self._alone, self.encoded), len(self.rows), self.limit, None)

    def _alone(self, row: Encoded) -> Encoded:
        first, later = self.empty_prompts
        sequences: list[tuple[list[int], list[int]]] = []
        for answer in np.split(row.tokens.answer_ids, np.cumsum(row.answer_sizes)[:-1]):
            prompt = later
            if not sequences or len(sequences[-1][0]) + len(later) + len(answer) > self.limit:
                prompt = first[len(answer) - self.limit :]
                sequences.append(([], []))
            ids, labels = sequences[-1]
            ids += [*prompt, *answer.tolist()]
            labels += [*[IGNORED] * len(prompt), *answer.tolist()]
        return row._replace(tokens=TokenRow.completions(sequences), prompt_tokens=len(first))


class AnswerKind(TaskKind):
    """Rows with answers of their own. The task has labels only if all rows share their choices."""

    example_model = SMALL_LANGUAGE_MODEL
    libraries = ("causal_lm",)
    transformers_classes = "MODEL_FOR_CAUSAL_LM_MAPPING"
    has_classes = False

    def encoder(self, task: TaskInfo, files: Files, config: Any, max_length: int | None) -> Encoder:
        tokenizer = load_tokenizer(files)
        limit = length_limit(token_limit(task, max_length), tokenizer, config)
        if limit < 2:
            raise HardBenchError("A prompt and an answer need two tokens. Raise --max-length.")
        return Encoder(tokenizer, partial(self.encode, task, tokenizer=tokenizer, limit=limit))

    def cells(self, task: TaskInfo, rows: Dataset) -> Iterator[Cells]:
        """Each row's values in the kind's own columns."""
        names = self.columns(task)
        return (dict(zip(names, row, strict=True)) for row in row_values(rows, names))

    @abstractmethod
    def encode(self, task: TaskInfo, rows: Dataset, tokenizer: Any, limit: int) -> AnswerExamples:
        """The rows as tokens. One that has more than `limit` loses its start."""


def start_token(tokenizer: Any) -> int:
    """What stands before an answer that has no prompt, as in the harness."""
    ids = (tokenizer.bos_token_id, tokenizer.eos_token_id, 0)
    return next(each for each in ids if each is not None)
