"""The writing record: tries at fooling a task's model, and what was said of them, as two logs."""

from typing import Annotated, Literal, Self

from pydantic import AwareDatetime, Field, model_validator

from hard_bench.records.verdicts import Restored, ReviewerKind
from hard_bench.records.versioned import Record

TryId = Annotated[str, Field(pattern=r"^[0-9a-f]{32}$")]
# A validator's `labelled` or `ambiguous`, or the writer's `withdrawn`. `undone` takes one back.
Word = Literal["labelled", "ambiguous", "withdrawn", "undone"]


class Try(Record):
    """An example that a writer tried on the model, with the model's probabilities."""

    id: TryId
    round: Annotated[int, Field(ge=0)]
    model: str
    writer: Annotated[str, Field(min_length=1)]
    kind: ReviewerKind
    # Columns and labels go by name, because a user's label ids shift when a label is added.
    inputs: Annotated[dict[str, str], Field(min_length=1)]
    label: str
    probabilities: dict[str, Annotated[float, Field(ge=0, le=1)]]
    # The training row that the writer started from.
    edited_row: Annotated[int, Field(ge=0)] | None = None
    time: AwareDatetime

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if self.label not in self.probabilities:
            raise ValueError("its label has no probability")
        return self

    @property
    def identity(self) -> str:
        return self.id

    @property
    def guess(self) -> str:
        """The model's label. A tie goes to the writer's, and so fools nobody."""
        return max(self.label, *self.probabilities, key=self.probabilities.__getitem__)

    @property
    def fooled(self) -> bool:
        return self.guess != self.label


class Check(Record):
    """What a validator, or the writer, later said of a try."""

    example: TryId
    reviewer: Annotated[str, Field(min_length=1)]
    kind: ReviewerKind
    verdict: Word
    label: str | None = None
    time: AwareDatetime
    restored: Restored = False

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if (self.label is not None) != (self.verdict == "labelled"):
            raise ValueError("a label goes with the verdict `labelled`, and only with that")
        return self

    @property
    def identity(self) -> tuple[object, ...]:
        return self.example, self.reviewer, self.kind, self.verdict, self.time
