"""Gradient terms, and the sites at which rules make them.

A term is what one use of a parameter adds to each example's gradient, kept compact.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import torch
from torch import Tensor

from hard_bench.scoring.batch import at_least_float32
from hard_bench.training.precision import lacks_bfloat16

# Per-example gradients of a layer are made for only as many examples as fit in this many numbers.
# A CPU is fastest when they stay in its cache; a GPU, when it is given much at once.
CPU_BUDGET = 2**20
GPU_BUDGET = 2**25


class GradientTerm(Protocol):
    def dense(self, rows: slice) -> Tensor:
        """The gradients of these examples, (rows, *parameter's shape)."""

    def squares(self) -> Tensor:
        """Every example's squared norm, (B,)."""


@dataclass(frozen=True)
class Dense:
    """Gradients (B, *shape) that are small enough to hold: a bias, a norm's scale."""

    gradients: Tensor

    def dense(self, rows: slice) -> Tensor:
        return self.gradients[rows]

    def squares(self) -> Tensor:
        return row_squares(self.gradients)


@dataclass(frozen=True)
class Derived:
    """The term of a value computed from a parameter, carried back to it by autograd."""

    term: GradientTerm
    value: Tensor
    parameter: Tensor
    examples: int

    def dense(self, rows: slice) -> Tensor:
        gradients = self.term.dense(rows).to(self.value.dtype)
        (result,) = torch.autograd.grad(
            self.value, self.parameter, gradients, retain_graph=True, is_grads_batched=True
        )
        return at_least_float32(result)

    def squares(self) -> Tensor:
        return squares_of_sum([self], self.examples, self.parameter)


def row_squares(values: Tensor) -> Tensor:
    """Each example's sum of squares.

    (B, ...) -> (B,). `sum` adds pairwise; `vector_norm` loses digits on long rows.
    """
    squares = at_least_float32(values).square()
    return squares.sum(tuple(range(1, squares.ndim))) if squares.ndim > 1 else squares


def alike(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """Both tensors in the type to multiply them in: bfloat16 if either is, as under autocast.

    Such products are added up in float32. float16 is widened, because its squares overflow.
    """
    if torch.bfloat16 in (first.dtype, second.dtype) and not lacks_bfloat16(first.device):
        return first.bfloat16(), second.bfloat16()
    return at_least_float32(first), at_least_float32(second)


def budget(device: torch.device) -> int:
    """How many numbers the per-example gradients of one layer may take at once."""
    return CPU_BUDGET if device.type == "cpu" else GPU_BUDGET


def in_chunks(
    compute: Callable[[slice], Tensor], examples: int, size_each: int, device: torch.device
) -> Tensor:
    """`compute` over a few examples at a time, each of which needs `size_each` numbers."""
    step = max(1, budget(device) // max(1, size_each))
    if step >= examples:
        return compute(slice(None))
    # A power of two fills whole vectors, and leaves no stub of a batch that is one too.
    step = 2 ** (step.bit_length() - 1)
    return torch.cat([compute(slice(start, start + step)) for start in range(0, examples, step)])


def squares_of_sum(terms: Sequence[GradientTerm], examples: int, parameter: Tensor) -> Tensor:
    """Squared norms (B,) of any terms of one parameter, added up before they are squared."""

    def compute(rows: slice) -> Tensor:
        total = terms[0].dense(rows)
        for term in terms[1:]:
            total = total + term.dense(rows)
        return row_squares(total)

    return in_chunks(compute, examples, parameter.numel(), parameter.device)


# An operand, and how its term follows from the gradient at the tapped tensor.
Use = tuple[Tensor | None, Callable[[Tensor], GradientTerm]]
Rules = dict[Any, Callable[..., Tensor | None]]
Memo = dict[Any, Tensor]


@dataclass(frozen=True)
class Site:
    """One call whose result holds B examples, one after another along `axis`.

    A rule takes a site and the call's own arguments. It makes the call with its common operands
    (parameters, and values computed from them alone) `cut` from the graph, and `tap`s the result.
    A rule that returns None declines, and those parameters go to the fallback.
    """

    function: Callable[..., Tensor]
    examples: int
    axis: int
    is_common: Callable[[Any], bool]
    # (result, uses, the activations that the uses read) -> the result, watched
    tap: Callable[[Tensor, Sequence[Use], Sequence[Tensor]], Tensor]
    # A store that consecutive calls on one input share, as a query, a key and a value do.
    memo: Callable[[Tensor], Memo]

    def cut(self, operand: Any) -> Any:
        return operand.detach() if self.is_common(operand) else operand

    def holds_batch(self, shape: Sequence[int]) -> bool:
        size = shape[self.axis] if self.axis < len(shape) else 0
        return size > 0 and size % self.examples == 0

    def by_example(self, values: Tensor) -> Tensor:
        """(..., B·k, ...) -> (B, ..., k, ...)."""
        return values.unflatten(self.axis, (self.examples, -1)).movedim(self.axis, 0)

    def tokens(self, values: Tensor) -> Tensor:
        """(..., width) -> (B, T, width), where T counts all of an example's positions."""
        return self.by_example(values).reshape(self.examples, -1, values.shape[-1])

    def broadcast(self, operand: Any, channels_first: bool = False) -> Use:
        """The use of an operand that is added to the result, as a bias is. It may be None."""
        return operand, lambda gradient: self.summed(gradient, operand.shape, channels_first)

    def summed(self, values: Tensor, shape: Sequence[int], channels_first: bool = False) -> Dense:
        """Undo the broadcast of an operand of `shape`, for each example: (B, *shape)."""
        missing = (1,) * (values.ndim - len(shape))
        aligned = (1, *shape, *missing[1:]) if channels_first else (*missing, *shape)
        total = at_least_float32(self.by_example(values)).sum_to_size(self.examples, *aligned)
        return Dense(total.reshape(self.examples, *shape))
