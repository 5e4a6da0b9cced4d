"""From a task of lm-evaluation-harness to a task of ours and its two tables. Nothing is written.

The harness's own task object words every prompt and answer. They are stored beside the source's
columns, so no later step needs the harness.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
import pyarrow as pa
from datasets import ClassLabel, Dataset, Features, List, Value

from hard_bench.catalog.task import HARNESS, HarnessTask, SourceSplit, Task
from hard_bench.errors import HardBenchError, first_line
from hard_bench.kinds.completions import COMPLETION_FACTS
from hard_bench.kinds.multiple_choice import COLUMNS, Choices, choice_facts
from hard_bench.progress import progress
from hard_bench.records.tables import as_table
from hard_bench.sources.files.table import listed
from hard_bench.sources.harness_tasks import (
    MULTIPLE_CHOICE,
    PREFIX,
    first_reading,
    opened_task,
    refusal,
    split_names,
)
from hard_bench.sources.own.findings import Findings
from hard_bench.sources.own.importing import LANGUAGE_PREDICTOR, default_k
from hard_bench.sources.own.splitting import copy_key, draw_of, find_test_copies
from hard_bench.sources.own.store import Imported


@dataclass(frozen=True)
class _Split:
    """A split's documents, and by position the values of our columns for those that are kept."""

    name: str
    docs: Dataset
    rows: dict[int, tuple[Any, ...]]
    choices: dict[int, Choices]


def import_harness_task(wanted: HarnessTask, name: str) -> Imported:
    """Reads the demonstrations and the test questions of a harness's task, as the task `name`."""
    findings = Findings()
    with opened_task(wanted) as theirs:
        train_name, test_name = map(str, split_names(vars(theirs.config)))
        asks_choices = theirs.OUTPUT_TYPE == MULTIPLE_CHOICE
        dataset = theirs.DATASET_PATH
        try:
            train = _read(theirs, _training_docs(theirs, train_name), train_name, findings)
            _require_rows_like_samples(theirs, train.docs, train_name)
            test = _read(theirs, first_reading(theirs), test_name, findings)
        except HardBenchError:
            raise
        except Exception as error:  # A task's templates and functions are its author's.
            reason = f"the harness cannot word one of its rows ({first_line(error)})"
            raise refusal(wanted.name, reason) from error
    _leave_out_test_copies(wanted, train, test, findings)
    choices = (list(split.choices.values()) for split in (train, test))
    facts = choice_facts(*choices) if asks_choices else COMPLETION_FACTS
    labels = facts["labels"]
    features = _our_features(asks_choices, labels)
    taken = {*train.docs.column_names, *test.docs.column_names}
    if "row" in taken:
        raise refusal(wanted.name, "it has a column `row`, which our splits use for row numbers")
    columns = [f"hard_bench_{column}" if taken & set(features) else column for column in features]
    rights = [row[2] for row in train.rows.values()] if labels else [0] * len(train.rows)
    counts = np.bincount(rights, minlength=len(labels)).tolist()
    task = Task(
        name=name,
        title=" ".join([wanted.name, *([f"({wanted.subset})"] if wanted.subset else [])]),
        family=HARNESS,
        inputs=tuple(columns[:2]),
        label_column=columns[-1],
        k=default_k(counts),
        source=PREFIX + wanted.name,
        train=SourceSplit(name=train_name, rows=len(train.rows)),
        tests={"test": SourceSplit(name=test_name, rows=len(test.rows))},
        licence="That of the task's dataset.",
        citation="See the task's README in lm-evaluation-harness.",
        predictor=LANGUAGE_PREDICTOR,
        harness=wanted,
        **facts,
    )
    named = dict(zip(columns, features.values(), strict=True))
    tables = {"train": [_table(train, named)], "test": [_table(test, named)]}
    note = f"The harness words the rows, from {dataset or 'its own code'}."
    read = len(train.docs) + len(test.docs)
    return Imported(task, tables.__getitem__, counts, read, (note,), findings.all(), None)


def _training_docs(task: Any, split: str) -> Any:
    if split == task.fewshot_cfg.split:
        return task.fewshot_docs()
    return task.training_docs() if split == task.config.training_split else task.validation_docs()


def _require_rows_like_samples(task: Any, docs: Dataset, split: str) -> None:
    """Refuses a task whose own demonstrations have more than its rows, such as worked solutions."""
    if task.fewshot_cfg.split is not None or task.fewshot_cfg.samples is None:
        return
    if lacking := sorted({key for doc in task.fewshot_docs() for key in doc} - set(docs.features)):
        raise refusal(
            task.config.task,
            f"it has demonstrations of its own, and the rows of its {split} split cannot replace "
            f"them, because they have no {listed(lacking)}",
        )


def _our_features(asks_choices: bool, labels: Sequence[str]) -> dict[str, Any]:
    if not asks_choices:
        return {"prompt": Value("string"), "completion": Value("string")}
    texts, right = List(Value("string")), ClassLabel(names=list(labels)) if labels else None
    return dict(zip(COLUMNS, (texts, texts, right or Value("int64")), strict=True))


def _read(task: Any, docs: Any, split: str, findings: Findings) -> _Split:
    docs = docs if isinstance(docs, Dataset) else Dataset.from_list(list(docs))
    rows, choices = {}, {}
    for position, doc in enumerate(progress(f"Reading {split}", docs, unit="row")):
        # A list, where the choices are contexts.
        context = task.fewshot_context(doc, 0, gen_prefix=task.doc_to_prefix(doc))
        row: tuple[Any, ...] | None
        if task.OUTPUT_TYPE == MULTIPLE_CHOICE:
            own = list(task.doc_to_choice(doc))
            if row := _question(task, doc, context, own):
                choices[position] = tuple(map(str, own))
        else:
            row = _completion(task, doc, context)
        if row:
            rows[position] = row
        else:
            findings.add("unanswered", f"{split}, row {position}")
    if not rows:
        raise refusal(task.config.task, f"no row of its {split} split has an answer")
    return _Split(split, docs, rows, choices)


def right_choice(task: Any, doc: Mapping[str, Any], choices: Sequence[str]) -> int | None:
    """The position of the choice that the harness's task counts as right, if there is one."""
    right = task.doc_to_text(doc) if task.multiple_input else task.doc_to_target(doc)
    if isinstance(right, list):
        if len(right) > 1:
            raise refusal(task.config.task, "a question of it has several right choices")
        right = right[0] if right else None
    if isinstance(right, str) and right in choices:
        right = choices.index(right)
    if not (isinstance(right, Integral) and 0 <= int(right) < len(choices) and len(choices) > 1):
        return None
    return int(right)


def _question(
    task: Any, doc: Mapping[str, Any], context: Any, choices: list[str]
) -> tuple[list[str], list[str], int] | None:
    """The contexts, the continuations and the right choice, or None if no choice is right."""
    if (right := right_choice(task, doc, choices)) is None:
        return None
    # Mutual information adds requests that have no context.
    requests = task.construct_requests(doc, context)[: len(choices)]
    contexts, continuations = ([request.args[side] for request in requests] for side in (0, 1))
    if len(set(contexts)) == 1:
        return contexts[:1], continuations, right
    if len(set(continuations)) > 1:
        raise refusal(task.config.task, "its choices differ in both context and continuation")
    return contexts, continuations[:1], right


def _completion(task: Any, doc: Mapping[str, Any], context: str) -> tuple[str, str] | None:
    """The prompt, and the target as it would follow it in a demonstration."""
    target = task.doc_to_target(doc)
    if isinstance(target, list):
        target = target[0] if target else None
    if isinstance(target, int) and task.config.doc_to_choice is not None:
        target = task.doc_to_choice(doc)[target]
    if target is None or not str(target).strip():
        return None
    delimiter = task.config.target_delimiter
    if task.config.gen_prefix:
        delimiter = "" if context[-1:].isspace() or str(target)[0].isspace() else " "
    return context, f"{delimiter}{target}"


def _table(split: _Split, ours: Mapping[str, Any]) -> pa.Table:
    schema = Features({**split.docs.features, **ours}).arrow_schema
    added = [list(values) for values in zip(*split.rows.values(), strict=True)]
    return pa.table([*as_table(split.docs).take(list(split.rows)).columns, *added], schema=schema)


def _leave_out_test_copies(
    wanted: HarnessTask, train: _Split, test: _Split, findings: Findings
) -> None:
    trained, tested = list(train.rows), list(test.rows)
    keys = ([_keys(*row[:2]) for row in split.rows.values()] for split in (train, test))
    for row, original in find_test_copies(*keys).items():
        place = f"{train.name}, row {trained[row]} = {test.name}, row {tested[original]}"
        findings.add("test_copies", place)
        del train.rows[trained[row]]
        train.choices.pop(trained[row], None)
    if not train.rows:
        reason = f"every row that it could train on is in its {test.name} split too"
        raise refusal(wanted.name, reason)


def _keys(asked: Any, answered: Any) -> list[bytes]:
    """A completion is known by its prompt too, and a question by its choices in any order."""
    if isinstance(asked, str):
        return [copy_key([asked, answered]), draw_of([asked])]
    return [copy_key([*sorted(asked), *sorted(answered)])]
