"""What the report can read of one task. Any part of it may be out of reach."""

from base64 import b64encode
from dataclasses import dataclass, field
from functools import partial

from datasets import Dataset
from PIL.Image import Image

from hard_bench.catalog import Task
from hard_bench.errors import HardBenchError
from hard_bench.kinds import kind_of
from hard_bench.kinds.images import saved_as
from hard_bench.records.scores import Scores
from hard_bench.records.splits import TaskRecord
from hard_bench.records.tables import as_table, column_values, read_parquet
from hard_bench.records.workspace import Workspace
from hard_bench.results.tables import Json
from hard_bench.sources import Source
from hard_bench.sources.files import column_key
from hard_bench.sources.own.columns import snake_case
from hard_bench.splits.editions import open_recorded
from hard_bench.splits.tasks import LeftOut, find_task, for_each_task

_THUMBNAIL = 96
_LONGEST_TEXT = 300


@dataclass
class TaskData:
    name: str
    task: Task | None = None
    record: TaskRecord | None = None
    scores: Scores | None = None
    source: Source | None = None
    # The workspace's own files. There are none of a task whose rows may not be passed on.
    splits: dict[str, Dataset] = field(default_factory=dict)
    tests: dict[str, Dataset] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    # A data URL for each image that `example` was asked for, by its `picture`.
    pictures: dict[str, str] = field(default_factory=dict)

    @property
    def title(self) -> str:
        return self.task.title if self.task else self.name

    @property
    def text_columns(self) -> tuple[str, ...]:
        return tuple(kind_of(self.task).text_columns(self.task)) if self.task else ()

    @property
    def shows_texts(self) -> bool:
        return bool(self.task and not kind_of(self.task).image_columns(self.task))

    def texts(self, rows: Dataset) -> list[list[str]]:
        """One list for each text column."""
        return [list(column_values(rows, name)) for name in self.text_columns]

    @property
    def other_columns(self) -> list[str]:
        """The columns that the test set can be sliced by."""
        tests = [*self.tests.values(), *(self.source.tests.values() if self.source else ())]
        taken = (*self.task.inputs, self.task.label_column, "label", "row") if self.task else ()
        names = (name for test in tests for name in test.column_names if name not in taken)
        return list(dict.fromkeys(names))

    def column_named(self, asked: str) -> str | None:
        """The further column that a user means, whatever its case, spaces and punctuation."""
        keys = column_key(asked), column_key(snake_case(asked))
        matching = [name for name in self.other_columns if column_key(name) in keys]
        return asked if asked in matching else next(iter(matching), None)

    def test_with(self, test: str, column: str) -> Dataset | None:
        """A copy of the test set that has this column. The workspace's files may lack it."""
        copies = (self.tests.get(test), self.source and self.source.tests.get(test))
        found = (rows for rows in copies if rows and column in rows.column_names)
        return next(found, None) if column in self.other_columns else None

    def example(self, split: str, rows: Dataset, position: int) -> Json:
        """One row as a page shows it. `rows` is a file of `split`: "train" or a test set."""
        assert self.task
        (cells,) = as_table(rows.select([position], keep_in_memory=True)).to_pylist()
        kind = kind_of(self.task)
        label = self.task.labels[cells["label"]] if kind.has_classes else None
        example = {"row": cells["row"], "label": label}
        if texts := kind.texts(self.task, cells):
            example["texts"] = [_cut(text) for text in texts.values()]
        if images := kind.images(self.task, cells, cells["row"]):
            example["picture"] = key = f"{self.name}/{split}/{cells['row']}"
            self.pictures[key] = _thumbnail(images[0])
        return example


def read_task(workspace: Workspace, name: str, with_source: bool) -> TaskData:
    """Reads what it can of a task, and notes why the rest is out of reach."""
    data = TaskData(name)
    try:
        data.task = task = find_task(workspace, name)
        data.record = record = workspace.record(name)
        if record:
            data.scores = Scores.read(workspace.path_of(record.scores_file))
        if record and task.redistributable:
            data.splits, data.tests = (
                {key: read_parquet([workspace.path_of(each.file)]) for key, each in part.items()}
                for part in (record.splits, record.tests)
            )
    except HardBenchError as error:
        data.notes.append(str(error))
    if data.task and with_source and any(workspace.scores_path(name, "any").parent.glob("*")):
        opened = partial(open_recorded, workspace, record=data.record)
        (found,) = for_each_task([data.task], [], opened)
        if isinstance(found, LeftOut):
            data.notes.append(
                "Without the source, a run is checked only against the stored splits, and of runs "
                f"that cannot be checked the newest count. {found.reason}"
            )
        else:
            data.source = found
    return data


def _cut(text: str) -> str:
    text = text.strip()
    return text if len(text) <= _LONGEST_TEXT else f"{text[: _LONGEST_TEXT - 1]}…"


def _thumbnail(image: Image) -> str:
    image.thumbnail((_THUMBNAIL, _THUMBNAIL))
    return "data:image/webp;base64," + b64encode(saved_as(image, "WEBP", quality=85)).decode()
