"""The commands that would measure what the report lacks."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from hard_bench.experiments.results import Commands
from hard_bench.harness.registration import lm_eval_command
from hard_bench.results.frame import Comparison
from hard_bench.results.methods import without_hash
from hard_bench.results.tables import Json
from hard_bench.selection import HARDEST, RANDOM, Selection

_TRAIN_FLAGS = (
    "epochs",
    "batch_size",
    "learning_rate",
    "max_length",
    "mix",
    "precision",
    "lora_rank",
)
_TESTED_ON = Selection("randomtest"), Selection("hardtest")
USUAL_SEEDS = 3
UNKNOWN_FOLDER = "PATH/TO/"
_HARNESS_SEED = 1234
_RESULTS = "results"


@dataclass(frozen=True)
class Further:
    """What is to be added to some runs. With nothing set, that is only a missing side."""

    shots: Sequence[int] = ()
    # The least number of seeds to have.
    seeds: int = 1
    perturb: bool = False
    wording: int | None = None


@dataclass(frozen=True)
class ReportCommands(Commands):
    """Also writes the commands that repeat a report, or its runs."""

    # The tasks and options that the report was given, which a suggested `report` must keep.
    arguments: tuple[str, ...] = ()

    def report(self, *words: object) -> str:
        """The command that made this report, with further options."""
        return self.plain("report", *self.arguments, *words)

    def export(self) -> str:
        return self.report("--export", "hard-bench-export")

    def baseline(self, first: Comparison) -> str | None:
        """The command that runs a baseline on a method's splits, if they have labels."""
        setting = first.setting
        is_trained = setting.has_training_rows and first.method.learns and not setting.is_prompted
        if not (is_trained and setting.scoring.active and setting.chance):
            return None
        method = ["--method", "majority"]
        if first.method.facts.get("pretrained") and first.method.is_fine_tuned:
            method = ["--model", _model(first.method.model), "--method", "probe"]
        splits = ["--splits", ",".join(each.title for each in first.runs)]
        return self.plain("train", setting.task, *method, *splits, "--shots", setting.shots)

    def again(self, comparison: Comparison, further: Further) -> str | None:
        """The command that repeats these runs with something added. None for a user's method."""
        setting, selections = comparison.setting, list(comparison.runs)
        for side in (RANDOM, HARDEST) if setting.is_paired else _TESTED_ON:
            if not any(each.is_control == side.is_control for each in selections):
                selections.append(side)
        if comparison.method.kind.flag:
            steps = [self.plain(*_train(comparison, selections, further))]
        elif comparison.method.is_prompted:
            tasks = [_harness_task(comparison, each) for each in selections]
            steps = []
            for shots in further.shots or [setting.shots or 0]:
                for seed in _harness_seeds(comparison, further.seeds):
                    flags = _flags(comparison, shots, seed, further)
                    steps.append(lm_eval_command(tasks, *flags, workspace=self.workspace))
            steps.append(self.plain("compare", _RESULTS))
        else:
            return None
        if not (setting.scoring.active or setting.scoring.aside):
            steps.insert(0, self.plain("build", setting.task, "--edition", setting.scoring.edition))
        return " && ".join(steps)


def _train(comparison: Comparison, selections: list[Selection], further: Further) -> list[object]:
    setting, method, facts = comparison.setting, comparison.method, comparison.method.facts
    splits = ",".join(each.title for each in selections if setting.is_paired or not each.is_control)
    # Random runs alone may be a hundred `--samplings`, which no hard split needs to match.
    hard = [run.seed for s, runs in comparison.runs.items() if s != RANDOM for run in runs]
    held = 1 + max(hard) if hard else min(len(comparison.records), USUAL_SEEDS)
    shots = ",".join(map(str, further.shots or [setting.shots or 0]))
    words: list[object] = ["train", setting.task]
    words += ["--model", _model(method.model)] if method.kind.has_model else []
    words += [] if method.is_fine_tuned else ["--method", method.kind.flag]
    words += ["--splits", splits, "--shots", shots, "--seeds", max(held, further.seeds)]
    for name in _TRAIN_FLAGS:
        if facts.get(name) is not None:
            words += [f"--{name.replace('_', '-')}", facts[name]]
    if "pretrained" in facts:
        words.append("--pretrained" if facts["pretrained"] else "--no-pretrained")
    if setting.scoring.aside:
        words += ["--predictor", _model(str(setting.scoring.predictor))]
    return [*words, "--perturb"] if further.perturb else words


def _model(label: str) -> str:
    """A record names a folder without its path, so only one that lies here can be found."""
    name = without_hash(label)
    if name == label:
        return label
    return f"./{name}" if Path(name).is_dir() else f"{UNKNOWN_FOLDER}{name}"


def _harness_seeds(comparison: Comparison, wanted: int) -> Sequence[int]:
    """The seed that was run, or if more are wanted, new ones. Each takes a command."""
    held = [run.seed for runs in comparison.runs.values() for run in runs]
    if wanted == 1:
        return held[:1]
    # Where each question has its own draw, one more is enough.
    more = wanted - 1 if comparison.method.varies_with_seed else 1
    return range(max(held) + 1, max(held) + 1 + more)


def _flags(comparison: Comparison, shots: int, seed: int, further: Further) -> list[object]:
    record, setting = comparison.records[0], comparison.setting
    facts: Json = {**record.details, **record.spec.settings}
    model = facts.get("model", {})
    words: list[object] = ["--model", model.get("backend", "hf")]
    if args := _model_args(comparison.method.model, model):
        words += ["--model_args", ",".join(f"{key}={value}" for key, value in args.items())]
    words += ["--num_fewshot", shots]
    if setting.limit:
        words += ["--limit", f"{setting.limit:.10g}"]
    if seed != _HARNESS_SEED:
        words += ["--seed", seed]
    if model.get("chat_template"):
        words.append("--apply_chat_template")
        words += [] if model.get("fewshot_as_multiturn") else ["--fewshot_as_multiturn", "false"]
    if model.get("system_instruction"):
        words += ["--system_instruction", model["system_instruction"]]
    if facts.get("gen_kwargs"):
        words += ["--gen_kwargs", json.dumps(facts["gen_kwargs"])]
    known_by, weights = comparison.method.weights
    wording = further.wording or setting.wording
    metadata = {
        "perturb": further.perturb and "true",
        "wording": wording > 1 and wording,
        "shared_draw": not record.spec.draws_per_row and "true",
        "model_identity": known_by == "named" and weights,
    }
    if pairs := [f"{key}={value}" for key, value in metadata.items() if value]:
        words += ["--metadata", ",".join(pairs)]
    return [*words, "--log_samples", "--output_path", _RESULTS]


def _model_args(name: str, model: Json) -> Json:
    """Rebuilds `--model_args` from a stored run.

    A record keeps the model's name apart from its other arguments, and not which one it was.
    """
    backend, args = model.get("backend", "hf"), model.get("args", {})
    key = "pretrained" if backend.startswith(("hf", "vllm")) else "model"
    if "pretrained" in args:
        # That is the base model, so the name is an adapter's.
        key = "delta" if "delta_sha" in model and "delta" not in args else "peft"
    named = {} if name == backend else {key: name}
    return named | args | ({"dtype": model["dtype"]} if "dtype" in model else {})


def _harness_task(comparison: Comparison, selection: Selection) -> str:
    for run in comparison.runs.get(selection, []):
        if run.record and (name := run.record.details.get("harness_task")):
            return str(name)
    stem, test = f"hardbench_{comparison.setting.task}", comparison.setting.test
    stem += "_mismatched" if test.endswith("mismatched") else ""
    return stem if selection.is_default else f"{stem}_{selection}"
