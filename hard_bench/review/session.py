"""What the Review page shows to each reviewer, and what their keys do."""

from dataclasses import dataclass, field
from typing import Any, Literal

from hard_bench.errors import HardBenchError
from hard_bench.records.verdicts import Judgement, Verdict
from hard_bench.review.pages import (
    Answers,
    Description,
    Entry,
    HistoryRequest,
    Page,
    PageRequest,
    history_page,
    replay,
    rows_named,
    standing_answer,
)
from hard_bench.review.reviewers import Reviewer
from hard_bench.review.store import Snapshot, Store
from hard_bench.review.summary import ReviewSummary


class RowRequest(PageRequest):
    # The row to show instead of the queue's next.
    show: int | None = None


class VerdictRequest(RowRequest):
    row: int
    content: str
    verdict: Judgement | Literal["undone"]
    label: int | str | None = None
    restored: bool = False


@dataclass
class ReviewSession(Page[Store]):
    """Answers the Review page."""

    _descriptions: dict[int, Description] = field(default_factory=dict)

    def view(self, asked: RowRequest) -> dict[str, Any]:
        """The reviewer's next row and progress, without the model's or others' opinion of it."""
        store, snapshot = self.store, self.store.snapshot()
        reviewer = self.reviewer(asked)
        queue = store.queue(snapshot, reviewer, asked.order)
        if asked.show is not None and not 0 <= asked.show < len(store.labels):
            raise HardBenchError(f"There is no row {asked.show} here. Reload the page.")
        wanted = queue if asked.show is None else [asked.show]
        row = self.claim("claims", reviewer, wanted)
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

    def history(self, asked: HistoryRequest) -> dict[str, Any]:
        """The rows that the reviewer has judged, the latest first, and then the review's others."""
        store, snapshot = self.store, self.store.snapshot()
        reviewer = self.reviewer(asked)
        own, judged = self._own(snapshot, reviewer)
        others = [row for row in snapshot.verdicts if store.content(row) not in own]
        rows = [judged[content] for content in own if content in judged]
        rows += store.in_order(snapshot, others, asked.order)
        rows += [row for row in rows_named(asked.search) if row < len(store.labels)]
        entries = [
            Entry(row, int(store.labels[row]), standing_answer(own, store.content(row)))
            for row in dict.fromkeys(rows)
        ]
        return history_page(asked, entries, self._describe)

    def record(self, answer: VerdictRequest) -> None:
        """Check a verdict, and add it to the log. It is on disk when this returns."""
        store = self.store
        if not 0 <= answer.row < len(store.labels) or store.content(answer.row) != answer.content:
            raise HardBenchError("The data has changed since this row was shown. Reload the page.")
        label, names = answer.label, dict(enumerate(store.label_names))
        right = names.get(label, "") if isinstance(label, int) else label
        fits = answer.verdict == "wrong" and store.may_be_right(answer.row, right or "")
        if right is not None and not fits:
            raise HardBenchError("A right label goes with `wrong`, and is another of the task's.")
        with store.verdicts_log.adding() as added:
            added.append(Verdict(**self.signed(answer)))

    def _own(self, snapshot: Snapshot, reviewer: Reviewer) -> tuple[Answers, dict[str, int]]:
        """The reviewer's answers in any review of the task, and the row that each is on now."""
        logged = (each for each in snapshot.log if Reviewer.of(each) == reviewer)
        own, rows = replay(logged, self.store), {}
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
            "texts": list(store.texts([row])[0].items()),
            "own_id": store.origins.own_id(row),
            "place": store.origins.place(row),
            "held_out": store.is_held_out(row),
            "given": standing_answer(own, store.content(row)),
            **store.shown(row),
        }

    def _describe(self, rows: list[int]) -> list[Description]:
        """What the history shows of these rows. It is kept, since each typed letter asks again."""
        new, origins = [row for row in rows if row not in self._descriptions], self.store.origins
        for row, texts in zip(new, self.store.texts(new), strict=True):
            own_id = origins.own_id(row)
            facts = [f"Row {row}", own_id and f"{origins.id_column} {own_id}", origins.place(row)]
            self._descriptions[row] = Description(list(texts.values()), list(filter(None, facts)))
        return [self._descriptions[row] for row in rows]
