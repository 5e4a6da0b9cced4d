"""What judges make of each training row: the suspects record, and the judgements record.

Suspects are the labels that a linear model, out of fold, doubts. Judgements lie behind a learnable
split. Each is a header and arrays of one length, kept in one Parquet file with checksums.
"""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import Self, get_type_hints

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from hard_bench.records.files import replacing
from hard_bench.records.splits import LearnableRecipe
from hard_bench.records.versioned import DamagedError, Record, opened_parquet

# In a record, the name of a user's file of probabilities starts with this.
FILE_JUDGE = "file:"
JUDGE_SEPARATOR = " + "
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


class JudgedHeader(Record):
    """The rows that were judged, and by whom. It is never published."""

    source_fingerprint: str
    # Where to find each judge again, and what it was. Earlier releases stored no identities.
    locations: tuple[str, ...] = ()
    identities: tuple[str, ...] = ()

    @property
    def judge_names(self) -> list[str]:
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class _Columns:
    """A header, and in every other field an array with one entry for each training row."""

    header: JudgedHeader

    def write(self, path: Path) -> None:
        columns = {field.name: getattr(self, field.name) for field in fields(self)[1:]}
        table = pa.table(columns, metadata=self.header.as_header())
        with replacing(path) as draft:
            pq.write_table(table, draft, write_page_checksum=True)

    @classmethod
    def read(cls, path: Path) -> Self:
        with opened_parquet(path) as file:
            header, table = get_type_hints(cls)["header"].header_of(file, path), file.read()
            return cls(header, *(table[field.name].to_numpy() for field in fields(cls)[1:]))

    @classmethod
    def read_of(cls, path: Path, fingerprint: str, rows: int) -> Self | None:
        """Reads the record if there is one, and it is of the rows with this fingerprint."""
        found = cls.read(path) if path.is_file() else None
        if found is None or found.header.source_fingerprint != fingerprint:
            return None
        if len(getattr(found, fields(cls)[1].name)) != rows:
            raise DamagedError(path, "it has lost rows")
        return found


class SuspectsHeader(JudgedHeader):
    # The judges, each "tfidf", "pixels", a pretrained model or a file.
    features: str
    # The model's mean accuracy over labels, out of fold, and what guessing would reach.
    accuracy: float
    chance: float

    @property
    def judge_names(self) -> list[str]:
        return self.features.split(JUDGE_SEPARATOR)


@dataclass(frozen=True, eq=False)
class Suspects(_Columns):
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


class JudgementsHeader(JudgedHeader):
    recipe: LearnableRecipe

    @property
    def judge_names(self) -> list[str]:
        return self.recipe.judge_names


@dataclass(frozen=True, eq=False)
class Judgements(_Columns):
    header: JudgementsHeader
    # What orders the approved rows: the predictor's doubt, as the split's setting has changed it.
    difficulty: NDArray[np.float64]
    # The least support among the judges that were asked, or NaN if none was.
    support: NDArray[np.float64]

    @property
    def approved(self) -> NDArray[np.bool_]:
        return self.support >= self.header.recipe.least_support
