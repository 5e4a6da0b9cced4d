"""What was run, and on what: a `Method` and a `Setting`, and the names that readers see of them."""

import hashlib
import json
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from hard_bench.catalog import TASKS, Task
from hard_bench.progress import counted
from hard_bench.records import runs
from hard_bench.records.runs import DEV, METHOD_KINDS, MethodKind, RunRecord, RunSpec
from hard_bench.results.estimates import LOSS, SHARE, Unit
from hard_bench.selection import Selection

# A model's name alone would mislead for these.
_ALWAYS_NAMED = (runs.ZERO_SHOT, runs.PROBE, runs.LORA)
# The harness's settings that describe the questions, and not the model.
_OF_ROWS = ("questions", "task_version", "system_instruction")
_OF_QUESTIONS = ("num_fewshot", "prompt", *_OF_ROWS)
# The test set of runs that were tested on the selected rows.
SELECTED_ROWS = "train"
# The space keeps it apart from a user's parameter, which may well be called `weights`.
_WEIGHTS = "model weights"


@dataclass(frozen=True)
class Method:
    """A model and how it learned from a split. Runs of one method differ only by split and seed."""

    kind: MethodKind
    model: str
    # As JSON, what must be equal for runs on different tasks to count as one method.
    identity: str = "{}"
    # As JSON, the further settings. These may differ from task to task, as a preset's epochs do.
    settings: str = "{}"
    # False if the split cannot affect it, as with zero-shot.
    learns: bool = True
    # As in `Outcomes`.
    varies_with_seed: bool = True

    @classmethod
    def of(cls, record: RunRecord, weights: str | None) -> Self:
        spec, settings = record.spec, _flat(record.spec.settings)
        identity = {_WEIGHTS: weights, "method version": spec.method_version}
        is_steady = not spec.learns
        if spec.kind.is_prompted:
            is_steady = spec.draws_per_row or not settings.get("num_fewshot")
            settings = {key: each for key, each in settings.items() if key not in _OF_QUESTIONS}
            loaded_as = _flat({"model": spec.settings.get("model", {})})
            identity |= {key: settings.pop(key) for key in loaded_as if key in settings}
        lasting, further = (json.dumps(each, sort_keys=True) for each in (identity, settings))
        return cls(spec.kind, spec.model, lasting, further, spec.learns, not is_steady)

    @property
    def is_prompted(self) -> bool:
        return self.kind.is_prompted

    @property
    def is_fine_tuned(self) -> bool:
        return self.kind == runs.FINETUNE

    @property
    def order(self) -> int:
        return METHOD_KINDS.index(self.kind) if self.kind in METHOD_KINDS else 0

    @property
    def weights(self) -> tuple[str, str]:
        """How its weights are known, such as by `commit` or by `command`, and which they are."""
        kind, _, which = (json.loads(self.identity).get(_WEIGHTS) or "").partition(":")
        return kind, which

    @property
    def facts(self) -> dict[str, Any]:
        return json.loads(self.identity) | json.loads(self.settings)


@dataclass(frozen=True)
class ScoreSet:
    """The scores that selected some splits. Runs on two sets are never compared."""

    edition: str
    predictor: str | None = None
    # Tells apart two sets of one edition and predictor.
    key: str = ""
    # Whether `train --predictor` made it, and whether the workspace's configs come from it.
    aside: bool = False
    active: bool = False

    def __str__(self) -> str:
        scored = f", scored by {self.predictor}" if self.predictor else ""
        return f"{self.edition} edition{scored}"


@dataclass(frozen=True)
class Setting:
    """What some runs were asked. Any two that share it can be paired, row by row."""

    task: str
    test: str
    # Rows per label, or demonstrations in a prompt. None stands for the whole training set.
    shots: int | None
    scoring: ScoreSet
    # A digest of the test rows, and of the prompt if there is one.
    questions: str = ""
    prompt: str | None = None
    unit: Unit = SHARE
    # The rest follows from the above, and only describes it.
    modality: str = field(default="", compare=False)
    chance: float | None = field(default=None, compare=False)
    has_usual_shots: bool = field(default=False, compare=False)
    limit: float | None = field(default=None, compare=False)
    wording: int = field(default=1, compare=False)

    @classmethod
    def of(
        cls, record: RunRecord, test: str, rows: NDArray, scoring: ScoreSet, task: Task | None
    ) -> Self:
        spec = record.spec
        questions: list[object] = [spec.tests.get(test)]
        # Where the selected rows are the questions, each selection has rows of its own.
        if spec.selection_role == "train":
            questions.append(hashlib.sha256(np.sort(rows).astype(np.int64).tobytes()).hexdigest())
        prompt, usual = None, task.k if task else None
        facts: dict[str, Any] = {}
        if spec.kind.is_prompted:
            facts = _flat(spec.settings) | record.details
            questions += [spec.k, *map(facts.get, _OF_ROWS)]
            prompt, usual = str(facts.get("prompt")), facts.get("default_shots")
        is_loss = record.metric == runs.LOSS
        return cls(
            task=spec.task,
            test=test,
            shots=shots_of(spec),
            scoring=scoring,
            questions=json.dumps(questions),
            prompt=prompt,
            unit=LOSS if is_loss else SHARE,
            modality=task.modality if task else "",
            chance=None if is_loss else record.chance,
            has_usual_shots=shots_of(spec) == usual,
            limit=facts.get("limit"),
            wording=facts.get("wording") or 1,
        )

    @property
    def is_prompted(self) -> bool:
        return self.prompt is not None

    @property
    def is_paired(self) -> bool:
        """Whether all splits share their test rows. They do unless they are the test rows."""
        return self.test != SELECTED_ROWS

    @property
    def has_training_rows(self) -> bool:
        """Whether a split gave a model a few rows to learn from, as a hardness gap needs."""
        return self.is_paired and bool(self.shots)

    @property
    def in_any_wording(self) -> "Setting":
        return replace(self, prompt=None)

    @property
    def at_any_size(self) -> "Setting":
        return replace(self, shots=None)

    @property
    def order(self) -> tuple[Any, ...]:
        place = task_order(self.task), self.is_prompted, not self.is_paired, self.test
        scores = not self.scoring.active, str(self.scoring), self.scoring.key
        asked = self.questions, self.wording, str(self.prompt)
        return place, scores, asked, self.shots is None, self.shots

    @property
    def prompt_marks(self) -> list[str]:
        """What a title must say of how the harness asked."""
        marks = ["prompted"] if self.is_prompted else []
        if self.limit:
            marks.append(f"limit {self.limit:g}")
        if self.wording > 1:
            marks.append(f"wording {self.wording}")
        return marks

    @property
    def marks(self) -> list[str]:
        """What a title must say beside the task's name."""
        tests = {"test": "", SELECTED_ROWS: "tested on the selected rows", DEV: "dev set"}
        test = tests.get(self.test, self.test.removeprefix("test_"))
        return [test, *self.prompt_marks] if test else self.prompt_marks


def shots_of(spec: RunSpec) -> int | None:
    """Rows per label, demonstrations in a prompt, or None for the whole training set."""
    if spec.kind.is_prompted:
        return _flat(spec.settings).get("num_fewshot") or 0
    return None if Selection.of_run(spec).is_whole_set else spec.k


def weights_of(record: RunRecord) -> str | None:
    """What shows that two runs had the same weights.

    Before runs stored that, the harness knew it only of a Hub commit, and within one command.
    """
    spec = record.spec
    if spec.model_identity or not spec.kind.is_prompted or "model_sha" in _flat(spec.settings):
        return spec.model_identity
    return f"command:{record.date.isoformat()}"


def task_title(name: str) -> str:
    return TASKS[name].title if name in TASKS else name


def task_order(name: str) -> tuple[int, str]:
    """A sort key: a user's tasks, and then the built-in ones as the paper lists them."""
    return list(TASKS).index(name) if name in TASKS else -1, name


def without_hash(model: str) -> str:
    """A model's name without the hash that a record adds to a local folder's name."""
    return re.sub(r"(?<=.)@[0-9a-f]{8}$", "", model)


def name_methods(used: Collection[tuple[Method, Setting]]) -> dict[Method, str]:
    """Names each method by its model, and by whatever tells it from the others of that model.

    Methods that differ only between tasks or sizes, as a preset's epochs do, share a name.
    """
    families = defaultdict(list)
    for method, setting in used:
        families[method.model, method.kind].append((method, setting))
    endings = {model: without_hash(model).rpartition("/")[2] for model, _ in families}
    uses = Counter(endings.values())
    kinds = Counter(model for model, _ in families)
    names = {}
    for (model, kind), family in families.items():
        short = endings[model] if endings[model] and uses[endings[model]] == 1 else model
        named_kind = [kind.title] if kinds[model] > 1 or kind in _ALWAYS_NAMED else []
        differing = _differing(family)
        for method, _ in family:
            marks = named_kind + [_mark(method, key) for key in differing]
            names[method] = f"{short} ({', '.join(marks)})" if marks else short
    # Two methods can still read alike, as with the values 1 and "1", and one would hide the other.
    met = Counter((names[method], setting) for method, setting in used)
    clashing = {name for (name, _), count in met.items() if count > 1}
    return {
        method: f"{name} #{_digest(repr(method))}" if name in clashing else name
        for method, name in names.items()
    }


def unused_name(name: str, taken: Collection[str]) -> str:
    while name in taken:
        name += "′"
    return name


def title_settings(settings: Sequence[Setting], with_shots: bool = True) -> dict[Setting, str]:
    """A title for each setting, which no other one has.

    Without shots, the sizes of one task share a title, which always names their scores.
    """
    by_key: dict[Setting, str] = {}
    keys = {setting: setting if with_shots else setting.at_any_size for setting in settings}
    for setting, key in keys.items():
        if key in by_key:
            continue
        parts = [task_title(setting.task), *setting.marks]
        if key.shots is not None:
            parts.append(counted(key.shots, "shot"))
        scorings = {other.scoring for other in settings if other.task == setting.task}
        if len(scorings) > 1 or not with_shots:
            parts.append(str(setting.scoring))
        if [str(each) for each in scorings].count(str(setting.scoring)) > 1:
            parts.append(f"scores {setting.scoring.key}")
        by_key[key] = unused_name(", ".join(parts), by_key.values())
    return {setting: by_key[key] for setting, key in keys.items()}


def _differing(family: Sequence[tuple[Method, Setting]]) -> list[str]:
    """The facts that tell apart the methods of one model and kind."""
    keys = sorted({key for method, _ in family for key in method.facts})
    lasting = {key for method, _ in family for key in json.loads(method.identity)}
    values = defaultdict(set)
    for method, setting in family:
        facts = method.facts
        for key in keys:
            scope = None if key in lasting else setting.in_any_wording
            values[key, scope].add(json.dumps(facts.get(key)))
    return sorted({key for (key, _), seen in values.items() if len(seen) > 1})


def _mark(method: Method, key: str) -> str:
    if key != _WEIGHTS:
        value = method.facts.get(key)
        return f"{key.replace('_', ' ')} {'off' if value is None else value}"
    kind, which = method.weights
    if kind == "command":
        which = _digest(which)
    return {"": "unrecorded weights", "named": which}.get(kind, f"{kind} {which[:8]}")


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:8]


def _flat(settings: Mapping[str, Any], with_paths: bool = False) -> dict[str, Any]:
    """A run's settings, with those of nested tables brought to the top.

    Within a user's `params` they keep their paths, as in `head.rate`, since two may share a name.
    """
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        if isinstance(value, dict):
            inner = _flat(value, with_paths or key == "params")
            flat |= {f"{key}.{name}" if with_paths else name: each for name, each in inner.items()}
        else:
            flat[key] = value
    return flat
