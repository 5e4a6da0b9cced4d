"""The model that writers try to fool. Nothing imports torch until somebody writes."""

import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING, cast

import numpy as np
import pyarrow as pa

from hard_bench.catalog import Task
from hard_bench.errors import HardBenchError
from hard_bench.kinds import kind_of
from hard_bench.records.rounds import stored_rounds
from hard_bench.records.tables import as_dataset
from hard_bench.records.workspace import Workspace
from hard_bench.review.store import ReviewStore
from hard_bench.splits.rounds import CurrentModel, current_model, standing_rounds

if TYPE_CHECKING:
    from hard_bench.kinds.text_classes import TextExamples
    from hard_bench.models.classifier import Classifier


def model_to_fool(workspace: Workspace, task: Task) -> CurrentModel:
    """The latest round's model, or an error that says how to get one."""
    can_be_written = kind_of(task).can_be_written
    if can_be_written and (model := current_model(workspace, task)):
        return model
    record = workspace.record(task.name)
    are_outdated = (
        record and stored_rounds(workspace, task.name) and not standing_rounds(workspace, record)
    )
    command = workspace.command("rounds", task.name, *(["--restart"] if are_outdated else []))
    if not can_be_written:
        raise HardBenchError(
            f"Only texts can be written, and {task.name} has {kind_of(task).plural}. "
            f"For new hard sets from its own rows, run: {command}"
        )
    rounds = "rounds only of data that has since changed" if are_outdated else "no rounds"
    raise HardBenchError(
        f"{task.name} has {rounds}, and so no model to write against. Make them with: {command}"
    )


class TargetModel:
    """Predicts with the latest round's model, which stays loaded between tries."""

    def __init__(self, store: ReviewStore) -> None:
        self._store, self._task = store, store.task
        # A tokenizer serves one thread at a time.
        self._lock = threading.RLock()
        self._loaded: tuple[CurrentModel, Classifier] | None = None

    def current(self) -> CurrentModel:
        return model_to_fool(self._store.workspace, self._task)

    def prepare(self) -> None:
        """Does the slow part of a first try, while the writer types it."""
        with self._lock:
            self._classifier(self.current())
            self._store.known_rows()

    def probabilities(self, model: CurrentModel, texts: Sequence[str]) -> dict[str, float]:
        cells = zip(self._task.inputs, texts, strict=True)
        rows = as_dataset(pa.table({name: [text] for name, text in cells}))
        with self._lock:
            classifier = self._classifier(model)
            encoded = cast("TextExamples", classifier.encode(rows))
            if encoded.cut_off[0]:
                raise HardBenchError(f"The model reads only {encoded.limit:,} tokens. Write less.")
            values = classifier(**encoded.batch(np.array([0])))[0].double().softmax(0).numpy()
        if not np.isfinite(values).all():
            again = self._store.workspace.command("rounds", self._task.name, "--restart")
            raise HardBenchError(
                f"{model.name} gives no probabilities, so its training has diverged. Start again "
                f"with a lower --learning-rate: {again}"
            )
        return dict(zip(self._task.labels, values.tolist(), strict=True))

    def _classifier(self, model: CurrentModel) -> "Classifier":
        if self._loaded is None or self._loaded[0] != model:
            # Frees the last round's weights before the next are read.
            self._loaded = None
            self._loaded = model, model.load().requires_grad_(False)
        return self._loaded[1]
