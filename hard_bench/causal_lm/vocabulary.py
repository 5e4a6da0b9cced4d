"""A language model's head and its softmax, a part of the vocabulary at a time.

The logits of all tokens are never held at once, so memory does not grow with tokens × vocabulary.
"""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import wrap_torch_function

# Logits are made this many at a time. A CPU is fastest when they stay in its cache.
CPU_CHUNK = 2**20
GPU_CHUNK = 2**26
# So many are kept for the backward pass, which makes the others again.
MOST_KEPT = 2**25
_LEAST_WIDTH = 64

Linear = Callable[[Tensor, Tensor, Tensor | None], Tensor]


def autocast_dtype(device: torch.device) -> torch.dtype | None:
    """The type to which autocast rounds the device's products, if it is on."""
    is_on = torch.amp.is_autocast_available(device.type) and torch.is_autocast_enabled(device.type)
    return torch.get_autocast_dtype(device.type) if is_on else None


# So that the scorer sees one call, for which it has a rule.
@wrap_torch_function(lambda hidden, *_, **__: (hidden,))
def token_log_probs(
    hidden: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    targets: Tensor,
    cap: float | None,
    linear: Linear = functional.linear,
) -> Tensor:
    """The log-probability (B, A) of each target, from `hidden` (B, A, D) and a linear head.

    A negative target is padding, and gives 0. `cap` limits the logits softly, as Gemma's are.
    """
    softmax = ChunkedSoftmax(hidden, weight, bias, targets, cap, linear)
    return softmax.log_probs(hidden, weight, bias)


class ChunkedSoftmax:
    """One call of `token_log_probs`, with what its backward pass needs.

    The target is kept apart from the other tokens throughout: for an easy one, 1 - p would round.
    """

    # Of each of the N tokens that are computed, once the forward pass has run.
    _log_probs: Tensor
    _log_totals: Tensor
    _target_logits: Tensor
    _upstream: Tensor

    def __init__(
        self,
        hidden: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        targets: Tensor,
        cap: float | None,
        linear: Linear,
    ) -> None:
        self.hidden = hidden.detach().to(autocast_dtype(hidden.device) or weight.dtype)
        # Is shown each chunk (B, A, width) of the gradient at the head's output, and its input.
        self.observe: Callable[[Tensor, Tensor], None] | None = None
        self._weight, self._bias = weight.detach(), None if bias is None else bias.detach()
        self._targets, self._cap, self._linear = targets, cap, linear
        self._wide = torch.promote_types(self.hidden.dtype, torch.float32)
        # Padding is left out where finding it does not mean waiting for a device.
        self._live = targets.flatten().ge(0).nonzero()[:, 0] if targets.is_cpu else None
        self._rows, self._row_targets = self._flat(self.hidden), self._flat(targets).clamp(min=0)
        size = CPU_CHUNK if hidden.is_cpu else GPU_CHUNK
        # A chunk of the weight, or of its gradient, is no larger than that either.
        width = max(size // max(self._rows.shape) // _LEAST_WIDTH, 1) * _LEAST_WIDTH
        self._chunks = [slice(start, start + width) for start in range(0, len(weight), width)]
        self._kept: dict[int, Tensor] = {}

    def log_probs(self, hidden: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        """The result, which is differentiable in these three."""
        operands = hidden, weight, bias
        keeps = torch.is_grad_enabled() and any(x is not None and x.requires_grad for x in operands)
        return _LogProbs.apply(self, MOST_KEPT if keeps else 0, *operands)

    def forward(self, room: int) -> Tensor:
        others = self._rows.new_full((len(self._rows),), -torch.inf, dtype=self._wide)
        for chunk in self._chunks:
            logits = self._other_logits(chunk)
            others = torch.logaddexp(others, logits.logsumexp(1))
            if (room := room - logits.numel()) >= 0:
                self._kept[chunk.start] = logits
        own = (self._rows.to(self._wide) * self._weight[self._row_targets]).sum(1)
        own = self._capped(own if self._bias is None else own + self._bias[self._row_targets])
        self._target_logits, self._log_totals = own, torch.logaddexp(others, own)
        self._log_probs = functional.logsigmoid(own - others)
        return self.padded(self._log_probs).masked_fill(self._targets < 0, 0)

    def backward(self, upstream: Tensor, needs: tuple[bool, ...]) -> list[Tensor | None]:
        """The gradients of the hidden states, the weight and the bias, where they are needed."""
        self._upstream = self._flat(upstream.masked_fill(self._targets < 0, 0))
        of_rows = torch.zeros_like(self._rows, dtype=self._wide)
        of_weight = torch.empty_like(self._weight) if needs[1] else None
        of_bias = self._weight.new_empty(len(self._weight)) if needs[2] else None
        for chunk, gradient in self.gradients():
            if self.observe:
                self.observe(self.padded(gradient), self.hidden)
            of_rows += self._linear(gradient, self._weight[chunk].to(gradient.dtype).T, None)
            if of_weight is not None:
                of_weight[chunk] = gradient.T @ self._rows
            if of_bias is not None:
                of_bias[chunk] = gradient.sum(0)
        return [self.padded(of_rows), of_weight, of_bias]

    def gradients(self) -> Iterator[tuple[slice, Tensor]]:
        """Each chunk of the vocabulary, with the gradient (N, width) at the head's output."""
        at_targets = self._at_targets()
        for chunk in self._chunks:
            logits = self._kept.pop(chunk.start, None)
            logits = self._other_logits(chunk) if logits is None else logits
            gradient = self._at_others(logits, self._log_totals, self._upstream)
            yield chunk, self._add_at_targets(gradient, chunk, at_targets).to(self._rows.dtype)

    def gradient_at(self, ids: Tensor) -> Tensor:
        """The gradient (B, A, T) at the head's outputs for each example's own `ids` (B, T)."""
        logits = self.hidden @ self._weight[ids].to(self.hidden.dtype).mT
        if self._bias is not None:
            logits += self._bias[ids][:, None]
        is_target = self._targets[:, :, None] == ids[:, None]
        left_out = is_target | (self._targets < 0)[:, :, None]
        logits = self._capped(logits.to(self._wide)).masked_fill_(left_out, -torch.inf)
        others = self._at_others(logits, self.padded(self._log_totals), self.padded(self._upstream))
        return torch.where(is_target, self.padded(self._at_targets())[:, :, None], others)

    def padded(self, values: Tensor) -> Tensor:
        """(N, ...) -> (B, A, ...), with zeros for the tokens that were left out."""
        slots = self._targets.numel()
        if self._live is not None and len(self._live) < slots:
            values = values.new_zeros(slots, *values.shape[1:]).index_copy_(0, self._live, values)
        return values.unflatten(0, self._targets.shape)

    def _flat(self, values: Tensor) -> Tensor:
        return values.flatten(0, 1) if self._live is None else values.flatten(0, 1)[self._live]

    def _other_logits(self, chunk: slice) -> Tensor:
        dtype = self._rows.dtype
        bias = None if self._bias is None else self._bias[chunk].to(dtype)
        logits = self._linear(self._rows, self._weight[chunk].to(dtype), bias).to(self._wide)
        return self._add_at_targets(self._capped(logits), chunk, -torch.inf)

    def _add_at_targets(self, values: Tensor, chunk: slice, added: Tensor | float) -> Tensor:
        columns = self._row_targets - chunk.start
        nearest = columns.clamp(0, values.shape[1] - 1)
        added = torch.where(columns == nearest, added, values.new_zeros(()))
        return values.scatter_add_(1, nearest[:, None], added[:, None])

    def _at_others(self, logits: Tensor, log_totals: Tensor, upstream: Tensor) -> Tensor:
        slope = None if self._cap is None else self._slope(logits, self._cap)
        gradient = logits.sub_(log_totals[..., None]).exp_().mul_(-upstream[..., None])
        return gradient if slope is None else gradient.mul_(slope)

    def _at_targets(self) -> Tensor:
        slope = 1 if self._cap is None else self._slope(self._target_logits, self._cap)
        return -self._log_probs.expm1() * self._upstream * slope

    def _capped(self, logits: Tensor) -> Tensor:
        return logits if self._cap is None else logits.div_(self._cap).tanh_().mul_(self._cap)

    @staticmethod
    def _slope(capped: Tensor, cap: float) -> Tensor:
        return (1 - (capped / cap).square_()).clamp_(min=0)


class _LogProbs(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, softmax: ChunkedSoftmax, room: int, *_operands: Tensor | None) -> Tensor:
        ctx.softmax = softmax
        return softmax.forward(room)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, *ctx.softmax.backward(gradients[0], ctx.needs_input_grad[2:])
