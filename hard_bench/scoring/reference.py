"""Plain autograd, one example at a time: the fast scorer's yardstick and its fallback."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from functools import partial

import torch
from torch import Tensor, nn

from hard_bench.scoring.batch import (
    Batch,
    BatchScores,
    as_scores,
    device_of,
    evaluating,
    losses,
    require_logits,
    scored_parameters,
    widest_dtype,
)
from hard_bench.scoring.graph import mend_batch_norms
from hard_bench.scoring.recompute import Activations
from hard_bench.scoring.terms import budget

# A gradient is copied to float64 in parts. Larger copies would leave holes in a CPU's heap.
_CPU_PART = 2**16


def reference_scores(
    model: nn.Module, inputs: Mapping[str, Tensor], labels: Tensor, exclude: Sequence[str] = ()
) -> BatchScores:
    """What `Scorer` computes, the slow and obvious way."""
    parameters = scored_parameters(model, exclude)
    with evaluating(model):
        batch = Batch.checked(inputs, labels, device_of(parameters))
        logits, squares = one_at_a_time(model, batch, list(parameters.values()))
        return as_scores(logits, batch.labels, squares.sum(0))


def one_at_a_time(
    model: nn.Module, batch: Batch, parameters: Sequence[Tensor]
) -> tuple[Tensor, Tensor]:
    """Logits (B, C), and the squared gradient norms (P, B) of the P `parameters`, in float64."""
    all_logits, device = [], batch.labels.device
    squares = torch.zeros(len(parameters), len(batch), dtype=widest_dtype(device), device=device)
    # A tied table's two gradients are held at once, beside the activations.
    room = batch.room - 2 * max(each.nbytes for each in parameters)
    for row in range(len(batch)):
        example, activations = batch.take([row]), Activations(room)
        with activations.of(model):
            logits = model(**example.copied_inputs())
        require_logits(logits, example)
        loss = losses(logits, example.labels).sum()
        if loss.requires_grad:
            mend_batch_norms(loss)
            with ExitStack() as hooks:
                for parameter, total in zip(parameters, squares[:, row], strict=True):
                    hooks.enter_context(parameter.register_hook(partial(_add_and_drop, total)))
                # In eval mode a model may cache a value made from its parameters, with its graph.
                torch.autograd.grad(loss, parameters, retain_graph=True, allow_unused=True)
        all_logits.append(logits.detach())
        del logits, loss  # Or this example's graph would live through the next one's forward pass.
    return torch.cat(all_logits), squares


def _add_and_drop(total: Tensor, gradient: Tensor | None) -> Tensor | None:
    """Adds a parameter's squared gradient to `total`, and leaves autograd one zero to hold."""
    if gradient is None:
        return None
    values = gradient.coalesce().values() if gradient.is_sparse else gradient
    # A gradient that is laid out as its transpose would be copied to be flattened.
    values = values.mT if values.ndim > 1 and values.mT.is_contiguous() else values
    for part in values.flatten().split(_CPU_PART if values.is_cpu else budget(values.device)):
        total += torch.linalg.vector_norm(part, dtype=total.dtype).to(total.device) ** 2
    return None if gradient.is_sparse else gradient.new_zeros(()).expand_as(gradient)
