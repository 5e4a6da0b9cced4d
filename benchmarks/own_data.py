"""CPU time and peak memory of commands on generated photos, and on texts with many labels.

Each command runs in a process of its own, so its figures include Python's imports. Linux only.
"""

import argparse
import csv
import multiprocessing
import os
import resource
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
from measuring import resident_bytes
from PIL import Image

PHOTO_LABELS, WORDS, WORDS_PER_LABEL, WORDS_PER_TEXT = 5, 30_000, 30, 12
REPORT_ROWS, REPORT_K = 26_000, 8


def write_photos(count: int, side: int) -> None:
    """Noise, which makes a small JPEG as many bytes as a far larger photo."""
    rng = np.random.default_rng(0)
    for number in range(count):
        path = Path("photos", f"class{number % PHOTO_LABELS}", f"{number}.jpg")
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng.integers(0, 256, (side, side, 3), np.uint8)).save(path, quality=95)


def write_texts(count: int, labels: int) -> None:
    """A third of a text's words are its label's own, and the others follow Zipf's law."""
    rng = np.random.default_rng(0)
    own, ids = rng.integers(0, WORDS, (labels, WORDS_PER_LABEL)), np.arange(count) % labels
    words = rng.zipf(1.2, (count, WORDS_PER_TEXT)) % WORDS
    words[:, ::3] = own[ids[:, None], rng.integers(0, WORDS_PER_LABEL, words[:, ::3].shape)]
    with Path("texts.csv").open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["text", "label"])
        for row, label in zip(words, ids, strict=True):
            writer.writerow([" ".join(f"w{word}" for word in row), f"label{label}"])


def write_report_texts(labels: int) -> None:
    """Texts of 20 words, of which three hint at the label."""
    rng = np.random.default_rng(0)
    with Path("texts.csv").open("w") as file:
        file.write("text,label\n")
        for row in range(REPORT_ROWS):
            words = [*rng.integers(WORDS, size=17), *(row % labels + rng.integers(5, size=3))]
            file.write(f"{' '.join(f'w{word}' for word in words)},class{row % labels}\n")


def import_data(source: str) -> None:
    """The first step of `regenerate`."""
    from hard_bench.records.workspace import Workspace
    from hard_bench.regenerate.own_data import tasks_to_regenerate

    tasks_to_regenerate(Workspace(Path("hard-bench").absolute()), [source])


def store_splits(name: str, k: int = 2) -> None:
    """The last step of `regenerate`, with random scores for a predictor's."""
    from hard_bench.records.origin import ScoresOrigin
    from hard_bench.records.scores import Scores
    from hard_bench.records.workspace import Workspace
    from hard_bench.regenerate.own_data import tasks_to_regenerate
    from hard_bench.sources import open_source
    from hard_bench.splits.store import write_splits

    workspace = Workspace(Path("hard-bench").absolute())
    source = open_source(tasks_to_regenerate(workspace, [name])[0][0])
    origin = ScoresOrigin(
        edition="local",
        predictor="none",
        source_rows=len(source.train),
        source_fingerprint=source.fingerprint,
        order="order unverified",
        k=k,
        seed=0,
    )
    values = np.random.default_rng(0).random(len(source.train))
    scores = Scores.of(origin, source.labels, {"loss": values, "gradnorm": values})
    write_splits(workspace, source, scores)


def give_verdict(name: str) -> None:
    from hard_bench.records.workspace import Workspace
    from hard_bench.review.session import ReviewSession, VerdictRequest
    from hard_bench.review.store import ReviewStore

    store = ReviewStore.open(Workspace(Path("hard-bench").absolute()), f"{name}_loss")
    answer = {"row": 0, "content": store.content(0), "verdict": "correct"}
    ReviewSession(store, "model").record(VerdictRequest(reviewer="m", order="random", **answer))
    store.refresh()


def store_guesses(labels: int) -> None:
    """Runs of a method that gives random probabilities."""
    import hard_bench

    def guess(train):
        return lambda test: rng.dirichlet(np.ones(labels), len(test))

    rng = np.random.default_rng(0)
    hard_bench.experiment("texts", guess, name="guess", splits=["random", "loss"], seeds=2)


def command(*arguments: str) -> None:
    from hard_bench.cli import main

    sys.argv = ["hard-bench", *arguments]
    try:
        main()
    except SystemExit as stop:
        if stop.code:
            raise


def measured(title: str | None, work: Callable[..., None], *arguments: object) -> None:
    process = multiprocessing.get_context("spawn").Process(
        target=_measure, args=(title, work, arguments)
    )
    process.start()
    process.join()
    if process.exitcode:
        sys.exit(Path("log").read_text())


def _measure(title: str | None, work: Callable[..., None], arguments: tuple) -> None:
    sys.stdout = sys.stderr = Path("log").open("w", buffering=1)  # noqa: SIM115
    work(*arguments)
    used = resource.getrusage(resource.RUSAGE_SELF)
    peak = resident_bytes() / 2**20
    if title:
        seconds = used.ru_utime + used.ru_stime
        print(f"| {title} | {seconds:.1f} | {peak:,.0f} |", file=sys.__stdout__, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", type=int, nargs="*", default=[500, 5_000])
    parser.add_argument("--side", type=int, default=256, help="of a photo, in pixels")
    parser.add_argument(
        "--texts",
        nargs="*",
        metavar="ROWSxLABELS",
        default=["20000x1000", "200000x1000", "200000x10000"],
        help="a fifth of the rows is held out",
    )
    parser.add_argument("--reports", type=int, nargs="*", metavar="LABELS", default=[1000, 2500])
    arguments = parser.parse_args()
    os.environ.pop("HARD_BENCH_HOME", None)
    os.environ["OMP_NUM_THREADS"] = "1"
    # A pretrained judge's time would hide the commands' own.
    os.environ |= {"HARD_BENCH_TEXT_JUDGE": "tfidf", "HARD_BENCH_IMAGE_JUDGE": "pixels"}
    print("| Command | CPU seconds | Peak MiB |\n|---|---|---|", flush=True)
    for count in arguments.photos:
        with tempfile.TemporaryDirectory() as folder:
            os.chdir(folder)
            write_photos(count, arguments.side)
            size = sum(path.stat().st_size for path in Path("photos").glob("*/*")) / 2**20
            data = f"{count:,} photos ({size:,.0f} MiB)"
            measured(f"Import, {data}", import_data, "./photos")
            measured(None, store_splits, "photos")
            measured(None, give_verdict, "photos")
            measured(f"Unchanged `build`, {data}", command, "build", "photos")
            measured(f"`review --status`, {data}", command, "review", "photos_loss", "--status")
    for shape in arguments.texts:
        count, labels = map(int, shape.split("x"))
        with tempfile.TemporaryDirectory() as folder:
            os.chdir(folder)
            write_texts(count, labels)
            measured(None, import_data, "texts.csv")
            measured(None, store_splits, "texts")
            measured(None, give_verdict, "texts")
            title = f"First `review`, {count:,} texts with {labels:,} labels"
            measured(title, command, "review", "texts_loss", "--export", "sheet.csv")
    for labels in arguments.reports:
        with tempfile.TemporaryDirectory() as folder:
            os.chdir(folder)
            write_report_texts(labels)
            measured(None, import_data, "texts.csv")
            measured(None, store_splits, "texts", REPORT_K)
            measured(None, store_guesses, labels)
            measured(f"`report`, {REPORT_ROWS:,} texts with {labels:,} labels", command, "report")


if __name__ == "__main__":
    main()
