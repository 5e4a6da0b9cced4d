"""Where a review stands, as figures and as text."""

from dataclasses import asdict, dataclass
from typing import Any, Self

from hard_bench.kinds import kind_of
from hard_bench.labels.verdicts import review_lines
from hard_bench.progress import counted
from hard_bench.records.splits import Review
from hard_bench.review.agreement import Agreement, agreement, pairwise_agreement
from hard_bench.review.label_budget import Advice, advice_text, advise
from hard_bench.review.reviewers import Reviewer
from hard_bench.review.store import ReviewStore, Snapshot
from hard_bench.text_table import text_table

# With fewer rows judged twice, the reviewers' accuracy is better assumed than measured.
_FEWEST_SHARED_ROWS = 20
_FEWEST_VERDICTS_TO_SPEND = 3


@dataclass(frozen=True)
class DatasetCounts:
    rows: int
    suspects: int
    held_out_suspects: int
    has_images: bool


@dataclass(frozen=True)
class ReviewSummary:
    config: str
    rows: int
    undecided: int
    review: Review
    # Among people. `pairs` has the models too.
    agreement: Agreement | None
    pairs: list[Agreement]
    # In a review of the whole dataset. `rows` then counts the suspects that were not rejected.
    dataset: DatasetCounts | None = None

    @classmethod
    def of(cls, store: ReviewStore, snapshot: Snapshot) -> Self:
        # Copies of a row were judged once.
        rows = {given[0].content: given for given in snapshot.verdicts.values() if len(given) > 1}
        people = [
            {v.reviewer: v.verdict for v in row if v.kind == "person"} for row in rows.values()
        ]
        everybody = [{str(Reviewer.of(v)): v.verdict for v in row} for row in rows.values()]
        state, review, dataset = snapshot.state, snapshot.state.summary, None
        if store.selection is None:
            held_out = sum(map(store.is_held_out, snapshot.verdicts))
            has_images = bool(kind_of(store.task).image_columns(store.task))
            dataset = DatasetCounts(len(store.labels), len(snapshot.verdicts), held_out, has_images)
            # Suspects are no random sample, so they give no error rate of the dataset.
            review = review.model_copy(update={"error_rate": None})
        return cls(
            store.config,
            len(state.rows),
            len(state.queue),
            review,
            agreement(people),
            pairwise_agreement(everybody),
            dataset,
        )

    def advice(self, budget: int | None) -> Advice | None:
        """How to spend `budget` verdicts, by default one for each undecided row."""
        if budget is None and self.undecided < _FEWEST_VERDICTS_TO_SPEND:
            return None
        found = self.agreement
        share = found.share if found and found.rows >= _FEWEST_SHARED_ROWS else None
        return advise(budget or self.undecided, share)

    def lines(self) -> list[str]:
        lines = review_lines(self.review, self.rows)
        if self.dataset:
            # The first two lines speak of a split.
            lines[:2] = _suspects_lines(self.dataset, self.review)
        if found := self.agreement:
            lines.append(
                f"On the {counted(found.rows, 'row')} that several people judged, they agree "
                f"{found.share:.0%} of the time (Krippendorff's alpha: {_alpha(found)})."
            )
        return lines

    def text(self, advice: Advice | None) -> str:
        title = f"{self.config}: {counted(self.undecided, 'row')} that no person has decided."
        parts = ["\n".join([title, *self.lines()])]
        if self.dataset and (self.review.wrong or self.review.ambiguous):
            file = "clean.parquet" if self.dataset.has_images else "clean.csv"
            parts.append(f"For the cleaned data: hard-bench export {self.config} {file} --clean")
        if self.pairs:
            rows = [(*p.reviewers, f"{p.rows:,}", f"{p.share:.1%}", _alpha(p)) for p in self.pairs]
            parts.append(text_table(("reviewer", "with", "rows", "agree", "alpha"), rows))
        return "\n\n".join([*parts, advice_text(advice)] if advice else parts)

    def to_dict(self, advice: Advice | None) -> dict[str, Any]:
        advised = advice and {**asdict(advice), "more_rows": advice.more_rows}
        return {**asdict(self), "review": self.review.model_dump(), "advice": advised}


def _suspects_lines(counts: DatasetCounts, review: Review) -> list[str]:
    if not counts.suspects:
        return ["No row is a suspect. To check the N likeliest all the same, add --suspects N."]
    unchecked = counts.suspects - review.confirmed - review.wrong - review.ambiguous - review.tied
    return [
        f"Suspects: {counts.suspects:,} of the dataset's {counted(counts.rows, 'row')}, with "
        f"{counts.held_out_suspects:,} among the held-out ones.",
        f"Correct: {review.confirmed:,}. Wrong: {review.wrong:,}. "
        f"Ambiguous: {review.ambiguous:,}. Tied: {review.tied:,}. Unchecked: {unchecked:,}.",
    ]


def _alpha(found: Agreement) -> str:
    return "undefined" if found.alpha is None else f"{found.alpha:.2f}"
