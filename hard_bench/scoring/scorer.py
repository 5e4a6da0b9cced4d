"""The fast scorer: a sweep where the rules hold, and the reference where they do not."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from hard_bench.errors import HardBenchError, first_line, warn
from hard_bench.scoring.batch import (
    Batch,
    BatchScores,
    as_scores,
    device_of,
    evaluating,
    require_logits,
    require_precision,
    scored_parameters,
)
from hard_bench.scoring.reference import one_at_a_time
from hard_bench.scoring.survey import Axes, Step, survey
from hard_bench.scoring.sweep import FastKernels, Sweep, sweep
from hard_bench.training.memory import activation_room, is_out_of_memory
from hard_bench.training.precision import autocast
from hard_bench.training.widening import widened_products

_NAMES_SHOWN = 8
# The relative difference that rounding alone may cause, in float32 and in fewer bits.
_ROUNDING, _COARSE_ROUNDING = 1e-4, 2e-2
# Of a batch that fails the quick check: the rows that are probed, and those that autograd checks.
_PROBED_ROWS = 5
_COMPARED_ROWS = 3


class LossScorer:
    """Each example's cross-entropy in eval mode, with no backward pass and no trainable weight.

    It is called as a `Scorer` is.
    """

    names: tuple[str, ...] = ("loss",)

    def __init__(self, model: nn.Module, precision: str = "float32") -> None:
        self._model, self._device = model, next(model.parameters()).device
        self._precision = require_precision(precision, self._device)

    def __call__(self, inputs: Mapping[str, Tensor], labels: Tensor) -> BatchScores:
        with _scoring(self._model, self._precision, self._device), torch.no_grad():
            batch = Batch.checked(inputs, labels, self._device)
            with FastKernels():
                logits = self._model(**batch.copied_inputs())
            require_logits(logits, batch)
            return as_scores(logits, batch.labels)


class Scorer:
    """Each example's cross-entropy, and the Euclidean norm of its gradient, in eval mode.

    `model(**inputs)` must return logits (B, C). The norm is over the parameters that are trainable
    now, less those whose name contains one of `exclude`. The model is left as it was found.
    The first batch takes longer than the rest, because a few of its rows are checked.
    With the `precision` "bfloat16" the model runs under autocast; norms are still added in float32.
    """

    names: tuple[str, ...] = ("loss", "gradnorm")

    def __init__(
        self, model: nn.Module, exclude: Sequence[str] = (), precision: str = "float32"
    ) -> None:
        self._model = model
        self._parameters = scored_parameters(model, exclude)
        self._precision = require_precision(precision, device_of(self._parameters))
        self._fast: set[Tensor] = set(self._parameters.values())
        self._room = activation_room(model, device_of(self._parameters))
        self._is_coarse = any(each.dtype.itemsize < 4 for each in model.parameters())
        self._axes: Axes = {}
        self._trusted: set[Step] = set()

    def __call__(self, inputs: Mapping[str, Tensor], labels: Tensor) -> BatchScores:
        device = device_of(self._parameters)
        with _scoring(self._model, self._precision, device):
            batch = Batch.checked(inputs, labels, device, self._room)
            # A lone example cannot show which axis is the batch's, and gains little from a sweep.
            if len(batch) == 1 or not self._fast:
                return self._slowly(batch)
            if self._trusted and (result := self._on_a_trusted_path(batch)):
                return self._completed(batch, result, self._fast)
            if result := self._with_a_quick_check(batch):
                return self._completed(batch, result, self._fast)
            return self._with_checks(batch)

    def _on_a_trusted_path(self, batch: Batch) -> Sweep | None:
        try:
            result = sweep(self._model, batch, self._fast, self._axes)
        except Exception as error:
            if _is_for_the_caller(error):
                raise
            # Other sizes choose other kernels. The checks tell their faults from the model's.
            return None
        return result if result.path in self._trusted and not result.missed else None

    def _with_a_quick_check(self, batch: Batch) -> Sweep | None:
        """Sweep a batch that takes a new path through the model, and trust that path if two rows
        agree with autograd in every parameter.
        """
        # Reversing the examples moves the last, and interleaving them moves the second.
        rows = [min(1, len(batch) - 2), len(batch) - 1]
        pair, parameters = batch.take(rows), list(self._fast)
        # The plain runs come first, so that a fault of the model's own is raised as it is.
        logits, squares = one_at_a_time(self._model, pair, parameters)
        try:
            self._axes |= survey(self._model, pair)
            weights = _probe_weights(len(batch), batch.labels.device)
            result = sweep(self._model, batch, self._fast, self._axes, weights)
        except Exception as error:
            if _is_for_the_caller(error):
                raise
            return None
        rounding, found = (
            self._rounding(),
            dict(zip(result.parameters, result.squares, strict=True)),
        )
        absent = squares.new_zeros(len(batch))
        swept = torch.stack([found.get(each, absent)[rows] for each in parameters])
        drift = _drift(result.logits[rows], logits)
        # Comparisons with NaN are false, so that one fails.
        is_close = (swept - squares).abs() <= (rounding + 4 * drift) * squares.sum(0)
        if result.missed or not is_close.all() or _has_drifted(drift, logits, rounding):
            return None
        self._trusted.add(result.path)
        return result

    def _with_checks(self, batch: Batch) -> BatchScores:
        """Score a batch that failed the quick check, and learn which rules hold on its path."""
        probed = _spread_rows(len(batch), _PROBED_ROWS)
        rows = _spread_rows(len(batch), _COMPARED_ROWS)
        expected = self._slowly(batch.take(rows))
        try:
            result, lost = self._probe(batch.take(probed))
            if len(probed) < len(batch):
                path, result = result.path, sweep(self._model, batch, self._fast, self._axes)
                if result.path != path:  # The rest of the batch sends the model another way.
                    result, lost = self._probe(batch)
        except Exception as error:
            if _is_for_the_caller(error):
                raise
            return self._give_up(batch, f"The fast scorer failed ({first_line(error)})")

        lost |= result.missed
        fast = self._fast - lost
        scores = self._completed(batch, result, fast)
        if not _agree(scores, rows, expected, self._rounding()):
            return self._give_up(
                batch,
                "Examples score differently in a batch than alone under plain autograd "
                "(they may interact, even in eval mode)",
            )
        if lost:
            self._warn_of(lost)
        self._fast = fast
        self._trusted.add(result.path)
        return scores

    def _probe(self, batch: Batch) -> tuple[Sweep, set[Tensor]]:
        """Learn where the examples are, sweep, and find the parameters that the rules get wrong."""
        self._axes |= survey(self._model, batch)
        weights = _probe_weights(len(batch), batch.labels.device)
        plain = sweep(self._model, batch, self._fast, self._axes)
        weighted = sweep(self._model, batch, self._fast, self._axes, weights)
        moved = _misattributed(plain, weighted, self._rounding())
        return plain, plain.missed | moved

    def _completed(self, batch: Batch, result: Sweep, fast: set[Tensor]) -> BatchScores:
        """The sweep's squares for the `fast` parameters, plus the reference's for the others."""
        slow = [parameter for parameter in self._parameters.values() if parameter not in fast]
        if not slow:
            return as_scores(result.logits, batch.labels, result.squares.sum(0))
        kept = [row for row, parameter in enumerate(result.parameters) if parameter in fast]
        _, squares = one_at_a_time(self._model, batch, slow)
        return as_scores(result.logits, batch.labels, squares.sum(0) + result.squares[kept].sum(0))

    def _rounding(self) -> float:
        is_cast = torch.is_autocast_enabled(device_of(self._parameters).type)
        return _COARSE_ROUNDING if self._is_coarse or is_cast else _ROUNDING

    def _slowly(self, batch: Batch) -> BatchScores:
        logits, squares = one_at_a_time(self._model, batch, list(self._parameters.values()))
        return as_scores(logits, batch.labels, squares.sum(0))

    def _give_up(self, batch: Batch, reason: str) -> BatchScores:
        message = f"{reason}, so all are scored one at a time. The scores are exact, but slower."
        warn(message, stacklevel=4)
        self._fast = set()
        return self._slowly(batch)

    def _warn_of(self, lost: set[Tensor]) -> None:
        names = [name for name, parameter in self._parameters.items() if parameter in lost]
        shown = ", ".join(names[:_NAMES_SHOWN])
        if len(names) > _NAMES_SHOWN:
            shown += f" and {len(names) - _NAMES_SHOWN} more"
        message = (
            f"There is no fast gradient-norm rule for how the model uses {shown}. "
            "That part is computed one example at a time: exact, but slower."
        )
        warn(message, stacklevel=4)


@contextmanager
def _scoring(model: nn.Module, precision: str, device: torch.device) -> Iterator[None]:
    with evaluating(model), autocast(precision, device), widened_products(precision, device):
        yield


def _is_for_the_caller(error: Exception) -> bool:
    """Whether no fallback would help. The caller can answer a lack of memory with fewer rows."""
    return isinstance(error, HardBenchError) or is_out_of_memory(error)


def _spread_rows(examples: int, count: int) -> list[int]:
    """Up to `count` rows, evenly from the first to the last."""
    return sorted({(examples - 1) * place // (count - 1) for place in range(count)})


def _probe_weights(examples: int, device: torch.device) -> Tensor:
    """A weight for each example's loss, to show whether gradients are credited rightly.

    Powers of two, which scale a float without rounding it. Neighbours never get the same.
    """
    return 2.0 ** (torch.arange(examples, device=device) % 7)


def _misattributed(plain: Sweep, weighted: Sweep, rounding: float) -> set[Tensor]:
    """The parameters whose norms moved when the examples' losses were weighted."""
    if [id(each) for each in plain.parameters] != [id(each) for each in weighted.parameters]:
        return {*plain.parameters, *weighted.parameters}
    # Against the example's whole norm, since one parameter's gradient may be nothing but noise.
    allowed = rounding / 10 * plain.squares.sum(0)
    moved = ((plain.squares - weighted.squares).abs() > allowed).any(1).tolist()
    return {parameter for parameter, wrong in zip(plain.parameters, moved, strict=True) if wrong}


def _agree(fast: BatchScores, rows: list[int], slow: BatchScores, rounding: float) -> bool:
    """Whether these rows of the batch scored as they do alone."""
    assert fast.gradnorm is not None and slow.gradnorm is not None
    norms = fast.gradnorm[rows]
    if (norms.isfinite() != slow.gradnorm.isfinite()).any():
        return False
    drift = _drift(fast.logits[rows], slow.logits)
    if _has_drifted(drift, slow.logits, rounding):
        return False
    # An easy example's gradient is proportional to exp(-margin), so it inherits the logits' noise.
    error = (norms - slow.gradnorm).abs() / (slow.gradnorm + 1e-9) - 2 * drift
    # Rounding can tip a ReLU over its kink, so one row is allowed to be further out than the rest.
    return not ((error > 10 * rounding).sum() > 1 or (error > 300 * rounding).any())


def _drift(batched: Tensor, alone: Tensor) -> Tensor:
    """How far each row's logits are from those that it has alone."""
    return (batched - alone).abs().amax(1)


def _has_drifted(drift: Tensor, logits: Tensor, rounding: float) -> bool:
    # The lowest float marks a choice that the row lacks.
    sizes = logits.abs().masked_fill(logits == torch.finfo(logits.dtype).min, 0)
    return bool((drift > 3 * rounding * sizes.amax(1).clamp(min=1)).any())
