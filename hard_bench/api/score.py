"""`hard_bench.score`: how hard each row of a user's dataset is for the user's own model."""

from collections.abc import Sequence, Sized
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from hard_bench.api.completions import are_completions, completion_batches
from hard_bench.api.user_model import UserModel, in_precision, warn_if_mostly_frozen
from hard_bench.api.user_rows import Row, batches_by_shape, class_rows, naming_the_row, open_rows
from hard_bench.causal_lm.token_rows import collate
from hard_bench.errors import HardBenchError, require_count
from hard_bench.progress import progress
from hard_bench.scoring import LossScorer, Scorer
from hard_bench.scoring.difficulty import FROM_LOGITS, score_columns
from hard_bench.training.batches import Ints
from hard_bench.training.memory import Halving

# So many rows show whether the model gives probabilities.
_CHECKED_ROWS = 16


def score(
    model: nn.Module,
    dataset: Any,
    *,
    label: str | None = None,
    exclude: Sequence[str] = (),
    batch_size: int | None = None,
    precision: str = "float32",
    output: int | str | None = None,
    loss_only: bool = False,
) -> dict[str, NDArray[Any]]:
    """Measures how hard each row of a dataset is for a model of your own.

    Args:
        model: A trained PyTorch or Transformers classifier, or a Transformers causal language
            model, with or without an adapter. It is left as it was.
        dataset: A `datasets` or PyTorch dataset, or a list. Its rows are dicts, or tuples that
            end in the label. A causal model's have `input_ids`, and `labels` that are -100
            wherever a token is not scored.
        label: The label column, if it is neither "label" nor "labels".
        exclude: Parameters whose name contains one of these are left out of the gradient norm.
        batch_size: Rows in a pass through the model. By default it follows from their size.
        precision: "float32" is exact. "bfloat16" is faster where the hardware has it.
        output: The position or name of the logits, if the model returns several things. By
            default it is "logits", or else the first, if no other could be logits.
        loss_only: Leave out `gradnorm`. That saves the backward pass, and the model may be frozen.

    Returns:
        An array with one entry per row for each of `loss`, `gradnorm`, `el2n` and `margin`, in
        all of which higher is harder, and for `label`. For a causal model they are `loss` (the
        mean over the scored tokens), `gradnorm`, and `tokens` (how many were scored).

    Raises:
        HardBenchError: The model cannot read the rows, or does not return logits.

    Example:
        >>> import hard_bench, torch
        >>> model = torch.nn.Linear(2, 2, bias=False)
        >>> _ = torch.nn.init.eye_(model.weight)
        >>> rows = [(torch.tensor([2.0, 0.0]), 0), (torch.tensor([2.0, 0.0]), 1)]
        >>> hard_bench.score(model, rows)["loss"].round(2).tolist()
        [0.13, 2.13]
    """
    if batch_size is not None:
        require_count("batch_size", batch_size)
    wrapped = UserModel(model, output)
    first, items = open_rows(dataset)
    wrapped.reads_completions = are_completions(wrapped, first, label)
    scorer = LossScorer(wrapped, precision) if loss_only else Scorer(wrapped, exclude, precision)
    halving = Halving()
    if not loss_only:
        warn_if_mostly_frozen(wrapped, exclude)
    if wrapped.reads_completions:
        reported, from_logits = "tokens", {}
        groups = completion_batches(items, wrapped, label, batch_size)
    else:
        reported, from_logits = "label", FROM_LOGITS
        rows = class_rows(dataset, first, items, wrapped, label)
        groups = batches_by_shape(rows, batch_size, next(wrapped.parameters()).device)
    first_logits: list[Tensor] = []

    def scores_of(batch: list[Row], places: Ints, inputs: dict[str, Tensor]) -> Tensor:
        part = [batch[place] for place in places]
        targets = torch.tensor([row.target for row in part])
        with naming_the_row(wrapped, part):
            found = scorer(inputs, targets)
        if len(first_logits) < _CHECKED_ROWS:  # Only at first, because it waits for the device.
            first_logits.extend(found.logits[:_CHECKED_ROWS])
            if len(first_logits) >= _CHECKED_ROWS:
                _require_logits(torch.stack(first_logits))
        return score_columns(found, targets, from_logits)

    tables: list[Tensor] = []
    # By row number, in the order of scoring.
    beside: dict[int, int] = {}
    total = len(dataset) if isinstance(dataset, Sized) else None
    with progress("Scoring", total=total, unit="row") as bar, in_precision(wrapped, precision):
        for group in groups:
            parts = []
            for batch in group:
                inputs = _collated(wrapped, [row.inputs for row in batch])
                parts += halving(partial(scores_of, batch), np.arange(len(batch)), inputs)
                beside |= {row.number: row.reported for row in batch}
                bar.update(len(batch))
            tables.append(torch.cat(parts).cpu())
    if len(first_logits) < _CHECKED_ROWS:
        _require_logits(torch.stack(first_logits))
    order = np.argsort(list(beside))
    table = torch.cat(tables).double().numpy()[order].T.copy()
    columns = dict(zip((*scorer.names, *from_logits), table, strict=True))
    return columns | {reported: np.array(list(beside.values()))[order]}


def _collated(model: UserModel, rows: list[Any]) -> dict[str, Tensor]:
    if model.reads_completions:
        return collate(rows)
    return {name: torch.stack([row[name] for row in rows]) for name in rows[0]}


def _require_logits(logits: Tensor) -> None:
    """Refuses a model that ends in softmax.

    A second softmax would flatten every score, and hide the gradients of the hardest rows.
    """
    values = logits.float().cpu()
    # Whatever type they come in, values that were computed in 16 bits add up only roughly.
    is_rounded = values.equal(values.bfloat16().float()) or values.equal(values.half().float())
    sums_to_one = (values.sum(1) - 1).abs().max() <= (1e-2 if is_rounded else 1e-4)
    if sums_to_one and values.min() >= 0 and values.unique().numel() > 1:
        raise HardBenchError(
            "The model gives probabilities, but the scores need logits. "
            "Leave out its last softmax, or use log_softmax."
        )
