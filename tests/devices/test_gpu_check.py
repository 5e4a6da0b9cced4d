"""The small form of `make gpu-check`, which keeps the script working where there is no GPU."""

import json
import sys
from pathlib import Path

from launching import ROOT, run


def test_the_small_form_passes_every_check_on_a_cpu():
    run(sys.executable, ROOT / "benchmarks/gpu_check.py", "--small")
    report = json.loads(Path("gpu-check.json").read_text())
    checks = report["checks"]
    assert report["passed"] is True and report["size"] == "small" and not report["machine"]["gpus"]
    assert len(checks) == 8 and all(checks.values())
    # A peer's error does not fail the script, so it has to fail this.
    assert not [each for check in checks.values() for each in check.values() if "error" in each]
    assert checks["processes"]["the group"]["backends"] == ["gloo", "gloo"]
    assert 0 < checks["exactness"]["bert in float32"]["median_error"] < 1e-5
    assert checks["exactness"]["bert in bfloat16"]["median_error"] > 1e-5
    assert checks["exactness"]["bert with bfloat16 weights"]["median_error"] > 1e-5
    assert checks["shard"]["the scores of 2 processes"]["largest_error"] < 1e-4
    assert checks["seven_billion"]["the norms"]["passed"] is True
