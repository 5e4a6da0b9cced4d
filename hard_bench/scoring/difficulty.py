"""Scores that need only logits (B, C) and labels (B,). Each gives (B,), and higher is harder."""

from collections.abc import Callable, Mapping

import torch
from torch import Tensor

from hard_bench.scoring.batch import BatchScores, widest
from hard_bench.training.batches import sent

LogitScore = Callable[[Tensor, Tensor], Tensor]


def el2n(logits: Tensor, labels: Tensor) -> Tensor:
    """‖p − onehot(y)‖."""
    # 1 − p_y is taken as the sum of the others: for an easy example the difference is all rounding.
    others = widest(logits).softmax(1).scatter_(1, labels[:, None], 0)
    return torch.hypot(others.sum(1), torch.linalg.vector_norm(others, dim=1))


def margin(logits: Tensor, labels: Tensor) -> Tensor:
    """The largest other logit minus the label's: the usual margin, negated."""
    rival = logits.scatter(1, labels[:, None], -torch.inf).amax(1)
    return widest(rival) - widest(logits.gather(1, labels[:, None])[:, 0])


FROM_LOGITS: dict[str, LogitScore] = {"el2n": el2n, "margin": margin}


def score_columns(
    found: BatchScores, labels: Tensor, from_logits: Mapping[str, LogitScore]
) -> Tensor:
    """(B, scores), on the model's device: the loss, the gradient norm, then `from_logits`."""
    labels = sent(labels, found.logits.device)
    extra_scores = [score(found.logits, labels) for score in from_logits.values()]
    return torch.stack([widest(each) for each in (found.loss, found.gradnorm, *extra_scores)], 1)
