"""Linear layers, GPT-2's Conv1D, and bare products with a weight matrix."""

from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor
from torch.nn import functional

from hard_bench.scoring import kernels
from hard_bench.scoring.batch import at_least_float32
from hard_bench.scoring.terms import (
    GradientTerm,
    Memo,
    Rules,
    Site,
    alike,
    in_chunks,
    row_squares,
)

# A Gram matrix is symmetric, so a CPU makes only its lower half, in strips of this many columns.
_STRIP = 64


@dataclass(frozen=True)
class Outer:
    """Each example's (m, n) gradient is leftᵀ·right, with left (B, T, m) and right (B, T, n)."""

    left: Tensor
    right: Tensor
    # Where `right`'s Gram matrices are kept, if other terms have the same.
    memo: Memo | None = None

    def dense(self, rows: slice) -> Tensor:
        left, right = alike(self.left[rows], self.right[rows])
        return at_least_float32(kernels.products(left.mT, right.mT))

    def squares(self) -> Tensor:
        examples, tokens, m = self.left.shape
        n = self.right.shape[2]
        if tokens == 1:
            return row_squares(self.left) * row_squares(self.right)
        # Two (T, T) Gram matrices take up to T²(m + n) products; the gradient itself takes T·m·n.
        entries = sum((tokens - start) * (stop - start) for start, stop in self._strips())
        if entries * (m + n) < tokens * m * n:
            return in_chunks(self._by_gram, examples, tokens * tokens, self.left.device)
        # The transpose has the same norm, and is several times as quick if it is the wide one.
        wide = self if m <= n else Outer(self.right, self.left)
        return in_chunks(lambda r: row_squares(wide.dense(r)), examples, m * n, self.left.device)

    def rows_at(self, ids: Tensor) -> Tensor:
        """The rows `ids` (B, k) of each example's gradient: (B, k, n)."""
        columns = self.left.gather(2, ids[:, None].expand(-1, self.left.shape[1], -1))
        return Outer(columns, self.right).dense(slice(None))

    def _strips(self) -> list[tuple[int, int]]:
        tokens = self.left.shape[1]
        count = max(1, (tokens + _STRIP // 2) // _STRIP) if self.left.is_cpu else 1
        return list(pairwise([*range(0, count * _STRIP, _STRIP), tokens]))

    def _by_gram(self, rows: slice) -> Tensor:
        left, right = alike(self.left[rows], self.right[rows])
        sums = []
        for start, stop in self._strips():
            memo, key = {} if self.memo is None else self.memo, (rows.start, start, right.dtype)
            if key not in memo:
                memo[key] = kernels.products(right[:, start:], right[:, start:stop])
            entries = at_least_float32(kernels.products(left[:, start:], left[:, start:stop]))
            entries.mul_(memo[key])[:, stop - start :].mul_(2)
            sums.append(entries.sum((1, 2)))
        # Rounding can take a sum that should be zero just below it.
        return sum(sums[1:], sums[0]).clamp(min=0)


def linear(site: Site, input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor | None:
    """The rule for input (..., n), weight (m, n) and bias (m,)."""
    return _affine(site, input, weight, bias, transposed=False)


def matmul(site: Site, input: Tensor, other: Tensor) -> Tensor | None:
    """The rule for input (..., n) times other (n, m)."""
    return _affine(site, input, other, None, transposed=True)


def addmm(site: Site, input: Tensor, mat1: Tensor, mat2: Tensor) -> Tensor | None:
    """How Conv1D is written: the bias `input` (m,), plus mat1 (B·T, n) times mat2 (n, m)."""
    return _affine(site, mat1, mat2, input, transposed=True)


def _affine(
    site: Site, input: Tensor, weight: Tensor, bias: Tensor | None, transposed: bool
) -> Tensor | None:
    if weight.ndim != 2 or not site.holds_batch(input.shape[:-1]):
        return None
    if bias is not None and bias.ndim != 1:
        return None

    memo = site.memo(input)

    def of_weight(gradient: Tensor) -> GradientTerm:
        outputs, inputs = site.tokens(gradient), site.tokens(input)
        return Outer(inputs, outputs) if transposed else Outer(outputs, inputs, memo)

    uses = [(weight, of_weight), site.broadcast(bias)]
    matrix = site.cut(weight).T if transposed else site.cut(weight)
    return site.tap(kernels.linear(input, matrix, site.cut(bias)), uses, [input])


RULES: Rules = {
    functional.linear: linear,
    torch.addmm: addmm,
    torch.matmul: matmul,
    torch.mm: matmul,
    Tensor.matmul: matmul,
    Tensor.mm: matmul,
    Tensor.__matmul__: matmul,
}
