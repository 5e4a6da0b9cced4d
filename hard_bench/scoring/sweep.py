"""One forward and one backward pass over a batch, giving each example's squared gradient norm.

A tape watches the forward pass, and hands each call in which parameters meet the batch to its rule.
It works on operations, not modules, so a subclass's own `forward` and a weight borrowed from
another layer are seen for what they are. A use with no rule is left in autograd's graph, where
the caller finds it.
"""

import inspect
import weakref
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from hard_bench.causal_lm.vocabulary import token_log_probs
from hard_bench.scoring import (
    broadcast,
    conv,
    embedding,
    experts,
    head,
    kernels,
    linear,
    lora,
    norms,
)
from hard_bench.scoring.batch import Batch, losses, require_logits, widest, without_autocast
from hard_bench.scoring.graph import leaves, mend_batch_norms, watch
from hard_bench.scoring.ledger import Ledger
from hard_bench.scoring.recompute import Activations
from hard_bench.scoring.survey import (
    Axes,
    NoAxis,
    Step,
    fused,
    is_closed_attention,
    next_step,
    opened_attention,
    tensors_in,
    voids_survey,
)
from hard_bench.scoring.terms import Derived, GradientTerm, Memo, Rules, Site, Use

RULES: Rules = {
    function: rule
    for module in (linear, conv, embedding, experts, head, lora, norms, broadcast)
    for function, rule in module.RULES.items()
}
# Frozen layers are most of the work where only adapters are trained.
_FROZEN: dict[Any, Callable[..., Tensor]] = {
    functional.linear: kernels.linear,
    torch.addmm: kernels.addmm,
    token_log_probs: partial(token_log_probs, linear=kernels.linear),
    functional.max_pool2d: kernels.max_pool2d,
}

# A parameter, and how its term follows from the term of an operand that was computed from it.
_Route = tuple[Tensor, Callable[[GradientTerm], GradientTerm]]


class FastKernels(TorchFunctionMode):
    """Gives the scorer's kernels to a pass that needs no weight's gradient."""

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        return _FROZEN.get(func, func)(*args, **(kwargs or {}))


class Tape(TorchFunctionMode):
    """Intercepts the calls of one forward pass, and sends their gradient terms to a ledger."""

    def __init__(
        self, parameters: Iterable[Tensor], wanted: Collection[Tensor], axes: Axes, batch: Batch
    ) -> None:
        super().__init__()
        self._step: Step = 0
        # For each rule, whether an example had one row. Only more can show how they interleave.
        self._single: list[bool] = []
        self.anchor = torch.zeros((), requires_grad=True)
        self.ledger, self.activations = Ledger(len(batch)), Activations(batch.room)
        self._is_rerun = False
        self.spoiled: set[Tensor] = set()
        self._wanted, self._axes, self._examples = wanted, axes, len(batch)
        # By id. Weakly, as a weight that is merged with its adapter in each pass is a large one.
        trainable = {id(each): each for each in parameters if each.requires_grad}
        self._common = weakref.WeakValueDictionary(trainable)
        self._reads: dict[Any, embedding.Read] = {}
        self._last_input: Callable[[], Tensor | None] = lambda: None
        self._last_memo: Memo = {}

    @property
    def path(self) -> Step:
        return hash((self._step, self._examples == 1, *self._single))

    def bookmark(self) -> Callable[[], AbstractContextManager[None]]:
        """A context in which the calls from here on can be made again."""
        # Autograd's graph will hold the result, and must not hold the tape.
        rerunning: Any = weakref.WeakMethod(self._rerunning)
        step, axes = self._step, self._axes
        return lambda: rerunning()(step, axes)

    @contextmanager
    def _rerunning(self, step: Step, axes: Axes) -> Iterator[None]:
        self._step, self._axes, self._is_rerun = step, axes, True
        with self:
            yield

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if is_closed_attention(func, args, kwargs):
            with self:
                return opened_attention(*args, **kwargs)
        self._step = next_step(self._step, func, args)
        if voids_survey(func, args, kwargs, self._examples, self._axes.get(self._step)):
            self._axes = {}
        operands = [x for x in tensors_in([*args, *kwargs.values()]) if x.requires_grad]
        common = [id(x) in self._common for x in operands]
        if not any(common) or not torch.is_grad_enabled():
            return _FROZEN.get(func, func)(*args, **kwargs)

        # A lone example owns every gradient, so any axis will do, and any value can be common.
        is_lone = self._examples == 1
        axis = 0 if is_lone else self._axes.get(self._step, NoAxis.IRREGULAR)
        rule = RULES.get(func)
        if isinstance(axis, int) and rule and _accepts(rule, len(args), tuple(kwargs)):
            site = Site(func, self._examples, axis, self._is_common, self._tap, self._memo)
            if (output := rule(site, *args, **kwargs)) is not None:
                self._single.append(output.shape[axis] == self._examples)
                return output

        result = func(*args, **kwargs)
        if (is_lone or axis is NoAxis.COMMON) and all(common):
            self._common.update((id(x), x) for x in tensors_in(result) if x.requires_grad)
            is_read = func is functional.embedding
            if is_read and (read := embedding.plain_read(*args, **kwargs)) and read.table.is_leaf:
                self._reads[result.grad_fn] = read
        return result

    def _is_common(self, operand: Any) -> bool:
        return id(operand) in self._common

    def _memo(self, input: Tensor) -> Memo:
        if input is not self._last_input():
            self._last_input, self._last_memo = weakref.ref(input), {}
        return self._last_memo

    def _tap(self, output: Tensor, uses: Sequence[Use], activations: Sequence[Tensor]) -> Tensor:
        routed = [
            (term_of, routes)
            for operand, term_of in uses
            if operand is not None
            and self._is_common(operand)
            and (routes := self._routes(operand))
        ]
        if not routed:
            return output
        parameters = [parameter for _, routes in routed for parameter, _ in routes]
        for parameter in () if self._is_rerun else parameters:
            self.ledger.expect(parameter)
        versions = [activation._version for activation in activations]

        def report(gradient: Tensor) -> None:
            if versions != [activation._version for activation in activations]:
                self.spoiled.update(parameters)
            for term_of, routes in routed:
                term = term_of(gradient)
                for parameter, carry in routes:
                    self.ledger.add(parameter, carry(term))

        kept = self.activations.keep(report, activations)
        return watch(output, self.anchor, lambda gradient: kept()(gradient))

    def _routes(self, operand: Tensor) -> list[_Route]:
        sources = [leaf for leaf in leaves(operand) if leaf in self._wanted]
        if operand.is_leaf:
            return [(source, lambda term: term) for source in sources]
        if read := self._reads.get(operand.grad_fn):
            return [(source, read.common_term) for source in sources]
        # The clone keeps today's graph, should the model go on to change the operand in place.
        derived = partial(Derived, value=operand.clone(), examples=self._examples)
        return [(source, partial(derived, parameter=source)) for source in sources]


@cache
def _accepts(rule: Callable[..., Any], positional: int, keywords: tuple[str, ...]) -> bool:
    """Whether a rule takes these arguments.

    A rule knows nothing of an option that it does not name, such as addmm's `alpha`.
    """
    try:
        inspect.signature(rule).bind(None, *range(positional), **dict.fromkeys(keywords))
    except TypeError:
        return False
    return True


@dataclass(frozen=True)
class Sweep:
    """The result of one forward and one backward pass."""

    logits: Tensor  # (B, C)
    parameters: list[Tensor]  # The P parameters that rules covered,
    squares: Tensor  # and their squared norms, (P, B), in float64.
    missed: set[Tensor]  # Those with a use that no rule covered.
    path: Step  # Stands for the calls that the model made.


def sweep(
    model: nn.Module,
    batch: Batch,
    wanted: Collection[Tensor],
    axes: Axes,
    weights: Tensor | None = None,
) -> Sweep:
    """Each example's squared gradient norm, for each `wanted` parameter that has a rule.

    `weights` (B,) scale each example's loss and are divided out again, which changes nothing unless
    an example is credited with another's gradient.
    """
    tape = Tape(model.parameters(), wanted, axes, batch)
    inputs = batch.copied_inputs()
    with fused(model):
        with tape.activations.of(model, tape.bookmark), tape:
            logits = model(**inputs)
        path = tape.path
        require_logits(logits, batch)
        direction, scale = _loss_gradient(logits, batch.labels)
        if weights is not None:
            direction, scale = direction * weights[:, None], scale / weights

        # Rules cut their parameters from the graph, so any that is still in it has another use.
        missed = {leaf for leaf in leaves(logits) if leaf in wanted}
        mend_batch_norms(logits)
        with torch.no_grad(), without_autocast(logits.device):
            if logits.requires_grad:
                direction = direction.to(logits.dtype)
                torch.autograd.grad(logits, tape.anchor, direction, allow_unused=True)
            found = tape.ledger.close()
    missed |= tape.spoiled
    covered = [parameter for parameter in found if parameter not in missed]
    rows = [found[parameter].to(scale) for parameter in covered]
    squares = torch.stack(rows) * scale**2 if rows else scale.new_zeros(0, len(batch))
    return Sweep(logits.detach(), covered, squares, missed, path)


def _loss_gradient(logits: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """The gradient at the logits, as a direction (B, C) of size one and its scale (B,).

    A very easy example's gradient would otherwise underflow when it is squared in float32.
    """
    free = widest(logits.detach()).requires_grad_()
    (gradient,) = torch.autograd.grad(losses(free, labels).sum(), free)
    scale = gradient.abs().amax(1).clamp(min=torch.finfo(gradient.dtype).tiny)
    return gradient / scale[:, None], scale
