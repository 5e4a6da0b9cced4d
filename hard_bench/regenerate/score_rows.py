"""Scoring every row once, in shards that survive a crash.

A shard holds whole batches, and says which rows they were. The batches do not depend on the number
of processes, so any number can finish what another began.
"""

import uuid
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Protocol

import numpy as np
import torch
from accelerate import Accelerator
from accelerate.utils import gather_object
from numpy.typing import NDArray
from torch import Tensor

from hard_bench.errors import HardBenchError
from hard_bench.kinds import Examples
from hard_bench.progress import progress, say
from hard_bench.records.files import read_arrays, write_arrays
from hard_bench.scoring import BatchScores
from hard_bench.scoring.batch import widest_dtype
from hard_bench.scoring.difficulty import LogitScore, score_columns
from hard_bench.selection.per_label import Ints
from hard_bench.sources import Source
from hard_bench.training.batches import feed, sorted_batches
from hard_bench.training.checkpoint import Timer
from hard_bench.training.memory import Halving
from hard_bench.training.processes import from_first
from hard_bench.training.sharding import catch_up

SHARD_SECONDS = 30.0


class BatchScorer(Protocol):
    """A `Scorer`, a `LossScorer`, or whatever else scores a batch, such as a served model."""

    @property
    def names(self) -> tuple[str, ...]:
        """The scores that it gives: the loss, and perhaps the gradient norm."""

    def __call__(self, inputs: Mapping[str, Tensor], labels: Tensor) -> BatchScores: ...


class Scoring:
    """Gives a batch's scores, with a column for each of `names`, in as many passes as it takes."""

    def __init__(
        self, scorer: BatchScorer, from_logits: Mapping[str, LogitScore], tokens: int
    ) -> None:
        self.names, self.tokens_per_batch = (*scorer.names, *from_logits), tokens
        self._scorer, self._from_logits, self._halving = scorer, from_logits, Halving()

    def __call__(self, targets: Ints, inputs: dict[str, Tensor]) -> Tensor:
        parts = self._halving(self._one_pass, targets, inputs)
        catch_up()
        return torch.cat(parts)

    def _one_pass(self, targets: Ints, inputs: dict[str, Tensor]) -> Tensor:
        labels = torch.from_numpy(targets)
        return score_columns(self._scorer(inputs, labels), labels, self._from_logits)


def score_rows(
    scoring: Scoring,
    examples: Examples,
    source: Source,
    folder: Path,
    accelerator: Accelerator,
    among: Ints | None = None,
    title: str | None = None,
) -> dict[str, NDArray[np.float64]]:
    """Each score for each training row, on every process. All of them must see `folder`.

    Rows that are not `among` those given get NaN. `title` is that of the progress bar.
    """
    # Equal rows are scored once. That also makes their tie exact, for the row index to break.
    _, first, copies = np.unique(source.train_digests, return_index=True, return_inverse=True)
    originals, device = first[copies], accelerator.device
    wanted = np.unique(originals if among is None else originals[among])
    # Only the first process reads the shards, so that all agree on what is left.
    earlier = list(folder.glob("*.npz")) if accelerator.is_main_process else []
    table = np.full((len(scoring.names), len(originals)), np.nan)
    done = from_first(_read_shards(earlier, table))
    if done.any():
        say(f"Scoring: resuming with {done.sum():,} of {len(wanted):,} rows done.")

    tokens = min(gather_object([scoring.tokens_per_batch]))
    batches = sorted_batches(wanted, examples.lengths, device, tokens)
    left = [rows[~done[rows]] for rows in batches if not done[rows].all()]
    mine = left[accelerator.process_index :: accelerator.num_processes]

    title = title or f"Scoring {source.task.name}"
    fed = progress(title, feed(examples, mine, device), total=len(mine))
    written, timer, targets = [], Timer(SHARD_SECONDS), source.targets
    order, saved, scored = np.concatenate(mine or [wanted[:0]]), 0, 0
    # Made at once: a small result kept from each batch would pin the heap around it, by megabytes.
    values = torch.empty(len(order), len(scoring.names), dtype=widest_dtype(device), device=device)
    for rows, inputs in fed:
        values[scored : scored + len(rows)] = scoring(targets[rows], inputs)
        scored += len(rows)
        if timer.is_due() or scored == len(order):
            # The one place where the CPU waits for a GPU.
            shard = {"rows": order[saved:scored], "values": values[saved:scored].cpu().numpy()}
            written.append(f"{uuid.uuid4().hex}.npz")
            write_arrays(folder / written[-1], shard)
            saved = scored
            timer.restart()
    # A process with one batch fewer still has its part of a split model to give.
    if len(mine) * accelerator.num_processes < len(left):
        catch_up()

    # By name: on a network drive, a folder's listing may lag behind another machine's writes.
    names = gather_object(written)
    later = [folder / name for name in names] if accelerator.is_main_process else []
    table, done = from_first((table, done | _read_shards(later, table)))
    if not done[wanted].all():
        raise HardBenchError(
            f"Scores that were written to {folder} are gone or damaged. "
            "Run the command again to make up for them."
        )
    for column in table:
        column[:] = column[originals]
    return dict(zip(scoring.names, table, strict=True))


def _read_shards(paths: Iterable[Path], table: NDArray[np.float64]) -> NDArray[np.bool_]:
    """Fills `table` (scores, rows) from those that are intact, and tells which rows they had."""
    found = np.zeros(table.shape[1], dtype=bool)
    for shard in filter(None, map(read_arrays, sorted(paths))):
        table[:, shard["rows"]] = shard["values"].T
        found[shard["rows"]] = True
    return found
