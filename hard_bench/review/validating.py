"""What the page shows to a validator: a text, without its writer's label or the model's."""

from typing import Any, Literal

from hard_bench.errors import HardBenchError
from hard_bench.records.verdicts import ReviewerKind
from hard_bench.records.written import Check
from hard_bench.review.claims import claim
from hard_bench.review.history import Description, Entry, Given, HistoryRequest, history_page
from hard_bench.review.reviewers import PageRequest, Reviewer
from hard_bench.review.store import ReviewStore
from hard_bench.review.target_model import model_to_fool
from hard_bench.rounds.written import AttemptOutcome, fits
from hard_bench.same_text import name_key


class ExampleRequest(PageRequest):
    # The example to show instead of the queue's next.
    show: str | None = None


class Validation(ExampleRequest):
    example: str
    verdict: Literal["labelled", "ambiguous", "undone"]
    label: int | None = None


class Validating:
    """Answers the Validate page."""

    def __init__(self, store: ReviewStore, kind: ReviewerKind | None = None) -> None:
        self.store, self.kind = store, kind

    def view(self, asked: ExampleRequest) -> dict[str, Any]:
        """The validator's next example and progress.

        It has no figures of the writing: a change in them would tell whether the writer agreed.
        """
        store = self.store
        reviewer = store.known_reviewers().resolve(asked.reviewer, self.kind)
        others, own = self._examples(reviewer)
        checks = _checks_by(reviewer, others)
        waiting = [each for each in others.values() if _waits_for(reviewer, each)]
        waiting.sort(key=lambda each: not _is_undecided(reviewer, each))
        queue = [each.tried.id for each in waiting]
        wanted = [asked.show] if asked.show and asked.show in others else queue
        shown = claim(store, reviewer, wanted, "checking")
        last = None
        if checks:
            last = self._item(others[checks[0].example], reviewer)
            last |= checks[0].model_dump(include={"verdict", "label"})
        return {
            "reviewer": str(reviewer),
            "obstacle": None if shown else self._obstacle(),
            "judged": len(checks),
            "left": len(queue),
            "own": sum(each.status == "waiting" for each in own),
            "item": self._item(others[shown], reviewer) if shown else None,
            "last": last,
        }

    def history(self, asked: HistoryRequest) -> dict[str, Any]:
        """The examples that the validator has checked, the latest first, then those that wait."""
        task = self.store.task
        reviewer = self.store.known_reviewers().resolve(asked.reviewer, self.kind)
        others, _ = self._examples(reviewer)
        given = {each.example: Given.of(each, task.labels) for each in _checks_by(reviewer, others)}
        entries = [Entry(key, each.label, each) for key, each in given.items()]
        entries += [Entry(key, None, None) for key in others if _waits_for(reviewer, others[key])]

        def describe(keys: list[str]) -> list[Description]:
            inputs = (others[key].tried.inputs for key in keys)
            return [Description("\n".join(each[name] for name in task.inputs)) for each in inputs]

        return history_page(asked, entries, describe)

    def record(self, validation: Validation) -> None:
        """Check a validator's answer, and add it to the log. It is on disk when this returns."""
        store, label = self.store, validation.label
        allowed = range(len(store.task.labels)) if validation.verdict == "labelled" else [None]
        if label not in allowed:
            raise HardBenchError("A label goes with `labelled`, and is one of the task's.")
        with store.attempt_log.locked() as entries:
            reviewer = store.known_reviewers().resolve(validation.reviewer, self.kind)
            outcome = entries.outcome(validation.example)
            if name_key(reviewer.name) in outcome.writers:
                raise HardBenchError("You wrote this, so another reviewer must validate it.")
            # One that was withdrawn while it was on show takes the check, in case it is restored.
            if not outcome.tried.fooled:
                raise HardBenchError("Only an example that fooled the model is validated.")
            name = None if label is None else store.task.labels[label]
            store.attempt_log.add_check(validation.example, reviewer, validation.verdict, name)

    def _obstacle(self) -> str | None:
        try:
            model_to_fool(self.store.workspace, self.store.task)
        except HardBenchError as error:
            return str(error)
        return None

    def _item(self, outcome: AttemptOutcome, reviewer: Reviewer) -> dict[str, Any]:
        task, check = self.store.task, _check_by(reviewer, outcome)
        return {
            "example": outcome.tried.id,
            "texts": [(name, outcome.tried.inputs[name]) for name in task.inputs],
            "given": check and Given.of(check, task.labels),
        }

    def _examples(
        self, reviewer: Reviewer
    ) -> tuple[dict[str, AttemptOutcome], list[AttemptOutcome]]:
        """The examples that need checks: other writers' by their ids, and the reviewer's own."""
        key = name_key(reviewer.name)
        fooling = [
            each
            for each in self.store.attempt_log.entries().outcomes
            if each.tried.fooled and not each.withdrawn and fits(each, self.store.task)
        ]
        others = {each.tried.id: each for each in fooling if key not in each.writers}
        return others, [each for each in fooling if key in each.writers]


def _checks_by(reviewer: Reviewer, examples: dict[str, AttemptOutcome]) -> list[Check]:
    """The reviewer's checks of these examples, the latest first."""
    checks = [check for each in examples.values() if (check := _check_by(reviewer, each))]
    return sorted(checks, key=lambda check: check.time, reverse=True)


def _check_by(reviewer: Reviewer, outcome: AttemptOutcome) -> Check | None:
    who = name_key(reviewer.name), reviewer.kind
    return next((c for c in outcome.checks if (name_key(c.reviewer), c.kind) == who), None)


def _is_undecided(reviewer: Reviewer, outcome: AttemptOutcome) -> bool:
    """Whether the example still needs a decision from this kind of reviewer.

    For a person, what only models have decided does. A model cannot break people's tie.
    """
    if outcome.judge == reviewer.kind:
        return outcome.status == "waiting"
    return reviewer.kind == "person" or not outcome.checks


def _waits_for(reviewer: Reviewer, outcome: AttemptOutcome) -> bool:
    """Whether the example is in the reviewer's queue.

    One check decides, but it is open to a second opinion, and a tie to a third.
    """
    has_one = len(outcome.deciding) == 1 and outcome.judge == reviewer.kind
    return (_is_undecided(reviewer, outcome) or has_one) and not _check_by(reviewer, outcome)
