"""The examples that were written against a task's models, and how often they fooled them.

Every rule of validation holds here, whoever wrote the logs.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

from datasets import Dataset

from hard_bench.catalog.task import TaskInfo
from hard_bench.grouping import grouped
from hard_bench.progress import counted
from hard_bench.records.logs import Log
from hard_bench.records.rounds import WrittenRow
from hard_bench.records.tables import row_values
from hard_bench.records.verdicts import ReviewerKind
from hard_bench.records.workspace import Workspace
from hard_bench.records.written import Check, Try
from hard_bench.results.estimates import Estimate, Outcomes, mean_of
from hard_bench.same_text import name_key, text_key
from hard_bench.sources import Source

Status = Literal["not fooled", "waiting", "validated", "rejected", "withdrawn"]
# A server goes through the whole log after each try.
_text_key = lru_cache(maxsize=1 << 17)(text_key)


@dataclass(frozen=True)
class AttemptOutcome:
    """One try, with the checks that decide whether it counts."""

    tried: Try
    text: bytes
    # The `name_key` of all who have tried this text. None of them can validate it.
    writers: frozenset[str]
    # Each validator's last word, oldest first.
    checks: tuple[Check, ...]
    withdrawn: bool

    @property
    def judge(self) -> ReviewerKind:
        """Who decides: a person, or models where no person has spoken."""
        return "model" if {each.kind for each in self.checks} == {"model"} else "person"

    @property
    def deciding(self) -> list[Check]:
        judge = self.judge
        return [each for each in self.checks if each.kind == judge]

    @property
    def status(self) -> Status:
        if self.withdrawn:
            return "withdrawn"
        if not self.tried.fooled:
            return "not fooled"
        lead = sum(1 if each.label == self.tried.label else -1 for each in self.deciding)
        if lead == 0:
            return "waiting"
        return "validated" if lead > 0 else "rejected"

    def is_repeated_by(self, model: tuple[int, str], label: str) -> bool:
        """Whether a later try of the same text only repeats this one.

        A withdrawn text may come back with another label.
        """
        if self.withdrawn and label != self.tried.label:
            return False
        return self.tried.fooled or model == (self.tried.round, self.tried.model)


def text_of(tried: Try) -> bytes:
    # A tool that rewrites JSON may reorder the columns.
    return _text_key(tuple(tried.inputs[name] for name in sorted(tried.inputs)))


def outcomes(tries: Sequence[Try], checks: Iterable[Check]) -> list[AttemptOutcome]:
    """What became of each try, oldest first and without repeats."""
    texts = list(map(text_of, tries))
    writers = defaultdict(set)
    for tried, text in zip(tries, texts, strict=True):
        writers[text].add(name_key(tried.writer))
    standing = _standing(checks)
    found: list[AttemptOutcome] = []
    by_text: dict[bytes, list[AttemptOutcome]] = defaultdict(list)
    for tried, text in zip(tries, texts, strict=True):
        model = tried.round, tried.model
        if any(each.is_repeated_by(model, tried.label) for each in by_text[text]):
            continue
        said = standing.get(tried.id, {})
        valid = tuple(
            check
            for (name, _), check in said.items()
            if name not in writers[text] and check.verdict in ("labelled", "ambiguous")
        )
        own = said.get((name_key(tried.writer), tried.kind))
        withdrawn = own is not None and own.verdict == "withdrawn"
        found.append(AttemptOutcome(tried, text, frozenset(writers[text]), valid, withdrawn))
        by_text[text].append(found[-1])
    return found


def _standing(checks: Iterable[Check]) -> dict[str, dict[tuple[str, ReviewerKind], Check]]:
    last: dict[str, dict[tuple[str, ReviewerKind], Check]] = defaultdict(dict)
    for check in checks:
        who = name_key(check.reviewer), check.kind
        last[check.example].pop(who, None)
        last[check.example][who] = check
    return last


class KnownRows:
    """Tells a copy of one of the source's rows."""

    def __init__(self, source: Source) -> None:
        def keys(rows: Dataset) -> Iterator[bytes]:
            return map(text_key, row_values(rows, source.task.inputs))

        self._train = set(keys(source.train))
        self._tests = {key for rows in source.tests.values() for key in keys(rows)}

    def split_with(self, texts: Sequence[str]) -> str | None:
        # A test pair leaks in either order. A training pair turned round can be a new example.
        if {text_key(texts), text_key(reversed(texts))} & self._tests:
            return "test"
        return "training" if text_key(texts) in self._train else None


def read_logs(workspace: Workspace, task: str) -> tuple[list[Try], list[Check]]:
    return Log(workspace, task, Try).read(), Log(workspace, task, Check).read()


def fits(outcome: AttemptOutcome, task: TaskInfo) -> bool:
    """Whether a try has the task's present columns and labels.

    A user's data can be imported again with other columns or labels.
    """
    return set(outcome.tried.inputs) == set(task.inputs) and outcome.tried.label in task.labels


def validated_examples(workspace: Workspace, source: Source) -> list[WrittenRow]:
    """The validated examples of all rounds, oldest first."""
    logged = outcomes(*read_logs(workspace, source.task.name))
    return validated_among(logged, source.task, lambda: KnownRows(source))


def validated_among(
    logged: Sequence[AttemptOutcome], task: TaskInfo, known_rows: Callable[[], KnownRows]
) -> list[WrittenRow]:
    """The validated examples among these tries.

    One that the source has come to hold since is left out. Reading its rows is slow.
    """
    found = [
        _validated(each, task) for each in logged if each.status == "validated" and fits(each, task)
    ]
    if not found:
        return []
    known = known_rows()
    return [each for each in found if not known.split_with(each.inputs)]


def _validated(outcome: AttemptOutcome, task: TaskInfo) -> WrittenRow:
    tried = outcome.tried
    return WrittenRow(
        id=tried.id,
        inputs=tuple(tried.inputs[name] for name in task.inputs),
        label=task.labels.index(tried.label),
        writer_kind=tried.kind,
        validated_by=outcome.judge,
    )


@dataclass(frozen=True)
class WritingFigures:
    """How often people's tries, or models', fooled one round's model."""

    round: int
    model: str
    writer_kind: ReviewerKind
    tries: int
    # Each of these is validated, waiting, rejected or withdrawn.
    fooled: int
    validated: int
    validated_by_people: int
    waiting: int
    rejected: int
    withdrawn: int
    # The validated model error rate (Nie et al., 2020): validated over all tries.
    rate: Estimate
    tries_per_success: float | None

    def to_dict(self) -> dict[str, object]:
        return vars(self) | {"rate": self.rate.value, "low": self.rate.low, "high": self.rate.high}


def writing_figures(workspace: Workspace, task: TaskInfo) -> list[WritingFigures]:
    return figures_of(outcomes(*read_logs(workspace, task.name)))


def figures_of(outcomes: Iterable[AttemptOutcome]) -> list[WritingFigures]:
    groups = grouped(outcomes, lambda each: (each.tried.round, each.tried.model, each.tried.kind))
    order = sorted(groups, key=lambda key: (key[0], key[2] == "model"))
    return [_figures(groups[key]) for key in order]


def _figures(group: list[AttemptOutcome]) -> WritingFigures:
    # A withdrawn try stays a try, or withdrawing one's failures would raise the rate.
    first, tries = group[0].tried, len(group)
    fooled = [(each.status, each.judge) for each in group if each.tried.fooled]
    counts = Counter(status for status, _ in fooled)
    validated = counts["validated"]
    return WritingFigures(
        round=first.round,
        model=first.model,
        writer_kind=first.kind,
        tries=tries,
        fooled=len(fooled),
        validated=validated,
        validated_by_people=fooled.count(("validated", "person")),
        waiting=counts["waiting"],
        rejected=counts["rejected"],
        withdrawn=counts["withdrawn"],
        rate=mean_of(Outcomes.fixed([each.status == "validated" for each in group])),
        tries_per_success=tries / validated if validated else None,
    )


def writing_lines(figures: Sequence[WritingFigures]) -> list[str]:
    # Rounds that were started again give a number to a second model.
    is_ambiguous = len({f.round for f in figures}) < len({(f.round, f.model) for f in figures})
    return [_line(each, with_model=is_ambiguous) for each in figures]


def _line(each: WritingFigures, with_model: bool) -> str:
    line = f"Round {each.round} ({each.model})" if with_model else f"Round {each.round}"
    writers = "people" if each.writer_kind == "person" else "models"
    tries = counted(each.tries, "try", "tries")
    line += f", written by {writers}: {each.fooled:,} of {tries} fooled the model. "
    line += f"Validated: {each.validated:,}"
    if by_models := each.validated - each.validated_by_people:
        line += f" ({by_models:,} by a model alone)"
    line += f". Waiting: {each.waiting:,}. Rejected: {each.rejected:,}."
    if each.withdrawn:
        line += f" Withdrawn: {each.withdrawn:,}."
    line += f" Validated model error rate: {each.rate.value:.1%} "
    line += f"(95% interval {each.rate.low:.1%} to {each.rate.high:.1%})"
    most = (each.validated + each.waiting) / each.tries
    line += f", or {most:.1%} if all that wait are validated." if each.waiting else "."
    if each.tries_per_success:
        line += f" Tries per success: {each.tries_per_success:.1f}."
    return line
