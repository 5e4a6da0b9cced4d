"""The Write page: the model to fool, what becomes of a try, and where the writing stands.

Nothing imports torch until somebody writes.
"""

import unicodedata
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, Literal, Self, cast

import numpy as np
import pyarrow as pa

from hard_bench.errors import HardBenchError
from hard_bench.kinds import kind_of
from hard_bench.progress import counted
from hard_bench.records.rounds import stored_rounds
from hard_bench.records.tables import as_dataset
from hard_bench.records.verdicts import ReviewerKind
from hard_bench.records.workspace import Workspace
from hard_bench.records.written import Check, Try
from hard_bench.review.pages import Page, PageRequest
from hard_bench.review.reviewers import Reviewer
from hard_bench.review.store import ReviewStore
from hard_bench.rounds.written import (
    AttemptOutcome,
    WritingFigures,
    figures_of,
    text_of,
    validated_among,
    writing_lines,
)
from hard_bench.same_text import bare_text, name_key
from hard_bench.splits.rounds import CurrentModel, current_model, standing_rounds

if TYPE_CHECKING:
    from hard_bench.kinds.text_classes import TextExamples
    from hard_bench.models.classifier import Classifier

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


def model_to_fool(store: ReviewStore) -> CurrentModel:
    """The latest round's model, or an error that says how to get one."""
    workspace, task = store.workspace, store.task
    can_be_written = kind_of(task).can_be_written
    if can_be_written and (model := current_model(workspace, task)):
        return model
    record = workspace.record(task.name)
    are_outdated = (
        record and stored_rounds(workspace, task.name) and not standing_rounds(workspace, record)
    )
    command = workspace.command("rounds", task.name, *(["--restart"] if are_outdated else []))
    if not can_be_written:
        raise HardBenchError(
            f"Only texts can be written, and {task.name} has {kind_of(task).plural}. "
            f"For new hard sets from its own rows, run: {command}"
        )
    rounds = "rounds only of data that has since changed" if are_outdated else "no rounds"
    raise HardBenchError(
        f"{task.name} has {rounds}, and so no model to write against. Make them with: {command}"
    )


class TargetModel:
    """Predicts with the latest round's model, which stays loaded between tries."""

    def __init__(self, store: ReviewStore) -> None:
        self._store, self._task = store, store.task
        self._loaded: tuple[CurrentModel, Classifier] | None = None

    def prepare(self) -> None:
        """Does the slow part of a first try, while the writer types it."""
        with self._store.model_lock:
            self._classifier(model_to_fool(self._store))
            self._store.known_rows()

    def probabilities(self, model: CurrentModel, texts: Sequence[str]) -> dict[str, float]:
        cells = zip(self._task.inputs, texts, strict=True)
        rows = as_dataset(pa.table({name: [text] for name, text in cells}))
        with self._store.model_lock:
            classifier = self._classifier(model)
            encoded = cast("TextExamples", classifier.encode(rows))
            if encoded.cut_off[0]:
                raise HardBenchError(f"The model reads only {encoded.limit:,} tokens. Write less.")
            values = classifier(**encoded.batch(np.array([0])))[0].double().softmax(0).numpy()
        if not np.isfinite(values).all():
            again = self._store.workspace.command("rounds", self._task.name, "--restart")
            raise HardBenchError(
                f"{model.name} gives no probabilities, so its training has diverged. Start again "
                f"with a lower --learning-rate: {again}"
            )
        return dict(zip(self._task.labels, values.tolist(), strict=True))

    def _classifier(self, model: CurrentModel) -> "Classifier":
        if self._loaded is None or self._loaded[0] != model:
            # Frees the last round's weights before the next are read.
            self._loaded = None
            self._loaded = model, model.load().requires_grad_(False)
        return self._loaded[1]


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
            model = model_to_fool(store)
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


class Writing(Page[ReviewStore]):
    """Answers the Write page."""

    def __init__(self, store: ReviewStore, kind: ReviewerKind | None = None) -> None:
        super().__init__(store, kind)
        self.target_model = TargetModel(store)

    def view(self, asked: PageRequest) -> dict[str, Any]:
        """The model to fool and the writer's tries. Others' are left out, to be validated blind."""
        reviewer = self.reviewer(asked)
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
        store, task, model = self.store, self.store.task, model_to_fool(self.store)
        if len(attempt.texts) != len(task.inputs) or not 0 <= attempt.label < len(task.labels):
            raise HardBenchError("The task has other columns or labels now. Reload the page.")
        texts = [_cleaned(*each) for each in zip(task.inputs, attempt.texts, strict=True)]
        if split := store.known_rows().split_with(texts):
            raise HardBenchError(_COPIES[split])
        probabilities = self.target_model.probabilities(model, texts)
        with store.tries_log.adding() as added:
            reviewer, row = self.reviewer(attempt), attempt.edited_row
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
            added.append(tried)
        # As pairs, because a browser would put labels that look like numbers in its own order.
        ranked = sorted(probabilities.items(), key=lambda pair: -pair[1])
        answer = {"id": tried.id, "label": tried.label, "fooled": tried.fooled, "ranked": ranked}
        return self.view(attempt) | {"answer": answer}

    def withdraw(self, withdrawal: Withdrawal) -> None:
        with self.store.checks_log.adding() as added:
            outcome, logged = self.store.outcome(withdrawal.example), self.store.outcomes()
            if not _wrote(self.reviewer(withdrawal), outcome):
                raise HardBenchError("Only its writer can withdraw an example, or restore it.")
            later = logged[logged.index(outcome) + 1 :]
            if withdrawal.verdict == "undone" and _of_text(later, outcome.text):
                raise HardBenchError("This text has been tried again since, so that try stands.")
            added.append(Check(**self.signed(withdrawal)))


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
