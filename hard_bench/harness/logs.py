"""What the harness logs of a task: the stamp that the task adds, and each question's answers."""

import json
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any, Literal

import numpy as np

from hard_bench.errors import HardBenchError
from hard_bench.harness.answers import label_probabilities, named_probabilities
from hard_bench.records.origin import Edition
from hard_bench.records.runs import ORIGINAL, Predictions, Variant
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
RESULTS_NAME = re.compile(r"_(\d{4}-\d\d-\d\dT[\d.-]+)\.json$")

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


def read_samples(results_path: Path, results: Json, name: str, stamp: Stamp) -> Samples:
    """Reads the samples of the task `name`, and checks them against the results' row counts."""
    counts, config = results["n-samples"][name], results["configs"][name]
    time = RESULTS_NAME.search(results_path.name)
    if time is None:
        raise HardBenchError(
            f"{results_path} was renamed, so its samples cannot be found. Give it back the name "
            "that lm_eval gave it."
        )
    if not counts["effective"]:
        raise HardBenchError(
            f"{results_path} has no scored rows. Run lm_eval again without --predict_only."
        )
    path = results_path.with_name(f"samples_{name}_{time[1]}.jsonl")
    if not path.exists():
        raise HardBenchError(
            f"{results_path} has no per-row results beside it, and the gap needs them. "
            "Run lm_eval again with --log_samples."
        )
    with path.open("rb") as lines:
        samples = [_slim(json.loads(line), stamp) for line in lines]
    # A question has a line for each of its task's filters. The first one counts.
    samples = [each for each in samples if each.get("filter") == samples[0].get("filter")]
    different = {sample["facts"]["position"] for sample in samples}
    if not len(samples) == len(different) == counts["effective"]:
        raise HardBenchError(
            f"{path} should hold {counts['effective']} different rows, and has {len(samples)} "
            "lines. Run lm_eval again."
        )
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
    sample["characters"] = len(sample.pop("arguments")["gen_args_0"]["arg_0"])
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
