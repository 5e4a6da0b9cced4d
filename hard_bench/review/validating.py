"""What the page shows to a validator: a text, without its writer's label or the model's."""

from typing import Any, Literal

from hard_bench.errors import HardBenchError
from hard_bench.records.written import Check
from hard_bench.review.pages import (
    Answers,
    Description,
    Entry,
    HistoryRequest,
    Page,
    PageRequest,
    history_page,
    replay,
    standing_answer,
)
from hard_bench.review.reviewers import Reviewer
from hard_bench.review.store import ReviewStore
from hard_bench.review.writing import model_to_fool
from hard_bench.rounds.written import AttemptOutcome, fits
from hard_bench.same_text import name_key


class ExampleRequest(PageRequest):
    # The example to show instead of the queue's next.
    show: str | None = None


class Validation(ExampleRequest):
    example: str
    verdict: Literal["labelled", "ambiguous", "undone"]
    label: int | None = None
    restored: bool = False


class Validating(Page[ReviewStore]):
    """Answers the Validate page."""

    def view(self, asked: ExampleRequest) -> dict[str, Any]:
        """The validator's next example and progress.

        It has no figures of the writing: a change in them would tell whether the writer agreed.
        """
        reviewer = self.reviewer(asked)
        others, own = self._examples(reviewer)
        given = self._answers(reviewer)
        queue = _waiting(reviewer, others, given)
        queue.sort(key=lambda key: not _is_undecided(reviewer, others[key]))
        wanted = [asked.show] if asked.show and asked.show in others else queue
        shown = self.claim("checking", reviewer, wanted)
        last = next(iter(given), "")

        def item(key: str) -> dict[str, Any]:
            return {"example": key, "texts": self._texts(others[key])}

        return {
            "reviewer": str(reviewer),
            "obstacle": None if shown else self._obstacle(),
            "judged": len(given.keys() & others),
            "left": len(queue),
            "own": sum(each.status == "waiting" for each in own),
            "item": shown and item(shown) | {"given": standing_answer(given, shown)},
            "last": item(last) | {"answers": given[last]} if last in others else None,
        }

    def history(self, asked: HistoryRequest) -> dict[str, Any]:
        """The examples that the validator has checked, the latest first, then those that wait."""
        reviewer = self.reviewer(asked)
        others, given = self._examples(reviewer)[0], self._answers(reviewer)
        entries = [Entry(key, given[key][0].label, given[key][0]) for key in given if key in others]
        entries += [Entry(key, None, None) for key in _waiting(reviewer, others, given)]

        def describe(keys: list[str]) -> list[Description]:
            return [Description([text for _, text in self._texts(others[key])]) for key in keys]

        return history_page(asked, entries, describe)

    def record(self, validation: Validation) -> None:
        """Check a validator's answer, and add it to the log. It is on disk when this returns."""
        store = self.store
        allowed = range(len(store.task.labels)) if validation.verdict == "labelled" else [None]
        if validation.label not in allowed:
            raise HardBenchError("A label goes with `labelled`, and is one of the task's.")
        with store.checks_log.adding() as added:
            check, outcome = Check(**self.signed(validation)), store.outcome(validation.example)
            if name_key(check.reviewer) in outcome.writers:
                raise HardBenchError("You wrote this, so another reviewer must validate it.")
            # One that was withdrawn while it was on show takes the check, in case it is restored.
            if not outcome.tried.fooled:
                raise HardBenchError("Only an example that fooled the model is validated.")
            added.append(check)

    def _obstacle(self) -> str | None:
        try:
            model_to_fool(self.store)
        except HardBenchError as error:
            return str(error)
        return None

    def _texts(self, outcome: AttemptOutcome) -> list[tuple[str, str]]:
        return [(name, outcome.tried.inputs[name]) for name in self.store.task.inputs]

    def _answers(self, reviewer: Reviewer) -> Answers:
        """The reviewer's checks, without their withdrawals of what they wrote."""
        who, logged = (name_key(reviewer.name), reviewer.kind), self.store.checks()
        own = (c for c in logged if (name_key(c.reviewer), c.kind) == who)
        return replay((c for c in own if c.verdict != "withdrawn"), self.store)

    def _examples(
        self, reviewer: Reviewer
    ) -> tuple[dict[str, AttemptOutcome], list[AttemptOutcome]]:
        """The examples that need checks: other writers' by their ids, and the reviewer's own."""
        key = name_key(reviewer.name)
        fooling = [
            each
            for each in self.store.outcomes()
            if each.tried.fooled and not each.withdrawn and fits(each, self.store.task)
        ]
        others = {each.tried.id: each for each in fooling if key not in each.writers}
        return others, [each for each in fooling if key in each.writers]


def _is_undecided(reviewer: Reviewer, outcome: AttemptOutcome) -> bool:
    """Whether the example still needs a decision from this kind of reviewer.

    For a person, what only models have decided does. A model cannot break people's tie.
    """
    if outcome.judge == reviewer.kind:
        return outcome.status == "waiting"
    return reviewer.kind == "person" or not outcome.checks


def _waiting(reviewer: Reviewer, others: dict[str, AttemptOutcome], given: Answers) -> list[str]:
    """The examples for this reviewer: one check decides, but it is open to a second opinion."""

    def is_open(each: AttemptOutcome) -> bool:
        has_one = len(each.deciding) == 1 and each.judge == reviewer.kind
        return has_one or _is_undecided(reviewer, each)

    return [key for key, each in others.items() if key not in given and is_open(each)]
