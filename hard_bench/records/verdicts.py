"""The verdicts record: a task's judgements of its labels, as a log of JSON lines."""

import hashlib
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AwareDatetime, Field

from hard_bench.records.versioned import Record

Judgement = Literal["correct", "wrong", "ambiguous"]
ReviewerKind = Literal["person", "model"]
# Set where Undo took back a change, and so gave the answer that the reviewer had before it.
Restored = Annotated[bool, Field(exclude_if=lambda v: not v)]


class Verdict(Record):
    """One reviewer's judgement of one row's label."""

    row: Annotated[int, Field(ge=0)]
    # The hex digest of the row's label and content. It, not `row`, ties a verdict to an example,
    # so that the verdict covers its copies, outlives a reordering, and lapses when it is edited.
    content: Annotated[str, Field(pattern=r"^[0-9a-f]{32}$")]
    reviewer: Annotated[str, Field(min_length=1)]
    kind: ReviewerKind
    # "undone" withdraws this reviewer's verdict on this content.
    verdict: Judgement | Literal["undone"]
    # With "wrong": the right label's name, if the reviewer gave one.
    label: str | None = None
    time: AwareDatetime
    restored: Restored = False

    @property
    def identity(self) -> tuple[object, ...]:
        """What tells it in a copy. The config gives its row and label as the data has them now."""
        return self.content, self.reviewer, self.kind, self.verdict, self.time


def verdicts_fingerprint(path: Path) -> str | None:
    """A hash of the log, by which a split knows that it is out of date.

    Take it before reading the verdicts, so that one added in between counts as a change.
    """
    if not path.is_file():
        return None
    # git's `autocrlf` changes the line ends, and no verdict.
    return hashlib.sha256(path.read_bytes().replace(b"\r\n", b"\n")).hexdigest()[:32]


def standing(verdicts: Iterable[Verdict]) -> list[Verdict]:
    """Each reviewer's last word on each content, unless that was to undo."""
    last = {(each.content, each.kind, each.reviewer): each for each in verdicts}
    return [each for each in last.values() if each.verdict != "undone"]
