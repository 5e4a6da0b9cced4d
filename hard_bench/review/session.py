"""What the Review page shows to each reviewer, and what their keys do."""

from datetime import UTC, datetime
from typing import Any, Literal

from hard_bench.errors import HardBenchError
from hard_bench.records.verdicts import Judgement, ReviewerKind, Verdict
from hard_bench.review.examples import texts_of
from hard_bench.review.history import (
    Answers,
    Description,
    Entry,
    Given,
    HistoryRequest,
    answers,
    history_page,
    rows_named,
)
from hard_bench.review.reviewers import PageRequest, Reviewer, claim
from hard_bench.review.store import QueueOrder, ReviewStore, Snapshot
from hard_bench.review.summary import ReviewSummary


class RowRequest(PageRequest):
    order: QueueOrder
    # The row to show instead of the queue's next.
    show: int | None = None


class RowsRequest(HistoryRequest):
    order: QueueOrder


class VerdictRequest(RowRequest):
    row: int
    content: str
    verdict: Judgement | Literal["undone"]
    label: int | None = None
    restored: bool = False


class ReviewSession:
    """Answers the Review page. `kind` is set if all its verdicts are a model's."""

    def __init__(self, store: ReviewStore, kind: ReviewerKind | None = None) -> None:
        self.store, self.kind = store, kind
        self._descriptions: dict[int, Description] = {}

    def view(self, asked: RowRequest) -> dict[str, Any]:
        """The reviewer's next row and progress, without the model's or others' opinion of it."""
        store, snapshot = self.store, self.store.snapshot()
        reviewer = store.known_reviewers().resolve(asked.reviewer, self.kind)
        queue = store.queue(snapshot, reviewer, asked.order)
        if asked.show is not None and not 0 <= asked.show < len(store.labels):
            raise HardBenchError(f"There is no row {asked.show} here. Reload the page.")
        wanted = queue if asked.show is None else [asked.show]
        row = claim(store.workspace, f"claims-{store.task.name}", reviewer, wanted)
        own, rows = self._own(snapshot, reviewer)
        # Undo takes back the last verdict or none, even if that one's row is out of reach here.
        last = next(iter(own), "")
        return {
            "reviewer": str(reviewer),
            "judged": len(rows),
            "left": len(queue),
            "summary": ReviewSummary.of(store, snapshot).lines(),
            "item": None if row is None else self._item(row, own),
            "last": {"row": rows[last], "content": last, "answers": own[last]}
            if last in rows
            else None,
        }

    def history(self, asked: RowsRequest) -> dict[str, Any]:
        """The rows that the reviewer has judged, the latest first, and then the review's others."""
        store, snapshot = self.store, self.store.snapshot()
        reviewer = store.known_reviewers().resolve(asked.reviewer, self.kind)
        own, judged = self._own(snapshot, reviewer)
        others = [row for row in snapshot.verdicts if store.content(row) not in own]
        rows = [judged[content] for content in own if content in judged]
        rows += store.in_order(snapshot, others, asked.order)
        rows += [row for row in rows_named(asked.search) if row < len(store.labels)]
        entries = [
            Entry(row, int(store.labels[row]), self._given(row, own)) for row in dict.fromkeys(rows)
        ]
        return history_page(asked, entries, self._describe)

    def record(self, answer: VerdictRequest) -> None:
        """Check a verdict, and add it to the log. It is on disk when this returns."""
        store, names = self.store, self.store.task.labels
        if not 0 <= answer.row < len(store.labels) or store.content(answer.row) != answer.content:
            raise HardBenchError("The data has changed since this row was shown. Reload the page.")
        if answer.label is not None and not (
            answer.verdict == "wrong"
            and 0 <= answer.label < len(names)
            and answer.label != store.labels[answer.row]
        ):
            raise HardBenchError("A right label goes with `wrong`, and is another of the task's.")
        with store.adding() as added:
            reviewer = store.known_reviewers().resolve(answer.reviewer, self.kind)
            added.append(
                Verdict(
                    row=answer.row,
                    content=answer.content,
                    reviewer=reviewer.name,
                    kind=reviewer.kind,
                    verdict=answer.verdict,
                    label=None if answer.label is None else names[answer.label],
                    time=datetime.now(UTC),
                    restored=answer.restored,
                )
            )

    def _own(self, snapshot: Snapshot, reviewer: Reviewer) -> tuple[Answers, dict[str, int]]:
        """The reviewer's answers in any review of the task, and the row that each is on now."""
        logged = (each for each in snapshot.log if Reviewer.of(each) == reviewer)
        own, rows = answers(logged, self.store.task.labels), {}
        for row, given in snapshot.all_verdicts.items():
            for each in given:
                # Of copies, it is the one that the reviewer saw.
                if Reviewer.of(each) == reviewer and (each.content not in rows or each.row == row):
                    rows[each.content] = row
        return own, rows

    def _item(self, row: int, own: Answers) -> dict[str, Any]:
        store = self.store
        return {
            "row": row,
            "content": store.content(row),
            "label": int(store.labels[row]),
            "texts": list(texts_of(store.rows, [row])[0].items()),
            "own_id": store.origins.own_id(row),
            "place": store.origins.place(row),
            "held_out": store.is_held_out(row),
            "given": self._given(row, own),
        }

    def _given(self, row: int, own: Answers) -> Given | None:
        return next(iter(own.get(self.store.content(row), ())), None)

    def _describe(self, rows: list[int]) -> list[Description]:
        """What the history shows of these rows. It is kept, since each typed letter asks again."""
        new, origins = [row for row in rows if row not in self._descriptions], self.store.origins
        for row, texts in zip(new, texts_of(self.store.rows, new), strict=True):
            own_id = origins.own_id(row)
            facts = [f"Row {row}", own_id and f"{origins.id_column} {own_id}", origins.place(row)]
            self._descriptions[row] = Description(list(texts.values()), list(filter(None, facts)))
        return [self._descriptions[row] for row in rows]
