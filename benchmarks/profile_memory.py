"""The peak memory of a whole profile on a CPU, in copies of the model. Linux only."""

import argparse
import tempfile
from pathlib import Path

import torch
from measuring import resident_bytes
from transformers import MODEL_FOR_CAUSAL_LM_MAPPING, AutoConfig

from hard_bench.catalog import TASKS
from hard_bench.profiling.diagnostics.assembly import choose_sets
from hard_bench.profiling.questions import Asking
from hard_bench.profiling.run import ProfileRequest, profile
from hard_bench.records.workspace import Workspace
from hard_bench.splits.build import build_task


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--precision", default="float32")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        workspace = Workspace(Path(folder) / "hard-bench")
        build_task(workspace, TASKS["sst2"])
        request = ProfileRequest(
            arguments.model,
            ["hardbench_sst2_randomtest"],
            # Recall has the longest questions. More items or abilities take time, not memory.
            choose_sets([], ["recall", "deductive"], seed=0, items=8, held_out=8),
            Asking(shots=0, limit=32),
            spare_shared=True,
            random_masks=1,
            precision=arguments.precision,
        )
        # Transformers imports a model's code only when it is first needed.
        MODEL_FOR_CAUSAL_LM_MAPPING[type(AutoConfig.from_pretrained(arguments.model))]
        before = resident_bytes("VmRSS")
        Path("/proc/self/clear_refs").write_text("5")  # Forgets the peak so far.
        spec = profile(workspace, request).spec
    model = spec.parameters * getattr(torch, spec.precision).itemsize
    added = resident_bytes() - before
    print(f"Libraries and data: {before / 1e6:.0f} MB. The model: {model / 1e6:.0f} MB.")
    print(f"The profile adds {added / 1e6:.0f} MB at its peak: {added / model:.2f} copies.")


if __name__ == "__main__":
    main()
