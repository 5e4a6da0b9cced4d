"""A task's tries at fooling its model, and their checks."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property

from hard_bench.errors import HardBenchError
from hard_bench.records.versioned import append_records, read_records
from hard_bench.records.workspace import Workspace
from hard_bench.records.written import Check, Try, Word, checks_path, tries_path
from hard_bench.review.reviewers import Reviewer
from hard_bench.review.watched import Watched
from hard_bench.rounds.written import AttemptOutcome, outcomes


@dataclass(frozen=True, eq=False)
class Entries:
    """Both logs, as they were at one moment."""

    tries: list[Try]
    checks: list[Check]

    @cached_property
    def outcomes(self) -> list[AttemptOutcome]:
        return outcomes(self.tries, self.checks)

    @cached_property
    def reviewers(self) -> list[Reviewer]:
        writers = dict.fromkeys((each.writer, each.kind) for each in self.tries)
        return [*(Reviewer(*each) for each in writers), *map(Reviewer.of, self.checks)]

    def outcome(self, example: str) -> AttemptOutcome:
        for each in self.outcomes:
            if each.tried.id == example:
                return each
        raise HardBenchError("That example is not in the log. Reload the page.")


class AttemptLog:
    """Reads and adds to the logs of tries and of checks."""

    def __init__(self, workspace: Workspace, task: str) -> None:
        self._workspace, self._task = workspace, task
        self._tries, self._checks = tries_path(workspace, task), checks_path(workspace, task)
        tries: dict[bytes, Try] = {}
        checks: dict[bytes, Check] = {}
        self.entries = Watched(
            [self._tries, self._checks],
            lambda: Entries(
                read_records(self._tries, Try, tries), read_records(self._checks, Check, checks)
            ),
        )

    @contextmanager
    def locked(self) -> Iterator[Entries]:
        """Yield the entries while other writers wait. Add to the logs only inside it."""
        with self._workspace.lock(f"written-{self._task}"):
            yield self.entries()

    def add_try(self, tried: Try) -> None:
        append_records(self._tries, [tried])

    def add_check(
        self, example: str, reviewer: Reviewer, word: Word, label: str | None = None
    ) -> None:
        check = Check(
            example=example,
            reviewer=reviewer.name,
            kind=reviewer.kind,
            verdict=word,
            label=label,
            time=datetime.now(UTC),
        )
        append_records(self._checks, [check])
