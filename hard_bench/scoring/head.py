"""A language model's head, whose logits exist only a part of the vocabulary at a time."""

from dataclasses import dataclass

import torch
from torch import Tensor

from hard_bench.causal_lm.vocabulary import ChunkedSoftmax, token_log_probs
from hard_bench.scoring import kernels
from hard_bench.scoring.batch import at_least_float32
from hard_bench.scoring.linear import Outer
from hard_bench.scoring.terms import Dense, Memo, Rules, Site, Use, alike


@dataclass(frozen=True)
class Head:
    """The term of a head's weight (V, D), whose squares were added up as the chunks went by."""

    softmax: ChunkedSoftmax
    total: Tensor

    def dense(self, rows: slice) -> Tensor:
        chunks = self.softmax.gradients()
        terms = (Outer(self.softmax.padded(x), self.softmax.hidden) for _, x in chunks)
        return torch.cat([term.dense(rows) for term in terms], 1)

    def squares(self) -> Tensor:
        return self.total

    def rows_at(self, ids: Tensor) -> Tensor:
        gradient, hidden = alike(self.softmax.gradient_at(ids), self.softmax.hidden)
        return at_least_float32(gradient.mT @ hidden)


def head(
    site: Site,
    hidden: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    targets: Tensor,
    cap: float | None,
) -> Tensor | None:
    """The rule for `token_log_probs`: hidden (B, A, D), weight (V, D) and bias (V,)."""
    if site.axis != 0 or len(hidden) != site.examples:
        return None
    softmax = ChunkedSoftmax(hidden, weight, bias, targets, cap, kernels.linear)
    squares: list[Tensor] = []
    sums: list[Tensor] = []
    memo: Memo = {}

    def observe(gradient: Tensor, states: Tensor) -> None:
        squares.append(Outer(gradient, states, memo).squares())
        if bias is not None:
            sums.append(at_least_float32(gradient).sum(1))

    softmax.observe = observe
    uses: list[Use] = [
        (weight, lambda _: Head(softmax, torch.stack(squares).sum(0))),
        (bias, lambda _: Dense(torch.cat(sums, 1))),
    ]
    # The input is watched and not the result, so as to report after the chunks have gone by.
    return softmax.log_probs(site.tap(hidden, uses, []), site.cut(weight), site.cut(bias))


RULES: Rules = {token_log_probs: head}
