"""The examples that were written against a task's models, and how often they fooled them."""

from collections.abc import Callable, Iterator, Sequence

from datasets import Dataset

from hard_bench.catalog.task import TaskInfo
from hard_bench.records.rounds import WrittenRow
from hard_bench.records.tables import column_values
from hard_bench.records.versioned import read_records
from hard_bench.records.workspace import Workspace
from hard_bench.records.written import Check, Try, checks_path, tries_path
from hard_bench.rounds.attempt_rates import WritingFigures, figures_of
from hard_bench.rounds.attempts import AttemptOutcome, outcomes
from hard_bench.same_text import text_key
from hard_bench.sources import Source


class KnownRows:
    """Tells a copy of one of the source's rows."""

    def __init__(self, source: Source) -> None:
        def keys(rows: Dataset) -> Iterator[bytes]:
            columns = (column_values(rows, name) for name in source.task.inputs)
            return map(text_key, zip(*columns, strict=True))

        self._train = set(keys(source.train))
        self._tests = {key for rows in source.tests.values() for key in keys(rows)}

    def split_with(self, texts: Sequence[str]) -> str | None:
        # A test pair leaks in either order. A training pair turned round can be a new example.
        if {text_key(texts), text_key(reversed(texts))} & self._tests:
            return "test"
        return "training" if text_key(texts) in self._train else None


def read_logs(workspace: Workspace, task: str) -> tuple[list[Try], list[Check]]:
    tries = read_records(tries_path(workspace, task), Try)
    return tries, read_records(checks_path(workspace, task), Check)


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


def writing_figures(workspace: Workspace, task: TaskInfo) -> list[WritingFigures]:
    return figures_of(outcomes(*read_logs(workspace, task.name)))


def _validated(outcome: AttemptOutcome, task: TaskInfo) -> WrittenRow:
    tried = outcome.tried
    return WrittenRow(
        id=tried.id,
        inputs=tuple(tried.inputs[name] for name in task.inputs),
        label=task.labels.index(tried.label),
        writer_kind=tried.kind,
        validated_by=outcome.judge,
    )
