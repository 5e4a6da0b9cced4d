"""Who gives a verdict or writes an example."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from decimal import Decimal
from typing import Self

from hard_bench.errors import HardBenchError
from hard_bench.records.verdicts import ReviewerKind, Verdict
from hard_bench.records.written import Check

_LONGEST_NAME = 80
_NUMBER = re.compile(r"[+-]?[0-9]{1,15}(\.[0-9]{1,9})?")


@dataclass(frozen=True)
class Reviewer:
    name: str
    kind: ReviewerKind

    @classmethod
    def of(cls, verdict: Verdict | Check) -> Self:
        return cls(verdict.reviewer, verdict.kind)

    def __str__(self) -> str:
        return f"{self.name} (model)" if self.kind == "model" else self.name


class KnownReviewers:
    """Finds who a name means. Case and spaces make no second reviewer, who could vote twice."""

    def __init__(self, reviewers: Iterable[Reviewer]) -> None:
        # No flag says "person", so a name that was once lent to a model must stay a person's.
        people_last = sorted(reviewers, key=lambda each: each.kind == "person")
        self._known = {loosely(each.name): each for each in people_last}

    def names(self, kind: ReviewerKind) -> list[str]:
        return [each.name for _, each in sorted(self._known.items()) if each.kind == kind]

    def resolve(self, name: str, kind: ReviewerKind | None = None) -> Reviewer:
        """The reviewer of this name. Without `kind`, a new one is a person."""
        name = clean_name(name)
        known = self._known.setdefault(loosely(name), Reviewer(name, kind or "person"))
        return Reviewer(known.name, kind or known.kind)


def loosely(name: str) -> str:
    """What a spreadsheet or a script leaves of a name: they save 07 as 7, and 7 as 7.0."""
    name = " ".join(name.split()).casefold()
    return f"{Decimal(name).normalize():f}" if _NUMBER.fullmatch(name) else name


def clean_name(name: str) -> str:
    name = " ".join(unicodedata.normalize("NFC", name).split())
    is_text = all(unicodedata.category(letter) not in ("Cc", "Cs") for letter in name)
    if not (is_text and 0 < len(name) <= _LONGEST_NAME):
        raise HardBenchError(
            f"A reviewer's name needs 1 to {_LONGEST_NAME} printable characters. Give another."
        )
    return name
