"""What multiple choice and completions share: a causal language model scores each row's answer."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from datasets import Dataset
from numpy.typing import NDArray

from hard_bench.catalog import TaskInfo
from hard_bench.causal_lm.token_rows import TokenRow, TokenRows
from hard_bench.errors import HardBenchError
from hard_bench.kinds.base import Cells, Encoder, Files, Ints, TaskKind
from hard_bench.kinds.tokens import length_limit, load_tokenizer, token_limit
from hard_bench.progress import progress
from hard_bench.records.tables import row_values

SMALL_LANGUAGE_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


class Encoded(NamedTuple):
    """One row for the model, and its size before any cut. Of choices, the right one is counted."""

    tokens: TokenRow
    prompt_tokens: int
    answer_tokens: int
    is_cut_off: bool


@dataclass(frozen=True)
class AnswerExamples(TokenRows):
    """Encoded rows. One that is over `limit` has lost its start, and `cut_off` marks it."""

    prompt_tokens: Ints
    answer_tokens: Ints
    cut_off: NDArray[np.bool_]
    limit: int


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

        def encode(rows: Dataset) -> AnswerExamples:
            cells = progress("Tokenising", self.cells(task, rows), total=len(rows), unit="row")
            encoded = [self.encode_row(task, each, tokenizer, limit) for each in cells]
            tokens, *counts = zip(*encoded, strict=True)
            prompts, answers, cut_off = map(np.array, counts)
            return AnswerExamples(tokens, task.most_choices, prompts, answers, cut_off, limit)

        return Encoder(tokenizer, encode)

    def cells(self, task: TaskInfo, rows: Dataset) -> Iterator[Cells]:
        """Each row's values in the kind's own columns."""
        names = self.columns(task)
        return (dict(zip(names, row, strict=True)) for row in row_values(rows, names))

    @abstractmethod
    def encode_row(self, task: TaskInfo, cells: Cells, tokenizer: Any, limit: int) -> Encoded:
        """A row as tokens. If it has more than `limit`, it loses its start."""


def start_token(tokenizer: Any) -> int:
    """What stands before an answer that has no prompt, as in the harness."""
    ids = (tokenizer.bos_token_id, tokenizer.eos_token_id, 0)
    return next(each for each in ids if each is not None)
