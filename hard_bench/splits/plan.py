"""Which training splits a task has, and their rows. These are stored, and later verified."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from hard_bench.catalog import Task
from hard_bench.errors import HardBenchError
from hard_bench.hub.folder import split_pieces
from hard_bench.kinds import kind_of, require_classes
from hard_bench.kinds.completions import TOOLS, conversation
from hard_bench.labels.learnable import ensure_judgements, stored_judgements, warn_of_few_approved
from hard_bench.labels.suspects import ensure_suspects, stored_suspects
from hard_bench.labels.verdicts import rejected_among, review_state, ruling, verdicts_behind_splits
from hard_bench.progress import progress
from hard_bench.records.judgements import Judgements
from hard_bench.records.origin import RankedBy
from hard_bench.records.scores import ANSWER_TOKENS, PROMPT_TOKENS, Scores
from hard_bench.records.splits import AutoFilter, Lengths, StoredFile, TaskRecord, TrainSplit
from hard_bench.records.workspace import Workspace
from hard_bench.selection import LEARNABLE, Evidence, Selection, select_rows
from hard_bench.selection.per_label import Ints, rows_per_label
from hard_bench.selection.rules import ByRow
from hard_bench.sources import Source


@dataclass(frozen=True)
class SplitOptions:
    """Which splits to make from a task's scores. None keeps what the workspace has."""

    # Rows per label, or a share of all rows such as "10%".
    k: int | str | None = None
    # The scores and rules that get a split beside loss, gradnorm and random.
    extra_splits: Sequence[str] | None = None
    drop_suspects: bool | None = None
    learnable: bool | None = None
    # For whichever of `learnable` and `drop_suspects` is True. The other keeps its judges.
    judges: Sequence[str] = ()
    ranking: RankedBy | None = None

    def __post_init__(self) -> None:
        if self.judges and not (self.learnable or self.drop_suspects):
            raise HardBenchError(
                "--judge chooses the judges of --learnable or of --drop-suspects. Add one of them."
            )

    def require_suitable(self, task: Task) -> None:
        """Refuses the options that this kind of task cannot follow."""
        if self.drop_suspects or self.judges:
            require_classes(task, "--drop-suspects" if self.drop_suspects else "--judge")
        if self.learnable and not has_completions(task):
            require_classes(task, "--learnable")
        if self.ranking == "like-length" and not has_completions(task):
            raise HardBenchError(
                f"--rank like-length is for chats and completions, and {task.name} has "
                f"{kind_of(task).plural}. Leave it out."
            )

    def k_for(self, source: Source, usual: int) -> int:
        """The rows per label."""
        return rows_per_label(self.k, source.label_counts()) if self.k else usual

    def makes_learnable(self, active: TaskRecord | None) -> bool:
        if self.learnable is None:
            return bool(active and (active.learnable or active.screened_splits))
        return self.learnable

    def drops_suspects(self, active: TaskRecord | None) -> bool:
        if self.drop_suspects is None:
            return bool(active and active.drops_suspects)
        return self.drop_suspects


def has_completions(task: Task) -> bool:
    return not kind_of(task).has_accuracy


def gather_evidence(
    workspace: Workspace,
    source: Source,
    selections: Iterable[Selection],
    compute: bool = False,
    k: int | None = None,
    anew: bool = False,
) -> Evidence:
    """Reads what these selections need beside the scores.

    With `compute`, evidence that the workspace lacks is made and stored, which can take minutes.
    The judges of a learnable split then go far enough for `k` rows per label, or the task's.
    `anew` is for making the reviewed splits, as opposed to following the stored ones.
    """
    wanted = list(selections)
    name = source.task.name
    verdicts = rejected = suspects = judgements = None
    is_learnable = any(each.is_learnable for each in wanted)
    is_screened = is_learnable and has_completions(source.task)
    for each in wanted if compute else ():
        if each.is_autofiltered or (each.is_learnable and not is_screened):
            require_classes(source.task, f"The split {each}")
    if is_screened or any(each.is_reviewed for each in wanted):
        verdicts = verdicts_behind_splits(workspace, source, anew)
        rejected = rejected_among(len(source.train), verdicts)
    if any(each.is_autofiltered for each in wanted):
        suspects = (ensure_suspects if compute else stored_suspects)(workspace, source)
    if is_learnable and not is_screened:
        judgements = _judgements(workspace, source, compute, k)
    record = workspace.record(name) if any(each.is_round for each in wanted) else None
    same_rows = record and record.origin.source_fingerprint == source.fingerprint
    rounds = record.round_splits if record and same_rows else {}
    evidence = Evidence(verdicts, rejected, suspects, rounds, judgements)
    if not is_screened:
        return evidence
    return replace(evidence, kept=_kept(verdicts or {}), exchanges=partial(_exchanges, source))


def _kept(by_row: ByRow) -> list[int]:
    """The rows that people have found correct."""
    rulings = ((row, ruling(given, 0, ())) for row, given in by_row.items())
    return [row for row, r in rulings if (r.decision, r.decided_by) == ("correct", "person")]


def _exchanges(source: Source, rows: Ints) -> Iterator[tuple[str, str]]:
    """What each row asks and answers, without the system prompt and tools that many rows share."""
    task = source.task
    pieces = split_pieces(task, source.train, rows)
    every = (cells for piece in pieces for cells in piece.select(task.inputs).to_pylist())
    for cells in progress("Finding near-copies", every, total=len(rows), unit="row"):
        turns = [each for each in conversation(task, cells) if each.role not in ("system", TOOLS)]
        asked = (each.text for each in turns if not each.scored)
        answered = (" ".join([each.text, *each.calls]) for each in turns if each.scored)
        yield " ".join(asked), " ".join(answered)


def _judgements(
    workspace: Workspace, source: Source, compute: bool, k: int | None
) -> Judgements | None:
    if not compute:
        return stored_judgements(workspace, source)
    record = workspace.record(source.task.name)
    if record and LEARNABLE in record.splits and not record.learnable:
        return None  # It is of a stored score, from before the name was reserved.
    split_k = record.k if record else source.task.k
    judgements = ensure_judgements(workspace, source, split_k, depth=k or 0)
    require_judged_as_built(workspace, record, judgements)
    warn_of_few_approved(judgements, source, k or split_k)
    return judgements


def require_judged_as_built(
    workspace: Workspace, record: TaskRecord | None, judgements: Judgements | None
) -> None:
    """Refuses judgements that would select other rows than the record's learnable split has."""
    if record and judgements and record.learnable not in (None, judgements.header.recipe):
        name = record.task.name
        raise HardBenchError(
            f"{name}_learnable was built with other judges or settings than it has now, because a "
            f"command ended halfway. Run: {workspace.command('build', name)}"
        )


def with_filters(names: Sequence[str], *filters: str | None) -> list[Selection]:
    return [Selection(by, each) for each in filters for by in names]


def plan_splits(
    source: Source,
    scores: Scores,
    selections: Iterable[Selection],
    k: int,
    evidence: Evidence,
    file_of: Callable[[str, Ints], StoredFile],
) -> dict[str, TrainSplit]:
    """Each selection's rows, with what its filter did. A split needs a verdict to be reviewed.

    `file_of(name, rows)` gives the file that holds a split.
    """
    planned, judged = {}, evidence.judgements
    for selection in selections:
        if selection.is_reviewed and not evidence.verdicts:
            continue
        is_judged = selection.is_learnable and LEARNABLE not in scores.names
        # Its judges have already kept doubtful rows out.
        if is_judged and selection.is_autofiltered:
            continue
        selected = select_rows(selection, scores, k, evidence)
        review = autofilter = None
        if selection.is_reviewed and evidence.verdicts:
            review = review_state(selected.ranking, k, evidence.verdicts).summary
            if not (review.reviewers and len(selected.rows)):
                continue
        if selection.is_autofiltered and (suspects := evidence.suspects):
            dropped = len(selected.dropped)
            autofilter = AutoFilter(method=suspects.method, dropped=dropped, caveat=suspects.caveat)
        rows, left_out = selected.rows, None
        if selection.is_learnable and evidence.exchanges:
            left_out = int(scores.suspects.sum() - scores.suspects[list(evidence.kept)].sum())
        planned[str(selection)] = TrainSplit(
            k=k,
            rows=rows.tolist(),
            label_counts=source.label_counts(rows),
            fingerprint=source.fingerprint_of(rows),
            file=file_of(str(selection), rows),
            review=review,
            autofilter=autofilter,
            learnable=judged.header.recipe if is_judged and judged else None,
            suspects=left_out,
            lengths=_lengths(scores, rows),
        )
    return planned


def _lengths(scores: Scores, rows: Ints) -> Lengths | None:
    if not scores.has_lengths:
        return None
    totals = (scores.values(name)[rows].sum() for name in (PROMPT_TOKENS, ANSWER_TOKENS))
    prompt, answer = (total / max(len(rows), 1) for total in totals)
    return Lengths(prompt=round(prompt, 2), answer=round(answer, 2))
