"""A whole `hard_bench.score` call beside dattri-llm and bergson, on SmolLM2 and one thread.

    python -m venv --without-pip peers
    pip --python peers/bin/python install --no-deps dattri-llm bergson simple-parsing \\
        docstring-parser jaxtyping wadler-lindig ml-dtypes natsort petname torchopt optree graphviz
    PYTHONPATH=$(echo peers/lib/*/site-packages) python benchmarks/scoring_peers.py

The peers stay apart from the project, and use its PyTorch. They get frozen weights, rows sorted by
length, and only the blocks' linear layers: no embedding, head or norm. Neither projects its
gradients here. Each method runs in a process of its own, in CPU time, with loading left out.
It exits with 1 if Hard-Bench is not twice as fast as both, in less memory.
"""

import argparse
import logging
import multiprocessing
import sys
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import bergson
import dattri_llm
import numpy as np
import torch
from bergson.collector.collector import HookCollectorBase
from datasets import Dataset
from dattri_llm.gradient.callbacks.capture_callback import CaptureCallback
from measuring import print_table, resident_bytes
from scoring_cases import completions, language_model
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

import hard_bench
from hard_bench.training.batches import sorted_batches

CPU = torch.device("cpu")
Rows = list[dict[str, list[int]]]


def _linear_layers(model: nn.Module) -> list[str]:
    layers = model.model.layers.named_modules(prefix="model.layers")
    return [name for name, layer in layers if isinstance(layer, nn.Linear)]


def _batches(rows: Rows, tokens: int) -> list[list[int]]:
    lengths = np.array([len(row["input_ids"]) for row in rows])
    return [x.tolist() for x in sorted_batches(np.arange(len(rows)), lengths, CPU, tokens)]


def _losses(model: nn.Module, rows: Rows) -> Tensor:
    """With logits only from the batch's first answer on."""
    ids, labels = (
        pad_sequence([torch.tensor(row[name]) for row in rows], True, fill)
        for name, fill in (("input_ids", 0), ("labels", -100))
    )
    targets = labels[:, int(labels.ge(0).any(0).nonzero()[0]) :]
    logits = model(ids[:, :-1], use_cache=False, logits_to_keep=targets.shape[1]).logits
    losses = functional.cross_entropy(logits.flatten(0, 1), targets.flatten(), reduction="none")
    return losses.view_as(targets).sum(1) / targets.ge(0).sum(1)


def ours(model: nn.Module, rows: Rows, _tokens: int) -> np.ndarray:
    return hard_bench.score(model, rows)["gradnorm"]


def with_dattri(model: nn.Module, rows: Rows, tokens: int) -> np.ndarray:
    """Its own choice of Gram matrices or whole gradients, for each layer."""
    model.requires_grad_(False).model.layers[0].input_layernorm.requires_grad_()
    layers = dict.fromkeys(_linear_layers(model), "linear_io")
    config = dattri_llm.HookManagerConfig(hook_types=layers, include_frozen=True)
    capture, squares = CaptureCallback(), np.zeros(len(rows))
    with dattri_llm.HookManager(model, config=config, callbacks=[capture]).collect():
        for batch in _batches(rows, tokens):
            _losses(model, [rows[row] for row in batch]).sum().backward()
            for name in layers:
                squares[batch] += capture.record.gradient._layer_norm_sq(name, "auto").numpy()
    return np.sqrt(squares)


def with_bergson(model: nn.Module, rows: Rows, tokens: int) -> np.ndarray:
    """Its own loop, which makes every logit, and each example's gradient of each layer."""
    model.requires_grad_(False).model.layers[0].input_layernorm.requires_grad_()
    squares, parts = np.zeros(len(rows)), []

    class Norms(HookCollectorBase):
        setup = teardown = lambda _: None

        def backward_hook(self, module: nn.Module, g: Tensor) -> None:
            gradients = self._module_gradient(module, g).materialize()
            parts.append(torch.linalg.vector_norm(gradients, dim=2).square().sum(1))

        def process_batch(self, indices: list[int], **_: Tensor) -> None:
            squares[indices] = torch.stack(parts).sum(0).numpy()
            parts.clear()

    with tempfile.TemporaryDirectory() as folder:
        config = bergson.IndexConfig(str(Path(folder, "run")), loss_reduction="mean")
        config.partial_run_path.mkdir()
        collector = Norms(model, target_modules=set(_linear_layers(model)))
        data, batches = Dataset.from_list(rows), _batches(rows, tokens)
        run = bergson.CollectorComputer(
            model, data, collector=collector, batches=batches, cfg=config
        )
        run.run_with_collector_hooks()
    return np.sqrt(squares)


METHODS = {"Hard-Bench": ours, "dattri-llm": with_dattri, "bergson": with_bergson}


def measured(name: str, rows: Rows, tokens: int) -> tuple[float, int, float]:
    """The seconds, the process's peak memory, and the last row's error against autograd."""
    model = language_model(False, CPU).model
    start = time.process_time()
    norms = METHODS[name](model, rows, tokens)
    seconds, peak = time.process_time() - start, resident_bytes()
    layers = [model.get_submodule(each).weight for each in _linear_layers(model)]
    covered = list(model.parameters()) if name == "Hard-Bench" else layers
    gradients = torch.autograd.grad(_losses(model.requires_grad_(), rows[-1:])[0], covered)
    exact = sum(float(each.double().square().sum()) for each in gradients) ** 0.5
    return seconds, peak, abs(norms[-1] / exact - 1)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--arc", type=int, default=200, help="rows (default: 200)")
    parser.add_argument("--gsm8k", type=int, default=16, help="rows (default: 16)")
    parser.add_argument("--tokens", type=int, default=512, help="in a peer's batch (default: 512)")
    options = parser.parse_args()
    torch.set_num_threads(1)
    warnings.filterwarnings("ignore", "Full backward hook is firing|.*no trainable parameter")
    logging.disable(logging.INFO)  # bergson turns it on for every library.
    table, is_met = [], True
    for data in filter(vars(options).get, ("arc", "gsm8k")):
        rows, found = completions(data, vars(options)[data]), []
        for name in METHODS:
            with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as process:
                found.append(process.submit(measured, name, rows, options.tokens).result())
            seconds, peak, error = found[-1]
            ratio = seconds / found[0][0]
            figures = f"{seconds:.1f}", f"{ratio:.2f}", f"{peak / 1e9:.2f}", f"{error:.0e}"
            table.append([f"{len(rows)} of {data}", name, *figures])
            is_met &= name == "Hard-Bench" or (ratio >= 2 and peak > found[0][1])
    print_table(["Rows", "Method", "Seconds", "Over Hard-Bench's", "Peak GB", "Error"], table)
    return 0 if is_met else 1


if __name__ == "__main__":
    sys.exit(main())
