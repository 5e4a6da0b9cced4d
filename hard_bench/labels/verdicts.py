"""What reviewers' verdicts decide about a task's rows, and how far a split's review has come."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from statistics import multimode
from typing import Literal

import numpy as np

from hard_bench.labels.error_rate import DISPUTED, Marks, error_rate
from hard_bench.records.logs import Log
from hard_bench.records.splits import Review, ReviewerCount
from hard_bench.records.verdicts import ReviewerKind, Verdict, standing, verdicts_fingerprint
from hard_bench.records.versioned import DamagedError
from hard_bench.records.workspace import Workspace
from hard_bench.same_text import name_key
from hard_bench.selection import Mask, Ranking
from hard_bench.selection.per_label import Ints
from hard_bench.selection.rules import ByRow
from hard_bench.sources import Source

# Any seed that no random control is likely to use.
_ORDER_SEED = 2**40

Decision = Literal["correct", "wrong", "ambiguous", "tied"]
DROPPING = ("wrong", "ambiguous")


@dataclass(frozen=True)
class Ruling:
    """What the verdicts on one row come to."""

    decision: Decision
    # With "wrong": the label that the reviewers chose, if the task has it.
    right_label: str | None
    decided_by: ReviewerKind


@dataclass(frozen=True, eq=False)
class ReviewState:
    plain: Ints
    # The reviewed split, refills included.
    rows: Ints
    dropped: Ints
    # Of `rows` and `dropped`, those that people have not decided.
    queue: Ints
    # The plain rows. Those before the first unjudged one are the sample for the error rate.
    random_order: Ints
    summary: Review


def content_of(source: Source, row: int) -> str:
    return source.verdict_keys[row].tobytes().hex()


def verdicts_by_row(source: Source, verdicts: Iterable[Verdict]) -> dict[int, list[Verdict]]:
    """The standing verdicts on each row that has any. Copies of a row share them."""
    by_content, names = defaultdict(list), set(source.task.labels)
    spellings = {name_key(name): name for name in names}
    for verdict in standing(verdicts):
        # A label that has been respelled since the verdict is still the same choice.
        if verdict.label and verdict.label not in names:
            present = spellings.get(name_key(verdict.label), verdict.label)
            verdict = verdict.model_copy(update={"label": present})
        by_content[verdict.content].append(verdict)
    if not by_content:
        # The keys of a user's rows may take another pass over them all.
        return {}
    # Half a digest is a number, which NumPy looks up quickly among a million.
    halves = np.frombuffer(source.verdict_keys.tobytes(), dtype=">u8")[::2]
    wanted = np.array([int(content[:16], 16) for content in by_content], dtype=np.uint64)
    # NumPy 2.0's other kind overflows on such large numbers.
    rows = np.flatnonzero(np.isin(halves, wanted, kind="sort")).tolist()
    return {row: found for row in rows if (found := by_content.get(content_of(source, row)))}


def stored_verdicts(workspace: Workspace, source: Source) -> ByRow:
    return verdicts_by_row(source, Log(workspace, source.task.name, Verdict).read())


def verdicts_behind_splits(workspace: Workspace, source: Source, anew: bool = False) -> ByRow:
    """The verdicts as the stored reviewed splits count them, or as new ones would.

    A record without `compares_labels` took any two `wrong` to agree. Its splits hold until they are
    made `anew`, so until then their verdicts go without the labels that the reviewers chose.
    """
    name, record = source.task.name, None
    by_row = stored_verdicts(workspace, source)
    with suppress(DamagedError):
        record = workspace.record(name) if by_row and not anew else None
    if record is None or record.compares_labels:
        return by_row
    if record.verdicts_fingerprint != verdicts_fingerprint(workspace.verdicts_path(name)):
        return by_row
    return {
        row: [each.model_copy(update={"label": None}) for each in given]
        for row, given in by_row.items()
    }


def majority(verdicts: Sequence[Verdict]) -> Decision:
    """What most of a row's verdicts say.

    Reviewers who choose different right labels disagree. Their row is tied until one label leads,
    or another reviewer finds it ambiguous.
    """
    decision = _on_present_label(verdicts)
    if decision == "wrong" and len(_leading_labels(verdicts)) > 1:
        return "ambiguous" if any(each.verdict == "ambiguous" for each in verdicts) else "tied"
    return decision


def _on_present_label(verdicts: Sequence[Verdict]) -> Decision:
    """What most say of the label that the row has. Wrong and ambiguous both vote to drop it."""
    votes = Counter(each.verdict for each in verdicts)
    lead = votes["correct"] - votes["wrong"] - votes["ambiguous"]
    if lead >= 0:
        return "correct" if lead else "tied"
    return "wrong" if votes["wrong"] > votes["ambiguous"] else "ambiguous"


def ruling(
    verdicts: Sequence[Verdict], label: int = 0, names: Sequence[str] | None = None
) -> Ruling:
    """Decides a row that has this label. Without `names`, any text can be the right one."""
    deciding = _deciding(verdicts)
    decision, chosen = majority(deciding), _leading_labels(deciding)
    if not chosen and names and len(names) == 2:
        chosen = [names[1 - label]]
    is_corrected = decision == "wrong" and chosen and (names is None or chosen[0] in names)
    return Ruling(decision, chosen[0] if is_corrected else None, deciding[0].kind)


def _deciding(verdicts: Sequence[Verdict]) -> Sequence[Verdict]:
    """Models decide only where no person has spoken."""
    return [each for each in verdicts if each.kind == "person"] or verdicts


def _leading_labels(verdicts: Sequence[Verdict]) -> list[str]:
    return multimode(each.label for each in verdicts if each.verdict == "wrong" and each.label)


def rejected_among(rows: int, by_row: ByRow) -> Mask:
    mask = np.zeros(rows, dtype=bool)
    mask[[row for row, given in by_row.items() if majority(_deciding(given)) in DROPPING]] = True
    return mask


def review_state(ranking: Ranking, k: int, by_row: ByRow) -> ReviewState:
    """A split after its verdicts: which rows it has, which still wait, and the counts."""
    mask = rejected_among(len(ranking.labels), by_row)
    plain, _ = ranking.walk(k, np.zeros_like(mask))
    rows, dropped = ranking.walk(k, mask)
    concerned = [*rows.tolist(), *dropped.tolist()]
    # A row's place does not hang on the other rows, so a sample outlives a change of k.
    places = np.random.PCG64(_ORDER_SEED).random_raw(len(mask))
    random_order = plain[np.argsort(places[plain])]

    judged = [row for row in concerned if row in by_row]
    deciding = {row: _deciding(by_row[row]) for row in judged}
    decisions = {row: majority(each) for row, each in deciding.items()}
    people = {row: decisions[row] for row in judged if deciding[row][0].kind == "person"}
    outcomes = Counter(decisions.values())
    given = Counter((v.reviewer, v.kind) for row in judged for v in by_row[row])
    by_people = _marks(by_row, "person", len(mask))
    by_models = _marks(by_row, "model", len(mask))
    summary = Review(
        confirmed=outcomes["correct"],
        confirmed_by_people=list(people.values()).count("correct"),
        tied=outcomes["tied"],
        wrong=outcomes["wrong"],
        ambiguous=outcomes["ambiguous"],
        reviewers=tuple(
            ReviewerCount(name=n, kind=kind, rows=c) for (n, kind), c in sorted(given.items())
        ),
        error_rate=error_rate(by_people[random_order], by_models[random_order]),
    )
    queue = np.array([row for row in concerned if people.get(row, "tied") == "tied"], np.int64)
    return ReviewState(plain, rows, dropped, queue, random_order, summary)


def _marks(by_row: ByRow, kind: ReviewerKind, size: int) -> Marks:
    """Which labels are errors. Reviewers who choose different right labels agree on that much."""
    marks = np.full(size, np.nan)
    for row, given in by_row.items():
        if own := [each for each in given if each.kind == kind]:
            decision = _on_present_label(own)
            is_disputed = decision == "tied" and any(each.verdict == "wrong" for each in own)
            marks[row] = DISPUTED if is_disputed else decision == "wrong"
    return marks
