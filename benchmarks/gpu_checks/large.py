"""Checks of large models: bfloat16 weights, a model of 7B's shape, and `--shard`."""

from functools import partial

import numpy as np
import torch
import transformers
from large_models import llama_config, write_model, write_rows
from timing import peak_bytes
from torch import Tensor

from gpu_checks.bench import SMALL, Bench
from gpu_checks.figures import Results, norm_errors
from gpu_checks.launches import finished, launch
from hard_bench.causal_lm.answer_logits import AnswerLogits
from hard_bench.causal_lm.token_rows import TokenRow, collate
from hard_bench.records.scores import Scores
from hard_bench.records.workspace import Workspace
from hard_bench.scoring import Scorer, reference_scores
from hard_bench.training.memory import memory_at_hand


def shard(bench: Bench) -> Results:
    """`regenerate --lora` on one process, and then with the weights split over every GPU."""
    count = torch.cuda.device_count() if bench.device.type == "cuda" else 2
    if count == 1:
        yield "not run", {"reason": "it needs two GPUs", "passed": None}
        return
    model = bench.folder / "models" / "split"
    write_model(model, llama_config(*((2, 128) if bench.size is SMALL else (8, 4))))
    rows = write_rows(bench.folder / "answers.jsonl", 45, 64)
    flags = [rows, "--predictor", model, "--lora", "--epochs", 1, "--k", 1]
    finished(launch(bench, "whole", flags))
    finished(launch(bench, "split", [*flags, "--shard"], processes=count))
    whole, split = (
        Scores.read(Workspace(bench.folder / home).scores_path("answers", "local"))
        for home in ("whole", "split")
    )
    norms = (torch.tensor(each.values("gradnorm")) for each in (split, whole))
    yield f"the scores of {count} processes", norm_errors(*norms, "float32")


def seven_billion(bench: Bench) -> Results:
    """Llama 2 7B's shape with bfloat16 weights, against plain autograd. It needs 18 GB."""
    config = llama_config(2, 128) if bench.size is SMALL else llama_config()
    has_room = bench.size is SMALL or memory_at_hand(bench.device) > 18e9
    if "bfloat16" not in bench.precisions or not has_room:
        yield "not run", {"reason": "it needs bfloat16 and 18 GB", "passed": None}
        return
    # Made on the device, as writing and reading 13 GB would take minutes.
    with torch.device(bench.device):
        model = AnswerLogits(transformers.AutoModelForCausalLM.from_config(config).eval())
    ids = np.random.default_rng(0).integers(config.vocab_size, size=(4, 64))
    inputs = collate([TokenRow.completion(row, row) for row in ids])
    labels, found = torch.zeros(len(ids), dtype=torch.long), []

    def score(scorer: Scorer) -> Tensor:
        found.append(scorer(inputs, labels).gradnorm)
        return found[-1]

    beyond = peak_bytes(partial(score, Scorer(model, precision="bfloat16")), bench.device)
    weights = sum(parameter.nbytes for parameter in model.parameters())
    figures = {"weights_bytes": weights, "further_bytes": beyond}
    yield "memory", figures | {"passed": weights + beyond <= 18e9}
    yield (
        "the norms",
        norm_errors(found[0], reference_scores(model, inputs, labels).gradnorm, "bfloat16"),
    )
