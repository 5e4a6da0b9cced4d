"""Checks Hard-Bench on this machine's GPUs, with no network and no data. It writes one JSON file.

    python benchmarks/gpu_check.py [CHECK...] [--small] [--output FILE]

The rows are generated, and the models have their full size and random weights. It exits with 1 if
a check fails. docs/hardware.md describes the checks.
"""

import argparse
import json
import platform
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path

import torch
from gpu_checks.bench import FULL, SMALL, Bench
from gpu_checks.figures import Figures, Results, failure
from gpu_checks.large import seven_billion, shard
from gpu_checks.launches import processes, resume
from gpu_checks.scores import exactness, memory
from gpu_checks.speed import scoring_speed, training_speed
from timing import default_device, setting

from hard_bench.errors import HardBenchWarning
from hard_bench.progress import say
from hard_bench.records.files import write_text
from hard_bench.records.origin import library_versions

# Those that start processes come first, while this one has not set accelerate up for itself.
_LAUNCHING = (resume, processes, shard)
_IN_THIS_PROCESS = (exactness, memory, seven_billion, scoring_speed, training_speed)
CHECKS = {check.__name__: check for check in (*_LAUNCHING, *_IN_THIS_PROCESS)}


def _results(check: Callable, bench: Bench) -> Results:
    """A check's results. An error is one more, so that the other checks still run."""
    try:
        yield from check(bench)
    except Exception as error:
        yield "ended early", failure(error)
    if bench.device.type == "cuda":
        torch.cuda.empty_cache()


def run(bench: Bench, names: list[str], output: Path) -> bool:
    """Runs the checks, and rewrites `output` after each result. Returns whether all passed."""
    gpus = [torch.cuda.get_device_name(number) for number in range(torch.cuda.device_count())]
    report: Figures = {
        "format_version": 1,
        "size": "small" if bench.size is SMALL else "full",
        "machine": {"gpus": gpus, "system": platform.platform(), "timing": setting(bench.device)},
        "versions": {**library_versions(), "cuda": torch.version.cuda},
        "passed": None,
        "seconds": {},
        "checks": {name: {} for name in names},
    }
    for name in names:
        began = time.monotonic()
        for title, figures in _results(CHECKS[name], bench):
            report["checks"][name][title] = figures
            report["seconds"][name] = round(time.monotonic() - began, 1)
            write_text(output, json.dumps(report, indent=2) + "\n")
            verdict = {True: "ok", False: "FAILED", None: "noted"}[figures["passed"]]
            shown = {key: x for key, x in figures.items() if key not in ("passed", "traceback")}
            print(f"{verdict:<7}{name}: {title}: {shown}", flush=True)
    results = [figures for check in report["checks"].values() for figures in check.values()]
    report["passed"] = all(figures["passed"] is not False for figures in results)
    write_text(output, json.dumps(report, indent=2) + "\n")
    return report["passed"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("checks", nargs="*", help=f"any of: {', '.join(CHECKS)} (default: all)")
    parser.add_argument("--small", action="store_true", help="tiny models, which suit a CPU")
    parser.add_argument("--output", type=Path, default=Path("gpu-check.json"))
    options, device = parser.parse_args(), torch.device(default_device())
    if unknown := set(options.checks) - set(CHECKS):
        parser.error(f"there is no check {unknown.pop()}; choose from {', '.join(CHECKS)}")
    if device.type == "cpu" and not (options.small or options.checks):
        parser.error("PyTorch sees no CUDA GPU. To try the checks on a CPU, add --small")
    if not options.output.absolute().parent.is_dir():
        parser.error(f"there is no folder {options.output.parent} for --output")

    # A fallback in the scorer gives exact scores too, but is a failure here.
    warnings.filterwarnings("error", ".*at a time", HardBenchWarning)
    warnings.filterwarnings("ignore", "Full backward hook is firing")
    names = [name for name in CHECKS if name in (options.checks or CHECKS)]
    with tempfile.TemporaryDirectory() as folder:
        passed = run(
            Bench(Path(folder), device, SMALL if options.small else FULL), names, options.output
        )
    say(f"{'All checks passed' if passed else 'Some checks failed'}. See {options.output}")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
