"""Runs each command on each task kind, on the CPU and on the second device.

    python tests/device_commands.py FOLDER [KIND...]

Each device gets a fork of this process, which writes its outcomes to FOLDER/<device>.pickle, and
prints the errors.
"""

import io
import json
import multiprocessing
import os
import pickle
import sys
import traceback
import warnings
from contextlib import nullcontext, redirect_stdout
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import language_tasks
import numpy as np
import planted
import second_device
import torch
from simulated_runs import stored_runs
from standins import standin_task
from tiny_models import image_model, text_model

import hard_bench
from hard_bench.catalog import TASKS
from hard_bench.cli import application
from hard_bench.errors import HardBenchWarning
from hard_bench.kinds import KINDS
from hard_bench.models.loading import load_classifier
from hard_bench.profiling import language_model
from hard_bench.records.profiles import Profile, profile_paths
from hard_bench.records.rounds import stored_rounds
from hard_bench.records.scores import Scores
from hard_bench.records.workspace import Workspace
from hard_bench.regenerate import plan, predictor
from hard_bench.rounds.pick import label_probabilities
from hard_bench.scoring import batch
from hard_bench.sources import open_source
from hard_bench.training import batches

# Batches are so small that every loop over them has at least this many.
FEWEST_BATCHES = 8
_TOKENS_PER_BATCH = 64


@dataclass(frozen=True)
class Case:
    """A task of one kind, and functions that make models for it in a folder."""

    task: str
    # Without dropout, whose random numbers differ from device to device.
    model: object
    # These are only scored.
    other_models: tuple = ()
    train_flags: tuple = ()
    regenerate_flags: tuple = ("--epochs", 3, "--score", "mine.py:top")
    # The rows of the file that a task of a user's own is made from.
    rows: list | None = None


CASES = {
    "text": Case(
        "sst2",
        partial(text_model, dropout=0),
        (partial(text_model, kind="gpt2"), partial(text_model, kind="t5")),
    ),
    "image": Case("cifar10", lambda _: "ffn", (image_model,), ("--mix", "mixup")),
    "multiple-choice": Case(
        "quiz",
        language_tasks.language_model,
        rows=[
            {"question": row["prompt"], "choices": row["options"], "answer": row["label"]}
            for row in language_tasks.questions(40)
        ],
        train_flags=("--shots", 16),
    ),
    "completion": Case(
        "answers",
        language_tasks.language_model,
        rows=[
            {"prompt": row["prompt"], "completion": " ".join(["", *row["options"]])}
            for row in language_tasks.questions(40)
        ],
        regenerate_flags=("--lora",),
        train_flags=("--shots", 16, "--method", "lora"),
    ),
}


@dataclass
class Outcome:
    figures: dict = field(default_factory=dict)
    error: str | None = None
    passes: int = 0
    runs_of_waits: dict = field(default_factory=dict)


def command(*words):
    """Runs `hard-bench`, and returns what it prints to stdout."""
    with redirect_stdout(io.StringIO()) as output:
        application()(list(map(str, words)), standalone_mode=False)
    return output.getvalue()


def regenerate(case, workspace, device):
    flags = ("--predictor", case.model("model"), "--batch-size", 8, "--learning-rate", 1e-4)
    # NumPy's float64, which the device cannot take as it is.
    Path("mine.py").write_text("def top(logits, _): return logits.amax(1).cpu().double().numpy()\n")
    source = language_tasks.write_rows(f"{case.task}.jsonl", case.rows) if case.rows else case.task
    command("regenerate", source, *flags, *case.regenerate_flags)
    scores = Scores.read(workspace.scores_path(case.task, "local"))
    return {name: scores.values(name) for name in scores.names}


def train(case, workspace, device):
    flags = ("--model", case.model("model"), "--seeds", 1, "--splits", "random", *case.train_flags)
    command("train", case.task, *flags, "--epochs", 2, "--batch-size", 2, "--save-model")
    (run,) = (each for each in stored_runs(workspace.runs_dir) if each.spec.learns)
    figures = {name: part.probabilities for name, part in run.predictions.items()}
    return {**figures, "epoch_loss": run.record.details["epoch_loss"]}


def score(case, workspace, device):
    source, figures = open_source(TASKS[case.task]), {}
    for number, make in enumerate((case.model, *case.other_models)):
        model = load_classifier(make(f"model-{number}"), source.task, seed=0)
        inputs = model.encode(source.train).batch(np.arange(3 * FEWEST_BATCHES))
        rows = [
            {**{name: x[row] for name, x in inputs.items()}, "label": source.labels[row]}
            for row in range(3 * FEWEST_BATCHES)
        ]
        scores = hard_bench.score(model.to(device), rows, batch_size=3)
        figures |= {f"{name} of model {number}": values for name, values in scores.items()}
    return figures


def rounds(case, workspace, device):
    flags = ("--model", case.model("model"), "--rounds", 1, "--seeds", 1, "--epochs", 1)
    command("rounds", case.task, *flags, "--batch-size", 2)
    record = stored_rounds(workspace, case.task)
    rows = np.concatenate([sorted(each.rows) for each in record.rounds])
    return {"rows": rows, "probabilities": label_probabilities(workspace, record)}


def profile(case, workspace, device):
    """A kind whose rows no language model can be shown has no task for this."""
    Path("profiled").mkdir()
    flags = ("--tasks", f"hardbench_{case.task}", *planted.plant(Path("profiled")).flags)
    printed = command("profile", *flags, "--random-masks", 1, "--held-out", 4, "--json")
    assert json.loads(printed)
    (stored,) = map(Profile.read, profile_paths(workspace))
    (task,) = stored.tasks
    held_out = {f"{name}, held out": rows.masked[name] for name, rows in stored.held_out.items()}
    return {"no mask": task.original, **task.most, **held_out, "overlap": stored.overlap}


def commands_for(kind):
    """The commands that take a task of this kind, in an order that works."""
    if not KINDS[kind].has_classes:
        return regenerate, train
    profiles = (profile,) if KINDS[kind].can_be_prompted else ()
    return (regenerate, train, score, rounds, *profiles)


def _run_all(folder, kinds, device_name):
    device = second_device.SecondDevice() if device_name == second_device.NAME else None
    _aim_at(device_name)
    # The scorer answers a fault of its own with a warning, and goes on row by row.
    warnings.simplefilter("error", HardBenchWarning)
    # These are about the made-up rows, and the lack of a Hub.
    warnings.filterwarnings("ignore", ".*(No row is a suspect|the suspects come from pixels)")
    outcomes = {}
    for kind in kinds:
        home, case = folder / device_name / kind, CASES[kind]
        (home / "mirror").mkdir(parents=True)
        os.chdir(home)
        os.environ["HARD_BENCH_DATA"] = str(home / "mirror")
        if not case.rows:
            TASKS[case.task] = standin_task(case.task, home / "mirror", test_rows=64)
        for step in commands_for(kind):
            work = partial(step, case, Workspace(home / "hard-bench"), device_name)
            outcomes[kind, step.__name__] = _outcome(work, device)
    (folder / f"{device_name}.pickle").write_bytes(
        pickle.dumps({key: vars(outcome) for key, outcome in outcomes.items()})
    )


def _outcome(work, device):
    outcome = Outcome()
    if device:
        device.forget()
    try:
        with device or nullcontext():
            outcome.figures = work()
    except Exception:
        outcome.error = traceback.format_exc()
        print(outcome.error, file=sys.stderr)
    if device:
        outcome.passes, outcome.runs_of_waits = device.passes, device.longest_runs_of_waits()
    return outcome


def _aim_at(device_name):
    """Has the commands work on that device, in small batches, and time even a short run."""
    os.environ["ACCELERATE_TORCH_DEVICE"] = device_name
    batches._QUEUE_COPIES.add(second_device.NAME)
    batch._WITHOUT_FLOAT64.add(second_device.NAME)
    batches._TOKENS_PER_BATCH[device_name] = _TOKENS_PER_BATCH
    budget, load = predictor.token_budget, language_model.HFLM
    predictor.token_budget = lambda *arguments: min(budget(*arguments), _TOKENS_PER_BATCH)
    plan.LEAST_WORK_TO_TIME, plan._MOST_TIMED_STEPS = 0, 2

    def load_there(*arguments, **options):
        # The harness knows devices by name.
        lm = load(*arguments, **options)
        lm._device = torch.device(device_name)
        lm.model.to(lm.device)
        return lm

    language_model.HFLM = load_there


if __name__ == "__main__":
    # What the commands import later is imported once, here, for both forks.
    import torch._dynamo
    import transformers.models.bert.modeling_bert  # noqa: F401

    import hard_bench.profiling.run
    import hard_bench.rounds.run

    for name in ("cpu", second_device.NAME):
        arguments = Path(sys.argv[1]).absolute(), sys.argv[2:] or CASES, name
        fork = multiprocessing.get_context("fork").Process(target=_run_all, args=arguments)
        fork.start()
        fork.join()
        if fork.exitcode:
            sys.exit(f"The run on {name} ended with {fork.exitcode}")
