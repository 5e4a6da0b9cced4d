"""The run record: one model, one split and one seed, with its probabilities for every test row.

A run is a folder of two files, `run.json` and `predictions.parquet`, named after what was run.
"""

import hashlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray
from pydantic import AwareDatetime, Field, JsonValue

from hard_bench.catalog.task import Frozen, Name, OmittedIfNone
from hard_bench.records.files import replacing
from hard_bench.records.origin import Edition
from hard_bench.records.versioned import Record, opened_parquet

ORIGINAL = "original"
# The metric of runs on completions, which have no accuracy.
LOSS = "loss"
# Settings of a harness run: its questions all had the same demonstrations; and how the model
# wrote its answers, if it wrote them.
SHARED_DRAW, GENERATION = "shared_draw", "generation"
# The name of the dev set, where a run has it in place of the test sets.
DEV = "dev"
EvaluatedOn = Literal["test", "dev"]
PerturbationKind = Literal["robustness", "fairness"]
_HEADER, _TABLE = "run.json", "predictions.parquet"


@dataclass(frozen=True)
class MethodKind:
    """A way in which a model learns from a split, such as fine-tuning or prompting."""

    # What runs record, what tables show, and what `train --method` takes, if it runs this kind.
    name: str
    title: str
    flag: str | None = None
    # False if the split's rows cannot affect it.
    learns: bool = True
    has_model: bool = True
    # Whether it trains by a recipe, and so heeds flags such as `--epochs`.
    has_epochs: bool = False
    has_adapters: bool = False
    is_prompted: bool = False
    # Whether it is a user's function, which `experiment` ran.
    is_own: bool = False


MAJORITY = MethodKind("majority", "majority", "majority", learns=False, has_model=False)
ZERO_SHOT = MethodKind("zero-shot", "zero-shot", "zero-shot", learns=False)
HARNESS = MethodKind("harness", "prompted", is_prompted=True)
PROBE = MethodKind("probe", "probe", "probe")
LORA = MethodKind("lora", "LoRA", "lora", has_epochs=True, has_adapters=True)
FINETUNE = MethodKind("train", "fine-tuned", "finetune", has_epochs=True)
OWN_METHOD = MethodKind("fit", "own method", is_own=True)
# In the order of a table's rows.
METHOD_KINDS = (MAJORITY, ZERO_SHOT, HARNESS, PROBE, LORA, FINETUNE, OWN_METHOD)


class Cost(Frozen):
    """What a run took in time and memory. `seconds` and `rows_per_second` are the training's."""

    seconds: float
    rows_per_second: float | None = None
    peak_memory_bytes: int | None = None
    test_rows_per_second: float | None = None


class Variant(Frozen):
    """A perturbation that was tried. Only the rows that it changed have predictions."""

    # A later release may add a kind.
    kind: str
    version: int
    # How many rows of each test set it changed.
    changed: dict[str, int]

    @classmethod
    def counted(
        cls, name: str, kind: str, version: int, parts: Mapping[tuple[str, str], "Predictions"]
    ) -> Self:
        counts = {test: len(part.rows) for (test, each), part in parts.items() if each == name}
        return cls(kind=kind, version=version, changed={t: counts.get(t, 0) for t, _ in parts})


class RunSpec(Frozen):
    """What decides a run's result, the hardware aside. It is known before the run starts."""

    # How the model learned from the split, such as "harness" or "train".
    method: str
    # Raised when a release changes what the method does, so that older runs are not reused.
    method_version: int = 1
    model: str
    # A Hub commit or a hash of the model's files. None where `model` says as much, as a built-in
    # network's name or a plain folder's label does, and in runs of earlier releases.
    model_identity: str | None = None
    task: Name
    edition: Edition
    selection: Name
    # Whether the model learned from the selected rows, or was tested on them.
    selection_role: Literal["train", "test"] = "train"
    k: int
    split_fingerprint: str
    # The fingerprint of each ordinary test set that was used.
    tests: dict[str, str]
    seed: int | None
    # Runs are compared only when these are equal.
    settings: dict[str, JsonValue] = Field(default_factory=dict)
    on: EvaluatedOn = "test"

    @property
    def kind(self) -> MethodKind:
        """A later release may add a kind, which is then shown by its name."""
        known = (each for each in METHOD_KINDS if each.name == self.method)
        return next(known, MethodKind(self.method, self.method))

    @property
    def learns(self) -> bool:
        """Whether the split's rows can affect the result. If not, it has no gap to speak of."""
        return self.kind.learns and self.settings.get("epochs") != 0

    @property
    def draws_per_row(self) -> bool:
        """Whether each test row had its own demonstrations, so a seed moves no two together."""
        return self.kind.is_prompted and not self.settings.get(SHARED_DRAW)

    @property
    def has_confidence(self) -> bool:
        """False if the answers were written, so that their probabilities are only 1 and 0."""
        return not (self.kind.is_prompted and GENERATION in self.settings)

    @property
    def name(self) -> str:
        # Defaults are left out, so that a field added later renames no stored run.
        fields = json.dumps(self.model_dump(exclude_defaults=True), sort_keys=True)
        return f"{self.task}_{self.selection}-{hashlib.sha256(fields.encode()).hexdigest()[:16]}"


class RunRecord(Record):
    """The contents of `run.json`."""

    spec: RunSpec
    labels: tuple[str, ...]
    # The task's own metric.
    metric: str
    # Where a question may have fewer choices than there are `labels`, or a written answer.
    choice_chance: OmittedIfNone[float | None] = None
    date: AwareDatetime
    versions: dict[str, str] = Field(default_factory=dict)
    cost: Cost | None = None
    variants: dict[str, Variant] = Field(default_factory=dict)
    # Whatever else the method saw along the way, such as the accuracy after each epoch.
    details: dict[str, JsonValue] = Field(default_factory=dict)
    # Shared by the runs of a user's method that came from the same code. See `superseded`.
    revision: str | None = None

    @property
    def chance(self) -> float:
        """The accuracy of guessing."""
        return 1 / len(self.labels) if self.choice_chance is None else self.choice_chance

    @property
    def own_cost(self) -> Cost | None:
        """The cost, less a peak memory that an earlier release took from the whole process."""
        resident = self.spec.kind.is_own or "CPU" in str(self.details.get("hardware"))
        if self.cost and resident and not self.details.get("own_memory"):
            return self.cost.model_copy(update={"peak_memory_bytes": None})
        return self.cost


@dataclass(frozen=True, eq=False)
class Predictions:
    """A model's answers on some rows. `probabilities` has shape (rows, classes)."""

    rows: NDArray[np.int64]
    labels: NDArray[np.int64]
    probabilities: NDArray[np.floating]

    @property
    def correct(self) -> NDArray[np.bool_]:
        return self.probabilities.argmax(axis=1) == self.labels


@dataclass(frozen=True, eq=False)
class Run:
    """A run's record with its predictions, which are keyed by (test set, variant).

    A variant is ORIGINAL, or a perturbation. When the selected rows were the questions, the test
    set is called "train".
    """

    record: RunRecord
    predictions: Mapping[tuple[str, str], Predictions]

    @property
    def spec(self) -> RunSpec:
        return self.record.spec

    def repeated_as(self, spec: RunSpec) -> Self:
        """This result under another spec, which differs only in what cannot affect it."""
        return replace(self, record=self.record.model_copy(update={"spec": spec}))

    def write(self, runs_dir: Path) -> Path:
        """Stores the run, replacing any of the same spec. Hold the workspace's lock."""
        folder = runs_dir / self.record.spec.name
        table = pa.concat_tables(_table(*key, part) for key, part in self.predictions.items())
        with replacing(folder) as draft:
            draft.mkdir()
            pq.write_table(table, draft / _TABLE, write_page_checksum=True)
            self.record.write(draft / _HEADER)
        return folder

    @classmethod
    def read(cls, folder: Path) -> Self:
        record = RunRecord.read(folder / _HEADER)
        with opened_parquet(folder / _TABLE) as file:
            table = file.read()
            keys = zip(table["test"].to_pylist(), table["variant"].to_pylist(), strict=True)
            parts = {key: _part(table, *key, len(record.labels)) for key in dict.fromkeys(keys)}
        return cls(record, parts)


def own_method_key(model: str, settings: Mapping[str, JsonValue], on: EvaluatedOn) -> str:
    """What the runs of one of a user's methods share, on any task and with any code."""
    return json.dumps([model, settings.get("params"), on], sort_keys=True)


def superseded(records: Iterable[RunRecord]) -> set[str]:
    """The names of the runs that may have come from earlier code of a user's method.

    Of the runs with one name and `params`, only the newest one's revision counts, whatever their
    tasks. Tuning on the dev set supersedes no run on the test set.
    """
    own = [record for record in records if record.spec.kind.is_own]
    newest: dict[str, str | None] = {}
    names = set()
    for record in sorted(own, key=lambda record: record.date, reverse=True):
        spec = record.spec
        method = own_method_key(spec.model, spec.settings, spec.on)
        if newest.setdefault(method, record.revision) != record.revision:
            names.add(spec.name)
    return names


def stored_run(runs_dir: Path, spec: RunSpec) -> Run | None:
    folder = runs_dir / spec.name
    return Run.read(folder) if folder.is_dir() else None


def _table(test: str, variant: str, part: Predictions) -> pa.Table:
    rows, classes = part.probabilities.shape
    flat = pa.array(part.probabilities.ravel())
    return pa.table(
        {
            "test": pa.repeat(test, rows),
            "variant": pa.repeat(variant, rows),
            "row": part.rows.astype(np.int64),
            "label": part.labels.astype(np.int64),
            "probabilities": pa.FixedSizeListArray.from_arrays(flat, classes),
        }
    )


def _part(table: pa.Table, test: str, variant: str, classes: int) -> Predictions:
    part = table.filter((pc.field("test") == test) & (pc.field("variant") == variant))
    flat = pc.list_flatten(part["probabilities"]).to_numpy()
    return Predictions(
        part["row"].to_numpy(), part["label"].to_numpy(), flat.reshape(len(part), classes)
    )
