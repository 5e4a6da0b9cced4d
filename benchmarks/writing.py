"""The CPU time of an answer in the Write tab. It works on a copy of a workspace that has rounds.

python benchmarks/writing.py sst2_loss
"""

import shutil
import statistics
import sys
import tempfile
import time
import uuid
from pathlib import Path

from hard_bench.records.logs import Log
from hard_bench.records.versioned import append_records
from hard_bench.records.workspace import Workspace
from hard_bench.records.written import Try
from hard_bench.review.server import create_app
from hard_bench.review.session import ReviewSession
from hard_bench.review.store import ReviewStore

TEXT = "I had hoped to dislike this film, and for {} minutes it nearly let me."
TRIES, LONG_LOG = 30, 10_000


def main(config: str, folder: Path) -> None:
    store = ReviewStore.open(
        Workspace(shutil.copytree(Workspace.for_command().root, folder)), config
    )
    client = create_app(ReviewSession(store, "model"), None, "random").test_client()

    def seconds(path: str, **body: object) -> float:
        start = time.process_time()
        response = client.post(path, json={"reviewer": "benchmark", **body})
        if response.status_code != 200:
            sys.exit(response.text)
        return time.process_time() - start

    def answers(first: int) -> str:
        texts = ([TEXT.format(first + n)] * len(store.task.inputs) for n in range(TRIES))
        times = [1000 * seconds("/write/try", texts=each, label=0) for each in texts]
        return f"median {statistics.median(times):.0f} ms, slowest {max(times):.0f} ms"

    print(f"Loading the model: {seconds('/write/prepare'):.1f} s")
    print(f"An answer: {answers(0)}")
    last = store.tries()[-1]
    inputs = (dict.fromkeys(last.inputs, TEXT.format(f"x{n}")) for n in range(LONG_LOG))
    others = ({"id": uuid.uuid4().hex, "inputs": each, "writer": "other"} for each in inputs)
    append_records(
        Log(store.workspace, store.task.name, Try).path, [last.model_copy(update=o) for o in others]
    )
    print(f"After {LONG_LOG:,} tries: {answers(TRIES)}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(sys.argv[1], Path(scratch) / "hard-bench")
