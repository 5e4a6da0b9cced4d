"""Times the scorer beside its peers, and prints the tables of docs/performance.md.

    python benchmarks/scoring.py [CASE...] [--device cuda] [--threads N] [--repeats N] [--memory]

The methods take turns at each of their batch sizes, and the best time counts. The clock is CPU time
on one thread, and otherwise wall time. Loading, tokenising and the scorer's first-batch checks are
not timed. The data come from their public sources, or from the mirror that HARD_BENCH_DATA names.
Memory is the peak of PyTorch's allocator. It exits with 1 if a goal is missed.
"""

import argparse
import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, partial

import scoring_methods as methods
import torch
from measuring import print_table
from scoring_cases import EXPERTS, PYTHIA, Workload, causal, classifier
from timing import default_device, peak_bytes, seconds, setting
from torch import Tensor

from hard_bench.errors import HardBenchError, HardBenchWarning
from hard_bench.progress import say

LOOP, VMAP, OPACUS, KRONFLUENCE = "Autograd loop", "`torch.func.vmap`", "Opacus", "Kronfluence"
SCORER, HALF, LOSS = "**The scorer**", "The scorer in bfloat16", "The loss alone"
FORWARD, TUNED = "A plain forward pass", "The same, with the scorer's kernels"
METHODS = {
    LOOP: methods.plain_loop,
    VMAP: methods.vmap,
    OPACUS: methods.opacus,
    KRONFLUENCE: methods.kronfluence,
    # Cases of one model share a scorer, and so its checks.
    SCORER: cache(methods.scorer),
    HALF: partial(methods.scorer, precision="bfloat16"),
    LOSS: methods.loss_scorer,
    FORWARD: methods.forward,
    TUNED: methods.tuned_forward,
}
PEERS = (LOOP, VMAP, OPACUS, KRONFLUENCE)
_WARMING_ROWS = 2
Sizes = tuple[int, ...]


@dataclass(frozen=True)
class Case:
    title: str
    load: Callable[[int, torch.device], Workload]
    sizes: Sizes  # The batch sizes that the scorer and the forward passes try,
    peers: dict[str, Sizes]  # and those of the peers that can run it. The loop's is its rows.
    goal: tuple[str, float]  # The most that the scorer may cost, in such passes.
    more_repeats: int = 1
    loss_goal: float | None = None  # The same for the loss alone, where that is timed.
    # The loop adds up its norms in float32, which alone can cost 1e-4.
    tolerance: float = 1e-3


# Opacus refuses tied weights, and neither it nor Kronfluence can add up a row's four sequences.
CASES = {
    "arc": Case(
        "ARC",
        partial(causal, "arc", False),
        (12, 16),
        {LOOP: (2,), VMAP: (2, 4), KRONFLUENCE: (2, 6)},
        (FORWARD, 1.8),
        loss_goal=0.9,
    ),
    "arc-lora": Case(
        "ARC, LoRA",
        partial(causal, "arc", True),
        (12, 16),
        {LOOP: (2,), VMAP: (4, 12), OPACUS: (4, 12), KRONFLUENCE: (4, 12)},
        (FORWARD, 1.6),
    ),
    "gsm8k": Case(
        "GSM8K",
        partial(causal, "gsm8k", False),
        (2, 3),
        {LOOP: (2,), VMAP: (2,), KRONFLUENCE: (1, 2)},
        (FORWARD, 2.4),
        loss_goal=0.9,
    ),
    "gsm8k-lora": Case(
        "GSM8K, LoRA",
        partial(causal, "gsm8k", True),
        (2, 3),
        {LOOP: (2,), VMAP: (2,), OPACUS: (1, 2), KRONFLUENCE: (1, 2)},
        (FORWARD, 2.4),
    ),
    "choices": Case(
        "ARC's choices",
        partial(causal, "choices", False),
        (4, 12),
        {LOOP: (2,), VMAP: (2,)},
        (FORWARD, 1),
    ),
    "pythia": Case(
        "ARC's choices, Pythia",
        partial(causal, "choices", False, name=PYTHIA),
        (12,),
        {LOOP: (2,)},
        (FORWARD, 1),
        tolerance=3e-2,  # It magnifies rounding, in the loop too.
    ),
    "experts": Case(
        "ARC, experts",
        partial(causal, "arc", False, name=EXPERTS),
        (12, 40),
        {LOOP: (2,)},
        (FORWARD, 2.6),
    ),
    "bert": Case(
        "BERT",
        partial(classifier, "bert", "sst2"),
        (32, 64),
        {LOOP: (4,), VMAP: (2, 4), OPACUS: (32, 64)},
        (TUNED, 2.2),
    ),
    "ffn": Case(
        "FFN",
        partial(classifier, "ffn", "cifar10"),
        (128, 512),
        {LOOP: (64,), VMAP: (8, 32), OPACUS: (128, 512)},
        (TUNED, 2.3),
        more_repeats=5,
    ),
    "resnet18": Case(
        "ResNet-18",
        partial(classifier, "resnet18", "cifar10"),
        (16, 48),
        {LOOP: (8,), VMAP: (2, 4), OPACUS: (4, 16)},
        (TUNED, 2.6),
    ),
    "vit": Case(
        "ViT-B/16",
        partial(classifier, "vit", "cifar10"),
        (2,),
        {LOOP: (2,), VMAP: (2,), OPACUS: (2,)},
        (TUNED, 2.6),
    ),
}


@dataclass
class Result:
    rate: dict[str, float] = field(default_factory=dict)
    size: dict[str, int] = field(default_factory=dict)
    # The largest relative difference from the loop's norms.
    error: dict[str, float] = field(default_factory=dict)


def sizes_to_try(case: Case, options: argparse.Namespace) -> dict[str, Sizes]:
    ours = [SCORER, *[HALF] * options.bfloat16, FORWARD, *[TUNED] * (case.goal[0] == TUNED)]
    if case.loss_goal:
        ours.append(LOSS)
    doublings = options.doublings or (0 if options.device.type == "cpu" else 6)
    return {
        method: (*sizes, *(sizes[-1] * 2**n for n in range(1, doublings + 1) if method != LOOP))
        for method, sizes in (case.peers | dict.fromkeys(ours, case.sizes)).items()
    }


def prepared(work: Workload, build: Callable, is_ours: bool) -> Callable[[int], Callable]:
    """From a number of rows to the call that is measured."""
    method = build(work.model if is_ours else work.plain_model)
    inputs = work.inputs if is_ours else work.plain_inputs
    return lambda rows: partial(method, inputs(rows), work.labels[:rows])


def timed(case: Case, options: argparse.Namespace) -> Result:
    sizes, device, result = sizes_to_try(case, options), options.device, Result()
    work = case.load(max(map(max, sizes.values())), device)
    calls = {
        method: prepared(work, METHODS[method], method in (SCORER, HALF, LOSS)) for method in sizes
    }
    norms: dict[str, Tensor | None] = {}

    def rate(method: str, rows: int) -> float:
        call = calls[method](rows)
        try:
            # cuDNN and the allocator settle on a GPU's first batch of each size.
            runs = range(1 + (device.type != "cpu"))
            return rows / min(seconds(lambda: norms.update({method: call()}), device) for _ in runs)
        except torch.OutOfMemoryError:
            return 0

    say(f"Timing {case.title}")
    for method in sizes.keys() & {SCORER, HALF}:
        calls[method](_WARMING_ROWS)()
    trials = [(method, rows) for method in sizes for rows in sizes[method]]
    for repeat in range(options.repeats * case.more_repeats):
        for method, rows in trials:
            is_due = not repeat or case.more_repeats > 1 or rows == result.size[method]
            if is_due and (found := rate(method, rows)) >= result.rate.get(method, 0):
                result.rate[method], result.size[method] = found, rows
    for method, found in norms.items():
        if found is not None and method != LOOP:
            pairs = zip(found.tolist(), norms[LOOP].tolist(), strict=False)
            result.error[method] = max(abs(value / exact - 1) for value, exact in pairs)
    return result


def print_times(results: dict[str, Result]) -> bool:
    """Prints the tables, and tells whether each goal is met."""
    cases, found = [CASES[name] for name in results], list(results.values())

    def table(heading: str, cell: Callable[[Result, str], str], names: list[str]) -> None:
        rows = [
            [name, *(cell(x, name) if name in x.rate else "–" for x in found)] for name in names
        ]
        print_table([heading, *(x.title for x in cases)], (r for r in rows if set(r[1:]) != {"–"}))

    def speed(result: Result, method: str) -> str:
        rate, size = result.rate[method], 1 if method == LOOP else result.size[method]
        return f"{rate:,.{0 if rate >= 100 else 1 if rate >= 10 else 2}f} ({size})"

    table("Rows a second (best batch size)", speed, list(METHODS))
    table("The scorer's speed over", lambda x, m: f"{x.rate[SCORER] / x.rate[m]:.1f}", list(PEERS))
    table("Its cost in", lambda x, m: f"{x.rate[m] / x.rate[SCORER]:.2f}", [FORWARD, TUNED])
    table("Forward passes", lambda x, m: f"{x.rate[FORWARD] / x.rate[m]:.2f}", [LOSS])
    table("Difference from the loop", lambda x, m: f"{x.error[m]:.0e}", [*PEERS[1:], SCORER, HALF])
    misses = []
    for case, result in zip(cases, found, strict=True):
        (unit, most), speed_of_ours = case.goal, result.rate[SCORER]
        if result.rate[unit] / speed_of_ours > most:
            misses.append(f"{case.title} costs more than {most} passes.")
        if any(result.rate[peer] > speed_of_ours for peer in case.peers):
            misses.append(f"A peer is faster on {case.title}.")
        if case.loss_goal and result.rate[FORWARD] / result.rate[LOSS] > case.loss_goal:
            misses.append(f"{case.title}'s loss alone costs more than {case.loss_goal} passes.")
        if not result.error[SCORER] < case.tolerance:
            misses.append(f"{case.title} differs from the loop.")
    print("", *misses, sep="\n")
    return not misses


def print_memory(names: list[str], device: torch.device) -> bool:
    """Prints the allocator's peaks on one batch, and tells whether the scorer's are the lower."""
    peaks = []
    for name in names:
        say(f"Measuring {CASES[name].title}")
        work = CASES[name].load(rows := CASES[name].sizes[0], device)
        score = prepared(work, METHODS[SCORER], True)
        score(_WARMING_ROWS)()
        step = prepared(work, methods.training_step, False)
        peaks.append([peak_bytes(each(rows), device) / 1e6 for each in (score, step)])
    print_table(
        ["Peak MB beyond the weights", "Rows", "The scorer", "A training step", "Ratio"],
        (
            [CASES[name].title, CASES[name].sizes[0], f"{a:,.0f}", f"{b:,.0f}", f"{a / b:.2f}"]
            for name, (a, b) in zip(names, peaks, strict=True)
        ),
    )
    return all(ours <= theirs for ours, theirs in peaks)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", help=f"any of: {', '.join(CASES)} (default: all)")
    parser.add_argument("--device", type=torch.device, default=default_device())
    parser.add_argument("--threads", type=int, default=1, help="for every method (default: 1)")
    parser.add_argument("--repeats", type=int, default=1, help="the best counts (default: 1)")
    parser.add_argument("--doublings", type=int, help="more batch sizes (default: 6 on a GPU)")
    parser.add_argument("--bfloat16", action="store_true", help="time the scorer in it too")
    parser.add_argument("--memory", action="store_true", help="measure memory instead of time")
    options = parser.parse_args()
    if unknown := set(options.cases) - set(CASES):
        parser.error(f"there is no case {unknown.pop()}; choose from {', '.join(CASES)}")
    if min(options.threads, options.repeats) < 1:
        parser.error("--threads and --repeats must be at least 1")

    torch.set_num_threads(options.threads)
    torch.backends.cudnn.conv.fp32_precision = "ieee"  # As the scorer has it, so for all.
    warnings.filterwarnings("ignore", "Full backward hook is firing|.*GradScaler")
    warnings.filterwarnings("error", ".*one example at a time|.*one at a time", HardBenchWarning)
    print(setting(options.device))
    names, results = options.cases or list(CASES), {}
    try:
        if options.memory:
            return 0 if print_memory(names, options.device) else 1
        try:
            for name in names:
                results[name] = timed(CASES[name], options)
        finally:  # A case that fails or is interrupted does not cost the earlier ones.
            met = not results or print_times(results)
    except HardBenchError as error:
        print(error, file=sys.stderr)
        return 2
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
