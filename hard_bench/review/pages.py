"""What the pages share: who asks, which example is on whose screen, and a reviewer's history.

A history holds nobody else's verdicts, so that a second opinion stays blind.
"""

import re
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from typing import Annotated, Any, Generic, Literal, TypeVar

from pydantic import Field

from hard_bench.catalog.task import Frozen
from hard_bench.records.origin import short_hash
from hard_bench.records.verdicts import Judgement, ReviewerKind, Verdict
from hard_bench.records.written import Check
from hard_bench.review.reviewers import Reviewer
from hard_bench.review.store import QueueOrder, Store
from hard_bench.same_text import caseless

_CLAIM_SECONDS = 120
_PAGE_SIZE = 50
_LONGEST_TEXT = 300
_PLACE = re.compile(r"\b(row|line) *#?([0-9]{1,12})\b")

# A row's number, or a written example's id.
Key = TypeVar("Key", int, str)
Rows = TypeVar("Rows", bound=Store)


class PageRequest(Frozen):
    """What every request from a page has."""

    reviewer: str
    order: QueueOrder = "random"


@dataclass
class Page(Generic[Rows]):
    """Answers one page's requests. `kind` is set if all the work on it is a model's."""

    store: Rows
    kind: ReviewerKind | None = None

    def reviewer(self, asked: PageRequest) -> Reviewer:
        return self.store.known_reviewers().resolve(asked.reviewer, self.kind)

    def signed(self, answer: PageRequest) -> dict[str, Any]:
        """An answer as a log has it: with its reviewer, its time and its label's name."""
        reviewer, fields = self.reviewer(answer), answer.model_dump()
        if isinstance(fields.get("label"), int):
            fields["label"] = self.store.label_names[fields["label"]]
        return fields | {
            "reviewer": reviewer.name,
            "kind": reviewer.kind,
            "time": datetime.now(UTC),
        }

    def claim(self, purpose: str, reviewer: Reviewer, queue: Sequence[Key]) -> Key | None:
        """Reserve the queue's first free row, or else its first, and free the reviewer's last one.

        Reviewers with the same `purpose` get different rows, whichever server they use.
        """
        workspace, name = self.store.workspace, f"{purpose}-{self.store.name}"
        own, folder = short_hash([reviewer.name, reviewer.kind]), workspace.root / ".locks" / name
        row, taken = next(iter(queue), None), set()
        # Without claims, a row merely gets a second opinion.
        with workspace.lock(name), suppress(OSError):
            folder.mkdir(exist_ok=True)
            for path in folder.iterdir():
                holder, _, held = path.name.partition("-")
                if holder == own or path.stat().st_mtime < time.time() - _CLAIM_SECONDS:
                    path.unlink()
                else:
                    taken.add(held)
            row = next((each for each in queue if str(each) not in taken), row)
            if row is not None:
                (folder / f"{own}-{row}").touch()
        return row


class HistoryRequest(PageRequest):
    search: str = ""
    verdict: Literal["any", "judged", "unjudged"] | Judgement = "any"
    label: int | None = None
    start: Annotated[int, Field(ge=0)] = 0


@dataclass(frozen=True)
class Given:
    """A reviewer's answer as a page would send it again, with the label's id for its name."""

    verdict: str
    # A key that was typed has no id.
    label: int | str | None


# By a row's content or an example's id: the standing answer, then those that Undo would restore.
Answers = dict[str, list[Given]]


def standing_answer(answers: Answers, key: str) -> Given | None:
    return answers[key][0] if key in answers else None


@dataclass(frozen=True)
class Entry(Generic[Key]):
    """What the filters look at."""

    key: Key
    label: int | str | None
    given: Given | None


@dataclass(frozen=True)
class Description:
    """What the search looks at. It takes longer to fetch."""

    texts: list[str]
    # A row's number, id and place in its file. A written example has none.
    facts: Sequence[str] = ()


def replay(records: Iterable[Verdict | Check], store: Store) -> Answers:
    """Replay one reviewer's lines of a log. What they judged last comes first."""
    found: dict[str, list[tuple[int, Given]]] = defaultdict(list)
    ids = {name: number for number, name in enumerate(store.label_names)}
    for position, record in enumerate(records):
        earlier = found[record.content if isinstance(record, Verdict) else record.example]
        typed = record.label if store.subject == "keys" else None
        given = Given(record.verdict, ids.get(record.label, typed) if record.label else None)
        if record.verdict == "undone":
            earlier.clear()
        elif record.restored and len(earlier) > 1 and earlier[1][1] == given:
            del earlier[0]
        else:
            earlier.insert(0, (position, given))
    keys = sorted(filter(found.get, found), key=lambda key: -found[key][0][0])
    return {key: [given for _, given in found[key]] for key in keys}


def rows_named(search: str) -> list[int]:
    return [int(number) for word, number in _PLACE.findall(caseless(search)) if word == "row"]


def history_page(
    asked: HistoryRequest,
    entries: Sequence[Entry[Key]],
    describe: Callable[[list[Key]], list[Description]],
) -> dict[str, Any]:
    """One page of the entries that pass the filters and have every word of the search."""
    found = [each for each in entries if _passes(each, asked)]
    if search := caseless(asked.search).strip():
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
    searched = caseless("\n".join([*about.texts, *about.facts]))
    return all(word in searched for word in search.split())


def _has_fact(about: Description, words: str) -> bool:
    return any(caseless(f" {fact}").endswith(f" {words}") for fact in about.facts)
