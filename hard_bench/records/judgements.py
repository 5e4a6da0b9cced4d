"""What judges make of each training row: the suspects record, and the judgements record.

Suspects are the labels that a linear model, out of fold, doubts. Judgements lie behind a learnable
split. Each is a header and arrays of one length, kept in one Parquet file with checksums.
"""

import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Self, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray
from pydantic import Field

from hard_bench.errors import first_line
from hard_bench.records.files import write_bytes
from hard_bench.records.splits import LearnableRecipe
from hard_bench.records.versioned import DamagedError, Record

# In a record, the name of a user's file of probabilities starts with this.
FILE_JUDGE = "file:"
JUDGE_SEPARATOR = " + "
_SUSPECT_COLUMNS = ("flagged", "suspicion", "guess", "guess_probability")
# Of the way from chance to perfect. Short of this, most suspects are the model's own mistakes.
_LEAST_SKILL = 1 / 3


def is_near_chance(accuracy: float, chance: float) -> bool:
    """Whether a model with this mean accuracy over labels is too weak to judge them."""
    return accuracy <= chance + _LEAST_SKILL * (1 - chance)


def describe_judge(name: str) -> str:
    if name.startswith(FILE_JUDGE):
        return f"the probabilities in {name.removeprefix(FILE_JUDGE)}"
    features = {"tfidf": "TF-IDF", "pixels": "pixels"}.get(name, f"features from {name}")
    return f"a linear model on {features}"


class SuspectsHeader(Record):
    source_fingerprint: str
    # The judges, each "tfidf", "pixels", a pretrained model or a file.
    features: str
    # The model's mean accuracy over labels, out of fold, and what guessing would reach.
    accuracy: float
    chance: float
    # Where to find each judge again, if any is a file or a folder. This is never published.
    locations: Annotated[tuple[str, ...], Field(exclude_if=lambda v: not v)] = ()

    @property
    def judge_names(self) -> list[str]:
        return self.features.split(JUDGE_SEPARATOR)


@dataclass(frozen=True)
class Suspects:
    """Each array has one entry for each training row."""

    header: SuspectsHeader
    flagged: NDArray[np.bool_]
    # From 0 to 1. Higher is more likely mislabelled.
    suspicion: NDArray[np.float64]
    guess: NDArray[np.int64]
    guess_probability: NDArray[np.float64]

    @property
    def method(self) -> str:
        judges = map(describe_judge, self.header.judge_names)
        return f"confident learning, with {' and '.join(judges)}"

    @property
    def caveat(self) -> str | None:
        """A sentence to show beside the suspects, when the model is too weak to judge labels."""
        accuracy, chance = self.header.accuracy, self.header.chance
        if not is_near_chance(accuracy, chance):
            return None
        outcome = "The suspects mean little" if accuracy > chance else "No row is a suspect"
        return (
            f"{outcome}: the linear model's mean accuracy over labels is "
            f"{accuracy:.0%}, and chance is {chance:.0%}."
        )

    def write(self, path: Path) -> None:
        _write_columns(path, self.header, {name: getattr(self, name) for name in _SUSPECT_COLUMNS})

    @classmethod
    def read(cls, path: Path) -> Self:
        header, columns = _read_columns(path, SuspectsHeader, _SUSPECT_COLUMNS)
        return cls(header, *columns)


_JUDGED_COLUMNS = ("difficulty", "support")


class JudgementsHeader(Record):
    source_fingerprint: str
    recipe: LearnableRecipe
    # Where to find each judge, should a larger k need more rows. This is never published.
    locations: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Judgements:
    """Each array has one entry for each training row."""

    header: JudgementsHeader
    # One minus the predictor's support for the row's label.
    difficulty: NDArray[np.float64]
    # The least support among the judges that were asked, or NaN if none was.
    support: NDArray[np.float64]

    @property
    def approved(self) -> NDArray[np.bool_]:
        return self.support >= self.header.recipe.least_support

    def write(self, path: Path) -> None:
        _write_columns(path, self.header, {name: getattr(self, name) for name in _JUDGED_COLUMNS})

    @classmethod
    def read(cls, path: Path) -> Self:
        header, columns = _read_columns(path, JudgementsHeader, _JUDGED_COLUMNS)
        return cls(header, *columns)


Header = TypeVar("Header", bound=Record)

_HEADER_KEY = b"hard_bench"


def _write_columns(path: Path, header: Record, columns: Mapping[str, NDArray]) -> None:
    table = pa.table(dict(columns), metadata={_HEADER_KEY: header.model_dump_json()})
    buffer = io.BytesIO()
    pq.write_table(table, buffer, write_page_checksum=True)
    write_bytes(path, buffer.getvalue())


def _read_columns(
    path: Path, header_type: type[Header], names: Sequence[str]
) -> tuple[Header, list[NDArray]]:
    try:
        with pq.ParquetFile(path, page_checksum_verification=True) as file:
            table = file.read()
        header = header_type.parse((table.schema.metadata or {})[_HEADER_KEY], path)
        return header, [table[name].to_numpy() for name in names]
    except (OSError, ValueError, KeyError, pa.ArrowException) as error:
        raise DamagedError(path, f"it cannot be read ({first_line(error)})") from error
