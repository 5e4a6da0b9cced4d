"""The scores record: one Parquet row for each training example, and a header on their origin."""

import hashlib
import io
import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from hard_bench.records.origin import ScoresOrigin
from hard_bench.records.versioned import DamagedError, Record, opened_parquet

# The lengths of a language model's rows. No score's name has an underscore.
PROMPT_TOKENS, ANSWER_TOKENS = "prompt_tokens", "answer_tokens"
# Instruction-following difficulty: an answer's perplexity after its prompt, over that without it.
IFD = "ifd"
_NO_SCORES = ("row", "label", PROMPT_TOKENS, ANSWER_TOKENS)


class ScoresHeader(Record):
    """What a scores file says of itself, in its Parquet metadata."""

    origin: ScoresOrigin
    fingerprint: str

    @classmethod
    def peek(cls, path: Path) -> Self | None:
        """Reads a file's header without its scores. None if it has no readable one."""
        with suppress(DamagedError), opened_parquet(path) as file:
            return cls.header_of(file, path)
        return None


def describe_precision(origin: ScoresOrigin) -> str | None:
    """How scores were computed, such as "in float32". None if the authors or a server made them."""
    if origin.edition == "paper" or origin.settings.get("backend"):
        return None
    weights = origin.settings.get("weights")
    words = f"in {origin.settings.get('scoring_precision') or 'float32'}"
    return f"{words}, from {weights} weights" if weights else words


class PredictorFolder(Record):
    """Where the folder lies that local scores name as their predictor. It is never published."""

    label: str
    path: Path


@dataclass(frozen=True)
class Scores:
    """A task's difficulty scores, with where they came from.

    `table` has `row`, `label` and a column per score. Higher is harder; null is unscored.
    Multiple choice and completions also have each row's length in tokens.
    """

    origin: ScoresOrigin
    table: pa.Table

    @classmethod
    def of(
        cls, origin: ScoresOrigin, labels: NDArray[np.int64], columns: Mapping[str, NDArray]
    ) -> Self:
        """Makes scores from an array for each. Masked entries count as unscored."""
        values = {name: pa.array(c.astype(np.float64, copy=False)) for name, c in columns.items()}
        rows = np.arange(len(labels), dtype=np.int64)
        return cls(origin, pa.table({"row": rows, "label": labels, **values}))

    @property
    def labels(self) -> NDArray[np.int64]:
        return self.table["label"].to_numpy()

    @property
    def names(self) -> list[str]:
        return [name for name in self.table.column_names if name not in _NO_SCORES]

    @property
    def has_lengths(self) -> bool:
        return ANSWER_TOKENS in self.table.column_names

    @property
    def has_ifd(self) -> bool:
        return self.has_lengths and IFD in self.table.column_names

    @property
    def suspects(self) -> NDArray[np.bool_]:
        """The rows whose prompt does not help the predictor with the answer. It needs `has_ifd`."""
        return self.values(IFD) >= 1

    @property
    def ranks_by_like_length(self) -> bool:
        return self.origin.ranking == "like-length"

    def with_lengths(self, prompts: NDArray[np.int64], answers: NDArray[np.int64]) -> Self:
        table = self.table.append_column(PROMPT_TOKENS, pa.array(prompts))
        return type(self)(self.origin, table.append_column(ANSWER_TOKENS, pa.array(answers)))

    def values(self, score: str) -> NDArray[np.float64]:
        return self.table[score].to_numpy()

    def scored_rows(self, score: str) -> NDArray[np.int64]:
        return np.flatnonzero(self.table[score].is_valid().to_numpy())

    @property
    def fingerprint(self) -> str:
        """A hash of the values, which does not depend on how Parquet encodes them."""
        digest = hashlib.sha256()
        for name in self.table.column_names:
            column = self.table[name]
            digest.update(name.encode() + column.is_valid().to_numpy().tobytes())
            digest.update(column.fill_null(0).to_numpy().astype("<f8").tobytes())
        return digest.hexdigest()[:32]

    def to_parquet(self, label_names: Sequence[str]) -> bytes:
        metadata = ScoresHeader(origin=self.origin, fingerprint=self.fingerprint).as_header()
        table, buffer = self.table, io.BytesIO()
        if label_names:
            # This is how `datasets` learns that `label` is a ClassLabel.
            features = {"label": {"names": list(label_names), "_type": "ClassLabel"}}
            metadata[b"huggingface"] = json.dumps({"info": {"features": features}})
        else:
            table = table.drop_columns("label")
        pq.write_table(table.replace_schema_metadata(metadata), buffer)
        return buffer.getvalue()

    @classmethod
    def read(cls, path: Path) -> Self:
        with opened_parquet(path) as file:
            header, table = ScoresHeader.header_of(file, path), file.read()
        if "label" not in table.column_names:
            table = table.add_column(1, "label", pa.array(np.zeros(len(table), dtype=np.int64)))
        scores = cls(header.origin, table.replace_schema_metadata(None))
        if scores.fingerprint != header.fingerprint:
            raise DamagedError(path, "its scores changed after they were written")
        return scores
