"""What a user says about their data."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Literal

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

    @property
    def given(self) -> list[str]:
        names = [field.name for field in fields(self) if getattr(self, field.name)]
        return [
            "--keep-column" if name == "keep" else f"--{name.replace('_', '-')}" for name in names
        ]
