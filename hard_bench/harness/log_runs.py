"""One model's answers to one task, from the logs of any task: what was asked, said and right."""

import hashlib
import re
import string
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from hard_bench.errors import HardBenchError
from hard_bench.harness.logs import (
    PROMPT_KEYS,
    QUESTION_KEY,
    RUN_AGAIN,
    SCORING_KEYS,
    Json,
    Log,
    config_digest,
    steady_json,
)

# What the harness's filters give where they find no answer.
_NO_ANSWER = "[invalid]"
_MEANS = ("mean", "nanmean")
_USUAL_MEANS = ("acc", "acc_norm", "exact_match")
_WITHOUT_PUNCTUATION = str.maketrans("", "", string.punctuation)

# By task and question, the key that people have set, or None if they dropped the question.
Keys = Mapping[tuple[str, str], str | None]


class Question(NamedTuple):
    """What a person needs to see of a question. Its key has the form that answers have."""

    text: str | None
    key: str | None
    choices: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class TaskRun:
    """One model's answers to one task. Its arrays have an entry for each question."""

    task: str
    # Each is known by its content.
    questions: pd.Index
    # By metric, as in `acc,none`. Only metrics that are a mean over the questions are here.
    values: Mapping[str, np.ndarray]
    answers: Mapping[str, Sequence[str | None] | np.ndarray]
    # A plain table has nothing of the rest.
    log: Log | None = None
    # The places in the task, and a hash of all that the model was shown.
    positions: Sequence[int] = ()
    prompts: np.ndarray | None = None
    # The settings that word the prompts, and the others that can change an answer or its mark.
    wording: Json = field(default_factory=dict)
    conditions: Json = field(default_factory=dict)

    def with_keys(self, keys: Keys) -> Self:
        """The run without the dropped questions' values, and marked anew where a key is new."""
        own = {question: key for (task, question), key in keys.items() if task == self.task}
        values = {metric: before.copy() for metric, before in self.values.items()}
        for place in np.flatnonzero(self.questions.isin(own)).tolist():
            key = own[self.questions[place]]
            for metric, after in values.items():
                after[place] = np.nan if key is None else self.answers[metric][place] == key
        return replace(self, values=values)

    def is_lower_better(self, metric: str) -> bool:
        directions = self.log.results.get("higher_is_better", {}) if self.log else {}
        name = metric.partition(",")[0]
        declared = _declared(self.log.configs[self.task], name) if self.log else {}
        return directions.get(self.task, {}).get(name, declared.get("higher_is_better")) is False

    def same_prompts(self, other: "TaskRun") -> tuple[np.ndarray, np.ndarray, bool]:
        """Where both runs have the same prompt, and whether all their shared questions do."""
        places = other.questions.get_indexer(self.questions)
        ours = np.flatnonzero(places >= 0)
        if self.prompts is None or other.prompts is None:
            return ours, places[ours], True
        is_same = self.prompts[ours] == other.prompts[places[ours]]
        return ours[is_same], places[ours][is_same], bool(is_same.all())


class RunReader:
    """Reads the runs of many logs, and keeps each question's text only once."""

    def __init__(self) -> None:
        # By task and question.
        self.questions: dict[tuple[str, str], Question] = {}
        self._names: dict[str, str] = {}

    def read_table(self, path: Path) -> Iterator[tuple[str, TaskRun]]:
        """Each model's runs in a plain table. Their one metric is `correct`."""
        # The readers of tables are slow to import.
        from hard_bench.harness.answer_tables import read_answer_table

        table = read_answer_table(path)
        known = table.groupby(["task", "question"], observed=True, sort=False)[["text", "key"]]
        for place, *cells in known.first().itertuples():
            text, key = (None if pd.isna(cell) else cell for cell in cells)
            self.questions.setdefault(place, Question(text, key, ()))
        names, answers = (table[name].to_numpy(object) for name in ("question", "answer"))
        correct = table.correct.to_numpy()
        for (model, task), rows in table.groupby(["model", "task"], observed=True).indices.items():
            asked = pd.Index(names[rows], dtype=object)
            run = TaskRun(task, asked, {"correct": correct[rows]}, {"correct": answers[rows]})
            yield model, run

    def read(self, log: Log, task: str) -> TaskRun:
        config, scores = log.configs[task], log.scores(task)
        metrics = defaultdict(list)
        for metric in scores:
            name, _, own_filter = metric.partition(",")
            metrics[own_filter].append((metric, name, _declared(config, name)))
        values, answers = defaultdict(list), defaultdict(list)
        first_filter, copies = next(iter(metrics), ""), Counter[str]()
        names, ids, prompts = [], [], []
        for sample in log.samples(task):
            choices = _choices(sample, config)
            for metric, name, declared in metrics[sample["filter"]]:
                values[metric].append(sample.get(name))
                answers[metric].append(_answer(sample, choices, name, declared))
            if sample["filter"] != first_filter:
                continue
            name = self._name(sample)
            copies[name] += 1
            names.append(name if copies[name] == 1 else f"{name}-{copies[name]}")
            ids.append(int(sample["doc_id"]))
            prompts.append(hash((str(sample["arguments"][0][0]), *choices, str(sample["target"]))))
            if (task, names[-1]) not in self.questions:
                key = _key(sample, choices, config, metrics[first_filter][0][2])
                self.questions[task, names[-1]] = Question(_text(sample, config), key, choices)
        means = dict(_means(log, task, values))
        return TaskRun(
            task,
            pd.Index(names, dtype=object),
            means,
            {metric: answers[metric] for metric in means},
            log,
            _positions(ids),
            np.array(prompts),
            *_settings(log, config),
        )

    def _name(self, sample: Json) -> str:
        """The harness's `doc_hash`, but for what differs between runs or what our tasks add."""
        logged = sample.get("doc_hash")
        if logged not in self._names:
            doc = {key: value for key, value in sample["doc"].items() if key != QUESTION_KEY}
            text = steady_json(doc, indent=2, ensure_ascii=False)
            name = hashlib.sha256(text.encode(errors="replace")).hexdigest()
            if logged is None:
                return name
            self._names[logged] = name
        return self._names[logged]


def _settings(log: Log, config: Json) -> tuple[Json, Json]:
    shots, command = config.get("num_fewshot") or 0, log.results["config"]
    template = [config.get(key) for key in PROMPT_KEYS if key != "fewshot_config"]
    generation = config.get("generation_kwargs") or {}
    is_sampled = generation.get("do_sample") or generation.get("temperature")
    wording = {
        "shots": shots,
        "prompt": config_digest(template),
        "system instruction": log.results.get("system_instruction"),
    }
    return wording, {
        "chat template": log.model_settings.get("chat_template"),
        "few-shot seed": command.get("fewshot_seed") if shots else None,
        "sampling seed": command.get("torch_seed") if is_sampled else None,
        "generation settings": config_digest([generation]),
        "marking": config_digest([config.get(key) for key in SCORING_KEYS]),
    }


def _declared(config: Json, metric: str) -> Json:
    """A metric's entry in its task's config."""
    entries = config.get("metric_list") or ()
    return next((entry for entry in entries if entry.get("metric") == metric), {})


def _means(
    log: Log, task: str, values: Mapping[str, list[Any]]
) -> Iterator[tuple[str, np.ndarray]]:
    """The metrics whose score is the mean of their questions' values. NaN stands for no value."""
    for metric, score in log.scores(task).items():
        # A function of the task's own is logged as its source, so only its result can tell.
        name = metric.partition(",")[0]
        declared = _declared(log.configs[task], name)
        how = str(declared.get("aggregation", "mean" if declared and name in _USUAL_MEANS else ""))
        has_numbers = all(isinstance(value, int | float | None) for value in values[metric])
        if not (has_numbers or how in _MEANS):
            continue
        numbers = np.array(values[metric], dtype=np.float64)
        if numbers.ndim > 1 or not (np.isfinite(score) and np.isfinite(numbers).any()):
            continue
        mean = np.nanmean(numbers)
        if np.isclose(mean, score, rtol=1e-6, atol=1e-9):
            if how in _MEANS or not how.isidentifier():
                yield metric, numbers
        elif how in _MEANS:
            raise HardBenchError(
                f"{log.samples_path(task)} was changed, or is from another run: its {metric} is "
                f"{mean:.4f}, and {log.path.name} has {score:.4f}. {RUN_AGAIN}"
            )


def _positions(ids: list[int]) -> list[int]:
    """The questions' places in their task.

    The harness asks in the task's order, but numbers the questions in the order of a --samples
    list. Several processes take turns, and log one after the other.
    """
    ordered = sorted(ids)
    processes = 1 + int(np.sum(np.diff(ids) < 0))
    in_turns = [each for first in range(processes) for each in ordered[first::processes]]
    return ids if ids == in_turns else ordered


def _choices(sample: Json, config: Json) -> tuple[str, ...]:
    if config.get("output_type") != "multiple_choice":
        return ()
    requests = sample["arguments"]
    # Mutual information adds requests that have no context.
    if _declared(config, "acc_mutual_info"):
        requests = requests[: len(requests) // 2]
    contexts, endings = ([request[side] for request in requests] for side in (0, 1))
    if len(set(contexts)) > 1:
        delimiter = config.get("fewshot_delimiter") or "\n\n"
        return tuple(context.rpartition(delimiter)[2] for context in contexts)
    return tuple(ending.removeprefix(config.get("target_delimiter", " ")) for ending in endings)


def _answer(sample: Json, choices: Sequence[str], metric: str, declared: Json) -> str | None:
    """The choice that the metric takes the model to have made, or what the model wrote."""
    responses = sample["filtered_resps"]
    if not choices:
        is_written = isinstance(responses[0], str) and responses[0] != _NO_ANSWER
        return _as_compared(responses[0], declared) if is_written else None
    likelihoods = [float(response[0]) for response in responses]
    own = likelihoods[: len(choices)]
    if metric == "acc_mutual_info":
        own = [value - alone for value, alone in zip(own, likelihoods[len(own) :], strict=True)]
    elif metric in ("acc_norm", "acc_bytes"):
        sizes = (len(each.encode() if metric == "acc_bytes" else each) for each in choices)
        own = [value / size if size else -np.inf for value, size in zip(own, sizes, strict=True)]
    return sys.intern(choices[own.index(max(own))])


def _as_compared(text: str, declared: Json) -> str:
    """A written answer or key, without what `exact_match` was told to ignore."""
    for pattern in declared.get("regexes_to_ignore") or ():
        text = re.sub(pattern, "", text)
    if declared.get("ignore_case"):
        text = text.lower()
    if declared.get("ignore_punctuation"):
        text = text.translate(_WITHOUT_PUNCTUATION)
    return sys.intern(text)


def _key(sample: Json, choices: Sequence[str], config: Json, declared: Json) -> str | None:
    target = str(sample["target"])
    if not choices:
        if target.isdecimal() and isinstance(words := config.get("doc_to_choice"), list):
            target = str(words[int(target)])
        return _as_compared(target, declared)
    if len({request[0] for request in sample["arguments"][: len(choices)]}) > 1:
        # The log has only the ending that these choices share. Of two, the mark tells the key.
        if len(choices) > 2 or "acc" not in sample:
            return None
        chosen = _answer(sample, choices, "acc", {})
        return chosen if sample["acc"] else choices[choices[0] == chosen]
    if target.isdecimal() and int(target) < len(choices):
        return choices[int(target)]
    return target if target in choices else None


def _text(sample: Json, config: Json) -> str:
    """The prompt from the question on, which is taken to hold the longest of its fields."""
    prompt = str(sample["arguments"][0][0])
    fields = [each for each in sample["doc"].values() if isinstance(each, str) and each.strip()]
    delimiter = config.get("fewshot_delimiter") or "\n\n"
    if len({request[0] for request in sample["arguments"] if request[0]}) > 1:
        return max(fields, key=len, default=prompt)
    if not config.get("num_fewshot"):
        return prompt
    longest = max((each for each in fields if each in prompt), key=len, default="")
    start = prompt.rfind(longest)
    return prompt[:start].rpartition(delimiter)[2] + prompt[start:]
