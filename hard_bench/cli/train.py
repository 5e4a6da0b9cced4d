"""`hard-bench train`."""

from collections.abc import Mapping
from typing import Annotated, Literal

import typer

from hard_bench.cli import options
from hard_bench.cli.output import print_json
from hard_bench.errors import HardBenchError
from hard_bench.progress import counted


def train(
    tasks: Annotated[list[str], options.list_argument("TASK", "Task names, or `glue`.")],
    model: Annotated[
        list[str] | None, options.list_option("--model", metavar="MODEL", help=options.MODEL_HELP)
    ] = None,
    method: Annotated[
        list[str] | None,
        options.list_option(
            "--method",
            metavar="METHOD",
            help="How a model learns: finetune (every weight), lora (adapters), probe (a linear "
            "layer on frozen features), zero-shot (not at all), or majority (the commonest "
            "label, with no --model).",
            show_default="finetune",
        ),
    ] = None,
    on: Annotated[
        Literal["test", "dev"],
        typer.Option(help="The rows to test on. Use `dev` while you choose settings."),
    ] = "test",
    shots: Annotated[
        list[str] | None,
        typer.Option(
            metavar="N",
            help="How many rows of each label to train on, such as 16,32,100. For a task without "
            "class labels, how many in all.",
            show_default="the task's k",
        ),
    ] = None,
    seeds: options.Seeds = 3,
    splits: Annotated[
        list[str] | None,
        typer.Option(
            metavar="SPLIT",
            help="The splits to train on, such as loss,learnable,loss_reviewed,round1,random. "
            "There are also `easiest`, `full` for the whole training set, and "
            "`hardtest`, which tests on the hardest fifth of it.",
            show_default="the task's hard splits, and random",
        ),
    ] = None,
    drop_suspects: Annotated[
        bool,
        typer.Option("--drop-suspects", help="Also train without the suspected mislabels."),
    ] = False,
    samplings: Annotated[
        int, options.count_option("Also rank each hard split among N random splits.", min=0)
    ] = 0,
    predictor: Annotated[
        list[str] | None,
        options.list_option(
            metavar="MODEL",
            help="Train on the rows that this model finds hard, not on the stored splits.",
        ),
    ] = None,
    protocol: Annotated[
        Literal["last", "paper"],
        typer.Option(help="`last` reports the last epoch. `paper` adds the best test epoch."),
    ] = "last",
    epochs: Annotated[
        int | None,
        options.epochs_option(
            "How many epochs to train for. With 0, the model is tested as it is.",
            "the paper's, for its models and tasks",
            0,
        ),
    ] = None,
    batch_size: options.BatchSize = None,
    learning_rate: options.LearningRate = None,
    lora_rank: Annotated[
        int | None, options.count_option("The rank of LoRA's adapters.", max=1024, show_default="8")
    ] = None,
    max_length: options.MaxLength = None,
    pretrained: options.Pretrained = None,
    mix: Annotated[
        Literal["mixup", "cutmix"] | None, typer.Option(help="Augment images in this way.")
    ] = None,
    precision: options.Precision = None,
    perturb: Annotated[
        bool,
        typer.Option(
            "--perturb",
            help="Also test on changed rows (typos, dialect, blur and so on), and print the "
            "accuracy that the changes cost.",
        ),
    ] = False,
    save_model: Annotated[
        bool,
        typer.Option(
            "--save-model", help="Keep the weights in models/<run>, a folder that --model takes."
        ),
    ] = False,
    log_with: Annotated[
        list[str] | None,
        options.list_option(
            metavar="TRACKER",
            help="Log each finished run to one of accelerate's trackers, such as tensorboard or "
            "wandb. Install the tracker first.",
        ),
    ] = None,
    home: options.Home = None,
    json: options.Json = False,
) -> None:
    """Train models on the hard and the random splits, and show the gap."""
    from hard_bench.experiments.grid import Grid
    from hard_bench.experiments.results import Commands

    named = None if splits is None else tuple(_words(splits))
    grid = Grid(named, tuple(map(_number, _words(shots))), seeds, samplings, drop_suspects, on)
    of_training = {
        "--epochs": epochs is not None,
        "--batch-size": batch_size,
        "--learning-rate": learning_rate,
        "--mix": mix,
        "--precision": precision,
        "--protocol paper": protocol == "paper",
        "--save-model": save_model,
    }
    methods = _methods(method or ["finetune"], model, lora_rank, of_training)

    from hard_bench.experiments.learners import TrainSettings
    from hard_bench.experiments.train import train as run
    from hard_bench.models.adapters import LORA_RANK
    from hard_bench.records.workspace import Workspace

    settings = TrainSettings(
        epochs=epochs,
        batch_size=batch_size,
        learning_rate=learning_rate,
        max_length=max_length,
        pretrained=pretrained,
        precision=precision,
        mix=mix,
        test_every_epoch=protocol == "paper",
        perturb=perturb,
        save_model=save_model,
        lora_rank=lora_rank or LORA_RANK,
    )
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


def _methods(
    words: list[str], models: list[str] | None, rank: int | None, of_training: Mapping[str, object]
) -> list[str]:
    """The methods as runs record them. A flag that none of them would heed is refused."""
    from hard_bench.records.runs import FINETUNE, LORA, MAJORITY, METHOD_FLAGS

    known = {word: method for method, word in METHOD_FLAGS.items()}
    if unknown := [word for word in words if word.lower() not in known]:
        raise HardBenchError(f"There is no --method {unknown[0]}. Choose from: {', '.join(known)}.")
    methods = [known[word.lower()] for word in words]
    if not models and set(methods) != {MAJORITY}:
        raise HardBenchError("Name a model with --model, such as bert or resnet18.")
    if rank and LORA not in methods:
        raise HardBenchError("--lora-rank is for --method lora. Add that, or leave it out.")
    idle = [flag for flag, given in of_training.items() if given]
    if idle and not {FINETUNE, LORA} & set(methods):
        raise HardBenchError(f"{idle[0]} is for --method finetune and lora. Leave it out.")
    return methods


def _words(given: list[str] | None) -> list[str]:
    """No split or number has a space, so that separates too."""
    return [word for item in options.items(given) for word in item.split()]


def _number(text: str) -> int:
    if not text.isdecimal():
        raise HardBenchError(f"--shots takes whole numbers, such as 16,32,100, not {text!r}.")
    return int(text)
