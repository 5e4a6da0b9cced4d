"""Embedding tables."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from hard_bench.scoring.batch import at_least_float32
from hard_bench.scoring.terms import GradientTerm, Rules, Site, row_squares


@dataclass(frozen=True)
class Lookup:
    """The term of a table of `size` rows: ids (B, T), and the gradient (B, T, D) of each."""

    ids: Tensor
    gradient: Tensor
    size: int

    def dense(self, rows: slice) -> Tensor:
        return _added_by_slot(self.gradient[rows], self.ids[rows], self.size)

    def squares(self) -> Tensor:
        # A token that occurs twice adds into one row. An example touches at most T rows, so each
        # id's rank among the example's own ids can stand in for the id.
        ids = self.ids.contiguous()
        slots = torch.searchsorted(ids.sort(1).values, ids)
        return row_squares(_added_by_slot(self.gradient, slots, ids.shape[1]))


def _added_by_slot(gradient: Tensor, slots: Tensor, size: int) -> Tensor:
    """(B, T, D) -> (B, size, D)."""
    examples, _, width = gradient.shape
    slots = slots + size * torch.arange(examples, device=slots.device)[:, None]
    gradient = at_least_float32(gradient)
    total = gradient.new_zeros(examples * size, width)
    return total.index_add_(0, slots.flatten(), gradient.flatten(0, 1)).view(examples, size, width)


@dataclass(frozen=True)
class Read:
    """One plain call of `functional.embedding`."""

    ids: Tensor
    table: Tensor
    padding_id: int | None

    def term(self, ids: Tensor, gradient: Tensor) -> Lookup:
        """From ids (B, T) and their gradient (B, T, D). The padding row gets no gradient."""
        if self.padding_id is not None:
            gradient = gradient.masked_fill((ids == self.padding_id)[..., None], 0)
        return Lookup(ids.long(), gradient, len(self.table))

    def common_term(self, term: GradientTerm) -> Lookup:
        """From the term of the rows read, where all examples read the same ones: positions."""
        gradient = term.dense(slice(None))
        ids = self.ids.flatten().expand(len(gradient), -1)
        return self.term(ids, gradient.reshape(*ids.shape, -1))


def plain_read(
    input: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Read | None:
    """A description of this embedding call.

    None for the options under which an example's gradient would depend on its batch.
    """
    if max_norm is not None or scale_grad_by_freq:
        return None
    return Read(input, weight, None if padding_idx is None else padding_idx % len(weight))


def embedding(site: Site, input: Tensor, weight: Tensor, **options: Any) -> Tensor | None:
    """The rule for input (...) of ids, and weight (rows, D)."""
    read = plain_read(input, weight, **options)
    if read is None or not site.holds_batch(input.shape):
        return None

    def of_table(gradient: Tensor) -> Lookup:
        return read.term(site.by_example(input).flatten(1), site.tokens(gradient))

    output = functional.embedding(input, site.cut(weight), **options)
    return site.tap(output, [(weight, of_table)], [input])


RULES: Rules = {functional.embedding: embedding}
