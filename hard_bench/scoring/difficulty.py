"""Scores that need no gradient: from logits (B, C), or from how an example fared in training.

Each gives a value for every example, and higher is harder.
"""

from collections.abc import Callable, Mapping

import numpy as np
import torch
from numpy.typing import NDArray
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
    """(B, scores), on the model's device: the loss, any gradient norm, then `from_logits`."""
    labels = sent(labels, found.logits.device)
    columns = [found.loss] if found.gradnorm is None else [found.loss, found.gradnorm]
    columns += [score(found.logits, labels) for score in from_logits.values()]
    return torch.stack([widest(each) for each in columns], 1)


class Dynamics:
    """Follows each row's margin and probability through training.

    It keeps running totals, so its size does not grow with the epochs. A row may be seen once, by
    one process, between two calls of `settle`.
    """

    def __init__(self, rows: int, device: torch.device) -> None:
        # Whether the row was seen, its negated margin, and its label's probability.
        self._latest = torch.zeros(rows, 3, device=device)
        sums, counts = ("margins", "mean", "squares"), ("visits", "forgotten")
        self.state = {
            **{name: torch.zeros(rows, dtype=torch.float64) for name in sums},
            **{name: torch.zeros(rows, dtype=torch.int32) for name in counts},
            **{name: torch.zeros(rows, dtype=torch.bool) for name in ("right", "learned")},
        }

    def see(self, rows: Tensor, logits: Tensor, labels: Tensor) -> None:
        probability = logits.softmax(1).gather(1, labels[:, None])[:, 0]
        facts = (torch.ones_like(probability), margin(logits, labels).float(), probability)
        self._latest[rows] = torch.stack(facts, dim=1)

    def settle(self, add_up: Callable[[Tensor], Tensor]) -> None:
        latest, state = add_up(self._latest).cpu(), self.state
        rows = latest[:, 0].nonzero()[:, 0]
        margins, probability = latest[rows, 1], latest[rows, 2].double()
        self._latest.zero_()
        state["visits"][rows] += 1
        state["margins"][rows] += margins
        # Welford's update: a difference of summed squares would lose a small deviation.
        surprise = probability - state["mean"][rows]
        state["mean"][rows] += surprise / state["visits"][rows]
        state["squares"][rows] += surprise * (probability - state["mean"][rows])
        right = margins < 0
        state["forgotten"][rows] += state["right"][rows] & ~right
        state["right"][rows] = right
        state["learned"][rows] |= right

    def scores(self) -> dict[str, NDArray[np.float64]]:
        """The four scores, by name.

        Higher is harder, so the area under the margin and the confidence are negated.
        """
        state, visits = self.state, self.state["visits"]
        columns = {
            "aum": state["margins"] / visits,
            # No row can be forgotten as often as it is visited.
            "forgetting": torch.where(state["learned"], state["forgotten"], visits),
            "confidence": -state["mean"],
            "variability": (state["squares"] / visits).sqrt(),
        }
        return {name: column.double().numpy() for name, column in columns.items()}
