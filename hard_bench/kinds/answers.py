"""What multiple choice and completions share: a causal language model scores each row's answer."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from datasets import Dataset
from numpy.typing import NDArray

from hard_bench.catalog import TaskInfo
from hard_bench.kinds.base import Cells, Encoder, TaskKind
from hard_bench.kinds.images import PixelKeeper
from hard_bench.kinds.tokens import length_limit, load_tokenizer, token_limit
from hard_bench.records.tables import column_values
from hard_bench.same_text import text_key

if TYPE_CHECKING:
    from hard_bench.kinds.token_examples import AnswerExamples

SMALL_LANGUAGE_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


class AnswerKind(TaskKind):
    """Rows with answers of their own. The task has labels only if all rows share their choices."""

    example_model = SMALL_LANGUAGE_MODEL
    libraries = ("causal_lm",)
    transformers_classes = "MODEL_FOR_CAUSAL_LM_MAPPING"
    has_classes = False

    def fault(self, task: TaskInfo, rows: Dataset) -> str | None:
        return self._unfilled(task, rows)

    def feature(self, found: Any = None) -> Any:
        return found

    def standard_features(self, task: TaskInfo, rows: Dataset) -> dict[str, Any]:
        return {}

    def groups(self, task: TaskInfo, rows: Dataset) -> NDArray[np.int64]:
        return self.targets(task, rows) if task.labels else np.zeros(len(rows), dtype=np.int64)

    def contents(
        self, task: TaskInfo, rows: Dataset, keeper: PixelKeeper | None = None
    ) -> Iterator[Iterable[bytes]]:
        return ([part.encode() for part in parts] for parts in self._parts(task, rows))

    def duplicate_keys(self, task: TaskInfo, rows: Dataset) -> Iterator[bytes]:
        return map(text_key, self._parts(task, rows))

    def encoder(
        self,
        task: TaskInfo,
        checkpoint: str,
        config: Any,
        max_length: int | None,
        where: dict[str, bool],
    ) -> Encoder:
        tokenizer = load_tokenizer(checkpoint, where)
        limit = length_limit(token_limit(task, max_length), tokenizer, config)
        return Encoder(tokenizer, partial(self.encode, task, tokenizer=tokenizer, limit=limit))

    def cells(self, task: TaskInfo, rows: Dataset) -> Iterator[Cells]:
        """Each row's values in the kind's own columns."""
        names = self.columns(task)
        values = zip(*(column_values(rows, name) for name in names), strict=True)
        return (dict(zip(names, row, strict=True)) for row in values)

    def _parts(self, task: TaskInfo, rows: Dataset) -> Iterator[list[str]]:
        return (self.parts(task, cells) for cells in self.cells(task, rows))

    @abstractmethod
    def parts(self, task: TaskInfo, cells: Cells) -> list[str]:
        """All that a row says, as the texts that its fingerprint covers. These can never change."""

    @abstractmethod
    def encode(self, task: TaskInfo, rows: Dataset, tokenizer: Any, limit: int) -> "AnswerExamples":
        """The rows as tokens. One with more than `limit` is cut off, and marked as such."""
