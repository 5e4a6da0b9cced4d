"""A task of lm-evaluation-harness as a source: opened by its name, and read into two tables.

The harness's own task object words every prompt and answer. They are stored beside the source's
columns, so no later step needs the harness.
"""

import logging
import re
import shlex
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache, partial
from importlib.resources import files
from numbers import Integral
from pathlib import Path
from typing import Any
from urllib.parse import quote

import pyarrow as pa
from datasets import Dataset, Features, concatenate_datasets

from hard_bench.catalog.task import HARNESS, HarnessTask, SourceSplit, Task
from hard_bench.errors import HardBenchError, UnavailableError, explained, first_line
from hard_bench.progress import counted, listed, progress
from hard_bench.records.tables import as_table, without_progress_bars
from hard_bench.records.versioned import Record
from hard_bench.records.workspace import Workspace
from hard_bench.seeding import seeded_globally
from hard_bench.sources.files.table import FileTable
from hard_bench.sources.locations import mirror, not_in_mirror
from hard_bench.sources.own.findings import Findings
from hard_bench.sources.own.importing import answer_task, default_k
from hard_bench.sources.own.splitting import (
    Example,
    Examples,
    copy_key,
    draw_of,
    without_test_copies,
)
from hard_bench.sources.own.store import Imported

PREFIX = "lm_eval:"
MULTIPLE_CHOICE, GENERATIVE = "multiple_choice", "generate_until"
# Python's and NumPy's, as `lm_eval` sets them. Some tasks shuffle their choices.
_SEEDS = 0, 1234
_ANOTHER_TASK = "Choose another task, or give a changed copy of this one with --include-path."
_RATE_QUESTIONS = (
    "To find its hard questions instead, run some models on it with `lm_eval --log_samples "
    "--output_path results`, and then `hard-bench questions results`."
)
# For a task that has no number of demonstrations of its own.
USUAL_SHOTS = 5
# What `fewshot_config` can set apart for demonstrations.
_WORDING = ("doc_to_text", "doc_to_choice", "doc_to_target", "gen_prefix", "target_delimiter")
_GROUP_KEYS = ("group", "task", "aggregate_metric_list", "num_fewshot")


class HarnessGroup(Record):
    """A group or tag of the harness whose tasks `regenerate` has imported."""

    # As in a group's file. Each member is such a group again, or has a task's name in `task`.
    config: dict[str, Any]
    # By the harness's name for each of its tasks, the workspace's.
    names: dict[str, str]

    @staticmethod
    def folder(workspace: Workspace) -> Path:
        # No task's name starts with a dot.
        return workspace.source_dir(".groups")

    def store(self, workspace: Workspace) -> None:
        with workspace.lock():
            self.write(self.folder(workspace) / f"{quote(self.config['group'], safe='')}.json")


def find_group(wanted: HarnessTask, our_name: Callable[[str], str]) -> HarnessGroup | None:
    """The group or tag of this name, or None for a task. Each of its tasks must be usable."""
    names: dict[str, str] = {}
    known: dict[str, Any] = {}

    def entry_of(name: str) -> Any:
        # A tag can have further tasks in other folders.
        if name not in known or not known[name].cfg:
            known.update(find_entry(wanted.model_copy(update={"name": name}))[0].task_index)
        return known[name]

    def resolved(member: str | Mapping[str, Any]) -> list[dict[str, Any]]:
        own: dict[str, Any] = {"task": member} if isinstance(member, str) else dict(member)
        if "group" in own and "task" in own:
            members = own["task"] if isinstance(own["task"], list) else [own["task"]]
            own["task"] = [each for one in members for each in resolved(one)]
            return [_kept_keys(wanted.name, own)]
        entry = entry_of(own.pop("group", None) or own.pop("task"))
        if not entry.cfg:
            return [each for name in sorted(entry.tags) for each in resolved({**own, "task": name})]
        if entry.kind.name == "GROUP":
            return resolved(entry.cfg | own)
        _require_usable(entry.name, entry.cfg)
        names[entry.name] = our_name(entry.name)
        return [_kept_keys(wanted.name, {**own, "task": entry.name})]

    if (entry := entry_of(wanted.name)).kind.name not in ("GROUP", "TAG"):
        return None
    if wanted.subset:
        raise HardBenchError(f"{wanted.name} stands for several tasks. Leave out --subset.")
    members = resolved(wanted.name)
    config = members[0] if entry.cfg else {"group": wanted.name, "task": members}
    return HarnessGroup(config=config, names=names)


def _kept_keys(group: str, member: Mapping[str, Any]) -> dict[str, Any]:
    """What a group says of a member, if the rows that were scored are still the ones it shows."""
    if changed := sorted(member.keys() - {*_GROUP_KEYS, "group_alias", "task_alias", "metadata"}):
        raise HardBenchError(
            f"{PREFIX}{group} cannot be a source: it changes the {changed[0]} of its tasks. Give "
            "them one by one, or give a changed copy of the group with --include-path."
        )
    return {key: member[key] for key in _GROUP_KEYS if key in member}


def find_entry(wanted: HarnessTask) -> tuple[Any, Any]:
    """The harness's `TaskManager`, and its entry for the name, which has `yaml_path` and `cfg`."""
    from lm_eval.tasks import TaskManager

    searched: list[Callable[[], dict[Path, bytes]]] = [_built_in_files]
    if folder := wanted.include_path:
        if not Path(folder).is_dir():
            raise HardBenchError(f"There is no folder {folder}. Check --include-path.")
        searched.insert(0, partial(_task_files, Path(folder)))
    # Parsing all the harness's task files takes many times as long as searching them.
    name = wanted.name.encode()
    word = re.compile(rb"(?<![\w-])%b(?![\w-])" % re.escape(name))
    for read in searched:
        found = (path for path, text in read().items() if name in text and word.search(text))
        folders = dict.fromkeys(path.parent for path in found)
        with _quietly():
            # Of two files with one task name the harness takes the first, and of folders the last.
            manager = TaskManager(include_path=list(folders)[::-1], include_defaults=False)
        if entry := manager.task_index.get(wanted.name):
            return manager, entry
    raise HardBenchError(
        f"The harness has no task {wanted.name!r}. `lm_eval ls tasks` lists its own. For one of "
        "yours, give its folder with --include-path, and check that its YAML is valid."
    )


def _task_files(root: Path) -> dict[Path, bytes]:
    return {path: path.read_bytes() for path in sorted(root.rglob("*yaml")) if path.is_file()}


@cache
def _built_in_files() -> dict[Path, bytes]:
    """Read once, since a group looks up each of its tasks."""
    return _task_files(Path(str(files("lm_eval"))) / "tasks")


def data_overrides(wanted: HarnessTask, config: Mapping[str, Any]) -> dict[str, Any]:
    """The keys to set in the task's config, so that it reads the subset from the mirror."""
    overrides: dict[str, Any] = {"dataset_name": wanted.subset} if wanted.subset else {}
    repo, root = str(config.get("dataset_path") or ""), mirror()
    is_on_hub = repo.count("/") == 1 and not Path(repo).exists()
    if root and is_on_hub and not config.get("custom_dataset"):
        if not (root / "hub" / repo).is_dir():
            raise not_in_mirror(f"hub/{repo}")
        overrides["dataset_path"] = str(root / "hub" / repo)
    return overrides


@contextmanager
def opened_task(
    wanted: HarnessTask,
    changes: Mapping[str, Any] | None = None,
    metadata: Mapping[str, Any] | None = None,
) -> Iterator[Any]:
    """The harness's own task object, if its training rows can be scored. Read it in the block.

    `changes` replace keys of its config, and `metadata` is added to its own.
    """
    manager, entry = find_entry(wanted)
    # Before a download that may be large.
    _require_usable(wanted.name, entry.cfg)
    overrides = data_overrides(wanted, entry.cfg) | dict(changes or {})
    if metadata:
        own = entry.cfg.get("metadata")
        overrides["metadata"] = {**(own if isinstance(own, dict) else {}), **metadata}
    with _quietly(), seeded_globally(*_SEEDS), tempfile.TemporaryDirectory() as scratch:
        if "dataset_path" in overrides:
            # The usual cache goes by a folder's name and card, and would miss a change of rows.
            fresh = {"cache_dir": scratch, "keep_in_memory": True}
            overrides["dataset_kwargs"] = (entry.cfg.get("dataset_kwargs") or {}) | fresh
        try:
            # Only a group can change the config of a task that the harness knows by name.
            group = {"group": "hard_bench", "task": [{"task": wanted.name, **overrides}]}
            (task,) = manager.load(group)["tasks"].values()
        except Exception as error:  # A task runs code of its own, and downloads.
            hint = "Choose another with --subset." if "BuilderConfig" in str(error) else ""
            check = ["lm_eval", "--model", "dummy", "--tasks", wanted.name]
            if wanted.include_path:
                check += ["--include_path", wanted.include_path]
            raise UnavailableError(
                f"The harness cannot load {wanted.name} ({first_line(error)}). "
                + (hint or f"Check that `{shlex.join(check)}` runs.")
            ) from error
        _require_usable(wanted.name, vars(task.config) | {"output_type": task.OUTPUT_TYPE})
        yield task


def first_reading(task: Any) -> Any:
    """The questions as the task read them when it was opened. Some shuffle at every reading."""
    return task.task_docs


def split_names(config: Mapping[str, Any]) -> tuple[str | None, str | None]:
    """The split that demonstrations can come from, and the one that the task is tested on."""
    test = config.get("test_split") or config.get("validation_split")
    fewshot = config.get("fewshot_config") or {}
    own = fewshot.get("split") if isinstance(fewshot, dict) else fewshot.split
    # The harness's order of preference.
    keys = ("fewshot_split", "training_split", "validation_split")
    names = (own, *map(config.get, keys))
    return next((name for name in names if name and name != test), None), test


def _require_usable(name: str, config: Mapping[str, Any]) -> None:
    if "class" in config:
        return
    train, test = split_names(config)
    output = config.get("output_type") or GENERATIVE
    if output not in (MULTIPLE_CHOICE, GENERATIVE):
        reason = f"its output type is {output}, and not {MULTIPLE_CHOICE} or {GENERATIVE}"
    elif config.get("doc_to_image") or config.get("doc_to_audio"):
        reason = "its questions have images or sound, which a language model cannot score"
    elif not test:
        reason = "it has no test or validation split"
    elif not train:
        reason = f"it has no training or few-shot split apart from {test}, which it is tested on"
        raise refusal(name, reason, _RATE_QUESTIONS)
    else:
        return
    raise refusal(name, reason)


def refusal(name: str, reason: str, fix: str = _ANOTHER_TASK) -> HardBenchError:
    return HardBenchError(f"{PREFIX}{name} cannot be a source: {reason}. {fix}")


@contextmanager
def _quietly() -> Iterator[None]:
    """Silences the harness's remarks on a task's metrics, and the bars of `datasets`."""
    logger = logging.getLogger("lm_eval")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with without_progress_bars():
            yield
    finally:
        logger.setLevel(level)


def import_harness_task(wanted: HarnessTask, name: str) -> Imported:
    """Reads the demonstrations and the test questions of a harness's task, as the task `name`."""
    findings = Findings()
    unworded = f"{PREFIX}{wanted.name} cannot be a source: the harness cannot word one of its rows"
    # A task's templates and functions are its author's.
    with opened_task(wanted) as theirs, explained(unworded, _ANOTHER_TASK):
        train_name, test_name = map(str, split_names(vars(theirs.config)))
        train_docs = _as_dataset(_training_docs(theirs, train_name))
        _require_rows_like_samples(theirs, train_docs, train_name)
        shots = theirs.config.num_fewshot or USUAL_SHOTS
        if len(train_docs) < 2 * shots and _has_spare_split(theirs, train_name):
            spare = (theirs.fewshot_cfg.process_docs or _as_dataset)(theirs.dataset["validation"])
            train_docs = concatenate_datasets([train_docs, _as_dataset(spare)])
            train_name += "+validation"
        train = _examples(theirs, train_docs, train_name, findings, are_shown=True)
        test_docs = _as_dataset(first_reading(theirs))
        test = _examples(theirs, test_docs, test_name, findings)
    if not (train := without_test_copies(train, test, findings)):
        reason = f"every row that it could train on is in its {test_name} split too"
        raise refusal(wanted.name, reason)
    form = "choices" if theirs.OUTPUT_TYPE == MULTIPLE_CHOICE else "completion"
    features, facts, counts = answer_task(form, train, test)
    k = _rows_to_keep(wanted.name, counts, shots)
    # The documents have a question and its choices in columns of their own.
    ours = list(features)[-3:]
    taken = {*train_docs.column_names, *test_docs.column_names}
    if "row" in taken:
        raise refusal(wanted.name, "it has a column `row`, which our splits use for row numbers")
    prefix = "hard_bench_" if taken.intersection(ours) else ""
    added = {prefix + column: features[column] for column in ours}
    facts |= {"inputs": tuple(added)[:2], "label_column": list(added)[-1]}
    task = Task(
        name=name,
        title=f"{wanted.name} ({wanted.subset})" if wanted.subset else wanted.name,
        family=HARNESS,
        k=k,
        source=PREFIX + wanted.name,
        train=SourceSplit(name=train_name, rows=len(train)),
        tests={"test": SourceSplit(name=test_name, rows=len(test))},
        licence="That of the task's dataset.",
        citation="See the task's README in lm-evaluation-harness.",
        harness=wanted,
        **facts,
    )
    tables = {"train": [_table(train_docs, train, added)], "test": [_table(test_docs, test, added)]}
    note = f"The harness words the rows, from {theirs.DATASET_PATH or 'its own code'}."
    read = len(train_docs) + len(test_docs)
    return Imported(task, tables.__getitem__, counts, read, (note,), findings.all(), None)


def _as_dataset(docs: Any) -> Dataset:
    return docs if isinstance(docs, Dataset) else Dataset.from_list(list(docs))


def _training_docs(task: Any, split: str) -> Any:
    if split == task.fewshot_cfg.split:
        return task.fewshot_docs()
    return task.training_docs() if split == task.config.training_split else task.validation_docs()


def _has_spare_split(task: Any, train: str) -> bool:
    """Whether the data has validation rows that the task leaves unused, as MMLU's has."""
    used = train, split_names(vars(task.config))[1]
    return "validation" in task.dataset and "validation" not in used


def _rows_to_keep(name: str, counts: Sequence[int], shots: int) -> int:
    """The usual number for each label, or more if a split would not fill one prompt."""
    # A split of all the rows would be no choice.
    for k in range(default_k(counts), max(counts)):
        if sum(min(k, count) for count in counts) >= shots:
            return k
    rows = counted(sum(counts), "training row")
    reason = f"it has {rows}, too few to choose {shots} hard ones from"
    raise refusal(name, reason, _RATE_QUESTIONS)


@contextmanager
def _worded_as_shown(task: Any) -> Iterator[None]:
    """In the block, the task words a row as it would a demonstration, as with a worked solution."""
    usual = {key: task.config[key] for key in _WORDING}
    for key in _WORDING:
        task.config[key] = getattr(task.fewshot_cfg, key)
    try:
        yield
    finally:
        for key, value in usual.items():
            task.config[key] = value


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


def _examples(
    task: Any, docs: Dataset, split: str, findings: Findings, are_shown: bool = False
) -> Examples:
    """The documents that have an answer, in the form that a user's own such rows take."""
    places = FileTable(Path(split), (), [], range(len(docs)), "row")
    is_reworded = any(task.config[key] != getattr(task.fewshot_cfg, key) for key in _WORDING)

    def read(doc: Mapping[str, Any]) -> tuple[Any, ...] | None:
        # A list, where the choices are contexts.
        context = task.fewshot_context(doc, 0, gen_prefix=task.doc_to_prefix(doc))
        return (_question if task.OUTPUT_TYPE == MULTIPLE_CHOICE else _completion)(
            task, doc, context
        )

    examples = []
    for row, doc in enumerate(progress(f"Reading {split}", docs, unit="row")):
        values = as_asked = read(doc)
        if are_shown and is_reworded:
            with _worded_as_shown(task):
                values = read(doc)
        if values:
            # A copy of a test question is known by the wording that those have.
            examples.append(Example(places, row, values, "", _keys(as_asked or values)))
        else:
            findings.add("unanswered", places.where(row))
    if not examples:
        raise refusal(task.config.task, f"no row of its {split} split has an answer")
    return Examples.of(places, examples)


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


def _question(task: Any, doc: Mapping[str, Any], context: Any) -> tuple[Any, ...] | None:
    """The question, its choices, contexts, continuations and right choice, if one is right."""
    choices = list(task.doc_to_choice(doc))
    if (right := right_choice(task, doc, choices)) is None:
        return None
    # Mutual information adds requests that have no context.
    requests = task.construct_requests(doc, context)[: len(choices)]
    contexts, continuations = ([request.args[side] for request in requests] for side in (0, 1))
    if len(set(contexts)) == 1:
        contexts = contexts[:1]
    elif len(set(continuations)) == 1:
        continuations = continuations[:1]
    else:
        raise refusal(task.config.task, "its choices differ in both context and continuation")
    return context, list(map(str, choices)), contexts, continuations, right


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


def _keys(values: tuple[Any, ...]) -> tuple[bytes, ...]:
    """A completion is known by its prompt too, and a question by its choices in any order."""
    if len(values) == 2:
        return copy_key(values), draw_of(values[:1])
    contexts, continuations, _ = values[-3:]
    return (copy_key([*sorted(contexts), *sorted(continuations)]),)


def _table(docs: Dataset, examples: Sequence[Example], added: Mapping[str, Any]) -> pa.Table:
    kept = as_table(docs).take([example.row for example in examples])
    values = zip(*(example.inputs[-len(added) :] for example in examples), strict=True)
    schema = Features({**docs.features, **added}).arrow_schema
    return pa.table([*kept.columns, *map(list, values)], schema=schema)
