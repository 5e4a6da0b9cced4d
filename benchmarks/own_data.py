"""CPU time and peak memory of commands on generated photos, texts and chats.

Each command runs in a process of its own, so its figures include Python's imports. Linux only.
"Peak" is the kernel's high-water mark of resident memory, which counts the pages of mapped files
that were read. The system drops those when it needs room. "Own" leaves them out: it is the highest
`RssAnon`, read every 10 ms.
"""

import argparse
import csv
import json
import multiprocessing
import os
import random
import resource
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from measuring import resident_bytes
from PIL import Image

PHOTO_LABELS, WORDS, WORDS_PER_LABEL, WORDS_PER_TEXT = 5, 30_000, 30, 12
REPORT_ROWS, REPORT_K = 26_000, 8
SENTENCES = 2000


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


def sentences() -> list[str]:
    rng, letters = random.Random(0), "etaoinshrdlucmfwyp"
    words = ["".join(rng.choices(letters, k=rng.randint(2, 9))) for _ in range(5000)]
    ends = [*"." * 36, "?", "!", " (in 2024).", ", it’s said."]
    return [" ".join(rng.choices(words, k=10)) + rng.choice(ends) for _ in range(SENTENCES)]


def write_chats(megabytes: int) -> None:
    """Chats of one to three exchanges and about 5 kB, each with an id."""
    rng, pool = random.Random(0), sentences()

    def turn(role: str, least: int, most: int) -> dict[str, str]:
        return {"role": role, "content": "\n".join(rng.choices(pool, k=rng.randint(least, most)))}

    with Path("chats.jsonl").open("wb") as file:
        while file.tell() < megabytes * 10**6:
            pairs = [
                (turn("user", 3, 6), turn("assistant", 10, 56)) for _ in range(rng.randint(1, 3))
            ]
            row = {"id": file.tell(), "messages": [each for pair in pairs for each in pair]}
            file.write(json.dumps(row, ensure_ascii=False).encode() + b"\n")


def write_language_model() -> None:
    """A Llama of width 16 for which a sentence is one token, so that the pipeline's costs show."""
    import tokenizers
    import transformers

    known = ["<unk>", "</s>", "user", "assistant", *sentences()]
    core = tokenizers.Tokenizer(
        tokenizers.models.WordLevel({t: i for i, t in enumerate(known)}, "<unk>")
    )
    core.pre_tokenizer = tokenizers.pre_tokenizers.Split("\n", "removed")
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=core, eos_token="</s>")
    tokenizer.chat_template = (
        "{% for m in messages %}{{ m.role + '\\n' + m.content + '</s>' }}{% endfor %}"
        "{% if add_generation_prompt %}{{ 'assistant\\n' }}{% endif %}"
    )
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 1}
    config = transformers.LlamaConfig(vocab_size=len(known), num_hidden_layers=1, **sizes)
    transformers.set_seed(0)
    transformers.LlamaForCausalLM(config).save_pretrained("tiny")
    tokenizer.save_pretrained("tiny")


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
    own = 0

    def watch() -> None:
        nonlocal own
        while True:
            own = max(own, resident_bytes("RssAnon"))
            time.sleep(0.01)

    threading.Thread(target=watch, daemon=True).start()
    work(*arguments)
    used = resource.getrusage(resource.RUSAGE_SELF)
    if title:
        sizes = " | ".join(f"{size / 2**20:,.0f}" for size in (resident_bytes(), own))
        seconds = used.ru_utime + used.ru_stime
        print(f"| {title} | {seconds:.1f} | {sizes} |", file=sys.__stdout__, flush=True)


def measure_chats(megabytes: int, is_scored: bool) -> None:
    write_chats(megabytes)
    data = f"{megabytes:,} MB of chats"
    measured(f"Import, {data}", import_data, "chats.jsonl")
    if is_scored:
        measured(None, write_language_model)
        flags = "--predictor", "tiny", "--k", "10%"
        measured(f"`regenerate` after it, {data}", command, "regenerate", "chats", *flags)
        measured(f"`export` of a tenth, {data}", command, "export", "chats_loss", "best.jsonl")
        measured(f"`export` of all, {data}", command, "export", "chats", "all.jsonl")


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
    parser.add_argument(
        "--chats", type=int, nargs="+", metavar="MB", help="measure only files of chats"
    )
    parser.add_argument("--import-only", action="store_true", help="do not score the chats")
    arguments = parser.parse_args()
    os.environ.pop("HARD_BENCH_HOME", None)
    os.environ["OMP_NUM_THREADS"] = "1"
    # A pretrained judge's time would hide the commands' own.
    os.environ |= {"HARD_BENCH_TEXT_JUDGE": "tfidf", "HARD_BENCH_IMAGE_JUDGE": "pixels"}
    print("| Command | CPU seconds | Peak MiB | Own MiB |\n|---|---|---|---|", flush=True)
    if arguments.chats:
        for megabytes in arguments.chats:
            with tempfile.TemporaryDirectory() as folder:
                os.chdir(folder)
                measure_chats(megabytes, not arguments.import_only)
        return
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
