"""Where a review stands: its counts, how far reviewers agree, and how to spend more verdicts."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Self

import numpy as np

from hard_bench.progress import counted
from hard_bench.records.splits import Review
from hard_bench.records.verdicts import Verdict
from hard_bench.results.tables import Number, Table
from hard_bench.review.reviewers import Reviewer
from hard_bench.review.store import Snapshot, Store

# With fewer rows judged twice, the reviewers' accuracy is better assumed than measured.
_FEWEST_SHARED_ROWS = 20
ASSUMED_LABEL_ACCURACY = 0.9
# The two models that the advice is about: the worse one's accuracy, and the other's lead.
_MODEL_ACCURACY, _MARGIN = 0.8, 0.02

# What the verdicts correct, wrong and ambiguous do, by a review's subject.
_OUTCOMES = {
    "labels": ("Correct", "Wrong", "Ambiguous"),
    "answers": ("Kept", "Rejected", "Ambiguous"),
    "keys": ("Kept", "Corrected", "Dropped"),
}
# One row's answers, by reviewer.
Votes = Mapping[str, str]


@dataclass(frozen=True)
class Agreement:
    reviewers: tuple[str, ...]
    # Those that at least two of them judged.
    rows: int
    # The chance that two verdicts on a row are the same.
    share: float
    # Krippendorff's alpha: 1 is full agreement and 0 is chance. None if all verdicts are alike.
    alpha: float | None


def agreement(rows: Iterable[Votes]) -> Agreement | None:
    """The agreement among all reviewers, or None if no row has two verdicts."""
    shared = [votes for votes in rows if len(votes) > 1]
    if not shared:
        return None
    totals: Counter[str] = Counter()
    matches = 0.0
    for votes in shared:
        counts = Counter(votes.values())
        totals += counts
        matches += _matching_pairs(counts) / (len(votes) - 1)
    verdicts = totals.total()
    share, chance = matches / verdicts, _matching_pairs(totals) / (verdicts * (verdicts - 1))
    return Agreement(
        reviewers=tuple(sorted({name for votes in shared for name in votes})),
        rows=len(shared),
        share=share,
        alpha=(share - chance) / (1 - chance) if len(totals) > 1 else None,
    )


def pairwise_agreement(rows: Sequence[Votes]) -> list[Agreement]:
    """The agreement of each two reviewers who share a row."""
    by_pair = defaultdict(list)
    for votes in rows:
        for pair in combinations(sorted(votes), 2):
            by_pair[pair].append({name: votes[name] for name in pair})
    return [found for pair in sorted(by_pair) if (found := agreement(by_pair[pair]))]


def _matching_pairs(counts: Counter[str]) -> int:
    return sum(count * (count - 1) for count in counts.values())


@dataclass(frozen=True)
class Plan:
    """One way to spend a budget of verdicts."""

    reviewers: int
    rows: int
    # How often the majority's label is right.
    label_accuracy: float
    # The chance that the better of two models scores higher on these rows.
    picks_better_model: float


@dataclass(frozen=True)
class Advice:
    """One reviewer a row against three, for the same number of verdicts."""

    budget: int
    # Whether the reviewers' accuracy came from their agreement, or was assumed.
    measured: bool
    single: Plan
    triple: Plan
    more_rows: bool


def chance_of_picking_better(
    rows: int, label_accuracy: float, model_accuracy: float, margin: float
) -> float:
    """The exact chance that a model that is `margin` better agrees with more of the labels.

    `model_accuracy` is the worse model's. The two models and the labels err independently.
    """
    from scipy.stats import binom

    only_worse_is_right = model_accuracy * max(1 - model_accuracy - margin, 0)
    differ = 2 * only_worse_is_right + margin
    for_better = (only_worse_is_right + label_accuracy * margin) / differ
    # On how many rows the models differ. The counts beyond these are too rare to matter.
    fewest, most = binom.interval(1 - 1e-12, rows, differ)
    counts = np.arange(fewest, most + 1)
    return float(binom.pmf(counts, rows, differ) @ binom.sf(counts // 2, counts, for_better))


def advise(budget: int, agreement: float | None = None) -> Advice:
    """Compare spending `budget` verdicts on more rows with spending them on more reviewers.

    After Dorner and Hardt, "Don't Label Twice", which is about a test set that must tell two models
    apart. `agreement` is the share of rows on which two reviewers agree.
    """
    # Two independent reviewers of accuracy q agree on q² + (1 − q)² of the rows.
    q = ASSUMED_LABEL_ACCURACY if agreement is None else (1 + max(2 * agreement - 1, 0) ** 0.5) / 2

    def plan(reviewers: int, right: float) -> Plan:
        rows = budget // reviewers
        chance = chance_of_picking_better(rows, right, _MODEL_ACCURACY, _MARGIN)
        return Plan(reviewers, rows, right, chance)

    single, triple = plan(1, q), plan(3, q**3 + 3 * q**2 * (1 - q))
    # Two chances that are both all but certain differ by rounding alone.
    more_rows = single.picks_better_model >= triple.picks_better_model - 1e-9
    return Advice(budget, agreement is not None, single, triple, more_rows)


def advice_text(advice: Advice) -> str:
    rows = [
        {
            "reviewers a row": plan.reviewers,
            "rows": plan.rows,
            "verdict is right (%)": Number(plan.label_accuracy),
            "picks the better model (%)": Number(plan.picks_better_model),
        }
        for plan in (advice.single, advice.triple)
    ]
    worse, better = _MODEL_ACCURACY, _MODEL_ACCURACY + _MARGIN
    basis = "comes from their agreement" if advice.measured else "is assumed"
    return (
        f"Two ways to spend {advice.budget:,} verdicts:\n{Table('advice', rows).to_text()}\n"
        f"To tell two models apart (here {worse:.0%} and {better:.0%} accurate), spend them on "
        f"more {'rows' if advice.more_rows else 'reviewers'}.\n"
        "That does not carry over to cleaning a training split, where a wrong verdict drops a good "
        "row or keeps a bad one.\n"
        f"The reviewers' accuracy {basis}, and their errors are taken to be independent."
    )


@dataclass(frozen=True)
class DatasetCounts:
    rows: int
    suspects: int
    held_out_suspects: int
    # Rows that have verdicts, but are not among the suspects.
    others: int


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
    subject: str = "labels"

    @classmethod
    def of(cls, store: Store, snapshot: Snapshot) -> Self:
        def answer(each: Verdict) -> str:
            """Reviewers agree only on the same right label. Of two labels, it goes unsaid."""
            return f"{each.verdict} {each.label}" if len(store.label_names) > 2 else each.verdict

        # Copies of a row were judged once.
        rows = {given[0].content: given for given in snapshot.verdicts.values() if len(given) > 1}
        people = [
            {v.reviewer: answer(v) for v in row if v.kind == "person"} for row in rows.values()
        ]
        everybody = [{str(Reviewer.of(v)): answer(v) for v in row} for row in rows.values()]
        state, review, dataset = snapshot.state, snapshot.state.summary, None
        if store.selection is None:
            suspects, others = snapshot.verdicts.keys() - snapshot.others, len(snapshot.others)
            held_out = sum(map(store.is_held_out, suspects))
            size = len(store.labels)
            dataset = DatasetCounts(size, len(suspects), held_out, others)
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
            store.subject,
        )

    def advice(self, budget: int) -> Advice:
        """How to spend `budget` verdicts."""
        found = self.agreement
        share = found.share if found and found.rows >= _FEWEST_SHARED_ROWS else None
        return advise(budget, share)

    def lines(self) -> list[str]:
        lines = self.review.describe(self.rows)
        if self.dataset:
            # The first two lines speak of a split.
            lines[:2] = _suspects_lines(self.dataset, self.review, self.subject)
        if found := self.agreement:
            lines.append(
                f"On the {counted(found.rows, 'row')} that several people judged, they agree "
                f"{found.share:.0%} of the time (Krippendorff's alpha: {_alpha(found)})."
            )
        return lines

    def text(self, store: Store, advice: Advice | None) -> str:
        title = f"{self.config}: {counted(self.undecided, 'row')} that no person has decided."
        parts = ["\n".join([title, *self.lines()])]
        if self.dataset and (self.review.wrong or self.review.ambiguous):
            parts.append(store.next_step())
        if self.pairs:
            header = ("reviewer", "with", "rows", "agree (%)", "alpha")
            cells = [(*p.reviewers, p.rows, Number(p.share), _alpha(p)) for p in self.pairs]
            rows = [dict(zip(header, each, strict=True)) for each in cells]
            parts.append(Table("agreement", rows).to_text())
        return "\n\n".join([*parts, advice_text(advice)] if advice else parts)


def _suspects_lines(counts: DatasetCounts, review: Review, subject: str) -> list[str]:
    rows = counts.suspects + counts.others
    if not rows:
        return ["No row is a suspect. To check the N likeliest all the same, add --suspects N."]
    unchecked = rows - review.confirmed - review.wrong - review.ambiguous - review.tied
    others = f" Other rows with verdicts: {counts.others:,}." if counts.others else ""
    held_out = f", with {counts.held_out_suspects:,} among the held-out ones"
    numbers = review.confirmed, review.wrong, review.ambiguous, review.tied, unchecked
    words = zip((*_OUTCOMES[subject], "Tied", "Unchecked"), numbers, strict=True)
    return [
        f"Suspects: {counts.suspects:,} of the dataset's {counted(counts.rows, 'row')}"
        f"{held_out if subject == 'labels' else ''}.{others}",
        " ".join(f"{word}: {number:,}." for word, number in words),
    ]


def _alpha(found: Agreement) -> str:
    return "undefined" if found.alpha is None else f"{found.alpha:.2f}"
