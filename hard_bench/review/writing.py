"""What the page shows to a writer, and what becomes of their tries."""

import unicodedata
import uuid
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any, Literal

from hard_bench.errors import HardBenchError
from hard_bench.records.rounds import stored_rounds
from hard_bench.records.verdicts import ReviewerKind
from hard_bench.records.written import Try
from hard_bench.review.reviewers import PageRequest, Reviewer
from hard_bench.review.store import ReviewStore
from hard_bench.review.target_model import TargetModel
from hard_bench.review.writing_summary import WritingSummary
from hard_bench.rounds.written import AttemptOutcome, text_of
from hard_bench.same_text import bare_text, name_key

_LONGEST_TEXT = 4000
_FAILURES_SHOWN = 20
_CHANGE_MORE = "Change more than case, spaces or punctuation"
_COPIES = {
    "test": "This is a row of the test set, which must stay out of training. Write another.",
    "training": f"This is a row of the training set. {_CHANGE_MORE}.",
}


class Attempt(PageRequest):
    texts: list[str]
    label: int
    edited_row: int | None = None


class Withdrawal(PageRequest):
    example: str
    verdict: Literal["withdrawn", "undone"]


class Writing:
    """Answers the Write page."""

    def __init__(self, store: ReviewStore, kind: ReviewerKind | None = None) -> None:
        self.store, self.kind = store, kind
        self.target_model = TargetModel(store)

    def view(self, asked: PageRequest) -> dict[str, Any]:
        """The model to fool and the writer's tries. Others' are left out, to be validated blind."""
        reviewer = self.store.known_reviewers().resolve(asked.reviewer, self.kind)
        outcomes = self.store.attempt_log.entries().outcomes
        own = [each for each in outcomes if _wrote(reviewer, each)][::-1]
        shown = [each for n, each in enumerate(own) if n < _FAILURES_SHOWN or each.tried.fooled]
        summary = WritingSummary.of(self.store)
        return {
            "reviewer": str(reviewer),
            "obstacle": summary.obstacle,
            "model": summary.model and {"round": summary.round, "name": summary.model},
            "tries": [_shown(each, self.store.task.inputs) for each in shown],
            "summary": summary.lines(),
        }

    def attempt(self, attempt: Attempt) -> Try:
        """Run the model on a written example, and log the try. A refused one is not logged."""
        store, task, model = self.store, self.store.task, self.target_model.current()
        row, name = attempt.edited_row, attempt.reviewer
        if len(attempt.texts) != len(task.inputs) or not 0 <= attempt.label < len(task.labels):
            raise HardBenchError("The task has other columns or labels now. Reload the page.")
        texts = [_cleaned(*each) for each in zip(task.inputs, attempt.texts, strict=True)]
        if split := store.known_rows().split_with(texts):
            raise HardBenchError(_COPIES[split])
        probabilities = self.target_model.probabilities(model, texts)
        with store.attempt_log.locked() as entries:
            reviewer = store.known_reviewers().resolve(name, self.kind)
            tried = Try(
                id=uuid.uuid4().hex,
                round=model.round,
                model=model.name,
                writer=reviewer.name,
                kind=reviewer.kind,
                inputs=dict(zip(task.inputs, texts, strict=True)),
                label=task.labels[attempt.label],
                probabilities=probabilities,
                edited_row=row if row in range(len(store.source.train)) else None,
                time=datetime.now(UTC),
            )
            for earlier in _of_text(entries.outcomes, text_of(tried)):
                if self._is_in_a_round(earlier):
                    raise HardBenchError(f"A round already holds this text. {_CHANGE_MORE}.")
                if earlier.is_repeated_by((tried.round, tried.model), tried.label):
                    raise HardBenchError(_repeat_text(earlier, reviewer, tried.label))
            store.attempt_log.add_try(tried)
        return tried

    def withdraw(self, withdrawal: Withdrawal) -> None:
        attempt_log = self.store.attempt_log
        with attempt_log.locked() as entries:
            reviewer = self.store.known_reviewers().resolve(withdrawal.reviewer, self.kind)
            outcome = entries.outcome(withdrawal.example)
            if not _wrote(reviewer, outcome):
                raise HardBenchError("Only its writer can withdraw an example, or restore it.")
            later = entries.outcomes[entries.outcomes.index(outcome) + 1 :]
            if withdrawal.verdict == "undone" and _of_text(later, outcome.text):
                raise HardBenchError("This text has been tried again since, so that try stands.")
            attempt_log.add_check(withdrawal.example, reviewer, withdrawal.verdict)

    def _is_in_a_round(self, outcome: AttemptOutcome) -> bool:
        """Whether a round took the example. Withdrawing it then frees its text for no label."""
        rounds = stored_rounds(self.store.workspace, self.store.task.name)
        return rounds is not None and outcome.tried.id in rounds.written_ids


def _wrote(reviewer: Reviewer, outcome: AttemptOutcome) -> bool:
    tried = outcome.tried
    return tried.kind == reviewer.kind and name_key(tried.writer) == name_key(reviewer.name)


def _of_text(outcomes: Sequence[AttemptOutcome], text: bytes) -> list[AttemptOutcome]:
    return [each for each in outcomes if each.text == text]


def _cleaned(column: str, text: str) -> str:
    text = text.replace("\r\n", "\n").replace("\r", "\n").strip()
    if len(text) > _LONGEST_TEXT:
        raise HardBenchError(
            f"“{column}” has {len(text):,} characters. Shorten it to {_LONGEST_TEXT:,} or fewer."
        )
    for letter in text:
        if unicodedata.category(letter) in ("Cc", "Cs") and letter not in "\n\t":
            raise HardBenchError(
                f"“{column}” holds U+{ord(letter):04X}, which is no text. Delete it."
            )
    if not bare_text(text):
        raise HardBenchError(f"“{column}” has no words. Write some.")
    return text


def _repeat_text(earlier: AttemptOutcome, reviewer: Reviewer, label: str) -> str:
    tried, advice = earlier.tried, _CHANGE_MORE
    if not _wrote(reviewer, earlier):
        # Its label and its result stay unsaid, because this writer may come to validate it.
        return f"Somebody else tried this text in round {tried.round}. {advice}."
    if earlier.withdrawn:
        advice += ", or restore that try"
    elif label != tried.label:
        advice = "To give it another label, withdraw that try first"
    return (
        f"You tried this text in round {tried.round}, as {tried.label}, and the model said "
        f"{tried.guess}. {advice}."
    )


def _shown(outcome: AttemptOutcome, columns: Sequence[str]) -> dict[str, Any]:
    tried = outcome.tried
    # A tool that rewrites JSON may reorder the columns, and a user's data may have lost some.
    names = columns if set(columns) == set(tried.inputs) else tried.inputs
    return {
        **tried.model_dump(include={"id", "round", "label"}),
        "texts": [tried.inputs[name] for name in names],
        "guess": tried.guess,
        "status": outcome.status,
    }
