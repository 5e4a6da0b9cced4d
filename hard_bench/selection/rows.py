"""From a selection, scores and evidence to rows. Every command gets its rows here."""

from dataclasses import dataclass

import numpy as np

from hard_bench.errors import HardBenchError
from hard_bench.records.scores import Scores
from hard_bench.selection.names import FILTERS, Selection, config_rules
from hard_bench.selection.per_label import Ints
from hard_bench.selection.rules import Evidence, Mask


@dataclass(frozen=True, eq=False)
class Ranking:
    """Rows in the order of one rule, sorted once for any number of filters."""

    rows: Ints
    labels: Ints

    def walk(self, k: int, dropped: Mask) -> tuple[Ints, Ints]:
        """Each label's first k rows that are not dropped, and the dropped ones on the way there."""
        top = self.rows[: _depth(k, self.labels, dropped) * (int(self.labels.max()) + 1)]
        top = top[np.argsort(self.labels[top], kind="stable")]
        labels, kept = self.labels[top], ~dropped[top]
        kept_before: Ints = np.cumsum(kept) - kept
        kept_before -= kept_before[np.searchsorted(labels, labels)]
        chosen, passed = kept & (kept_before < k), ~kept & (kept_before < k)
        return top[chosen][np.argsort(kept_before[chosen], kind="stable")], top[passed]


@dataclass(frozen=True, eq=False)
class Selected:
    # Positions in the source's training set, going round the labels from the first-ranked down.
    rows: Ints
    # The rows that the filter passed over.
    dropped: Ints
    # The rule's order, as far down as it was needed.
    ranking: Ranking
    # Training rows that stand in for the test set, if any do.
    held_out: Ints | None = None


def select_rows(
    selection: Selection, scores: Scores, k: int, evidence: Evidence | None = None, draw: int = 0
) -> Selected:
    """Selects k rows of each label. A row that the filter drops is replaced by the next.

    `draw` tells a random rule's samples apart, and draw 0 is `<task>_random`.
    """
    rule, labels, evidence = selection.rule, scores.labels, evidence or Evidence()
    if selection.filter is None:
        rows = rule.rank(scores, evidence, k, draw)
        held_out = rule.held_out(scores) if rule.held_out else None
        return Selected(rows, rows[:0], Ranking(rows, labels), held_out)
    dropped = FILTERS[selection.filter](evidence)
    if dropped is None or not rule.is_config:
        raise HardBenchError(f"There is no split {selection} here. Try {selection.by}.")
    ranking = Ranking(rule.rank(scores, evidence, _depth(k, labels, dropped), draw), labels)
    return Selected(*ranking.walk(k, dropped), ranking)


def require_config(scores: Scores, by: str, task: str) -> None:
    """Refuses a name that is neither one of these scores nor a rule that `build` can store."""
    if by in (*scores.names, *config_rules()):
        return
    if Selection(by).is_round:
        raise HardBenchError(
            f"{task}_{by} is a round. Only `hard-bench rounds` makes one, and no verdict changes "
            f"it. Rows that `hard-bench review {task}_loss` rejects stay out of later rounds."
        )
    raise HardBenchError(
        f"The {scores.origin.edition} edition of {task} has no score {by!r}. Choose from "
        f"{', '.join(scores.names)}, or run: hard-bench regenerate {task} --score {by}"
    )


def _depth(k: int, labels: Ints, dropped: Mask) -> int:
    """How far down a label's ranking k kept rows can reach."""
    return k + int(np.bincount(labels[dropped], minlength=1).max())
