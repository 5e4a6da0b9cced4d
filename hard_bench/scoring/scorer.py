"""The fast scorer: a sweep where the rules hold, and the reference where they do not."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack

import torch
from torch import Tensor, nn

from hard_bench.causal_lm.answer_logits import short_rows
from hard_bench.causal_lm.vocabulary import autocast_dtype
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
from hard_bench.training.precision import running_in

_NAMES_SHOWN = 8
# The relative difference that rounding alone may cause, in float32 and in fewer bits.
_ROUNDING, _COARSE_ROUNDING = 1e-4, 2e-2


class LossScorer:
    """Each example's cross-entropy in eval mode, with no backward pass and no trainable weight."""

    names: tuple[str, ...] = ("loss",)

    def __init__(self, model: nn.Module, precision: str = "float32") -> None:
        self._model, self._device = model, next(model.parameters()).device
        self._precision = require_precision(precision, self._device)

    def __call__(self, inputs: Mapping[str, Tensor], labels: Tensor) -> BatchScores:
        with evaluating(self._model), running_in(self._precision, self._model, self._device):
            batch = Batch.checked(inputs, labels, self._device)
            with torch.no_grad(), FastKernels():
                logits = self._model(**batch.copied_inputs())
            require_logits(logits, batch)
            return as_scores(logits, batch.labels)


class Scorer:
    """Each example's cross-entropy, and the Euclidean norm of its gradient, in eval mode.

    `model(**inputs)` must return logits (B, C). The norm is over the parameters that are trainable
    now, less those whose name contains one of `exclude`. The model is left as it was found.
    The first batch takes longer than the rest, because a few of its rows are checked.
    With the `precision` "bfloat16" the model runs under autocast; norms are still added in float32.
    A pass keeps `room` bytes of activations, by default a share of the memory at hand. A
    Transformers model's blocks beyond that are computed twice.
    """

    names: tuple[str, ...] = ("loss", "gradnorm")

    def __init__(
        self,
        model: nn.Module,
        exclude: Sequence[str] = (),
        precision: str = "float32",
        room: int | None = None,
    ) -> None:
        self._model = model
        self._parameters = scored_parameters(model, exclude)
        self._device = device_of(self._parameters)
        self._precision = require_precision(precision, self._device)
        self._fast: set[Tensor] = set(self._parameters.values())
        self._room = activation_room(model, self._device) if room is None else room
        is_coarse = any(each.dtype.itemsize < 4 for each in model.parameters())
        self._least_rounding = _COARSE_ROUNDING if is_coarse else _ROUNDING
        self._sweeps_lone_rows = self._is_first = True
        self._axes: Axes = {}
        # The paths that passed a check, by whether their batch was one row.
        self._trusted: dict[bool, set[Step]] = {True: set(), False: set()}

    def __call__(self, inputs: Mapping[str, Tensor], labels: Tensor) -> BatchScores:
        with evaluating(self._model), running_in(self._precision, self._model, self._device):
            batch = Batch.checked(inputs, labels, self._device, self._room)
            if self._is_first and (short := short_rows(self._model, batch.inputs)):
                self._check_on(short)
            self._is_first = False
            if not self._fast or (len(batch) == 1 and not self._sweeps_lone_rows):
                return self._slowly(batch)
            if result := self._on_a_trusted_path(batch) or self._with_a_quick_check(batch):
                return self._completed(batch, result, self._fast)
            if len(batch) > 1:
                return self._with_checks(batch)
            # The rules may yet hold for batches, which show where the examples are.
            self._sweeps_lone_rows = False
            return self._slowly(batch)

    def _check_on(self, short: Mapping[str, Tensor]) -> None:
        """Checks the paths of a batch and of a lone row on three short rows, which cost little."""
        batch = Batch.checked(short, torch.zeros(3, dtype=torch.long), self._device, self._room)
        logits, squares = one_at_a_time(self._model, batch.take([1, 2]), list(self._fast))
        self._compared(batch, [1, 2], logits, squares)
        self._compared(batch.take([2]), [0], logits[1:], squares[:, 1:])

    def _on_a_trusted_path(self, batch: Batch) -> Sweep | None:
        if not (trusted := self._trusted[len(batch) == 1]):
            return None
        try:
            result = self._sweep(batch)
        except Exception as error:
            _raise_if_hopeless(error)
            # Other sizes choose other kernels. The checks tell their faults from the model's.
            return None
        return result if result.path in trusted and not result.missed else None

    def _with_a_quick_check(self, batch: Batch) -> Sweep | None:
        """Trust a new path through the model if two rows agree with autograd in each parameter."""
        # Reversing the examples moves the last, and interleaving them moves the second.
        rows = [1, len(batch) - 1] if len(batch) > 2 else list(range(len(batch)))
        # The plain runs come first, so that a fault of the model's own is raised as it is.
        logits, squares = one_at_a_time(self._model, batch.take(rows), list(self._fast))
        return self._compared(batch, rows, logits, squares)

    def _compared(
        self, batch: Batch, rows: list[int], logits: Tensor, squares: Tensor
    ) -> Sweep | None:
        """The batch's sweep, if these rows of it have plain autograd's logits and squares."""
        try:
            self._axes |= survey(self._model, batch.take(rows)) if len(rows) > 1 else {}
            result = self._sweep(batch, is_weighted=True)
        except Exception as error:
            _raise_if_hopeless(error)
            return None
        found = dict(zip(result.parameters, result.squares, strict=True))
        absent = squares.new_zeros(len(batch))
        swept = torch.stack([found.get(each, absent)[rows] for each in self._fast])
        drift, rounding = _drift(result.logits[rows], logits), self._rounding()
        # Comparisons with NaN are false, so that one fails.
        is_close = (swept - squares).abs() <= (rounding + 4 * drift) * squares.sum(0)
        if result.missed or not is_close.all() or _has_drifted(drift, logits, rounding):
            return None
        self._trusted[len(batch) == 1].add(result.path)
        return result

    def _with_checks(self, batch: Batch) -> BatchScores:
        """Score a batch that failed the quick check, and learn which rules hold on its path."""
        rows = sorted({0, (len(batch) - 1) // 2, len(batch) - 1})
        expected = self._slowly(batch.take(rows))
        try:
            self._axes |= survey(self._model, batch)
            result, weighted = self._sweep(batch), self._sweep(batch, is_weighted=True)
        except Exception as error:
            _raise_if_hopeless(error)
            return self._give_up(batch, f"The fast scorer failed ({first_line(error)})")

        lost = result.missed | _misattributed(result, weighted, self._rounding())
        fast = self._fast - lost
        scores = self._completed(batch, result, fast)
        if not _agree(scores, rows, expected, self._rounding()):
            self._measure_rounding(batch.take(rows), expected)
        if not _agree(scores, rows, expected, self._rounding()):
            return self._give_up(
                batch,
                "Examples score differently in a batch than alone under plain autograd "
                "(they may interact, even in eval mode)",
            )
        if lost:
            self._warn_of(lost)
        self._fast = fast
        self._trusted[False].add(result.path)
        return scores

    def _sweep(self, batch: Batch, is_weighted: bool = False) -> Sweep:
        places = torch.arange(len(batch), device=batch.labels.device)
        # Weights show whether gradients are credited rightly. Powers of two change no digit.
        weights = 2.0 ** (places % 7) if is_weighted else None
        return sweep(self._model, batch, self._fast, self._axes, weights)

    def _completed(self, batch: Batch, result: Sweep, fast: set[Tensor]) -> BatchScores:
        """The sweep's squares for the `fast` parameters, plus the reference's for the others."""
        slow = [parameter for parameter in self._parameters.values() if parameter not in fast]
        if not slow:
            return as_scores(result.logits, batch.labels, result.squares.sum(0))
        kept = [row for row, parameter in enumerate(result.parameters) if parameter in fast]
        _, squares = one_at_a_time(self._model, batch, slow)
        return as_scores(result.logits, batch.labels, squares.sum(0) + result.squares[kept].sum(0))

    def _measure_rounding(self, batch: Batch, plain: BatchScores) -> None:
        """Allow for a model that magnifies rounding, as Pythia's large attention scores do.

        Plain autograd runs again, with the last bit of each linear layer's results changed.
        """
        with ExitStack() as hooks:
            for layer in self._model.modules():
                if isinstance(layer, nn.Linear):
                    hooks.enter_context(layer.register_forward_hook(lambda *x: x[2] * (1 + 2**-23)))
            nudged = self._slowly(batch)
        assert nudged.gradnorm is not None and plain.gradnorm is not None
        change = float((nudged.gradnorm / plain.gradnorm - 1).abs().nan_to_num().max())
        self._least_rounding = max(self._least_rounding, min(change, _COARSE_ROUNDING))

    def _rounding(self) -> float:
        return _COARSE_ROUNDING if autocast_dtype(self._device) else self._least_rounding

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


def _raise_if_hopeless(error: Exception) -> None:
    """Raises what no fallback would help. The caller answers a lack of memory with fewer rows."""
    if isinstance(error, HardBenchError) or is_out_of_memory(error):
        raise error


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
