"""`hard-bench train` and `rounds`, which both train models on a task's rows."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from hard_bench.cli import options
from hard_bench.cli.options import HOME, JSON, MODEL_HELP, choice, count, option, several, switch
from hard_bench.cli.output import print_json
from hard_bench.errors import HardBenchError
from hard_bench.progress import counted, say

if TYPE_CHECKING:
    from hard_bench.records.runs import MethodKind


@dataclass(frozen=True)
class MethodFlags(options.TrainingFlags):
    """The flags of `train` that are fields of `TrainSettings`."""

    epochs: int | None = count(
        "How many epochs to train for. With 0, the model is tested as it is.",
        min=0,
        usual=options.PAPERS,
    )
    lora_rank: int | None = count("The rank of LoRA's adapters.", max=1024, usual="8")
    mix: Literal["mixup", "cutmix"] | None = choice("Augment images in this way.")
    perturb: bool = switch(
        "--perturb",
        "Also test on changed rows (typos, dialect, blur and so on), and print the accuracy that "
        "the changes cost.",
    )
    save_model: bool = switch(
        "--save-model", "Keep the weights in models/<run>, a folder that --model takes."
    )


def train(
    *,
    tasks: list[str] = options.arguments("TASK", "Task names, or `glue`.", required=True),
    model: list[str] | None = several("MODEL", MODEL_HELP),
    method: list[str] | None = several(
        "METHOD",
        "How a model learns: finetune (every weight), lora (adapters), probe (a linear layer on "
        "frozen features), zero-shot (not at all), or majority (the commonest label, with no "
        "--model).",
        usual="finetune",
    ),
    on: Literal["test", "dev"] = choice(
        "The rows to test on. Use `dev` while you choose settings.", default="test"
    ),
    shots: list[str] | None = option(
        "N",
        "How many rows of each label to train on, such as 16,32,100. For a task without class "
        "labels, how many in all.",
        usual="the task's k",
    ),
    seeds: int = count("How many seeds to run on each split.", max=options.MOST_RUNS, default=3),
    splits: list[str] | None = option(
        "SPLIT",
        "The splits to train on, such as loss,learnable,loss_reviewed,round1,random. There are "
        "also `easiest`, `full` for the whole training set, and `hardtest`, which tests on the "
        "hardest fifth of it.",
        usual="the task's hard splits, and random",
    ),
    drop_suspects: bool = switch("--drop-suspects", "Also train without the suspected mislabels."),
    samplings: int = count(
        "Also rank each hard split among N random splits.", min=0, max=options.MOST_RUNS, default=0
    ),
    predictor: list[str] | None = several(
        "MODEL", "Train on the rows that this model finds hard, not on the stored splits."
    ),
    protocol: Literal["last", "paper"] = choice(
        "`last` reports the last epoch. `paper` adds the best test epoch.", default="last"
    ),
    flags: MethodFlags,
    log_with: list[str] | None = several(
        "TRACKER",
        "Log each finished run to one of accelerate's trackers, such as tensorboard or wandb. "
        "Install the tracker first.",
    ),
    home: Path | None = HOME,
    json: bool = JSON,
) -> None:
    """Train models on the hard and the random splits, and show the gap."""
    from hard_bench.experiments.grid import Grid
    from hard_bench.experiments.results import Commands

    named = None if splits is None else tuple(_words(splits))
    grid = Grid(named, tuple(map(_number, _words(shots))), seeds, samplings, drop_suspects, on)
    methods = _methods(method or ["finetune"], flags, protocol == "paper")
    if not model and any(each.has_model for each in methods):
        raise HardBenchError("Name a model with --model, such as bert or resnet18.")

    from hard_bench.experiments.learners import TrainSettings
    from hard_bench.experiments.train import train as run
    from hard_bench.records.workspace import Workspace

    settings = TrainSettings(**vars(flags), test_every_epoch=protocol == "paper")
    workspace, trackers = Workspace.for_command(home), log_with or []
    results = run(workspace, tasks, model or [], grid, settings, predictor or [], methods, trackers)
    if results is None:
        return
    if json:
        print_json(results.to_dict())
    elif results.evaluations:
        print(results.to_text(Commands(workspace).learnable))
    if results.diverged:
        raise HardBenchError(
            f"Training has diverged in {counted(len(results.diverged), 'run')}, which the lines "
            "above name. Any others are stored. Try a lower --learning-rate."
        )


def _methods(words: list[str], flags: MethodFlags, papers_protocol: bool) -> list["MethodKind"]:
    """The methods that `--method` names. A flag that none of them would heed is refused."""
    from hard_bench.records.runs import METHOD_KINDS

    known = {each.flag: each for each in reversed(METHOD_KINDS) if each.flag}
    if unknown := [word for word in words if word.lower() not in known]:
        raise HardBenchError(f"There is no --method {unknown[0]}. Choose from: {', '.join(known)}.")
    methods = [known[word.lower()] for word in words]
    if flags.lora_rank and not any(each.has_adapters for each in methods):
        raise HardBenchError("--lora-rank is for --method lora. Add that, or leave it out.")
    of_training = {
        "--epochs": flags.epochs is not None,
        "--batch-size": flags.batch_size,
        "--learning-rate": flags.learning_rate,
        "--mix": flags.mix,
        "--precision": flags.precision,
        "--protocol paper": papers_protocol,
        "--save-model": flags.save_model,
    }
    idle = [flag for flag, given in of_training.items() if given]
    if idle and not any(each.has_epochs for each in methods):
        raise HardBenchError(f"{idle[0]} is for --method finetune and lora. Leave it out.")
    return methods


def _words(given: list[str] | None) -> list[str]:
    """No split or number has a space, so that separates too."""
    return [word for item in options.items(given) for word in item.split()]


def _number(text: str) -> int:
    if not text.isdecimal():
        raise HardBenchError(f"--shots takes whole numbers, such as 16,32,100, not {text!r}.")
    return int(text)


def rounds(
    *,
    task: str = options.argument("TASK", "A built-in task, or your own."),
    total: int | None = count("How many rounds to have in all.", "--rounds", usual="3"),
    model: str | None = option("MODEL", MODEL_HELP, usual="the task's predictor"),
    k: str | None = options.rows_or_share(
        "How many rows of each label a round has.",
        usual="the task's k, up to a tenth of the median label's rows",
    ),
    seed: int | None = options.seed(
        "The seed of the random rows and of the models. New rounds use 0."
    ),
    seeds: int | None = count(
        "How many seeds to run on hard and on random rows.", max=options.MOST_RUNS, usual="3"
    ),
    training: options.TrainingFlags,
    restart: bool = switch("--restart", "Start again from round 0, with new settings."),
    home: Path | None = HOME,
    json: bool = JSON,
) -> None:
    """Pick hard sets round after round, and show whether they stay hard.

    Each round is picked against all the models so far, and becomes a config <task>_round<N>.
    When you add rounds, an option that you leave out keeps the value that it had before.
    """
    from hard_bench.kinds import require_classes
    from hard_bench.records.workspace import Workspace
    from hard_bench.rounds.findings import summarize_rounds
    from hard_bench.rounds.written import writing_figures
    from hard_bench.splits.tasks import find_task

    workspace = Workspace.for_command(home)
    workspace.require_ours()
    found = find_task(workspace, task)
    require_classes(found, "`rounds`")

    from hard_bench.hub.folder import how_to_load
    from hard_bench.rounds.run import RoundOptions, run_rounds

    flags = RoundOptions(model=model, k=k, seed=seed, seeds=seeds, **vars(training))
    if (record := run_rounds(workspace, found, flags, total, restart)) is None:
        return
    say(how_to_load(workspace, f"{found.name}_round{len(record.rounds) - 1}"))
    summary = summarize_rounds(record, writing_figures(workspace, found))
    if json:
        print_json(summary)
    else:
        print(summary.to_text())
