"""The speed of the scorer and of the training loop, beside the peers that are installed."""

import copy
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from importlib.util import find_spec

import numpy as np
import scoring_methods as methods
import torch
from timing import seconds
from torch import Tensor, nn
from training import RECIPE, weights, with_trainer

from gpu_checks.bench import Bench, texts
from gpu_checks.figures import Figures, Results, attempt, update_figures
from hard_bench.scoring.batch import exact_float32
from hard_bench.training.batches import all_sent
from hard_bench.training.loop import Job, fit
from hard_bench.training.memory import is_out_of_memory

# They warm the device up. The updates are compared after them, before rounding has built up.
_FIRST_STEPS = 2


def scoring_speed(bench: Bench) -> Results:
    """Rows a second at each method's best batch size. Texts have 32 tokens."""
    ours = {
        f"scorer in {each}": partial(methods.scorer, precision=each) for each in bench.precisions
    }
    peers = {"plain loop": methods.plain_loop, "vmap": methods.vmap, "forward": methods.forward}
    if find_spec("opacus"):
        peers["opacus"] = methods.opacus
    for name in bench.size.timed_models:
        model, inputs, labels = bench.batch(name, 64, tokens=(32, 32))
        inputs.pop("attention_mask", None)
        batch = all_sent(inputs, bench.device), labels.to(bench.device)
        for title, build in (ours | peers).items():
            # The scorer does without TF32, so all do.
            with exact_float32(bench.device):
                figures = attempt(partial(_best_rate, bench, build, model, *batch))
            # A peer's failure is no fault of ours.
            yield f"{name}, {title}", figures | ({"passed": None} if title in peers else {})


def _best_rate(
    bench: Bench, build: Callable, model: nn.Module, inputs: dict[str, Tensor], labels: Tensor
) -> Figures:
    """Doubles the batch until it no longer fits, or takes a quarter of a second."""
    method, rates, rows = build(model), {}, 2
    while rows <= bench.size.most_timed_rows:
        chosen = torch.arange(rows, device=labels.device) % len(labels)
        work = partial(method, {key: x[chosen] for key, x in inputs.items()}, labels[chosen])
        try:
            work()  # The first call at each size chooses kernels, and makes the scorer's checks.
            taken = seconds(work, bench.device)
        except RuntimeError as error:
            if not (rates and is_out_of_memory(error)):
                raise
            break
        rates[rows], rows = rows / taken, 2 * rows
        if taken > 0.25:
            break
    best = max(rates, key=rates.__getitem__)
    return {"rows_per_second": round(rates[best], 1), "batch_size": best, "passed": True}


def training_speed(bench: Bench) -> Results:
    """BERT on texts of many lengths, beside the Transformers Trainer on the same batches."""
    start = bench.classifier("bert")
    rows = texts(bench.size.training_steps * RECIPE.batch_size, (8, 128))
    job = Job(start.encode(rows), np.array(rows["label"][:]), 2, RECIPE, seed=0)
    updates = {}
    # Ours come first, because the Trainer sets accelerate's precision for the whole process.
    for title, train in {"Hard-Bench": fit, "Trainer": with_trainer}.items():
        for precision in bench.precisions:
            timed = replace(job, recipe=RECIPE.overridden(precision=precision))
            model = copy.deepcopy(start)
            train(model, replace(timed, labels=timed.labels[: _FIRST_STEPS * RECIPE.batch_size]))
            updates[title, precision] = weights(model) - weights(start)
            # It is timed only once, since users pay for each new shape too.
            model = copy.deepcopy(start).to(bench.device)
            taken = seconds(partial(train, model, timed), bench.device)
            speed = {"rows_per_second": round(len(rows) / taken, 1), "passed": None}
            yield f"{title} in {precision}", speed
    ours, theirs = updates["Hard-Bench", "float32"], updates["Trainer", "float32"]
    yield "the two updates", update_figures(ours, theirs)
