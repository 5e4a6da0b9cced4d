"""Reads the logs of Hard-Bench's own tasks as runs, and keeps them as run records."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from hard_bench.catalog import TASKS
from hard_bench.errors import HardBenchError, explained
from hard_bench.harness.answers import label_probabilities, named_probabilities
from hard_bench.harness.logs import (
    PROMPT_KEYS,
    QUESTION_KEY,
    RUN_AGAIN,
    SCORING_KEYS,
    STAMP_KEY,
    UNKNOWN,
    VARIANTS_KEY,
    Json,
    Log,
    Stamp,
    config_digest,
    digest,
    results_files,
)
from hard_bench.records.runs import (
    GENERATION,
    HARNESS,
    ORIGINAL,
    SHARED_DRAW,
    Predictions,
    Run,
    RunRecord,
    RunSpec,
    Variant,
    stored_run,
)
from hard_bench.records.versioned import DamagedError
from hard_bench.records.workspace import Workspace
from hard_bench.selection import Selection


@dataclass(frozen=True)
class LoggedGroup:
    """A group of tasks that `regenerate lm_eval:GROUP` made, as one command ran it."""

    name: str
    # The names of its runs.
    runs: tuple[str, ...]
    # Which kinds of mean give its score.
    by_size: list[bool]


@dataclass(frozen=True)
class Collected:
    """The runs found in the harness's output, and what was left out."""

    runs: list[Run]
    # Why each file, or task in a file, was left out.
    skipped: list[str]
    # How many runs gave way to another with the same settings and seed.
    repeats: int
    groups: list[LoggedGroup]
    # Whether the logs also have tasks that are not Hard-Bench's.
    has_others: bool


@dataclass(frozen=True)
class Samples:
    """A model's answers to one task's questions."""

    # The questions' places in the harness's order.
    positions: list[int]
    # By variant, each in the order of `row`.
    predictions: dict[str, Predictions]
    # The mean length of a prompt.
    prompt_characters: float
    # Of written answers that the original task scores: its metric and filter.
    scored_by: str | None = None


def collect(paths: Sequence[Path]) -> Collected:
    """The newest run of each spec in the files and folders. Refuses a mix of editions or splits."""
    found: list[tuple[Path, Run]] = []
    skipped: list[str] = []
    groups: list[LoggedGroup] = []
    has_others = False
    for path in results_files(paths):
        with _noting_faults(skipped):
            log = Log.read(path)
            has_others |= len(log.configs) > len(log.stamped)
            for name in log.stamped:
                fault = f"The results of {name} in {path} are damaged"
                with _noting_faults(skipped), explained(fault, RUN_AGAIN):
                    found.append((path, _read_run(log, name)))
            groups += _groups(log, [run for own, run in found if own == path])
    skipped = list(dict.fromkeys(skipped))
    if skipped and not found:
        raise HardBenchError("\n".join(skipped))
    _refuse_mixing(found)
    kept: dict[str, Run] = {}
    for run in sorted((run for _, run in found), key=lambda run: run.record.date):
        name = run.record.spec.name
        kept[name] = _preferred(kept[name], run) if name in kept else run
    return Collected(list(kept.values()), skipped, len(found) - len(kept), groups, has_others)


def store(runs: Iterable[Run], workspace: Workspace) -> int:
    """Writes the runs that are new, or newer than their stored copy. Returns how many."""
    with workspace.lock():
        fresh = [run for run in runs if not _is_stored(run, workspace)]
        for run in fresh:
            run.write(workspace.runs_dir)
    return len(fresh)


def _groups(log: Log, runs: Sequence[Run]) -> Iterator[LoggedGroup]:
    """Those that have a score. The built-in tasks' means are made from any commands' runs."""
    specs = {run.record.details["harness_task"]: run.spec for run in runs}
    for group, tasks in log.groups.items():
        own = [specs[task] for task in tasks if task in specs and specs[task].task not in TASKS]
        if len(own) < len(tasks) or len({spec.selection for spec in own}) != 1:
            continue
        sizes = {task: log.results["n-samples"][task]["effective"] for task in tasks}
        if kinds := log.weighs_by_size(group, next(iter(log.scores(group)), ""), sizes):
            name = group.rpartition("::")[2].removeprefix("hardbench_")
            names = tuple(spec.name for spec in own)
            yield LoggedGroup(name.removesuffix(f"_{own[0].selection}"), names, kinds)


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
def _noting_faults(skipped: list[str]) -> Iterator[None]:
    """Ends the block at a file that cannot be read, and adds the reason to `skipped`."""
    try:
        yield
    except HardBenchError as error:
        skipped.append(str(error))


def _read_run(log: Log, name: str) -> Run:
    results, config = log.results, log.configs[name]
    stamp = Stamp.parse(json.dumps(config["metadata"][STAMP_KEY]), log.path)
    samples = _read_samples(log, name, stamp)
    test = stamp.test if stamp.selection_role == "train" else "train"
    predictions = {(test, variant): part for variant, part in samples.predictions.items()}
    prompt = [config.get(key) for key in PROMPT_KEYS]
    # With no template, only the number tells the wordings apart.
    if not config.get("doc_to_text") and stamp.wording > 1:
        prompt.append(stamp.wording)
    spec = RunSpec(
        method=HARNESS.name,
        model=log.model,
        model_identity=_model_identity(log, stamp),
        task=stamp.task,
        edition=stamp.edition,
        selection=stamp.selection,
        selection_role=stamp.selection_role,
        k=stamp.k,
        split_fingerprint=stamp.split_fingerprint,
        tests={stamp.test: stamp.test_fingerprint},
        seed=results["config"]["fewshot_seed"],
        settings={
            "model": log.model_settings,
            "task_version": config["metadata"].get("version"),
            "prompt": config_digest(prompt),
            "num_fewshot": config["num_fewshot"],
            "questions": digest(samples.positions),
            **_further_settings(config, stamp, samples),
        },
    )
    given = results["config"].get("gen_kwargs")
    record = RunRecord(
        spec=spec,
        labels=stamp.labels,
        metric=stamp.metric,
        choice_chance=stamp.chance,
        date=log.date,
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
        GENERATION: writes and digest(sorted((config.get("generation_kwargs") or {}).items())),
        "scored_by": samples.scored_by,
    }
    if samples.scored_by and stamp.model_identity:
        found["scoring"] = config_digest([config.get(key) for key in SCORING_KEYS])
    return {key: value for key, value in found.items() if value}


def _model_identity(log: Log, stamp: Stamp) -> str | None:
    """The weights' identity. Unknown weights get one that only the runs of their command share.

    It is None for an earlier release's results if the Hub's commits are among the model's settings.
    """
    if stamp.model_identity not in (None, UNKNOWN):
        return stamp.model_identity
    if stamp.model_identity is None and log.has_commits:
        return None
    return f"command:{log.date.isoformat()}"


def _read_samples(log: Log, name: str, stamp: Stamp) -> Samples:
    results, config = log.results, log.configs[name]
    samples = [_slim(sample, stamp) for sample in log.samples(name)]
    # A question has a line for each of its task's filters. The first one counts.
    samples = [each for each in samples if each["filter"] == samples[0]["filter"]]
    metric = _right_or_wrong(samples, results, name) if stamp.answers == "text" else None
    # A question that has no right answer is in no test set of ours.
    samples = [sample for sample in samples if sample["facts"]["row"] is not None]
    found = defaultdict(list)
    for sample in sorted(samples, key=lambda sample: int(sample["facts"]["row"])):
        label, answers = _answers(sample, stamp, config, metric)
        for variant, probabilities in answers.items():
            found[variant].append((int(sample["facts"]["row"]), label, probabilities))
    return Samples(
        positions=sorted(int(sample["doc_id"]) for sample in samples),
        predictions={
            variant: Predictions(*map(np.array, zip(*rows, strict=True)))
            for variant, rows in found.items()
        },
        prompt_characters=fmean(sample["characters"] for sample in samples),
        scored_by=metric and f"{metric},{samples[0]['filter']}",
    )


def _slim(sample: dict[str, Any], stamp: Stamp) -> Json:
    """A logged question with its prompt's length in place of the prompts, which are large.

    Its `facts` have its row, its place among the questions, and its label.
    """
    sample["characters"] = len(sample.pop("arguments")[0][0])
    doc = sample.pop("doc")
    is_theirs = stamp.answers in ("choices", "text")
    sample["facts"] = doc[QUESTION_KEY] if is_theirs else {**doc, "position": doc["row"]}
    return sample


def _right_or_wrong(samples: Sequence[Json], results: Json, name: str) -> str:
    """The task's first metric that marks every answer as right (1) or wrong (0)."""
    rises = results["higher_is_better"][name]
    for metric in samples[0]["metrics"]:
        if rises.get(metric) is not False and all(sample[metric] in (0, 1) for sample in samples):
            return metric
    raise HardBenchError(
        f"None of {name}'s metrics ({', '.join(samples[0]['metrics'])}) marks each answer as right "
        "(1) or wrong (0), and the gap needs that. Read its scores in lm_eval's own table."
    )


def _answers(
    sample: Json, stamp: Stamp, config: Json, metric: str | None
) -> tuple[int, dict[str, list[float]]]:
    """A question's label, and each variant's probabilities. A written answer has 1 and 0."""
    facts, responses = sample["facts"], sample["filtered_resps"]
    if metric:
        return 0, {ORIGINAL: [float(sample[metric]), 1.0 - sample[metric]]}
    label, classes = facts["label"], len(stamp.labels)
    if label not in range(classes):
        raise ValueError(f"the answers do not fit {classes} labels")
    if stamp.answers == "named":
        return label, {ORIGINAL: named_probabilities(responses[0], config["doc_to_choice"])}
    scores = [float(response[0]) for response in responses]
    if stamp.answers == "choices":
        # Mutual information adds requests that have no context.
        own = label_probabilities([scores[choice] for choice in range(facts["choices"])])
        return label, {ORIGINAL: own + [0.0] * (classes - len(own))}
    changed = [form["name"] for form in facts[VARIANTS_KEY]] if stamp.variants else []
    if not set(changed) <= set(stamp.variants):
        raise ValueError("a question has a variant that the task did not ask")
    if len(scores) != classes * (1 + len(changed)):
        raise ValueError(f"the answers do not fit {classes} labels")
    return int(label), {
        variant: label_probabilities(scores[place * classes : (place + 1) * classes])
        for place, variant in enumerate([ORIGINAL, *changed])
    }
