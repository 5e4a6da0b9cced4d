"""Peak memory and disk while ImageNet comes from a stand-in Hub and is opened.

    python benchmarks/imagenet_memory.py ROWS BYTES_PER_IMAGE SHARDS

The images are random bytes, because opening the source decodes none. Linux only.
"""

import io
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from hub_server import Repo, serve

OPEN = """
import sys
from measuring import resident_bytes
from hard_bench.catalog import TASKS, SourceSplit
from hard_bench.sources import open_source

before = resident_bytes() >> 20
train = SourceSplit(name="train", rows=int(sys.argv[1]))
tests = {"test": SourceSplit(name="validation", rows=100)}
open_source(TASKS["imagenet"].model_copy(update={"train": train, "tests": tests}))
print(f"Peak memory: {resident_bytes() >> 20:,} MiB, of which imports take {before:,} MiB")
"""


class FixedRepo(Repo):
    # The real one hashes all the files on each request.
    sha = "0" * 40


def shard(rows: np.ndarray, size: int) -> bytes:
    rng, buffer = np.random.default_rng(rows[0]), io.BytesIO()
    images = [{"bytes": rng.bytes(size), "path": f"image_{row}.JPEG"} for row in rows]
    pq.write_table(pa.table({"image": images, "label": rows % 1000}), buffer, row_group_size=100)
    return buffer.getvalue()


def main(rows: int, size: int, shards: int) -> None:
    parts = np.array_split(np.arange(rows), shards)
    files = {f"data/train-{at:05d}.parquet": shard(part, size) for at, part in enumerate(parts)}
    files["data/validation-00000.parquet"] = shard(np.arange(100), size)
    with serve() as hub, tempfile.TemporaryDirectory() as home:
        hub.repos["ILSVRC/imagenet-1k"] = FixedRepo(files)
        env = {k: v for k, v in os.environ.items() if not k.startswith(("HF_", "HARD_BENCH_"))}
        env |= {"HF_ENDPOINT": hub.url, "HF_HOME": home, "HF_HUB_DISABLE_PROGRESS_BARS": "1"}
        env |= {"HF_HUB_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_XET": "1"}
        command = [sys.executable, "-c", OPEN, str(rows)]
        subprocess.run(command, cwd=Path(__file__).parent, env=env, check=True)
        kept = sum(
            Path(folder, name).stat().st_size
            for folder, _, names in os.walk(home)
            for name in names
        )
    print(
        f"Downloaded {sum(map(len, files.values())) / 1e6:,.0f} MB, and kept {kept / 1e6:,.0f} MB"
    )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
