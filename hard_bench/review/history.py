"""A reviewer's own answers: what Undo takes back, and the list from which one is reopened.

It holds nobody else's verdicts, so that a second opinion stays blind.
"""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass
from typing import Annotated, Any, Generic, Literal

from pydantic import Field

from hard_bench.records.verdicts import Judgement, Verdict
from hard_bench.records.written import Check
from hard_bench.review.reviewers import Key, PageRequest

_PAGE_SIZE = 50
_LONGEST_TEXT = 300
_PLACE = re.compile(r"\b(row|line) *#?([0-9]{1,12})\b")


class HistoryRequest(PageRequest):
    search: str = ""
    verdict: Literal["any", "judged", "unjudged"] | Judgement = "any"
    label: int | None = None
    start: Annotated[int, Field(ge=0)] = 0


@dataclass(frozen=True)
class Given:
    """A reviewer's answer as a page would send it again, with the label's id for its name."""

    verdict: str
    label: int | None


# By a row's content or an example's id: the standing answer, then those that Undo would restore.
Answers = dict[str, list[Given]]


@dataclass(frozen=True)
class Entry(Generic[Key]):
    """What the filters look at."""

    key: Key
    label: int | None
    given: Given | None


@dataclass(frozen=True)
class Description:
    """What the search looks at. It takes longer to fetch."""

    texts: list[str]
    # A row's number, id and place in its file. A written example has none.
    facts: Sequence[str] = ()


def answers(records: Iterable[Verdict | Check], labels: Sequence[str]) -> Answers:
    """Replay one reviewer's lines of a log. What they judged last comes first."""
    found: dict[str, list[tuple[int, Given]]] = defaultdict(list)
    for position, record in enumerate(records):
        earlier = found[record.content if isinstance(record, Verdict) else record.example]
        label = labels.index(record.label) if record.label in labels else None
        given = Given(record.verdict, label)
        if record.verdict == "undone":
            earlier.clear()
        elif record.restored and len(earlier) > 1 and earlier[1][1] == given:
            del earlier[0]
        else:
            earlier.insert(0, (position, given))
    keys = sorted(filter(found.get, found), key=lambda key: -found[key][0][0])
    return {key: [given for _, given in found[key]] for key in keys}


def rows_named(search: str) -> list[int]:
    return [int(number) for word, number in _PLACE.findall(_folded(search)) if word == "row"]


def history_page(
    asked: HistoryRequest,
    entries: Sequence[Entry[Key]],
    describe: Callable[[list[Key]], list[Description]],
) -> dict[str, Any]:
    """One page of the entries that pass the filters and have every word of the search."""
    found = [each for each in entries if _passes(each, asked)]
    if search := _folded(asked.search).strip():
        described = zip(found, describe([each.key for each in found]), strict=True)
        matches = [(each, about) for each, about in described if _matches(about, search)]
        # A search for the id 7 also finds 17 and 70, which must not bury it.
        matches.sort(key=lambda match: not _has_fact(match[1], search))
        found = [each for each, _ in matches]
    page = found[asked.start : asked.start + _PAGE_SIZE]
    lines = [
        asdict(each) | {"texts": [t[:_LONGEST_TEXT] for t in about.texts], "facts": about.facts}
        for each, about in zip(page, describe([each.key for each in page]), strict=True)
    ]
    return {"lines": lines, "found": len(found), "total": len(entries)}


def _passes(entry: Entry[Key], asked: HistoryRequest) -> bool:
    groups: list[str] = ["judged", entry.given.verdict] if entry.given else ["unjudged"]
    return asked.verdict in ("any", *groups) and asked.label in (None, entry.label)


def _matches(about: Description, search: str) -> bool:
    """Whether it has every word. Among rows, "row 4" and "line 4" mean that very one."""
    if about.facts:
        if not all(_has_fact(about, f"{word} {int(n)}") for word, n in _PLACE.findall(search)):
            return False
        search = _PLACE.sub("", search)
    searched = _folded("\n".join([*about.texts, *about.facts]))
    return all(word in searched for word in search.split())


def _has_fact(about: Description, words: str) -> bool:
    return any(_folded(f" {fact}").endswith(f" {words}") for fact in about.facts)


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()
