"""Time and peak memory of a whole regeneration, at two sizes of generated text with 1,000 labels.

Each size runs in a process of its own, on one thread. The predictor is a BERT of width 16 and one
layer, so that the pipeline's own costs show. It exits with 1 if ten times the rows take more than
11 times the time or 1.5 times the memory.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from measuring import print_table, resident_bytes

LABELS, WORDS, TEST_ROWS, K = 1000, 2000, 1000, 100
VOCABULARY = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *(f"w{n}" for n in range(WORDS))]


def write_rows(path: Path, rows: int, rng: np.random.Generator) -> None:
    """Texts of 4 to 12 words, the first of which mostly gives the label away."""
    labels, lengths = rng.permutation(rows) % LABELS, rng.integers(4, 13, rows)
    offsets = np.concatenate([[0], lengths.cumsum()])
    words = rng.integers(WORDS, size=offsets[-1])
    telling = rng.random(rows) < 0.8
    words[offsets[:-1][telling]] = labels[telling]
    texts = pa.ListArray.from_arrays(offsets, pa.array(VOCABULARY[-WORDS:]).take(words))
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table({"sentence": pc.binary_join(texts, " "), "label": labels}), path)


def write_model(folder: Path) -> None:
    import transformers

    vocabulary = {word: number for number, word in enumerate(VOCABULARY)}
    transformers.BertTokenizer(vocab=vocabulary).save_pretrained(folder)
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 1}
    config = transformers.BertConfig(vocab_size=len(VOCABULARY), num_hidden_layers=1, **sizes)
    config.save_pretrained(folder)


def measure(folder: Path, rows: int, epochs: int) -> dict[str, float]:
    from hard_bench.catalog import TASKS, SourceSplit
    from hard_bench.models.loading import load_classifier
    from hard_bench.records.scores import Scores
    from hard_bench.records.workspace import Workspace
    from hard_bench.regenerate.run import regenerate
    from hard_bench.regenerate.settings import ScoreOptions
    from hard_bench.selection.per_label import hardest_per_label
    from hard_bench.sources.own.options import OwnOptions

    TASKS["generated"] = task = TASKS["sst2"].model_copy(
        update={
            "name": "generated",
            "labels": tuple(map(str, range(LABELS))),
            "k": K,
            "train": SourceSplit(name="train", rows=rows),
            "tests": {"test": SourceSplit(name="test", rows=TEST_ROWS)},
            "paper": None,
        }
    )
    model, workspace = str(folder / "model"), Workspace(folder / f"workspace-{rows}")
    write_model(Path(model))
    # This finishes the imports, whose fixed time would flatter the ratio.
    load_classifier(model, task, 0, pretrained=False)
    idle, began = resident_bytes() / 2**20, time.process_time()
    scoring = ScoreOptions(model, False, epochs, batch_size=256, learning_rate=1e-3)
    list(regenerate(workspace, [task.name], OwnOptions(), scoring))
    seconds, peak = time.process_time() - began, resident_bytes() / 2**20

    scores = Scores.read(workspace.scores_path(task.name, "local"))
    began = time.process_time()
    hardest_per_label(scores.values("gradnorm"), scores.labels, K)
    return {
        "CPU seconds": seconds,
        "peak MiB": peak,
        "MiB after the imports": idle,
        "MiB of scores": scores.table.nbytes / 2**20,
        "seconds to select": time.process_time() - began,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=128_000, help="The smaller size.")
    parser.add_argument("--epochs", type=int, default=1)
    parser.add_argument("--measure-in", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure_in:
        print(json.dumps(measure(options.measure_in, options.rows, options.epochs)))
        return

    figures, rng = [], np.random.default_rng(0)
    for rows in (options.rows, 10 * options.rows):
        with tempfile.TemporaryDirectory() as folder:
            write_rows(Path(folder, "glue/generated/train.parquet"), rows, rng)
            write_rows(Path(folder, "glue/generated/test.parquet"), TEST_ROWS, rng)
            flags = [f"--rows={rows}", f"--epochs={options.epochs}", f"--measure-in={folder}"]
            one_thread = {"OMP_NUM_THREADS": "1", "TOKENIZERS_PARALLELISM": "false"}
            environment = {**os.environ, **one_thread, "HARD_BENCH_DATA": folder}
            output = subprocess.check_output([sys.executable, __file__, *flags], env=environment)
        figures.append(json.loads(output))
    small, large = figures
    print_table(
        ["Rows", f"{options.rows:,}", f"{10 * options.rows:,}", "Ratio"],
        ([n, *(f"{x:.2f}" for x in (small[n], large[n], large[n] / small[n]))] for n in small),
    )
    limits = {"CPU seconds": 11, "peak MiB": 1.5}
    sys.exit(any(large[name] > most * small[name] for name, most in limits.items()))


if __name__ == "__main__":
    main()
