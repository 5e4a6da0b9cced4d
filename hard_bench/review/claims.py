"""Keeps a row that is on one reviewer's screen from the others, whichever server they use."""

import time
from collections.abc import Sequence
from contextlib import suppress
from typing import TypeVar

from hard_bench.records.origin import short_hash
from hard_bench.review.reviewers import Reviewer
from hard_bench.review.store import ReviewStore

_CLAIM_SECONDS = 120

Row = TypeVar("Row", int, str)


def claim(
    store: ReviewStore, reviewer: Reviewer, queue: Sequence[Row], of: str = "claims"
) -> Row | None:
    """Reserve the queue's first free row, or else its first, and free the reviewer's last one."""
    name, own = f"{of}-{store.task.name}", short_hash([reviewer.name, reviewer.kind])
    folder = store.workspace.root / ".locks" / name
    row, taken = next(iter(queue), None), set()
    # Without claims, a row merely gets a second opinion.
    with store.workspace.lock(name), suppress(OSError):
        folder.mkdir(exist_ok=True)
        for path in folder.iterdir():
            holder, _, held = path.name.partition("-")
            if holder == own or path.stat().st_mtime < time.time() - _CLAIM_SECONDS:
                path.unlink()
            else:
                taken.add(held)
        row = next((each for each in queue if str(each) not in taken), row)
        if row is not None:
            (folder / f"{own}-{row}").touch()
    return row
