"""The rules that rank training rows, and what they may know beside the scores.

To add a rule, write its `rank` function, and give it a line in `RULES`.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from hard_bench.errors import HardBenchError
from hard_bench.records.judgements import Judgements, Suspects
from hard_bench.records.scores import ANSWER_TOKENS, IFD, Scores
from hard_bench.records.splits import RoundSplit
from hard_bench.records.verdicts import Verdict
from hard_bench.selection.near_copies import Exchanges, copies_last
from hard_bench.selection.per_label import (
    Floats,
    Ints,
    among_like_lengths,
    hardest_per_label,
    length_bands,
    random_scores,
    rank_within_label,
    top_share_per_label,
)

Mask = NDArray[np.bool_]
# The standing verdicts on each training row that has any.
ByRow = Mapping[int, Sequence[Verdict]]

CONTROL, LEARNABLE, LENGTH_MATCHED = "random", "learnable", "length-matched"
# The whole training set, as run records name it. People type and read `full`.
FULL = "full-set"
HELD_OUT_SHARE = 0.2
# Rare lengths are pooled into bands of about this many rows, or a hard row could only match itself.
_ROWS_IN_A_BAND = 10
# A larger share gives harder rows, and more swapped answers: docs/guides/chat-data.md.
_TRUSTED_SHARE = 0.5


@dataclass(frozen=True, eq=False)
class Evidence:
    """What is known of a task's rows beside their scores. None means that it was not gathered."""

    verdicts: ByRow | None = None
    # The rows that those verdicts reject.
    rejected: Mask | None = None
    suspects: Suspects | None = None
    rounds: Mapping[str, RoundSplit] = field(default_factory=dict)
    judgements: Judgements | None = None
    # For a learnable split of completions: the rows that people have kept, and any row's texts.
    kept: Sequence[int] = ()
    exchanges: Exchanges | None = None


@dataclass(frozen=True)
class Rule:
    """A way to rank training rows.

    `rank(scores, evidence, k, draw)` gives each label's first k rows, going round the labels as
    `hardest_per_label` does. A smaller k must give a prefix of a larger one.
    """

    rank: Callable[[Scores, Evidence, int, int], Ints]
    # The selection that its gap is measured against. A control has none.
    control: str | None = CONTROL
    # Whether the report counts its gap as a gap between random and hard rows.
    is_hard: bool = True
    # Whether each seed of an experiment draws other rows.
    is_drawn: bool = False
    # Whether `build` can store it as a config. Only such a split takes a filter.
    is_config: bool = True
    # The training rows that stand in for the test set, if any do.
    held_out: Callable[[Scores], Ints] | None = None


def hardness(scores: Scores, score: str) -> Floats:
    """What rows are ranked by: a score, or its standing among rows of like length."""
    values = scores.values(score)
    if scores.ranks_by_like_length:
        rows, values = scores.scored_rows(score), values.copy()
        values[rows] = among_like_lengths(values[rows], scores.values(ANSWER_TOKENS)[rows])
    return values


def hardest_by(score: str) -> Rule:
    """The paper's rule: the rows with the highest value of one stored score."""

    def rank(scores: Scores, evidence: Evidence, k: int, draw: int) -> Ints:
        if score not in scores.names:
            raise HardBenchError(
                f"There is no score {score!r}. Choose from: {', '.join(scores.names)}."
            )
        scored = scores.scored_rows(score)
        return hardest_per_label(hardness(scores, score), scores.labels, k, scored)

    return Rule(rank)


def stored_round(name: str) -> Rule:
    """The source's rows in a round that `hard-bench rounds` has picked."""

    def rank(scores: Scores, evidence: Evidence, k: int, draw: int) -> Ints:
        if name not in evidence.rounds:
            raise HardBenchError(f"There is no {name}. Make it with `hard-bench rounds`.")
        rows = np.array(evidence.rounds[name].rows, dtype=np.int64)
        return rows[rank_within_label(scores.labels[rows]) < k]

    return Rule(rank, is_config=False)


def _easiest(scores: Scores, evidence: Evidence, k: int, draw: int) -> Ints:
    scored = scores.scored_rows("loss")
    return hardest_per_label(-hardness(scores, "loss"), scores.labels, k, scored)


def _drawable(scores: Scores) -> Ints:
    """A row that was too long to score is in no hard split, and so belongs in no control."""
    return scores.scored_rows("loss") if scores.has_lengths else np.arange(len(scores.labels))


def _draw(scores: Scores, draw: int) -> Floats:
    return random_scores(len(scores.labels), scores.origin.seed + draw)


def _random(scores: Scores, evidence: Evidence, k: int, draw: int) -> Ints:
    return hardest_per_label(_draw(scores, draw), scores.labels, k, _drawable(scores))


def _tested_on(values: Callable[[Scores], Floats], control: str | None) -> Rule:
    """The rows with the highest `values` are held out for testing, and random others train."""

    def held_out(scores: Scores) -> Ints:
        rows = _drawable(scores)
        return rows[top_share_per_label(values(scores)[rows], scores.labels[rows], HELD_OUT_SHARE)]

    def rank(scores: Scores, evidence: Evidence, k: int, draw: int) -> Ints:
        rest = np.setdiff1d(_drawable(scores), held_out(scores))
        return hardest_per_label(_draw(scores, draw), scores.labels, k, rest)

    return Rule(rank, control, bool(control), is_drawn=True, is_config=False, held_out=held_out)


def _length_matched(scores: Scores, evidence: Evidence, k: int, draw: int) -> Ints:
    """Replaces each row of the loss split by a random one of its label and band of lengths.

    Length confounds a language model's loss. If this split does as badly as the hard one, then
    length explains the gap.
    """
    if not scores.has_lengths:
        raise HardBenchError(
            f"Only multiple choice and completions have a {LENGTH_MATCHED} split. Leave it out."
        )
    scored, labels = scores.scored_rows("loss"), scores.labels
    lengths, bands = scores.values(ANSWER_TOKENS), np.zeros(len(labels), dtype=np.int64)
    for label in np.unique(labels[scored]):
        rows = scored[labels[scored] == label]
        shorter = np.searchsorted(np.sort(lengths[rows]), lengths[rows])
        bands[rows] = label * len(labels) + shorter // _ROWS_IN_A_BAND
    # A stream of its own, or it would share far more rows with the random split than by chance.
    order = random_scores(2 * len(labels), scores.origin.seed + draw)[len(labels) :]
    drawn = scored[np.lexsort((order[scored], bands[scored]))]
    wanted = bands[hardest_by("loss").rank(scores, evidence, k, draw)]
    return drawn[np.searchsorted(bands[drawn], wanted) + rank_within_label(wanted)]


def _learnable(scores: Scores, evidence: Evidence, k: int, draw: int) -> Ints:
    """The rows that a weak predictor finds hardest, of those that judges approve.

    It follows the idea of reducible loss (Mindermann et al., 2022). A row that strong models also
    get wrong is often mislabelled, and the better a learner fits such rows, the worse it does.
    """
    # Stored scores can have a column of this name, from before the name was reserved.
    if LEARNABLE in scores.names:
        return hardest_by(LEARNABLE).rank(scores, evidence, k, draw)
    if evidence.exchanges:
        return copies_last(_helped_by_prompts(scores, evidence.kept), evidence.exchanges, k)
    if (judged := evidence.judgements) is None:
        raise HardBenchError("No judge has seen these rows, so they have no learnable split.")
    return hardest_per_label(judged.difficulty, scores.labels, k, np.flatnonzero(judged.approved))


def _helped_by_prompts(scores: Scores, kept: Sequence[int]) -> Ints:
    """The completions that are no suspects, or that people have kept, from the hardest down.

    An answer to another prompt has a high loss, and one in five has an IFD a little below 1. So in
    each band of lengths, the half that the prompt helps least comes last, however hard it is.
    """
    if not scores.has_ifd:
        raise HardBenchError("These scores have no IFD. Add it with `regenerate --learnable`.")
    rows = scores.scored_rows(IFD)
    loss, ifd, lengths = (scores.values(name)[rows] for name in ("loss", IFD, ANSWER_TOKENS))
    if not scores.ranks_by_like_length:
        lengths = np.zeros(len(rows))
    helped, trusted = ~scores.suspects[rows], np.isin(rows, kept)
    most_helped = top_share_per_label(-ifd[helped], length_bands(lengths)[helped], _TRUSTED_SHARE)
    trusted[np.flatnonzero(helped)[most_helped]] = True
    # Every loss is above every negated IFD.
    standing = among_like_lengths(np.where(trusted, loss, -ifd), lengths)
    allowed = helped | trusted
    return rows[allowed][np.argsort(-standing[allowed], kind="stable")]


def _in_source_order(scores: Scores, evidence: Evidence, k: int, draw: int) -> Ints:
    return hardest_per_label(np.zeros(len(scores.labels)), scores.labels, k)


# Any other name is a round's or a stored score's.
RULES: dict[str, Rule] = {
    CONTROL: Rule(_random, control=None, is_hard=False, is_drawn=True),
    LEARNABLE: Rule(_learnable),
    LENGTH_MATCHED: Rule(_length_matched, is_hard=False, is_drawn=True),
    "easiest": Rule(_easiest, is_hard=False, is_config=False),
    # The far end of the first draw, so every seed is tested on the same rows.
    "randomtest": _tested_on(lambda scores: -_draw(scores, 0), control=None),
    "hardtest": _tested_on(lambda scores: hardness(scores, "loss"), control="randomtest"),
    # Its runs take the size of the largest label as their k, whatever the experiment's shots.
    FULL: Rule(_in_source_order, control=None, is_hard=False, is_config=False),
}
