"""What a user says about their data."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Literal

from hard_bench.errors import HardBenchError

# How a table of multiple-choice questions names the right choice.
AnswerStyle = Literal["name", "text", "letter", "from-0", "from-1"]


@dataclass(frozen=True)
class OwnOptions:
    """The flags that say how to read a user's data. What is None is found from the data."""

    name: str | None = None
    text: Sequence[str] | None = None
    label: str | None = None
    test: str | None = None
    sheet: str | None = None
    subset: str | None = None
    keep: Sequence[str] | None = None
    replace: bool = False
    encoding: str | None = None
    separator: str | None = None
    line_format: str | None = None
    images: str | None = None
    keep_minus_one: bool = False
    completion: str | None = None
    include_path: str | None = None
    drop_minus_one: bool = False
    labels_are_classes: bool = False
    answer_style: AnswerStyle | None = None
    quoting: Literal["csv", "none"] | None = None
    no_test: bool = False
    # For a trial: only so many of the rows are imported.
    limit: int | None = None

    def __post_init__(self) -> None:
        if self.keep_minus_one and self.drop_minus_one:
            raise HardBenchError("Give --keep-minus-one or --drop-minus-one, but not both.")
        if self.no_test and self.test:
            raise HardBenchError("Give --test or --no-test, but not both.")
        if self.label and self.completion:
            raise HardBenchError("--label names classes and --completion answers. Give one.")

    @property
    def most_rows(self) -> int | None:
        """How far a trial reads a table: far enough to find each label of a sorted one."""
        return self.limit and self.limit + 10_000

    @property
    def column_names(self) -> list[str]:
        """Every column that the flags may mean. A comma may part two names, or be in one."""
        texts = [name for item in self.text or () for name in (item, *item.split(","))]
        return list(filter(None, [*texts, self.completion, self.label]))

    @property
    def given(self) -> list[str]:
        """The flags that were given, of those that apply only to data that is being imported."""
        names = [f.name for f in fields(self) if getattr(self, f.name) and f.name != "limit"]
        return [
            "--keep-column" if name == "keep" else f"--{name.replace('_', '-')}" for name in names
        ]
