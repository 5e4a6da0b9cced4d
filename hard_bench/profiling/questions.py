"""The harness's tasks: found by name, asked alike under every mask, and scored row by row."""

import difflib
import inspect
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from numbers import Real
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from lm_eval.evaluator import evaluate
from lm_eval.models.huggingface import HFLM
from lm_eval.tasks import TaskManager

from hard_bench.errors import HardBenchError, first_line
from hard_bench.grouping import grouped
from hard_bench.harness.evaluated_model import excess_tokens
from hard_bench.harness.logs import STAMP_KEY
from hard_bench.harness.registration import default_dir, lm_eval_command, shipped_dir
from hard_bench.harness.task_data import HOME_KEY
from hard_bench.profiling.language_model import in_our_flags, one_bar, quiet_harness
from hard_bench.progress import say
from hard_bench.records.files import sha256_of
from hard_bench.records.origin import short_hash
from hard_bench.records.profiles import ProfiledSplit, Rows
from hard_bench.records.workspace import Workspace
from hard_bench.seeding import seeded_globally
from hard_bench.training.memory import is_out_of_memory

_OURS = "hardbench_"
_PREFERRED = ("acc", "exact_match", "acc_norm")
# These are computed over the whole set from each row's (label, prediction), which gives accuracy.
_FROM_PAIRS = ("mcc", "f1")
_CHOSEN, _PASSED_OVER = (-1e-6, True), (-1e4, False)
_FEW_ANSWERS = 10
_FIELDS = (
    *("output_type", "num_fewshot", "description", "doc_to_text", "doc_to_choice"),
    *("doc_to_target", "generation_kwargs", "repeats", "filter_list", "metric_list"),
    "process_results",
)


@dataclass(frozen=True)
class Asking:
    """How a task's questions are put to the model and scored."""

    shots: int | None = None
    limit: int | None = None
    metric: str | None = None
    # For tasks without choices, where the harness cannot know it.
    chance: float | None = None
    seed: int = 0


def find_tasks(
    workspace: Workspace, names: Sequence[str], folder: Path | None, model: str, seed: int
) -> tuple[dict[str, Any], dict[str, list[str]]]:
    """Loads the named tasks. Gives them by name, and each named group's members.

    A `_hardtest` task brings its `_randomtest` control.
    """
    if folder is not None and not folder.is_dir():
        raise HardBenchError(f"There is no folder {folder}. Check --include-path.")
    manager = _manager(names, folder, {"pretrained": model, HOME_KEY: str(workspace.root)})
    tasks: dict[str, Any] = {}
    groups = {}
    wanted = [match for given in names for match in _matches(manager, given, workspace)]
    for name in dict.fromkeys(wanted):
        try:
            with seeded_globally(seed):
                loaded = manager.load([name])
        except HardBenchError:
            raise
        except Exception as error:  # A task's own code runs here, and a download.
            flags = "--model", "dummy", "--limit", 1
            command = lm_eval_command([name], *flags, workspace=workspace, include_path=folder)
            raise HardBenchError(
                f"The harness cannot load {name} ({first_line(error)}). Check the network, and "
                f"that this works: {command}"
            ) from error
        for each, task in loaded["tasks"].items():
            if _recipe(tasks.setdefault(each, task)) != _recipe(task):
                raise HardBenchError(
                    f"{name} has {each} with other settings than an earlier one of --tasks has. "
                    "Profile them in two commands."
                )
        if name in loaded["groups"] and len(loaded["tasks"]) > 1:
            groups[name] = list(loaded["tasks"])
    return tasks, groups


def _manager(names: Sequence[str], folder: Path | None, metadata: dict[str, str]) -> TaskManager:
    paths = [path for path in (shipped_dir(), default_dir(), folder) if path and path.is_dir()]
    # Indexing the harness's thousands of tasks takes a while, and ours need none of them.
    with quiet_harness():  # An editable install's tasks are in two of these folders.
        few = TaskManager(include_path=paths, metadata=metadata, include_defaults=False)
    whole = {*few.all_subtasks, *(name for name in few.all_groups if name.startswith("hardbench"))}
    if whole.issuperset(names):
        return few
    say("Looking through the harness's tasks")
    with quiet_harness():
        return TaskManager(include_path=paths, metadata=metadata)


def _matches(manager: TaskManager, name: str, workspace: Workspace) -> Iterator[str]:
    known = manager.all_tasks
    if not (matches := manager.match_tasks([name])):
        ours = [each.removeprefix(_OURS) for each in known if each.startswith(_OURS)]
        near = [_OURS + each for each in difflib.get_close_matches(name, ours, n=1)]
        near += difflib.get_close_matches(name, known, n=2)
        hint = f" Did you mean {' or '.join(dict.fromkeys(near))}?" if near else ""
        raise HardBenchError(
            f"The harness has no task {name!r}.{hint} `lm_eval ls tasks` lists them, and "
            f"`{workspace.command('register')}` adds your own data's."
        )
    for match in matches:
        yield match
        control = match.removesuffix("_hardtest") + "_randomtest"
        if match.endswith("_hardtest") and control in known:
            yield control


class Questions:
    """One task's prompts, which a model can answer again under each mask."""

    def __init__(self, name: str, task: Any, asking: Asking) -> None:
        self.name, self._task, self._asking = name, task, asking
        if task.get_config("unsafe_code") or getattr(task, "MULTIMODAL", False):
            raise HardBenchError(
                f"{name} runs the code that the model writes, or shows it images or sound. "
                "`profile` does neither: leave it out of --tasks."
            )
        self.metric = RowMetric.of(name, task, asking.metric)
        default = task.get_config("num_fewshot")
        # As in the harness, a task that says 0 cannot be given demonstrations.
        self.shots = (default or 0) if asking.shots is None or default == 0 else asking.shots
        task.set_config(key="num_fewshot", value=self.shots)
        # A task's functions may call any helper in the Python files beside its own file.
        source = Path((task.get_config("metadata") or {}).get("config_source", ""))
        beside = sorted(source.parent.glob("*.py")) if source.is_file() else []
        self._code = [sha256_of(path) for path in beside]
        self._warned: set[str] = set()
        with self._with_faults_explained():
            with quiet_harness(self._warned), seeded_globally(asking.seed):
                task.set_fewshot_seed(seed=asking.seed)
                task.build_all_requests(limit=asking.limit)
            rows, self._asked = self._by_row(), self._prompts()
            scoring = [_recipe(task), self.metric.key, self.metric.filter, version("lm-eval")]
            docs = [_plain(row[0].doc) for row in rows]
            self.fingerprint = short_hash([name, self._asked, docs, scoring, asking.seed])
            self.chance, self.constant = self.metric.baselines(task, rows, asking.chance)

    def key(self, lm: HFLM) -> object:
        """All that decides the scores, but for the model's fingerprint and the mask."""
        further = []
        if self._task.OUTPUT_TYPE == "generate_until":
            further = [_plain(lm.model.generation_config.to_dict()), lm.think_end_token]
        further += self._code
        return [self.fingerprint, *further] if further else self.fingerprint

    @property
    def selection(self) -> ProfiledSplit | None:
        if (stamp := (self._task.get_config("metadata") or {}).get(STAMP_KEY)) is None:
            return None
        shared = ("task", "selection_role", "test_fingerprint", "scores_fingerprint", "k")
        prompt = [str(self._task.get_config(key)) for key in ("doc_to_text", "doc_to_choice")]
        pair = [[stamp[key] for key in shared], prompt, self.shots, len(self.chance)]
        return ProfiledSplit(
            task=stamp["task"],
            name=stamp["selection"],
            k=stamp["k"],
            scores_fingerprint=stamp["scores_fingerprint"],
            role=stamp["selection_role"],
            pair=short_hash(pair),
        )

    def require_room(self, lm: HFLM) -> None:
        """Refuses prompts that the harness would cut. It reads a text to score in windows."""
        if self._task.OUTPUT_TYPE == "loglikelihood_rolling":
            return
        if (excess := max(excess_tokens(lm, row) for row in self._by_row())) > 0:
            fix = f"fewer --shots than {self.shots}, or " if self.shots else ""
            raise HardBenchError(
                f"The longest question of {self.name} is {excess:,} over the {lm.max_length:,} "
                f"tokens that the model reads. Give {fix}a model with a longer context."
            )

    def scores(self, lm: HFLM, description: str, warns: bool = False) -> list[float]:
        seed, tasks = self._asking.seed, {"tasks": {self.name: self._task}}
        self._task.set_fewshot_seed(seed=seed)
        with (
            self._with_faults_explained(),
            one_bar(lm, description, len(self._task.instances), self._warned if warns else None),
            seeded_globally(seed),
            torch.random.fork_rng(),
        ):
            torch.manual_seed(seed)
            results = evaluate(lm, tasks, limit=self._asking.limit, bootstrap_iters=0)
        if self._prompts() != self._asked:
            raise HardBenchError(
                f"{self.name}'s prompts change from run to run, so a mask's effect cannot be told "
                "from theirs. Seed the task's own code, or leave it out of --tasks."
            )
        samples = results["samples"][self.name]
        return [self.metric.score(row) for row in samples if row["filter"] == self.metric.filter]

    def _by_row(self) -> list[Sequence[Any]]:
        return list(grouped(self._task.instances, lambda request: request.doc_id).values())

    def _prompts(self) -> str:
        return short_hash([_plain(each.args) for each in self._task.instances])

    @contextmanager
    def _with_faults_explained(self) -> Iterator[None]:
        try:
            yield
        except HardBenchError as error:
            raise HardBenchError(in_our_flags(str(error))) from error
        except Exception as error:  # A task's own code runs here.
            if is_out_of_memory(error):
                raise HardBenchError(
                    f"{self.name} ran out of memory. Give a smaller --batch-size, or fewer --shots."
                ) from error
            raise HardBenchError(
                f"The harness cannot run {self.name} ({first_line(error)}). Check its file, and "
                f"that it has rows enough for --shots {self.shots}."
            ) from error


@dataclass(frozen=True)
class RowMetric:
    """The metric that scores one row of a task."""

    task_name: str
    title: str
    # The harness logs a row once for each filter, with its score under `key`.
    key: str
    filter: str

    @classmethod
    def of(cls, name: str, task: Any, asked: str | None) -> Self:
        """The task's metric of that name, or its best one.

        `asked` is a metric, or as in the harness's tables `metric,filter`.
        """
        keys, filters = _keys(name, task), [each.name for each in task._filters]
        choices = {
            f"{metric},{each}" if len(filters) > 1 else metric: (metric, each)
            for metric in keys
            for each in filters
        }
        for title, (metric, each) in choices.items():
            if asked in (None, metric, f"{metric},{each}"):
                return cls(name, title, keys[metric], each)
        raise HardBenchError(f"{name} has no --metric {asked}. Choose from: {'; '.join(choices)}.")

    def score(self, metrics: dict[str, Any]) -> float:
        value = metrics.get(self.key)
        if self.key in _FROM_PAIRS and isinstance(value, tuple | list):
            value = value[0] == value[1]
        if not isinstance(value, Real | np.bool_) or not 0 <= float(value) <= 1 + 1e-9:
            raise HardBenchError(
                f"{self.task_name} gave a row the {self.key} {value!r}, and an impact needs scores "
                "from 0 to 1. Choose another with --metric, or leave it out of --tasks."
            )
        return min(float(value), 1.0)

    def baselines(
        self, task: Any, rows: Sequence[Sequence[Any]], given: float | None
    ) -> tuple[Rows, Rows]:
        """Each row's score for a guess, and for the best single answer. A row is its requests."""
        # Under exact_match the choices are not rivals: the model has to come up with one.
        if task.OUTPUT_TYPE != "multiple_choice" or self.key == "exact_match":
            return self._without_choices([_target(task, row[0].doc) for row in rows], given)
        offers = [self._by_choice(task, row) for row in rows]
        chance = tuple(float(np.mean([score for _, score in offer])) for offer in offers)
        scores = [dict(offer) for offer in offers]
        offered = Counter(text for each in scores for text in each)
        constants = [
            tuple(each.get(text, guess) for each, guess in zip(scores, chance, strict=True))
            for text, count in offered.items()
            if count > len(rows) / 2
        ]
        return chance, max(constants, key=sum, default=chance)

    def _by_choice(self, task: Any, requests: Sequence[Any]) -> list[tuple[str, float]]:
        """The task itself scores each possible answer, so several may be right."""
        found, doc = [], requests[0].doc
        for answer, text in enumerate(task.doc_to_choice(doc)):
            results = [_CHOSEN if at == answer else _PASSED_OVER for at in range(len(requests))]
            found.append((str(text), self.score(task.process_results(doc, results))))
        return found

    def _without_choices(self, targets: Sequence[str], given: float | None) -> tuple[Rows, Rows]:
        counts = Counter(targets)
        if given is None:
            # A few answers that keep coming back, such as yes and no, can be guessed like choices.
            are_few = 1 < len(counts) <= min(_FEW_ANSWERS, len(targets) / 4)
            given = 1 / len(counts) if are_few else 0.0
        chance = (given,) * len(targets)
        commonest, count = counts.most_common(1)[0]
        constant = tuple(float(each == commonest) for each in targets)
        return chance, constant if count > max(1, sum(chance)) else chance


def _target(task: Any, doc: Any) -> str:
    """In words, even where the task gives places among its choices."""
    target = task.doc_to_target(doc)
    targets = target if isinstance(target, list) else [target]
    if task.get_config("doc_to_choice") is not None:
        choices = dict(enumerate(task.doc_to_choice(doc)))
        targets = [choices.get(each, each) if isinstance(each, int) else each for each in targets]
    return repr(targets)


def _keys(name: str, task: Any) -> dict[str, str]:
    """By the name to show, the best first: the key under which the harness logs a row's score."""
    aggregations, better = task.aggregation(), task.higher_is_better()
    means = [
        metric
        for metric, aggregate in aggregations.items()
        if getattr(aggregate, "__name__", "") in ("mean", "nanmean") and better.get(metric)
    ]
    keys = {metric: metric for metric in [*(m for m in _PREFERRED if m in means), *means]}
    pairs = [metric for metric in _FROM_PAIRS if metric in aggregations]
    if pairs and not keys and task.OUTPUT_TYPE == "multiple_choice":
        keys = {"acc": pairs[0]}
    if not keys:
        raise HardBenchError(
            f"{name} reports only {', '.join(aggregations)}. An impact needs a score for each row "
            "that has a chance level, such as acc or exact_match: leave it out of --tasks."
        )
    return keys


def _recipe(task: Any) -> object:
    """The settings that decide a task's prompts and scores."""
    parts = [task.get_config(field) for field in _FIELDS]
    return _plain([*parts, task.VERSION, type(task).process_results])


def _plain(value: object) -> object:
    """A value as JSON data.

    A function stands for its source, since its address differs from run to run.
    """
    if isinstance(value, Mapping):
        return {str(key): _plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    if isinstance(value, str):
        return value
    try:
        return inspect.getsource(value)  # type: ignore[arg-type]
    except (OSError, TypeError):
        return re.sub(r" at 0x\w+", "", repr(value))
