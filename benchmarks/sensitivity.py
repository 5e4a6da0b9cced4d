"""Diversity and sensitivity beside BenchBench's, on the leaderboards that its package holds.

pip install --no-deps benchbench
python benchmarks/sensitivity.py
"""

import contextlib
import io

import numpy as np
from benchbench.data import load_cardinal_benchmark, load_ordinal_benchmark
from benchbench.measures import cardinal, ordinal

from hard_bench.leaderboard.sensitivity import sensitivity_to_noise, sensitivity_to_weak_models
from hard_bench.results.ranks import diversity

# Its search is slow, so each board is cut to its best models.
MODELS = 25
BOARDS = {
    "GLUE": (load_cardinal_benchmark, cardinal, sensitivity_to_noise),
    "SuperGLUE": (load_cardinal_benchmark, cardinal, sensitivity_to_noise),
    "VTAB": (load_cardinal_benchmark, cardinal, sensitivity_to_noise),
    "BigCode": (load_ordinal_benchmark, ordinal, sensitivity_to_weak_models),
    "HELM-accuracy": (load_ordinal_benchmark, ordinal, sensitivity_to_weak_models),
}


def main():
    print("| Board | Models | Diversity | Disorder | Largest move | (ours / BenchBench's)")
    for name, (load, theirs, search) in BOARDS.items():
        table, tasks = load(name)
        table = table.dropna(subset=list(tasks)).head(MODELS).reset_index(drop=True)
        scores = table[tasks].to_numpy(dtype=np.float64).T
        ours = search(scores)
        options = {"inv_indices": np.arange(ours.models)} if theirs is ordinal else {}
        with contextlib.redirect_stdout(io.StringIO()):
            disorder, move = theirs.get_sensitivity(table, tasks, **options)
        print(
            f"| {name} | {len(table)} "
            f"| {diversity(scores):.3f} / {cardinal.get_diversity(table, tasks)[0]:.3f} "
            f"| {ours.disorder:.3f} / {disorder:.3f} | {ours.largest_move:.3f} / {move:.3f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
