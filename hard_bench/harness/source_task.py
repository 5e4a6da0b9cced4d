"""The class behind a task that was made from one of the harness's own, such as `arc_easy`."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

from hard_bench.catalog.task import HARNESS, TaskInfo
from hard_bench.errors import HardBenchError, warn
from hard_bench.harness.few_shot import Demonstrating, Pool, Row
from hard_bench.harness.logs import QUESTION_KEY
from hard_bench.harness.task_data import TaskData, read_data, refuse_variants
from hard_bench.kinds import groups_of, kind_of
from hard_bench.same_text import text_key
from hard_bench.sources.harness_tasks import (
    MULTIPLE_CHOICE,
    PREFIX,
    USUAL_SHOTS,
    first_reading,
    opened_task,
    right_choice,
)
from hard_bench.splits.tasks import find_task

# The other keys of a task file replace the original's.
_OUR_KEYS = ("class", "task", "dataset_name", "dataset_kwargs", "metadata")
_WANTED = "a config that `regenerate lm_eval:TASK` made, such as arc_easy_loss"


class SourceTask(Demonstrating):
    """The harness's original task, with its demonstrations from the config in `dataset_name`.

    The harness builds the original as usual, and this class is laid over it. So it works
    whether that task is a YAML file or a Python class.
    """

    _data: TaskData
    _import_again: str
    _questions: list[Row]

    def __new__(cls, config: dict[str, Any]) -> Self:
        data = read_data(config, lambda task: task.family == HARNESS, _WANTED)
        name, workspace = data.record.task.name, data.workspace
        refuse_variants(config, "perturb", "wording")
        again = ["regenerate", data.record.task.source, "--name", name]
        if (wanted := find_task(workspace, name).harness) is None:
            raise HardBenchError(
                f"This workspace does not have the source of {name}. Import it again, adding the "
                f"flags that you first gave: {workspace.command(*again)}"
            )
        again += ["--include-path", wanted.include_path] if wanted.include_path else []
        again += ["--subset", wanted.subset] if wanted.subset else []
        changes = {key: value for key, value in config.items() if key not in _OUR_KEYS}
        with opened_task(wanted, changes, config.get("metadata")) as task:
            task._questions = list(first_reading(task))
        task.__class__ = type(cls.__name__, (cls, type(task)), {})
        task._data, task._import_again = data, workspace.command(*again)
        return task

    def __init__(self, config: dict[str, Any]) -> None:
        info, rows = self._data.record.task, self._data.splits["train"]
        (test,) = self._data.record.tests
        stored = self._data.splits[test].to_list()
        self._questions = _marked(self._questions, stored, info, self._import_again)
        has_choices = self.OUTPUT_TYPE == MULTIPLE_CHOICE
        if has_choices != kind_of(info).has_accuracy or not all(map(self._fits, self._questions)):
            words = "regenerate", f"{PREFIX}TASK", "--include-path", "FOLDER"
            raise HardBenchError(
                f"{config['task']} differs from the {info.name} that was scored, in its output "
                "type or in the number or order of its choices. Undo that change, or score the "
                f"changed task: {self._data.workspace.command(*words)}"
            )
        docs = [_as_doc(row, info) for row in rows.to_list()]
        self._pool = Pool(docs, self._question_key, groups_of(info, rows).tolist())
        if (shots := config.get("num_fewshot")) is None:
            # Not the original's 0, for which the harness would ignore --num_fewshot.
            shots = self.config.num_fewshot or min(USUAL_SHOTS, len(docs))
        self._stamp = self._data.stamp(
            config,
            test,
            answers="choices" if has_choices else "text",
            labels=kind_of(info).outputs(info),
            metric="accuracy",
            chance=info.chance if has_choices else 0.0,
            default_shots=shots,
        )
        self.set_config("task", config["task"])
        self.set_config("task_alias", config.get("task_alias"))
        self.set_config("num_fewshot", shots)
        self._begin()

    @property
    def eval_docs(self) -> list[Row]:
        return self._questions

    def build_qa_turn(self, *, a: Any = None, c: Any = None, **others: Any) -> Any:
        # The harness can test on an answer that is a number, but cannot show one.
        a = a[0] if isinstance(a, list) and a else a
        if a is not None and not (c and isinstance(a, int)):
            a = str(a)
        return super().build_qa_turn(a=a, c=c, **others)

    def _fits(self, doc: Row) -> bool:
        """Whether the stored right choice, which `compare` goes by, is still the task's."""
        if "label" not in (facts := doc[QUESTION_KEY]):
            return True
        choices = list(self.doc_to_choice(doc))
        found = right_choice(self, doc, choices), len(choices)
        return found == (facts["label"], facts["choices"])

    def _question_id(self, doc: Mapping[str, Any]) -> object:
        return doc[QUESTION_KEY]["position"]

    def _question_key(self, doc: Row) -> bytes:
        texts = [self.doc_to_target(doc) if self.multiple_input else self.doc_to_text(doc)]
        if self.OUTPUT_TYPE == MULTIPLE_CHOICE:
            texts += self.doc_to_choice(doc)
        return text_key(map(str, texts), in_any_order=True)


def _as_doc(row: Row, task: TaskInfo) -> Row:
    """A stored row as the harness had it."""
    ours = {"row", *task.inputs, task.label_column}
    return {key: value for key, value in row.items() if key not in ours}


def _marked(docs: Sequence[Row], stored: Sequence[Row], task: TaskInfo, again: str) -> list[Row]:
    """The original's questions, each with what `compare` needs to know of it.

    The stored test set has them in the same order, but for those that have no answer.
    """
    found: dict[int, Row] = {}
    for position, doc in enumerate(docs):
        # As text, because NaN does not equal itself.
        if len(found) < len(stored) and repr(doc) == repr(_as_doc(stored[len(found)], task)):
            found[position] = stored[len(found)]
    if len(found) < len(stored):
        warn(
            f"{task.source} no longer has the questions that were stored, so the stored ones are "
            f"asked. If its data has changed, run: {again}"
        )
        docs, found = [_as_doc(row, task) for row in stored], dict(enumerate(stored))
    return [
        {**doc, QUESTION_KEY: {"position": position, **_facts(found.get(position), task)}}
        for position, doc in enumerate(docs)
    ]


def _facts(row: Row | None, task: TaskInfo) -> Row:
    if row is None:
        return {"row": None}
    if not kind_of(task).has_accuracy:
        return {"row": row["row"]}
    choices = max(len(row[column]) for column in task.inputs)
    return {"row": row["row"], "label": row[task.label_column], "choices": choices}
