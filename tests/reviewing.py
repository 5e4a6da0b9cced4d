"""Small tasks to review, with scores that make row 0 the hardest, then row 1, and so on."""

import uuid
from contextlib import contextmanager
from datetime import UTC, datetime
from unittest.mock import patch

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from hard_bench.catalog import TASKS, SourceSplit
from hard_bench.records.logs import Log
from hard_bench.records.origin import ScoresOrigin
from hard_bench.records.scores import Scores
from hard_bench.records.verdicts import Verdict, standing
from hard_bench.records.versioned import append_records, read_records
from hard_bench.records.written import Check, Try
from hard_bench.regenerate.own_data import tasks_to_regenerate
from hard_bench.review import server
from hard_bench.review.session import ReviewSession, VerdictRequest
from hard_bench.review.store import ReviewStore
from hard_bench.sources import open_source
from hard_bench.sources.own.options import OwnOptions
from hard_bench.splits.store import write_splits


def text_task(standin, monkeypatch, texts, labels, names=("negative", "positive"), name="sst2"):
    """Takes the place of a catalog task. For a task of pairs, `texts` holds pairs."""
    real = TASKS[name]
    columns = zip(*texts, strict=True) if len(real.inputs) > 1 else [texts]
    table = pa.table({**dict(zip(real.inputs, map(list, columns), strict=True)), "label": labels})
    folder = standin.mirror / "glue" / name
    folder.mkdir(parents=True, exist_ok=True)
    pq.write_table(table, folder / "train.parquet")
    pq.write_table(table[:2], folder / "validation.parquet")
    changes = {
        "labels": tuple(names),
        "train": SourceSplit(name="train", rows=len(texts)),
        "tests": {"test": SourceSplit(name="validation", rows=2)},
    }
    monkeypatch.setitem(TASKS, name, real.model_copy(update=changes))
    return open_source(TASKS[name])


def own_task(workspace, path, **options):
    (task,), _ = tasks_to_regenerate(workspace, [str(path)], OwnOptions(**options))
    return open_source(task)


def origin_of(source, k, predictor="made-up", order="order verified", **others):
    """The origin of scores that a test makes up for this source."""
    return ScoresOrigin(
        edition="local",
        predictor=predictor,
        source_rows=len(source.train),
        source_fingerprint=source.fingerprint,
        order=order,
        k=k,
        seed=0,
        **others,
    )


def store_of(workspace, source, k):
    origin = origin_of(source, k, "none", "order unverified")
    falling = np.arange(len(source.train), 0, -1)
    scores = Scores.of(origin, source.labels, {"loss": falling, "gradnorm": falling})
    write_splits(workspace, source, scores)
    return ReviewStore(workspace, source, "loss")


def give(store, reviewer, row, verdict, label=None, kind=None):
    fields = {"row": row, "content": store.content(row), "verdict": verdict, "label": label}
    ReviewSession(store, kind).record(VerdictRequest(reviewer=reviewer, order="random", **fields))


def log_of(store):
    return read_records(store.workspace.verdicts_path(store.task.name), Verdict)


def held(store):
    return {
        (each.reviewer, each.row): (each.verdict, each.label) for each in standing(log_of(store))
    }


def a_try(text, writer, fooled=True, label="positive", round=1, kind="person", column="sentence"):
    other = "positive" if label == "negative" else "negative"
    return Try(
        id=uuid.uuid4().hex,
        round=round,
        model=f"m{round}",
        writer=writer,
        kind=kind,
        inputs={column: text},
        label=label,
        probabilities={other: 0.5 + fooled / 4, label: 0.5 - fooled / 4},
        time=datetime.now(UTC),
    )


def a_check(tried, reviewer, word, kind="person"):
    """`word` is a label's name, or a verdict that has none."""
    is_label = word not in ("ambiguous", "withdrawn", "undone")
    said = {"verdict": "labelled", "label": word} if is_label else {"verdict": word}
    return Check(example=tried.id, reviewer=reviewer, kind=kind, time=datetime.now(UTC), **said)


def write_logs(workspace, task, tries, checks=()):
    append_records(Log(workspace, task, Try).path, tries)
    append_records(Log(workspace, task, Check).path, checks)


@contextmanager
def served(store, reviewer=None, order="suspects", port=0, glance_ms=0):
    """Yields the printed address. Its pages take verdicts faster than a person could give them."""
    with (
        patch.object(server, "_GLANCE_MS", glance_ms),
        server.serving(ReviewSession(store), server.listen(port), reviewer, order) as url,
    ):
        yield url


def at(url, path):
    """Another path of a printed address, with its token."""
    return url.replace("/?", f"/{path}?")


def press(page, *keys):
    """Returns the row that is on show once the page is ready for the next key."""
    for key in keys:
        page.keyboard.press(key)
    page.wait_for_selector("body[aria-busy=false]")
    return int(page.inner_text("#row")) if page.is_visible("#row") else None
