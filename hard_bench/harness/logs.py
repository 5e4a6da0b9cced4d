"""The one reader of what `lm_eval` writes: a results file, and a samples file for each task.

It reads the logs of every 0.4 release. Our own tasks add a stamp to theirs.
"""

import hashlib
import json
import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import Any, Literal, Self

from hard_bench.errors import HardBenchError, explained, warn
from hard_bench.records.files import reading
from hard_bench.records.origin import Edition
from hard_bench.records.runs import Variant
from hard_bench.records.versioned import Record

# Under `configs.<task>.metadata`.
STAMP_KEY = "hard_bench"
# In a logged question: its changed forms, in the order in which their answers follow its own.
VARIANTS_KEY = "hard_bench_variants"
# In a logged question of a task that was made from the harness's own: its row and right choice.
QUESTION_KEY = "hard_bench"
# No workspace stores this selection, so a task takes its rows from the source.
EASIEST = "easiest"
# The identity of weights that cannot be seen, such as those behind an API.
UNKNOWN = "unknown"
# The end of a results file's name. Its samples files carry the same time.
_TIME = re.compile(r"_(\d{4}-\d\d-\d\dT[\d.-]+)\.jsonl?$")
# Before lm-eval 0.4.3, no name had a time.
_UNDATED = "results.json"
_RESULTS_START = re.compile(rb'\s*\{\s*"results":\s*\{')
# Functions and images are logged with their address in memory.
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")
RUN_AGAIN = "Copy it again, or run lm_eval again."

_NAME_ARGS = ("peft", "delta", "pretrained", "model", "path", "engine")
# Model arguments that say where or how fast it ran, and so leave the model the same.
_INCIDENTAL_ARGS = {
    *("batch_size", "max_batch_size", "device", "device_map", "parallelize", "cache_dir"),
    *("trust_remote_code", "gpu_memory_utilization", "tensor_parallel_size", "data_parallel_size"),
    *("num_concurrent", "max_retries", "timeout"),
}
_SECRET_ARG = re.compile(r"^(hf_|(use_)?auth_|access_|api_)?token$|key$|secret|password|^headers?$")
_URL_SECRET = re.compile(r"(?<=://)[^/@]*@|(?<=[?&])[\w-]*(key|token|secret)=[^&]*", re.IGNORECASE)

# The keys of a task's config that word its prompts, and those that mark its answers.
PROMPT_KEYS = (
    *("description", "doc_to_text", "doc_to_choice", "gen_prefix"),
    *("target_delimiter", "fewshot_delimiter", "fewshot_config"),
)
SCORING_KEYS = ("doc_to_target", "filter_list", "metric_list", "process_results", "repeats")

Json = Mapping[str, Any]


class Stamp(Record):
    """Which data and prompt a task ran on, so that `compare` needs no workspace to know it."""

    version: str
    task: str
    labels: tuple[str, ...]
    metric: str
    edition: Edition
    selection: str
    # Whether the selected rows were the demonstrations ("train") or the questions ("test").
    selection_role: Literal["train", "test"]
    k: int
    split_fingerprint: str
    # The ordinary test set, which played the other part.
    test: str
    test_fingerprint: str
    # What the task file asks for, which --num_fewshot overrides.
    default_shots: int
    scores_fingerprint: str | None = None
    # The model's, or UNKNOWN. Earlier releases wrote none.
    model_identity: str | None = None
    # How many prompts lost their start. Only earlier releases ran with any. None: not known.
    cut_prompts: int | None = None
    wording: int = 1
    variants: dict[str, Variant] = {}
    # Whether all questions have the same demonstrations.
    shared_draw: bool = False
    # What the model gives: a likelihood for each label, or for each of the question's own choices;
    # a text that the original task scores; or a text that names a label.
    answers: Literal["labels", "choices", "text", "named"] = "labels"
    # The accuracy of guessing, unless it follows from the number of `labels`.
    chance: float | None = None


@dataclass(frozen=True, eq=False)
class Log:
    """What one `lm_eval` command wrote."""

    path: Path
    results: Json
    # By task.
    configs: Mapping[str, Json]

    @classmethod
    def read(cls, path: Path) -> Self:
        fault = f"{path} is not a whole results file of the harness"
        with explained(fault, RUN_AGAIN), reading(path):
            results = json.loads(path.read_bytes())
            log = cls(path, results, {task: {**own} for task, own in results["configs"].items()})
            # Every later step takes these for granted.
            _ = log.date, log.model_settings, log.stamped, list(map(log.scores, log.groups))
        return log

    @cached_property
    def date(self) -> datetime:
        return datetime.fromtimestamp(self.results.get("date") or self.path.stat().st_mtime, UTC)

    @cached_property
    def stamped(self) -> list[str]:
        """Those of its tasks that are Hard-Bench's."""
        configs = self.configs.items()
        return [task for task, config in configs if STAMP_KEY in (config.get("metadata") or {})]

    @cached_property
    def groups(self) -> dict[str, list[str]]:
        """Each group's tasks, with those of the groups inside it."""
        members = self.results.get("group_subtasks") or {}

        def tasks_of(name: str) -> list[str]:
            if name in self.configs:
                return [name]
            return [task for member in members.get(name, ()) for task in tasks_of(member)]

        groups = (name for name in members if name not in self.configs)
        return {group: list(dict.fromkeys(tasks_of(group))) for group in groups}

    def scores(self, name: str) -> dict[str, float]:
        """The harness's figures for a task or a group, under names such as `acc,none`."""
        return {
            key: value
            for key, value in self.results["results"].get(name, {}).items()
            if "," in key and "_stderr," not in key and isinstance(value, int | float)
        }

    def weighs_by_size(self, group: str, metric: str, sizes: Mapping[str, int]) -> list[bool]:
        """Which kinds of mean over a group's tasks give its score. The log does not name one."""
        score = self.scores(group).get(metric)
        tasks = [task for task in self.groups[group] if metric in self.scores(task)]
        if score is None or not tasks:
            return []
        scores = [self.scores(task)[metric] for task in tasks]
        means = {True: fmean(scores, [sizes[task] for task in tasks]), False: fmean(scores)}
        return [by_size for by_size, mean in means.items() if math.isclose(mean, score)]

    @cached_property
    def model_args(self) -> dict[str, Any]:
        """The arguments that identify the model, without secrets, because records get shared."""
        args = self.results["config"].get("model_args") or {}
        if isinstance(args, str):
            args = dict(item.partition("=")[::2] for item in args.split(",") if item)
        return {
            key: _URL_SECRET.sub("", value) if isinstance(value, str) else value
            for key, value in args.items()
            if key not in _INCIDENTAL_ARGS and not _SECRET_ARG.search(key)
        }

    @cached_property
    def model(self) -> str:
        # For a model with none of these arguments, the file's `model_name` is random.
        names = (self.model_args[key] for key in _NAME_ARGS if key in self.model_args)
        return str(next(names, self.results["config"]["model"]))

    @cached_property
    def model_settings(self) -> dict[str, Any]:
        """What the runs of one command share, whichever the task."""
        config, chat_template = self.results["config"], self.results.get("chat_template")
        found = {
            "backend": config["model"],
            "dtype": str(config.get("model_dtype", "")).removeprefix("torch."),
            **{key: (config.get(key) or "")[:12] for key in ("model_sha", "peft_sha", "delta_sha")},
            "chat_template": chat_template and digest(chat_template),
            "fewshot_as_multiturn": chat_template and self.results.get("fewshot_as_multiturn"),
            "system_instruction": self.results.get("system_instruction"),
        }
        args = {key: value for key, value in self.model_args.items() if value != self.model}
        if found["dtype"]:
            args.pop("dtype", None)
        return {"args": args, **{key: value for key, value in found.items() if value}}

    @property
    def has_commits(self) -> bool:
        """Whether the Hub's commits say which weights the model had."""
        parts = ["model", *(part for part in ("peft", "delta") if part in self.model_args)]
        return all(self.results["config"].get(f"{part}_sha") for part in parts)

    def samples_path(self, task: str) -> Path:
        if time := _TIME.search(self.path.name):
            path = self.path.with_name(f"samples_{task}_{time[1]}.jsonl")
        elif "n-samples" not in self.results:
            args = re.sub("[/=]", "__", self.results["config"]["model_args"])
            path = self.path.with_name(f"{args}_{task}.jsonl")
        else:
            raise HardBenchError(
                f"{self.path} was renamed, so its samples cannot be found. Give it back the name "
                "that lm_eval gave it."
            )
        if path.exists():
            return path
        if self.results.get("task_hashes"):
            raise HardBenchError(
                f"{path} is missing. Copy it there, or run lm_eval again with --log_samples."
            )
        raise HardBenchError(
            f"{self.path} has no answers beside it. Run lm_eval again with --log_samples."
        )

    def samples(self, task: str) -> Iterator[dict[str, Any]]:
        """Each logged question, once for each filter. After the last, checks that none is missing.

        Whichever release wrote it, a sample has its `filter`, and its `arguments` as lists.
        """
        names = [key.split(",", 1) for key in self.scores(task)]
        if not (filters := list(dict.fromkeys(own for name, own in names if name != "bypass"))):
            raise HardBenchError(
                f"{self.path} has no scores for {task}. Run lm_eval again without --predict_only."
            )
        path, hashes = self.samples_path(task), hashlib.sha256()
        seen: Counter[int] = Counter()
        lines: Counter[str] = Counter()
        for sample in _samples_in(path):
            # Before lm-eval 0.4.6, only the order of a question's lines told their filters.
            sample.setdefault("filter", filters[seen[sample["doc_id"]] % len(filters)])
            if isinstance(requests := sample["arguments"], dict):
                sample["arguments"] = [list(request.values()) for request in requests.values()]
            # Earlier releases write a mark that is one of NumPy's booleans as a text.
            for name, _ in names:
                if sample.get(name) in ("True", "False"):
                    sample[name] = sample[name] == "True"
            seen[sample["doc_id"]] += 1
            lines[sample["filter"]] += 1
            for part in ("doc", "prompt", "target"):
                hashes.update(sample.get(f"{part}_hash", "").encode())
            yield sample
        # Some releases miscount the questions that --limit or --samples leaves.
        if hashes.hexdigest() == self.results.get("task_hashes", {}).get(task):
            return
        expected = self.results.get("n-samples", {}).get(task, {}).get("effective", len(seen))
        if len(seen) != expected or any(lines[each] != expected for each in filters):
            fault = "is cut off" if lines.total() < expected * len(filters) else "mixes runs"
            raise HardBenchError(
                f"{path} {fault}: it has {lines.total():,} lines, and {self.path.name} counts "
                f"{expected * len(filters):,}. {RUN_AGAIN}"
            )


def _samples_in(path: Path) -> Iterator[dict[str, Any]]:
    with reading(path), path.open("rb") as file:
        if not _TIME.search(path.name):
            yield from json.load(file)
            return
        for number, line in enumerate(file, 1):
            if line.strip():
                with explained(f"{path} is cut off or damaged at line {number:,}", RUN_AGAIN):
                    sample = json.loads(line)
                yield sample


def is_log(path: Path) -> bool:
    """Whether a path is a folder or a file of the harness, and so no plain table."""
    if not path.is_file() or _TIME.search(path.name):
        return True
    with reading(path), path.open("rb") as file:
        return path.suffix == ".json" and bool(_RESULTS_START.match(file.read(100)))


def results_files(paths: Sequence[Path]) -> list[Path]:
    """The results files in these folders, once each. A samples file stands for its results file."""
    files: dict[Path, Path] = {}
    for path in paths:
        if not path.exists():
            raise HardBenchError(
                f"{path} does not exist. Name the folder that lm_eval had as --output_path."
            )
        found = [path]
        if path.is_dir():
            found = [file for file in sorted(path.rglob("*.json")) if _is_results_file(file)]
            times = {time[1] for file in found if (time := _TIME.search(file.name))}
            for file in sorted(path.rglob("samples_*.jsonl")):
                if (time := _TIME.search(file.name)) and time[1] not in times:
                    warn(f"Left out {file}, since results_{time[1]}.json is not beside it.")
        elif path.suffix == ".jsonl" and (time := _TIME.search(path.name)):
            found = list(filter(_is_results_file, path.parent.glob(f"*_{time[1]}.json")))
            if not found:
                raise HardBenchError(
                    f"{path} does not say which model answered. Put results_{time[1]}.json, which "
                    "lm_eval wrote with it, into the same folder."
                )
        files |= {file.resolve(): file for file in found}
    return list(files.values())


def _is_results_file(path: Path) -> bool:
    if path.name == _UNDATED:
        return any(path.parent.glob("*.jsonl"))
    return bool(_TIME.search(path.name)) and not path.name.startswith(".")


def steady_json(value: Any, **options: Any) -> str:
    """A logged value as JSON that is the same in every run."""
    return _ADDRESS.sub("", json.dumps(value, **options))


def config_digest(parts: list[Any]) -> str:
    return digest(steady_json(parts, sort_keys=True))


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:12]
