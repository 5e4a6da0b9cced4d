"""Runs `regenerate.py` with and without `--shard`, and writes how each run ended to outcomes.json.

    python tests/sharded_commands.py

The processes are forks with a launcher's environment, which saves an import each. Unlike a
launcher, this ends no process when another fails, so a hang would show.
"""

import gc
import json
import multiprocessing
import os
import signal
import sys
from itertools import count
from pathlib import Path

import torch
import torch._dynamo
import torch.distributed.fsdp
from language_tasks import chats, language_model, write_rows
from launching import free_port
from standins import standin_task
from tiny_causal_models import causal_model, with_lora
from tiny_models import text_model
from torch.nn.modules.module import register_module_forward_hook
from torch.optim.optimizer import register_optimizer_step_pre_hook
from transformers import PreTrainedModel
from transformers.models.llama.modeling_llama import LlamaMLP

import hard_bench.models.from_transformers
import hard_bench.regenerate.run  # noqa: F401
from hard_bench.catalog import TASKS
from hard_bench.cli import regenerate_main
from hard_bench.regenerate import predictor, score_rows
from hard_bench.training import loop, memory

_LORA = ["--lora", "--epochs", "1", "--batch-size", "5", "--learning-rate", "0.003", "--k", "2"]
_CHATS = ["chats.jsonl", "--predictor", "./llama", *_LORA]
_EXPERTS = ["chats.jsonl", "--predictor", "./mixtral", *_LORA]
_TEXTS = ["sst2", "--predictor", "./bert", *_LORA, "--batch-size", "64"]


def _kill():
    os.kill(os.getpid(), signal.SIGKILL)


def _killed_in_training():
    steps = count()
    register_optimizer_step_pre_hook(lambda *_: _kill() if next(steps) == 2 else None)


def _killed_in_scoring():
    batches, score = count(), score_rows.Scoring.__call__
    score_rows.Scoring.__call__ = lambda *given: _kill() if next(batches) == 2 else score(*given)


def _troubled_in_mid_pass():
    """Inside a block, memory runs out once. Later, every pass over several rows fails there."""
    batches, score = [], score_rows.Scoring.__call__

    def noted(*given):
        batches.append(None)
        return score(*given)

    def trouble(layer, inputs, _output):
        # The check's own rows have eight tokens.
        if batches and isinstance(layer, LlamaMLP) and inputs[0][1:, 8:].numel():
            raise next(errors, RuntimeError("no kernel for this GPU"))

    errors = iter([torch.OutOfMemoryError()])
    score_rows.Scoring.__call__ = noted
    register_module_forward_hook(trouble)


def _short_of_room():
    """Recomputes every block, and prints how many matrices are whole as each loading ends."""
    predictor.activation_room = memory.memory_at_hand = lambda *_: 0
    load = PreTrainedModel.from_pretrained.__func__

    def noted(*given, **options):
        network, info = load(*given, **options)
        matrices = [each for each in network.model.layers.parameters() if each.ndim > 1]
        whole = sum(each.untyped_storage().nbytes() >= each.nbytes for each in matrices)
        print(f"{whole} of {len(matrices)} matrices are whole", flush=True)
        return network, info

    PreTrainedModel.from_pretrained = classmethod(noted)


def _work(name, arguments, rank, processes, port, trouble, environment):
    with Path(f"{name}.log").open("a") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    if processes > 1:
        for prefix in ("", "LOCAL_"):
            os.environ.update({f"{prefix}RANK": str(rank), f"{prefix}WORLD_SIZE": str(processes)})
        os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port), **environment)
    if trouble and rank == processes - 1:
        trouble()
    sys.argv = ["regenerate.py", *arguments]
    regenerate_main()


def _launch(name, home, arguments, processes=1, trouble=None, **environment):
    context, shared = multiprocessing.get_context("fork"), (processes, free_port(), trouble)
    arguments = [*arguments, "--home", home]
    forks = [
        context.Process(target=_work, args=(name, arguments, rank, *shared, environment))
        for rank in range(processes)
    ]
    for fork in forks:
        fork.start()
    for fork in forks:
        fork.join(120)
    statuses = [fork.exitcode for fork in forks]
    for fork in forks:
        fork.kill()
    return {"statuses": statuses, "output": Path(f"{name}.log").read_text()}


if __name__ == "__main__":
    # peft imports much on first use, which is then done once for all the forks.
    with_lora(causal_model("llama"))
    gc.freeze()
    write_rows("chats.jsonl", chats(26))
    for family in ("llama", "mixtral"):
        language_model(Path(family), family)
    text_model(Path("bert"), dropout=0)
    TASKS["sst2"] = standin_task("sst2", "mirror")
    os.environ["HARD_BENCH_DATA"] = "mirror"
    predictor.token_budget = lambda *_: 150
    loop.CHECKPOINT_SECONDS = score_rows.SHARD_SECONDS = -1
    fsdp = {"ACCELERATE_USE_FSDP": "true", "FSDP_CPU_RAM_EFFICIENT_LOADING": "true"}
    shard = [*_CHATS, "--shard"]
    runs = {
        "whole": ("whole", _CHATS),
        "troubled": ("troubled", shard, 2, _troubled_in_mid_pass),
        "killed in training": ("resumed", shard, 2, _killed_in_training),
        "killed in scoring": ("resumed", shard, 3, _killed_in_scoring),
        "resumed": ("resumed", _CHATS),
        "full training": ("full", [*shard, "--no-lora"], 2),
        "whole experts": ("whole experts", _EXPERTS),
        "whole texts": ("whole texts", _TEXTS),
        "split texts": ("split texts", [*_TEXTS, "--shard"], 2),
    }
    outcomes = {name: _launch(name, *run) for name, run in runs.items()}
    name = "split experts"
    outcomes[name] = _launch(name, name, _EXPERTS, 2, _short_of_room, **fsdp)
    Path("outcomes.json").write_text(json.dumps(outcomes))
