"""Reads the harness's output folders as runs, and keeps them as run records."""

import hashlib
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from hard_bench.errors import HardBenchError, first_line
from hard_bench.harness.logs import (
    RESULTS_NAME,
    STAMP_KEY,
    UNKNOWN,
    Json,
    Samples,
    Stamp,
    read_samples,
)
from hard_bench.harness.registration import lm_eval_command
from hard_bench.records.runs import (
    GENERATION,
    HARNESS,
    SHARED_DRAW,
    Run,
    RunRecord,
    RunSpec,
    Variant,
    stored_run,
)
from hard_bench.records.versioned import DamagedError
from hard_bench.records.workspace import Workspace
from hard_bench.selection import Selection

# What reading a file of another shape raises.
_MALFORMED = (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError)

_NAME_ARGS = ("peft", "delta", "pretrained", "model", "path", "engine")
# Model arguments that say where or how fast it ran, and so leave the model the same.
_INCIDENTAL_ARGS = {
    *("batch_size", "max_batch_size", "device", "device_map", "parallelize", "cache_dir"),
    *("trust_remote_code", "gpu_memory_utilization", "tensor_parallel_size", "data_parallel_size"),
    *("num_concurrent", "max_retries", "timeout"),
}
_SECRET_ARG = re.compile(r"^(hf_|(use_)?auth_|access_|api_)?token$|key$|secret|password|^headers?$")
_URL_SECRET = re.compile(r"(?<=://)[^/@]*@|(?<=[?&])[\w-]*(key|token|secret)=[^&]*", re.IGNORECASE)
_PROMPT_KEYS = (
    *("description", "doc_to_text", "doc_to_choice", "gen_prefix"),
    *("target_delimiter", "fewshot_delimiter", "fewshot_config"),
)
_SCORING_KEYS = ("doc_to_target", "filter_list", "metric_list", "process_results", "repeats")


@dataclass(frozen=True)
class Collected:
    """The runs found in the harness's output, and what was left out."""

    runs: list[Run]
    # Why each file, or task in a file, was left out.
    skipped: list[str]
    # How many runs gave way to another with the same settings and seed.
    repeats: int


def collect(paths: Sequence[Path], workspace: Workspace | None = None) -> Collected:
    """The newest run of each spec in the files and folders. Refuses a mix of editions or splits.

    `workspace` is only for the command that is suggested when there are no results.
    """
    found: list[tuple[Path, Run]] = []
    skipped: list[str] = []
    for path in _results_files(paths):
        with _noting_faults(skipped, f"{path} is not a whole results file of the harness"):
            results = json.loads(path.read_bytes())
            for name, config in results["configs"].items():
                if STAMP_KEY in config.get("metadata", {}):
                    with _noting_faults(skipped, f"The results of {name} in {path} are damaged"):
                        found.append((path, _read_run(path, results, name)))
    skipped = list(dict.fromkeys(skipped))
    if not found:
        flags = "--model hf --model_args pretrained=distilgpt2 --log_samples --output_path results"
        tasks = ["hardbench_sst2", "hardbench_sst2_random"]
        example = lm_eval_command(tasks, *flags.split(), workspace=workspace)
        raise HardBenchError(
            "\n".join(skipped)
            or f"There are no results of Hard-Bench tasks in {', '.join(map(str, paths))}. Make "
            f"some with: {example}"
        )
    _refuse_mixing(found)
    kept: dict[str, Run] = {}
    for run in sorted((run for _, run in found), key=lambda run: run.record.date):
        name = run.record.spec.name
        kept[name] = _preferred(kept[name], run) if name in kept else run
    return Collected(list(kept.values()), skipped, repeats=len(found) - len(kept))


def store(runs: Iterable[Run], workspace: Workspace) -> int:
    """Writes the runs that are new, or newer than their stored copy. Returns how many."""
    with workspace.lock():
        fresh = [run for run in runs if not _is_stored(run, workspace)]
        for run in fresh:
            run.write(workspace.runs_dir)
    return len(fresh)


def _is_stored(run: Run, workspace: Workspace) -> bool:
    def stored(spec: RunSpec) -> Run | None:
        try:
            return stored_run(workspace.runs_dir, spec)
        except DamagedError:
            return None

    # An earlier release stored the same results with no identity.
    earlier = stored(run.spec.model_copy(update={"model_identity": None}))
    if earlier and earlier.record.date == run.record.date:
        return True
    same = stored(run.spec)
    return same is not None and _preferred(run, same) is same


def _preferred(first: Run, second: Run) -> Run:
    """The later run of one spec, unless only the earlier one has perturbed questions too."""
    return max(second, first, key=lambda run: (bool(run.record.variants), run.record.date))


def _results_files(paths: Sequence[Path]) -> list[Path]:
    files: dict[Path, Path] = {}
    for path in paths:
        if not path.exists():
            raise HardBenchError(
                f"{path} does not exist. Name the folder that lm_eval had as --output_path."
            )
        inside = (
            file
            for file in sorted(path.rglob("*.json"))
            if RESULTS_NAME.search(file.name) and not file.name.startswith(".")
        )
        files |= {file.resolve(): file for file in (inside if path.is_dir() else [path])}
    return list(files.values())


def _refuse_mixing(found: Sequence[tuple[Path, Run]]) -> None:
    first: dict[tuple[str, str], tuple[object, Path]] = {}
    for path, run in found:
        spec = run.record.spec
        facts: dict[str, object] = {
            "edition": spec.edition,
            "k": spec.k,
            f"{spec.selection} split": spec.split_fingerprint,
            **{f"{test} set": fingerprint for test, fingerprint in spec.tests.items()},
        }
        # The random control does not depend on them.
        scores = run.record.details["scores_fingerprint"]
        if scores and not Selection.of_run(spec).is_control:
            facts["scores"] = scores
        for fact, value in facts.items():
            expected, other = first.setdefault((spec.task, fact), (value, path))
            if value != expected:
                raise HardBenchError(
                    f"These results for {spec.task} differ in their {fact}, so they are not "
                    f"comparable:\n  {expected} in {other}\n  {value} in {path}\n"
                    "Compare them in separate calls, or run one of them again."
                )


@contextmanager
def _noting_faults(skipped: list[str], fault: str) -> Iterator[None]:
    """Ends the block at a file that cannot be read, and adds the reason to `skipped`."""
    try:
        yield
    except HardBenchError as error:
        skipped.append(str(error))
    except OSError as error:
        skipped.append(f"Cannot read {error.filename}: {error.strerror}.")
    except _MALFORMED as error:
        skipped.append(f"{fault} ({type(error).__name__}: {first_line(error)}). Run lm_eval again.")


def _read_run(path: Path, results: Json, name: str) -> Run:
    """The run of the task `name` in the results that were read from `path`."""
    config = results["configs"][name]
    stamp = Stamp.parse(json.dumps(config["metadata"][STAMP_KEY]), path)
    samples = read_samples(path, results, name, stamp)
    test = stamp.test if stamp.selection_role == "train" else "train"
    predictions = {(test, variant): part for variant, part in samples.predictions.items()}
    date = datetime.fromtimestamp(results["date"], UTC)
    prompt = [config.get(key) for key in _PROMPT_KEYS]
    # With no template, only the number tells the wordings apart.
    if not config.get("doc_to_text") and stamp.wording > 1:
        prompt.append(stamp.wording)
    spec = RunSpec(
        method=HARNESS.name,
        model=_model_name(results),
        model_identity=_model_identity(results, stamp, date),
        task=stamp.task,
        edition=stamp.edition,
        selection=stamp.selection,
        selection_role=stamp.selection_role,
        k=stamp.k,
        split_fingerprint=stamp.split_fingerprint,
        tests={stamp.test: stamp.test_fingerprint},
        seed=results["config"]["fewshot_seed"],
        settings={
            "model": _model_settings(results),
            "task_version": config["metadata"].get("version"),
            "prompt": _config_digest(prompt),
            "num_fewshot": config["num_fewshot"],
            "questions": _digest(samples.positions),
            **_further_settings(config, stamp, samples),
        },
    )
    given = results["config"].get("gen_kwargs")
    record = RunRecord(
        spec=spec,
        labels=stamp.labels,
        metric=stamp.metric,
        choice_chance=stamp.chance,
        date=date,
        versions={
            "hard-bench": stamp.version,
            "lm-eval": str(results.get("lm_eval_version")),
            "transformers": str(results.get("transformers_version")),
        },
        variants={
            variant: Variant.counted(variant, each.kind, each.version, predictions)
            for variant, each in stamp.variants.items()
        },
        details={
            "harness_task": name,
            "scores_fingerprint": stamp.scores_fingerprint,
            "limit": results["config"]["limit"],
            "all_rows": results["n-samples"][name]["original"],
            "default_shots": stamp.default_shots,
            "cut_prompts": stamp.cut_prompts,
            "parameters": results["config"].get("model_num_parameters"),
            "wording": stamp.wording,
            "prompt_characters": samples.prompt_characters,
            **({"gen_kwargs": given} if given and GENERATION in spec.settings else {}),
        },
    )
    return Run(record, predictions)


def _further_settings(config: Json, stamp: Stamp, samples: Samples) -> dict[str, Any]:
    """The settings that only some runs have. Those of the others stay as they were stored."""
    writes = stamp.answers in ("text", "named")
    found = {
        SHARED_DRAW: stamp.shared_draw,
        GENERATION: writes and _digest(sorted((config.get("generation_kwargs") or {}).items())),
        "scored_by": samples.scored_by,
    }
    if samples.scored_by and stamp.model_identity:
        found["scoring"] = _config_digest([config.get(key) for key in _SCORING_KEYS])
    return {key: value for key, value in found.items() if value}


def _model_identity(results: Json, stamp: Stamp, date: datetime) -> str | None:
    """The weights' identity. Unknown weights get one that only the runs of their command share.

    It is None for an earlier release's results if the Hub's commits are among the model's settings.
    """
    if stamp.model_identity not in (None, UNKNOWN):
        return stamp.model_identity
    parts = ["model", *(part for part in ("peft", "delta") if part in _model_args(results))]
    if stamp.model_identity is None and all(results["config"].get(f"{p}_sha") for p in parts):
        return None
    return f"command:{date.isoformat()}"


def _model_args(results: Json) -> dict[str, Any]:
    """The arguments that identify the model. Secrets are removed, because records get shared."""
    args = results["config"]["model_args"] or {}
    if isinstance(args, str):
        args = dict(item.partition("=")[::2] for item in args.split(","))
    return {
        key: _URL_SECRET.sub("", value) if isinstance(value, str) else value
        for key, value in args.items()
        if key not in _INCIDENTAL_ARGS and not _SECRET_ARG.search(key)
    }


def _model_name(results: Json) -> str:
    # For a model with none of these arguments, the file's `model_name` is random.
    args = _model_args(results)
    return str(next((args[key] for key in _NAME_ARGS if key in args), results["config"]["model"]))


def _model_settings(results: Json) -> dict[str, Any]:
    """What the runs of one command share, whichever the task."""
    config, name = results["config"], _model_name(results)
    chat_template = results.get("chat_template")
    found = {
        "backend": config["model"],
        "dtype": str(config.get("model_dtype", "")).removeprefix("torch."),
        **{key: config.get(key, "")[:12] for key in ("model_sha", "peft_sha", "delta_sha")},
        "chat_template": chat_template and _digest(chat_template),
        "fewshot_as_multiturn": chat_template and results.get("fewshot_as_multiturn"),
        "system_instruction": results.get("system_instruction"),
    }
    args = {key: value for key, value in _model_args(results).items() if value != name}
    if found["dtype"]:
        args.pop("dtype", None)
    return {"args": args, **{key: value for key, value in found.items() if value}}


def _config_digest(parts: list[Any]) -> str:
    # A nested function is saved with its address in memory.
    text = json.dumps(parts, sort_keys=True)
    return _digest(re.sub(r" at 0x[0-9a-f]+", "", text))


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:12]
