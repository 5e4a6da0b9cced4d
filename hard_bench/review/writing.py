"""What the page shows to a writer, what becomes of their tries, and where the writing stands."""

import unicodedata
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal, Self

from hard_bench.errors import HardBenchError
from hard_bench.progress import counted
from hard_bench.records.rounds import stored_rounds
from hard_bench.records.verdicts import ReviewerKind
from hard_bench.records.workspace import Workspace
from hard_bench.records.written import Check, Try
from hard_bench.review.reviewers import PageRequest, Reviewer
from hard_bench.review.store import ReviewStore
from hard_bench.review.target_model import TargetModel, model_to_fool
from hard_bench.rounds.written import (
    AttemptOutcome,
    WritingFigures,
    figures_of,
    text_of,
    validated_among,
    writing_lines,
)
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


@dataclass(frozen=True)
class WritingSummary:
    task: str
    rounds: list[WritingFigures]
    # The current model and its round, or else why nobody can write.
    model: str | None = None
    round: int | None = None
    obstacle: str | None = None
    # Validated, and in no round yet.
    for_next_round: int = 0

    @classmethod
    def of(cls, store: ReviewStore) -> Self:
        rounds = figures_of(store.outcomes())
        try:
            model = model_to_fool(store.workspace, store.task)
        except HardBenchError as error:
            return cls(store.task.name, rounds, obstacle=str(error))
        return cls(store.task.name, rounds, model.name, model.round, None, _for_next_round(store))

    def lines(self, workspace: Workspace) -> list[str]:
        lines = writing_lines(self.rounds)
        if self.round is not None and self.for_next_round:
            lines.append(
                f"{counted(self.for_next_round, 'validated example')} will join the next round: "
                f"{workspace.command('rounds', self.task, '--rounds', self.round + 1)}"
            )
        return lines

    def text(self, workspace: Workspace) -> str:
        lines = [*self.lines(workspace), *filter(None, [self.obstacle])]
        return (
            "\n".join(lines) or f"Try to fool round {self.round}'s model in the page's Write tab."
        )


class Writing:
    """Answers the Write page."""

    def __init__(self, store: ReviewStore, kind: ReviewerKind | None = None) -> None:
        self.store, self.kind = store, kind
        self.target_model = TargetModel(store)

    def view(self, asked: PageRequest) -> dict[str, Any]:
        """The model to fool and the writer's tries. Others' are left out, to be validated blind."""
        reviewer = self.store.known_reviewers().resolve(asked.reviewer, self.kind)
        own = [each for each in self.store.outcomes() if _wrote(reviewer, each)][::-1]
        shown = [each for n, each in enumerate(own) if n < _FAILURES_SHOWN or each.tried.fooled]
        summary, held = WritingSummary.of(self.store), _holding_rounds(self.store)
        return {
            "reviewer": str(reviewer),
            "obstacle": summary.obstacle,
            "model": summary.model and {"round": summary.round, "name": summary.model},
            "tries": [_shown(each, self.store.task.inputs, held) for each in shown],
            "summary": summary.lines(self.store.workspace),
        }

    def attempt(self, attempt: Attempt) -> dict[str, Any]:
        """Run the model on a written example, and log the try. A refused one is not logged."""
        store, task, model = self.store, self.store.task, self.target_model.current()
        row, name = attempt.edited_row, attempt.reviewer
        if len(attempt.texts) != len(task.inputs) or not 0 <= attempt.label < len(task.labels):
            raise HardBenchError("The task has other columns or labels now. Reload the page.")
        texts = [_cleaned(*each) for each in zip(task.inputs, attempt.texts, strict=True)]
        if split := store.known_rows().split_with(texts):
            raise HardBenchError(_COPIES[split])
        probabilities = self.target_model.probabilities(model, texts)
        with store.writing():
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
            for earlier in _of_text(store.outcomes(), text_of(tried)):
                # Withdrawing an example that a round took frees its text for no label.
                if number := _holding_rounds(store).get(earlier.tried.id):
                    raise HardBenchError(f"Round {number} already holds this text. {_CHANGE_MORE}.")
                if earlier.is_repeated_by((tried.round, tried.model), tried.label):
                    raise HardBenchError(_repeat_text(earlier, reviewer, tried.label))
            store.log(tried)
        # As pairs, because a browser would put labels that look like numbers in its own order.
        ranked = sorted(probabilities.items(), key=lambda pair: -pair[1])
        answer = {"id": tried.id, "label": tried.label, "fooled": tried.fooled, "ranked": ranked}
        return self.view(attempt) | {"answer": answer}

    def withdraw(self, withdrawal: Withdrawal) -> None:
        with self.store.writing():
            reviewer = self.store.known_reviewers().resolve(withdrawal.reviewer, self.kind)
            outcome, logged = self.store.outcome(withdrawal.example), self.store.outcomes()
            if not _wrote(reviewer, outcome):
                raise HardBenchError("Only its writer can withdraw an example, or restore it.")
            later = logged[logged.index(outcome) + 1 :]
            if withdrawal.verdict == "undone" and _of_text(later, outcome.text):
                raise HardBenchError("This text has been tried again since, so that try stands.")
            who = {"reviewer": reviewer.name, "kind": reviewer.kind, "time": datetime.now(UTC)}
            self.store.log(Check.model_validate(withdrawal.model_dump() | who))


def _holding_rounds(store: ReviewStore) -> dict[str, int]:
    """The round that took each written example, by its id."""
    stored = stored_rounds(store.workspace, store.task.name)
    rounds = enumerate(stored.rounds if stored else ())
    return {row.id: number for number, each in rounds for row in each.written}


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


def _shown(outcome: AttemptOutcome, columns: Sequence[str], held: dict[str, int]) -> dict[str, Any]:
    tried = outcome.tried
    # A tool that rewrites JSON may reorder the columns, and a user's data may have lost some.
    names = columns if set(columns) == set(tried.inputs) else tried.inputs
    return {
        **tried.model_dump(include={"id", "round", "label"}),
        "texts": [tried.inputs[name] for name in names],
        "guess": tried.guess,
        "status": outcome.status,
        "held_by": held.get(tried.id),
    }


def _for_next_round(store: ReviewStore) -> int:
    taken = _holding_rounds(store)
    new = [each for each in store.outcomes() if each.tried.id not in taken]
    return len({each.id for each in validated_among(new, store.task, store.known_rows)})
